//! Runs the Poisson-multinomial loss as three elementwise calls.
#pragma once

#include <type_traits>

#include <lossfold/detail/call/front.hpp>
#include <lossfold/losses/poisson_multinomial.hpp>

namespace lossfold::detail {

template <link Link>
struct composite_call<poisson_multinomial<Link>> : std::true_type {
  template <class Executor, class Output, class Request, class X, class Y, class... Scale>
  LOSSFOLD_LOCAL static auto run(const Executor& executor, const Output& output, const Request& request,
                                 const poisson_multinomial<Link>& loss, const X& x, const Y& y,
                                 const Scale&... scale) {
    using call = signature_of<X, Y, Scale...>;
    using number = compute_t<poisson_multinomial<Link>, call>;
    static_assert(call::arity == 2, "lossfold: poisson_multinomial takes two operands: x and the counts");
    static_assert(call::order < 2, "lossfold: poisson_multinomial has no Hessian; use with_grad");

    auto context = open_context(executor);
    const auto result = place_result<number>(context, output);
    const call_arrays arrays = describe_arrays(result, x, y, scale...);
    const dims space = check_call(arrays);
    const dims shape = arrays.outputs[0].shape;
    const dims profiles = profile_shape(loss.axis_, space, shape);
    schedule(arrays, space);
    check_reachable(context, arrays);

    const planar_output<number, 3> summary{allocate_planes(context, profiles, 3, sizeof(number))};
    submit(executor, summary, reducer::sum_then{profile_summary{loss.total_weight_.template as<double>()}},
           loss.terms_, input_of(x), input_of(y));
    submit(executor, result, request, pass_through{}, summary.plane(0));

    if constexpr (call::directions > 0) {
      constexpr bool mean = std::is_same_v<Request, as_mean>;
      static_assert(mean || std::is_same_v<Request, unreduced> || is_linear<Request>,
                    "lossfold: poisson_multinomial has gradients under a sum or a mean only");
      const double divisor = mean ? static_cast<double>(reduced_count(shape, profiles)) : 1;
      const auto differentiate = [&](const auto& by_count) {
        submit(executor, no_output<number>{space}, discard{},
               linearized_profile<Link>{loss.terms_, parameter(1 / divisor)}, x, y, summary.plane(1),
               by_count, scale...);
      };
      if constexpr (derivative_order<Y> > 0) {
        differentiate(summary.plane(2));
      } else {
        differentiate(0.0);
      }
    }
    if constexpr (std::is_same_v<Output, returned>) return context.fetch(result.data);
  }

  static dims profile_shape(int axis, const dims& space, const dims& output) {
    if (axis < -space.rank() || axis >= space.rank()) {
      reject("poisson_multinomial's axis is ", axis, ", but the operands have shape ", space);
    }
    dims profiles = space;
    profiles[axis < 0 ? axis + space.rank() : axis] = 1;
    if (!broadcasts_to(output, profiles)) {
      reject("the output has shape ", output, ", but poisson_multinomial's profiles have shape ", profiles);
    }
    return profiles;
  }
};

}  // namespace lossfold::detail
