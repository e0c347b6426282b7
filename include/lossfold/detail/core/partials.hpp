//! When a reduction is split among thread blocks or host tasks, each leaves a partial state. Every executor
//! combines those states here, in a fixed order, so that results are reproducible.
#pragma once

#include <lossfold/detail/core/accumulation.hpp>

namespace lossfold::detail {

//! Loads `sizeof...(Batch)` states at a time, so that the loads overlap.
template <class Sink, class State, class Index, int... Batch>
LOSSFOLD_HD typename Sink::state gather(const Sink& sink, const State* states, Index first, Index stride,
                                        Index end, indices<Batch...> /*batch*/) {
  constexpr int count = sizeof...(Batch);
  typename Sink::state total = sink.identity();
  LOSSFOLD_NO_UNROLL
  for (; first < end; first += count * stride) {
    const State loaded[] = {
        (first + Batch * stride < end ? states[first + Batch * stride] : sink.template identity<State>())...};
    total = sink(total, sink.widen(fold<count>(loaded, sink)));
  }
  return total;
}

//! Combines `states[first]`, `states[first + stride]`, ... up to `end`, in a fixed order. Narrow states are
//! combined in batches, and each batch is then widened.
template <class Sink, class State, class Index>
LOSSFOLD_HD typename Sink::state gather(const Sink& sink, const State* states, Index first, Index stride,
                                        Index end) {
  return gather(sink, states, first, stride, end, make_indices<(sizeof(State) <= 16 ? 8 : 2)>{});
}

//! One state for each split of each output. Type-erased host code passes `partials<void>`.
template <class State>
struct partials {
  State* states;  //!< Null if the work is not split.
  index_t outputs;
  index_t splits;

  [[nodiscard]] LOSSFOLD_HD State* at(index_t split, index_t output) const {
    return states + (split * outputs + output);
  }

  //! Combines the splits of `output`, or those that fall to `lane` where `lanes` threads share them. An
  //! `output` past the last gives the identity.
  template <class Sink>
  LOSSFOLD_HD State combined(const Sink& sink, index_t output, int lane = 0, int lanes = 1) const {
    return gather(sink, states, lane * outputs + output, lanes * outputs,
                  output < outputs ? splits * outputs : 0);
  }
};

}  // namespace lossfold::detail
