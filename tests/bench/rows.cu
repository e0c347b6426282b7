//! Row losses of floats, each with its gradient.
#include <cstdint>

#include "bridge.cuh"

namespace {

template <class T>
auto variable(const bench::tensor& x, const bench::tensor& dx) {
  return lf::with_grad(x.shaped<T>(), dx.shaped<T>());
}

auto labels(const bench::tensor& t) { return lf::per_row(t.shaped<std::int64_t>()); }

}  // namespace

BENCH_WORKLOAD(cross_entropy_f32, lf::mean_into(gpu, t[2].flat(), lf::rows(lf::cross_entropy{}, 1),
                                                variable<float>(t[0], t[3]), labels(t[1])))

BENCH_WORKLOAD(cosine, lf::mean_into(gpu, t[2].flat(), lf::rows(lf::cosine_distance{}),
                                     variable<float>(t[0], t[3]), t[1].shaped()))

BENCH_WORKLOAD(multinomial,
               lf::mean_into(gpu, t[2].flat(), lf::poisson_multinomial<lf::link::softplus>{1, 0.2, 1e-7},
                             variable<float>(t[0], t[3]), t[1].shaped()))
