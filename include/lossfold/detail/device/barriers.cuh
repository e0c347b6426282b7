//! Barriers for part of a block, for a cluster, and for the blocks of a cooperative launch. They are in PTX,
//! as NVRTC lacks the library calls. The cluster functions are empty before sm_90, where no plan uses them.
#pragma once

#include <lossfold/detail/device/copy.cuh>

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
#define LOSSFOLD_FROM_SM_90(...) asm volatile(__VA_ARGS__)
#else
#define LOSSFOLD_FROM_SM_90(...)
#endif

namespace lossfold::detail {

//! An `mbarrier` in shared memory. Any threads may use it, even if they have diverged from their warps. A
//! phase ends when `arrivals` threads have arrived; phases are numbered from 0.
class phase_barrier {
 public:
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  LOSSFOLD_DEVICE void initialize(int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(&state_)), "r"(arrivals)
                 : "memory");
  }

  LOSSFOLD_DEVICE void arrive() {
    asm volatile("{ .reg .b64 t; mbarrier.arrive.shared.b64 t, [%0]; }" ::"r"(shared_address(&state_))
                 : "memory");
  }

  [[nodiscard]] LOSSFOLD_DEVICE bool has_ended(unsigned phase) const {
    int is_over = 0;
    asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], %2; selp.s32 %0, 1, 0, p; }"
                 : "=r"(is_over)
                 : "r"(shared_address(&state_)), "r"(phase & 1U)
                 : "memory");
    return is_over != 0;
  }
#else
  // Older GPUs have no mbarrier, so a counter of all the arrivals so far emulates it.
  LOSSFOLD_DEVICE void initialize(int arrivals) { state_ = {0, static_cast<unsigned>(arrivals)}; }

  LOSSFOLD_DEVICE void arrive() {
    asm volatile("red.release.cta.shared.add.u32 [%0], 1;" ::"r"(shared_address(&state_.arrived)) : "memory");
  }

  [[nodiscard]] LOSSFOLD_DEVICE bool has_ended(unsigned phase) const {
    unsigned arrived = 0;
    asm volatile("ld.acquire.cta.shared.u32 %0, [%1];"
                 : "=r"(arrived)
                 : "r"(shared_address(&state_.arrived))
                 : "memory");
    return static_cast<int>(arrived - (phase + 1) * state_.members) >= 0;
  }
#endif

  //! Arrives, and makes the phase also wait until `send` has delivered that many bytes.
  LOSSFOLD_DEVICE void arrive_expecting([[maybe_unused]] int bytes) {
    LOSSFOLD_FROM_SM_90("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(&state_)),
                        "r"(bytes) : "memory");
  }

  //! Stores `word` in the shared memory of the cluster's block `rank`, at the offset that `place` has in this
  //! block. That block's copy of this barrier counts the bytes.
  LOSSFOLD_DEVICE void send([[maybe_unused]] int rank, [[maybe_unused]] unsigned* place,
                            [[maybe_unused]] unsigned word) {
    LOSSFOLD_FROM_SM_90(
        "{ .reg .b32 place, barrier; mapa.shared::cluster.u32 place, %0, %2; mapa.shared::cluster.u32 "
        "barrier, %1, %2;"
        "st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [place], %3, [barrier]; }" ::"r"(
            shared_address(place)),
        "r"(shared_address(&state_)), "r"(rank), "r"(word) : "memory");
  }

  //! Spins until `phase` has ended.
  LOSSFOLD_DEVICE void wait(unsigned phase) const {
    while (!has_ended(phase)) __nanosleep(0);
  }

  //! The same for a whole warp, which the hardware suspends so that it takes no issue slots. From sm_90 on.
  LOSSFOLD_DEVICE void wait_as_warp([[maybe_unused]] unsigned phase) const {
    for (int is_over = 1;;) {
      LOSSFOLD_FROM_SM_90(
          "{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.s32 %0, 1, 0, p; }" : "=r"(
              is_over) : "r"(shared_address(&state_)),
          "r"(phase & 1U) : "memory");
      if (is_over != 0) return;
    }
  }

 private:
  //! From sm_80 on, these bytes are the opaque mbarrier object.
  struct alignas(8) counts {
    unsigned arrived;
    unsigned members;
  } state_;
};

//! Waits until every block of the cluster has started, and has initialized its barriers.
LOSSFOLD_DEVICE void start_cluster() {
  LOSSFOLD_FROM_SM_90("fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

LOSSFOLD_DEVICE void synchronize_cluster() {
  LOSSFOLD_FROM_SM_90("barrier.cluster.arrive; barrier.cluster.wait;" :: : "memory");
}

LOSSFOLD_DEVICE unsigned load_acquire(const unsigned* counter) {
  unsigned seen = 0;
  asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(seen) : "l"(counter) : "memory");
  return seen;
}

//! A barrier among resident blocks: each adds 1 to `counter`, which is never reset, and waits until it has
//! reached `arrivals`. The whole block must call it.
LOSSFOLD_DEVICE void synchronize_blocks(unsigned* counter, unsigned arrivals) {
  __syncthreads();
  if (threadIdx.x == 0) {
    asm volatile("red.release.gpu.add.u32 [%0], 1;" ::"l"(counter) : "memory");
    while (static_cast<int>(load_acquire(counter) - arrivals) < 0) {
    }
  }
  __syncthreads();
}

}  // namespace lossfold::detail

#undef LOSSFOLD_FROM_SM_90
