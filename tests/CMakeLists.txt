# A unit test's name says who compiles it:
#   *_host_test.cpp  the C++ compiler      *_test.cu  nvcc      any other *_test.cpp  both

# Assertions are slow to optimise. Kernels, and under GCC the host executor's loops, are optimised fully
# regardless; Clang vectorises those from -O2.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  string(REPLACE -O3 -O1 CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
else()
  string(REPLACE -O3 -O2 CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
endif()
string(REPLACE -O3 -O1 CMAKE_CUDA_FLAGS_RELEASE "${CMAKE_CUDA_FLAGS_RELEASE}")

include("${PROJECT_SOURCE_DIR}/cmake/catch2.cmake")
find_package(Threads REQUIRED)

# Parsing the headers is most of a file's compile time, so each folder's tests compile as one file. Replaces
# the list of sources with those files, whose `extension` decides the compiler.
function(lossfold_join_by_folder list extension)
  set(folders "")
  foreach(source IN LISTS ${list})
    cmake_path(GET source PARENT_PATH folder)
    string(REPLACE / _ folder "${folder}")
    list(APPEND folders "joined_${folder}")
    string(APPEND "joined_${folder}" "#include \"${source}\"\n")
  endforeach()
  list(REMOVE_DUPLICATES folders)
  list(REVERSE folders) # The slowest, rows, must not start last.
  foreach(folder IN LISTS folders)
    file(CONFIGURE OUTPUT "${folder}.${extension}" CONTENT "${${folder}}" @ONLY)
  endforeach()
  list(TRANSFORM folders REPLACE ".+" "${CMAKE_CURRENT_BINARY_DIR}/\\0.${extension}")
  set(${list} "${folders}" PARENT_SCOPE)
endfunction()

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
  # Relative to the project's root, where tests run, so that a binary works in any copy of the tree.
  target_compile_definitions(${target} PRIVATE LOSSFOLD_TEST_DIR="tests")
  catch_discover_tests(${target} TEST_PREFIX ${suite}/ WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
endfunction()

function(lossfold_add_skipped_test name)
  add_test(NAME "${name}" COMMAND "${CMAKE_COMMAND}" -E false)
  set_tests_properties("${name}" PROPERTIES SKIP_RETURN_CODE 1)
endfunction()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *_test.cpp *_test.cu)
list(FILTER sources EXCLUDE REGEX "^(bench|build)/")
if(NOT CUDAToolkit_FOUND)
  list(FILTER sources EXCLUDE REGEX "^(core/device|scopes)/") # Even their host tests use the runtime's types.
endif()

foreach(source IN LISTS sources)
  if(source STREQUAL "interop/nccl_test.cu")
    list(APPEND nccl_sources "${source}")
  elseif(source STREQUAL "interop/nvrtc_test.cpp")
    list(APPEND nvrtc_sources "${source}")
  elseif(source MATCHES "^interop/cu?blas_test")
    continue()
  elseif(source STREQUAL "core/device/contexts_test.cu")
    list(APPEND context_sources "${source}")
  elseif(source MATCHES "\\.cu$")
    list(APPEND gpu_sources "${source}")
  else()
    list(APPEND host_sources "${source}")
    if(NOT source MATCHES "_host_test\\.cpp$")
      list(APPEND gpu_sources "${source}")
    endif()
  endif()
endforeach()

lossfold_join_by_folder(host_sources cpp)
lossfold_add_suite(host ${host_sources})

# Each of the host's loops is compiled for AVX2 and for older CPUs, and a test runs only one of the two. Answering
# the library's question at compile time lets the compiler drop the other. The examples keep both.
include(CheckCXXSourceRuns)
if(NOT CMAKE_CROSSCOMPILING)
  check_cxx_source_runs([[int main() { return !(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")); }]]
                        LOSSFOLD_CPU_HAS_AVX2)
endif()
if(LOSSFOLD_CPU_HAS_AVX2)
  target_compile_options(lossfold_host_tests PRIVATE "-D__builtin_cpu_supports(feature)=true")
endif()

if(LOSSFOLD_SANITIZE)
  # These two run for so long that optimising them saves time.
  set_source_files_properties("${CMAKE_CURRENT_BINARY_DIR}/joined_matrices.cpp" PROPERTIES COMPILE_OPTIONS -O1)
  # GCC would merge the identical members of arrays of two sizes, and then warn that it reads past the smaller.
  set_source_files_properties("${CMAKE_CURRENT_BINARY_DIR}/joined_core_large.cpp"
                              PROPERTIES COMPILE_OPTIONS "-O2;$<$<CXX_COMPILER_ID:GNU>:-fno-ipa-icf>")
endif()
if(CMAKE_CROSSCOMPILING_EMULATOR)
  set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES "${CMAKE_CURRENT_SOURCE_DIR}/too_slow_to_emulate.cmake")
endif()
if(TARGET lossfold_cblas)
  lossfold_add_suite(cblas interop/cblas_test.cpp)
  target_link_libraries(lossfold_cblas_tests PRIVATE lossfold_cblas)
else()
  lossfold_add_skipped_test("cblas/left out, for lack of a CBLAS")
endif()
if(TARGET lossfold_cublas)
  lossfold_add_suite(cublas interop/cublas_test.cu)
  target_link_libraries(lossfold_cublas_tests PRIVATE lossfold_cublas)
else()
  lossfold_add_skipped_test("cublas/left out, for lack of cuBLAS")
endif()
if(CUDAToolkit_FOUND)
  lossfold_join_by_folder(gpu_sources cu)
  lossfold_add_suite(gpu ${gpu_sources})
  lossfold_add_suite(context ${context_sources}) # These reset the GPU, which would end other tests' memory.
else()
  lossfold_add_skipped_test("gpu/left out, for lack of the CUDA Toolkit")
endif()
if(nccl_sources AND TARGET lossfold_nccl)
  lossfold_add_suite(nccl ${nccl_sources})
  target_link_libraries(lossfold_nccl_tests PRIVATE lossfold_nccl)
endif()
if(nvrtc_sources AND TARGET lossfold_nvrtc)
  lossfold_add_suite(nvrtc ${nvrtc_sources})
  target_link_libraries(lossfold_nvrtc_tests PRIVATE lossfold_nvrtc)
endif()

# For tests that call a compiler themselves: the least that a user without CMake has to pass, and warnings.
if(CUDAToolkit_FOUND)
  list(TRANSFORM CUDAToolkit_INCLUDE_DIRS APPEND /cccl OUTPUT_VARIABLE toolkit_flags)
  list(APPEND toolkit_flags ${CUDAToolkit_INCLUDE_DIRS})
  list(TRANSFORM toolkit_flags PREPEND -isystem)
endif()
set(cxx_warnings ${lossfold_cxx_warnings})
set(cuda_warnings ${lossfold_cuda_warnings})
if(lossfold_warnings_as_errors)
  list(APPEND cxx_warnings -Werror)
  list(APPEND cuda_warnings -Werror all-warnings)
endif()
set(lossfold_cxx "${CMAKE_CXX_COMPILER}" -I "${PROJECT_SOURCE_DIR}/include" ${toolkit_flags} ${cxx_warnings})
set(lossfold_nvcc "${CMAKE_CUDA_COMPILER}" -I "${PROJECT_SOURCE_DIR}/include" ${cuda_warnings})
if(CMAKE_CUDA_HOST_COMPILER)
  list(APPEND lossfold_nvcc -ccbin "${CMAKE_CUDA_HOST_COMPILER}")
endif()

add_subdirectory(build/compile_fail)
add_subdirectory(build/docs)
add_subdirectory(build/fast_math)
add_subdirectory(build/package)
add_subdirectory(build/warnings)
