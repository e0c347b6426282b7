//! `layout`, the type-erased array that the checks and planners work on, and helpers for shapes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <ostream>
#include <type_traits>

#include <lossfold/view.hpp>

namespace lossfold::detail {

//! What error messages call an array, such as "the gradient of operand 2".
struct array_name {
  const char* text = "";
  int operand = 0;  //!< Counted from 1, or 0 if the array belongs to no operand.

  friend std::ostream& operator<<(std::ostream& out, const array_name& name) {
    out << name.text;
    return name.operand == 0 ? out : out << ' ' << name.operand;
  }
};

struct layout {
  array_name name;
  const void* data = nullptr;
  index_t element_size = 0;  //!< 0 where there is no array: a plain number, or an output nobody asked for.
  index_t alignment = 1;
  dims shape;
  dims strides;
  index_t plane_pitch = 0;   //!< For `planes`: the elements from one plane to the next.
  double number = 0;         //!< The value of a plain number.
  bool per_row = false;      //!< Whether it is marked `per_row`.
  index_t integer = 0;       //!< The exact value of a plain number that is an integer.
  unsigned char format = 0;  //!< See `port::format`.
  bool per_segment = false;
  bool is_signed = false;    //!< For the offsets of `segments`: whether their type is signed.
  bool is_iterator = false;  //!< If so, it has a shape and strides, but no address.
  bool is_short = false;     //!< Whether it is marked `short_rows`.

  [[nodiscard]] layout plane(int i) const {
    return {name,         static_cast<const char*>(data) + i * plane_pitch * element_size,
            element_size, alignment,
            shape,        strides};
  }

  [[nodiscard]] bool is_array() const { return element_size != 0; }
  [[nodiscard]] bool has_elements() const { return is_array() && element_count(shape) != 0; }
  [[nodiscard]] bool has_memory() const { return !is_iterator && has_elements(); }
  [[nodiscard]] std::uintptr_t address() const { return reinterpret_cast<std::uintptr_t>(data); }
};

template <class T>
layout layout_of(const strided_view<T>& array, array_name name) {
  return {name, array.data, sizeof(T), alignof(T), array.shape, array.strides};
}

template <class T>
layout layout_of(const flat_view<T>& array, array_name name) {
  return {name, array.data, sizeof(T), alignof(T), dims{array.size}, dims{1}};
}

template <class Number, std::enable_if_t<std::is_arithmetic_v<Number>, int> = 0>
layout layout_of(Number number, array_name name) {
  layout plain{name, nullptr, 0, 1, {}, {}, 0, static_cast<double>(number)};
  if constexpr (std::is_integral_v<Number>) plain.integer = static_cast<index_t>(number);
  return plain;
}

//! Throws unless the layout describes an array whose byte offsets fit comfortably in 64 bits.
LOSSFOLD_OUT_OF_LINE inline void check_layout(const layout& array) {
  if (array.shape.rank() != array.strides.rank()) {
    reject(array.name, " has shape ", array.shape, " but strides ", array.strides,
           "; their ranks must match");
  }
  for (const index_t extent : array.shape) {
    if (extent < 0) reject(array.name, " has a negative size: shape ", array.shape);
  }
  if (!array.has_elements()) return;
  if (array.data == nullptr && !array.is_iterator)
    reject(array.name, " is a null pointer, but has shape ", array.shape);
  if (array.address() % array.alignment != 0) {
    reject(array.name, " is at ", array.data, ", which is not aligned to its element type");
  }
  // The margin lets planners add several offsets, or step a tile past the end, without overflow.
  index_t room = (std::numeric_limits<index_t>::max() >> 12) / array.element_size;
  for (int axis = 0; axis < array.shape.rank(); ++axis) {
    const index_t last = array.shape[axis] - 1;
    if (last == 0) continue;
    if (array.strides[axis] > room / last || array.strides[axis] < -(room / last)) {
      reject(array.name, " overflows the address space: shape ", array.shape, ", strides ", array.strides);
    }
    room -= std::abs(array.strides[axis]) * last;
  }
}

//! A shape that is built one extent at a time. It converts to `dims`.
struct extent_list {
  index_t items[max_rank];
  std::size_t count = 0;

  void push_back(index_t item) { items[count++] = item; }
  [[nodiscard]] const index_t* begin() const { return items; }
  [[nodiscard]] const index_t* end() const { return items + count; }
  [[nodiscard]] std::size_t size() const { return count; }
};

inline dims without_axis(const dims& shape, int dropped) {
  extent_list kept{};
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (axis != dropped) kept.push_back(shape[axis]);
  }
  return kept;
}

//! The extent of `shape` along `axis` of a space with `rank` axes. As in NumPy, the last axes are lined up.
inline index_t aligned_extent(const dims& shape, int axis, int rank) {
  const int own_axis = axis - (rank - shape.rank());
  return own_axis < 0 ? 1 : shape[own_axis];
}

//! The array's stride along such an axis, or 0 if the array is broadcast or reduced there.
inline index_t aligned_stride(const layout& array, int axis, int rank) {
  return aligned_extent(array.shape, axis, rank) == 1 ? 0 : array.strides[axis - (rank - array.shape.rank())];
}

//! Whether `shape` broadcasts to `space` without changing it. Leading axes of extent 1 do not matter.
LOSSFOLD_OUT_OF_LINE inline bool broadcasts_to(const dims& shape, const dims& space) {
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] != 1 && shape[axis] != aligned_extent(space, axis, shape.rank())) return false;
  }
  return true;
}

}  // namespace lossfold::detail
