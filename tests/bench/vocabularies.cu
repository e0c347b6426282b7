//! The row losses of language models, each with its gradient. The logits are bf16.
#include <cstdint>

#include "bridge.cuh"

namespace {

using bf16 = __nv_bfloat16;

//! Cross-entropy, with the accuracy and the entropy that a trainer logs.
struct scored {
  template <class Logits>
  LOSSFOLD_HD auto operator()(Logits logits, std::int64_t label) const {
    const auto [p, log_p, best] =
        lf::sweep(lf::softmax_of(logits, lf::log_p()), lf::log_p_at(label), lf::max_of(logits));
    return lf::values{-log_p, best.index == label, -p.mean[0]};
  }
};

struct clipped_policy {
  template <class Logits>
  LOSSFOLD_HD auto operator()(Logits logits, std::int64_t action, float old_log_p, float advantage) const {
    const auto [p, log_p] = lf::sweep(lf::softmax_of(logits, lf::log_p()), lf::log_p_at(action));
    const auto ratio = lf::exp(log_p - old_log_p);
    return 0.01 * p.mean[0] - lf::min(ratio * advantage, lf::clamp(ratio, 0.8, 1.2) * advantage);
  }
};

//! Cross-entropy, plus distillation at a temperature of 2, plus a z-loss.
struct distilled {
  template <class Student, class Teacher>
  LOSSFOLD_HD auto operator()(Student student, Teacher teacher, std::int64_t label) const {
    const auto [p, log_p, warm, q] =
        lf::sweep(lf::softmax_of(student), lf::log_p_at(label), lf::softmax_of(student * 0.5F),
                  lf::softmax_of(teacher * 0.5F, lf::log_ratio<1>()));
    return 2 * q.mean[0] - 0.5 * log_p + 1e-4 * p.logsumexp * p.logsumexp;
  }
};

auto labels(const bench::tensor& t) { return lf::per_row(t.shaped<std::int64_t>()); }

//! `t` has the logits, the `others`, the value and the gradient.
template <class Value = float, class Executor, class Loss, class... Others>
void step(const Executor& gpu, const bench::tensor* t, const Loss& loss, const Others&... others) {
  const bench::tensor* const outputs = t + 1 + sizeof...(Others);
  lf::mean_into(gpu, lf::view(static_cast<Value*>(outputs[0].data), 1), lf::rows(loss),
                lf::with_grad(t[0].shaped<bf16>(), outputs[1].shaped<bf16>()), others...);
}

}  // namespace

BENCH_WORKLOAD(cross_entropy, step(gpu, t, lf::cross_entropy{}, labels(t[1])))
BENCH_WORKLOAD(capped,
               step(gpu, t, lf::cross_entropy{lf::cross_entropy_options{0.1, 1, 30, 1e-4}}, labels(t[1])))
BENCH_WORKLOAD(with_metrics, step<lf::values<float, 3>>(gpu, t, scored{}, labels(t[1])))
BENCH_WORKLOAD(entropy, step(gpu, t, lf::entropy{}))
BENCH_WORKLOAD(policy, step(gpu, t, clipped_policy{}, labels(t[1]), lf::per_row(t[2].flat()),
                            lf::per_row(t[3].flat())))
BENCH_WORKLOAD(top_k_kl, step(gpu, t, lf::top_k_kl{2}, lf::short_rows(t[1].shaped<bf16>()),
                              lf::short_rows(t[2].shaped<std::int64_t>())))
BENCH_WORKLOAD(forward_kl, step(gpu, t, lf::forward_kl{2}, t[1].shaped<bf16>()))
BENCH_WORKLOAD(reverse_kl, step(gpu, t, lf::reverse_kl{2}, t[1].shaped<bf16>()))
BENCH_WORKLOAD(distillation, step(gpu, t, distilled{}, t[1].shaped<bf16>(), labels(t[2])))
BENCH_WORKLOAD(jensen_shannon, step(gpu, t, lf::jensen_shannon{}, t[1].shaped<bf16>()))
