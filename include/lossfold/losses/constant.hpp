//! The forms of the Poisson loss.
#pragma once

namespace lossfold {

//! The term of the Poisson loss that depends on the count `y` alone.
enum class constant : unsigned char {
  none,
  stirling,  //!< `y log y - y + log(2 pi y) / 2` where `y > 1`: PyTorch's `full=True`.
  exact,     //!< `lgamma(y + 1)`.
  deviance,  //!< `y log y - y`, which makes the loss half the unit deviance.
};

}  // namespace lossfold
