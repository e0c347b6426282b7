//! Loads rows of a `linear` operand's matrix, and holds a block's tile of them in shared memory.
#pragma once

#include <lossfold/detail/device/block_reduce.cuh>
#include <lossfold/detail/device/copy.cuh>
#include <lossfold/detail/device/packet.cuh>
#include <lossfold/detail/linear/geometry.hpp>

namespace lossfold::detail {

//! Reads quad `i` of a row in global memory as `T`s, with zeros past the row's end.
template <class T, class Item>
LOSSFOLD_DEVICE packet<T, quad_size> read_quad(const Item* row, index_t stride, index_t columns, int i) {
  packet<T, quad_size> items{};
  LOSSFOLD_UNROLL
  for (int k = 0; k < quad_size; ++k) {
    const index_t column = index_t{i} * quad_size + k;
    if (column < columns) items.words[k] = convert<T>(row[column * stride]);
  }
  return items;
}

//! The same in one vectorized load, for `copy_order::quads`.
template <class T, class Item>
LOSSFOLD_DEVICE packet<T, quad_size> read_aligned_quad(const Item* first) {
  const auto items = load_packet<packet<Item, quad_size>>(first);
  return {{convert<T>(items[0]), convert<T>(items[1]), convert<T>(items[2]), convert<T>(items[3])}};
}

template <class T, class Coefficient>
LOSSFOLD_DEVICE packet<T, quad_size> read_coefficients(const predictor_arrays& arrays, int i) {
  return read_quad<T>(typed<const Coefficient*>(arrays.coefficients), arrays.coefficient_stride,
                      arrays.columns, i);
}

//! A tile in shared memory, row-major. Rows that are too long to be held there are read from global memory.
//!
//! @tparam T            The compute type, to which the rows are converted as they are copied.
//! @tparam Element      The matrix's element type.
//! @tparam Coefficient  The coefficients' element type.
template <class T, class Element, class Coefficient>
class matrix_tile {
 public:
  using quad = packet<T, quad_size>;

  //! Copies the coefficients, and zeroes the tile. The whole block must call it.
  LOSSFOLD_DEVICE explicit matrix_tile(const predictor_geometry& geometry) : geometry_(geometry) {
    if (!is_held()) return;
#pragma unroll 1
    for (int i = thread_index(); i < geometry.staged_quads(); i += tuning::block_threads)
      staging()[i] = read_coefficients<T, Coefficient>(geometry.arrays, i);
    __syncthreads();
  }

  //! Starts to copy `count` rows from `first` on. Their padding stays zero.
  LOSSFOLD_DEVICE void start_loading(index_t first, int count) {
    const predictor_arrays& arrays = geometry_.arrays;
    source_ = typed<const Element*>(arrays.matrix) + first * arrays.row_stride;
    if (!is_held()) return;
    const auto columns = static_cast<int>(arrays.columns);
    const auto copy_item = [&](int row, int column) {
      T* const to = held(row)->words + column;
      const Element* const from = source_ + row * arrays.row_stride + column * arrays.column_stride;
      if constexpr (stl::is_same_v<T, Element>) {
        start_copy(to, from);
      } else {
        *to = convert<T>(*from);
      }
    };
    if (geometry_.order == copy_order::quads) {
      for_each_cell(count, geometry_.quads, [&](int row, int i) {
        copy_quad(held(row) + i, source_ + row * arrays.row_stride + i * quad_size);
      });
    } else if (geometry_.order == copy_order::along_rows) {
      for_each_cell(count, columns, copy_item);
    } else {
      for_each_cell(columns, count, [&](int column, int row) { copy_item(row, column); });
    }
  }

  //! Calls `use(quad_of)`, where `quad_of(row, i)` gives quad `i` of a row of the current tile.
  template <bool MayBeUnheld = true, class Use>
  LOSSFOLD_DEVICE void with_quads(const Use& use) const {
    if (!MayBeUnheld || is_held()) {
      use([&](int row, int i) { return held(row)[i]; });
    } else if constexpr (MayBeUnheld) {
      const predictor_arrays& arrays = geometry_.arrays;
      use([&](int row, int i) {
        return read_quad<T>(source_ + row * arrays.row_stride, arrays.column_stride, arrays.columns, i);
      });
    }
  }

  //! Overwrites a row that is held with zeros.
  LOSSFOLD_DEVICE void clear_row(int row) const {
#pragma unroll 1
    for (int i = 0; i < geometry_.quads; ++i) held(row)[i] = {};
  }

  //! This thread's share of the dot product of row `threadIdx.x % tile_rows`, if that is below `count`.
  [[nodiscard]] LOSSFOLD_DEVICE T partial_product(int count) const {
    const int row = thread_index() & ((1 << geometry_.row_bits) - 1);
    values<T, quad_size> sums{};
    const auto add = [&](const auto& quad_of, const auto& coefficients_of) {
#pragma unroll 2
      for (int i = thread_index() >> geometry_.row_bits; i < geometry_.quads;
           i += tuning::block_threads >> geometry_.row_bits) {
        const quad items = quad_of(row, i);
        const quad coefficients = coefficients_of(i);
        LOSSFOLD_UNROLL
        for (int k = 0; k < quad_size; ++k) sums[k] += items[k] * coefficients[k];
      }
    };
    if (row < count) {
      with_quads([&](const auto& quad_of) {
        add(quad_of, [&](int i) {
          return is_held() ? staging()[i] : read_coefficients<T, Coefficient>(geometry_.arrays, i);
        });
      });
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

 private:
  //! The coefficients, and then the rows.
  static LOSSFOLD_DEVICE quad* staging() { return static_cast<quad*>(staging_memory()); }

  [[nodiscard]] LOSSFOLD_DEVICE bool is_held() const { return geometry_.pitch != 0; }
  [[nodiscard]] LOSSFOLD_DEVICE quad* held(int row) const {
    return staging() + (geometry_.quads + row * geometry_.pitch);
  }

  static LOSSFOLD_DEVICE void copy_quad(quad* to, const Element* from) {
    if constexpr (stl::is_same_v<T, Element>) {
      LOSSFOLD_UNROLL
      for (int i = 0; i < int{sizeof(quad) / sizeof(uint4)}; ++i)
        start_copy(reinterpret_cast<uint4*>(to) + i, reinterpret_cast<const uint4*>(from) + i);
    } else {
      *to = read_aligned_quad<T>(from);
    }
  }

  //! A block-stride loop over `lines` by `length` cells that calls `visit(line, i)`, with no division inside.
  template <class Visit>
  static LOSSFOLD_DEVICE void for_each_cell(int lines, int length, const Visit& visit) {
    const int whole = tuning::block_threads / length;
    const int rest = tuning::block_threads % length;
    int line = thread_index() / length;
    int i = thread_index() % length;
#pragma unroll 4
    for (int cell = thread_index(); cell < lines * length; cell += tuning::block_threads) {
      visit(line, i);
      const bool wraps = i + rest >= length;
      line += whole + int{wraps};
      i += wraps ? rest - length : rest;
    }
  }

  const predictor_geometry& geometry_;
  const Element* source_ = nullptr;
};

}  // namespace lossfold::detail
