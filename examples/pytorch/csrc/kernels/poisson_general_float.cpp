// The Poisson loss with any options, in float.
#include "../poisson.hpp"

namespace package {

const bool added = add_general_poisson(float_kernels<make_any_poisson, 2, optimize::build_time>());

}  // namespace package
