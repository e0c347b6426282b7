//! The negative binomial loss and its derivatives, in three forms:
//! - the general form, `negative_binomial<V, false>`, which is a saddle-point form for all but extreme sizes;
//! - the moderate form, `negative_binomial<V, true>`, without its guards against overflow and underflow;
//! - the elementary form, for sizes so tiny or huge that the gamma functions simplify.
#pragma once

#include <lossfold/detail/core/tuple.hpp>
#include <lossfold/detail/math/limits.hpp>
#include <lossfold/detail/math/logistic.hpp>
#include <lossfold/detail/math/polygamma.hpp>
#include <lossfold/detail/math/saddle_point.hpp>

namespace lossfold::detail {

//! A GPU evaluates the moderate form first, and branches to the others for the few arguments that it does not
//! cover. On the host that branch would keep loops from being vectorized.
#if defined(__CUDA_ARCH__)
inline constexpr bool tries_moderate_form = true;
#else
inline constexpr bool tries_moderate_form = false;
#endif

template <class V>
LOSSFOLD_HD bool is_moderate(V logarithm) {
  return scalar::abs(logarithm) <= 32;
}

//! Whether the moderate form covers these arguments.
template <class V>
LOSSFOLD_HD bool is_moderate(V log_mean, V log_size, V count) {
  // The loss magnifies the mean's rounding error by the root of the lesser of the count and the size (see
  // `magnifies_exp`), so in float they must not both exceed about 1000.
  const V end = is_moderate(log_size) ? V(scalar::is_float<V> && log_size > V(6.9) ? 1024 : 1e18) : 0;
  // Compared as unsigned integers, negative counts and NaN are above any bound.
  using bits = stl::conditional_t<scalar::is_float<V>, stl::uint32_t, stl::uint64_t>;
  const bool moderate_count = same_bits<bits>(count) < same_bits<bits>(end);
  const bool moderate_mean = is_moderate(log_mean);
  return moderate_count & moderate_mean;
}

//! `exp(x)`, for a finite `x` at which it does not overflow. In float it takes half the instructions of
//! `exp`: the approximate `2^x`, corrected for the rounding of its exponent.
template <class V>
LOSSFOLD_HD V exp_of_moderate(V x) {
  if constexpr (scalar::is_float<V>) {
    const V exponent = x * V(1 / ln_2);
    const V power = scalar::fast_exp2(exponent);
    return ::fmaf(power, ::fmaf(exponent, V(-ln_2), x), power);
  } else {
    return scalar::exp(x);
  }
}

//! The negative binomial loss in a form whose large terms are all positive.
//!
//! With size r, count y, n = r + y, p = r / (r + mean) and q = 1 - p, the loss is
//!
//!     log(n / r) + log r! + log y! - log n! - r log p - y log q.
//!
//! Expanding each log z! by Stirling's formula about z + 1, which is never below one, gathers the large terms
//! into r log a + y log b, for a = p (n + 1) / (r + 1) and b = q (n + 1) / (y + 1). Their first-order parts
//! cancel on paper, which leaves two divergences. The derivatives follow from the same expansion.
template <class V, bool Moderate>
class negative_binomial {
 public:
  LOSSFOLD_HD negative_binomial(V log_mean, V log_size, V count)
      : r_(scalar::exp(log_size)), y_(count), n_(r_ + y_) {
    const V scale_p = (n_ + 1) * over_r1_;
    const V scale_q = (n_ + 1) * over_y1_;
    V mean = Moderate ? exp_of_moderate(log_mean) : scalar::exp(log_mean);
    V inverse_total = scalar::fast_reciprocal(r_ + mean);
    V excess = mean - y_;
    V log2_a = scalar::fast_log2_of_normal(scale_p * (r_ * inverse_total));
    V log2_b = scalar::fast_log2_of_normal(scale_q * (mean * inverse_total));

    if constexpr (!Moderate) {
      const V logit = log_mean - log_size;
      const V capped = at_most(log_mean, mean_reach);
      mean = scalar::exp(capped);
      inverse_total = scalar::fast_reciprocal(r_ + mean);
      excess = excess_of_exp(capped, mean, y_);
      log2_a = log2_scaled(r_ * inverse_total, -logit, log_mean > mean_reach, scale_p);
      log2_b = log2_scaled(mean * inverse_total, logit, log_mean < -mean_reach, scale_q);
      cap_ratio_ = scalar::exp(lossfold::select(log_mean > mean_reach, mean_reach - log_mean, 0));
    }
    p_ = r_ * inverse_total;
    q_ = mean * inverse_total;
    d_ = -r_ * (excess * inverse_total);
    a_ = {(d_ - q_) * over_r1_, log2_a};
    b_ = {-(d_ + p_) * over_y1_, log2_b};
  }

