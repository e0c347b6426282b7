//! Warp and block primitives for states of any size: shuffles, reductions and shared memory.
#pragma once

#include <lossfold/detail/device/tuning.hpp>

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 750
#error \
    "lossfold: this GPU architecture is too old; set CMAKE_CUDA_ARCHITECTURES, or -arch, to native or to 75 or later"
#endif

namespace lossfold {
namespace detail {

LOSSFOLD_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }

LOSSFOLD_HD constexpr bool is_power_of_two(int n) { return n > 0 && (n & (n - 1)) == 0; }

//! Splits `state` into words, replaces each by `move(word)`, and reassembles it.
template <class Word = unsigned, class State, class Move>
LOSSFOLD_DEVICE State move_words(State state, const Move& move) {
  constexpr int count = (sizeof(State) + sizeof(Word) - 1) / sizeof(Word);
  Word words[count] = {};
  memcpy(words, &state, sizeof(State));
  LOSSFOLD_UNROLL
  for (int i = 0; i < count; ++i) words[i] = move(words[i]);
  memcpy(static_cast<void*>(&state), words, sizeof(State));
  return state;
}

// The CUDA shuffles of the same names, for a whole state. Every lane in `members` must take part.

template <class State>
LOSSFOLD_DEVICE State shuffle_down(const State& state, int offset, unsigned members = ~0U) {
  return move_words(state, [&](unsigned word) { return __shfl_down_sync(members, word, offset); });
}

template <class State>
LOSSFOLD_DEVICE State shuffle_up(const State& state, int offset) {
  return move_words(state, [&](unsigned word) { return __shfl_up_sync(~0U, word, offset); });
}

template <class State>
LOSSFOLD_DEVICE State shuffle_from(const State& state, int lane, unsigned members = ~0U) {
  return move_words(state, [&](unsigned word) { return __shfl_sync(members, word, lane); });
}

//! The mask of the aligned group of `lanes` threads, a power of two up to a warp, that `thread` is in.
LOSSFOLD_DEVICE unsigned member_mask(int lanes, int thread) {
  return ~0U >> (tuning::warp_threads - lanes) << (thread & (tuning::warp_threads - lanes));
}

//! Reduces each aligned group of `lanes` threads, a power of two up to a warp, into the group's first thread.
//! `members` is a mask of whole groups, all of whose threads must call it.
template <class State, class Combine>
LOSSFOLD_DEVICE State reduce_in_warp(State state, int lanes, const Combine& combine, unsigned members = ~0U) {
  LOSSFOLD_UNROLL
  for (int offset = tuning::warp_threads / 2; offset > 0; offset /= 2) {
    if (offset < lanes) state = combine(state, shuffle_down(state, offset, members));
  }
  return state;
}

//! What `reduce_in_warp` gives for `Lanes` threads with these states, bit for bit, computed by one thread.
template <int Lanes, int Offset = 1, class State, class Combine>
LOSSFOLD_DEVICE State reduce_as_warp(const State* states, const Combine& combine) {
  if constexpr (Offset == Lanes) {
    return *states;
  } else {
    return combine(reduce_as_warp<Lanes, 2 * Offset>(states, combine),
                   reduce_as_warp<Lanes, 2 * Offset>(states + Offset, combine));
  }
}

template <class T>
using size_is_known = decltype(sizeof(T));

//! Whether the header that defines `Backend` was included. If not, a static_assert says so.
template <class Backend>
LOSSFOLD_HD constexpr bool check_backend() {
  static_assert(compiles<size_is_known, Backend>,
                "lossfold: for backend::cub, include <lossfold/cub_backend.cuh> or <lossfold/lossfold.cuh>");
  return compiles<size_is_known, Backend>;
}

//! The backend's reduction: see the concept in backends.hpp.
template <class Backend, class State, class Combine>
LOSSFOLD_DEVICE State reduce_block(const State& state, [[maybe_unused]] const Combine& combine) {
  if constexpr (check_backend<Backend>()) {
    return Backend::template reduce<tuning::block_threads>(state, combine);
  } else {
    return state;
  }
}

//! Uninitialized storage for `Count` states, as a `__shared__` variable can have no constructor.
template <class State, int Count>
struct shared_states {
  alignas(State) unsigned char bytes[sizeof(State) * Count];

  LOSSFOLD_DEVICE State& operator[](int i) { return reinterpret_cast<State*>(bytes)[i]; }
};

//! The block's dynamic shared memory.
LOSSFOLD_DEVICE void* staging_memory() {
  // Unless it is aligned to a cache line, each copy into it takes twice the cycles.
  extern __shared__ __align__(tuning::cache_line_bytes) uint4 staging[];
  return staging;
}

}  // namespace detail

namespace backend {

//! Each warp reduces by shuffles and stores its result in shared memory. The first warp then reduces those,
//! or if they are small its first thread does, which takes less time than more shuffles.
struct shared_memory {
  template <int Threads, class State, class Combine>
  static LOSSFOLD_DEVICE State reduce(State state, const Combine& combine) {
    constexpr int lanes = detail::tuning::warp_threads;
    constexpr int warps = Threads / lanes;
    __shared__ detail::shared_states<State, warps> warp_states;
    const unsigned thread = threadIdx.x;

    state = detail::reduce_in_warp(state, lanes, combine);
    if (thread % lanes == 0) warp_states[static_cast<int>(thread / lanes)] = state;
    __syncthreads();
    if constexpr (sizeof(State) <= detail::tuning::most_unshuffled_bytes) {
      return thread == 0 ? detail::reduce_as_warp<warps>(&warp_states[0], combine) : state;
    } else {
      if (thread >= lanes) return state;
      return detail::reduce_in_warp(warp_states[static_cast<int>(thread % warps)], warps, combine);
    }
  }

  //! For a scope: see groups.cuh. Every warp takes the second step, which spares a barrier.
  static constexpr int scratch_state_bytes = 0;

  template <class Group, class State, class Combine>
  static LOSSFOLD_DEVICE State all_reduce(Group& group, State state, const Combine& combine,
                                          [[maybe_unused]] const State& identity) {
    state = detail::reduce_in_warp(state, Group::lanes, combine, group.members());
    if constexpr (Group::warps > 1) {
      state = group.of_warps(state);
      if (!detail::is_power_of_two(Group::warps) && group.lane() >= Group::warps) state = identity;
      state = detail::reduce_in_warp(state, Group::warps, combine);
    }
    return group.from_lane(0, state);
  }
};

}  // namespace backend

}  // namespace lossfold
