//! Outputs that are added to, as `lossfold::accumulate` asks.
//!
//! Such an output's element type is `accumulating<T>`, so only the code that writes an element knows the
//! difference, and at compile time. Every pass writes each element of an output exactly once, from one
//! thread, so the addition needs no atomic.
#pragma once

#include <lossfold/detail/core/element.hpp>
#include <lossfold/values.hpp>

namespace lossfold::detail {

//! Has the size and alignment of `T`. No object has this type: a pointer to it is a pointer to a `T`.
template <class T>
struct accumulating {
  T item;
};

template <class T>
struct element_behind {
  using type = T;
};
template <class T>
struct element_behind<accumulating<T>> : element_behind<T> {};

//! The type that is in memory, for an output whose element type is `T`.
template <class T>
using in_memory_t = typename element_behind<T>::type;

//! Whether an output's element type, or a pointer to it, is `accumulating`.
template <class T>
inline constexpr bool accumulates = is_instance_of<accumulating, stl::remove_pointer_t<T>>;

template <class T>
LOSSFOLD_HD in_memory_t<T>* in_memory(T* destination) {
  return reinterpret_cast<in_memory_t<T>*>(destination);
}

//! `before + answer`, not yet rounded to `T`. Real numbers are added in the wider of their two types.
template <class T, class Answer>
LOSSFOLD_HD auto added_to(const T& before, const Answer& answer) {
  if constexpr (is_real<T>) {
    using sum =
        stl::conditional_t<stl::is_same_v<T, double> || stl::is_same_v<Answer, double>, double, float>;
    return convert<sum>(before) + convert<sum>(answer);
  } else {
    return before + convert<T>(answer);
  }
}

template <class T, class Answer, int N>
LOSSFOLD_HD auto added_to(const values<T, N>& before, const values<Answer, N>& answers) {
  values<decltype(added_to(before[0], answers[0])), N> sums{};
  LOSSFOLD_UNROLL
  for (int i = 0; i < N; ++i) sums[i] = added_to(before[i], answers[i]);
  return sums;
}

//! The overload of `put` (pass.hpp) that adds.
template <class T, class Answer>
LOSSFOLD_HD void put(accumulating<T>* destination, index_t offset, const Answer& answer) {
  T& item = in_memory(destination)[offset];
  item = convert<T>(added_to(item, answer));
}

}  // namespace lossfold::detail
