// A loss of your own as a differentiable PyTorch operation, torch.ops.gamma.nll.
#include <torch/library.h>

#include <lossfold/interop/torch.cuh>

namespace lf = lossfold;

struct gamma_nll {
  template <class T>
  LOSSFOLD_HD T operator()(T log_mean, T y) const {
    return log_mean + y * lf::exp(-log_mean);
  }
};

TORCH_LIBRARY(gamma, library) {
  library.def("nll", [](const at::Tensor& log_mean, const at::Tensor& y) {
    return lf::pytorch::mean(gamma_nll{}, log_mean, y);
  });
  library.def("weighted_nll", [](const at::Tensor& log_mean, const at::Tensor& y, const at::Tensor& weight,
                                 const at::Tensor& mask) {
    return lf::pytorch::mean(lf::masked(lf::weighted(gamma_nll{})), log_mean, y, weight, mask);
  });
}
