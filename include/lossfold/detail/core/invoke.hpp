//! The one place where the pipeline calls a user's functor, and what that call may return.
#pragma once

#include <lossfold/autodiff/evaluate.hpp>
#include <lossfold/config.hpp>
#include <lossfold/detail/core/adapted.hpp>
#include <lossfold/detail/core/tuple.hpp>
#include <lossfold/detail/core/weights.hpp>
#include <lossfold/values.hpp>

namespace lossfold::detail {

//! Base of functors that are too long to copy for each element of a GPU thread's tile.
struct bulky_functor {};

#if defined(__NVCC__) && defined(__CUDACC_EXTENDED_LAMBDA__)
template <class F>
inline constexpr bool is_device_lambda = __nv_is_extended_device_lambda_closure_type(F);
#else
template <class F>
inline constexpr bool is_device_lambda = false;
#endif

template <class T, int>
using repeat = T;

//! The functor that the user wrote, and what it takes for operand `I` of a call in `T`.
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

template <class Loss, class... Arguments>
LOSSFOLD_HD constexpr bool accepts_arguments() {
  if constexpr (sizeof...(Arguments) == 0) {
    return false;
  } else if constexpr (is_device_lambda<Loss>) {
    return true;  // Host code cannot inspect it.
  } else {
    return stl::is_invocable_v<const Loss&, const Arguments&...> || uses_own_gradient<Loss, Arguments...>;
  }
}

//! Whether `Loss` accepts a `T` for each index.
template <class Loss, class T, int... Is>
LOSSFOLD_HD constexpr bool accepts(indices<Is...> /*operands*/) {
  return accepts_arguments<Loss, repeat<T, Is>...>();
}

//! Converts to integers only. In braces it deduces nothing, so it instantiates no template's body.
struct integer_probe {
  template <class Integer, stl::enable_if_t<stl::is_integral_v<Integer>, int> = 0>
  LOSSFOLD_HD operator Integer() const {  // NOLINT(*-explicit-constructor)
    return 0;
  }
};

template <class Loss, class T, int... Before, int... After>
auto probe_parameter(indices<Before...> /*before*/, indices<After...> /*after*/, int /*preferred*/)
    -> decltype(static_cast<void>(stl::declval<const typename as_written<Loss>::type&>()(
                    written_argument<Loss, T, Before>{}..., {integer_probe{}},
                    written_argument<Loss, T, int{sizeof...(Before)} + 1 + After>{}...)),
                stl::true_type{});
template <class Loss, class T, class Before, class After>
stl::false_type probe_parameter(Before /*before*/, After /*after*/, long /*otherwise*/);

//! Whether parameter `I` of `Arity` is declared as an integer.
template <class Loss, class T, int I, int Arity>
LOSSFOLD_HD constexpr bool takes_integer() {
#if defined(__CUDA_ARCH__)
  using inspected = Loss;
#else
  using inspected =
      stl::conditional_t<is_device_lambda<typename as_written<Loss>::type>, integer_probe, Loss>;
#endif
  return decltype(probe_parameter<inspected, T>(make_indices<I>{}, make_indices<Arity - I - 1>{}, 0))::value;
}

//! What `Loss` receives for an operand of type `Operand`: an integer if it has and takes one, else a `T`.
template <class Loss, class T, int I, int Arity, class Operand>
LOSSFOLD_HD auto argument_type() {
  if constexpr (stl::is_integral_v<Operand>) {
    return stl::conditional_t<takes_integer<Loss, value_t<T>, I, Arity>(), Operand, T>{};
  } else {
    return T{};
  }
}

template <class Loss, class T, int I, int Arity, class Operands>
using argument_t = decltype(argument_type<Loss, T, I, Arity, item_at_t<I, Operands>>());

template <class F, int Arity>
using loss_operands = make_indices<(Arity > adaptor_operands<F> ? Arity - adaptor_operands<F> : 0)>;

//! A functor's result as the pipeline carries it: integers, and numbers narrower than `T`, become `T`s.
template <class T, class Result>
LOSSFOLD_HD auto promote(const Result& result) {
  if constexpr (stl::is_arithmetic_v<item_t<Result>>) {
    using item = stl::conditional_t<is_dual<T> || !stl::is_same_v<item_t<Result>, double>, T, double>;
    return static_cast<rebind_t<Result, item>>(result);
  } else {
    return result;
  }
}

template <class T, class F, class... Arguments>
LOSSFOLD_HD auto call_loss([[maybe_unused]] const F& f, [[maybe_unused]] const Arguments&... arguments) {
  if constexpr (is_device_lambda<F>) {
#if defined(__CUDA_ARCH__)
    return static_cast<T>(user::call(f, arguments...));
#else
    return T();
#endif
  } else if constexpr (uses_own_gradient<F, Arguments...>) {
    return lossfold::evaluate(f, arguments...);
  } else {
    return promote<T>(user::call(f, arguments...));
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
