// The negative binomial loss, plain and zero-inflated, in double.
#include "../registry.hpp"

namespace package {

const bool added =
    add_kernels("negative_binomial", double_kernels<make_default<lf::negative_binomial_nll>, 3>()) &&
    add_kernels("zinb", double_kernels<make_default<lf::zero_inflated_negative_binomial_nll>, 4>());

}  // namespace package
