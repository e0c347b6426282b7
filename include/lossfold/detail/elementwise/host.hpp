//! Runs an elementwise pass on the CPU. Threads take the tasks that host_planner.hpp makes, and run each
//! task's blocks through host/block.hpp. The tasks' partial results are then combined in a fixed order.
#pragma once

#include <algorithm>
#include <vector>

#include <lossfold/detail/elementwise/host_panels.hpp>
#include <lossfold/detail/elementwise/pass_data.hpp>
#include <lossfold/detail/host/block.hpp>
#include <lossfold/detail/host/context.hpp>
#include <lossfold/detail/host/parallel.hpp>

namespace lossfold::detail {

//! Steps through the indices of some axes, with the first moving fastest, and tracks each array's offset.
template <int Arrays>
class odometer {
 public:
  odometer(const loop_nest& nest, const host_plan& plan, const axis_list& axes) : axes_(axes) {
    for (int i = 0; i < axes.count; ++i) {
      const int axis = axes.axes[i];
      digit_of_axis_[axis] = i + 1;
      for (int array = 0; array < Arrays; ++array)
        strides_[i][array] = nest.arrays[array].strides[axis] * plan.span(axis);
    }
  }

  void seek(index_t index) {
    offsets_ = {};
    for (int i = 0; i < axes_.count; ++i) {
      digits_[i] = index == 0 ? 0 : index % axes_.extents[i];
      index = index == 0 ? 0 : index / axes_.extents[i];
      offsets_ = offsets_ + strides_[i] * digits_[i];
    }
  }

  //! Wraps around after the last index.
  void next() {
    for (int i = 0; i < axes_.count; ++i) {
      offsets_ = offsets_ + strides_[i];
      if (++digits_[i] < axes_.extents[i]) return;
      offsets_ = offsets_ + strides_[i] * -digits_[i];
      digits_[i] = 0;
    }
  }

  [[nodiscard]] const values<index_t, Arrays>& offsets() const { return offsets_; }

  //! The indices that are left along the first axis, this one included.
  [[nodiscard]] index_t left_in_first() const { return axes_.extents[0] - digits_[0]; }

  //! The number of blocks before this one along `axis`, or 0 if that is not among these axes.
  [[nodiscard]] index_t blocks_before(int axis) const {
    return digit_of_axis_[axis] == 0 ? 0 : digits_[digit_of_axis_[axis] - 1];
  }

 private:
  const axis_list& axes_;
  values<index_t, Arrays> strides_[max_rank] = {};
  values<index_t, Arrays> offsets_{};
  index_t digits_[max_rank] = {};
  int digit_of_axis_[max_rank] = {};  //!< Counted from 1.
};

template <class Destinations>
inline constexpr values<bool, 1> which_accumulate{};
template <class... Destinations>
inline constexpr values<bool, sizeof...(Destinations)> which_accumulate<type_list<Destinations...>>{
    {accumulates<Destinations>...}};

//! All of a pass that does not depend on its functor.
template <class Sink, int Arrays>
class elementwise_tasks {
 public:
  static void run(any_block_evaluator<Sink, Arrays> evaluate, const Sink& sink, const loop_nest& nest,
                  int thread_limit) {
    elementwise_tasks tasks(evaluate, sink, nest);
    parallel_for(thread_limit, tasks.plan_.tasks, nest.size(), [&](index_t task) { tasks.run_task(task); });
    if (!tasks.partials_.empty()) tasks.finish_splits();
    finish_task_totals(sink, tasks.totals_);
  }

 private:
  using state = typename Sink::state;

  elementwise_tasks(any_block_evaluator<Sink, Arrays> evaluate, const Sink& sink, const loop_nest& nest)
      : evaluate_(evaluate),
        sink_(sink),
        nest_(nest),
        plan_(plan_host(nest_)),
        totals_(plan_.tasks, sink_.identity()) {
    for (int array = 0; array < Arrays; ++array) {
      const index_t* const strides = nest_.arrays[array].strides;
      strides_[array] = strides[plan_.vector_axis];
      output_strides_[array] = plan_.output_axis < 0 ? 0 : strides[plan_.output_axis];
      ahead_[array] = plan_.cross_axis < 0 ? host_block : strides[plan_.cross_axis];
    }
    if (nest_.has_per_output && plan_.splits > 1)
      partials_.resize(plan_.jobs() * plan_.width, sink_.identity());
  }

  //! The indices of `axis` that the block after so many others covers.
  [[nodiscard]] int covered(int axis, index_t blocks_before) const {
    const int span = plan_.span(axis);
    return static_cast<int>(std::min<index_t>(nest_.extents[axis] - blocks_before * span, span));
  }

  //! How many outputs the job at the index `kept` has.
  [[nodiscard]] int outputs_at(const odometer<Arrays>& kept) const {
    return plan_.output_axis < 0 ? 1 : covered(plan_.output_axis, kept.blocks_before(plan_.output_axis));
  }

  //! For a block of `lines` lines of `length` elements.
  [[nodiscard]] block_folding folding_of(int lines, int length) const {
    if (plan_.output_axis < 0) return {lines * length, lanes_of_one_output};
    if (plan_.output_axis == plan_.vector_axis) return {lines, 1, length};
    return {length, 1, lines, true};
  }

