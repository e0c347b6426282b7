//! Sweeps over a kernel matrix on the CPU. A job is a few rows by a range of columns, which it takes in tiles
//! that fit the L1 cache. The jobs depend only on the shape, so any number of threads gives the same bits.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include <lossfold/detail/matrices/sweeps/block_list.hpp>
#include <lossfold/detail/matrices/sweeps/row_tasks.hpp>
#include <lossfold/detail/matrices/tuning.hpp>
#include <lossfold/host_executor.hpp>

// GCC's sanitizers spend most of a sweep on the temporaries of small functions, which inlining removes.
#if defined(__SANITIZE_ADDRESS__) && defined(__OPTIMIZE__) && !defined(__clang__)
#define LOSSFOLD_SWEEP_LOOPS __attribute__((flatten, optimize("O2")))
#else
#define LOSSFOLD_SWEEP_LOOPS LOSSFOLD_IN_LOOP
#endif

LOSSFOLD_BEGIN_FUNCTOR_LOOPS
namespace lossfold::detail {

//! All of a task's columns, read in place.
template <class Task>
struct own_columns {
  const Task& task;
  index_t group;

  [[nodiscard]] LOSSFOLD_IN_LOOP auto items(index_t column) const { return task.column_items(column, group); }
  [[nodiscard]] LOSSFOLD_IN_LOOP auto coordinate(index_t column, index_t axis) const {
    return task.matrix.points.columns(column, axis);
  }
};

//! A listed block's columns, gathered once for all its rows.
template <class Task>
class gathered_columns {
 public:
  gathered_columns(const Task& task, listed_block block)
      : count_(block.columns), items_(count_), coordinates_(count_ * task.matrix.points.dimension()) {
    for (index_t number = 0; number < count_; ++number) {
      const index_t column = block.list(number);
      items_[number] = task.column_items(column, 0);
      for (index_t axis = 0; axis < task.matrix.points.dimension(); ++axis)
        coordinates_[axis * count_ + number] = task.matrix.points.columns(column, axis);
    }
  }

  [[nodiscard]] LOSSFOLD_IN_LOOP auto items(index_t number) const { return items_[number]; }
  [[nodiscard]] LOSSFOLD_IN_LOOP auto coordinate(index_t number, index_t axis) const {
    return coordinates_[axis * count_ + number];
  }

 private:
  index_t count_;
  std::vector<column_items_t<Task>> items_;
  std::vector<typename Task::number> coordinates_;
};

//! Reduces a few rows of one group over a range of columns. For each tile it computes the distances, the
//! entries and the sums in separate plain loops, which the compiler vectorizes.
template <class Task>
class host_sweep {
  using number = typename Task::number;
  using state = typename Task::state;
  static constexpr int tile_rows = tuning::matrices::host_rows;
  static constexpr int tile_columns = tuning::matrices::host_columns;
  static constexpr int lanes = tuning::matrices::host_lanes(sizeof(state));

 public:
  host_sweep(const Task& task, index_t group, index_t first_row)
      : task_(task),
        group_(group),
        first_row_(first_row),
        rows_(static_cast<int>(std::min<index_t>(tile_rows, task.matrix.rows() - first_row))) {}

  //! Combines the columns from `first` to `end` into `totals`, which has one state for each row.
  template <class Columns>
  LOSSFOLD_SWEEP_LOOPS void run(index_t first, index_t end, const Columns& columns, state* totals) {
    for (; first < end; first += tile_columns) {
      const int count = static_cast<int>(std::min<index_t>(tile_columns, end - first));
      for (int j = 0; j < count; ++j) items_[j] = columns.items(first + j);
      if constexpr (!Task::takes_points) measure(first, count, columns);
      for (int row = 0; row < rows_; ++row) {
        totals[row] = task_(totals[row], reduce_row(row, first, count, make_indices<lanes>{}));
      }
    }
  }

 private:
  template <class Columns>
  LOSSFOLD_IN_LOOP void measure(index_t first, int count, const Columns& columns) {
    const auto& points = task_.matrix.points;
    number others[tile_columns] = {};
    for (index_t axis = 0; axis < points.dimension(); ++axis) {
      for (int j = 0; j < count; ++j) others[j] = columns.coordinate(first + j, axis);
      const number scale = points.scale(axis);
      for (int row = 0; row < rows_; ++row) {
        const number own = points.rows(first_row_ + row, axis);
        number* const sums = squared_distances_[row];
        if (axis == 0) {
          for (int j = 0; j < tile_columns; ++j) sums[j] = points.square(own - others[j], scale);
        } else {
          for (int j = 0; j < tile_columns; ++j) sums[j] += points.square(own - others[j], scale);
        }
      }
    }
  }

  [[nodiscard]] LOSSFOLD_HD auto entry(int row, [[maybe_unused]] index_t first, int j) const {
    if constexpr (Task::takes_points) {
      return task_.entry(task_.matrix.pair(first_row_ + row, first + j), group_);
    } else {
      return task_.entry(squared_distances_[row][j], group_);
    }
  }

