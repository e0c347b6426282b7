// The C++ side of test_both_layers.py. It reuses the example's functors, so it adds few kernels to compile.
#include <cstdint>
#include <optional>

#include "../../examples/pytorch/extension/gamma.cu"  // NOLINT(bugprone-suspicious-include)

namespace {

using maybe_tensor = std::optional<at::Tensor>;

at::Tensor reduce_gamma(const at::Tensor& log_mean, const at::Tensor& y, std::int64_t reduction,
                        at::IntArrayRef dims, const maybe_tensor& weight, const maybe_tensor& mask) {
  const auto how = static_cast<at::Reduction::Reduction>(reduction);
  if (weight && mask) {
    return lf::pytorch::reduce(how, dims, lf::masked(lf::weighted(gamma_nll{})), log_mean, y, *weight, *mask);
  }
  if (!dims.empty()) return lf::pytorch::reduce(how, dims, gamma_nll{}, log_mean, y);
  if (how == at::Reduction::Mean) return lf::pytorch::mean(gamma_nll{}, log_mean, y);
  if (how == at::Reduction::Sum) return lf::pytorch::sum(gamma_nll{}, log_mean, y);
  return lf::pytorch::transform(gamma_nll{}, log_mean, y);
}

gamma_nll make_gamma(const void* /*state*/) { return {}; }

// A table of one kernel, which reads bfloat16 and int64 on the CPU.
at::Tensor sum_by_own_table(const at::Tensor& log_mean, const at::Tensor& y) {
  using kernels = lf::pytorch::kernels_of<lf::pytorch::on_host, make_gamma, __nv_bfloat16, std::int64_t>;
  static const lf::pytorch::kernel_table table{kernels::value()};
  return lf::pytorch::apply({&table, nullptr, at::Reduction::Sum, {}, at::kFloat}, {log_mean, y});
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(gamma, library) {
  library.def("reduce", reduce_gamma);
  library.def("sum_by_own_table", sum_by_own_table);
}
