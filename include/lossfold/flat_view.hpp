//! The view of a contiguous array. Unlike the other views (view.hpp), device code can make one too.
#pragma once

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

namespace lossfold {

//! A contiguous array with one axis. A call whose arrays are all flat compiles the fewest kernels.
template <class T>
struct flat_view {
  using element_type = T;
  T* data;
  index_t size;

  //! Does not check `index`, as a span does not.
  LOSSFOLD_HD T& operator[](index_t index) const { return data[index]; }
  [[nodiscard]] LOSSFOLD_HD T* begin() const { return data; }
  [[nodiscard]] LOSSFOLD_HD T* end() const { return data + size; }
};

//! A view of `size` contiguous elements.
template <class T>
LOSSFOLD_HD flat_view<T> view(T* data, index_t size) {
  return {data, size};
}

}  // namespace lossfold

LOSSFOLD_END_HEADER
