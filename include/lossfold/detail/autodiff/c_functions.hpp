//! Turns a call of the C library's math on a dual number, such as `expf(x)` or an unqualified `exp(x)`, into
//! a compile error with advice. Argument-dependent lookup finds these overloads.
#pragma once

#include <lossfold/config.hpp>

// The dual type is declared in this namespace. For `float d = x` the compiler reports its own error, before
// any static_assert could, but that error quotes the namespace's name, which is the advice.
namespace lossfold::detail::write_T_or_auto_not_float {  // NOLINT(readability-identifier-naming)

//! The base of every dual. The overloads below take the base, so any overload written for duals beats them.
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
#define LOSSFOLD_REFUSE_FOUR(a, b, c, d) \
  LOSSFOLD_REFUSE_BOTH(a) LOSSFOLD_REFUSE_BOTH(b) LOSSFOLD_REFUSE_BOTH(c) LOSSFOLD_REFUSE_BOTH(d)

LOSSFOLD_REFUSE_FOUR(acos, acosh, asin, asinh)
LOSSFOLD_REFUSE_FOUR(atan, atan2, atanh, cbrt)
LOSSFOLD_REFUSE_FOUR(ceil, copysign, cos, cosh)
LOSSFOLD_REFUSE_FOUR(erf, erfc, exp, exp2)
LOSSFOLD_REFUSE_FOUR(expm1, fabs, floor, fma)
LOSSFOLD_REFUSE_FOUR(fmax, fmin, fmod, hypot)
LOSSFOLD_REFUSE_FOUR(lgamma, log, log10, log1p)
LOSSFOLD_REFUSE_FOUR(log2, pow, rint, round)
LOSSFOLD_REFUSE_FOUR(rsqrt, sin, sinh, sqrt)
LOSSFOLD_REFUSE_FOUR(tan, tanh, tgamma, trunc)
LOSSFOLD_REFUSE(abs)
LOSSFOLD_REFUSE(max)
LOSSFOLD_REFUSE(min)
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): CUDA's intrinsics
LOSSFOLD_REFUSE(__expf)
LOSSFOLD_REFUSE(__logf)
LOSSFOLD_REFUSE(__powf)
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

#undef LOSSFOLD_REFUSE_FOUR
#undef LOSSFOLD_REFUSE_BOTH
#undef LOSSFOLD_REFUSE

}  // namespace lossfold::detail::write_T_or_auto_not_float
