//! What keeps a formula right where one of its factors is zero, infinite or NaN.
#pragma once

#include <lossfold/config.hpp>
#include <lossfold/detail/math/scalar.hpp>
#include <lossfold/math/piecewise.hpp>
#include <lossfold/math/with_derivatives.hpp>

namespace lossfold::detail {

//! `factor * x`, but zero for a zero factor even if `x` is not finite.
template <class V>
LOSSFOLD_HD V unless_zero(V factor, V x) {
  return lossfold::select(is_equal(factor, V(0)), 0, factor * x);
}

//! `x * factor`. On the host it may be zero where a factor below one makes it subnormal, as a CPU takes a
//! hundred cycles over such a product.
template <class V>
LOSSFOLD_HD V flushed_product(V x, V factor) {
#if defined(LOSSFOLD_VECTOR_MATH)
  // A number's bits are its logarithm, to within a tenth of a binade.
  using scalar::magnitude_bits;
  const auto shrinkage = magnitude_bits(V(1)) - magnitude_bits(factor);
  const auto least = magnitude_bits(scalar::smallest_normal<V>) / 4 * 3;
  x = scalar::choose((shrinkage > 0) & (magnitude_bits(x) < least + shrinkage), V(0), x);
#endif
  return x * factor;
}

//! The lesser of `x` and `bound`, which is not NaN. NaN stays. One instruction in float on a GPU.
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

//! Above the logarithm of any finite number. Capped here, a logarithm cannot cancel its infinite exponential.
inline constexpr double beyond_overflow = 2048;

//! `exp(x)` as a factor that does not overflow or underflow before its product does.
template <class V>
class wide_exp {
 public:
  LOSSFOLD_HD explicit wide_exp(V x) : fourth_root_(scalar::exp(-at_most(-at_most(x, reach), reach) / 4)) {}

  //! A factor of zero or infinity is the result, whatever the exponent.
  LOSSFOLD_HD V times(V factor) const { return times_root(times_root(factor)); }

  //! For two factors whose own product may be out of range. A zero `second` is the result.
  LOSSFOLD_HD V times(V first, V second) const { return times_root(unless_zero(second, times_root(first))); }

 private:
  //! No two factors offset more, and the fourth root stays a normal number.
  static constexpr V reach = scalar::is_float<V> ? 340 : 2800;

  LOSSFOLD_HD V times_root(V x) const { return x * fourth_root_ * fourth_root_; }

  V fourth_root_;
};

template <int Spared, class V, int K, int... Is, int... Js>
LOSSFOLD_HD expansion<V, K> select_each(bool condition, const expansion<V, K>& a, const expansion<V, K>& b,
                                        position_list<Is...> /*slopes*/,
                                        position_list<Js...> /*curvatures*/) {
  return {Spared > 0 ? b.value : lossfold::select(condition, a.value, b.value),
          {(Spared > 1 + Is ? b.slopes[Is] : lossfold::select(condition, a.slopes[Is], b.slopes[Is]))...},
          {lossfold::select(condition, a.curvatures[Js], b.curvatures[Js])...}};
}

//! `a` if `condition` holds, else `b`. The first `Spared` numbers, counting the value and then the slopes,
//! are always those of `b`.
template <int Spared = 0, class V, int K>
LOSSFOLD_HD expansion<V, K> select_expansion(bool condition, const expansion<V, K>& a,
                                             const expansion<V, K>& b) {
  return select_each<Spared>(condition, a, b, slope_positions<K>{}, curvature_positions<K>{});
}

template <class V, int... Is, int... Js>
LOSSFOLD_HD expansion<V, sizeof...(Is)> filled_with(V x, position_list<Is...> /*slopes*/,
                                                    position_list<Js...> /*curvatures*/) {
  return {x, {(static_cast<void>(Is), x)...}, {(static_cast<void>(Js), x)...}};
}

//! `f`, made NaN throughout if `undefined`. Its first `Carried` numbers become NaN by their own arithmetic,
//! and are spared the cost.
template <int Carried = 0, class V, int K>
LOSSFOLD_HD expansion<V, K> nan_where(bool undefined, const expansion<V, K>& f) {
  return select_expansion<scalar::assumes_finite ? 0 : Carried>(
      undefined, filled_with(scalar::nan<V>(), slope_positions<K>{}, curvature_positions<K>{}), f);
}

//! `chain` for a loss: NaN in any argument makes the value and every derivative NaN.
template <int Carried = 0, class T, class... Rest>
LOSSFOLD_HD T chain_loss(const expansion<value_t<T>, 1 + sizeof...(Rest)>& f, const T& first,
                         const Rest&... rest) {
  return chain(nan_where<Carried>(any_nan(first, rest...), f), first, rest...);
}

//! `result`, a function of `x` whose slope is infinite where `steep`. There it has no derivative in a
//! direction that leaves `x` as it is.
template <class T>
LOSSFOLD_HD T still_unless_moved([[maybe_unused]] bool steep, T result, [[maybe_unused]] const T& x) {
  if constexpr (is_dual<T>) {
    LOSSFOLD_UNROLL
    for (int i = 0; i < T::directions; ++i) {
      auto& out = result.tangents[i];
      const auto& along = x.tangents[T::first_variable(i)];
      const bool still = along.active & steep & (along.first == 0);
      out.first = lossfold::select(still, 0, out.first);
      const bool still_across = (i >= T::variables) & steep & (x.tangents[T::second_variable(i)].first == 0);
      out.second = lossfold::select((still | still_across) & (x.tangents[i].second == 0), 0, out.second);
    }
  }
  return result;
}

}  // namespace lossfold::detail
