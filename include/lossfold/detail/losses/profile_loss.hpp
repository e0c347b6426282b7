//! The row functor of `poisson_multinomial`: a Poisson term for the total, a multinomial one for the shape.
#pragma once

#include <lossfold/detail/losses/row_guards.hpp>
#include <lossfold/losses/link.hpp>

namespace lossfold::detail {

//! Under `map`, broadcasts its first argument to a row if the second is one.
struct first_argument {
  template <class T>
  LOSSFOLD_HD T operator()(T first, T /*second*/) const {
    return first;
  }
};

//! `count * log(rate)`, but zero where both are zero. `Approximate` suits a rate from softplus, whose own
//! rounding error is as large as that of the approximate logarithm.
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
  static constexpr int reductions = 7;

  using domains = type_list<domain::at_least_zero, domain::at_least_zero, domain::flag>;

  option_value total_weight;
  option_value eps;
  bool per_position;

  template <class X, class Y>
  LOSSFOLD_HD auto operator()(X x, Y y) const {
    using T = typename plain_type<stl::conditional_t<is_row<X>, X, Y>>::type;
    return of(total_weight.as<T>(), eps.as<T>(), per_position, x, y);
  }

  template <class X, class Weights, class Y>
  LOSSFOLD_HD auto operator()(X x, Weights position_weights, Y y) const {
    using T = typename X::context_type::compute_type;
    const auto loss = [&] {
      if constexpr (Link == link::log) {
        return of_rates(total_weight.as<T>(), x + lossfold::log(position_weights), y * position_weights);
      } else {
        return of_rates(total_weight.as<T>(), rates(eps.as<T>(), x) * position_weights, y * position_weights);
      }
    }();
    return per_position ? loss / lossfold::sum(position_weights) : loss;
  }

  template <class Weight, class Eps, class Flag, class X, class Y>
  static LOSSFOLD_HD auto of(const Weight& weight, const Eps& added, const Flag& divides, const X& x,
                             const Y& y) {
    const auto counts = lossfold::map(first_argument{}, y, x);  // Either may be one number.
    const auto loss = of_rates(weight, rates(added, lossfold::map(first_argument{}, x, y)), counts);
    return is_zero(divides) ? loss
                            : loss / static_cast<value_t<stl::remove_const_t<decltype(loss)>>>(counts.size());
  }

  //! The rates, or for the log link their logarithms.
  template <class Eps, class X>
  static LOSSFOLD_HD auto rates([[maybe_unused]] const Eps& added, const X& x) {
    if constexpr (Link == link::log) {
      return x;
    } else if constexpr (Link == link::softplus) {
      return lossfold::softplus(x) + added;
    } else {
      return x + added;
    }
  }

  //! The sweep that gives the total rate, the total count, and the sum of `count * log(rate / total rate)`.
  template <class Logs, class Counts>
  static LOSSFOLD_HD auto shape_sweep(const Logs& log_rates, const Counts& counts) {
    auto [total, count, shape] =
        lossfold::sweep(lossfold::softmax_of(log_rates), counts, lossfold::log_p(counts));
    // If all rates are zero there is no softmax, and every count has the logarithm of zero.
    const auto without_rates = lossfold::evaluate(weighted_logarithm{}, count, value_of(total.excess));
    return tuple_of(total, count, lossfold::select(is_masked(total.excess), without_rates, shape));
  }

  //! A `weight` of zero drops the Poisson term even if it overflows.
  template <class Weight, class Rates, class Counts>
  static LOSSFOLD_HD auto of_rates(const Weight& weight, const Rates& given, const Counts& counts) {
    if constexpr (Link == link::log) {
      const auto found = shape_sweep(given, counts);
      const auto& total = at<0>(found);
      // exp(logsumexp) would magnify the rounding error of a large logarithm.
      const auto rate = lossfold::exp(total.excess) * scalar::exp(total.largest);
      return optional_term(weight,
                           rate - lossfold::evaluate(weighted_logarithm{}, at<1>(found), total.logsumexp)) -
             at<2>(found);
    } else {
      const auto all = lossfold::sums(given, counts,
                                      lossfold::map(count_log_rate<Link == link::softplus>{}, counts, given));
      const auto count_log = lossfold::xlogy(all[1], all[0]);
      auto shape = count_log - all[2];
      // One sweep is enough unless that difference cancels, as it does when one position has all the counts.
      if (16 * value_of(shape) < scalar::abs(value_of(count_log))) {
        const auto logs = lossfold::log(lossfold::stop_gradient(given));
        shape = with_value(shape, -value_of(at<2>(shape_sweep(logs, lossfold::stop_gradient(counts)))));
      }
      return optional_term(weight, all[0] - count_log) + shape;
    }
  }
};

}  // namespace lossfold::detail
