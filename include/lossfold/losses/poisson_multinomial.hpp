//! The Poisson-multinomial loss, which couples the elements along one axis.
#pragma once

#include <type_traits>

#include <lossfold/detail/call/dispatch.hpp>
#include <lossfold/detail/core/parameter.hpp>
#include <lossfold/losses/link.hpp>
#include <lossfold/math.hpp>

namespace lossfold {
namespace detail {

//! The terms `p`, `y` and `y log p` of a profile's three sums.
template <link Link>
struct profile_terms {
  parameter eps;

  template <class T>
  LOSSFOLD_HD values<T, 3> operator()(T x, T y) const {
    const T mean = mean_of<Link>(x);
    if constexpr (Link == link::log) {
      return {mean, y, y * x};
    } else if constexpr (Link == link::identity) {
      return {mean + eps.as<T>(), y, y * lossfold::log(mean + eps.as<T>())};
    } else {
      // The approximate logarithm errs no more than rounding the softplus already does.
      const T rate = mean + eps.as<T>();
      const value_t<T> logarithm = scalar::fast_log2(value_of(rate)) * value_t<T>(ln_2);
      return {rate, y, y * chain_log(logarithm, scalar::fast_reciprocal(value_of(rate)), rate)};
    }
  }
};

//! From the sums of `p`, `y` and `y log p` to the loss and its derivatives with respect to the first two.
struct profile_summary {
  double total_weight;

  LOSSFOLD_HD values<double, 3> operator()(const values<double, 3>& sums) const {
    const double rate = sums[0];
    const double count = sums[1];
    const double rest = 1 - total_weight;
    return {total_weight * rate + rest * lossfold::xlogy(count, rate) - sums[2],
            total_weight + (count == 0 ? 0 : rest * count / rate), rest * lossfold::log(rate)};
  }
};

//! An elementwise functor with the loss's derivatives, given those of `profile_summary`.
template <link Link>
struct linearized_profile {
  profile_terms<Link> terms;
  parameter scale;

  template <class T>
  LOSSFOLD_HD T operator()(T x, T y, T by_rate, T by_count) const {
    const values<T, 3> term = terms(x, y);
    return (by_rate * term[0] + by_count * term[1] - term[2]) * scale.as<T>();
  }
};

struct pass_through {
  template <class T>
  LOSSFOLD_HD T operator()(T x) const {
    return x;
  }
};

}  // namespace detail

//! For each profile along `axis`, with rates `p` and counts `y` that sum to `P` and `Y`:
//! `total_weight * (P - Y log P) - sum(y log(p / P))`. The link turns `x` into `p`, and all but the log link
//! add `eps`. A negative `axis` counts from the last.
//!
//! A call treats the profiles as its elements: the output has extent 1 along `axis`, and a mean divides by
//! the number of profiles. The value reads the operands once, and gradients read them once more.
template <link Link = link::log>
class poisson_multinomial : public detail::composite_loss {
 public:
  explicit poisson_multinomial(int axis, double total_weight = 1, double eps = 1e-8)
      : axis_(axis),
        total_weight_(detail::checked("poisson_multinomial's total_weight", total_weight, total_weight >= 0,
                                      "at least 0")),
        terms_{detail::checked("poisson_multinomial's eps", eps, eps >= 0, "at least 0")} {}

 private:
  friend detail::composite_loss;

  template <class Executor, class Output, class Reducer, class X, class Y, class... Scale>
  LOSSFOLD_LOCAL void run(const Executor& executor, const Output& output, const Reducer& reducer, const X& x,
                          const Y& y, const Scale&... scale) const {
    using call = detail::signature<X, Y, Scale...>;
    using number = typename call::compute_type;
    static_assert(call::arity == 2, "lossfold: poisson_multinomial takes two operands: x and the counts");
    static_assert(call::order < 2, "lossfold: poisson_multinomial has no Hessian; use with_grad");

    const detail::call_arrays arrays = detail::describe_call<call>(output, x, y, scale...);
    const dims space = detail::check_call(arrays);
    const dims shape = arrays.outputs[0].shape;
    const dims profiles = profile_shape(space, shape);
    detail::schedule(arrays, space);
    auto context = open_context(executor);
    detail::check_reachable(context, arrays);

    const auto summary = detail::planar_output<number, 3>::allocate(context, profiles);
    detail::run_call(executor, summary,
                     reducer::sum_then{detail::profile_summary{total_weight_.as<double>()}}, terms_,
                     detail::input_of(x), detail::input_of(y));
    detail::run_call(executor, output, reducer, detail::pass_through{}, summary.plane(0));

    if constexpr (call::directions > 0) {
      constexpr bool mean = std::is_same_v<Reducer, detail::as_mean>;
      static_assert(mean || std::is_same_v<Reducer, detail::unreduced> || detail::is_linear<Reducer>,
                    "lossfold: poisson_multinomial has gradients under a sum or a mean only");
      const double divisor = mean ? static_cast<double>(detail::reduced_count(shape, profiles)) : 1;
      const auto differentiate = [&](const auto& by_count) {
        detail::run_call(executor, detail::no_output<number>{nullptr, space}, detail::discard{},
                         detail::linearized_profile<Link>{terms_, detail::parameter(1 / divisor)}, x, y,
                         summary.plane(1), by_count, scale...);
      };
      if constexpr (detail::derivative_order<Y> > 0) {
        differentiate(summary.plane(2));
      } else {
        differentiate(0.0);
      }
    }
  }

  [[nodiscard]] dims profile_shape(const dims& space, const dims& output) const {
    if (axis_ < -space.rank() || axis_ >= space.rank()) {
      detail::reject("poisson_multinomial's axis is ", axis_, ", but the operands have shape ", space);
    }
    dims profiles = space;
    profiles[axis_ < 0 ? axis_ + space.rank() : axis_] = 1;
    if (!detail::broadcasts_to(output, profiles)) {
      detail::reject("the output has shape ", output, ", but poisson_multinomial's profiles have shape ",
                     profiles);
    }
    return profiles;
  }

  int axis_;
  detail::parameter total_weight_;
  detail::profile_terms<Link> terms_;
};

}  // namespace lossfold
