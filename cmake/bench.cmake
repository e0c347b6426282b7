# The benchmark's kernels, as a library that its Python driver loads to time them beside PyTorch's.
if(CUDAToolkit_FOUND)
  file(GLOB sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/tests/bench/*.cu")
  add_library(lossfold_bench SHARED EXCLUDE_FROM_ALL ${sources})
  lossfold_configure_target(lossfold_bench)
  target_include_directories(lossfold_bench PRIVATE tests examples)
else()
  add_custom_target(lossfold_bench)
endif()

# The same for the host executor, built for this CPU.
if(OpenMP_CXX_FOUND)
  add_library(lossfold_host_bench SHARED EXCLUDE_FROM_ALL "${PROJECT_SOURCE_DIR}/tests/bench/host.cpp")
  lossfold_configure_target(lossfold_host_bench)
  target_compile_options(lossfold_host_bench PRIVATE -march=native)
  add_dependencies(lossfold_bench lossfold_host_bench)
endif()
