// The Poisson loss with any options, in double.
#include "../poisson.hpp"

namespace package {

const bool added = add_general_poisson(double_kernels<make_any_poisson, 2>());

}  // namespace package
