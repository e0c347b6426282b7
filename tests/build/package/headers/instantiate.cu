// Instantiates each kernel, both backends, the half-precision types and each function that is out of line on
// a GPU. Compiled, never run.
#include <cstdint>
#include <lossfold/lossfold.cuh>

namespace lf = lossfold;

void flat(const lf::device_executor<lf::backend::cub>& gpu, float* loss, const __nv_bfloat16* rate,
          const std::uint8_t* counts, int size) {
  lf::mean_into(gpu, lf::view(loss, 1), lf::poisson_nll<lf::link::identity, lf::constant::stirling>{},
                lf::view(rate, size), lf::view(counts, size));
}

void along_rows(const lf::device_executor<lf::backend::shared_memory>& gpu, float* losses, const __half* x,
                __half* dx, const float* counts, int rows, int cols) {
  lf::sum_into(gpu, lf::view(losses, {rows, 1}), lf::poisson_nll{},
               lf::with_grad(lf::view(x, {rows, cols}), lf::view(dx, {rows, cols})), lf::view(counts, cols));
}

void fits(const lf::device_executor<>& gpu, lf::flat_view<float> x, lf::strided_view<__half> matrix,
          lf::flat_view<int> offsets) {
  lf::sum_into(gpu, x, lf::mse{}, lf::with_grad(lf::linear(matrix, x), x), x);
  lf::sum_into(gpu, lf::segments(x, offsets), lf::mse{}, x, 0);
}

void row_loss(const lf::device_executor<>& gpu, lf::flat_view<float> loss, lf::strided_view<__nv_bfloat16> x,
              lf::flat_view<int> labels) {
  lf::sum_into(gpu, loss, lf::rows(lf::cross_entropy{}), lf::with_grad(x, x), lf::per_row(labels));
}

// The short-axis kernel has the fewest registers, so a function that it calls is the first to spill.
template <class Loss, class Request, class... Operands>
auto* const in_short_axes = lf::detail::short_axis_kernel<
    typename lf::detail::call_types<Loss, Request, lf::detail::signature<Operands...>>::template main_pass<
        lf::backend::shared_memory, float*>>;

using number = lf::detail::operand_of<float>;
using variable = lf::detail::operand_of<float, float>;
auto* overdispersed = in_short_axes<lf::negative_binomial_nll, lf::detail::as_mean, number, number, number>;
auto* inflated = in_short_axes<lf::zero_inflated_negative_binomial_nll, lf::detail::as_mean, variable,
                               variable, variable, number>;
auto* with_final_step = in_short_axes<lf::mse, lf::reducer::logsumexp, number, number>;

// In double they are inline. Were they not, they would spill here.
__global__ void __launch_bounds__(1024, 1) overdispersed_in_double(double* x) {
  double held[20];
  for (int i = 0; i < 20; ++i) held[i] = x[i];
  x[0] = lf::zero_inflated_negative_binomial_nll{}(x[0], x[1], x[2], x[3]);
  for (int i = 1; i < 20; ++i) x[i] *= held[i - 1];
}

// One kernel with both kinds of product on tensor cores, which older GPUs must compile without.
using gaussian_matrix = lf::detail::bound_matrix<lf::detail::bound_kernel<lf::gaussian_kernel, float>, float>;
auto* on_tensor_cores =
    lf::detail::tensor_kernel<lf::detail::wide_product_task<gaussian_matrix>,
                              lf::detail::expanded_distances<gaussian_matrix::points_type, 1>>;

auto* in_listed_blocks = lf::detail::listed_kernel<lf::detail::product_task<gaussian_matrix, 1>>;
