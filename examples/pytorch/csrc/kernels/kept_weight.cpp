// The divisor of a mean: the sum of a loss that is 1 everywhere.
#include "../registry.hpp"

namespace package {

struct unit_loss {
  template <class T>
  LOSSFOLD_HD T operator()(T /*target*/) const {
    return 1;
  }
};

const bool added =
    add_kernels("kept_weight", {filtered_kernels_of<make_default<unit_loss>, float, 1>::value()}) &&
    add_kernels("kept_weight", double_kernels<make_default<unit_loss>, 1>());

}  // namespace package
