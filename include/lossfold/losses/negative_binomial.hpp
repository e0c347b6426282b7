//! The negative log-likelihood of an overdispersed count.
#pragma once

#include <lossfold/autodiff/chain.hpp>
#include <lossfold/config.hpp>
#include <lossfold/math/piecewise.hpp>
#include <lossfold/math/saddle_point.hpp>
#include <lossfold/math/scalar.hpp>
#include <lossfold/math/series.hpp>

namespace lossfold {
namespace detail {

//! The negative binomial loss in a form whose large terms are all positive.
//!
//! With size r, count y, n = r + y, p = r / (r + mean) and q = 1 - p, the loss is
//!
//!     log(n / r) + log r! + log y! - log n! - r log p - y log q.
//!
//! Expanding each log z! by Stirling's formula about z + 1, which is never below one, gathers the large terms
//! into r log a + y log b, for a = p (n + 1) / (r + 1) and b = q (n + 1) / (y + 1). Their first-order parts
//! cancel on paper, which leaves two divergences. The derivatives follow from the same expansion.
template <class V>
class negative_binomial {
 public:
  LOSSFOLD_HD negative_binomial(V log_mean, V log_size, V count)
      : r_(scalar::exp(log_size)), y_(count), n_(r_ + y_) {
    // Beyond this the mean would overflow, and p is too small to matter except through its logarithm.
    constexpr V largest = scalar::is_float<V> ? 86 : 700;
    const V capped = lossfold::select(log_mean > largest, largest, log_mean);
    const V mean = scalar::exp(capped);
    const V inverse_total = scalar::fast_reciprocal(r_ + mean);
    p_ = r_ * inverse_total;
    q_ = mean * inverse_total;
    d_ = -r_ * (excess_of_exp(capped, mean, y_) * inverse_total);
    a_ = {(d_ - q_) * over_r1_, log2_scaled(p_, log_size - log_mean, (n_ + 1) * over_r1_)};
    b_ = {-(d_ + p_) * over_y1_, log2_scaled(q_, log_mean - log_size, (n_ + 1) * over_y1_)};
  }

  LOSSFOLD_HD expansion<V, 3> expand() const {
    return {value(),
            {-d_, by_size(), by_count()},
            {n_ * p_ * q_, -q_ * d_, by_size_twice(), -p_, by_count_and_size(), by_count_twice()}};
  }

 private:
  //! `log2(scale * probability)`. Where the probability could underflow, its logit is its logarithm.
  static LOSSFOLD_HD V log2_scaled(V probability, V logit, V scale) {
    constexpr V log_floor = -64;
    constexpr auto floor = V(1.6038108905486379e-28);
    const bool tiny = logit < log_floor;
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
    const V otherwise = lossfold::select(y_ == 0, r_ * q_, scalar::nan<V>());
    return size_divergence() + lossfold::select(y_ > 0, positive_count, otherwise);
  }

  //! A derivative of Stirling's error at r + 1 less that at n + 1: exactly zero at y = 0, however it is
  //! fused.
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
    const V rest = y_ * r_ * (over_n_ * over_n_ + both * (r_ * (over_r1_ + over_n1_) - 1) / 2);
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
  V over_r1_ = scalar::fast_reciprocal(r_ + 1);
  V over_y1_ = scalar::fast_reciprocal(y_ + 1);
  V over_n1_ = scalar::fast_reciprocal(n_ + 1);
  V p_{};
  V q_{};
  V d_{};  //!< p (y - mean)
  ratio<V> a_{};
  ratio<V> b_{};
};

}  // namespace detail

//! The full negative log-likelihood of a count whose variance is `mean + mean^2 / size`. Accurate in float
//! for sizes from 1e-3 to 1e8, counts from 0 to 1e6 and any mean.
struct negative_binomial_nll {
  template <class T>
  LOSSFOLD_HD T operator()(T log_mean, T log_size, T count) const {
    using detail::value_of;
    // Not const: GCC would then keep it in memory, and not vectorise the loop around it.
    detail::negative_binomial loss(value_of(log_mean), value_of(log_size), value_of(count));
    return detail::chain(loss.expand(), log_mean, log_size, count);
  }
};

}  // namespace lossfold
