//! Link functions, which say how a prediction `x` stands for a positive mean.
#pragma once

namespace lossfold {

enum class link : unsigned char {
  log,       //!< The mean is `exp(x)`.
  identity,  //!< The mean is `x`.
  softplus,  //!< The mean is `softplus(x)`.
};

}  // namespace lossfold
