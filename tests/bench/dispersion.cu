//! Count losses with one size for each column. They sum each row and average the rows, which is the mean
//! of the loss times the number of columns.
#include "bridge.cuh"

namespace {

template <class Loss>
struct times {
  static constexpr int column_operand = Loss::column_operand;
  float factor;

  template <class... T>
  LOSSFOLD_HD auto operator()(T... operands) const {
    return Loss{}(operands...) * factor;
  }
};

float columns(const bench::tensor& matrix) { return static_cast<float>(matrix.shape[1]); }

}  // namespace

BENCH_WORKLOAD(negative_binomial,
               lf::mean_into(gpu, t[3].flat(), times<lf::negative_binomial_nll>{columns(t[0])},
                             lf::with_grad(t[0].shaped(), t[4].shaped()),
                             lf::with_grad(t[1].flat(), t[5].flat()), t[2].shaped()))

BENCH_WORKLOAD(zero_inflated,
               lf::mean_into(gpu, t[4].flat(), times<lf::zero_inflated_negative_binomial_nll>{columns(t[0])},
                             lf::with_grad(t[0].shaped(), t[5].shaped()),
                             lf::with_grad(t[1].flat(), t[6].flat()),
                             lf::with_grad(t[2].shaped(), t[7].shaped()), t[3].shaped()))
