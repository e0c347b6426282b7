//! The group concept: the threads of a user's kernel that make a call together. A group lasts for one call.
//!
//! Its constants are `threads`, which are `warps` times `lanes`, and `is_block`. It has a type `storage`,
//! and:
//! - `rank()`: this thread's index in the group. `members()`: the mask of the group's threads in this warp.
//! - `from(owner, state)`: the state of the thread of that rank, in every thread.
//! - `from_lane(lane, state)`: the same, from one of the group's threads in this warp.
//! - `finish()`: makes the storage ready for another call.
//!
//! A backend reduces over a group with `all_reduce(group, state, combine, identity)`, which gives the same
//! bits to every thread. Its `scratch_state_bytes` is the largest state for which a block keeps `scratch`.
#pragma once

#include <lossfold/backends.hpp>
#include <lossfold/detail/device/block_reduce.cuh>
#include <lossfold/detail/device/require.cuh>

namespace lossfold::detail {

//! The index by which CUDA divides a block of `x` by `y` by any number of threads into warps.
LOSSFOLD_DEVICE int linear_thread_index(unsigned x, unsigned y) {
  return static_cast<int>(threadIdx.x + x * (threadIdx.y + y * threadIdx.z));
}

//! An aligned group of `Lanes` threads of a warp. It only shuffles, so other groups may diverge from it.
template <class Backend, int Lanes>
class warp_group {
 public:
  static_assert(is_power_of_two(Lanes) && Lanes <= tuning::warp_threads,
                "lossfold: a warp_scope has 1, 2, 4, 8, 16 or 32 threads");
  static_assert(check_backend<Backend>());

  using backend = Backend;
  static constexpr bool is_block = false;
  static constexpr int threads = Lanes;
  static constexpr int lanes = Lanes;
  static constexpr int warps = 1;

  struct storage {};

  LOSSFOLD_DEVICE explicit warp_group(storage* /*unused*/) {
    LOSSFOLD_REQUIRE(static_cast<unsigned>(thread_ | (Lanes - 1)) < blockDim.x * blockDim.y * blockDim.z,
                     "the block ends in the middle of this warp_scope");
  }

  [[nodiscard]] LOSSFOLD_DEVICE int rank() const { return thread_ & (Lanes - 1); }
  [[nodiscard]] LOSSFOLD_DEVICE unsigned members() const { return member_mask(Lanes, thread_); }

  template <class State>
  [[nodiscard]] LOSSFOLD_DEVICE State from(int owner, const State& state) const {
    return move_words(state, [&](unsigned word) { return __shfl_sync(members(), word, owner, Lanes); });
  }

  template <class State>
  [[nodiscard]] LOSSFOLD_DEVICE State from_lane(int lane, const State& state) const {
    return from(lane, state);
  }

  static LOSSFOLD_DEVICE void finish() {}

 private:
  int thread_ = linear_thread_index(blockDim.x, blockDim.y);
};

//! A whole block of `X` by `Y` by `Z` threads.
//!
//! Its warps exchange states through shared memory, with one barrier between the writes and the reads. So a
//! buffer may be written again after the *next* exchange's barrier, and no two exchanges in a row use the
//! same one. That must hold from one call to the next too, so a call's first exchange has a buffer of its
//! own.
template <class Backend, int X, int Y, int Z>
class block_group {
 public:
  using backend = Backend;
  static constexpr bool is_block = true;
  static constexpr int x = X;
  static constexpr int y = Y;
  static constexpr int z = Z;
  static constexpr int threads = X * Y * Z;
  static constexpr int lanes = tuning::warp_threads;
  static constexpr int warps = threads / lanes;

  static_assert(X > 0 && Y > 0 && Z > 0 && threads % lanes == 0 && threads <= tuning::most_block_threads,
                "lossfold: a block_scope has a multiple of 32 threads, and at most 1024");
  static_assert(check_backend<Backend>());

  class storage {
    friend block_group;
    static constexpr int scratch_bytes = Backend::scratch_state_bytes * (warps + 2);

    unsigned buffers_[3][tuning::exchanged_words][warps];
    alignas(tuning::packet_bytes) unsigned char scratch_[scratch_bytes > 0 ? scratch_bytes : 1];
  };

  LOSSFOLD_DEVICE explicit block_group(storage* shared) : storage_(*shared) {
    LOSSFOLD_REQUIRE((blockDim.x == X) & (blockDim.y == Y) & (blockDim.z == Z),
                     "the kernel was launched with another shape of block than that of its block_scope");
    LOSSFOLD_REQUIRE(__isShared(shared) != 0, "a block_scope's storage must be declared __shared__");
  }

  [[nodiscard]] static LOSSFOLD_DEVICE int rank() {
    return Y * Z == 1 ? thread_index() : linear_thread_index(X, Y);
  }
  [[nodiscard]] static LOSSFOLD_DEVICE int lane() { return rank() & (lanes - 1); }
  [[nodiscard]] static LOSSFOLD_DEVICE unsigned members() { return ~0U; }

  template <class State>
  LOSSFOLD_DEVICE State from(int owner, const State& state) {
    if constexpr (warps == 1) {
      return from_lane(owner, state);
    } else {
      return exchange(state, rank() == owner, 0, 0);
    }
  }

  template <class State>
  static LOSSFOLD_DEVICE State from_lane(int source, const State& state) {
    return shuffle_from(state, source);
  }

  //! Takes the state of each warp's first thread. Lane `i` of every warp gets that of warp `i % warps`.
  template <class State>
  LOSSFOLD_DEVICE State of_warps(const State& state) {
    return exchange(state, lane() == 0, static_cast<unsigned>(rank()) / lanes, lane() % warps);
  }

  //! Shared memory for the backend, which must call `from` before it uses this memory again.
  template <class Scratch>
  LOSSFOLD_DEVICE Scratch& scratch() {
    static_assert(sizeof(Scratch) <= storage::scratch_bytes && alignof(Scratch) <= tuning::packet_bytes,
                  "lossfold: in a block_scope, backend::cub reduces states of up to 128 bytes; the default "
                  "backend has no limit");
    return *reinterpret_cast<Scratch*>(storage_.scratch_);
  }

  LOSSFOLD_DEVICE void finish() const {
    if (exchanges_ == 1) __syncthreads();
  }

 private:
  //! Writes `state` to column `to` if this thread `writes`, and returns the state in column `source`.
  template <class State>
  LOSSFOLD_DEVICE State exchange(const State& state, bool writes, int to, int source) {
    constexpr int count = ceil_div(sizeof(State), sizeof(unsigned));
    unsigned words[count] = {};
    memcpy(words, &state, sizeof(State));
    LOSSFOLD_UNROLL
    for (int first = 0; first < count; first += tuning::exchanged_words) {
      auto& buffer = storage_.buffers_[exchanges_ == 0 ? 2 : exchanges_ % 2];
      ++exchanges_;
      LOSSFOLD_UNROLL
      for (int i = 0; i < tuning::exchanged_words; ++i) {
        if (writes && first + i < count) buffer[i][to] = words[first + i];
      }
      __syncthreads();
      LOSSFOLD_UNROLL
      for (int i = 0; i < tuning::exchanged_words; ++i) {
        if (first + i < count) words[first + i] = buffer[i][source];
      }
    }
    State received = state;
    memcpy(static_cast<void*>(&received), words, sizeof(State));
    return received;
  }

  storage& storage_;
  unsigned exchanges_ = 0;
};

}  // namespace lossfold::detail
