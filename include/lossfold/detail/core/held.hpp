//! The operands that device code can hold: a thread's own array or number, and a flat view of memory.
#pragma once

#include <lossfold/detail/core/request.hpp>
#include <lossfold/flat_view.hpp>

namespace lossfold::detail {

template <class T>
inline constexpr bool is_flat_view = is_instance_of<flat_view, T>;

//! Refers to an array of the calling thread's own. It stays in registers if every index is a constant.
template <class T, int Slots>
struct thread_items {
  using element_type = T;
  T* data;
};

//! Refers to a variable that receives a derivative.
template <class T>
struct thread_number {
  using element_type = T;
  T* data;
};

//! The length of a `thread_items`, and 0 for any other type.
template <class T>
inline constexpr int slots_of = 0;
template <class T, int Slots>
inline constexpr int slots_of<thread_items<T, Slots>> = Slots;

template <class T>
inline constexpr bool is_thread_items = slots_of<T> > 0;

template <class T>
inline constexpr bool is_thread_number = is_instance_of<thread_number, T>;

// `held_array(x)` compiles for the arrays that device code can pass.

template <class T, int Slots>
LOSSFOLD_HD thread_items<T, Slots> held_array(T (&items)[Slots]) {
  return {items};
}

template <class T, int Slots>
LOSSFOLD_HD thread_items<item_t<values<T, Slots>>, Slots> held_array(values<T, Slots>& array) {
  return {array.items};
}

template <class T, int Slots>
LOSSFOLD_HD thread_items<const item_t<values<T, Slots>>, Slots> held_array(const values<T, Slots>& array) {
  return {array.items};
}

template <class T, int Slots>
LOSSFOLD_HD thread_items<T, Slots> held_array(const thread_items<T, Slots>& array) {
  return array;
}

template <class T>
LOSSFOLD_HD flat_view<T> held_array(const flat_view<T>& array) {
  return array;
}

// These take a forwarding reference's parameter, so `T` is a reference for an lvalue.

template <class T>
using held_array_t = decltype(held_array(stl::declval<T&>()));

template <class T>
inline constexpr bool is_held_array = compiles<held_array_t, T>;

template <class T>
inline constexpr bool is_one_number = is_element<stl::decay_t<T>>;

//! Whether `T` can receive the derivative by a number.
template <class T>
inline constexpr bool is_variable =
    (is_one_number<T> && stl::is_lvalue_reference_v<T>) || is_thread_number<stl::decay_t<T>>;

//! Whether device code can ask for this gradient by this input.
template <class Input, class Gradient>
inline constexpr bool are_held =
    is_held_array<Input> ? is_held_array<Gradient> : is_one_number<Input> && is_variable<Gradient>;

template <class... Ts>
inline constexpr bool has_pointer = (stl::is_pointer_v<stl::remove_reference_t<Ts>> || ...);

template <class T>
LOSSFOLD_HD auto held_input(T& x) {
  if constexpr (is_held_array<T>) {
    check_input<typename held_array_t<T>::element_type>();
    return held_array(x);
  } else {
    return x;
  }
}

template <class T>
LOSSFOLD_HD auto held_output(T& x) {
  if constexpr (is_held_array<T>) {
    check_output<typename held_array_t<T>::element_type>();
    return held_array(x);
  } else if constexpr (is_one_number<T>) {
    check_output<T>();
    return thread_number<T>{&x};
  } else {
    return x;
  }
}

//! The same output, with `accumulating` elements.
template <class Output>
LOSSFOLD_HD auto held_accumulating(const Output& output) {
  using element = accumulating<in_memory_t<typename Output::element_type>>;
  auto* const data = reinterpret_cast<element*>(output.data);
  if constexpr (is_flat_view<Output>) {
    return view(data, output.size);
  } else if constexpr (is_thread_items<Output>) {
    return thread_items<element, slots_of<Output>>{data};
  } else {
    return thread_number<element>{data};
  }
}

}  // namespace lossfold::detail
