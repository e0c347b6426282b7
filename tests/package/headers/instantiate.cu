// Instantiates each kernel, both backends and the half-precision types. Compiled, never run.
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

// One kernel with both kinds of product on tensor cores, which older GPUs must compile without.
using gaussian_matrix = lf::detail::bound_matrix<lf::detail::bound_kernel<lf::gaussian_kernel, float>, float>;
auto* on_tensor_cores =
    lf::detail::tensor_kernel<lf::detail::wide_product_task<gaussian_matrix>,
                              lf::detail::expanded_distances<gaussian_matrix::points_type, 1, true>>;

auto* in_listed_blocks = lf::detail::listed_kernel<lf::detail::product_task<gaussian_matrix, 1>>;
