//! Evaluates polynomials by Horner's rule.
#pragma once

#include <lossfold/values.hpp>

namespace lossfold::detail {

//! The constant term comes first. It is recursive, so that every compiler unrolls it.
template <int From = 0, class V, int N>
LOSSFOLD_HD V horner(const values<V, N>& coefficients, [[maybe_unused]] V x) {
  if constexpr (From + 1 == N) {
    return coefficients[From];
  } else {
    return horner<From + 1>(coefficients, x) * x + coefficients[From];
  }
}

}  // namespace lossfold::detail
