//! Reductions over axes.
#include "bridge.cuh"

BENCH_WORKLOAD(axis_sum, lf::sum_into(gpu, t[2].shaped(), lf::poisson_nll{}, t[0].shaped(), t[1].shaped()))

BENCH_WORKLOAD(axis_mean_gradient, lf::mean_into(gpu, t[2].shaped(), lf::poisson_nll{},
                                                 lf::with_grad(t[0].shaped(), t[3].shaped()), t[1].shaped()))

//! `y` is stored with its last two axes exchanged.
BENCH_WORKLOAD(transposed, const lf::dims shape = t[0].dims();
               lf::sum_into(gpu, t[2].shaped(), lf::poisson_nll{},
                            lf::with_grad(t[0].shaped(), t[3].shaped()),
                            lf::view(t[1].flat().data, shape, {shape[1] * shape[2], 1, shape[1]})))
