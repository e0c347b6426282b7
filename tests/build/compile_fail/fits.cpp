#include <lossfold/lossfold.hpp>
#include <vector>

namespace lf = lossfold;

struct first_parameter {
  template <class T, int N>
  T operator()(const lf::values<T, N>& p, T x) const {
    return p[0] * x;
  }
};

void calls(const lf::host_executor& cpu, std::vector<float>& x,
           [[maybe_unused]] const std::vector<int>& offsets) {
  const auto two = lf::parameters<2>(x);
  [[maybe_unused]] const auto product = lf::linear(x, x);
  lf::sum(cpu, first_parameter{}, two, x);

#ifdef NO_VECTOR_PARAMETER  // lossfold: parameters<N> reach the functor as one argument
  lf::sum(cpu, lf::mse{}, two, x);
#endif
#ifdef TOO_MANY_PARAMETERS  // lossfold: parameters takes 1 to 64 numbers
  lf::parameters<65>(x);
#endif
#ifdef LARGE_HESSIAN  // lossfold: with_full_hessian takes at most 16 parameters
  lf::sum(cpu, first_parameter{}, lf::with_full_hessian(lf::parameters<17>(x), x, x), x);
#endif
#ifdef OTHER_DERIVATIVES  // lossfold: a call with derivatives by parameters has no others
  lf::sum(cpu, first_parameter{}, lf::with_grad(two, x), lf::with_grad(x, x));
#endif
#ifdef PARAMETERS_UNDER_MAX  // lossfold: derivatives by parameters need a sum or a mean
  lf::reduce(cpu, lf::reducer::max{}, first_parameter{}, lf::with_grad(two, x), x);
#endif
#ifdef DIAGONAL_OF_LINEAR  // lossfold: parameters and linear have a whole Hessian
  lf::with_hessian(product, x, x);
#endif
#ifdef FULL_HESSIAN_OF_ARRAY  // lossfold: with_full_hessian takes parameters or linear
  lf::with_full_hessian(x, x, x);
#endif
#ifdef LINEAR_AND_SEGMENTS  // lossfold: a call takes one parameters, and either one linear or segments
  lf::sum(cpu, lf::mse{}, product, lf::segments(x, offsets));
#endif
#ifdef LINEAR_IN_ROWS  // lossfold: parameters, linear and segments need an elementwise loss
  lf::sum(cpu, lf::rows(lf::cosine_distance{}), product, x);
#endif
#ifdef REAL_OFFSETS  // lossfold: offsets must be integers of 32 or 64 bits
  lf::segments(x, x);
#endif
}
