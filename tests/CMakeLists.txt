# A unit test's name says who compiles it:
#   *_host_test.cpp  the C++ compiler      *_test.cu  nvcc      any other *_test.cpp  both
include("${PROJECT_SOURCE_DIR}/cmake/catch2.cmake")
find_package(Threads REQUIRED)

# Builds lossfold_<suite>_tests from the sources that follow. Each test case becomes the test <suite>/<case>.
function(lossfold_add_suite suite)
  if(NOT ARGN)
    return()
  endif()
  set(target lossfold_${suite}_tests)
  add_executable(${target} ${ARGN})
  lossfold_configure_target(${target})
  target_link_libraries(${target} PRIVATE Catch2::Catch2WithMain Threads::Threads)
  target_include_directories(${target} PRIVATE . ../examples)
  # Assertions are slow to optimise. Kernels, and the host executor's loops, are optimised fully regardless.
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-O1>")
  if(NOT LOSSFOLD_SANITIZE)
    target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-O1>")
  endif()
  # Relative to the project's root, where tests run, so that a binary works in any copy of the tree.
  target_compile_definitions(${target} PRIVATE LOSSFOLD_TEST_DIR="tests")
  catch_discover_tests(${target} TEST_PREFIX ${suite}/ WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
endfunction()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *_test.cpp *_test.cu)
list(FILTER sources EXCLUDE REGEX "^(bench|compile_fail|package)/")

foreach(source IN LISTS sources)
  if(source STREQUAL "interop/nccl_test.cu")
    list(APPEND nccl_sources "${source}")
  elseif(source MATCHES "\\.cu$")
    list(APPEND gpu_sources "${source}")
  else()
    list(APPEND host_sources "${source}")
    if(NOT source MATCHES "_host_test\\.cpp$")
      # CMake gives a file one language, so nvcc gets it through a second file.
      set(wrapper "${CMAKE_CURRENT_BINARY_DIR}/as_cuda/${source}.cu")
      file(CONFIGURE OUTPUT "${wrapper}" CONTENT "#include \"${source}\"\n")
      list(APPEND gpu_sources "${wrapper}")
    endif()
  endif()
endforeach()

lossfold_add_suite(host ${host_sources})
lossfold_add_suite(gpu ${gpu_sources})
if(nccl_sources AND TARGET lossfold_nccl)
  lossfold_add_suite(nccl ${nccl_sources})
  target_link_libraries(lossfold_nccl_tests PRIVATE lossfold_nccl)
endif()

# For tests that call a compiler themselves: the least that a user without CMake has to pass, and warnings.
list(TRANSFORM CUDAToolkit_INCLUDE_DIRS APPEND /cccl OUTPUT_VARIABLE toolkit_flags)
list(APPEND toolkit_flags ${CUDAToolkit_INCLUDE_DIRS})
list(TRANSFORM toolkit_flags PREPEND -isystem)
set(lossfold_cxx "${CMAKE_CXX_COMPILER}" -I "${PROJECT_SOURCE_DIR}/include" ${toolkit_flags}
                 ${lossfold_cxx_warnings} -Werror)
set(lossfold_nvcc "${CMAKE_CUDA_COMPILER}" -I "${PROJECT_SOURCE_DIR}/include" ${lossfold_cuda_warnings}
                  -Werror all-warnings)
if(CMAKE_CUDA_HOST_COMPILER)
  list(APPEND lossfold_nvcc -ccbin "${CMAKE_CUDA_HOST_COMPILER}")
endif()

add_subdirectory(compile_fail)
add_subdirectory(docs)
add_subdirectory(package)
