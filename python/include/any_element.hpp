//! Arrays whose element type is known only at run time, so that one CPU kernel reads any mix of types in
//! place. The extension module converts their blocks, so that no kernel has to compile the conversions.
#pragma once

#include <type_traits>

#include <lossfold/detail/core/port.hpp>
#include <lossfold/detail/rows/host.hpp>

namespace lossfold::python {

//! The format code of an array of `T`, which needs no conversion. csrc/formats.cpp numbers the others.
template <class T>
inline constexpr unsigned char own_format = std::is_same_v<T, float> ? 0 : 1;

struct any_pointer {
  void* data;
  unsigned char format;

  explicit any_pointer(const detail::port& array) : data(array.data), format(array.format) {}

  double operator[](index_t offset) const;
};

struct any_element : detail::late_element {
  using pointer = any_pointer;
};

template <class T>
struct block_converter {
  void (*load)(any_pointer from, index_t offset, index_t stride, int size, T* to);
  void (*store)(any_pointer to, index_t offset, index_t stride, int size, const T* from);
};

struct block_converters : block_converter<float>, block_converter<double> {};

//! Set when a library of kernels is loaded.
LOSSFOLD_LOCAL inline const block_converters* converters = nullptr;

template <class T>
const block_converter<T>& converter_of() {
  return *converters;
}

inline double any_pointer::operator[](index_t offset) const {
  if (format == own_format<float>) return static_cast<const float*>(data)[offset];
  if (format == own_format<double>) return static_cast<const double*>(data)[offset];
  double item = 0;
  converter_of<double>().load(*this, offset, 0, 1, &item);
  return item;
}

inline void put(any_pointer destination, index_t offset, double item) {
  converter_of<double>().store(destination, offset, 0, 1, &item);
}

template <class T>
LOSSFOLD_IN_LOOP inline const T* load_block(any_pointer source, index_t offset, index_t stride, int size,
                                            T* copy) {
  if (source.format == own_format<T> && stride == 1) return static_cast<const T*>(source.data) + offset;
  converter_of<T>().load(source, offset, stride, size, copy);
  return copy;
}

template <class ItemAt>
LOSSFOLD_IN_LOOP inline void store_block(any_pointer destination, index_t offset, index_t stride, int size,
                                         const ItemAt& item_at) {
  using T = decltype(item_at(0));
  T copy[std::max(detail::host_block, detail::most_in_tile)];
  const bool is_direct = destination.format == own_format<T> && stride == 1;
  T* const items = is_direct ? static_cast<T*>(destination.data) + offset : copy;
  for (int i = 0; i < size; ++i) items[i] = item_at(i);
  if (!is_direct) converter_of<T>().store(destination, offset, stride, size, items);
}

}  // namespace lossfold::python
