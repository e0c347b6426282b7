#include <complex>
#include <cuda/std/mdspan>
#include <lossfold/lossfold.hpp>
#include <vector>

namespace lf = lossfold;

// A layout that does not promise strides.
struct scattered {
  template <class Extents>
  struct mapping : cuda::std::layout_right::mapping<Extents> {
    using layout_type = scattered;
    static constexpr bool is_always_strided() { return false; }
  };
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
  lf::sum(cpu, loss, cuda::std::mdspan<float, cuda::std::dextents<int, 1>, scattered>(), x);
#endif
#ifdef NUMBER_AS_OUTPUT  // lossfold: an output must be an array
  lf::sum_into(cpu, out[0], loss, x, x);
#endif
#ifdef CONST_OUTPUT  // lossfold: an output must be writable
  lf::sum_into(cpu, x, loss, x, x);
#endif
#ifdef INTEGER_OUTPUT  // lossfold: the output's element type cannot hold the result
  lf::sum_into(cpu, std::vector<int>(1), loss, x, x);
#endif
}
