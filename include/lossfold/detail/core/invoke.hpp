//! Calls a functor, through its adaptors, on one element's operands. It converts the operands to the types
//! that the loss takes, and the result to the compute type.
#pragma once

#include <lossfold/detail/core/adapted.hpp>
#include <lossfold/detail/core/labels.hpp>
#include <lossfold/detail/core/weights.hpp>
#include <lossfold/math/evaluate.hpp>

namespace lossfold::detail {

//! Base of functors that are too long to inline for each element of a GPU thread's tile.
struct bulky_functor {};

//! Specialized for losses that are so long that a GPU thread's tile should be as small as possible.
template <class Loss>
inline constexpr bool is_long_loss = false;

//! Lets a loss give the host's branch-free loops a formula without its rare cases. A specialization's `type`
//! is an empty functor that equals `Loss` wherever `type::covers(operands)` is true. This is a trait and not
//! a member, so that a class derived from `Loss` does not inherit it.
template <class Loss>
struct usual_form {
  using type = void;
};

#if defined(__NVCC__) && defined(__CUDACC_EXTENDED_LAMBDA__)
template <class F>
inline constexpr bool is_device_lambda = __nv_is_extended_device_lambda_closure_type(F);
#else
template <class F>
inline constexpr bool is_device_lambda = false;
#endif

//! Whether the signature of `F` can be inspected. nvcc's host pass cannot see that of a `__device__` lambda.
#if defined(__CUDA_ARCH__)
template <class F>
inline constexpr bool can_inspect = true;
#else
template <class F>
inline constexpr bool can_inspect = !is_device_lambda<F>;
#endif

//! Sees through a library's wrapper, such as `with_parameters`, to the functor that the user wrote.
//! `argument` is the type that this functor takes for operand `I` of a call that computes in `T`.
template <class Loss>
struct as_written {
  using type = Loss;
  template <class T, int I>
  using argument = T;

  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter)
  static LOSSFOLD_HD const Loss& in(const Loss& loss) { return loss; }
};

template <class Loss, class T, int I>
using written_argument = typename as_written<Loss>::template argument<T, I>;

template <class F, class... Arguments>
using own_call = decltype(stl::declval<const F&>()(stl::declval<const Arguments&>()...));

template <class Loss, class... Arguments>
LOSSFOLD_HD constexpr bool accepts_arguments() {
  if constexpr (sizeof...(Arguments) == 0) {
    return false;
  } else if constexpr (!can_inspect<Loss>) {
    return true;
  } else if constexpr (uses_own_gradient<Loss, Arguments...>()) {
    return compiles<own_call, Loss, value_t<Arguments>...>;
  } else {
    return compiles<own_call, Loss, Arguments...>;
  }
}

//! Whether `Loss` can be called with one `T` for each of `Is`.
template <class Loss, class T, int... Is>
LOSSFOLD_HD constexpr bool accepts(indices<Is...> /*operands*/) {
  return accepts_arguments<Loss, repeat<T, Is>...>();
}

//! Whether the call operator declares its parameter `I` as an integer.
template <class Loss, class T, int I, int... Is>
LOSSFOLD_HD constexpr bool takes_integer(indices<Is...> /*operands*/) {
  using written = typename as_written<Loss>::type;
  if constexpr (can_inspect<written>) {
    return function_parameter<call_operator, written, tuple<written_argument<Loss, T, Is>...>,
                              I>::template is<void>;
  } else {
    return false;
  }
}

//! The type in which `Loss` receives operand `I`. An integer stays one if `Loss` declares an integer there;
//! everything else becomes a `T`.
template <class Loss, class T, int I, int Arity, class Operand>
LOSSFOLD_HD auto argument_type() {
  if constexpr (stl::is_integral_v<Operand>) {
    return stl::conditional_t<takes_integer<Loss, value_t<T>, I>(make_indices<Arity>{}), Operand, T>{};
  } else {
    return T{};
  }
}

template <class Loss, class T, int I, int Arity, class Operands>
using argument_t = decltype(argument_type<Loss, T, I, Arity, item_at_t<I, Operands>>());

