//! Stops a call of the C library's math on a dual number, such as `expf(x)` or a bare `exp(x)`, with advice.
#pragma once

#include <lossfold/config.hpp>

// Duals live here. No message of ours can precede a compiler's refusal to convert one, as in `float d = x`,
// but that refusal quotes the name of this namespace.
namespace lossfold::detail::write_T_or_auto_not_float {  // NOLINT(readability-identifier-naming)

//! The functions below take a dual as this base, so any function that is written for duals is preferred.
struct any_dual {};

template <class... Dependent>
LOSSFOLD_HD auto refuse_c_function() {
  static_assert(dependent_false<Dependent...>,
                "lossfold: the functions of <cmath> cannot be differentiated. Write lossfold::exp for "
                "std::exp, expf or a bare exp, and so on, or add your own with lossfold::with_derivatives");
  return 0.0F;
}

#define LOSSFOLD_REFUSE(name)                                                                     \
  template <class... Rest>                                                                        \
  LOSSFOLD_HD auto name(const any_dual&, const Rest&...) {                                        \
    return refuse_c_function<Rest...>();                                                          \
  }                                                                                               \
  template <class Number, class... Rest, stl::enable_if_t<stl::is_arithmetic_v<Number>, int> = 0> \
  LOSSFOLD_HD auto name(const Number&, const any_dual&, const Rest&...) {                         \
    return refuse_c_function<Number>();                                                           \
  }
#define LOSSFOLD_REFUSE_BOTH(name) LOSSFOLD_REFUSE(name) LOSSFOLD_REFUSE(name##f)

LOSSFOLD_REFUSE_BOTH(acos)
LOSSFOLD_REFUSE_BOTH(acosh)
LOSSFOLD_REFUSE_BOTH(asin)
LOSSFOLD_REFUSE_BOTH(asinh)
LOSSFOLD_REFUSE_BOTH(atan)
LOSSFOLD_REFUSE_BOTH(atan2)
LOSSFOLD_REFUSE_BOTH(atanh)
LOSSFOLD_REFUSE_BOTH(cbrt)
LOSSFOLD_REFUSE_BOTH(ceil)
LOSSFOLD_REFUSE_BOTH(copysign)
LOSSFOLD_REFUSE_BOTH(cos)
LOSSFOLD_REFUSE_BOTH(cosh)
LOSSFOLD_REFUSE_BOTH(erf)
LOSSFOLD_REFUSE_BOTH(erfc)
LOSSFOLD_REFUSE_BOTH(exp)
LOSSFOLD_REFUSE_BOTH(exp2)
LOSSFOLD_REFUSE_BOTH(expm1)
LOSSFOLD_REFUSE_BOTH(fabs)
LOSSFOLD_REFUSE_BOTH(floor)
LOSSFOLD_REFUSE_BOTH(fma)
LOSSFOLD_REFUSE_BOTH(fmax)
LOSSFOLD_REFUSE_BOTH(fmin)
LOSSFOLD_REFUSE_BOTH(fmod)
LOSSFOLD_REFUSE_BOTH(hypot)
LOSSFOLD_REFUSE_BOTH(lgamma)
LOSSFOLD_REFUSE_BOTH(log)
LOSSFOLD_REFUSE_BOTH(log10)
LOSSFOLD_REFUSE_BOTH(log1p)
LOSSFOLD_REFUSE_BOTH(log2)
LOSSFOLD_REFUSE_BOTH(pow)
LOSSFOLD_REFUSE_BOTH(rint)
LOSSFOLD_REFUSE_BOTH(round)
LOSSFOLD_REFUSE_BOTH(rsqrt)
LOSSFOLD_REFUSE_BOTH(sin)
LOSSFOLD_REFUSE_BOTH(sinh)
LOSSFOLD_REFUSE_BOTH(sqrt)
LOSSFOLD_REFUSE_BOTH(tan)
LOSSFOLD_REFUSE_BOTH(tanh)
LOSSFOLD_REFUSE_BOTH(tgamma)
LOSSFOLD_REFUSE_BOTH(trunc)
LOSSFOLD_REFUSE(abs)
LOSSFOLD_REFUSE(max)
LOSSFOLD_REFUSE(min)
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): CUDA's intrinsics
LOSSFOLD_REFUSE(__expf)
LOSSFOLD_REFUSE(__logf)
LOSSFOLD_REFUSE(__powf)
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

#undef LOSSFOLD_REFUSE_BOTH
#undef LOSSFOLD_REFUSE

}  // namespace lossfold::detail::write_T_or_auto_not_float
