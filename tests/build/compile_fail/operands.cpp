#include <complex>
#include <list>
#include <lossfold/lossfold.hpp>
#include <vector>

namespace lf = lossfold;

// An mdspan whose layout does not promise strides.
struct scattered_mdspan {
  using data_handle_type = const float*;
  static constexpr int rank() { return 0; }
  static constexpr bool is_always_strided() { return false; }
  [[nodiscard]] data_handle_type data_handle() const;
};

void calls(const lf::host_executor& cpu, const std::vector<float>& x, std::vector<float>& out) {
  const lf::poisson_nll<> loss;
  lf::sum_into(cpu, out, loss, x, x);

#ifdef NO_EXECUTOR  // lossfold: the first argument must be a device_executor or a host_executor
  lf::sum(loss, x, x);
#endif
#ifdef NO_OPERAND  // lossfold: a call needs at least one operand after the functor
  lf::sum(cpu, loss);
#endif
#ifdef BARE_POINTER  // lossfold: an operand must be a view, a span, an mdspan, a vector or a number
  lf::sum(cpu, loss, x.data(), x);
#endif
#ifdef COMPLEX_ELEMENTS  // lossfold: an input's elements must be float, double,
  lf::sum(cpu, loss, std::vector<std::complex<float>>(), x);
#endif
#ifdef MDSPAN_WITHOUT_STRIDES  // lossfold: an mdspan operand needs a strided layout
  lf::sum(cpu, loss, scattered_mdspan{}, x);
#endif
#ifdef NUMBER_AS_OUTPUT  // lossfold: an output must be an array
  lf::sum_into(cpu, out[0], loss, x, x);
#endif
#ifdef CONST_OUTPUT  // lossfold: an output must be writable
  lf::sum_into(cpu, x, loss, x, x);
#endif
#ifdef ACCUMULATED_OPERAND  // lossfold: accumulate marks a loss's output or derivative
  lf::sum(cpu, loss, lf::accumulate(out), x);
#endif
#ifdef ACCUMULATED_COMPLEX  // lossfold: accumulate takes an array of numbers
  lf::accumulate(std::vector<std::complex<float>>(1));
#endif
#ifdef ITERATOR_AS_OUTPUT  // lossfold: an output must be in memory
  lf::transform_into(cpu, lf::view(out.rbegin(), 1), loss, x, x);
#endif
#ifdef ITERATOR_WITH_STRIDES  // lossfold: only a pointer or a vector's iterator takes strides
  lf::view(x.rbegin(), {2}, {2});
#endif
#ifdef ITERATOR_AS_PARAMETERS  // take plain arrays, not numbers or iterators
  lf::parameters<2>(lf::view(x.rbegin(), 2));
#endif
#ifdef LIST_ITERATOR  // lossfold: a view needs a random-access iterator
  lf::view(std::list<float>().begin(), 0);
#endif
#ifdef THREAD_SCOPE_ON_ARRAYS  // lossfold: value_and_grad takes numbers
  static_cast<void>(lf::value_and_grad<0>(loss, x, x));
#endif
#ifdef THREAD_SCOPE_POSITION  // lossfold: name each argument to differentiate by once
  static_cast<void>(lf::value_and_grad<2>(loss, x[0], x[0]));
#endif
#ifdef INTEGER_OUTPUT  // lossfold: the output's element type cannot hold the result
  lf::sum_into(cpu, std::vector<int>(1), loss, x, x);
#endif
}
