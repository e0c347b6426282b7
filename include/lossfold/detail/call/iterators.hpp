//! Rewrites a call that has iterators among its operands.
#pragma once

#include <type_traits>

#include <lossfold/detail/call/describe.hpp>
#include <lossfold/detail/call/submit.hpp>

namespace lossfold::detail {

//! Whether an argument reads an iterator, inside any wrappers.
template <class Argument>
inline constexpr bool has_iterator = is_iterator_view<input_t<Argument>>;
template <class View>
inline constexpr bool has_iterator<per_row_view<View>> = has_iterator<View>;
template <class View>
inline constexpr bool has_iterator<short_rows_view<View>> = has_iterator<View>;
template <class Input>
inline constexpr bool has_iterator<gradient_scale<Input>> = has_iterator<Input>;
template <class Input, class Gradient, class Hessian, int Order>
inline constexpr bool has_iterator<differentiated<Input, Gradient, Hessian, Order>> = has_iterator<Input>;

template <class Argument>
auto iterator_of([[maybe_unused]] const Argument& argument) {
  if constexpr (is_iterator_view<input_t<Argument>>) {
    return input_of(argument).first;
  } else {
    return no_iterator{};
  }
}

//! `f` with the iterators among `arguments`, as a pass needs it: see core/iterators.hpp.
template <class F, class... Arguments>
auto with_iterators(const F& f, const Arguments&... arguments) {
  using iterators = tuple<decltype(iterator_of(arguments))...>;
  return adapted<holding_iterators<iterators>, F>{{{}, {{iterator_of(arguments)}...}}, f};
}

//! An action for `for_each_item`.
template <class Iterator>
struct iterator_copy {
  Iterator from;
  typename iterated<Iterator>::value_type* to;

  LOSSFOLD_HD void operator()(index_t i) const { to[i] = iterated<Iterator>{&from, 0}[i]; }
};

//! `argument`, with its iterator, if it has one, replaced by a copy of the elements in the context's scratch.
template <class Executor, class Context, class Argument>
LOSSFOLD_LOCAL auto in_scratch([[maybe_unused]] const Executor& executor, [[maybe_unused]] Context& context,
                               const Argument& argument) {
  if constexpr (!has_iterator<Argument>) {
    return argument;
  } else if constexpr (is_iterator_view<Argument>) {
    const layout array = layout_of(argument, {"an iterator's view"});
    check_layout(array);
    const index_t count = element_count(array.shape);
    auto* const copy = context.template allocate<std::remove_const_t<typename Argument::element_type>>(count);
    for_each_item(executor, count, 1, iterator_copy<decltype(argument.first)>{argument.first, copy});
    return view(copy, argument.shape);
  } else if constexpr (is_request<Argument>) {
    return with_input(argument, in_scratch(executor, context, argument.input));
  } else {
    return with_whole(argument, in_scratch(executor, context, argument.whole));
  }
}

//! Submits a row loss again, on copies of its iterators. Its kernels move rows by their addresses, and may
//! read one several times.
template <class Executor, class Output, class Request, class F, class... Arguments>
LOSSFOLD_LOCAL auto submit_with_copies(const Executor& executor, const Output& output, const Request& request,
                                       const F& f, const Arguments&... arguments) {
  auto context = open_context(executor);
  return detail::submit(executor, output, request, f, in_scratch(executor, context, arguments)...);
}

}  // namespace lossfold::detail
