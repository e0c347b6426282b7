//! The Poisson-multinomial loss: a row loss that knows its axis.
#pragma once

#include <lossfold/detail/core/parameter.hpp>
#include <lossfold/losses/link.hpp>
#include <lossfold/rows/limits.hpp>
#include <lossfold/rows/reductions.hpp>

namespace lossfold {
namespace detail {

struct first_argument {
  template <class T>
  LOSSFOLD_HD T operator()(T first, T /*second*/) const {
    return first;
  }
};

//! `y log p`, but zero where both are. An `Approximate` logarithm errs no more than a rounded softplus does.
template <bool Approximate>
struct count_log_rate {
  template <class T>
  LOSSFOLD_HD T operator()(T count, T rate) const {
    return count * gradient(count, rate)[0];
  }

  template <class T>
  LOSSFOLD_HD values<T, 2> gradient(T count, T rate) const {
    const T safe = lossfold::select(count == 0, lossfold::select(rate == 0, 1, rate), rate);
    if constexpr (Approximate) {
      return {scalar::fast_log2(safe) * T(ln_2), count * scalar::fast_reciprocal(safe)};
    } else {
      return {scalar::log(safe), count / safe};
    }
  }
};

template <link Link>
struct profile_loss {
  static constexpr int reductions = 6;

  parameter total_weight;
  parameter eps;
  bool per_position;

  template <class X, class Y>
  LOSSFOLD_HD auto operator()(X x, Y y) const {
    const auto counts = lossfold::map(first_argument{}, y, x);  // Either may be one number.
    const auto loss = of(rates(lossfold::map(first_argument{}, x, y)), counts);
    return per_position ? loss / static_cast<value_t<stl::remove_const_t<decltype(loss)>>>(counts.size())
                        : loss;
  }

  template <class X, class Weights, class Y>
  LOSSFOLD_HD auto operator()(X x, Weights position_weights, Y y) const {
    const auto loss = [&] {
      if constexpr (Link == link::log) {
        return of(x + lossfold::log(position_weights), y * position_weights);
      } else {
        return of(rates(x) * position_weights, y * position_weights);
      }
    }();
    return per_position ? loss / lossfold::sum(position_weights) : loss;
  }

  //! The rates, or for the log link their logarithms.
  template <class X>
  LOSSFOLD_HD auto rates(const X& x) const {
    using T = typename X::context_type::compute_type;
    if constexpr (Link == link::log) {
      return x;
    } else if constexpr (Link == link::softplus) {
      return lossfold::softplus(x) + eps.as<T>();
    } else {
      return x + eps.as<T>();
    }
  }

  //! The weighted Poisson term. A weight of zero drops it even if it overflows.
  template <class Number>
  LOSSFOLD_HD Number total_term(const Number& rate, const Number& count_log) const {
    const auto weight = total_weight.as<Number>();
    return lossfold::select(weight == 0, 0, weight * (rate - count_log));
  }

  template <class Logs, class Total, class Counts>
  static LOSSFOLD_HD auto shape_terms(const Logs& log_rates, const Total& total, const Counts& counts) {
    const auto masked = -scalar::infinity<decltype(total.largest)>();
    const auto log_shares =
        lossfold::select(is_masked(total.excess), masked, lossfold::log_softmax(log_rates, total));
    return lossfold::map(weighted_logarithm{}, counts, log_shares);
  }

  template <class Rates, class Counts>
  LOSSFOLD_HD auto of(const Rates& given, const Counts& counts) const {
    if constexpr (Link == link::log) {
      const auto total = lossfold::split_logsumexp(given);
      const auto log_rate = total.excess + total.largest;
      const auto both = lossfold::sums(counts, shape_terms(given, total, counts));
      // In two factors, as rounding the logarithm of a large rate would cost it digits.
      const auto rate = lossfold::exp(total.excess) * scalar::exp(total.largest);
      return total_term(rate, lossfold::evaluate(weighted_logarithm{}, both[0], log_rate)) - both[1];
    } else {
      const auto all = lossfold::sums(given, counts,
                                      lossfold::map(count_log_rate<Link == link::softplus>{}, counts, given));
      const auto count_log = lossfold::xlogy(all[1], all[0]);
      auto shape = count_log - all[2];
      // One sweep is enough unless that difference cancels, as it does when one position has all the counts.
      if (16 * value_of(shape) < scalar::abs(value_of(count_log))) {
        const auto logs = lossfold::log(lossfold::stop_gradient(given));
        const auto terms = shape_terms(logs, lossfold::split_logsumexp(logs), counts);
        shape = with_value(shape, -value_of(lossfold::sum(lossfold::stop_gradient(terms))));
      }
      return total_term(all[0], count_log) + shape;
    }
  }
};

}  // namespace detail

//! For each profile along `axis`, with rates `p` and counts `y` that sum to `P` and `Y`:
//! `total_weight * (P - Y log P) - sum(y log(p / P))`. The link turns `x` into `p`, and all but the log link
//! add `eps`. A negative `axis` counts from the last.
//!
//! It takes `(x, y)`, or `(x, position_weights, y)`, where the weights multiply `p` and `y`. It is passed as
//! it is, not through `rows`, and the profiles are the call's rows.
template <link Link = link::log>
class poisson_multinomial : public detail::row_loss<detail::profile_loss<Link>> {
 public:
  LOSSFOLD_HD explicit poisson_multinomial(int along, double total_weight = 1, double eps = 1e-8)
      : detail::row_loss<detail::profile_loss<Link>>{
            {},
            {detail::checked("poisson_multinomial's total_weight", total_weight, total_weight >= 0,
                             "at least 0"),
             detail::checked("poisson_multinomial's eps", eps, eps >= 0, "at least 0"), false},
            along} {}

  //! The same loss over the profile's length, or over the sum of its position weights.
  [[nodiscard]] LOSSFOLD_HD poisson_multinomial per_position() const {
    poisson_multinomial divided = *this;
    divided.of_row.per_position = true;
    return divided;
  }
};

}  // namespace lossfold
