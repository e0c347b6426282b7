//! The one place where the pipeline calls a user's functor, and what that call may return.
#pragma once

#include <cuda/std/type_traits>

#include <lossfold/autodiff/evaluate.hpp>
#include <lossfold/config.hpp>
#include <lossfold/detail/core/tuple.hpp>
#include <lossfold/values.hpp>

namespace lossfold::detail {

//! What an adaptor returns. `value` already includes the weight; an element of weight zero is dropped.
template <class Value, class Weight>
struct weighted_value {
  Value value;
  Weight weight;
};

template <class T>
inline constexpr bool is_weighted = false;
template <class Value, class Weight>
inline constexpr bool is_weighted<weighted_value<Value, Weight>> = true;

template <class T>
LOSSFOLD_HD const auto& without_weight(const T& result) {
  if constexpr (is_weighted<T>) {
    return result.value;
  } else {
    return result;
  }
}

template <class T>
using unweighted_t = cuda::std::decay_t<decltype(without_weight(cuda::std::declval<T>()))>;

//! Base of functors that are too long to copy for each element of a GPU thread's tile.
struct bulky_functor {};

//! Base of functors that wrap a functor `inner`, and take `Operands` more operands than it.
template <int Operands>
struct adaptor {
  static constexpr int own_operands = Operands;
};

template <class F>
inline constexpr bool is_adaptor =
    cuda::std::is_base_of_v<adaptor<0>, F> || cuda::std::is_base_of_v<adaptor<1>, F>;

//! The loss inside any adaptors.
template <class F>
LOSSFOLD_HD const auto& innermost(const F& f) {
  if constexpr (is_adaptor<F>) {
    return innermost(f.inner);
  } else {
    return f;
  }
}

template <class F>
using innermost_t = cuda::std::decay_t<decltype(innermost(cuda::std::declval<F>()))>;

//! How many operands follow the loss's own: weights and masks.
template <class F, bool = is_adaptor<F>>
inline constexpr int adaptor_operands = 0;
template <class F>
inline constexpr int adaptor_operands<F, true> = F::own_operands + adaptor_operands<decltype(F::inner)>;

#if defined(__NVCC__) && defined(__CUDACC_EXTENDED_LAMBDA__)
template <class F>
inline constexpr bool is_device_lambda = __nv_is_extended_device_lambda_closure_type(F);
#else
template <class F>
inline constexpr bool is_device_lambda = false;
#endif

template <class T, int>
using repeat = T;

//! Whether the loss inside `F` accepts its share of `Arity` operands of type `T`.
template <class Loss, class T, int... Is>
constexpr bool accepts(indices<Is...> /*operands*/) {
  if constexpr (sizeof...(Is) == 0) {
    return false;
  } else if constexpr (is_device_lambda<Loss>) {
    return true;  // Host code cannot inspect it.
  } else {
    return cuda::std::is_invocable_v<const Loss&, repeat<const T&, Is>...> ||
           uses_own_gradient<Loss, repeat<T, Is>...>;
  }
}

template <class F, int Arity>
using loss_operands = make_indices<(Arity > adaptor_operands<F> ? Arity - adaptor_operands<F> : 0)>;

//! A functor's result as the pipeline carries it: integers, and numbers narrower than `T`, become `T`s.
template <class T, class Result>
LOSSFOLD_HD auto promote(const Result& result) {
  if constexpr (cuda::std::is_arithmetic_v<item_t<Result>>) {
    using item =
        cuda::std::conditional_t<is_dual<T> || !cuda::std::is_same_v<item_t<Result>, double>, T, double>;
    return static_cast<rebind_t<Result, item>>(result);
  } else {
    return result;
  }
}

// The executors check that the functor can run where they do, which gives an error where nvcc only warns.
LOSSFOLD_CALLS_EITHER_SIDE
template <class F, class T, int N, int... Is>
LOSSFOLD_HD auto invoke([[maybe_unused]] const F& f, [[maybe_unused]] const values<T, N>& operands,
                        indices<Is...> /*used*/) {
  if constexpr (is_device_lambda<F>) {
#if defined(__CUDA_ARCH__)
    return static_cast<T>(f(operands[Is]...));
#else
    return T();
#endif
  } else if constexpr (is_adaptor<F>) {
    return f.apply(values<T, sizeof...(Is)>{{operands[Is]...}});
  } else if constexpr (uses_own_gradient<F, repeat<T, Is>...>) {
    return lossfold::evaluate(f, operands[Is]...);
  } else {
    return promote<T>(f(operands[Is]...));
  }
}

//! Calls `f` on the first `Arity` operands.
template <int Arity, class F, class T, int N>
LOSSFOLD_HD auto invoke(const F& f, const values<T, N>& operands) {
  return detail::invoke(f, operands, make_indices<Arity>{});
}

template <class F, class T, int Arity>
using result_t = decltype(detail::invoke<Arity>(cuda::std::declval<F>(), values<T, Arity>{}));

}  // namespace lossfold::detail
