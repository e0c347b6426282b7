//! What the sweeps' GPU kernels share: a thread's rows, from their first term to their output.
#pragma once

#include <lossfold/detail/device/finalize.cuh>
#include <lossfold/detail/device/item_kernel.cuh>
#include <lossfold/detail/matrices/sweeps/geometry.hpp>
#include <lossfold/detail/matrices/sweeps/row_accumulators.cuh>

namespace lossfold::detail {

//! An element of an array in shared memory, which is read with 16-byte loads. It is padded to an odd number
//! of those, so that adjacent elements have no bank conflicts.
template <class T>
class banked {
  static constexpr int used = (sizeof(T) - 1) / sizeof(uint4) + 1;

 public:
  LOSSFOLD_DEVICE void store(const T& item) {
    uint4 copy[used] = {};
    memcpy(copy, &item, sizeof(T));
    LOSSFOLD_UNROLL
    for (int i = 0; i < used; ++i) packets_[i] = copy[i];
  }

  [[nodiscard]] LOSSFOLD_DEVICE T load() const {
    uint4 copy[used];
    LOSSFOLD_UNROLL
    for (int i = 0; i < used; ++i) copy[i] = packets_[i];
    T item;
    memcpy(&item, copy, sizeof(T));
    return item;
  }

 private:
  uint4 packets_[used | 1];
};

//! A thread's place in a `sweep_geometry`, and the states of its `Rows` adjacent rows.
template <class Task, int Rows, class Sums = row_accumulators<Task, Rows>, class = make_indices<Rows>>
class thread_rows;

template <class Task, int Rows, class Sums, int... Rs>
class thread_rows<Task, Rows, Sums, indices<Rs...>> {
  using state = typename Task::state;

 public:
  LOSSFOLD_DEVICE thread_rows(const Task& task, const sweep_geometry& geometry, int lane_bits,
                              unsigned strip = blockIdx.x, unsigned split = blockIdx.y)
      : task_(task),
        geometry_(geometry),
        lanes_(1 << lane_bits),
        split_(split),
        group_(static_cast<int>(strip) / geometry.row_tiles),
        first_row_(geometry.first_row +
                   (index_t{strip % geometry.row_tiles} * (tuning::block_threads >> lane_bits) +
                    (threadIdx.x >> lane_bits)) *
                       Rows),
        items_{task.row_items(row(Rs), group_)...},
        sums_(task) {}

  [[nodiscard]] LOSSFOLD_DEVICE Sums& sums() { return sums_; }
  [[nodiscard]] LOSSFOLD_DEVICE int group() const { return group_; }
  [[nodiscard]] LOSSFOLD_DEVICE int lane() const { return thread_index() & (lanes_ - 1); }
  [[nodiscard]] LOSSFOLD_DEVICE index_t first_row() const { return first_row_; }
  [[nodiscard]] LOSSFOLD_DEVICE bool empty() const { return first_row_ >= task_.matrix.rows(); }

  //! Rows past the end repeat the last, and are never written.
  [[nodiscard]] LOSSFOLD_DEVICE index_t row(int r) const {
    return least(first_row_ + r, task_.matrix.rows() - 1);
  }

  [[nodiscard]] LOSSFOLD_DEVICE index_t first_column() const { return split_ * geometry_.split_columns; }
  [[nodiscard]] LOSSFOLD_DEVICE index_t end_column() const {
    return least(first_column() + geometry_.split_columns, task_.matrix.columns());
  }

  //! Adds one column. `pair(r)` is the kernel function's argument for row `r`.
  template <class Pair>
  LOSSFOLD_DEVICE void add(const Pair& pair, const column_items_t<Task>& items, index_t column) {
    sums_.add(task_, [&](int r) { return task_.entry(pair(r), group_); }, items_, items, column);
  }

  LOSSFOLD_DEVICE void end_run() { sums_.end_run(task_); }

  //! Combines the lanes of each row, and writes the row; or, if the columns are split, stores its state for
  //! `finalize_rows`. The whole warp must call it. It goes row by row, to keep one wide state in registers.
  LOSSFOLD_DEVICE void finish(const partials<state>& partial_states) const {
    (finish_row(first_row_ + Rs, sums_.total(Rs), partial_states), ...);
  }

 private:
  LOSSFOLD_DEVICE void finish_row(index_t row, state total, const partials<state>& partial_states) const {
    for (int offset = lanes_ / 2; offset > 0; offset /= 2) total = task_(total, shuffle_down(total, offset));
    if (lane() != 0 || row >= task_.matrix.rows()) return;
    if (partial_states.states == nullptr) {
      task_.write(row, group_, total);
    } else {
      *partial_states.at(split_, group_ * task_.matrix.rows() + row) = total;
    }
  }

  const Task& task_;
  const sweep_geometry& geometry_;
  int lanes_;
  unsigned split_;
  int group_;
  index_t first_row_;
  row_items_t<Task> items_[Rows];
  Sums sums_;
};

//! Combines the splits of each row in a fixed order, with `lanes` adjacent threads to a row.
template <class Task>
__global__ void __launch_bounds__(tuning::block_threads)
    finalize_rows(const __grid_constant__ Task task, const partials<typename Task::state> partial_states,
                  int lanes, sweep_gate gate) {
  if (!gate.is_open()) return;
  const index_t rows = task.matrix.rows();
  const index_t output = (index_t{blockIdx.x} * tuning::block_threads + threadIdx.x) / lanes;
  const int lane = thread_index() % lanes;
  const auto total = reduce_in_warp(partial_states.combined(task, output, lane, lanes), lanes, task);
  if (lane == 0 && output < partial_states.outputs) task.write(output % rows, output / rows, total);
}

}  // namespace lossfold::detail
