//! One CUDA block on the CPU, with a thread for each of its threads. Include it before `scopes.cuh`.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <condition_variable>
#include <cstring>
#include <exception>
#include <functional>
#include <mutex>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace lossfold::test {

class simulated_barrier {
 public:
  void wait(unsigned count) {
    std::unique_lock lock(mutex_);
    const unsigned round = round_;
    if (++arrived_ == count) {
      arrived_ = 0;
      ++round_;
      released_.notify_all();
    }
    released_.wait(lock, [&] { return round_ != round || is_broken_; });
  }

  //! Lets every thread pass from now on, since one has trapped and will not come.
  void abandon() {
    const std::scoped_lock lock(mutex_);
    is_broken_ = true;
    released_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable released_;
  unsigned arrived_ = 0;
  unsigned round_ = 0;
  bool is_broken_ = false;
};

struct simulated_block {
  const void* shared;  //!< Its one `__shared__` object.
  unsigned threads;
  simulated_barrier whole{};
  std::vector<simulated_barrier> of_lanes{threads};  //!< At the first thread of each group that shuffles.
  std::vector<std::array<unsigned long long, 2>> offers{threads};
};

inline thread_local simulated_block* this_block = nullptr;
inline thread_local unsigned this_thread = 0;
inline thread_local unsigned shuffles = 0;
inline thread_local std::string printed;

//! Reading a lane that is not in `members` gives junk, as on a GPU.
template <class T>
T shuffle(unsigned members, T value, unsigned lane) {
  const unsigned warp_start = this_thread / 32 * 32;
  const unsigned side = shuffles++ % 2;
  std::memcpy(&this_block->offers[this_thread][side], &value, sizeof(T));
  this_block->of_lanes[warp_start + __builtin_ctz(members)].wait(__builtin_popcount(members));
  const unsigned long long junk = 0x7EEEEEEE7EEEEEEE;
  std::memcpy(&value, (members >> lane & 1U) != 0 ? &this_block->offers[warp_start + lane][side] : &junk,
              sizeof(T));
  return value;
}

}  // namespace lossfold::test

// NOLINTBEGIN(*-reserved-identifier, *-identifier-naming, cert-dcl*): these are CUDA's names.
inline thread_local uint3 threadIdx;
inline thread_local dim3 blockDim;

inline void __syncthreads() { lossfold::test::this_block->whole.wait(lossfold::test::this_block->threads); }
inline unsigned __isShared(const void* address) {
  return address == lossfold::test::this_block->shared ? 1 : 0;
}
inline void __syncwarp(unsigned members) { lossfold::test::shuffle(members, 0, 0); }
[[noreturn]] inline void __trap() { throw std::invalid_argument(lossfold::test::printed); }

template <class T>
T __shfl_sync(unsigned members, T value, int source, int width = 32) {
  return lossfold::test::shuffle(members, value,
                                 lossfold::test::this_thread % 32 / width * width + source % width);
}

template <class T>
T __shfl_down_sync(unsigned members, T value, int offset) {
  const unsigned lane = lossfold::test::this_thread % 32;
  return lossfold::test::shuffle(members, value, lane + offset < 32 ? lane + offset : lane);
}

template <class T>
T __shfl_xor_sync(unsigned members, T value, int bits) {
  return lossfold::test::shuffle(members, value, (lossfold::test::this_thread % 32) ^ bits);
}

unsigned __shfl_up_sync(unsigned members, unsigned value, int offset);  // No scope calls it.
// NOLINTEND(*-reserved-identifier, *-identifier-naming, cert-dcl*)

namespace lossfold::detail {

//! Hides the C library's, so that a trap can carry its message.
inline void printf(const char* text) { test::printed = text; }

}  // namespace lossfold::detail

namespace lossfold::test {

//! Runs `kernel()` in each thread. A trap becomes `std::invalid_argument`.
inline void simulate_block(dim3 shape, const void* shared, const std::function<void()>& kernel) {
  simulated_block block{shared, shape.x * shape.y * shape.z};
  std::vector<std::exception_ptr> traps(block.threads);
  std::vector<std::thread> threads;
  threads.reserve(block.threads);
  for (unsigned i = 0; i < block.threads; ++i) {
    threads.emplace_back([&, i] {
      this_block = &block;
      this_thread = i;
      threadIdx = {i % shape.x, i / shape.x % shape.y, i / shape.x / shape.y};
      blockDim = shape;
      try {
        kernel();
      } catch (const std::invalid_argument&) {
        traps[i] = std::current_exception();
        block.whole.abandon();
        for (simulated_barrier& barrier : block.of_lanes) barrier.abandon();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (const std::exception_ptr& trap : traps) {
    if (trap) std::rethrow_exception(trap);
  }
}

}  // namespace lossfold::test
