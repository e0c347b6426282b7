//! What a kernel of two points receives.
#pragma once

#include <lossfold/config.hpp>
#include <lossfold/dual.hpp>

namespace lossfold {
namespace detail {

//! A first direction so low that no coordinate is a variable.
inline constexpr index_t no_directions = -64;

template <class V>
struct coordinates {
  const V* data;
  index_t size;
  index_t stride;
  //! Where the point is made of duals, direction `i` is coordinate `first_direction + i`.
  index_t first_direction = no_directions;
};

}  // namespace detail

//! The coordinates of one point, as float, double or dual numbers.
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
