//! A kernel matrix's points, and the distances between them.
#pragma once

#include <lossfold/detail/math/scalar.hpp>
#include <lossfold/detail/matrices/matrix_ref.hpp>

namespace lossfold::detail {

//! The points of a kernel matrix. Each set has one point in each row of its array.
template <class T>
struct point_sets {
  matrix_ref<const T> rows;
  matrix_ref<const T> columns;
  bool swapped;  //!< As in `point_pair`.

  [[nodiscard]] LOSSFOLD_HD index_t dimension() const { return rows.columns; }

  [[nodiscard]] bool is_one_set() const {
    return rows.data == columns.data && rows.rows == columns.rows && rows.row_stride == columns.row_stride &&
           rows.column_stride == columns.column_stride;
  }
};

//! The points with their metric. If `IsScaled`, each coordinate has a lengthscale. Differences are scaled,
//! not coordinates: far from the origin, rounding those would lose the digits of a small difference.
template <class T, bool IsScaled>
struct measured_points : point_sets<T> {
  static constexpr bool is_scaled = IsScaled;
  matrix_ref<const T> lengthscales;

  //! The factor on a difference along `axis`: one over its lengthscale, or NaN if that is not positive.
  [[nodiscard]] LOSSFOLD_HD T scale([[maybe_unused]] index_t axis) const {
    if constexpr (IsScaled) {
      const T lengthscale = axis < lengthscales.rows ? lengthscales(axis) : 1;
      return lengthscale > 0 ? 1 / lengthscale : scalar::nan<T>();
    } else {
      return 1;
    }
  }

  template <int Width>
  [[nodiscard]] LOSSFOLD_HD values<T, Width> scales() const {
    values<T, Width> items;
    LOSSFOLD_UNROLL
    for (int axis = 0; axis < Width; ++axis) items[axis] = scale(axis);
    return items;
  }

  //! `(difference * scale)²`.
  static LOSSFOLD_HD T square(T difference, [[maybe_unused]] T scale) {
    if constexpr (IsScaled) difference *= scale;
    return difference * difference;
  }

  [[nodiscard]] LOSSFOLD_HD T squared_distance(index_t row, index_t column) const {
    T sum = 0;
#if defined(__CUDA_ARCH__)
#pragma unroll 4
#endif
    for (index_t axis = 0; axis < this->dimension(); ++axis)
      sum += square(this->rows(row, axis) - this->columns(column, axis), scale(axis));
    return sum;
  }

  template <int Width>
  static LOSSFOLD_HD T squared_distance(const values<T, Width>& a, const values<T, Width>& b,
                                        const values<T, Width>& scales) {
    T sum = square(a[0] - b[0], scales[0]);
    LOSSFOLD_UNROLL
    for (int axis = 1; axis < Width; ++axis) sum += square(a[axis] - b[axis], scales[axis]);
    return sum;
  }
};

}  // namespace lossfold::detail
