//! How a warp, and a block, combine their threads' states by shuffles and shared memory.
#pragma once

#include <lossfold/config.hpp>
#include <lossfold/detail/device/tuning.hpp>

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 750
#error \
    "lossfold: this GPU architecture is too old; set CMAKE_CUDA_ARCHITECTURES, or -arch, to native or to 75 or later"
#endif

namespace lossfold {
namespace detail {

//! `state` with `move` applied to each of its words.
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

//! The state of the thread `offset` lanes up. The threads of `members` must all call it.
template <class State>
LOSSFOLD_DEVICE State shuffle_down(const State& state, int offset, unsigned members = ~0U) {
  return move_words(state, [&](unsigned word) { return __shfl_down_sync(members, word, offset); });
}

//! The state of the thread `offset` lanes down, or else its own. The whole warp must call it.
template <class State>
LOSSFOLD_DEVICE State shuffle_up(const State& state, int offset) {
  return move_words(state, [&](unsigned word) { return __shfl_up_sync(~0U, word, offset); });
}

//! The state of `lane`. The whole warp must call it.
template <class State>
LOSSFOLD_DEVICE State shuffle_from(const State& state, int lane) {
  return move_words(state, [&](unsigned word) { return __shfl_sync(~0U, word, lane); });
}

//! Combines each aligned group of `lanes` threads, a power of two within a warp, into its first thread. The
//! threads of `members`, which holds whole groups, must all call it.
template <class State, class Combine>
LOSSFOLD_DEVICE State reduce_in_warp(State state, int lanes, const Combine& combine, unsigned members = ~0U) {
  LOSSFOLD_UNROLL
  for (int offset = tuning::warp_threads / 2; offset > 0; offset /= 2) {
    if (offset < lanes) state = combine(state, shuffle_down(state, offset, members));
  }
  return state;
}

//! Shared memory for `Count` states, which need no default constructor.
template <class State, int Count>
struct shared_states {
  alignas(State) unsigned char bytes[sizeof(State) * Count];

  LOSSFOLD_DEVICE State& operator[](int i) { return reinterpret_cast<State*>(bytes)[i]; }
};

//! The block's dynamic shared memory.
LOSSFOLD_DEVICE void* staging_memory() {
  // Off a cache line, each copy would take twice the cycles.
  extern __shared__ __align__(tuning::cache_line_bytes) uint4 staging[];
  return staging;
}

}  // namespace detail

//! A backend's `reduce` is called by the whole block and returns the result in thread 0. The block must
//! synchronize before it calls `reduce` again.
namespace backend {

//! Shuffles within each warp; the warps meet in shared memory, and the first warp shuffles again.
struct shared_memory {
  template <int Threads, class State, class Combine>
  static LOSSFOLD_DEVICE State reduce(State state, const Combine& combine) {
    constexpr int lanes = detail::tuning::warp_threads;
    constexpr int warps = Threads / lanes;
    __shared__ detail::shared_states<State, warps> warp_states;
    const int thread = static_cast<int>(threadIdx.x);

    state = detail::reduce_in_warp(state, lanes, combine);
    if (thread % lanes == 0) warp_states[thread / lanes] = state;
    __syncthreads();
    return thread < lanes ? detail::reduce_in_warp(warp_states[thread % warps], warps, combine) : state;
  }
};

}  // namespace backend

}  // namespace lossfold
