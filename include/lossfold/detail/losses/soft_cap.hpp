//! Scales a row of logits, and bends it into a bounded range.
#pragma once

#include <lossfold/detail/losses/row_guards.hpp>

namespace lossfold::detail {

//! `cap * tanh(scale * x / cap)`, from one exponential and one reciprocal, which its derivatives share. Its
//! error is absolute, about `cap` times the precision of `T`, so it suits small caps only.
struct quick_soft_cap {
  static constexpr int largest_cap = 64;
  float rate;  //!< `-2 * scale / cap`

  template <class T>
  LOSSFOLD_HD T operator()(T x, T /*scale*/, T cap) const {
    return bend(x, cap).value;
  }

  template <class T>
  LOSSFOLD_HD values<T, 3> gradient(T x, T scale, T cap) const {
    const auto [value, quarter_slope] = bend(x, cap);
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
  LOSSFOLD_HD bent<T> bend(T x, T cap) const {
    const T odds = quick_exp_of_product(scalar::abs(x), T(rate));
    const T larger = scalar::fast_reciprocal(1 + odds);
    return {::copysign((cap - cap * odds) * larger, x), odds * larger * larger};
  }
};

//! The formula that a cap takes. If that is `unknown` at compile time, each costs a copy of the loss's code.
enum class cap_form { unknown, none, quick, exact };

//! Returns `use(logits)` for the logits after scaling and, unless `cap` is zero, soft capping. The cases have
//! different types, hence the callback. The caller gives `1 / cap`, since a kernel would divide again for
//! each packet.
template <cap_form Form, class Logits, class Scale, class Cap, class Use>
LOSSFOLD_HD auto with_final_logits(const Logits& logits, const Scale& scale, [[maybe_unused]] const Cap& cap,
                                   [[maybe_unused]] const Cap& inverse, const Use& use) {
#if defined(__CUDA_ARCH__)
  constexpr bool has_quick_form = scalar::is_float<typename Logits::context_type::compute_type>;
#else
  constexpr bool has_quick_form = false;
#endif
  if constexpr (Form == cap_form::unknown) {
    if (cap == 0) return with_final_logits<cap_form::none>(logits, scale, cap, inverse, use);
    if constexpr (has_quick_form) {
      if (cap <= quick_soft_cap::largest_cap)
        return with_final_logits<cap_form::quick>(logits, scale, cap, inverse, use);
    }
    return with_final_logits<cap_form::exact>(logits, scale, cap, inverse, use);
  } else if constexpr (Form == cap_form::none) {
    return use(scale_logits(logits, scale));
  } else if constexpr (Form == cap_form::quick && has_quick_form) {
    return use(lossfold::map(quick_soft_cap{-2 * value_of(scale) * value_of(inverse)}, logits, scale, cap));
  } else {
    return use(cap * lossfold::tanh(scale_logits(scale_logits(logits, scale), inverse)));
  }
}

}  // namespace lossfold::detail
