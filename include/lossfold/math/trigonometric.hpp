//! Trigonometric functions, with angles in radians.
#pragma once

#include <lossfold/detail/math/limits.hpp>
#include <lossfold/detail/math/poles.hpp>
#include <lossfold/math/piecewise.hpp>

namespace lossfold {

template <class A, class T = detail::real_t<A>>
LOSSFOLD_HD T sin(const A& x) {
  const auto v = detail::plain<T>(x);
  const auto sine = detail::scalar::sin(v);
  if constexpr (detail::is_dual<T>) {
    return detail::chain({sine, {detail::scalar::cos(v)}, {-sine}}, x);
  } else {
    return sine;
  }
}

template <class A, class T = detail::real_t<A>>
LOSSFOLD_HD T cos(const A& x) {
  const auto v = detail::plain<T>(x);
  const auto cosine = detail::scalar::cos(v);
  if constexpr (detail::is_dual<T>) {
    return detail::chain({cosine, {-detail::scalar::sin(v)}, {-cosine}}, x);
  } else {
    return cosine;
  }
}

template <class A, class T = detail::real_t<A>>
LOSSFOLD_HD T atan(const A& x) {
  const auto v = detail::plain<T>(x);
  const auto slope = 1 / (1 + v * v);
  return detail::chain({detail::scalar::atan(v), {slope}, {-2 * slope * detail::unless_zero(slope, v)}},
                       T(x));
}

//! The angle of the point `(x, y)`, from -pi to pi. Its derivatives at the origin are zero.
template <class A, class B, class T = detail::real_t<A, B>>
LOSSFOLD_HD T atan2(const A& y, const B& x) {
  const auto rise = detail::plain<T>(y);
  const auto run = detail::plain<T>(x);
  // The point is scaled onto the unit square, where its squared length cannot overflow or underflow.
  const auto size = lossfold::max(detail::scalar::abs(rise), detail::scalar::abs(run));
  const bool degenerate = (size == 0) | !detail::is_finite(size);
  const bool flat = degenerate & !lossfold::isnan(size);
  const auto scale = lossfold::select(flat, 1, size);
  const auto a = lossfold::select(flat, 0, rise / scale);
  const auto b = lossfold::select(flat, 0, run / scale);
  const auto inverse = lossfold::select(flat, 0, 1 / (a * a + b * b));
  const bool relative = detail::is_near_or_far<T>(size);
  const auto divisor = lossfold::select(relative, 1, scale);
  const auto bend = 2 * a * b * inverse * inverse / divisor / divisor;
  const auto twist = (a - b) * (a + b) * inverse * inverse / divisor / divisor;
  return detail::chain({detail::scalar::atan2(rise, run),
                        {b * inverse / divisor, -a * inverse / divisor},
                        {-bend, twist, bend}},
                       detail::in_units(relative, size, T(y)), detail::in_units(relative, size, T(x)));
}

}  // namespace lossfold