  LOSSFOLD_HD V size() const { return r_; }

  LOSSFOLD_HD expansion<V, 3> expand() const {
    return {value(),
            {-d_, by_size(), by_count()},
            {n_ * p_ * q_ * cap_ratio_, -q_ * d_, by_size_twice(), -p_ * cap_ratio_, by_count_and_size(),
             by_count_twice()}};
  }

 private:
  //! Beyond this log mean, either way, p or q is too small to matter except through its logarithm.
  static constexpr V mean_reach = scalar::is_float<V> ? 86 : 700;
  static constexpr V log_floor = scalar::is_float<V> ? -64 : -640;

  //! A reciprocal that the compiler can hoist out of a loop over rows that share their size. It does not
  //! hoist the inline PTX of `fast_reciprocal`.
  static LOSSFOLD_HD V column_reciprocal(V x) {
#if defined(__CUDA_ARCH__)
    if constexpr (scalar::is_float<V>) return __fdividef(1, x);
#endif
    return scalar::fast_reciprocal(x);
  }

  //! `log2(scale * probability)`. Where the probability could underflow, or the mean was capped, the
  //! probability is so small that its logarithm equals its logit.
  static LOSSFOLD_HD V log2_scaled(V probability, V logit, bool out_of_reach, V scale) {
    constexpr auto floor = V(scalar::is_float<V> ? 1.6038108905486379e-28 : 1.1259823474166023e-278);
    const bool tiny = (logit < log_floor) | out_of_reach;
    const V log2 = scalar::fast_log2_of_normal(scale * lossfold::select(tiny, floor, probability));
    return lossfold::select(tiny, log2 + (logit - log_floor) * V(1 / ln_2), log2);
  }

  LOSSFOLD_HD V size_divergence() const { return a_.divergence(r_, r_ * a_.offset); }

  LOSSFOLD_HD V value() const {
    const V logarithms = scalar::fast_log2_of_normal((r_ + 1) * over_n1_ * (y_ + 1)) / 2 -
                         scalar::fast_log2_of_normal(r_ * over_n_);
    const V stirling =
        stirling_error<0>(over_r1_) - stirling_error<0>(over_n1_) + stirling_error<0>(over_y1_);
    const V positive_count = logarithms * V(ln_2) + V(half_log_two_pi - 1) + stirling + p_ * y_ * over_r1_ +
                             q_ * r_ * over_y1_ + b_.divergence(y_, y_ * b_.offset);
    // At zero the constants cancel; leaving them out keeps a tiny loss accurate.
    const V otherwise = lossfold::select(Moderate || y_ == 0, r_ * q_, scalar::nan<V>());
    return size_divergence() + lossfold::select(Moderate ? y_ != 0 : y_ > 0, positive_count, otherwise);
  }

  //! A derivative of Stirling's error at r + 1, minus that at n + 1. The selection makes it exactly zero at
  //! `y = 0`, where a fused multiply-add could leave a rounding error.
  template <int Order>
  LOSSFOLD_HD V stirling_step() const {
    return lossfold::select(y_ == 0, 0, stirling_error<Order>(over_r1_) - stirling_error<Order>(over_n1_));
  }

