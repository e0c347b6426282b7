# How the project's own programs are built and run. None of this reaches a consumer.

set(lossfold_cxx_warnings -Wall -Wextra)
set(lossfold_cuda_warnings -Xcompiler=-Wall,-Wextra -Wreorder)

# Each new compiler has new warnings, so they are errors only on request. CI asks through the environment, which
# also reaches the builds that its steps configure.
set(lossfold_warnings_as_errors OFF)
if("$ENV{LOSSFOLD_WARNINGS_AS_ERRORS}")
  set(lossfold_warnings_as_errors ON)
endif()

# Threads for the host executor. FindOpenMP knows no CUDA here, so nvcc hands its compiler the C++ flag.
find_package(OpenMP COMPONENTS CXX)

function(lossfold_configure_target target)
  if(LOSSFOLD_SANITIZE)
    set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
    target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${sanitizers}>")
    target_link_options(${target} PRIVATE ${sanitizers})
  endif()
  if(OpenMP_CXX_FOUND)
    target_link_libraries(${target} PRIVATE OpenMP::OpenMP_CXX)
    target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=${OpenMP_CXX_FLAGS}>")
  endif()
  target_link_libraries(${target} PRIVATE lossfold::lossfold)
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${lossfold_cxx_warnings}>"
                                           "$<$<COMPILE_LANGUAGE:CUDA>:${lossfold_cuda_warnings}>")
  set_target_properties(${target} PROPERTIES COMPILE_WARNING_AS_ERROR ${lossfold_warnings_as_errors}
                                             CXX_STANDARD 17 CUDA_STANDARD 17 CXX_EXTENSIONS OFF)
  # With the static runtime and $ORIGIN, a binary can be copied to a machine that has only a driver.
  set_target_properties(${target} PROPERTIES CUDA_RUNTIME_LIBRARY Static BUILD_RPATH_USE_ORIGIN ON)
endfunction()

# Adds a test that runs an executable target, which exits with 77 if it needs a GPU and finds none.
function(lossfold_add_program_test name target)
  add_test(
    NAME ${name}
    COMMAND "${CMAKE_COMMAND}" "-DPROGRAM=$<TARGET_FILE:${target}>" -P
            "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/run_or_skip.cmake"
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "-- Skipped: no GPU")
endfunction()
