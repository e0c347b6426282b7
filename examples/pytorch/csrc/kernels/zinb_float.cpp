// The zero-inflated negative binomial loss in float.
#include "../registry.hpp"

namespace package {

const bool added =
    add_kernels("zinb", float_kernels<make_default<lf::zero_inflated_negative_binomial_nll>, 4>());

}  // namespace package
