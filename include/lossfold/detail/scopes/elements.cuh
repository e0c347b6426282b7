//! An elementwise call on the elements that a group (device/groups.cuh) holds.
//!
//! It runs the evaluators of a call on an executor, and in the same two stages: first the summary, if the
//! reducer's chain rule has one, and then the value and the derivatives.
#pragma once

#include <lossfold/detail/core/call_types.hpp>
#include <lossfold/detail/scopes/share.cuh>

namespace lossfold::detail {

template <class Group, class Share, class Types, class Arguments, class = make_indices<Arguments::size>,
          class = typename Types::call::variables>
struct scope_elements;

//! `Types` is a `call_types`, and `Arguments` the tuple that its signature describes.
template <class Group, class Share, class Types, class Arguments, int... Is, int... Variables>
struct scope_elements<Group, Share, Types, Arguments, indices<Is...>, indices<Variables...>> {
  Group& group;
  const Share& share;
  const Arguments& arguments;

  //! Returns the reducer's answer, and writes the derivatives.
  template <class F>
  LOSSFOLD_DEVICE auto run(const F& f, const typename Types::reducer& reducer) const {
    using evaluator = typename Types::template main_pass<void, T*>::evaluator;
    [[maybe_unused]] values<double, 1 + sizeof...(Variables)> totals{};
    const auto store = [&]([[maybe_unused]] tile place, [[maybe_unused]] int slot,
                           [[maybe_unused]] const auto& found) {
      (store_one<Variables>(place, slot, found.derivatives[direction<Variables>],
                            totals[direction<Variables>]),
       ...);
    };
    const auto summary = summarize(f, reducer, make_indices<Types::rule::summary_size>{});
    const auto total = reduce<evaluator>(f, reducer, summary, store);
    (finish_one<Variables>(totals[direction<Variables>]), ...);
    return total;
  }

 private:
  using T = typename Types::number;
  using tile = typename Share::tile;

  template <int Variable>
  static constexpr int direction = count_below(Variable, indices<Variables...>{});

  //! A number beside arrays is broadcast to all their elements, so its derivative is summed over them.
  template <int Variable>
  static constexpr bool is_summed = !Types::call::template argument<Variable>::is_array;

  template <int Variable>
  LOSSFOLD_DEVICE void store_one([[maybe_unused]] tile place, [[maybe_unused]] int slot, T slope,
                                 [[maybe_unused]] double& total) const {
    if constexpr (is_summed<Variable>) {
      total += slope;
    } else {
      Share::write(at<Variable>(arguments).gradient, place, slot, slope);
    }
  }

  template <int Variable>
  LOSSFOLD_DEVICE void finish_one([[maybe_unused]] double total) const {
    if constexpr (is_summed<Variable>)
      put(at<Variable>(arguments).gradient.data, 0,
          Group::backend::all_reduce(group, total, combining<reducer::sum>{{}}, 0.0));
  }

  //! The rule's summary, as a tuple of sources.
  template <class F, int... Items>
  LOSSFOLD_DEVICE auto summarize([[maybe_unused]] const F& f,
                                 [[maybe_unused]] const typename Types::reducer& reducer,
                                 indices<Items...> /*summary*/) const {
    if constexpr (sizeof...(Items) > 0) {
      const auto summary = reduce<typename Types::template summary_pass<void>::evaluator>(
          f, Types::make_rule(reducer), tuple<>{}, [](const auto&... /*found*/) {});
      return tuple_of(static_cast<T>(summary[Items])...);
    } else {
      return tuple<>{};
    }
  }

  template <class Reducer>
  struct combining {
    const Reducer& reducer;

    template <class State>
    LOSSFOLD_DEVICE State operator()(const State& a, const State& b) const {
      return user::combine(reducer, a, b);
    }
  };

  //! One stage. It calls `store(tile, slot, channels)` for each slot; past the end the channels are zeros.
  template <class Evaluator, class F, class Reducer, class Summary, class Store>
  LOSSFOLD_DEVICE auto reduce(const F& f, const Reducer& reducer, const Summary& summary,
                              const Store& store) const {
    using value = typename Evaluator::value_type;
    using state = state_t<Reducer, value>;
    using narrow_state = narrow_state_t<Reducer, value>;
    static_assert(stl::is_trivially_copyable_v<state>,
                  "lossfold: a reducer's state must be trivially copyable");
    const combining<Reducer> combine{reducer};
    const state identity = empty_state<value>(reducer);

    state total = identity;
    share.for_each_tile([&](tile place) {
      Share::for_each_packet([&](auto slots) {
        using range = decltype(slots);
        narrow_state states[range::count];
        LOSSFOLD_UNROLL
        for (int i = 0; i < range::count; ++i) {
          const int slot = range::first + i;
          const auto sources = joined(sources_at(place, slot), summary);
          decltype(Evaluator::evaluate(f, reducer, sources)) found{};
          states[i] = static_cast<narrow_state>(identity);
          if (place.has(slot)) {
            found = Evaluator::evaluate(f, reducer, sources);
            states[i] = element_state(reducer, found.value);
          }
          store(place, slot, found);
        }
        total = combine(total, static_cast<state>(fold<range::count>(states, combine)));
      });
    });
    return answer(reducer, Group::backend::all_reduce(group, total, combine, identity));
  }

  [[nodiscard]] LOSSFOLD_DEVICE auto sources_at(tile place, int slot) const {
    return tuple_of(Share::template read<arrives_as<Is, typename Types::operands, T>>(
        input_of(at<Is>(arguments)), place, slot)...);
  }
};

}  // namespace lossfold::detail
