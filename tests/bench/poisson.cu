//! The Poisson mean, on both backends.
#include <cstdint>

#include <lossfold/cub_backend.cuh>

#include "bridge.cuh"

using bf16 = __nv_bfloat16;
const lf::poisson_nll<> plain;
const lf::poisson_nll<lf::link::identity, lf::constant::stirling> rate_stirling;

#define POISSON_MEAN(name, loss, X, Y)                                                       \
  BENCH_WORKLOAD_ON(lf::backend::shared_memory, name,                                        \
                    lf::mean_into(gpu, t[2].flat(), (loss), t[0].flat<X>(), t[1].flat<Y>())) \
  BENCH_WORKLOAD_ON(lf::backend::cub, name##_cub_backend,                                    \
                    lf::mean_into(gpu, t[2].flat(), (loss), t[0].flat<X>(), t[1].flat<Y>()))

POISSON_MEAN(poisson_f32, plain, float, float)
POISSON_MEAN(poisson_bf16, plain, bf16, bf16)
POISSON_MEAN(stirling_f32, rate_stirling, float, float)
POISSON_MEAN(stirling_bf16, rate_stirling, bf16, bf16)
POISSON_MEAN(poisson_f32_u8, plain, float, std::uint8_t)
POISSON_MEAN(poisson_bf16_f32, plain, bf16, float)
POISSON_MEAN(poisson_f32_i64, plain, float, std::int64_t)
