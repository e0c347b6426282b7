#include <lossfold/lossfold.hpp>
#include <vector>

namespace lf = lossfold;

struct triangle_kernel {
  float operator()(float squared_distance) const { return squared_distance < 1 ? 1 - squared_distance : 0; }
};

void calls(const lf::host_executor& cpu, const std::vector<float>& x, std::vector<float>& out,
           std::vector<lf::index_t>& indices) {
  const auto matrix = lf::kernel_matrix(triangle_kernel{}, x, x);
  lf::multiply_into(cpu, out, matrix, x);
  lf::reduce_rows_into(cpu, indices, lf::reducer::argmax{}, matrix);

#ifdef INTEGER_POINTS  // lossfold: a kernel matrix's points must be float or double
  lf::kernel_matrix(triangle_kernel{}, indices, indices);
#endif
#ifdef MIXED_TYPES  // lossfold: this array must have the element type of the kernel matrix's points
  lf::multiply_into(cpu, out, matrix, std::vector<double>(x.size()));
#endif
#ifdef TEMPORARY_POINTS  // lossfold: a kernel matrix does not own its points
  lf::kernel_matrix(triangle_kernel{}, x, std::vector<float>{1, 2});
#endif
#ifdef NOT_A_KERNEL  // lossfold: a kernel needs a const call operator that takes the squared distance or two
  lf::multiply_into(cpu, out, lf::kernel_matrix([](float a, float b) { return a * b; }, x, x), x);
#endif
#ifdef NO_PARAMETER  // lossfold: the kernel has no such parameter
  lf::parameter_derivative(matrix);
#endif
#ifdef NOT_A_TEMPLATE  // lossfold: this kernel cannot be differentiated
  lf::row_gradient_into(cpu, out, matrix, x);
#endif
#ifdef SECOND_DERIVATIVE  // lossfold: a parameter_derivative cannot be differentiated again
  lf::row_gradient_into(cpu, out, lf::parameter_derivative(lf::kernel_matrix(lf::gaussian_kernel{}, x, x)),
                        x);
#endif
#ifdef NO_PARAMETERS  // lossfold: the kernel has no parameters
  lf::parameter_gradient_into(cpu, out, matrix, x, x);
#endif
#ifdef TEMPORARY_LENGTHSCALES  // lossfold: a kernel does not own its lengthscales
  lf::with_lengthscales(triangle_kernel{}, std::vector<float>{1});
#endif
#ifdef LENGTHSCALES_OF_A_PART  // lossfold: the parts of a kernel share one distance
  lf::with_lengthscales(lf::gaussian_kernel{}, x) + lf::laplacian_kernel{};
#endif
#ifdef TEMPORARY_TARGETS  // lossfold: a Gaussian process does not own its arrays
  lf::gaussian_process(matrix, std::vector<float>{1}, 1, 1);
#endif
#ifdef HIERARCHY_OF_POINTS  // lossfold: a hierarchical matrix needs a kernel of the squared distance
  const auto product = [](lf::point<float> a, lf::point<float> b) { return a[0] * b[0]; };
  lf::hierarchical(cpu, lf::kernel_matrix(product, x, x), 1e-3);
#endif
#ifdef INDEX_IN_FLOAT  // lossfold: the output's element type cannot hold the result
  lf::reduce_rows_into(cpu, out, lf::reducer::argmin{}, matrix);
#endif
#ifdef ARGMIN_OF_A_LOSS  // lossfold: argmin and argmax work only with reduce_rows_into
  lf::reduce(cpu, lf::reducer::argmin{}, triangle_kernel{}, x);
#endif
}
