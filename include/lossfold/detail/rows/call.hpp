//! What a call on a row loss gives the driver (call/driver.hpp) and the front (front.hpp).
//!
//! A pass over rows writes only totals, and outputs that are not reduced. It leaves every other output in
//! scratch, and an elementwise pass then reduces that scratch to the output's shape.
#pragma once

#include <algorithm>
#include <cstddef>
#include <type_traits>
#include <utility>
#include <vector>

#include <lossfold/detail/elementwise/call.hpp>
#include <lossfold/detail/rows/call_types.hpp>
#include <lossfold/detail/rows/pass_data.hpp>

namespace lossfold::detail {

//! The doubles of scratch for summing a gradient over rows: enough to fill a GPU, few enough for its cache.
inline constexpr index_t row_scratch_numbers = index_t{1} << 21;

//! A stage's code: its pass over rows, and for each output the elementwise pass that reduces its scratch.
template <class RowCode, class Code>
struct row_stage {
  const RowCode* rows = nullptr;
  std::vector<const Code*> reducers;
  int value_planes = 1;  //!< Of the value's scratch: see `value_planes` in pass.hpp.
};

//! The layout of the scratch in which each task sums a gradient into a row of its own. The tasks follow
//! `order`, and the `splits` tasks that share an output lie along the first `summed` axis.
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

//! Runs the passes of one stage.
template <class Context, class RowCode, class Code>
LOSSFOLD_LOCAL void run_rows(Context& context, const row_stage<RowCode, Code>& code, const stage_data& stage,
                             const row_shapes& shapes) {
  const call_arrays& call = stage.arrays;

  // Plan a pass for each set of axes that a row operand's gradient is summed over. The rest join the last.
  const std::size_t count = call.outputs.size();
  std::vector<role> roles(count);
  std::vector<axis_set> summed(count);
  std::vector<axis_set> passes;
  for (std::size_t i = 0; i < count; ++i) {
    const bool is_row = is_row_gradient(call, call.outputs[i]);
    const bool is_short = is_short_gradient(call, call.outputs[i]);
    roles[i] =
        role_of(call.outputs[i], is_row ? shapes.space : (is_short ? shapes.short_space() : shapes.rows));
    if ((is_row || is_short) && roles[i] == role::total) roles[i] = role::per_output;
    if (!is_row || roles[i] != role::per_output) continue;
    summed[i] = reduced_axes(call.outputs[i].shape, shapes.space) & ~(1U << shapes.axis);
    if (std::find(passes.begin(), passes.end(), summed[i]) == passes.end()) passes.push_back(summed[i]);
  }
  if (passes.empty()) passes.push_back(0);

  std::vector<layout> scratch(count);
  for (const axis_set axes : passes) {
    std::vector<row_array> arrays;
    arrays.reserve(call.inputs.size() + count);
    for (const layout& input : call.inputs) arrays.push_back({input, role::skip, has_whole_rows(input)});
    const std::vector<int> order = order_axes(arrays, shapes.rows, axes);
    // Rows that are summed into one output are divided among `splits` tasks, as many as the scratch allows.
    const index_t length = shapes.space[shapes.axis];
    index_t kept = 1;
    index_t repeats = 1;
    for (const int axis : order) ((axes >> axis & 1U) != 0 ? repeats : kept) *= shapes.rows[axis];
    const index_t splits =
        std::min(std::max<index_t>(row_scratch_numbers / std::max<index_t>(kept * length, 1), 1), repeats);

    // Give scratch to the reduced outputs, and put the arrays in the order of the ports (pass.hpp).
    auto channels = std::ptrdiff_t{0};
    auto shorts = std::ptrdiff_t{0};
    for (std::size_t i = 0; i < count; ++i) {
      const bool is_row = is_row_gradient(call, call.outputs[i]);
      const bool is_short = is_short_gradient(call, call.outputs[i]);
      const bool is_due = is_row && roles[i] == role::per_output ? summed[i] == axes : axes == passes.back();
      row_array array{is_due ? call.outputs[i] : layout{}, is_due ? roles[i] : role::skip, is_row};
      if (array.part == role::per_output && is_row) {
        scratch[i] =
            task_sums(context.template allocate<double>(kept * splits * length), shapes, order, axes, splits);
        array.where = {{}, scratch[i].data, 0, 1, {}, {}};
      } else if (array.part == role::per_output) {
        const int planes = i == 0 ? code.value_planes : 1;
        array.where = scratch[i] =
            allocate_planes(context, is_short ? shapes.short_space() : shapes.rows, planes, sizeof(double));
      }
      if (is_short) {
        arrays.push_back(array);
        ++shorts;
      } else {
        arrays.insert(is_row ? arrays.end() - shorts : arrays.begin() + channels++, array);
      }
    }
    code.rows->run(context, *code.rows, {stage, std::move(arrays), shapes, order, kept * splits});
  }

  // Reduce each scratch to the shape of its output.
  const scaled_sum plain_sum;
  for (std::size_t i = 0; i < count; ++i) {
    if (roles[i] != role::per_output) continue;
    call_arrays reduction{{call.outputs[i]}, {scratch[i].plane(0)}, 1};
    reduction.outputs[0].name = {};
    for (int plane = 1; i == 0 && plane < code.value_planes; ++plane)
      reduction.inputs.push_back(scratch[i].plane(plane));
    run_elementwise(context, *code.reducers[i],
                    {stage.functor, i == 0 ? stage.reducer : &plain_sum, reduction}, scratch[i].shape);
  }
}

class row_call {
 public:
  explicit row_call(call_description& call) : shapes_(check_row_call(call.arrays, call.row_axis)) {
    if (call.kind == reduction::none) check_unreduced(call.arrays.outputs[0].shape, shapes_.rows, "rows'");
  }

  [[nodiscard]] index_t mean_divisor(const dims& output) const { return reduced_count(output, shapes_.rows); }

  template <class Context, class Stage>
  LOSSFOLD_LOCAL void run(Context& context, const Stage& code, const stage_data& stage) const {
    run_rows(context, code, stage, shapes_);
  }

 private:
  row_shapes shapes_;
};

//! The pass that reduces the value's scratch is compiled only if `MayReduceValue`: the value may be reduced
//! over some of the rows' axes but not all.
template <bool MayReduceValue>
struct row_compiler {
  using checked_call = row_call;

  template <class Types, class Pass, class Context>
  static LOSSFOLD_LOCAL auto compile(const Context& context) {
    constexpr bool has_gradients =
        Pass::gradient_count + Pass::short_gradient_types::size + Pass::sink_type::derivative_count > 0;
    return compile_stage<Pass>(context,
                               std::conditional_t<has_gradients, typename Types::gradients, type_list<>>{});
  }

 private:
  template <class Pass, class Context, class... Gradients>
  static LOSSFOLD_LOCAL auto compile_stage(const Context& context, type_list<Gradients...> /*in order*/) {
    using sink_type = typename Pass::sink_type;
    using of_value = value_scratch<sink_type>;
    using value_tag = pass_tag<typename of_value::type, loops::scratch>;
    const auto* rows = code_for(context, row_pass_tag<Pass>{});
    row_stage<std::decay_t<decltype(*rows)>, std::decay_t<decltype(*code_for(context, value_tag{}))>> stage{
        rows,
        {nullptr,
         code_for(context,
                  pass_tag<typename gradient_scratch<sink_type, Gradients>::type, loops::scratch>{})...},
        of_value::planes};
    if constexpr (MayReduceValue) stage.reducers[0] = code_for(context, value_tag{});
    return stage;
  }
};

}  // namespace lossfold::detail
