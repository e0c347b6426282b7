#include <lossfold/heads.hpp>
#include <lossfold/lossfold.hpp>
#include <vector>

namespace lf = lossfold;

template <bool OnDevice>
struct no_products {
  static constexpr bool on_device = OnDevice;
  static constexpr bool takes_16_bits = false;
  static constexpr lf::index_t alignment = 1;

  template <class... Arguments>
  void operator()(const Arguments&... /*arguments*/) const {}
};

void calls([[maybe_unused]] const lf::host_executor& cpu, std::vector<float>& x) {
  [[maybe_unused]] const auto head = lf::linear(no_products<false>{}, x, x);
#ifndef MISUSE
  lf::sum(cpu, lf::mse{}, lf::with_grad(head, x), x);
#endif

#ifdef OTHER_SIDE  // a host_executor needs them on the host
  lf::sum(cpu, lf::mse{}, lf::linear(no_products<true>{}, x, x), x);
#endif
#ifdef UNDER_MAX  // lossfold: a call with a head is a sum, a mean, a transform or reducer::partial
  lf::reduce(cpu, lf::reducer::max{}, lf::mse{}, head, x);
#endif
#ifdef AS_MASK  // lossfold: a head cannot be a weight, a mask, or a target
  lf::sum(cpu, lf::masked(lf::mse{}), x, x, head);
#endif
#ifdef WITH_HESSIAN  // lossfold: a head has no Hessian
  lf::with_hessian(head, x, x);
#endif
#ifdef WITH_A_FIT  // lossfold: a call with a head takes no parameters
  lf::sum(cpu, lf::mse{}, head, lf::linear(x, x));
#endif
#ifdef ALL_FROZEN  // lossfold: every gradient is frozen
  lf::with_grad(head, lf::frozen, lf::frozen);
#endif
}
