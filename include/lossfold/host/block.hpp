//! The pipeline's stages on the host. Each is a plain loop over a block, which the compiler vectorises.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <lossfold/detail/core/pass.hpp>
#include <lossfold/host/planner.hpp>
#include <lossfold/host/simd.hpp>

LOSSFOLD_BEGIN_FUNCTOR_LOOPS
namespace lossfold::detail {

//! `size` consecutive elements along the vector axis.
template <int Arrays>
struct block_place {
  values<index_t, Arrays> offsets;
  values<index_t, Arrays> strides;
  int size;
};

//! A block of one source, as adjacent `T`s. Copied only if it is not that already.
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
  } else {
    for (int i = 0; i < size; ++i) copy[i] = convert<T>(source[offset + i]);
  }
  return copy;
}

//! Asks for a strip of the next block, so that memory works while the functor does. It may lie past the
//! array.
template <class Source>
LOSSFOLD_IN_LOOP inline void prefetch_strip([[maybe_unused]] Source source, [[maybe_unused]] index_t offset,
                                            [[maybe_unused]] index_t stride) {
  if constexpr (std::is_pointer_v<Source>) {
    if (stride != 1) return;
    const std::uintptr_t strip = reinterpret_cast<std::uintptr_t>(source) + offset * sizeof(*source);
    for (std::size_t byte = 0; byte < host_strip * sizeof(*source); byte += host_cache_line)
      prefetch(strip + byte);
  }
}

//! The functor's results for a block, one array for each channel.
template <class Sink>
struct block_results {
  using element = typename Sink::element;

  decltype(element::value) value[host_block];
  typename Sink::compute_type derivatives[Sink::derivative_count + 1][host_block];

  template <int... Ds>
  void set(int i, const element& item, indices<Ds...> /*derivatives*/) {
    value[i] = item.value;
    ((derivatives[Ds][i] = item.derivatives[Ds]), ...);
  }

  template <int... Ds>
  [[nodiscard]] element get(int i, indices<Ds...> /*derivatives*/) const {
    if constexpr (sizeof...(Ds) == 0) {
      return {value[i]};
    } else {
      return {value[i], {{derivatives[Ds][i]...}}};
    }
  }

  void set(int i, const element& item) { set(i, item, make_indices<Sink::derivative_count>{}); }
  element operator[](int i) const { return get(i, make_indices<Sink::derivative_count>{}); }
};

template <class Pass, int... Sources>
LOSSFOLD_IN_LOOP inline void evaluate_block(const Pass& pass, const block_place<Pass::array_count>& place,
                                            block_results<typename Pass::sink_type>& results,
                                            indices<Sources...> /*sources*/) {
  constexpr int first = Pass::sink_type::channel_count;
  tuple<values<typename Pass::template item<Sources>, host_block>...> copies;
  const auto inputs =
      tuple_of(load_block(pass.template source<Sources>(), place.offsets[first + Sources],
                          place.strides[first + Sources], place.size, at<Sources>(copies).items)...);
  const int size = std::min(place.size, host_block);  // GCC cannot tell that it is no more, and warns.
  for (int begin = 0; begin < size; begin += host_strip) {
    (prefetch_strip(pass.template source<Sources>(), place.offsets[first + Sources] + host_block + begin,
                    place.strides[first + Sources]),
     ...);
    const int end = std::min(begin + host_strip, size);
    LOSSFOLD_FUNCTOR_LOOP
    for (int i = begin; i < end; ++i) results.set(i, pass(at<Sources>(inputs)[i]...));
  }
}

template <int Channel = 0, class Sink, int Arrays>
LOSSFOLD_IN_LOOP inline void store_block(const Sink& sink, const block_place<Arrays>& place,
                                         const block_results<Sink>& results) {
  if (sink.template stores<Channel>()) {
    const auto destination = sink.template destination<Channel>();
    const index_t offset = place.offsets[Channel];
    const index_t stride = place.strides[Channel];
    // The compiler makes a second, vectorised loop for stride 1.
    for (int i = 0; i < place.size; ++i)
      put(destination, offset + i * stride, sink.template lone<Channel>(results[i]));
  }
  if constexpr (Channel + 1 < Sink::channel_count) store_block<Channel + 1>(sink, place, results);
}

//! Halves `count` states by combining pairs until at most `most` are left; returns how many that is.
template <class State, class Sink>
LOSSFOLD_IN_LOOP inline int fold_in_place(const Sink& sink, State* states, int count, int most) {
  while (count > most) {
    const int half = count / 2;
    count -= half;
    LOSSFOLD_INDEPENDENT_ITERATIONS
    for (int i = 0; i < half; ++i) states[i] = sink(states[i], states[count + i]);
  }
  return count;
}

//! Lifts a whole block, and combines each `sizeof...(Parts)` of its states before they reach memory.
template <class Sink, int... Parts>
LOSSFOLD_IN_LOOP inline int lift_in_parts(const Sink& sink, const block_results<Sink>& results,
                                          typename Sink::narrow_state* states, indices<Parts...> /*parts*/) {
  constexpr int count = host_block / sizeof...(Parts);
  for (int i = 0; i < count; ++i) {
    const typename Sink::narrow_state parts[] = {sink.lift(results[i + Parts * count])...};
    states[i] = fold<sizeof...(Parts)>(parts, sink);
  }
  return count;
}

//! Adds a block to `lanes` independent accumulators. With fewer lanes than elements, it is folded to fit.
template <class Sink>
LOSSFOLD_IN_LOOP inline void accumulate_block(const Sink& sink, const block_results<Sink>& results, int size,
                                              typename Sink::state* accumulators, int lanes) {
  typename Sink::narrow_state states[host_block];
  // Wider states cost more to combine than to move, and would be slow to compile.
  constexpr int parts = sizeof(states[0]) <= 8 ? 8 : 1;
  if (parts > 1 && size == host_block && lanes <= host_block / parts) {
    size = lift_in_parts(sink, results, states, make_indices<parts>{});
  } else {
    for (int i = 0; i < size; ++i) states[i] = sink.lift(results[i]);
  }
  size = fold_in_place(sink, states, size, lanes);
  for (int i = 0; i < size; ++i) accumulators[i] = sink(accumulators[i], sink.widen(states[i]));
}

}  // namespace lossfold::detail
LOSSFOLD_END_FUNCTOR_LOOPS
