// The Poisson loss with any options, in float.
#include "../poisson.hpp"

namespace package {

const bool added = add_general_poisson(float_kernels<make_out_of_line<make_any_poisson>, 2>());

}  // namespace package
