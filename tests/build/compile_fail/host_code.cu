// Host code must not reach a kernel, where nvcc would drop it, but must go on working on the host executor.
#include <algorithm>
#include <functional>
#include <lossfold/lossfold.cuh>
#include <vector>

namespace lf = lossfold;
using floats = lf::flat_view<float>;

struct unmarked {
  template <class T>
  T operator()(T x) const {
    return x * x;
  }
};

struct square {
  template <class T>
  LOSSFOLD_HD T operator()(T x) const {
    return x * x;
  }
};

struct unmarked_gradient {
  LOSSFOLD_HD float operator()(float x) const { return x * x; }
  lf::values<float, 1> gradient(float x) const { return {2 * x}; }
};

struct unmarked_row_loss {
  template <class Row>
  auto operator()(Row z, int label) const {
    return -lf::log_softmax(z)[label];
  }
};

struct maps_unmarked {
  template <class Row>
  LOSSFOLD_HD auto operator()(Row z) const {
    return lf::sum(lf::map(unmarked{}, z));
  }
};

struct unmarked_mean_weight {
  template <class Row>
  LOSSFOLD_HD auto operator()(Row z, float /*weight*/) const {
    return lf::sum(z);
  }
  float mean_weight(float weight) const { return weight; }
};

struct unmarked_product {
  constexpr double identity() const { return 1; }
  double lift(float x) const { return x; }
  double combine(double a, double b) const { return a * b; }
  double finish(double all) const { return all; }
};

struct twice {
  LOSSFOLD_HD lf::values<float, 2> operator()(float x) const { return {x, x}; }
};

struct unmarked_ratio {
  double operator()(const lf::values<double, 2>& sums) const { return sums[0] / sums[1]; }
};

struct unmarked_line {
  template <class T>
  T operator()(const lf::values<T, 2>& p, T x) const {
    return p[0] + p[1] * x;
  }
};

struct unmarked_dot {
  float operator()(lf::point<float> a, lf::point<float> b) const { return a[0] * b[0]; }
};

//! Only the host can copy it.
template <class Base>
struct with_table : Base {
  std::vector<float> table;
};

struct device_only {
  template <class T>
  __device__ T operator()(T x) const {
    return x * x;
  }
};

inline float host_helper(float x) { return x * x; }

struct calls_helper {
  template <class T>
  LOSSFOLD_HD T operator()(T x) const {
    return x > 0 ? host_helper(x) : x;
  }
};

struct calls_std_max {
  template <class T>
  LOSSFOLD_HD T operator()(T x) const {
    return std::max(x, T(0));
  }
};

inline float host_variable = 2;

struct reads_host_variable {
  template <class T>
  LOSSFOLD_HD T operator()(T x) const {
    return x * host_variable;
  }
};

void calls(floats x, [[maybe_unused]] lf::strided_view<float> matrix,
           [[maybe_unused]] const lf::device_executor<>& gpu) {
#if !defined(MISUSE)
  const lf::host_executor cpu;
  lf::sum(cpu, [](auto v) { return lf::evaluate(unmarked_gradient{}, v); }, lf::with_grad(x, x));
  lf::sum(cpu, lf::ignore_target(lf::rows(with_table<unmarked_row_loss>{}), -1), matrix, 0);
  lf::sum(cpu, lf::rows(maps_unmarked{}), matrix);
  lf::mean(cpu, lf::rows(unmarked_mean_weight{}), matrix, 1.0F);
  lf::reduce(cpu, with_table<unmarked_product>{}, std::negate<>{}, x);
  lf::reduce(cpu, lf::reducer::sum_then{with_table<unmarked_ratio>{}}, twice{}, x);
  lf::sum(cpu, unmarked_line{}, lf::parameters<2>(x), lf::linear(matrix, x));
  lf::multiply_into(cpu, x, lf::kernel_matrix(unmarked_dot{}, x, x), x);
  lf::entries_into(cpu, matrix, lf::kernel_matrix(unmarked{}, x, x));
  lf::sum(gpu, [] __device__(auto v) { return v * v; }, lf::with_grad(x, x));
  lf::sum(gpu, device_only{}, x);
#endif

#ifdef ELEMENTWISE  // mark_the_function_LOSSFOLD_HD::call
  lf::sum(gpu, unmarked{}, x);
#endif
#ifdef CONSTEXPR  // mark_the_function_LOSSFOLD_HD::call
  lf::sum(gpu, std::negate<>{}, x);
#endif
#ifdef GRADIENT  // mark_the_function_LOSSFOLD_HD::gradient
  lf::sum(gpu, unmarked_gradient{}, lf::with_grad(x, x));
#endif
#ifdef ROW_LOSS  // mark_the_function_LOSSFOLD_HD::call
  lf::sum(gpu, lf::rows(unmarked_row_loss{}), matrix, 0);
#endif
#ifdef MAPPED  // mark_the_function_LOSSFOLD_HD::call
  lf::sum(gpu, lf::rows(maps_unmarked{}), matrix);
#endif
#ifdef REDUCER  // mark_the_function_LOSSFOLD_HD::
  lf::reduce(gpu, unmarked_product{}, square{}, x);
#endif
#ifdef KERNEL_OF_POINTS  // mark_the_function_LOSSFOLD_HD::call
  lf::entries_into(gpu, matrix, lf::kernel_matrix(unmarked_dot{}, x, x));
#endif
#ifdef HELPER  // calling a __host__ function("host_helper(float)")
  lf::sum(gpu, calls_helper{}, x);
#endif
#ifdef STD_MAX  // calling a constexpr __host__ function("max")
  lf::sum(gpu, calls_std_max{}, x);
#endif
#ifdef HOST_VARIABLE  // identifier "host_variable" is undefined in device code
  lf::sum(gpu, reads_host_variable{}, x);
#endif
#ifdef NO_SORT  // lossfold: for a hierarchical matrix on a GPU, include <lossfold/hierarchical.cuh>
  lf::hierarchical(gpu, lf::kernel_matrix(lf::gaussian_kernel{}, x, x), 1e-3);
#endif
}
