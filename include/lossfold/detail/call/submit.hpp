//! What the front (front.hpp) shares with the features that rewrite a call and submit it again.
#pragma once

#include <type_traits>

#include <lossfold/detail/core/accumulating.hpp>
#include <lossfold/view.hpp>

namespace lossfold::detail {

//! Stands for the output of a call that synchronizes and returns its result.
struct returned {};

//! Returns the view to write the value to: the caller's array, or one element of scratch if it is `returned`.
//! `Answer` is the reducer's answer. A real one is returned as the compute type `Number`.
template <class Answer, class Number, class Context, class Output>
auto place_result([[maybe_unused]] Context& context, [[maybe_unused]] const Output& output) {
  if constexpr (std::is_same_v<Output, returned>) {
    using result =
        std::conditional_t<std::is_floating_point_v<item_t<Answer>>, rebind_t<Answer, Number>, Answer>;
    context.check_can_wait();
    return view(context.template allocate<result>(1), 1);
  } else {
    static_assert(
        can_hold<in_memory_t<typename Output::element_type>, Answer>,
        "lossfold: the output's element type cannot hold the result; a number needs float, double, "
        "float16, bfloat16, __half or __nv_bfloat16, and N results need lossfold::values<T, N> of those");
    return output;
  }
}

//! Defined in front.hpp.
template <bool HasSegmentMask = false, class Executor, class Output, class Request, class F,
          class... Operands>
LOSSFOLD_LOCAL auto submit(const Executor& executor, const Output& output, const Request& request, const F& f,
                           Operands&&... operands);

}  // namespace lossfold::detail