  void run_task(index_t task) {
    const index_t first = share_begin(plan_.jobs(), plan_.tasks, task);
    const index_t last = share_begin(plan_.jobs(), plan_.tasks, task + 1);
    odometer<Arrays> kept(nest_, plan_, plan_.kept);
    odometer<Arrays> reduced(nest_, plan_, plan_.reduced);
    panel_set panels(nest_, plan_, sink_.ports, sink_.template stores<0>(),
                     which_accumulate<typename Sink::destination_types>.items);
    kept.seek(first % plan_.kept.size);
    state total = sink_.identity();
    for (index_t job = first; job < last; ++job, kept.next()) {
      index_t count = plan_.reduced.size;
      if (plan_.splits > 1) {
        const index_t split = job / plan_.kept.size;
        const index_t begin = share_begin(plan_.reduced.size, plan_.splits, split);
        count = share_begin(plan_.reduced.size, plan_.splits, split + 1) - begin;
        reduced.seek(begin);
      }
      block_of<state> accumulators;
      run_job(kept, reduced, count, panels, accumulators);

      const int outputs = outputs_at(kept);
      if (!partials_.empty()) {
        for (int i = 0; i < outputs; ++i) partials_[job * plan_.width + i] = accumulators[i];
      } else if (nest_.has_per_output) {
        finish_outputs(kept, [&](int i) { return accumulators[i]; });
      }
      if (sink_.has(role::total)) {
        fold_in_place(sink_, accumulators, outputs, 1);
        total = sink_(total, accumulators[0]);
      }
    }
    totals_[task] = total;
  }

  //! Runs `count` blocks, and leaves one state for each output at the start of `accumulators`.
  void run_job(const odometer<Arrays>& kept, odometer<Arrays>& reduced, index_t count, panel_set& panels,
               block_of<state>& accumulators) const {
    const int outputs = outputs_at(kept);
    const int lanes = plan_.output_axis < 0 ? lanes_of_one_output : outputs;
    const auto extent_of_block = [&](int axis) LOSSFOLD_IN_LOOP {
      return covered(axis, kept.blocks_before(axis) + reduced.blocks_before(axis));
    };
    run_vectorized([&]() LOSSFOLD_IN_LOOP {
      for (int i = 0; i < lanes; ++i) accumulators.set(i, sink_.identity());
      for (index_t block = 0; block < count; ++block, reduced.next()) {
        const int length = extent_of_block(plan_.vector_axis);
        const int lines = plan_.lines > 1 ? extent_of_block(1) : 1;
        block_place<Arrays> place{panels.ports(), kept.offsets() + reduced.offsets(), strides_, ahead_,
                                  lines * length};
        if (plan_.cross_axis >= 0) {
          panels.enter(place.offsets.items, place.strides.items, place.size,
                       std::min(reduced.left_in_first(), count - block));
        } else if (!panels.empty()) {
          panels.join(place.offsets.items, place.strides.items, lines, length);
        }
        block_of<typename Sink::element> results;
        evaluate_(place, results);
        store_channels(sink_, place, results);
        if (plan_.cross_axis >= 0) panels.leave();
        accumulate_block(sink_, results, folding_of(lines, length), accumulators);
      }
      fold_in_place(sink_, accumulators, lanes, outputs);
    });
  }

  template <class StateOf>
  void finish_outputs(const odometer<Arrays>& kept, const StateOf& state_of) const {
    const int outputs = outputs_at(kept);
    for (int i = 0; i < outputs; ++i)
      sink_.finish(role::per_output, state_of(i), kept.offsets() + output_strides_ * i);
  }

  //! Combines the splits of each output, and writes the answers.
  void finish_splits() {
    const partials<state> shares{partials_.data(), plan_.kept.size * plan_.width, plan_.splits};
    odometer<Arrays> kept(nest_, plan_, plan_.kept);
    for (index_t job = 0; job < plan_.kept.size; ++job, kept.next())
      finish_outputs(kept, [&](int i) { return shares.combined(sink_, job * plan_.width + i); });
  }

  any_block_evaluator<Sink, Arrays> evaluate_;
  const Sink& sink_;
  const loop_nest& nest_;
  host_plan plan_;
  values<index_t, Arrays> strides_{};
  values<index_t, Arrays> output_strides_{};
  values<index_t, Arrays> ahead_{};
  std::vector<state> totals_;
  std::vector<state> partials_;
};

template <class Pass>
struct elementwise_loop {
  const Pass& pass;
  const elementwise_pass_data& data;

  void operator()(int thread_limit) const {
    using sink_type = typename Pass::sink_type;
    const block_evaluator<Pass> evaluator(pass);
    elementwise_tasks<sink_type, Pass::array_count>::run(
        any_block_evaluator<sink_type, Pass::array_count>(evaluator), pass.sink, data.nest, thread_limit);
  }
};

template <class Pass, loops Loops>
const host_pass_code<elementwise_pass_data>* code_for(const host_context& /*context*/,
                                                      pass_tag<Pass, Loops> /*pass*/) {
  return &host_code_of<elementwise_loop<Pass>, Pass, elementwise_pass_data>;
}

}  // namespace lossfold::detail
