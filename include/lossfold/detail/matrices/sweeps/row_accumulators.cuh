//! How a thread sums its rows. It adds a short run of terms in a narrow type, which is fast, and then adds
//! the run to a more precise total, so that rounding errors do not grow with the number of columns.
#pragma once

#include <lossfold/detail/matrices/sweeps/kernel_names.hpp>

namespace lossfold::detail {

//! The states of `Rows` rows.
template <class Task, int Rows, class = make_indices<Rows>>
class row_accumulators;

template <class Task, int Rows, int... Rs>
class row_accumulators<Task, Rows, indices<Rs...>> {
 public:
  explicit LOSSFOLD_DEVICE row_accumulators(const Task& task)
      : runs_{(static_cast<void>(Rs), task.empty_run())...},
        totals_{(static_cast<void>(Rs), task.identity())...} {}

  //! Adds one column, where `entry(r)` is the entry of row `r`.
  template <class Entry>
  LOSSFOLD_DEVICE void add(const Task& task, const Entry& entry, const row_items_t<Task> (&row_items)[Rows],
                           const column_items_t<Task>& items, index_t column) {
    ((runs_[Rs] = task.extend(runs_[Rs], task.term(entry(Rs), row_items[Rs], items, column))), ...);
  }

  LOSSFOLD_DEVICE void end_run(const Task& task) {
    ((totals_[Rs] = task(totals_[Rs], task.widen(runs_[Rs])), runs_[Rs] = task.empty_run()), ...);
  }

  //! The total of the runs that have ended.
  [[nodiscard]] LOSSFOLD_DEVICE typename Task::state total(int r) const { return totals_[r]; }

 private:
  typename Task::run_state runs_[Rows];
  typename Task::state totals_[Rows];
};

//! For many right-hand sides, totals in double would fill the registers and take many conversions. These are
//! floats with Kahan summation: each run starts from the rounding error of adding the previous one.
template <class Matrix, int Rows, int... Rs>
class row_accumulators<wide_product_task<Matrix>, Rows, indices<Rs...>> {
  using task = wide_product_task<Matrix>;
  static constexpr int sides = tuning::matrices::shared_sides<float>;
  using sums = values<float, sides>;

 public:
  explicit LOSSFOLD_DEVICE row_accumulators(const task& /*product*/) {}

  template <class Entry>
  LOSSFOLD_DEVICE void add(const task& /*product*/, const Entry& entry,
                           const no_items (& /*row_items*/)[Rows], const sums& weights, index_t /*column*/) {
    const float entries[] = {entry(Rs)...};
    LOSSFOLD_UNROLL
    for (int side = 0; side < sides; ++side) {
      // The order alternates, so that each multiply-add finds one of its factors in the operand reuse cache.
      LOSSFOLD_UNROLL
      for (int i = 0; i < Rows; ++i) {
        const int r = side % 2 == 0 ? i : Rows - 1 - i;
        runs_[r][side] += entries[r] * weights[side];
      }
    }
  }

  LOSSFOLD_DEVICE void end_run(const task& /*product*/) {
    LOSSFOLD_UNROLL
    for (int side = 0; side < sides; ++side) (carry(runs_[Rs][side], totals_[Rs][side]), ...);
  }

  [[nodiscard]] LOSSFOLD_DEVICE typename task::state total(int r) const {
    using wide = typename task::state;
    return static_cast<wide>(totals_[r]) + static_cast<wide>(runs_[r]);
  }

 private:
  static LOSSFOLD_DEVICE void carry(float& run, float& total) {
    const float sum = total + run;
    // Compensating an infinite sum would make it NaN.
    if (fabsf(sum) <= stl::numeric_limits<float>::max()) run -= sum - total;
    total = sum;
  }

  sums runs_[Rows] = {};
  sums totals_[Rows] = {};
};

}  // namespace lossfold::detail
