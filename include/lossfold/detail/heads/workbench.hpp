//! `workbench`: scratch matrices and the steps on them, for the driver of heads, on any executor.
#pragma once

#include <cmath>

#include <lossfold/detail/heads/chunks.hpp>
#include <lossfold/detail/heads/steps.hpp>

namespace lossfold::detail {

//! The rows that the driver evaluates.
struct kept_rows {
  index_t count;
  const index_t* order = nullptr;  //!< Null if they are all the rows.

  //! Those rows of an array that has all the call's.
  [[nodiscard]] any_matrix of(any_matrix whole) const {
    whole.rows = count;
    whole.order = whole.row_stride == 0 ? nullptr : order;
    return whole;
  }
};

template <class Executor, class Context>
class LOSSFOLD_LOCAL workbench {
 public:
  static constexpr bool on_device = Executor::on_device;

  workbench(const Executor& executor, Context& context) : executor_(executor), context_(context) {}

  template <class T>
  [[nodiscard]] T* allocate(index_t count) const {
    return context_.template allocate<T>(count);
  }

  //! An uninitialized row-major matrix, whose pitch is a multiple of `alignment`.
  [[nodiscard]] any_matrix matrix(item_type type, index_t rows, index_t columns,
                                  index_t alignment = 1) const {
    const index_t pitch = rounded_up(columns, alignment);
    return {allocate<char>(rows * pitch * bytes_of(type)), type, rows, columns, pitch, 1};
  }

  template <class Action>
  void run(index_t count, index_t cost, const Action& action) const {
    if (count > 0) for_each_item(executor_, count, std::max<index_t>(cost, 1), action);
  }

  void copy(matrix_copy what) const {
    // As one long row, a copy needs no division for each item.
    if (what.to.is_contiguous() && what.from.is_contiguous() && what.row_factors == nullptr &&
        what.to.columns == what.from.columns && what.to.rows <= what.from.rows) {
      what.from = what.from.some_rows(0, what.to.rows).as_one_row();
      what.to = what.to.as_one_row();
    }
    constexpr int length = copy_reals<float>::run_length;
    const index_t runs = ceil_div(what.to.columns, length);
    if (!is_real_type(what.to.type)) {
      run(what.to.rows * what.to.columns, 1, copy_integers{what.to, what.from});
    } else if (what.to.type == item_type::float64 || what.from.type == item_type::float64) {
      run(what.to.rows * runs, length, copy_reals<double>{what, runs});
    } else {
      run(what.to.rows * runs, length, copy_reals<float>{what, runs});
    }
  }

  void fill(const any_matrix& array, double number) const {
    copy({array, {}, false, nullptr, nullptr, number});
  }

  //! Clears an output's dropped rows, along with the others. Returns its kept rows.
  [[nodiscard]] any_matrix prepared(const head_output& output, const kept_rows& kept) const {
    if (kept.count < output.array.rows && !output.adds) fill(output.array, 0);
    return kept.of(output.array);
  }

  //! Lists the rows whose `keep` is not zero, and waits for their count. If it cannot wait, it keeps all.
  [[nodiscard]] kept_rows find_kept(const float* keep, index_t rows) const {
    if (keep == nullptr || rows == 0 || !context_.can_wait()) return {rows};
    const auto length = static_cast<index_t>(std::sqrt(static_cast<double>(rows)));
    const index_t slices = ceil_div(rows, length);
    auto* const counts = allocate<index_t>(slices);
    auto* const order = allocate<index_t>(rows + 1);
    run(slices, length, list_kept_rows{keep, rows, length, counts, nullptr});
    run(slices, length, list_kept_rows{keep, rows, length, counts, order});
    const index_t count = context_.fetch(order + rows);
    return {count, count == rows ? nullptr : order};
  }

 private:
  const Executor& executor_;
  Context& context_;
};

}  // namespace lossfold::detail
