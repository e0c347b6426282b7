//! Asynchronous copies from global to shared memory.
#pragma once

#include <lossfold/detail/device/tuning.hpp>

namespace lossfold::detail {

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
inline constexpr bool copies_asynchronously = true;
#else
inline constexpr bool copies_asynchronously = false;
#endif

LOSSFOLD_DEVICE unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

//! Copies with `cp.async` from sm_80 on, if `T` has at least 4 bytes, and else synchronously.
template <class T>
LOSSFOLD_DEVICE void start_copy(T* shared, const T* global) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  const auto address = shared_address(shared);
  if constexpr (sizeof(T) == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(global) : "memory");
  } else if constexpr (sizeof(T) >= 4) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(address), "l"(global), "n"(sizeof(T))
                 : "memory");
  } else
#endif
  {
    *shared = *global;
  }
}

//! Copies `*global(i)` to `*shared(i)` for each `i` below `count`, with several loads in flight. It is for
//! code before sm_80, where a loop of `start_copy` would wait for each load before it issued the next.
template <class Shared, class Global>
LOSSFOLD_DEVICE void copy_in_batches(int count, const Shared& shared, const Global& global) {
#pragma unroll 1
  for (int first = 0; first < count; first += tuning::copy_batch) {
    stl::remove_pointer_t<decltype(shared(0))> items[tuning::copy_batch] = {};
    LOSSFOLD_UNROLL
    for (int i = 0; i < tuning::copy_batch; ++i) {
      if (first + i < count) items[i] = *global(first + i);
    }
    LOSSFOLD_UNROLL
    for (int i = 0; i < tuning::copy_batch; ++i) {
      if (first + i < count) *shared(first + i) = items[i];
    }
  }
}

//! Waits for this thread's own `start_copy` calls. It does not synchronize with other threads.
LOSSFOLD_DEVICE void wait_for_copies() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

//! Closes a group of this thread's copies, and waits until only the last `Pending` groups may be unfinished.
template <int Pending>
LOSSFOLD_DEVICE void commit_copies() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group; cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
}

}  // namespace lossfold::detail
