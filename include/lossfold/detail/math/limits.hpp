//! Helpers that give a formula its limit, in place of NaN or an early overflow, where a factor is zero,
//! infinite or huge; and that propagate NaN where a selection would have dropped it.
#pragma once

#include <lossfold/detail/autodiff/chain.hpp>
#include <lossfold/detail/math/compare.hpp>
#include <lossfold/detail/math/scalar.hpp>

namespace lossfold::detail {

//! `factor * x`, but zero for a zero factor even if `x` is not finite.
template <class V>
LOSSFOLD_HD V unless_zero(V factor, V x) {
  return lossfold::select(is_equal(factor, V(0)), 0, factor * x);
}

//! `x * factor`. On the host, a product that a factor below one would make subnormal may be zero instead,
//! since a CPU takes a hundred cycles over such a multiplication.
template <class V>
LOSSFOLD_HD V flushed_product(V x, V factor) {
#if defined(LOSSFOLD_VECTOR_MATH)
  // Read as an integer, a float is its base-2 logarithm to within 0.1, so this test needs no multiplication.
  using scalar::magnitude_bits;
  const auto shrinkage = magnitude_bits(V(1)) - magnitude_bits(factor);
  const auto least = magnitude_bits(scalar::smallest_normal<V>) / 4 * 3;
  x = scalar::choose((shrinkage > 0) & (magnitude_bits(x) < least + shrinkage), V(0), x);
#endif
  return x * factor;
}

//! `min(x, bound)`, or NaN if `x` is NaN. `bound` is not NaN. One instruction in float from sm_80 on.
template <class V>
LOSSFOLD_HD V at_most(V x, V bound) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  if constexpr (scalar::is_float<V>) {
    return scalar::min_or_nan(x, bound);
  } else
#endif
  {
    return lossfold::select(is_less(bound, x), bound, x);
  }
}

//! More than the logarithm of any finite number. With `x` capped at this, `exp(x) - y * x` is infinite for an
//! infinite `x`, and not NaN.
inline constexpr double beyond_overflow = 2048;

//! `exp(x)` as a factor that is applied in four parts, so that a product is out of range only if it must be.
template <class V>
class wide_exp {
 public:
  LOSSFOLD_HD explicit wide_exp(V x) : fourth_root_(scalar::exp(-at_most(-at_most(x, reach), reach) / 4)) {}

  //! `exp(x) * factor`. A factor of zero or infinity is returned as it is, whatever `x` is.
  LOSSFOLD_HD V times(V factor) const { return times_root(times_root(factor)); }

  //! `exp(x) * first * second`, where `first * second` may be out of range. Zero if `second` is zero.
  LOSSFOLD_HD V times(V first, V second) const { return times_root(unless_zero(second, times_root(first))); }

 private:
  //! The bound on `|x|`. No two factors can make up for more, and the fourth root is still a normal number.
  static constexpr V reach = scalar::is_float<V> ? 340 : 2800;

  LOSSFOLD_HD V times_root(V x) const { return x * fourth_root_ * fourth_root_; }

  V fourth_root_;
};

template <int Spared, class V, int K, int... Is, int... Js>
LOSSFOLD_HD expansion<V, K> select_each(bool condition, const expansion<V, K>& a, const expansion<V, K>& b,
                                        indices<Is...> /*slopes*/, indices<Js...> /*curvatures*/) {
  return {Spared > 0 ? b.value : lossfold::select(condition, a.value, b.value),
          {(Spared > 1 + Is ? b.slopes[Is] : lossfold::select(condition, a.slopes[Is], b.slopes[Is]))...},
          {lossfold::select(condition, a.curvatures[Js], b.curvatures[Js])...}};
}

//! `a` if `condition` holds, else `b`. The first `Spared` members, counting the value and then the slopes,
//! always come from `b`.
template <int Spared = 0, class V, int K>
LOSSFOLD_HD expansion<V, K> select_expansion(bool condition, const expansion<V, K>& a,
                                             const expansion<V, K>& b) {
  return select_each<Spared>(condition, a, b, make_indices<K>{}, curvature_positions<K>{});
}

template <class V, int... Is, int... Js>
LOSSFOLD_HD expansion<V, sizeof...(Is)> filled_with(V x, indices<Is...> /*slopes*/,
                                                    indices<Js...> /*curvatures*/) {
  return {x, {(static_cast<void>(Is), x)...}, {(static_cast<void>(Js), x)...}};
}

//! `f`, or NaN in every member if `undefined`. The caller promises that the first `Carried` members, counting
//! the value and then the slopes, are NaN already in that case, which saves their selections.
template <int Carried = 0, class V, int K>
LOSSFOLD_HD expansion<V, K> nan_where(bool undefined, const expansion<V, K>& f) {
  return select_expansion<scalar::assumes_finite ? 0 : Carried>(
      undefined, filled_with(scalar::nan<V>(), make_indices<K>{}, curvature_positions<K>{}), f);
}

//! `chain` for a loss: NaN in any argument makes the value and every derivative NaN.
template <int Carried = 0, class T, class... Rest>
LOSSFOLD_HD T chain_loss(const expansion<value_t<T>, 1 + sizeof...(Rest)>& f, const T& first,
                         const Rest&... rest) {
  return chain(nan_where<Carried>(any_nan(first, rest...), f), first, rest...);
}

//! `result` is a function of `x`, with an infinite slope if `is_singular`. In a direction where the
//! derivative of `x` is zero, the chain rule then gave infinity times zero. This replaces that NaN by zero.
template <class T>
LOSSFOLD_HD T zero_where_stationary([[maybe_unused]] bool is_singular, T result,
                                    [[maybe_unused]] const T& x) {
  if constexpr (is_dual<T>) {
    LOSSFOLD_UNROLL
    for (int i = 0; i < T::directions; ++i) {
      auto& out = result.tangents[i];
      const auto& along = x.tangents[T::first_variable(i)];
      const bool is_stationary = along.active & is_singular & (along.first == 0);
      out.first = lossfold::select(is_stationary, 0, out.first);
      const bool is_stationary_across =
          (i >= T::variables) & is_singular & (x.tangents[T::second_variable(i)].first == 0);
      out.second = lossfold::select((is_stationary | is_stationary_across) & (x.tangents[i].second == 0), 0,
                                    out.second);
    }
  }
  return result;
}

}  // namespace lossfold::detail
