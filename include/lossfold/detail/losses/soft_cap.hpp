//! Scales a row of logits, and bends it into a bounded range.
#pragma once

#include <lossfold/detail/losses/row_guards.hpp>

namespace lossfold::detail {

//! `cap * tanh(scale * x / cap)`, from one exponential and one reciprocal, which its derivatives share. Its
//! error is absolute, about `cap` times the precision of `T`, so it suits small caps only.
struct quick_soft_cap {
  static constexpr int largest_cap = 64;

  template <class T>
  LOSSFOLD_HD T operator()(T x, T scale, T cap) const {
    return bend(x, scale, cap).value;
  }

  template <class T>
  LOSSFOLD_HD values<T, 3> gradient(T x, T scale, T cap) const {
    const auto [value, quarter_slope] = bend(x, scale, cap);
    const T moved = 4 * quarter_slope * lossfold::select(is_finite(x), x, 0);
    return {quarter_slope * (4 * scale), moved, (value - moved * scale) / cap};
  }

 private:
  template <class T>
  struct bent {
    T value;
    T quarter_slope;  //!< Of `tanh`.
  };

  template <class T>
  static LOSSFOLD_HD bent<T> bend(T x, T scale, T cap) {
    const T odds = quick_exp_of_product(scalar::abs(x), -2 * scale / cap);
    const T larger = scalar::fast_reciprocal(1 + odds);
    return {::copysign((cap - cap * odds) * larger, x), odds * larger * larger};
  }
};

//! Returns `use(logits)` for the logits after scaling and, unless `cap` is zero, soft capping. The cases have
//! different types, hence the callback.
template <class Logits, class Scale, class Cap, class Use>
LOSSFOLD_HD auto with_final_logits(const Logits& logits, const Scale& scale, const Cap& cap, const Use& use) {
  const auto scaled = scale_logits(logits, scale);
  if (cap == 0) return use(scaled);
#if defined(__CUDA_ARCH__)
  if constexpr (scalar::is_float<typename Logits::context_type::compute_type>) {
    if (cap <= quick_soft_cap::largest_cap) return use(lossfold::map(quick_soft_cap{}, logits, scale, cap));
  }
#endif
  return use(cap * lossfold::tanh(scale_logits(scaled, 1 / cap)));
}

}  // namespace lossfold::detail
