//! Asynchronous copies from global to shared memory.
#pragma once

#include <lossfold/config.hpp>

namespace lossfold::detail {

LOSSFOLD_DEVICE unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

//! Copies to shared memory, without waiting where the GPU can. `wait_for_copies` completes a thread's own.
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

LOSSFOLD_DEVICE void wait_for_copies() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

}  // namespace lossfold::detail