  template <int... Lanes>
  [[nodiscard]] LOSSFOLD_IN_LOOP state reduce_row(int row, index_t first, int count,
                                                  indices<Lanes...> /*lanes*/) const {
    decltype(entry(0, 0, 0)) entries[tile_columns];
    LOSSFOLD_FUNCTOR_LOOP
    for (int j = 0; j < count; ++j) entries[j] = entry(row, first, j);

    const auto own = task_.row_items(first_row_ + row, group_);
    typename Task::run_state runs[] = {(static_cast<void>(Lanes), task_.empty_run())...};
    const auto add = [&](int lane, int j) LOSSFOLD_IN_LOOP {
      runs[lane] = task_.extend(runs[lane], task_.term(entries[j], own, items_[j], first + j));
    };
    const int whole = count - count % lanes;
    for (int j = 0; j < whole; j += lanes) {
      for (int lane = 0; lane < lanes; ++lane) add(lane, j + lane);
    }
    for (int j = whole; j < count; ++j) add(j - whole, j);
    for (int half = lanes / 2; half > 0; half /= 2) {
      for (int lane = 0; lane < half; ++lane) runs[lane] = task_(runs[lane], runs[lane + half]);
    }
    return static_cast<state>(runs[0]);
  }

  const Task task_;  // A copy, so that no store can alias its parameters.
  index_t group_;
  index_t first_row_;
  int rows_;
  number squared_distances_[tile_rows][tile_columns] = {};
  column_items_t<Task> items_[tile_columns];
};

template <class Task>
void sweep_all_rows(const host_executor& executor, const Task& task) {
  using namespace tuning::matrices;
  using functor = typename decltype(task.matrix.kernel)::functor_type;
  static_assert(!is_device_lambda<functor>,
                "lossfold: a host_executor cannot call a __device__ lambda; make it __host__ __device__");

  const index_t rows = task.matrix.rows();
  const index_t columns = task.matrix.columns();
  const index_t row_tiles = ceil_div(rows, host_rows);
  const index_t strips = row_tiles * task.groups;
  const index_t splits = std::max<index_t>(1, std::min(host_jobs / strips, columns / host_job_columns));
  const index_t span = ceil_div(columns, splits);
  const index_t work =
      saturated_product(saturated_product(rows * task.groups, columns), 1 + task.matrix.points.dimension());

  std::vector<typename Task::state> totals(static_cast<std::size_t>(splits * task.groups * rows),
                                           task.identity());
  const partials<typename Task::state> partial_states{totals.data(), task.groups * rows, splits};
  parallel_for(executor.threads(), strips * splits, work, [&](index_t index) {
    const index_t first_row = index % row_tiles * host_rows;
    const index_t group = index % strips / row_tiles;
    const index_t split = index / strips;
    run_vectorized([&]() LOSSFOLD_IN_LOOP {
      host_sweep<Task>(task, group, first_row)
          .run(split * span, std::min(columns, (split + 1) * span), own_columns<Task>{task, group},
               partial_states.at(split, group * rows + first_row));
    });
  });
  for (index_t group = 0; group < task.groups; ++group) {
    for (index_t row = 0; row < rows; ++row)
      task.write(row, group, partial_states.combined(task, group * rows + row));
  }
}

//! Reduces and writes every row of a task, which has at least one row.
template <class Task>
void sweep_rows(const host_executor& executor, const Task& task) {
  run_on_host_only([&] { sweep_all_rows(executor, task); });
}

template <class Task>
void sweep_block(const Task& task, const listed_block& block) {
  if (block.rows == 0) return;
  const gathered_columns<Task> columns(task, block);
  const Task part = restricted_to(task, block, index_t{block.first_row} + block.rows);
  std::vector<typename Task::state> totals(block.rows, task.identity());
  for (index_t row = 0; row < block.rows; row += tuning::matrices::host_rows) {
    run_vectorized([&]() LOSSFOLD_IN_LOOP {
      host_sweep<Task>(part, 0, block.first_row + row).run(0, block.columns, columns, &totals[row]);
    });
  }
  for (index_t row = 0; row < block.rows; ++row) task.write(block.first_row + row, 0, totals[row]);
}

//! The same for listed blocks. The task has one group, and a kernel function of the squared distance.
template <class Task>
void sweep_blocks(const host_executor& executor, const Task& task, const block_list& list) {
  using tuning::matrices::host_jobs;
  // Costly blocks are adjacent in the list, so the jobs take blocks round-robin.
  parallel_for(executor.threads(), host_jobs, list.count * list.most_rows * list.most_rows,
               [&](index_t first) {
                 for (index_t i = first; i < list.count; i += host_jobs)
                   run_on_host_only([&] { sweep_block(task, list.blocks[i]); });
               });
}

}  // namespace lossfold::detail
LOSSFOLD_END_FUNCTOR_LOOPS

#undef LOSSFOLD_SWEEP_LOOPS
