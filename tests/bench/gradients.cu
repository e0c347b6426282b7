//! Gradients, masks and likelihoods on flat arrays.
#include "bridge.cuh"

namespace {

struct poisson_by_hand {
  LOSSFOLD_HD float operator()(float x, float y) const { return lf::exp(x) - y * x; }
  LOSSFOLD_HD lf::values<float, 2> gradient(float x, float y) const { return {lf::exp(x) - y, -x}; }
};

using exact = lf::poisson_nll<lf::link::log, lf::constant::exact>;
using softplus = lf::poisson_nll<lf::link::softplus>;
using bf16 = __nv_bfloat16;

}  // namespace

BENCH_WORKLOAD(gradient, lf::mean_into(gpu, t[2].flat(), lf::poisson_nll{},
                                       lf::with_grad(t[0].flat(), t[3].flat()), t[1].flat()))
BENCH_WORKLOAD(gradient_by_hand, lf::mean_into(gpu, t[2].flat(), poisson_by_hand{},
                                               lf::with_grad(t[0].flat(), t[3].flat()), t[1].flat()))
BENCH_WORKLOAD(exact_constant, lf::mean_into(gpu, t[2].flat(), exact{}, t[0].flat(), t[1].flat()))
BENCH_WORKLOAD(nan_mask, lf::mean_into(gpu, t[2].flat(), lf::ignore_nan(lf::poisson_nll{}),
                                       lf::with_grad(t[0].flat(), t[3].flat()), t[1].flat()))
BENCH_WORKLOAD(softplus_link,
               lf::mean_into(gpu, t[2].flat(), softplus{},
                             lf::with_grad(t[0].flat<bf16>(), t[3].flat<bf16>()), t[1].flat<__half>()))
