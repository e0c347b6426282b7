//! Transposes a small matrix on the CPU, in squares that it shuffles in registers.
#pragma once

#include <algorithm>
#include <cstring>
#include <type_traits>

#include <lossfold/detail/host/simd.hpp>

namespace lossfold::detail {

template <class T>
LOSSFOLD_OUT_OF_LINE void transpose_by_items(const T* from, index_t from_pitch, T* to, index_t to_pitch,
                                             int rows, int columns) {
  if (rows < columns) {  // The longer loop goes inside.
    for (int row = 0; row < rows; ++row) {
      for (int column = 0; column < columns; ++column)
        to[column * to_pitch + row] = from[row * from_pitch + column];
    }
  } else {
    for (int column = 0; column < columns; ++column) {
      for (int row = 0; row < rows; ++row) to[column * to_pitch + row] = from[row * from_pitch + column];
    }
  }
}

template <class T>
LOSSFOLD_OUT_OF_LINE void transpose_by_squares(const T* from, index_t from_pitch, T* to, index_t to_pitch,
                                               int rows, int columns) {
#if defined(__GNUC__) && (__GNUC__ >= 12 || defined(__clang__)) && !defined(__CUDACC__)
  constexpr int side = 4;
  using line __attribute__((vector_size(side * sizeof(T)))) = T;
  const auto square = [=](const T* in, T* out) {
    line a, b, c, d;  // NOLINT(readability-isolate-declaration)
    std::memcpy(&a, in, sizeof(line));
    std::memcpy(&b, in + from_pitch, sizeof(line));
    std::memcpy(&c, in + 2 * from_pitch, sizeof(line));
    std::memcpy(&d, in + 3 * from_pitch, sizeof(line));
    const line top_left = __builtin_shufflevector(a, b, 0, 4, 1, 5);
    const line top_right = __builtin_shufflevector(a, b, 2, 6, 3, 7);
    const line bottom_left = __builtin_shufflevector(c, d, 0, 4, 1, 5);
    const line bottom_right = __builtin_shufflevector(c, d, 2, 6, 3, 7);
    a = __builtin_shufflevector(top_left, bottom_left, 0, 1, 4, 5);
    b = __builtin_shufflevector(top_left, bottom_left, 2, 3, 6, 7);
    c = __builtin_shufflevector(top_right, bottom_right, 0, 1, 4, 5);
    d = __builtin_shufflevector(top_right, bottom_right, 2, 3, 6, 7);
    std::memcpy(out, &a, sizeof(line));
    std::memcpy(out + to_pitch, &b, sizeof(line));
    std::memcpy(out + 2 * to_pitch, &c, sizeof(line));
    std::memcpy(out + 3 * to_pitch, &d, sizeof(line));
  };
  if (rows >= side && columns >= side) {
    // The last squares overlap those before them.
    for (int next_row = 0; next_row < rows; next_row += side) {
      const index_t row = std::min(next_row, rows - side);
      for (int next_column = 0; next_column < columns; next_column += side) {
        const index_t column = std::min(next_column, columns - side);
        square(from + row * from_pitch + column, to + column * to_pitch + row);
      }
    }
    return;
  }
#endif
  transpose_by_items(from, from_pitch, to, to_pitch, rows, columns);
}

//! `from` has `rows` rows of `columns` items. The matrices must not overlap.
template <class T>
LOSSFOLD_IN_LOOP inline void transpose(const T* from, index_t from_pitch, T* to, index_t to_pitch, int rows,
                                       int columns) {
  if constexpr (std::is_same_v<T, float> || std::is_same_v<T, double>) {
    transpose_by_squares(from, from_pitch, to, to_pitch, rows, columns);
  } else {
    transpose_by_items(from, from_pitch, to, to_pitch, rows, columns);
  }
}

}  // namespace lossfold::detail
