#include <cmath>
#include <lossfold/lossfold.hpp>
#include <vector>

namespace lf = lossfold;

struct float_square {
  float operator()(float x) const { return x * x; }
};

template <int Partials>
struct square_with_gradient : float_square {
  lf::values<float, Partials> gradient(float x) const { return {{2 * x}}; }
};

struct product {
  double identity() const { return 1; }
  double combine(double a, double b) const { return a * b; }
};

void calls(const lf::host_executor& cpu, const std::vector<float>& x, std::vector<float>& dx,
           std::vector<float>& d2x) {
  const auto square = [](auto v) { return v * v; };
  const auto moments = [](auto v) { return lf::values<decltype(v), 2>{{v, v * v}}; };
  const auto ratio = [](const auto& sums) { return sums[0] / sums[1]; };
  const auto first_order = [](auto v) { return lf::with_derivatives({v}, 2 * lf::value_of(v), {2}); };
  lf::sum(cpu, first_order, lf::with_grad(x, dx));
  lf::sum(cpu, square, lf::with_hessian(x, dx, d2x), lf::grad_scale(2));
  lf::sum(cpu, square_with_gradient<1>{}, lf::with_grad(x, dx));
  lf::reduce(cpu, lf::reducer::sum_then{ratio}, moments, lf::with_grad(x, dx));
  lf::reduce(cpu, product{}, square, x);

#ifdef NOT_A_TEMPLATE  // lossfold: this functor cannot be differentiated
  lf::sum(cpu, float_square{}, lf::with_grad(x, dx));
#endif
#ifdef CAST_TO_FLOAT  // lossfold: this cast would drop the derivative
  lf::sum(cpu, [](auto v) { return v * static_cast<float>(v); }, lf::with_grad(x, dx));
#endif
#ifdef STD_EXP  // lossfold: the functions of <cmath> cannot be differentiated. Write lossfold::exp
  lf::sum(cpu, [](auto v) { return v * std::exp(v); }, lf::with_grad(x, dx));
#endif
#ifdef NO_SECOND_DERIVATIVE  // lossfold: with_hessian needs second derivatives
  lf::sum(cpu, first_order, lf::with_hessian(x, dx, d2x));
#endif
#ifdef TOO_FEW_FIRST_DERIVATIVES  // lossfold: with_derivatives needs one first derivative for each argument
  lf::sum(cpu, [](auto v) { return lf::with_derivatives({v, v}, 1, {2}); }, x);
#endif
#ifdef NO_MIXED_DERIVATIVE  // lossfold: with_derivatives needs the Hessian's lower triangle
  lf::sum(cpu, [](auto v) { return lf::with_derivatives({v, v}, 1, {2, 3}, {4, 5}); }, x);
#endif
#ifdef INTEGER_GRADIENT  // lossfold: a derivative's elements must be float, double,
  lf::sum(cpu, square, lf::with_grad(x, std::vector<int>(x.size())));
#endif
#ifdef CONST_GRADIENT  // lossfold: an output must be writable
  lf::sum(cpu, square, lf::with_grad(dx, x));
#endif
#ifdef TOO_MANY_PARTIALS  // lossfold: gradient() must return one partial derivative for each argument
  lf::sum(cpu, square_with_gradient<2>{}, lf::with_grad(x, dx));
#endif
#ifdef HESSIAN_OF_PLAIN_GRADIENT  // lossfold: with_hessian differentiates the functor's gradient()
  lf::sum(cpu, square_with_gradient<1>{}, lf::with_hessian(x, dx, d2x));
#endif
#ifdef HESSIAN_OF_LOGSUMEXP  // lossfold: with_hessian needs a sum, or a mean
  lf::reduce(cpu, lf::reducer::logsumexp{}, square, lf::with_hessian(x, dx, d2x));
#endif
#ifdef HESSIAN_OF_WEIGHTS  // lossfold: with_hessian needs a sum, or a mean
  lf::mean(cpu, lf::weighted(square), x, lf::with_hessian(x, dx, d2x));
#endif
#ifdef SCALE_NOT_LAST  // lossfold: grad_scale comes once, as the last argument
  lf::sum(cpu, square, lf::grad_scale(2), lf::with_grad(x, dx));
#endif
#ifdef SCALE_WITHOUT_GRADIENT  // lossfold: grad_scale scales derivatives
  lf::sum(cpu, square, x, lf::grad_scale(2));
#endif
#ifdef NUMBERS_FOR_SEVERAL_RESULTS  // lossfold: the output's element type cannot hold the result
  lf::sum_into(cpu, d2x, moments, lf::with_grad(x, dx));
#endif
#ifdef PLAIN_FINAL_STEP  // lossfold: to be differentiated, the final step must be a template
  const auto plain_ratio = [](const lf::values<double, 2>& sums) { return sums[0] / sums[1]; };
  lf::reduce(cpu, lf::reducer::sum_then{plain_ratio}, moments, lf::with_grad(x, dx));
#endif
#ifdef OWN_REDUCER  // lossfold: derivatives pass only through the library's reducers
  lf::reduce(cpu, product{}, square, lf::with_grad(x, dx));
#endif
#ifdef EXPF  // lossfold: the functions of <cmath> cannot be differentiated
  lf::sum(cpu, [](auto v) { return v * expf(v); }, lf::with_grad(x, dx));
#endif
#ifdef BARE_POW  // lossfold: the functions of <cmath> cannot be differentiated
  lf::sum(cpu, [](auto v) { return pow(2, v); }, lf::with_grad(x, dx));
#endif
#ifdef FLOAT_VARIABLE  // write_T_or_auto_not_float
  const auto through_float = [](auto v) {
    const float d = v - 1;
    return d * d;
  };
  lf::sum(cpu, through_float, lf::with_grad(x, dx));
#endif
}
