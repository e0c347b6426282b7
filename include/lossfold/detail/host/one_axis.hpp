//! The part of the host loop that `linear` and `segments` share.
#pragma once

#include <algorithm>

#include <lossfold/detail/host/block.hpp>

namespace lossfold::detail {

//! Stores a block's results, and adds them to the totals. Losses that have the same sink share this code.
template <class Sink, int Arrays>
void finish_block(const Sink& sink, const block_place<Arrays>& place,
                  const block_of<typename Sink::element>& results, block_of<typename Sink::state>& totals) {
  run_vectorized([&]() LOSSFOLD_IN_LOOP {
    store_channels(sink, place, results);
    if (sink.has(role::total)) accumulate_block(sink, results, {place.size, lanes_of_one_output}, totals);
  });
}

//! Runs the blocks of one task, and accumulates their totals. Sources that are not plain arrays, such as a
//! `linear` operand, are read from buffers that the task fills before each block.
template <class Pass>
class one_axis_blocks {
 public:
  using sink_type = typename Pass::sink_type;
  using results_type = block_of<typename sink_type::element>;

  one_axis_blocks(const Pass& pass, const index_t* strides) : evaluate_(pass), sink_(pass.sink) {
    std::copy_n(sink_.ports, arrays, ports_.items);
    std::copy_n(strides, arrays, strides_.items);
    steps_ = strides_;
    for (int i = 0; i < lanes; ++i) totals_.set(i, sink_.identity());
  }

  one_axis_blocks(const one_axis_blocks&) = delete;
  one_axis_blocks& operator=(const one_axis_blocks&) = delete;
  ~one_axis_blocks() = default;

  port& source(int number) { return ports_[sink_type::channel_count + number]; }

  //! Makes every later block read source `number` from the start of the buffer `items`.
  void replace_source(int number, void* items) {
    source(number).data = items;
    strides_[sink_type::channel_count + number] = 1;
    steps_[sink_type::channel_count + number] = 0;
  }

  //! Evaluates `size` elements from `first` on, stores them, and adds them to the totals.
  void run(index_t first, int size, results_type& results) {
    const block_place<arrays> place{ports_.items, steps_ * first, strides_, steps_ * host_block, size};
    evaluate_(place, results);
    finish_block(sink_, place, results, totals_);
  }

  //! The state of all the task's elements. It consumes the accumulators, so call it only once.
  typename sink_type::state total() {
    fold_in_place(sink_, totals_, lanes, 1);
    return totals_[0];
  }

 private:
  static constexpr int arrays = Pass::array_count;
  static constexpr int lanes = lanes_of_one_output;

  block_evaluator<Pass> evaluate_;
  const sink_type& sink_;
  values<port, arrays> ports_{};
  values<index_t, arrays> strides_{};
  values<index_t, arrays> steps_{};  //!< As `strides_`, but 0 for a replaced source.
  block_of<typename sink_type::state> totals_;
};

}  // namespace lossfold::detail
