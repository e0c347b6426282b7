//! `any_matrix`, the type-erased array on which the driver of heads and its steps work.
#pragma once

#include <lossfold/detail/core/element.hpp>

namespace lossfold::detail {

//! The real types, and then integers by their size. Those are only ever moved.
enum class item_type : unsigned char { float16, bfloat16, float32, float64, bytes1, bytes2, bytes4, bytes8 };

LOSSFOLD_HD constexpr bool is_real_type(item_type type) { return type <= item_type::float64; }

LOSSFOLD_HD constexpr index_t bytes_of(item_type type) {
  if (!is_real_type(type))
    return index_t{1} << (static_cast<int>(type) - static_cast<int>(item_type::bytes1));
  return type == item_type::float64 ? 8 : (type == item_type::float32 ? 4 : 2);
}

//! The type in which products of `operand`s are summed.
LOSSFOLD_HD constexpr item_type sum_type_of(item_type operand) {
  return operand == item_type::float64 ? operand : item_type::float32;
}

template <class T>
constexpr item_type item_type_of() {
  using plain = portable_t<stl::remove_const_t<T>>;
  if (stl::is_same_v<plain, float16>) return item_type::float16;
  if (stl::is_same_v<plain, bfloat16>) return item_type::bfloat16;
  if (stl::is_floating_point_v<plain>) return sizeof(T) == 4 ? item_type::float32 : item_type::float64;
  if (sizeof(T) <= 2) return sizeof(T) == 1 ? item_type::bytes1 : item_type::bytes2;
  return sizeof(T) == 4 ? item_type::bytes4 : item_type::bytes8;
}

//! A strided matrix, or some of its rows in a listed order. A default one stands for no array.
struct any_matrix {
  void* data = nullptr;
  item_type type = item_type::float32;
  index_t rows = -1;
  index_t columns = 0;
  index_t row_stride = 0;
  index_t column_stride = 0;
  const index_t* order = nullptr;  //!< Unless null, row `i` is row `order[i]` of the array in memory.

  [[nodiscard]] LOSSFOLD_HD bool exists() const { return rows >= 0; }

  [[nodiscard]] LOSSFOLD_HD index_t offset(index_t row, index_t column) const {
    return (order == nullptr ? row : order[row]) * row_stride + column * column_stride;
  }

  //! Calls `visit` with `data` as a pointer to the matrix's type, which must be real.
  template <class Visit>
  LOSSFOLD_HD void with_reals(const Visit& visit) const {
    if (type == item_type::float16) {
      visit(static_cast<float16*>(data));
    } else if (type == item_type::bfloat16) {
      visit(static_cast<bfloat16*>(data));
    } else if (type == item_type::float32) {
      visit(static_cast<float*>(data));
    } else {
      visit(static_cast<double*>(data));
    }
  }

  [[nodiscard]] LOSSFOLD_HD any_matrix some_rows(index_t first, index_t count) const {
    if (order == nullptr) return shifted(first * row_stride, count, columns);
    return {data, type, count, columns, row_stride, column_stride, order + first};
  }

  [[nodiscard]] LOSSFOLD_HD any_matrix some_columns(index_t first, index_t count) const {
    return shifted(first * column_stride, rows, count);
  }

  //! For a matrix without an order, as is the next.
  [[nodiscard]] LOSSFOLD_HD any_matrix transposed() const {
    return {data, type, columns, rows, column_stride, row_stride};
  }

  [[nodiscard]] LOSSFOLD_HD bool is_contiguous() const {
    return order == nullptr && column_stride == 1 && row_stride == columns;
  }

  //! For a contiguous matrix.
  [[nodiscard]] LOSSFOLD_HD any_matrix as_one_row() const { return {data, type, 1, rows * columns, 0, 1}; }

  //! The first row, `count` times.
  [[nodiscard]] LOSSFOLD_HD any_matrix repeated(index_t count) const {
    return {data, type, count, columns, 0, column_stride};
  }

 private:
  [[nodiscard]] LOSSFOLD_HD any_matrix shifted(index_t items, index_t new_rows, index_t new_columns) const {
    char* const start = data == nullptr ? nullptr : static_cast<char*>(data) + items * bytes_of(type);
    return {start, type, new_rows, new_columns, row_stride, column_stride, order};
  }
};

}  // namespace lossfold::detail
