//! The driver of a call on a row loss. Like the elementwise one, it knows no functor and no element type.
//!
//! A pass over rows writes totals, and outputs that are not reduced. Any other goes to scratch, which an
//! elementwise pass then reduces to its shape.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include <lossfold/detail/call/driver.hpp>
#include <lossfold/detail/rows/pass_data.hpp>

namespace lossfold::detail {

//! The doubles in which tasks sum a gradient over rows: enough to occupy a GPU, few enough for its cache.
inline constexpr index_t row_scratch_numbers = index_t{1} << 21;

//! A pass over rows, compiled, with the pass that reduces each output's scratch.
template <class RowCode, class Code>
struct row_stage {
  const RowCode* rows = nullptr;
  std::vector<const Code*> reducers;
  int value_planes = 1;
};

template <class RowCode, class Code>
struct row_call_code {
  row_stage<RowCode, Code> main;
  row_stage<RowCode, Code> summary;
  summary_format format;
};

template <class RowCode, class Code>
row_call_code(row_stage<RowCode, Code>, row_stage<RowCode, Code>, summary_format)
    -> row_call_code<RowCode, Code>;

//! Where the tasks of a pass leave their sums of a gradient: a row for each task, in the order of the tasks.
inline layout task_sums(const void* data, const row_shapes& shapes, const std::vector<int>& order,
                        axis_set summed, index_t splits) {
  layout sums{{}, data, sizeof(double), sizeof(double), shapes.space, shapes.space};
  sums.strides[shapes.axis] = 1;
  index_t stride = shapes.space[shapes.axis];
  for (const int axis : order) {
    if ((summed >> axis & 1U) != 0) sums.shape[axis] = std::exchange(splits, 1);
    sums.strides[axis] = stride;
    stride *= sums.shape[axis];
  }
  return sums;
}

//! Runs a stage's passes. `call` has the value first, and then any gradients.
template <class Context, class RowCode, class Code>
LOSSFOLD_LOCAL void run_rows(Context& context, const row_stage<RowCode, Code>& code, const void* functor,
                             const void* reducer, const call_arrays& call, const row_shapes& shapes) {
  // One pass for each set of axes that a row's gradient is summed over. All else joins the last.
  const std::size_t count = call.outputs.size();
  std::vector<role> roles(count);
  std::vector<axis_set> summed(count);
  std::vector<axis_set> passes;
  for (std::size_t i = 0; i < count; ++i) {
    const bool is_row = is_row_gradient(call, call.outputs[i]);
    roles[i] = role_of(call.outputs[i], is_row ? shapes.space : shapes.rows);
    if (!is_row || roles[i] == role::skip || roles[i] == role::store) continue;
    roles[i] = role::per_output;
    summed[i] = reduced_axes(call.outputs[i].shape, shapes.space) & ~(1U << shapes.axis);
    if (std::find(passes.begin(), passes.end(), summed[i]) == passes.end()) passes.push_back(summed[i]);
  }
  if (passes.empty()) passes.push_back(0);

  std::vector<layout> scratch(count);
  for (const axis_set axes : passes) {
    std::vector<row_array> arrays;
    arrays.reserve(call.inputs.size() + count);
    for (const layout& input : call.inputs)
      arrays.push_back({input, role::skip, input.name.operand != 0 && input.is_array() && !input.per_row});
    const std::vector<int> order = order_axes(arrays, shapes.rows, axes);
    const index_t length = shapes.space[shapes.axis];
    index_t kept = 1;
    index_t repeats = 1;
    for (const int axis : order) ((axes >> axis & 1U) != 0 ? repeats : kept) *= shapes.rows[axis];
    const index_t splits =
        std::min(std::max<index_t>(row_scratch_numbers / std::max<index_t>(kept * length, 1), 1), repeats);

    auto channels = std::ptrdiff_t{0};
    for (std::size_t i = 0; i < count; ++i) {
      const bool is_row = is_row_gradient(call, call.outputs[i]);
      const bool is_due = is_row && roles[i] == role::per_output ? summed[i] == axes : axes == passes.back();
      row_array array{is_due ? call.outputs[i] : layout{}, is_due ? roles[i] : role::skip, is_row};
      if (array.part == role::per_output && is_row) {
        scratch[i] =
            task_sums(context.template allocate<double>(kept * splits * length), shapes, order, axes, splits);
        array.where = {{}, scratch[i].data, 0, 1, {}, {}};
      } else if (array.part == role::per_output) {
        const int planes = i == 0 ? code.value_planes : 1;
        array.where = scratch[i] = allocate_planes(context, shapes.rows, planes, sizeof(double));
        if (planes == 1) array.where.plane_pitch = 0;
      }
      arrays.insert(is_row ? arrays.end() : arrays.begin() + channels++, array);
    }
    code.rows->run(context, *code.rows, {functor, reducer, std::move(arrays), shapes, order, kept * splits});
  }

  const scaled_sum plain_sum;
  for (std::size_t i = 0; i < count; ++i) {
    if (roles[i] != role::per_output) continue;
    call_arrays reduction{{call.outputs[i]}, {scratch[i].plane(0)}, 1};
    reduction.outputs[0].name = {};
    if (i == 0 && code.value_planes == 2) reduction.inputs.push_back(scratch[i].plane(1));
    run_passes(context, *code.reducers[i], functor, i == 0 ? reducer : &plain_sum, reduction,
               scratch[i].shape);
  }
}

//! Nothing is written before every check has passed.
template <class Context, class RowCode, class Code>
LOSSFOLD_LOCAL void run_row_call(Context& context, call_description call, int axis,
                                 const row_call_code<RowCode, Code>& code) {
  // Check.
  call_arrays& arrays = call.arrays;
  const row_shapes shapes = check_row_call(arrays, axis);
  const dims shape = arrays.outputs[0].shape;
  if (call.kind == reduction::none) check_unreduced(shape, shapes.rows, "rows'");
  check_reachable(context, arrays);
  const scaled_sum mean(static_cast<double>(reduced_count(shape, shapes.rows)));
  if (call.kind == reduction::mean_by_count) call.reducer = &mean;

  // Run.
  if (code.summary.rows != nullptr) {
    add_summary(context, arrays, code.format, [&](const call_arrays& first) {
      run_rows(context, code.summary, call.functor, call.rule, first, shapes);
    });
  }
  run_rows(context, code.main, call.functor, call.reducer, arrays, shapes);
}

}  // namespace lossfold::detail
