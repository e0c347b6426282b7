//! The pass and the sink: the types through which every kernel and host loop sees a call.
//!
//! A pass visits each element once. It reads its sources, which are arrays or numbers, and writes its
//! channels: channel 0 is the value and the others are derivatives. Channels and then sources are numbered
//! together as the pass's arrays, and each has a `port` (port.hpp). An executor does this with each element:
//!
//! - read `pass.source<I>()` for each source, and convert it to `item<I>`;
//! - call `pass(items...)`, which returns the `channels` of the element;
//! - write `sink.lone<C>(element)` to `sink.destination<C>()` for each channel for which `sink.stores<C>()`;
//! - accumulate the other channels with the sink, and finish them.
#pragma once

#include <lossfold/detail/core/accumulating.hpp>
#include <lossfold/detail/core/accumulation.hpp>
#include <lossfold/detail/core/element.hpp>
#include <lossfold/detail/core/iterators.hpp>
#include <lossfold/detail/core/port.hpp>

namespace lossfold::detail {

//! One item for each channel: the results of one element, or the state of their reduction.
template <class Value, class Derivative, int Derivatives>
struct channels {
  Value value;
  values<Derivative, Derivatives> derivatives;
};

template <class Value, class Derivative>
struct channels<Value, Derivative, 0> {
  Value value;
};

//! Writes an answer to a destination, converted to its element type.
template <class T, class Answer>
LOSSFOLD_HD void put(T* destination, index_t offset, const Answer& answer) {
  destination[offset] = convert<T>(answer);
}

template <class T, class Item, int N>
LOSSFOLD_HD void put(const planes<T>& destination, index_t offset, const values<Item, N>& answer) {
  LOSSFOLD_UNROLL
  for (int i = 0; i < N; ++i) put(destination.data, offset + i * destination.pitch, answer[i]);
}

//! The sink of a pass: how its channels are reduced, and where they are written. The value goes through
//! `Reducer`, and derivatives are summed. It has no functor, so losses share the finalizing kernels.
//!
//! `Backend` is the GPU's block reduction, `Value` the evaluator's `value_type` and `Compute` the compute
//! type. `Destinations` is a `type_list` with a pointer or `planes` type for each channel. To reduce, use:
//! - `identity()`: the `state` of no elements.
//! - `lift(element)`: the `narrow_state` of one element. Only a few dozen should be combined in that type.
//! - `widen(narrow)`: a `narrow_state` as a `state`, in which sums are doubles.
//! - `sink(a, b)`: two states of one type, combined.
//! - `finish(role, state, offsets)`, `finish_totals(state)`: write the channels that have that role.
template <class Backend, class Reducer, class Value, class Compute, class Destinations>
struct sink {
  static constexpr int channel_count = Destinations::size;
  static constexpr int derivative_count = channel_count - 1;

  using backend_type = Backend;
  using reducer_type = Reducer;
  using destination_types = Destinations;
  using compute_type = Compute;
  using value_sink =
      sink<Backend, Reducer, Value, Compute, type_list<typename Destinations::template item<0>>>;
  using element = channels<Value, Compute, derivative_count>;
  using narrow_state = channels<narrow_state_t<Reducer, Value>, Compute, derivative_count>;
  using state = channels<state_t<Reducer, Value>, double, derivative_count>;
  static_assert(stl::is_trivially_copyable_v<state>,
                "lossfold: a reducer's state must be trivially copyable");

  const Reducer& reducer;
  const port* ports;

  template <int Channel>
  [[nodiscard]] LOSSFOLD_HD auto destination() const {
    return typed<typename Destinations::template item<Channel>>(ports[Channel]);
  }

  template <class State = state>
  LOSSFOLD_HD State identity() const {
    State empty{};
    empty.value = static_cast<decltype(empty.value)>(empty_state<Value>(reducer));
    return empty;
  }

  LOSSFOLD_HD narrow_state lift(const element& item) const {
    narrow_state lifted{};
    lifted.value = element_state(reducer, item.value);
    if constexpr (derivative_count > 0) lifted.derivatives = item.derivatives;
    return lifted;
  }

