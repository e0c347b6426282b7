// The prelude and the library, for the files that only use it.
#include "clang_prelude.cuh"

#if defined(__CUDACC__)
#include <lossfold/lossfold.cuh>
#else
#include <lossfold/lossfold.hpp>
#endif
