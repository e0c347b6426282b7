//! The gradient and the Hessian by a `linear` operand's coefficients, summed over a block's rows.
//!
//! Each is cut into parts that fit one thread's registers. A `Part` is made from its number, and has:
//! - `size`, how many sums it has, and `count(quads)`, how many parts there are;
//! - `add(sums, weight, row, quad_of)`, which adds one row of the matrix;
//! - `entry(k, outputs)`: the number in `coefficient_outputs` of sum `k`, or -1 for padding.
#pragma once

#include <lossfold/detail/device/block_reduce.cuh>
#include <lossfold/detail/linear/geometry.hpp>

namespace lossfold::detail {

//! A quad of the gradient.
struct gradient_part {
  static constexpr int size = quad_size;
  int quad;

  static LOSSFOLD_DEVICE int count(int quads) { return quads; }
  LOSSFOLD_DEVICE gradient_part(int part, int /*quads*/) : quad(part) {}

  //! A row whose slope is zero is skipped, even if it holds NaN.
  template <class T, class QuadOf>
  LOSSFOLD_DEVICE void add(values<T, size>& sums, T slope, int row, const QuadOf& quad_of) const {
    if (is_zero(slope)) return;
    const auto items = quad_of(row, quad);
    LOSSFOLD_UNROLL
    for (int k = 0; k < size; ++k) sums[k] += slope * items[k];
  }

  [[nodiscard]] LOSSFOLD_DEVICE int entry(int k, const coefficient_outputs& outputs) const {
    return quad * size + k < outputs.count ? quad * size + k : -1;
  }
};

//! A square of the Hessian, `Quads` quads on a side. Its quads lie `spacing` apart, so that adjacent threads
//! read adjacent quads.
template <int Quads>
struct hessian_part {
  static constexpr int side = Quads * quad_size;
  static constexpr int size = side * side;
  int down;
  int across;
  int spacing;

  static LOSSFOLD_DEVICE int count(int quads) { return hessian_squares(quads, Quads); }
  LOSSFOLD_DEVICE hessian_part(int part, int quads)
      : down(row_at(part)), across(part - triangle(down)), spacing((quads + Quads - 1) / Quads) {}

  //! No row is skipped, as that branch would delay the loads. So a dropped row must be finite.
  template <class T, class QuadOf>
  LOSSFOLD_DEVICE void add(values<T, size>& sums, T curvature, int row, const QuadOf& quad_of) const {
    decltype(quad_of(row, 0)) right[Quads];
    LOSSFOLD_UNROLL
    for (int i = 0; i < Quads; ++i) right[i] = quad_of(row, across + i * spacing);
    LOSSFOLD_UNROLL
    for (int i = 0; i < Quads; ++i) {
      const auto left = quad_of(row, down + i * spacing);
      LOSSFOLD_UNROLL
      for (int k = 0; k < quad_size * side; ++k)
        sums[i * quad_size * side + k] +=
            curvature * left[k / side] * right[k % side / quad_size][k % quad_size];
    }
  }

  //! A square on the diagonal has each entry twice, so its upper half counts as padding.
  [[nodiscard]] LOSSFOLD_DEVICE int entry(int k, const coefficient_outputs& outputs) const {
    const int row = index_of(down, k / side);
    const int column = index_of(across, k % side);
    if (::max(row, column) >= outputs.count || (down == across && column > row)) return -1;
    return static_cast<int>(outputs.hessian_entry(::max(row, column), ::min(row, column)));
  }

