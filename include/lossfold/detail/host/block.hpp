//! Runs a pass on one block of elements on the CPU: load, evaluate, store and accumulate. Each step is a
//! plain loop over the block, which the compiler vectorizes. Each feature's host.hpp places the blocks.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <lossfold/detail/host/dropping.hpp>
#include <lossfold/detail/host/packing.hpp>
#include <lossfold/detail/host/struct_of_arrays.hpp>
#include <lossfold/detail/host/transpose.hpp>

LOSSFOLD_BEGIN_FUNCTOR_LOOPS
namespace lossfold::detail {

//! Where a block of `size` elements lies in each of a pass's arrays.
template <int Arrays>
struct block_place {
  const port* ports;
  values<index_t, Arrays> offsets;
  values<index_t, Arrays> strides;
  values<index_t, Arrays> ahead;  //!< Added to `offsets`, gives the block to prefetch.
  int size;
};

template <int Channel, class Sink, int Arrays>
LOSSFOLD_IN_LOOP inline auto destination_of(const block_place<Arrays>& place) {
  return typed<typename Sink::destination_types::template item<Channel>>(place.ports[Channel]);
}

//! Returns one source's block as contiguous `T`s: in place if possible, and otherwise in `copy`.
template <class T, class Source>
LOSSFOLD_IN_LOOP inline const T* load_block(Source source, [[maybe_unused]] index_t offset,
                                            [[maybe_unused]] index_t stride, int size, T* copy) {
  if constexpr (!std::is_pointer_v<Source>) {
    std::fill_n(copy, size, source);
  } else if (stride == 0) {
    std::fill_n(copy, size, convert<T>(source[offset]));
  } else if (stride != 1) {
    for (int i = 0; i < size; ++i) copy[i] = convert<T>(source[offset + i * stride]);
  } else if constexpr (std::is_same_v<Source, const T*>) {
    return source + offset;
  } else if constexpr (std::is_same_v<Source, const bool*>) {
    const auto* const bytes = reinterpret_cast<const unsigned char*>(source);  // GCC has no vector of bools.
    for (int i = 0; i < size; ++i) copy[i] = static_cast<T>(bytes[offset + i]);
  } else {
    for (int i = 0; i < size; ++i) copy[i] = convert<T>(source[offset + i]);
  }
  return copy;
}

template <class T, class Iterator>
LOSSFOLD_IN_LOOP inline const T* load_block(iterated<Iterator> source, index_t offset, index_t stride,
                                            int size, T* copy) {
  for (int i = 0; i < size; ++i) copy[i] = convert<T>(source[offset + i * stride]);
  return copy;
}

//! Writes `item_at(0)` to `item_at(size - 1)`. The compiler adds a vectorized loop for stride 1.
template <class Destination, class ItemAt>
LOSSFOLD_IN_LOOP inline void store_block(Destination destination, index_t offset, index_t stride, int size,
                                         const ItemAt& item_at) {
  for (int i = 0; i < size; ++i) put(destination, offset + i * stride, item_at(i));
}

//! Prefetches a strip of a later block, so that memory is busy while the functor runs. The strip may lie past
//! the array's end, which is harmless.
template <class Data, int Arrays>
LOSSFOLD_IN_LOOP inline void prefetch_strip([[maybe_unused]] Data data,
                                            [[maybe_unused]] const block_place<Arrays>& place,
                                            [[maybe_unused]] int array, [[maybe_unused]] int begin) {
  if constexpr (std::is_pointer_v<Data>) {
    if (place.strides[array] != 1) return;
    const index_t offset = place.offsets[array] + place.ahead[array] + begin;
    const std::uintptr_t strip = reinterpret_cast<std::uintptr_t>(data) + offset * sizeof(*data);
    for (std::size_t byte = 0; byte < host_strip * sizeof(*data); byte += host_cache_line)
      prefetch(strip + byte);
  }
}

template <int Channel = 0, class Sink, int Arrays>
LOSSFOLD_IN_LOOP inline void prefetch_destinations(const Sink& sink, const block_place<Arrays>& place,
                                                   int begin) {
  if (sink.template stores<Channel>())
    prefetch_strip(destination_of<Channel, Sink>(place), place, Channel, begin);
  if constexpr (Channel + 1 < Sink::channel_count) prefetch_destinations<Channel + 1>(sink, place, begin);
}

template <class T>
using block_of = struct_of_arrays<T, host_block>;

//! Loads a block of each source, and evaluates the pass on them. If adaptors drop elements, the kept ones are
//! packed together first: see dropping.hpp.
template <class Pass, class = typename Pass::source_indices>
class block_evaluator;

template <class Pass, int... Sources>
class block_evaluator<Pass, indices<Sources...>> {
  using evaluator = typename Pass::evaluator;
  using element = typename Pass::sink_type::element;
  using place_type = block_place<Pass::array_count>;
  using inputs_type = tuple<const typename Pass::template item<Sources>*...>;
  using copies_type = tuple<values<typename Pass::template item<Sources>, host_block>...>;
  static constexpr bool packs = drops_elements<typename Pass::functor_type> && !only_weighs<evaluator>;
  static constexpr int first_source = Pass::sink_type::channel_count;

