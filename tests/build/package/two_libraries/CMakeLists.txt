# Two shared libraries instantiate the same call for different GPUs. If the dynamic linker merged their
# symbols, one would launch a kernel that the other registered. Unoptimised, no inlining hides that.
foreach(config DEBUG RELEASE RELWITHDEBINFO MINSIZEREL)
  set(CMAKE_CUDA_FLAGS_${config} -O0)
endforeach()

foreach(library portable native)
  add_library(lossfold_${library} SHARED library.cu)
  lossfold_configure_target(lossfold_${library})
  target_compile_definitions(lossfold_${library} PRIVATE ENTRY_POINT=${library}_sum)
  add_test(NAME package/two_libraries/${library}_exports
           COMMAND "${CMAKE_COMMAND}" "-DNM=${CMAKE_NM}" "-DLIBRARY=$<TARGET_FILE:lossfold_${library}>"
                   -P "${CMAKE_CURRENT_SOURCE_DIR}/check_exports.cmake")
endforeach()
set_target_properties(lossfold_portable PROPERTIES CUDA_ARCHITECTURES 75-virtual)

function(lossfold_add_load_order first second)
  set(target lossfold_${first}_first)
  add_executable(${target} main.cpp)
  lossfold_configure_target(${target})
  target_link_libraries(${target} PRIVATE lossfold_${first} lossfold_${second} CUDA::cudart_static)
  lossfold_add_program_test(package/two_libraries/${first}_first ${target})
endfunction()
lossfold_add_load_order(portable native)
lossfold_add_load_order(native portable)
