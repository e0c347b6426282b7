// The negative binomial loss in float.
#include "../registry.hpp"

namespace package {

const bool added =
    add_kernels("negative_binomial", float_kernels<make_default<lf::negative_binomial_nll>, 3>());

}  // namespace package