 public:
  explicit block_evaluator(const Pass& pass) : pass_(pass), f_(functor_of(pass)) {}

  void operator()(const place_type& place, block_of<element>& results) const {
    run_vectorized([&](block_of<element>& written) LOSSFOLD_IN_LOOP { run(place, written); }, results);
  }

 private:
  LOSSFOLD_IN_LOOP void run(const place_type& place, block_of<element>& results) const {
    copies_type copies;
    inputs_type inputs{
        {load_block(source<Sources>(place), place.offsets[first_source + Sources],
                    place.strides[first_source + Sources], place.size, at<Sources>(copies).items)}...};
    const int size = std::min(place.size, host_block);  // Only to silence a false warning of GCC's.
    if constexpr (packs) {
      const block_subset kept(
          size, [&](int i) LOSSFOLD_IN_LOOP { return keeps(tuple_of(at<Sources>(inputs)[i]...)); });
      if (!kept.is_whole()) pack(kept, place, inputs, copies);
      block_of<element> packed;
      evaluate(place, inputs, kept.count(), kept.is_whole() ? results : packed);
      if (!kept.is_whole()) unpack(kept, packed, results);
    } else {
      evaluate(place, inputs, size, results);
    }
  }

  static decltype(auto) functor_of(const Pass& pass) {
    if constexpr (only_weighs<evaluator>) {
      return without_tests(with_innermost(pass.f, unit_loss{}));
    } else if constexpr (packs) {
      return without_tests(pass.f);
    } else {
      return (pass.f);
    }
  }

  template <int I>
  LOSSFOLD_IN_LOOP auto source(const place_type& place) const {
    return pass_.template source<I>(place.ports);
  }

  template <class Items>
  LOSSFOLD_IN_LOOP bool keeps(const Items& sources) const {
    return is_kept<typename Pass::compute_type, evaluator::operands::size>(pass_.f, sources);
  }

  //! Moves the kept elements of `inputs` to the start of `copies`, and points `inputs` there.
  LOSSFOLD_IN_LOOP static void pack(const block_subset& kept, const place_type& place, inputs_type& inputs,
                                    copies_type& copies) {
    if (place.size % packing_group != 0)
      (pad_to_groups(at<Sources>(copies).items, at<Sources>(inputs), place.size), ...);
    // No packing is needed for a mask, which is not read again, or for a source of stride 0.
    const bool moves[] = {(!is_mask<typename Pass::functor_type, evaluator::operands::size>(Sources) &&
                           place.strides[first_source + Sources] != 0)...};
    const inputs_type from = inputs;
    kept.for_each_group(
        [&](index_t first, index_t packed_first, const packing_pattern& pattern) LOSSFOLD_IN_LOOP {
          ((moves[Sources]
                ? pack_group(at<Sources>(copies).items + packed_first, at<Sources>(from) + first, pattern)
                : void()),
           ...);
        });
    inputs = {{moves[Sources] ? at<Sources>(copies).items : at<Sources>(from)}...};
  }

  //! Moves each result back to its element's place. A dropped element's results are all zero.
  LOSSFOLD_IN_LOOP static void unpack(const block_subset& kept, const block_of<element>& packed,
                                      block_of<element>& results) {
    kept.for_each_group([&](index_t first, index_t packed_first, const packing_pattern& pattern)
                            LOSSFOLD_IN_LOOP {
                              results.zip(packed, [&](auto* to, const auto* from) LOSSFOLD_IN_LOOP {
                                permute_group<true>(to + first, from + packed_first, pattern.ranks);
                              });
                            });
  }

