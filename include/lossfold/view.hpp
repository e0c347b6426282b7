//! Views, which describe an array by a pointer and a shape. They own nothing and copy nothing.
//!
//! The memory must be addressable by the executor that the view is used with. The call checks that.
#pragma once

#include <initializer_list>
#include <limits>
#include <sstream>
#include <string>
#include <type_traits>
#include <utility>

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

#include <lossfold/error.hpp>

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

//! A contiguous array with one axis. A call whose arrays are all flat compiles the fewest kernels.
template <class T>
struct flat_view {
  using element_type = T;
  T* data;
  index_t size;
};

//! An array whose elements are at `data + index[0] * strides[0] + index[1] * strides[1] + ...`.
template <class T>
struct strided_view {
  using element_type = T;
  T* data;
  dims shape;
  dims strides;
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

}  // namespace detail

//! A view of `size` contiguous elements.
template <class T>
flat_view<T> view(T* data, index_t size) {
  return {data, size};
}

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

}  // namespace lossfold

LOSSFOLD_END_HEADER
