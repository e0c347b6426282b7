//! Converts whatever the user passes as an operand or an output into one of the library's views, or a number.
#pragma once

#include <array>
#include <iterator>
#include <type_traits>

#include <lossfold/detail/core/held.hpp>
#include <lossfold/dual.hpp>
#include <lossfold/iterators.hpp>

namespace lossfold::detail {

template <class T>
inline constexpr bool is_strided_view = is_instance_of<strided_view, T>;

//! This and the next four are what `per_row`, `short_rows`, `segments`, `linear` and `parameters` return.
template <class View>
struct per_row_view {
  using element_type = typename View::element_type;
  View whole;
};

template <class View>
struct short_rows_view {
  using element_type = typename View::element_type;
  View whole;
};

//! The same mark, `per_row` or `short_rows`, on another view.
template <template <class> class Marked, class View, class Other>
Marked<Other> with_whole(const Marked<View>& /*marked*/, const Other& whole) {
  return {whole};
}

template <class View, class Offsets>
struct segments_view {
  using element_type = typename View::element_type;
  View whole;
  Offsets offsets;
};

template <class T>
inline constexpr bool is_segments = is_instance_of<segments_view, T>;

template <class Matrix, class Coefficients>
struct linear_view {
  Matrix matrix;
  Coefficients coefficients;
};

template <int N, class View>
struct parameters_view {
  static constexpr int count = N;
  View whole;
};

template <class T>
inline constexpr bool is_linear_view = is_instance_of<linear_view, T>;

template <class T>
inline constexpr bool is_parameters = false;
template <int N, class View>
inline constexpr bool is_parameters<parameters_view<N, View>> = true;

template <class T>
inline constexpr bool has_coefficients = is_linear_view<T> || is_parameters<T>;

//! Base of what `linear` returns for a matrix product: see heads/head_view.hpp.
struct head_base {};

template <class T>
inline constexpr bool is_head = std::is_base_of_v<head_base, T>;

//! The views that can be outputs as well as inputs.
template <class T>
inline constexpr bool is_view = is_segments<T> || is_flat_view<T> || is_strided_view<T> ||
                                is_instance_of<per_row_view, T> || is_instance_of<short_rows_view, T>;

// Other libraries' types are detected by their members, so that their headers need not be included.

template <class T, class = void>
inline constexpr bool is_mdspan = false;
template <class T>
inline constexpr bool is_mdspan<T, std::void_t<decltype(std::declval<T&>().data_handle())>> =
    std::is_pointer_v<typename T::data_handle_type>;

template <class T, class = void>
inline constexpr bool is_contiguous_range = false;
template <class T>
inline constexpr bool is_contiguous_range<T, std::void_t<decltype(std::data(std::declval<T&>()))>> =
    std::is_pointer_v<decltype(std::data(std::declval<T&>()))>;

template <class T, class = void>
inline constexpr bool is_thrust_vector = false;
template <class T>
inline constexpr bool is_thrust_vector<T, std::void_t<decltype(std::declval<T&>().data().get())>> = true;

//! Indexing a `thrust::device_vector` gives a proxy, but a host-readable `universal_vector` a reference.
template <class T, class = void>
inline constexpr bool is_device_vector = false;
template <class T>
inline constexpr bool is_device_vector<T, std::enable_if_t<is_thrust_vector<T>>> =
    !std::is_reference_v<decltype(std::declval<T&>()[0])>;

template <class Mdspan>
auto view_of_mdspan(const Mdspan& array) {
  static_assert(Mdspan::is_always_strided(), "lossfold: an mdspan operand needs a strided layout");
  std::array<index_t, Mdspan::rank()> shape{};
  std::array<index_t, Mdspan::rank()> strides{};
  if constexpr (Mdspan::rank() > 0) {
    for (typename Mdspan::rank_type axis = 0; axis < Mdspan::rank(); ++axis) {
      shape[axis] = static_cast<index_t>(array.extent(axis));
      strides[axis] = static_cast<index_t>(array.stride(axis));
    }
  }
  return view(array.data_handle(), shape, strides);
}

template <class T>
auto as_operand(T& x) {
  using plain = std::remove_cv_t<T>;
  if constexpr (is_view<plain> || is_iterator_view<plain> || has_coefficients<plain> || is_head<plain> ||
                (is_element<plain> && std::is_integral_v<plain>)) {
    return x;
  } else if constexpr (is_element<plain>) {
    return convert<double>(x);
  } else if constexpr (is_thread_items<plain>) {
    return view(x.data, slots_of<plain>);
  } else if constexpr (is_thread_number<plain>) {
    return 0;  // It is only ever an output, and `as_output` refuses a number.
  } else if constexpr (is_mdspan<plain>) {
    return view_of_mdspan(x);
  } else if constexpr (is_contiguous_range<T>) {
    return view(std::data(x), static_cast<index_t>(std::size(x)));
  } else if constexpr (is_thrust_vector<T>) {
    return view(x.data().get(), static_cast<index_t>(x.size()));
  } else {
    static_assert(dependent_false<T>,
                  "lossfold: an operand must be a view, a span, an mdspan, a vector or a number; wrap a "
                  "pointer or an iterator as lossfold::view(first, size)");
  }
}

template <class T>
auto as_input(T& x) {
  using operand = decltype(as_operand(x));
  if constexpr (is_view<operand> || is_iterator_view<operand>) check_input<typename operand::element_type>();
  return as_operand(x);
}

//! As `as_operand`, but refuses numbers and wrapped arrays.
template <class T>
auto as_plain_view(T& x) {
  using operand = decltype(as_operand(x));
  static_assert(
      is_flat_view<operand> || is_strided_view<operand>,
      "lossfold: parameters, linear, segments and field take plain arrays, not numbers or iterators");
  return as_operand(x);
}

template <class T>
auto as_output(T& x) {
  using operand = decltype(as_operand(x));
  static_assert(!is_iterator_view<operand>,
                "lossfold: an output must be in memory; this iterator can only be an operand");
  static_assert(is_view<operand>,
                "lossfold: an output must be an array; for one value pass lossfold::view(pointer, 1)");
  check_output<typename operand::element_type>();
  return as_operand(x);
}

//! The same view of an output, with `accumulating` elements.
template <class View>
auto as_accumulating(const View& output) {
  using element = accumulating<in_memory_t<typename View::element_type>>;
  if constexpr (is_flat_view<View>) {
    return held_accumulating(output);
  } else if constexpr (is_strided_view<View>) {
    return view(reinterpret_cast<element*>(output.data), output.shape, output.strides);
  } else if constexpr (is_segments<View>) {
    using whole = decltype(as_accumulating(output.whole));
    return segments_view<whole, decltype(output.offsets)>{as_accumulating(output.whole), output.offsets};
  } else {
    return with_whole(output, as_accumulating(output.whole));
  }
}

}  // namespace lossfold::detail