  LOSSFOLD_HD V by_size() const {
    return size_divergence() + y_ * ((p_ - r_ * over_n1_ / 2) * over_r1_ - over_n_) + r_ * stirling_step<1>();
  }

  LOSSFOLD_HD V by_count() const {
    const V stirling = stirling_error<1>(over_y1_) - stirling_error<1>(over_n1_);
    return over_n_ - b_.log() - r_ * over_y1_ * over_n1_ / 2 + stirling;
  }

  LOSSFOLD_HD V by_size_twice() const {
    // Two arrangements of the leading terms: each cancels where the other does not.
    const V span = r_ + n_ + 1;
    const V both = over_r1_ * over_n1_;
    const V if_near =
        size_divergence() + y_ * p_ * (over_r1_ - span * both) + d_ * both * (q_ * span - r_ * d_);
    const V if_far = r_ * (r_ * both * y_ - a_.log()) + q_ * (d_ - r_);
    const V rest = (y_ * over_n_) * (r_ * over_n_) + y_ * (r_ * both) * (r_ * (over_r1_ + over_n1_) - 1) / 2;
    return lossfold::select(a_.near_one, if_near, if_far) + rest +
           r_ * (stirling_step<1>() + r_ * stirling_step<2>());
  }

  LOSSFOLD_HD V by_count_and_size() const {
    return (d_ + p_) * over_n1_ - r_ * over_n_ * over_n_ -
           r_ * (over_n1_ * over_n1_ / 2 + stirling_error<2>(over_n1_));
  }

  LOSSFOLD_HD V by_count_twice() const {
    const V stirling = stirling_error<2>(over_y1_) - stirling_error<2>(over_n1_);
    return r_ * over_y1_ * over_n1_ * (1 + (over_y1_ + over_n1_) / 2) - over_n_ * over_n_ + stirling;
  }

