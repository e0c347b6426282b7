//! Barriers beyond a block's own. They are PTX, as NVRTC lacks the calls. The planner asks code from before
//! sm_90 for no cluster.
#pragma once

#include <lossfold/detail/device/copy.cuh>

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
#define LOSSFOLD_FROM_SM_90(...) asm volatile(__VA_ARGS__)
#else
#define LOSSFOLD_FROM_SM_90(...)
#endif

namespace lossfold::detail {

//! A barrier in shared memory for any threads, which may have branched apart from the rest of their warps.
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
  // Older GPUs have no such barrier. There the state counts all arrivals so far.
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

  //! The phase then also waits for that many bytes from `send`.
  LOSSFOLD_DEVICE void arrive_expecting([[maybe_unused]] int bytes) {
    LOSSFOLD_FROM_SM_90("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(&state_)),
                        "r"(bytes) : "memory");
  }

  //! Writes to the same place, and reports to the same barrier, in another block of the cluster.
  LOSSFOLD_DEVICE void send([[maybe_unused]] int rank, [[maybe_unused]] unsigned* place,
                            [[maybe_unused]] unsigned word) {
    LOSSFOLD_FROM_SM_90(
        "{ .reg .b32 place, barrier; mapa.shared::cluster.u32 place, %0, %2; mapa.shared::cluster.u32 "
        "barrier, %1, %2;"
        "st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [place], %3, [barrier]; }" ::"r"(
            shared_address(place)),
        "r"(shared_address(&state_)), "r"(rank), "r"(word) : "memory");
  }

  //! Phases are counted from 0.
  LOSSFOLD_DEVICE void wait(unsigned phase) const {
    while (!has_ended(phase)) __nanosleep(0);
  }

  //! For a whole warp, which then sleeps and leaves its turns to others.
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
  //! From sm_80 on these bytes are the hardware's.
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

//! Waits, with the whole block, until `counter` has had `arrivals` from it and others in all.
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
