//! Every call from the library into a user's functor, iterator or reducer goes through this file.
//!
//! When device code calls a host function, nvcc only warns, and drops the call. Here that is an error, but
//! only for calls that a kernel can reach, since the host executor's functors need no `LOSSFOLD_HD`. nvcc
//! checks a call twice: when it instantiates the caller, and again if it generates device code for it. This
//! file silences the first check and makes the second an error. `run_on_host_only` keeps the host executor's
//! calls out of the second.
#pragma once

#include <lossfold/config.hpp>

#if !defined(__CUDACC_RTC__)
#include <cstdio>
#endif

#if defined(__NVCC__) && !defined(__CUDACC_RTC__)
// nvcc hides these errors in a system header, which this is under -isystem. The line marker undoes that.
// clang-format off
# 20 __FILE__
// clang-format on
#pragma nv_diagnostic push
#pragma nv_diag_suppress 20014, 20015
#pragma nv_diag_error 20011, 20013
// Expands to `object` and the rest of a call. For a constexpr function both checks are diagnostic 20013, but
// the second points at the object and the first at what follows it. So the pragma goes between the two.
#define LOSSFOLD_CALL(object, ...) \
  object _Pragma("nv_diag_suppress 20013") __VA_ARGS__ _Pragma("nv_diag_error 20013")
#else
#define LOSSFOLD_CALL(object, ...) object __VA_ARGS__
#endif

// A functor may be `__device__` only. nvcc's host pass also reads its callers, and must not reject them.
#if defined(__CUDA_ARCH__)
#define LOSSFOLD_MAY_CALL_DEVICE
#else
#define LOSSFOLD_MAY_CALL_DEVICE LOSSFOLD_CALLS_EITHER_SIDE
#endif

namespace lossfold::detail {

// nvcc's error quotes the name of the calling function, so this name is the advice.
namespace mark_the_function_LOSSFOLD_HD {  // NOLINT(readability-identifier-naming)

LOSSFOLD_MAY_CALL_DEVICE
template <class F, class... Arguments>
LOSSFOLD_HD auto call(const F& f, Arguments&&... arguments) {
  LOSSFOLD_INLINE_CALLS return LOSSFOLD_CALL(f, (static_cast<Arguments&&>(arguments)...));
}

LOSSFOLD_MAY_CALL_DEVICE
template <class F, class... Arguments>
LOSSFOLD_HD auto gradient(const F& f, Arguments&&... arguments) {
  return LOSSFOLD_CALL(f, .gradient(static_cast<Arguments&&>(arguments)...));
}

LOSSFOLD_MAY_CALL_DEVICE
template <class F, class... Arguments>
LOSSFOLD_HD auto mean_weight(const F& f, const Arguments&... arguments) {
  return LOSSFOLD_CALL(f, .mean_weight(arguments...));
}

LOSSFOLD_MAY_CALL_DEVICE
template <class Value, class Iterator>
LOSSFOLD_HD Value dereference(const Iterator& iterator, index_t offset) {
  return LOSSFOLD_CALL(iterator, [offset]);
}

template <class Reducer>
LOSSFOLD_HD auto identity(const Reducer& reducer) {
  return LOSSFOLD_CALL(reducer, .identity());
}

template <class Value, class Reducer>
LOSSFOLD_HD auto identity_for(const Reducer& reducer) {
  return LOSSFOLD_CALL(reducer, .template identity<Value>());
}

template <class Reducer, class Value>
LOSSFOLD_HD auto lift(const Reducer& reducer, const Value& value) {
  return LOSSFOLD_CALL(reducer, .lift(value));
}

template <class Reducer, class State>
LOSSFOLD_HD auto combine(const Reducer& reducer, const State& a, const State& b) {
  return LOSSFOLD_CALL(reducer, .combine(a, b));
}

template <class Reducer, class State>
LOSSFOLD_HD auto finish(const Reducer& reducer, const State& state) {
  return LOSSFOLD_CALL(reducer, .finish(state));
}

//! Copies a functor or a reducer. nvcc makes device code of this even if only the host calls it, and would
//! fail at a member such as a `std::vector`. So there an object with a destructor traps instead.
template <class T>
LOSSFOLD_HD T copy([[maybe_unused]] const T& object) {
#if defined(__CUDA_ARCH__)
  if constexpr (!stl::is_trivially_destructible_v<T>) {
    printf("lossfold: in device code, a functor or a reducer must have no destructor\n");
    __trap();
    __builtin_unreachable();
  } else
#endif
  {
    return object;
  }
}

}  // namespace mark_the_function_LOSSFOLD_HD

namespace user = mark_the_function_LOSSFOLD_HD;

//! Calls `work()`. The host executor runs all user code through this, so nvcc makes no device code of it.
template <class Work>
void run_on_host_only([[maybe_unused]] const Work& work) {
#if !defined(__CUDA_ARCH__)
  work();
#endif
}

template <class T>
struct type_tag {
  using type = T;
};

template <class T>
LOSSFOLD_HD type_tag<T> tag_of(const T& value);

}  // namespace lossfold::detail

// Use this in place of `decltype` for an expression that calls user code. If host code uses an alias of a
// plain `decltype`, nvcc generates device code for the functions in the expression.
#define LOSSFOLD_TYPE_OF(...) typename decltype(::lossfold::detail::tag_of(__VA_ARGS__))::type

#if defined(__NVCC__) && !defined(__CUDACC_RTC__)
#pragma nv_diagnostic pop
#endif
#undef LOSSFOLD_CALL
#undef LOSSFOLD_MAY_CALL_DEVICE