//! The indices of the operands that belong to the loss, and not to its adaptors.
template <class F, int Arity>
using loss_operands = make_indices<(Arity > adaptor_operands<F> ? Arity - adaptor_operands<F> : 0)>;

//! Converts a functor's result to at least the precision of `T`. Integers become `T`s too.
template <class T, class Result>
LOSSFOLD_HD auto promote(const Result& result) {
  if constexpr (stl::is_arithmetic_v<item_t<Result>>) {
    using item = stl::conditional_t<stl::is_same_v<item_t<Result>, double>, stl::common_type_t<T, double>, T>;
    return static_cast<rebind_t<Result, item>>(result);
  } else if constexpr (item_count<Result> > 0) {
    return static_cast<rebind_t<Result, item_t<Result>>>(result);
  } else {
    return result;
  }
}

//! The labels (labels.hpp) in a call of a `Member` of `F`. Duals count as their plain numbers here, so the
//! labels are the same with and without derivatives.
template <class Member, class F, class... Arguments>
using labels_in = labels_of<Member, F, tuple<rebind_t<Arguments, value_t<item_t<Arguments>>>...>>;

//! Calls a loss that has no adaptors. On duals it uses the loss's own `gradient` member, if there is one.
template <class T, class F, class... Arguments>
LOSSFOLD_HD auto call_loss([[maybe_unused]] const F& f, [[maybe_unused]] const Arguments&... arguments) {
  using labels = labels_in<call_operator, F, Arguments...>;
  if constexpr (!can_inspect<F>) {  // NOLINT(bugprone-branch-clone): the next test must not be compiled
    return T();
  } else if constexpr (!labels::are_integers) {
    return T();
  } else if constexpr (is_device_lambda<F>) {
    // The result is cast to `T`, since nvcc's host pass must agree on its type without seeing it.
    static_assert(item_count<own_call<F, Arguments...>> == 0,
                  "lossfold: a __device__ lambda cannot return several results; make it __host__ __device__");
    return labels::nan_if_cut(static_cast<T>(user::call(f, arguments...)), arguments...);
  } else if constexpr (uses_own_gradient<F, Arguments...>()) {
    auto result = lossfold::evaluate(f, arguments...);
    using promoted = rebind_t<decltype(result), stl::common_type_t<T, item_t<decltype(result)>>>;
    return labels_in<gradient_member, F, Arguments...>::nan_if_cut(
        labels::nan_if_cut(static_cast<promoted>(result), arguments...), arguments...);
  } else {
    static_assert(!stl::is_void_v<own_call<F, Arguments...>>, "lossfold: the functor must return its result");
    return labels::nan_if_cut(promote<T>(user::call(f, arguments...)), arguments...);
  }
}

template <class T, class F, class Operands, int... Is>
LOSSFOLD_HD auto invoke_with(const F& f, [[maybe_unused]] const Operands& operands, indices<Is...> /*used*/) {
  constexpr int arity = sizeof...(Is);
  if constexpr (is_adaptor<F>) {
    return f.how.template apply<T, arity>(f.inner, operands);
  } else {
    return call_loss<T>(f, static_cast<argument_t<F, T, Is, arity, Operands>>(at<Is>(operands))...);
  }
}

//! Calls `f` on the first `Arity` of a tuple of `T`s and integers.
template <class T, int Arity, class F, class Operands>
LOSSFOLD_HD auto invoke_in(const F& f, const Operands& operands) {
  return detail::invoke_with<T>(f, operands, make_indices<Arity>{});
}

template <int Arity, class F, class T, int N>
LOSSFOLD_HD auto invoke(const F& f, const values<T, N>& operands) {
  return invoke_in<T, Arity>(f, operands);
}

template <class F, class T, int Arity, class Operands = values<T, Arity>>
using result_t = LOSSFOLD_TYPE_OF(invoke_in<T, Arity>(stl::declval<F>(), Operands{}));

}  // namespace lossfold::detail
