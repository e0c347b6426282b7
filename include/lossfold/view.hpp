//! Views, which describe an array by a pointer and a shape. They own nothing and copy nothing.
//!
//! The memory must be addressable by the executor that the view is used with. The call checks that. The host
//! can index and print a view of memory that it can read.
#pragma once

#include <atomic>
#include <initializer_list>
#include <limits>
#include <sstream>
#include <string>
#include <type_traits>
#include <utility>

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

#include <lossfold/error.hpp>
#include <lossfold/flat_view.hpp>

namespace lossfold {
namespace detail {

template <class Range>
LOSSFOLD_OUT_OF_LINE std::string shape_text(const Range& items) {
  std::ostringstream text;
  text.imbue(std::locale::classic());  // Digit separators would look like more axes.
  const char* separator = "";
  text << "(";
  for (const auto item : items) text << std::exchange(separator, ", ") << static_cast<index_t>(item);
  text << ")";
  return text.str();
}

//! Tells device memory from host memory. The first `device_executor` installs it, so that a program that
//! never uses a GPU neither links nor starts the CUDA runtime.
inline std::atomic<bool (*)(const void*)> is_device_memory{nullptr};

inline bool is_known_device_memory(const void* address) {
  const auto probe = is_device_memory.load(std::memory_order_relaxed);
  return probe != nullptr && probe(address);
}

}  // namespace detail

//! A shape or its strides: up to `max_rank` integers, outermost first.
class dims {
 public:
  dims() = default;

  //! From integers of any types, as in `{rows, cols}`.
  template <class... Integers, std::enable_if_t<(std::is_integral_v<Integers> && ...), int> = 0>
  dims(Integers... items) : dims(std::initializer_list<index_t>{static_cast<index_t>(items)...}) {}

  //! From a container of integers, for a rank that is known only at run time. Throws `std::invalid_argument`
  //! if it has more than `max_rank`.
  template <class Range, class = decltype(static_cast<index_t>(*std::begin(std::declval<const Range&>())))>
  dims(const Range& items) {
    if (std::size(items) > max_rank) {
      detail::reject(detail::shape_text(items), " has rank ", std::size(items), "; the most is ", max_rank);
    }
    for (const auto item : items) items_[rank_++] = static_cast<index_t>(item);
  }

  [[nodiscard]] int rank() const { return rank_; }
  index_t& operator[](int axis) { return items_[axis]; }
  index_t operator[](int axis) const { return items_[axis]; }
  [[nodiscard]] const index_t* begin() const { return items_; }
  [[nodiscard]] const index_t* end() const { return items_ + rank_; }

  friend bool operator==(const dims& a, const dims& b) {
    bool equal = a.rank_ == b.rank_;
    for (int axis = 0; equal && axis < a.rank_; ++axis) equal = a[axis] == b[axis];
    return equal;
  }
  friend bool operator!=(const dims& a, const dims& b) { return !(a == b); }
  friend std::ostream& operator<<(std::ostream& out, const dims& items) {
    return out << detail::shape_text(items);
  }

 private:
  int rank_ = 0;
  index_t items_[max_rank] = {};
};

//! An array whose elements are at `data + index[0] * strides[0] + index[1] * strides[1] + ...`.
template <class T>
struct strided_view {
  using element_type = T;
  T* data;
  dims shape;
  dims strides;

  //! The element at one index for each axis. Throws `std::invalid_argument` if there is no such element.
  template <class... Integers>
  T& operator()(Integers... indices) const {
    const dims index{indices...};
    bool exists = index.rank() == shape.rank();
    index_t offset = 0;
    for (int axis = 0; exists && axis < index.rank(); ++axis) {
      exists = index[axis] >= 0 && index[axis] < shape[axis];
      offset += exists ? index[axis] * strides[axis] : 0;
    }
    if (!exists) detail::reject("a view of shape ", shape, " has no element ", index);
    return data[offset];
  }

  //! The same, for a view with one axis.
  T& operator[](index_t index) const { return (*this)(index); }
};

namespace detail {

//! Whether the product of two non-negative numbers fits an `index_t`.
inline bool product_fits(index_t a, index_t b) {
  constexpr index_t small = index_t{1} << 31;  // Below this, the slow division is not needed.
  return (a < small && b < small) || a == 0 || b <= std::numeric_limits<index_t>::max() / a;
}

inline index_t saturated_product(index_t a, index_t b) {
  return product_fits(a, b) ? a * b : std::numeric_limits<index_t>::max();
}

//! The number of elements. Throws if it, or a row-major stride, would overflow.
LOSSFOLD_OUT_OF_LINE inline index_t element_count(const dims& shape) {
  index_t count = 1;
  bool empty = false;
  for (const index_t extent : shape) {
    empty = empty || extent <= 0;
    if (extent <= 0) continue;
    if (!product_fits(count, extent)) reject("the size of shape ", shape, " overflows 64 bits");
    count *= extent;
  }
  return empty ? 0 : count;
}

inline dims row_major_strides(const dims& shape) {
  dims strides = shape;
  index_t stride = element_count(shape) == 0 ? 0 : 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

//! Prints the part of `array` from `axis` on that starts at `offset`. If it `abridges`, it prints only the
//! first and last few items along each axis.
template <class T>
void print_axes(std::ostream& out, const strided_view<T>& array, int axis, index_t offset, bool abridges) {
  constexpr index_t edge = 3;
  if (axis == array.shape.rank()) {
    // 16-bit floats print as floats, and bytes as numbers.
    out << +static_cast<std::conditional_t<std::is_class_v<T>, float, std::remove_cv_t<T>>>(
        array.data[offset]);
    return;
  }
  out << '[';
  for (index_t i = 0; i < array.shape[axis]; ++i) {
    if (i > 0) out << ", ";
    if (abridges && i == edge && array.shape[axis] > 2 * edge) {
      out << "..., ";
      i = array.shape[axis] - edge;
    }
    print_axes(out, array, axis + 1, offset + i * array.strides[axis], abridges);
  }
  out << ']';
}

template <class T>
using if_printable = std::enable_if_t<std::is_constructible_v<float, T&>>;

}  // namespace detail

//! A view of a contiguous row-major array. Throws `std::invalid_argument` if its size overflows 64 bits.
template <class T>
strided_view<T> view(T* data, const dims& shape) {
  return {data, shape, detail::row_major_strides(shape)};
}

//! A view of an array with any strides. They count elements, and may be zero or negative.
template <class T>
strided_view<T> view(T* data, const dims& shape, const dims& strides) {
  return {data, shape, strides};
}

//! Prints nested lists, such as `[[1, 2], [3, 4]]`. Beyond 1,000 elements it prints the ends of each axis. Of
//! GPU memory it prints the shape, once the program has made a device executor.
template <class T, class = detail::if_printable<T>>
std::ostream& operator<<(std::ostream& out, const strided_view<T>& array) {
  const index_t count = detail::element_count(array.shape);
  if (count == 0) return out << "[]";
  if (detail::is_known_device_memory(array.data)) return out << "[shape " << array.shape << " in GPU memory]";
  detail::print_axes(out, array, 0, 0, count > 1000);
  return out;
}

template <class T, class = detail::if_printable<T>>
std::ostream& operator<<(std::ostream& out, const flat_view<T>& array) {
  return out << view(array.data, dims{array.size});
}

}  // namespace lossfold

LOSSFOLD_END_HEADER
