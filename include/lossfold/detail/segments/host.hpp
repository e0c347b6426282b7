//! Runs a pass with `segments` on the CPU. Each task takes an equal share of the list of elements and ends
//! (pass.hpp), and finishes the segments that lie inside it. One thread then joins those that cross tasks.
#pragma once

#include <algorithm>
#include <type_traits>
#include <vector>

#include <lossfold/detail/host/context.hpp>
#include <lossfold/detail/host/one_axis.hpp>
#include <lossfold/detail/host/parallel.hpp>
#include <lossfold/detail/segments/pass_data.hpp>

namespace lossfold::detail {

inline void check_offsets(const segment_offsets& offsets) {
  for (index_t end = 0, previous = 0; end < offsets.ends; ++end) {
    const index_t offset = offsets[end];
    if (offset < 0 || offset > offsets.elements)
      reject("offset ", end, " is ", offset, ", which is outside the ", offsets.elements, " elements");
    if (offset < previous)
      reject("offsets must not decrease, but offset ", end, " is ", offset, " after ", previous);
    previous = offset;
  }
}

template <class Segmented, class = typename Segmented::pass::source_indices>
class segment_loop;

template <class Segmented, int... Sources>
class segment_loop<Segmented, indices<Sources...>> {
 public:
  using pass_type = typename Segmented::pass;

  segment_loop(const pass_type& pass, const segment_pass_data& data)
      : pass_(pass),
        sink_(pass.sink),
        strides_(data.strides.data()),
        offsets_(data.offsets),
        tasks_(wanted_tasks(offsets_.items())),
        totals_(tasks_, sink_.identity()),
        carries_(tasks_, {sink_.identity(), sink_.identity(), false}) {}

  void operator()(int thread_limit) {
    check_offsets(offsets_);
    parallel_for(thread_limit, tasks_, offsets_.items(), [&](index_t task) { run_task(task); });
    state open = sink_.identity();
    for (index_t task = 0; task < tasks_; ++task) {
      const segment_carry<state>& carry = carries_[task];
      if (carry.has_end) close_segment(sink_, strides_, ends_before(task), sink_(open, carry.head));
      open = carry.has_end ? carry.tail : sink_(open, carry.tail);
    }
    finish_task_totals(sink_, totals_);
  }

 private:
  using sink_type = typename pass_type::sink_type;
  using state = typename sink_type::state;

  //! If source `I` is per segment, a buffer in which its value is repeated for each element of a block.
  template <int I, class Source = typename pass_type::source_types::template item<I>>
  using repeats_of = values<std::remove_const_t<std::remove_pointer_t<Source>>,
                            Segmented::template is_segmented<I>() ? host_block : 1>;

  [[nodiscard]] index_t items_before(index_t task) const {
    return share_begin(offsets_.items(), tasks_, task);
  }
  [[nodiscard]] index_t ends_before(index_t task) const { return ends_among(items_before(task), offsets_); }

  //! Cuts the block of `size` elements at `first` at each end, from `end` on. For each piece it calls
  //! `visit(end, begin, stop)`, with the end that follows the piece and the piece's range within the block.
  template <class Visit>
  void for_each_piece(index_t end, index_t first, int size, const Visit& visit) const {
    for (int begin = 0;; ++end) {
      const index_t place = end < offsets_.ends ? offsets_[end] - first : size;
      const auto stop = static_cast<int>(std::min<index_t>(place, size));
      visit(end, begin, stop);
      if (stop == size) return;
      begin = stop;
    }
  }

  template <int I, class Repeats>
  void repeat_source(Repeats& repeats, index_t end, index_t first, int size) const {
    if constexpr (Segmented::template is_segmented<I>()) {
      for_each_piece(end, first, size, [&](index_t next, int begin, int stop) {
        if (next == 0 || next == offsets_.ends) return;
        const auto item = pass_.template source<I>()[(next - 1) * strides_[sink_type::channel_count + I]];
        std::fill(repeats.items + begin, repeats.items + stop, item);
      });
    }
  }

  void run_task(index_t task) {
    one_axis_blocks<pass_type> blocks(pass_, strides_);
    tuple<repeats_of<Sources>...> repeats{};
    ((Segmented::template is_segmented<Sources>() ? blocks.replace_source(Sources, at<Sources>(repeats).items)
                                                  : void()),
     ...);

    segment_carry<state> carry = carries_[task];
    index_t open_end = ends_before(task);
    const auto close_before = [&](index_t end) {
      for (; open_end < end; ++open_end) {
        if (carry.has_end) {
          close_segment(sink_, strides_, open_end, carry.tail);
        } else {
          carry.head = carry.tail;
        }
        carry.tail = sink_.identity();
        carry.has_end = true;
      }
    };

    const index_t covered_from = offsets_[0];
    const index_t covered_to = offsets_[offsets_.ends - 1];
    const index_t last = items_before(task + 1) - ends_before(task + 1);
    for (index_t first = items_before(task) - open_end; first < last;) {
      // No block crosses the first or the last end, so the mask is one number for the whole block.
      const index_t edge = first < covered_from ? covered_from : (first < covered_to ? covered_to : last);
      const auto size = static_cast<int>(std::min({last, edge, first + host_block}) - first);
      blocks.source(Segmented::mask) =
          port_of(layout_of(first >= covered_from && first < covered_to, {}), role::skip, true);
      (repeat_source<Sources>(at<Sources>(repeats), open_end, first, size), ...);
      typename one_axis_blocks<pass_type>::results_type results;
      blocks.run(first, size, results);

      typename sink_type::narrow_state states[host_block];
      for (int i = 0; i < size; ++i) states[i] = sink_.lift(results[i]);
      for_each_piece(open_end, first, size, [&](index_t next, int begin, int stop) {
        close_before(next);
        carry.tail = sink_(carry.tail, gather(sink_, states, begin, 1, stop));
      });
      first += size;
    }
    close_before(ends_before(task + 1));
    carries_[task] = carry;
    totals_[task] = blocks.total();
  }

  const pass_type& pass_;
  const sink_type& sink_;
  const index_t* strides_;
  const segment_offsets& offsets_;
  index_t tasks_;
  std::vector<state> totals_;
  std::vector<segment_carry<state>> carries_;
};

template <class Pass, class Signature, bool OutputIsSegmented>
const auto* code_for(const host_context& /*context*/, segment_pass<Pass, Signature, OutputIsSegmented> tag) {
  return &host_code_of<segment_loop<decltype(tag)>, Pass, segment_pass_data>;
}

}  // namespace lossfold::detail
