//! Row losses, each with its gradient.
#include <cstdint>

#include "bridge.cuh"

using bf16 = __nv_bfloat16;

namespace {

struct policy_gradient {
  template <class Logits>
  LOSSFOLD_HD auto operator()(Logits logits, std::int64_t action, float advantage) const {
    const auto log_p = lf::log_softmax(logits);
    return -advantage * log_p[action] + 0.01 * lf::sum(lf::exp(log_p) * log_p);
  }
};

template <class T>
auto variable(const bench::tensor& x, const bench::tensor& dx) {
  return lf::with_grad(x.shaped<T>(), dx.shaped<T>());
}

auto labels(const bench::tensor& t) { return lf::per_row(t.shaped<std::int64_t>()); }

}  // namespace

BENCH_WORKLOAD(cross_entropy_bf16, lf::mean_into(gpu, t[2].flat(), lf::rows(lf::cross_entropy{}, 1),
                                                 variable<bf16>(t[0], t[3]), labels(t[1])))

BENCH_WORKLOAD(cross_entropy_f32, lf::mean_into(gpu, t[2].flat(), lf::rows(lf::cross_entropy{}, 1),
                                                variable<float>(t[0], t[3]), labels(t[1])))

BENCH_WORKLOAD(policy, lf::mean_into(gpu, t[3].flat(), lf::rows(policy_gradient{}),
                                     variable<bf16>(t[0], t[4]), labels(t[1]), lf::per_row(t[2].flat())))

BENCH_WORKLOAD(distillation, lf::mean_into(gpu, t[2].flat(), lf::rows(lf::forward_kl{2}),
                                           variable<bf16>(t[0], t[3]), t[1].shaped<bf16>()))

BENCH_WORKLOAD(jensen_shannon, lf::mean_into(gpu, t[2].flat(), lf::rows(lf::jensen_shannon{}),
                                             variable<bf16>(t[0], t[3]), t[1].shaped<bf16>()))

BENCH_WORKLOAD(cosine, lf::mean_into(gpu, t[2].flat(), lf::rows(lf::cosine_distance{}),
                                     variable<float>(t[0], t[3]), t[1].shaped()))

BENCH_WORKLOAD(multinomial,
               lf::mean_into(gpu, t[2].flat(), lf::poisson_multinomial<lf::link::softplus>{1, 0.2, 1e-7},
                             variable<float>(t[0], t[3]), t[1].shaped()))
