//! Reductions over axes.
#include "bridge.cuh"

BENCH_WORKLOAD(axis_sum, lf::sum_into(gpu, t[2].shaped(), lf::poisson_nll{}, t[0].shaped(), t[1].shaped()))

BENCH_WORKLOAD(multinomial,
               lf::mean_into(gpu, t[2].flat(), lf::poisson_multinomial<lf::link::softplus>{1, 0.2, 1e-7},
                             lf::with_grad(t[0].shaped(), t[3].shaped()), t[1].shaped()))