  V r_;
  V y_;
  V n_;
  V over_n_ = scalar::fast_reciprocal(n_);
  V over_r1_ = column_reciprocal(r_ + 1);
  V over_y1_ = scalar::fast_reciprocal(y_ + 1);
  V over_n1_ = scalar::fast_reciprocal(n_ + 1);
  V cap_ratio_ = 1;  //!< The capped mean over the true one.
  V p_{};
  V q_{};
  V d_{};  //!< p (y - mean)
  ratio<V> a_{};
  ratio<V> b_{};
};

//! The elementary form. Either the size is negligible beside 1 (`tiny`), or the count is negligible beside
//! both the size and the mean. The loss is then `r softplus(z) + y softplus(-z)` for
//! `z = log_mean - log_size`, plus terms that do not depend on the mean.
template <class V>
LOSSFOLD_HD expansion<V, 3> elementary_negative_binomial(V log_mean, V log_size, V y, V size_if_tiny,
                                                         bool tiny) {
  using lossfold::select;
  const V z = select(is_equal(log_mean, log_size), 0, log_mean - log_size);
  logistic s(z);
  const V p = s.complement;
  const V q = s.probability;
  const bool below = z < 0;
  const V lower = select(below, log_mean, log_size);

  // The first term and its derivatives are multiples of min(mean, size), or of that times the odds.
  const V deficit = horner(coefficients::log1p_to_one<V>(), s.odds);
  const V multiple = select(below, 1 - s.odds * deficit, select(is_finite(log_size), z, 0) + s.tail());
  const V size_multiple = select(below, s.larger - deficit, multiple - s.larger);
  const V square = s.larger * s.larger;
  const wide_exp<V> lesser(lower);
  const wide_exp<V> by_size(lower - select(below, -z, 0));
  const wide_exp<V> by_mean_twice(lower - select(below, 0, z));

  // What the count adds: log(n / r) if the size is tiny, else log y! - y log r.
  const V n = y + size_if_tiny;
  const V logarithm = scalar::log(select(tiny, n, y + 1));
  const V per_count = s.tail() + select(tiny, select(below, -z, 0), -at_most(lower, V(beyond_overflow)));
  const V added = select(tiny, y * per_count + (logarithm - log_size), y * (per_count + logarithm - 1));
  const V share = select(y == 0, 0, scalar::fast_quotient(y, n));
  const V rest = select(y == 0, 1, size_if_tiny / n);
  const V spread = y * s.slope();

  return {lesser.times(multiple) + select(y == 0, 0, select(y < 0, scalar::nan<V>(), added)),
          {lesser.times(s.larger) - y * p, by_size.times(size_multiple) + select(tiny, y * p - share, -y * q),
           per_count + select(tiny, 1 / n, positive_polygamma<0>(y + 1))},
          {by_mean_twice.times(square) + spread, by_size.times(square) - spread,
           by_size.times(size_multiple - square) + spread + select(tiny, share * rest, 0), -p,
           select(tiny, p - rest / n, -q), select(tiny, -1 / n / n, positive_polygamma<1>(y + 1))}};
}

//! The general form covers log sizes up to this, and down to at least its negative.
template <class V>
inline constexpr V highest_log_size = scalar::is_float<V> ? 43 : 350;

//! The loss at any arguments.
template <class V>
LOSSFOLD_HD expansion<V, 3> expand_negative_binomial(V log_mean, V log_size, V count) {
  // Above `highest` the loss is Poisson's to within rounding, so capping the size changes only the
  // derivatives by the size. That holds while the mean is negligible beside exp(highest).
  constexpr V lowest = scalar::is_float<V> ? -60 : -400;
  constexpr V highest = highest_log_size<V>;
  constexpr V highest_poisson_mean = highest - (scalar::is_float<V> ? V(16.5) : V(37));

  const bool tiny = log_size < lowest;
  const bool huge = log_size > highest;
  const bool is_elementary = tiny | (huge & (log_mean > highest_poisson_mean));
  const V capped = at_most(log_size, highest);
  // A GPU branches, so that it never holds both forms in registers.
  if (tries_moderate_form && is_elementary)
    return elementary_negative_binomial(log_mean, log_size, count, scalar::exp(capped), tiny);

  // Not const: GCC would then keep it in memory, and not vectorize the loop around it.
  negative_binomial<V, false> general(log_mean, capped, count);
  expansion<V, 3> loss = general.expand();
  if (scalar::worth_computing(scalar::abs(log_size) > highest)) {
    const V dilution = scalar::exp(lossfold::select(huge, highest - log_size, 0));
    loss.slopes[1] *= dilution;
    loss.curvatures[1] *= dilution;
    loss.curvatures[2] *= dilution;
    loss.curvatures[4] *= dilution;
  }
  if (tries_moderate_form) return loss;
  return select_expansion(
      is_elementary, elementary_negative_binomial(log_mean, log_size, count, general.size(), tiny), loss);
}

//! On a GPU this rare path is out of line, but only in float. In double the call would spill registers, which
//! ptxas can miscompile.
LOSSFOLD_COLD expansion<float, 3> expand_negative_binomial(float log_mean, float log_size, float count) {
  return expand_negative_binomial<float>(log_mean, log_size, count);
}

//! The base of a `usual_form` whose second operand is a log size: it covers the sizes of the general form.
struct for_usual_sizes {
  template <class Operands>
  static LOSSFOLD_HD bool covers(const Operands& operands) {
    return scalar::abs(static_cast<float>(at<1>(operands))) <= highest_log_size<float>;
  }
};

struct usual_negative_binomial_nll : for_usual_sizes {
  template <class T>
  LOSSFOLD_HD T operator()(T log_mean, T log_size, T count) const {
    negative_binomial<value_t<T>, false> general(value_of(log_mean), value_of(log_size), value_of(count));
    auto loss = general.expand();
    return chain_loss<3>(loss, log_mean, log_size, count);
  }
};

}  // namespace lossfold::detail
