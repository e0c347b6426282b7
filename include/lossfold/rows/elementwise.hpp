//! Elementwise functions of rows. They and the operators take any mix of rows and numbers, and return a lazy
//! row: a formula that is evaluated only when a reduction reads it.
#pragma once

#include <lossfold/detail/rows/operators.hpp>

namespace lossfold {

//! `f` of each element of `arguments`, which are rows and numbers. `f` is written like an elementwise loss,
//! and may be one. A GPU also calls it on zeros that pad the row, and discards those results.
template <class F, class... Arguments, detail::if_any_row<Arguments...> = 0>
LOSSFOLD_HD auto map(const F& f, const Arguments&... arguments) {
  return detail::apply_lazily(detail::mapped<F>{f}, arguments...);
}

//! The integers 0, 1, 2, ..., as a row of the length of `row`.
template <class Context, class Formula>
LOSSFOLD_HD auto index(const detail::lazy_row<Context, Formula>& row) {
  return detail::lazy_row<Context, detail::index_formula<Formula::lengths>>{row.context, {{}, row.size()}};
}

template <class Condition, class A, class B, detail::if_any_row<Condition, A, B> = 0>
LOSSFOLD_HD auto select(const Condition& condition, const A& a, const B& b) {
  return detail::apply_lazily(detail::row_select{}, condition, a, b);
}

template <class Context, class Formula>
LOSSFOLD_HD auto isnan(const detail::lazy_row<Context, Formula>& row) {
  return detail::apply_lazily(detail::row_isnan{}, row);
}

template <class Context, class Formula>
LOSSFOLD_HD auto stop_gradient(const detail::lazy_row<Context, Formula>& row) {
  return detail::apply_lazily(detail::row_constant{}, row);
}

template <class Context, class Formula>
LOSSFOLD_HD auto exp(const detail::lazy_row<Context, Formula>& row) {
  return lossfold::map(detail::row_exp{}, row);
}

// Overloads a function of math.hpp for rows.
#define LOSSFOLD_ROW_FUNCTION(name, arity)                                                                  \
  namespace detail {                                                                                        \
  struct row_##name {                                                                                       \
    template <class... Values>                                                                              \
    LOSSFOLD_HD auto operator()(const Values&... items) const {                                             \
      return lossfold::name(items...);                                                                      \
    }                                                                                                       \
  };                                                                                                        \
  }                                                                                                         \
  template <class... Arguments,                                                                             \
            detail::stl::enable_if_t<sizeof...(Arguments) == (arity) && (detail::is_row<Arguments> || ...), \
                                     int> = 0>                                                              \
  LOSSFOLD_HD auto name(const Arguments&... arguments) {                                                    \
    return lossfold::map(detail::row_##name{}, arguments...);                                               \
  }

LOSSFOLD_ROW_FUNCTION(abs, 1)
LOSSFOLD_ROW_FUNCTION(atan, 1)
LOSSFOLD_ROW_FUNCTION(atan2, 2)
LOSSFOLD_ROW_FUNCTION(ceil, 1)
LOSSFOLD_ROW_FUNCTION(clamp, 3)
LOSSFOLD_ROW_FUNCTION(cos, 1)
LOSSFOLD_ROW_FUNCTION(digamma, 1)
LOSSFOLD_ROW_FUNCTION(erf, 1)
LOSSFOLD_ROW_FUNCTION(erfc, 1)
LOSSFOLD_ROW_FUNCTION(expm1, 1)
LOSSFOLD_ROW_FUNCTION(floor, 1)
LOSSFOLD_ROW_FUNCTION(lgamma, 1)
LOSSFOLD_ROW_FUNCTION(log, 1)
LOSSFOLD_ROW_FUNCTION(log1p, 1)
LOSSFOLD_ROW_FUNCTION(log_ndtr, 1)
LOSSFOLD_ROW_FUNCTION(logaddexp, 2)
LOSSFOLD_ROW_FUNCTION(max, 2)
LOSSFOLD_ROW_FUNCTION(min, 2)
LOSSFOLD_ROW_FUNCTION(pow, 2)
LOSSFOLD_ROW_FUNCTION(rint, 1)
LOSSFOLD_ROW_FUNCTION(round, 1)
LOSSFOLD_ROW_FUNCTION(sigmoid, 1)
LOSSFOLD_ROW_FUNCTION(sign, 1)
LOSSFOLD_ROW_FUNCTION(sin, 1)
LOSSFOLD_ROW_FUNCTION(softplus, 1)
LOSSFOLD_ROW_FUNCTION(sqrt, 1)
LOSSFOLD_ROW_FUNCTION(tanh, 1)
LOSSFOLD_ROW_FUNCTION(trigamma, 1)
LOSSFOLD_ROW_FUNCTION(trunc, 1)
LOSSFOLD_ROW_FUNCTION(xlogy, 2)

#undef LOSSFOLD_ROW_FUNCTION

}  // namespace lossfold
