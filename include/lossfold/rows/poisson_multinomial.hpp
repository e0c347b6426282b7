//! The Poisson-multinomial loss, for profiles of counts along one axis.
#pragma once

#include <lossfold/detail/losses/profile_loss.hpp>

namespace lossfold {

//! For each profile along the axis `along`, with rates `p` and counts `y` that sum to `P` and `Y`:
//!
//!     total_weight * (P - Y log P) - sum(y log(p / P))
//!
//! The link turns `x` into `p`, and every link but `log` adds `eps`. Both options are at least 0. A negative
//! axis counts from the last. It takes `(x, y)`, or `(x, position_weights, y)`, where the weights multiply
//! `p` and `y`. It knows its axis, so pass it without `rows`; the profiles are the call's rows.
template <link Link = link::log>
class poisson_multinomial : public detail::row_loss<detail::profile_loss<Link>> {
 public:
  LOSSFOLD_HD explicit poisson_multinomial(int along, double total_weight = 1, double eps = 1e-8)
      : detail::row_loss<detail::profile_loss<Link>>{
            {},
            {detail::checked_option<domains, 0>("poisson_multinomial's total_weight", total_weight),
             detail::checked_option<domains, 1>("poisson_multinomial's eps", eps), false},
            along} {}

  //! The same loss divided by the profile's length, or by the sum of its position weights if there are any.
  [[nodiscard]] LOSSFOLD_HD poisson_multinomial per_position() const {
    poisson_multinomial divided = *this;
    divided.of_row.per_position = true;
    return divided;
  }

 private:
  using domains = typename detail::profile_loss<Link>::domains;
};

}  // namespace lossfold
