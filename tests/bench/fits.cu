//! Linear predictors, parameter vectors and segments.
#include <cub/device/device_segmented_reduce.cuh>

#include "bridge.cuh"
#include "peak_fit.hpp"

namespace {

struct identity {
  LOSSFOLD_HD float operator()(float x) const { return x; }
};

auto by_rows(const bench::tensor* t) { return lf::linear(t[0].shaped(), t[1].flat()); }

//! The first tensor is the matrix's transpose.
auto by_columns(const bench::tensor* t) {
  const lf::index_t rows = t[0].shape[1];
  return lf::linear(lf::view(t[0].flat().data, {rows, t[0].shape[0]}, {1, rows}), t[1].flat());
}

}  // namespace

BENCH_WORKLOAD(regression, lf::sum_into(gpu, t[3].flat(), lf::poisson_nll{},
                                        lf::with_grad(by_rows(t), t[4].flat()), t[2].flat()))

BENCH_WORKLOAD(regression_by_columns, lf::sum_into(gpu, t[3].flat(), lf::poisson_nll{},
                                                   lf::with_grad(by_columns(t), t[4].flat()), t[2].flat()))

BENCH_WORKLOAD(regression_hessian,
               lf::sum_into(gpu, t[3].flat(), lf::poisson_nll{},
                            lf::with_full_hessian(by_rows(t), t[4].flat(), t[5].shaped()), t[2].flat()))

BENCH_WORKLOAD(peak_fit,
               lf::sum_into(gpu, t[2].flat(), example::peak_nll{static_cast<double>(t[1].shape[0])},
                            lf::with_full_hessian(lf::parameters<5>(t[0].flat()), t[3].flat(), t[4].shaped()),
                            t[1].flat()))

BENCH_WORKLOAD(segment_sums,
               lf::sum_into(gpu, lf::segments(t[2].flat(), t[1].flat<int>()), identity{}, t[0].flat()))

//! The last tensor is CUB's scratch.
BENCH_WORKLOAD(cub_segment_sums, {
  const int* const offsets = t[1].flat<int>().data;
  auto bytes = static_cast<std::size_t>(t[3].shape[0]);
  example::check(cub::DeviceSegmentedReduce::Sum(t[3].data, bytes, t[0].flat().data, t[2].flat().data,
                                                 t[2].shape[0], offsets, offsets + 1, gpu.stream()));
})