  template <class State>
  LOSSFOLD_HD state widen(const State& narrow) const {
    state wide{};
    wide.value = static_cast<decltype(wide.value)>(narrow.value);
    if constexpr (derivative_count > 0) {
      wide.derivatives = static_cast<decltype(wide.derivatives)>(narrow.derivatives);
    }
    return wide;
  }

  template <class State>
  LOSSFOLD_HD State operator()(State a, const State& b) const {
    a.value = user::combine(reducer, a.value, b.value);
    if constexpr (derivative_count > 0) a.derivatives = a.derivatives + b.derivatives;
    return a;
  }

  //! What `Channel` stores for an element if it is not reduced.
  template <int Channel>
  LOSSFOLD_HD auto lone(const element& item) const {
    if constexpr (Channel == 0) {
      return lone_answer(reducer, item.value);
    } else {
      return item.derivatives[Channel - 1];
    }
  }

  template <int Channel = 0, class Offsets>
  LOSSFOLD_HD void finish(role wanted, const state& reduced, const Offsets& offsets) const {
    if (ports[Channel].part == wanted) {
      if constexpr (Channel == 0) {
        put(destination<0>(), offsets[0], answer(reducer, reduced.value));
      } else {
        put(destination<Channel>(), offsets[Channel], reduced.derivatives[Channel - 1]);
      }
    }
    if constexpr (Channel + 1 < channel_count) finish<Channel + 1>(wanted, reduced, offsets);
  }

  LOSSFOLD_HD void finish_totals(const state& reduced) const {
    finish(role::total, reduced, values<index_t, channel_count>{});
  }

  template <int Channel>
  LOSSFOLD_HD bool stores() const {
    return (Channel > 0 || !stl::is_same_v<Reducer, discard>) && ports[Channel].part == role::store;
  }

  LOSSFOLD_HD bool has(role wanted) const {
    bool found = false;
    LOSSFOLD_UNROLL
    for (int channel = 0; channel < channel_count; ++channel) found = found || ports[channel].part == wanted;
    return found;
  }
};

//! The type in which source `I` reaches an evaluator: that of operand `I`, or `T` after the operands.
template <int I, class Operands, class T>
using arrives_as =
    stl::conditional_t<(I < Operands::size), item_at_t<(I < Operands::size ? I : 0), Operands>, T>;

//! `Evaluator` (evaluators.hpp) computes an element's channels from one value of each source. `Sources` is a
//! `type_list` with a pointer, `iterated` or number type for each. A pass only refers to the functor, the
//! reducer and the ports, so that in a kernel they stay in the kernel's parameters.
template <class Evaluator, class Sources, class Sink>
struct pass {
  using evaluator = Evaluator;
  using functor_type = typename Evaluator::functor_type;
  using reducer_type = typename Sink::reducer_type;
  using source_types = Sources;
  using source_indices = make_indices<Sources::size>;
  using sink_type = Sink;
  using compute_type = typename Sink::compute_type;
  using loss_indices = loss_operands<functor_type, Evaluator::operands::size>;
  template <int I>
  using item = arrives_as<I, typename Evaluator::operands, compute_type>;
  static constexpr int source_count = Sources::size;
  static constexpr int array_count = Sink::channel_count + source_count;

  const functor_type& f;
  Sink sink;

  template <int I>
  [[nodiscard]] LOSSFOLD_HD auto source() const {
    return source<I>(sink.ports);
  }

  //! The same, from a copy of the ports in which some point elsewhere.
  template <int I>
  [[nodiscard]] LOSSFOLD_HD auto source([[maybe_unused]] const port* ports) const {
    using type = typename Sources::template item<I>;
    if constexpr (is_iterated<type>) {
      return type{&at<I>(f.how.iterators), 0};
    } else {
      return typed<type>(ports[Sink::channel_count + I]);
    }
  }

  //! Evaluates one element, given an `item` of each source.
  template <class... Items>
  LOSSFOLD_HD typename Sink::element operator()(Items... sources) const {
    return Evaluator::evaluate(f, sink.reducer, tuple_of(sources...));
  }
};

}  // namespace lossfold::detail
