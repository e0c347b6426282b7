//! The argument type of a kernel function of two points.
#pragma once

#include <lossfold/detail/matrices/matrix_ref.hpp>
#include <lossfold/dual.hpp>

namespace lossfold {

//! A read-only view of one point's coordinates. `T` is float, double or a dual number.
template <class T>
class point {
 public:
  point() = default;
  LOSSFOLD_HD explicit point(const detail::coordinates<detail::value_t<T>>& items) : items_(items) {}

  [[nodiscard]] LOSSFOLD_HD index_t size() const { return items_.size; }

  LOSSFOLD_HD T operator[](index_t axis) const {
    T x = items_.data[axis * items_.stride];
    if constexpr (detail::is_dual<T>) {
      LOSSFOLD_UNROLL
      for (int i = 0; i < T::directions; ++i) {
        x.tangents[i].active = axis == items_.first_direction + i;
        if (x.tangents[i].active) x.tangents[i].first = 1;
      }
    }
    return x;
  }

 private:
  detail::coordinates<detail::value_t<T>> items_{};
};

}  // namespace lossfold