  //! Evaluates the first `count` inputs, with the loss's `usual_form` if that covers them all.
  LOSSFOLD_IN_LOOP void evaluate(const place_type& place, const inputs_type inputs, int count,
                                 block_of<element>& results) const {
    using usual = typename usual_form<innermost_t<decltype(f_)>>::type;
    if constexpr (!std::is_void_v<usual>) {
      int covered = 0;
      for (int i = 0; i < count; ++i) covered += int{usual::covers(tuple_of(at<Sources>(inputs)[i]...))};
      if (covered == count) return evaluate_with(with_innermost(f_, usual{}), place, inputs, count, results);
    }
    evaluate_with(f_, place, inputs, count, results);
  }

  template <class F>
  LOSSFOLD_IN_LOOP void evaluate_with(const F& f, const place_type& place, const inputs_type inputs,
                                      int count, block_of<element>& results) const {
    const auto& reducer = pass_.sink.reducer;
    for (int begin = 0; begin < std::min(place.size, host_block); begin += host_strip) {
      ((needs_source<evaluator>(Sources)
            ? prefetch_strip(source<Sources>(place), place, first_source + Sources, begin)
            : void()),
       ...);
      prefetch_destinations(pass_.sink, place, begin);
      const int end = std::min(begin + host_strip, count);
      LOSSFOLD_FUNCTOR_LOOP
      for (int i = begin; i < end; ++i) {
        const auto sources = tuple_of(at<Sources>(inputs)[i]...);
        element found = evaluator::evaluate(f, reducer, sources);
        if constexpr (only_weighs<evaluator>) found.value = lossfold::select(keeps(sources), found.value, 0);
        results.set(i, found);
      }
    }
  }

  const Pass& pass_;
  decltype(functor_of(std::declval<Pass>())) f_;
};

//! Refers to a `block_evaluator`, without the functor's type. The loops around it are then compiled once for
//! all the losses that have the same sink.
template <class Sink, int Arrays>
class any_block_evaluator {
 public:
  using place_type = block_place<Arrays>;
  using results_type = block_of<typename Sink::element>;

  template <class Pass>
  explicit any_block_evaluator(const block_evaluator<Pass>& evaluator)
      : evaluator_(&evaluator), run_(run<block_evaluator<Pass>>) {}

  LOSSFOLD_IN_LOOP void operator()(const place_type& place, results_type& results) const {
    run_(evaluator_, place, results);
  }

 private:
  template <class Evaluator>
  static void run(const void* evaluator, const place_type& place, results_type& results) {
    (*static_cast<const Evaluator*>(evaluator))(place, results);
  }

