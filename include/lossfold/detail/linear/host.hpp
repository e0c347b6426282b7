//! Runs a pass with a `linear` operand on the CPU. Each task takes a panel of the matrix's rows at a time. It
//! multiplies the panel by the coefficients, evaluates the products as one block, and multiplies the
//! derivatives by the panel again while that is still in the cache.
#pragma once

#include <algorithm>
#include <vector>

#include <lossfold/detail/host/context.hpp>
#include <lossfold/detail/host/one_axis.hpp>
#include <lossfold/detail/host/parallel.hpp>
#include <lossfold/detail/linear/host_panel.hpp>
#include <lossfold/detail/linear/pass_data.hpp>

namespace lossfold::detail {

template <class Linear>
class linear_loop {
 public:
  using pass_type = typename Linear::pass;

  linear_loop(const pass_type& pass, const linear_pass_data& data)
      : pass_(pass),
        data_(data),
        arrays_(data.linear),
        derivatives_(arrays_.derivatives.size(Linear::order)),
        tasks_(count_tasks()),
        coefficients_(row_panel<T>(arrays_).width()),
        totals_(tasks_, pass.sink.identity()),
        sums_(tasks_ * derivatives_) {
    if (arrays_.columns == 0) return;
    const auto count = static_cast<int>(arrays_.columns);
    const T* const items = load_block(typed<const typename Linear::coefficient*>(arrays_.coefficients), 0,
                                      arrays_.coefficient_stride, count, coefficients_.data());
    if (items != coefficients_.data()) std::copy_n(items, count, coefficients_.data());
  }

  void operator()(int thread_limit) {
    parallel_for(thread_limit, tasks_, work(), [&](index_t task) { run_task(task); });
    finish_task_totals(pass_.sink, totals_);
    if constexpr (Linear::order > 0) {
      for (index_t i = derivatives_; i < tasks_ * derivatives_; i += derivatives_) {
        for (index_t entry = 0; entry < derivatives_; ++entry) sums_[entry] += sums_[i + entry];
      }
      for (index_t entry = 0; entry < derivatives_; ++entry)
        arrays_.derivatives.template put_entry<typename Linear::argument>(entry, sums_[entry]);
    }
  }

 private:
  using T = typename pass_type::compute_type;
  using state = typename pass_type::sink_type::state;

  [[nodiscard]] index_t work() const { return saturated_product(arrays_.rows, 1 + arrays_.columns / 4); }

  [[nodiscard]] index_t count_tasks() const {
    // One thread clears and adds up every task's sums. So beyond 64 tasks, each needs at least 256 rows.
    const index_t worthwhile = std::max<index_t>(arrays_.rows / 256, 64);
    return std::min({wanted_tasks(work()), most_predictor_shares(arrays_, derivatives_), worthwhile,
                     ceil_div(arrays_.rows + 1, row_panel<T>(arrays_).most_rows())});
  }

  void run_task(index_t task) {
    one_axis_blocks<pass_type> blocks(pass_, data_.strides.data());
    row_panel<T> panel(arrays_);
    T products[host_block] = {};
    blocks.replace_source(Linear::position, products);

    const index_t last = share_begin(arrays_.rows, tasks_, task + 1);
    for (index_t first = share_begin(arrays_.rows, tasks_, task); first < last; first += panel.most_rows()) {
      const auto count = static_cast<int>(std::min<index_t>(last - first, panel.most_rows()));
      if constexpr (Linear::reads_matrix)
        multiply_rows(panel, typed<const typename Linear::matrix*>(arrays_.matrix), first, count,
                      coefficients_.data(), products);
      typename one_axis_blocks<pass_type>::results_type results;
      blocks.run(first, count, results);
      double* const sums = sums_.data() + task * derivatives_;
      if constexpr (Linear::order > 0)
        add_gradient(panel, results.derivatives.parts[Linear::slope].items, arrays_.columns, sums);
      if constexpr (Linear::order > 1)
        add_hessian(panel, results.derivatives.parts[Linear::curvature].items, arrays_.derivatives, sums);
    }
    totals_[task] = blocks.total();
  }

  const pass_type& pass_;
  const linear_pass_data& data_;
  const predictor_arrays& arrays_;
  index_t derivatives_;  //!< The number of entries in the gradient and the Hessian's triangle.
  index_t tasks_;
  std::vector<T> coefficients_;
  std::vector<state> totals_;
  std::vector<double> sums_;  //!< Those entries, for each task.
};

template <class Pass, int Position, class Argument>
const auto* code_for(const host_context& /*context*/, predictor_pass<Pass, Position, Argument> tag) {
  return &host_code_of<linear_loop<decltype(tag)>, Pass, linear_pass_data>;
}

}  // namespace lossfold::detail
