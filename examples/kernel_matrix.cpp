// The basic calls on a kernel matrix: a product, its derivatives, and reductions of rows.
#include <lossfold/lossfold.hpp>

#include "support.hpp"

namespace lf = lossfold;

// The term of a Sinkhorn step.
struct log_weight {
  template <class T>
  LOSSFOLD_HD T operator()(T cost, T potential) const {
    return potential - cost;
  }
};

void print(const char* name, const std::vector<float>& items) {
  std::printf("%s", name);
  for (const float item : items) std::printf(" %.4f", item);
  std::printf("\n");
}

int main() {
  return example::guarded([] {
    const lf::host_executor executor;

    const std::vector<float> row_points{0, 0, 1, 1};           // Two points in the plane.
    const std::vector<float> column_points{0, 1, 2, 0, 1, 1};  // Three more.
    const auto x = lf::view(row_points.data(), {2, 2});
    const auto y = lf::view(column_points.data(), {3, 2});
    const auto K = lf::kernel_matrix(lf::gaussian_kernel{1.5}, x, y);

    const std::vector<float> v{1, 2, 3};
    std::vector<float> product(2);
    lf::multiply_into(executor, product, K, v);
    print("K v", product);

    const std::vector<float> u{1, -1};
    std::vector<float> by_lengthscale(2), by_parameters(1), by_points(4);
    lf::multiply_into(executor, by_lengthscale, lf::parameter_derivative<0>(K), v);
    lf::parameter_gradient_into(executor, by_parameters, K, u, v);
    lf::row_gradient_into(executor, lf::view(by_points.data(), {2, 2}), K, v);
    print("K v by the lengthscale", by_lengthscale);
    print("u K v by the lengthscale", by_parameters);
    print("K v by the row points", by_points);

    const auto costs = lf::kernel_matrix(lf::squared_distance_kernel{}, x, y);
    const std::vector<float> potentials{0, 0.5F, -0.5F};
    std::vector<lf::index_t> nearest(2);
    std::vector<float> log_sums(2);
    lf::reduce_rows_into(executor, nearest, lf::reducer::argmin{}, costs);
    lf::reduce_rows_into(executor, log_sums, lf::reducer::logsumexp{}, costs, log_weight{}, potentials);
    std::printf("nearest columns %ld %ld\n", static_cast<long>(nearest[0]), static_cast<long>(nearest[1]));
    print("logsumexp", log_sums);
    return 0;
  });
}