  const void* evaluator_;
  void (*run_)(const void*, const place_type&, results_type&);
};

//! Writes the channels of a block that are not reduced.
template <int Channel = 0, class Sink, int Arrays>
LOSSFOLD_IN_LOOP inline void store_channels(const Sink& sink, const block_place<Arrays>& place,
                                            const block_of<typename Sink::element>& results) {
  if (sink.template stores<Channel>()) {
    store_block(destination_of<Channel, Sink>(place), place.offsets[Channel], place.strides[Channel],
                place.size, [&](int i) LOSSFOLD_IN_LOOP {
                  if constexpr (Channel == 0) {
                    return lone_answer(sink.reducer, results.value[i]);
                  } else {
                    return results.derivatives.parts[Channel - 1][i];
                  }
                });
  }
  if constexpr (Channel + 1 < Sink::channel_count) store_channels<Channel + 1>(sink, place, results);
}

//! Combines `count` groups of `width` states pairwise, in place, until at most `most` groups are left.
//! Returns how many are left.
template <class States, class Combine>
LOSSFOLD_IN_LOOP inline int fold_in_place(const Combine& combine, States& states, int count, int most,
                                          int width = 1) {
  while (count > most) {
    const int half = count / 2;
    count -= half;
    LOSSFOLD_INDEPENDENT_ITERATIONS
    for (int i = 0; i < half * width; ++i) states.set(i, combine(states[i], states[count * width + i]));
  }
  return count;
}

//! Lifts a full block, and combines its states in groups of `sizeof...(Parts)` while they are still in
//! registers. Returns the number of groups.
template <class Channel, class Items, class State, int... Parts>
LOSSFOLD_IN_LOOP inline int lift_in_parts(const Channel& channel, const Items& items, block_of<State>& states,
                                          indices<Parts...> /*parts*/) {
  constexpr int count = host_block / sizeof...(Parts);
  for (int i = 0; i < count; ++i) {
    const State parts[] = {channel.lift(items[i + Parts * count])...};
    states.set(i, fold<sizeof...(Parts)>(parts, channel));
  }
  return count;
}

//! Whether a block can be skipped, since it would leave the reduction's answer as it is.
template <class Items, class States>
LOSSFOLD_IN_LOOP inline bool changes_nothing(const Items& /*items*/, int /*size*/,
                                             const States& /*accumulators*/, int /*lanes*/) {
  return false;
}

//! Most blocks hold no new extremum, and finding that out is far cheaper than combining their candidates.
template <class T, int Arity>
LOSSFOLD_IN_LOOP inline bool changes_nothing(const block_of<extremum_candidate<T, Arity>>& items, int size,
                                             const block_of<extremum_candidate<T, Arity>>& accumulators,
                                             int lanes) {
  if (lanes >= size) return false;  // Each lane may then belong to a different output.
  int best = 0;
  for (int i = 1; i < lanes; ++i) best = accumulators.value[i] > accumulators.value[best] ? i : best;
  const extremum_candidate<T, Arity> leader = accumulators[best];
  int beaten = 0;
  for (int i = 0; i < size; ++i) {
    int equal = 0;  // Equal operands tie with the leader, however their value was rounded.
    for (int k = 0; k < Arity; ++k) equal += int{items.operands.parts[k][i] == leader.operands[k]};
    beaten += int{is_less(items.value[i], leader.value)} & int{equal < Arity};
  }
  return leader.copies != 0 && beaten == size;
}

//! How a block's elements go to the accumulators. The block is `groups` groups of `width` elements, which are
//! combined pairwise until at most `most_groups` are left. Each element that is left has an accumulator.
struct block_folding {
  int groups;
  int most_groups;
  int width = 1;
  bool is_transposed = false;  //!< Whether the elements of a group are `groups` apart, and not adjacent.
};

//! Adds one channel of a block to the accumulators.
template <class Channel, class Item, class Wide>
LOSSFOLD_IN_LOOP inline void accumulate_channel(const Channel& channel, const block_of<Item>& given,
                                                const block_folding& folding, block_of<Wide>& accumulators) {
  using narrow = decltype(channel.lift(given[0]));
  const int width = folding.width;
  int groups = folding.groups;
  if (width == 1 && changes_nothing(given, groups, accumulators, folding.most_groups)) return;
  block_of<Item> transposed;
  if (folding.is_transposed) {
    transposed.zip(given, [&](auto* to, const auto* from)
                              LOSSFOLD_IN_LOOP { transpose(from, groups, to, width, width, groups); });
  }
  const block_of<Item>& items = folding.is_transposed ? transposed : given;

  block_of<narrow> states;
  // Larger states gain nothing from staying in registers, and would be slow to compile.
  constexpr int parts = sizeof(narrow) <= 8 ? 8 : 1;
  if (parts > 1 && groups == host_block && folding.most_groups <= host_block / parts) {
    groups = lift_in_parts(channel, items, states, make_indices<parts>{});
  } else {
    for (int i = 0; i < groups * width; ++i) states.set(i, channel.lift(items[i]));
  }
  const int left = fold_in_place(channel, states, groups, folding.most_groups, width) * width;
  for (int i = 0; i < left; ++i) accumulators.set(i, channel(accumulators[i], static_cast<Wide>(states[i])));
}

//! One channel's reducer, as a function that combines two states.
template <class Reducer>
struct channel_reducer {
  const Reducer& reducer;

  template <class Item>
  LOSSFOLD_HD auto lift(const Item& item) const {
    return element_state(reducer, item);
  }

  template <class State>
  LOSSFOLD_HD State operator()(const State& a, const State& b) const {
    return user::combine(reducer, a, b);
  }
};

inline bool is_reduced(const port& channel) {
  return channel.part == role::total || channel.part == role::per_output;
}

//! Adds the channels of a block that this pass reduces to the accumulators.
template <class Sink>
LOSSFOLD_IN_LOOP inline void accumulate_block(const Sink& sink,
                                              const block_of<typename Sink::element>& results,
                                              const block_folding& folding,
                                              block_of<typename Sink::state>& accumulators) {
  if (is_reduced(sink.ports[0])) {
    accumulate_channel(channel_reducer<typename Sink::reducer_type>{sink.reducer}, results.value, folding,
                       accumulators.value);
  }
  if constexpr (Sink::derivative_count > 0) {
    for (int d = 0; d < Sink::derivative_count; ++d) {
      if (!is_reduced(sink.ports[1 + d])) continue;
      accumulate_channel(channel_reducer<reducer::sum>{{}}, results.derivatives.parts[d], folding,
                         accumulators.derivatives.parts[d]);
    }
  }
}

}  // namespace lossfold::detail
LOSSFOLD_END_FUNCTOR_LOOPS