 private:
  static LOSSFOLD_DEVICE int triangle(int rows) { return rows * (rows + 1) / 2; }
  [[nodiscard]] LOSSFOLD_DEVICE int index_of(int first_quad, int i) const {
    return (first_quad + i / quad_size * spacing) * quad_size + i % quad_size;
  }
};

//! The entry that a slot holds, or -1. Sum `k` of part `p` is in slot `k * parts + p`.
template <class Part>
LOSSFOLD_DEVICE int entry_in_slot(int slot, const predictor_geometry& geometry) {
  const int parts = Part::count(geometry.quads);
  return Part(slot % parts, geometry.quads).entry(slot / parts, geometry.arrays.derivatives);
}

//! The same for all the slots of a block: the gradient's, and then the Hessian's.
LOSSFOLD_DEVICE int entry_in_slot(int slot, const predictor_geometry& geometry) {
  const int in_hessian = slot - geometry.slots(1);
  if (in_hessian < 0) return entry_in_slot<gradient_part>(slot, geometry);
  return geometry.square_quads == 1 ? entry_in_slot<hessian_part<1>>(in_hessian, geometry)
                                    : entry_in_slot<hessian_part<2>>(in_hessian, geometry);
}

//! The block's threads form groups, which take a tile's rows round-robin. Each thread of a group sums one
//! `Part` in registers, as `T`s. From time to time the block adds those to `sums`, its slots, which must
//! start at zero. If there are more parts than threads, the surplus parts go to the slots after every tile.
template <class T, class Part>
class column_sums {
 public:
  LOSSFOLD_DEVICE column_sums(const predictor_geometry& geometry, double* sums)
      : geometry_(geometry),
        sums_(sums),
        parts_(Part::count(geometry.quads)),
        groups_(::min(::max(threads / parts_, 1), tuning::most_predictor_groups)),
        group_(thread_index() / parts_),
        own_(thread_index() % parts_, geometry.quads) {}

  //! Adds a tile's rows, each times its weight. The whole block must call it.
  template <class QuadOf>
  LOSSFOLD_DEVICE void add(const T* weights, int rows, const QuadOf& quad_of) {
    const auto add_rows = [&](const Part& part, values<T, Part::size>& sums) {
#pragma unroll 2
      for (int row = group_; row < rows; row += groups_) part.add(sums, weights[row], row, quad_of);
    };
    pending_rows_ += rows;
    if (group_ < groups_) add_rows(own_, pending_);
    if constexpr (Part::size <= 16) {  // Larger parts never outnumber the threads.
#pragma unroll 1
      for (int number = thread_index() + threads; number < parts_; number += threads) {
        const Part part(number, geometry_.quads);
        values<T, Part::size> sums{};
        add_rows(part, sums);
        LOSSFOLD_UNROLL
        for (int k = 0; k < Part::size; ++k) add_to_block(number, k, sums[k]);
      }
    }
  }

  //! Moves the registers' sums to the slots, if enough rows are pending. The groups are reduced through
  //! shared memory, a quad at a time. The whole block must call it after each tile.
  LOSSFOLD_DEVICE void flush_if_due(bool is_last_tile) {
    if (!is_last_tile && pending_rows_ < groups_ * tuning::predictor_run_rows) return;
    __shared__ T handed[quad_size][threads];
    pending_rows_ = 0;
#pragma unroll 1
    for (int first = 0; first < Part::size; first += quad_size) {
      // A dynamic index would move the sums to local memory, so they shift down instead.
      LOSSFOLD_UNROLL
      for (int k = 0; k < Part::size; ++k) {
        if (k < quad_size) handed[k][thread_index()] = pending_[k];
        pending_[k] = k + quad_size < Part::size ? pending_[(k + quad_size) % Part::size] : 0;
      }
      __syncthreads();
#pragma unroll 1
      for (int k = group_; k < quad_size && group_ < groups_; k += groups_) {
        double sum = 0;
#pragma unroll 4
        for (int group = 0; group < groups_; ++group)
          sum += handed[k][thread_index() + (group - group_) * parts_];
        add_to_block(own_number(), first + k, sum);
      }
      __syncthreads();
    }
  }

 private:
  static constexpr int threads = tuning::block_threads;
  [[nodiscard]] LOSSFOLD_DEVICE int own_number() const { return thread_index() - group_ * parts_; }

  //! Only one thread adds to each slot, so the order is fixed. The atomic merely avoids waiting for a load.
  LOSSFOLD_DEVICE void add_to_block(int part, int k, double sum) const {
    atomicAdd(sums_ + (k * parts_ + part), sum);
  }

  const predictor_geometry& geometry_;
  double* sums_;
  int parts_;
  int groups_;
  int group_;
  Part own_;
  int pending_rows_ = 0;
  values<T, Part::size> pending_{};
};

}  // namespace lossfold::detail
