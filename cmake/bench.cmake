# The benchmark's kernels, as a library that its Python driver loads to time them beside PyTorch's.
file(GLOB sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/tests/bench/*.cu")
add_library(lossfold_bench SHARED EXCLUDE_FROM_ALL ${sources})
lossfold_configure_target(lossfold_bench)
target_include_directories(lossfold_bench PRIVATE tests examples)
