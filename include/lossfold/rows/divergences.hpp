//! Divergences between two categorical distributions, in nats. Each takes the logits `(student, teacher)`,
//! and divides both by the temperature that its constructor takes, which is positive and 1 by default. The
//! result is not multiplied by the temperature's square.
#pragma once

#include <lossfold/detail/losses/divergence.hpp>

namespace lossfold {

//! KL(teacher || student), the loss of distillation.
using forward_kl = detail::divergence<detail::kl_term>;

//! KL(student || teacher).
using reverse_kl = detail::divergence<detail::reverse_kl_term>;

//! (KL(student || m) + KL(teacher || m)) / 2, where m is the mean of the two distributions.
using jensen_shannon = detail::divergence<detail::jensen_shannon_term>;

}  // namespace lossfold
