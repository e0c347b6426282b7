//! The formulas of the divergences in rows/divergences.hpp.
#pragma once

#include <lossfold/detail/losses/row_guards.hpp>
#include <lossfold/rows/gather.hpp>

namespace lossfold::detail {

//! KL(teacher || student), or the other way round if `Reversed`.
template <bool Reversed>
struct kl_formula {
  static constexpr int reductions = 3;
  using one_plain_sweep = kl_formula;

  template <class Factor, class Student, class Teacher>
  static LOSSFOLD_HD auto of(const Factor& inverse, const Student& student, const Teacher& teacher) {
    if constexpr (Reversed) {
      return kl_formula<false>::of(inverse, teacher, student);
    } else {
      const auto [p, q] =
          lossfold::sweep(lossfold::softmax_of(scale_logits(student, inverse)),
                          lossfold::softmax_of(scale_logits(teacher, inverse), lossfold::log_ratio<0>()));
      return within_range(q.mean[0], scalar::infinity<decltype(q.largest)>());
    }
  }
};

//! KL(teacher || student) among the teacher's classes, minus the logarithm of the student's mass on them. In
//! this form the short sweep needs nothing of the whole row, so on a GPU it runs while that is being loaded.
struct top_k_kl_formula {
  static constexpr int reductions = 4;

  template <class Factor, class Student, class Teacher, class Indices>
  static LOSSFOLD_HD auto of(const Factor& inverse, const Student& student, const Teacher& teacher,
                             const Indices& indices) {
    using T = typename Student::context_type::compute_type;
    const T infinity = scalar::infinity<T>();
    const auto s = scale_logits(student, inverse);
    const auto chosen = lossfold::select(teacher == -infinity, -infinity, lossfold::gather(s, indices));
    const auto [p, q] =
        lossfold::sweep(lossfold::softmax_of(chosen),
                        lossfold::softmax_of(scale_logits(teacher, inverse), lossfold::log_ratio<0>()));
    const auto all = lossfold::split_logsumexp(s);
    const auto loss = q.mean[0] + ((all.excess - p.excess) + offset_from(all.largest, p.largest));

    // Only repeated indices can make the loss negative by more than a rounding error.
    T value = value_of(loss);
    if (value < 0 && value > -64 * stl::numeric_limits<T>::epsilon()) value = 0;
    if (is_masked(p.excess) && is_finite(all.excess + q.excess)) value = infinity;
    return with_value(loss, value);
  }
};

//! `(1 - beta) p log(p / m) + beta q log(q / m)`, for `m = (1 - beta) p + beta q`, where `p` and `q` are the
//! probabilities of the logits `s` and `t`. Its derivative by `log p` is its first half, and that by `log q`
//! its second. That by `beta` leaves out `p - q`, which sums to zero.
template <class V>
struct jensen_shannon_term {
  V s_largest;
  V t_largest;

  template <class T>
  LOSSFOLD_HD T operator()(T s, T t, T s_excess, T t_excess, T beta) const {
    const values<T, 5> slopes = gradient(s, t, s_excess, t_excess, beta);
    return slopes[0] + slopes[1];
  }

  template <class T>
  LOSSFOLD_HD values<T, 5> gradient(T s, T t, T s_excess, T t_excess, T beta) const {
    constexpr T tiny = stl::numeric_limits<T>::min();  // Avoids the logarithm of zero.
    const T p = class_of<T>(s, s_largest, s_excess).p;
    const T q = class_of<T>(t, t_largest, t_excess).p;
    const T inverse = scalar::fast_reciprocal((1 - beta) * p + (beta * q + tiny));
    const T of_p = p * scalar::fast_log2_of_normal(p * inverse + tiny);
    const T of_q = q * scalar::fast_log2_of_normal(q * inverse + tiny);
    const T by_p = of_p * ((1 - beta) * T(ln_2));
    const T by_q = of_q * (beta * T(ln_2));
    return {by_p, by_q, -by_p, -by_q, (of_q - of_p) * T(ln_2)};
  }
};

//! No term separates into factors of one element and of the softmaxes' totals, so this takes two sweeps.
template <class Factor, class Beta, class Student, class Teacher>
LOSSFOLD_HD auto jensen_shannon_of(const Factor& inverse, const Beta& beta, const Student& student,
                                   const Teacher& teacher) {
  using T = typename Student::context_type::compute_type;
  const auto s = scale_logits(student, inverse);
  const auto t = scale_logits(teacher, inverse);
  const auto [p, q] = lossfold::sweep(lossfold::softmax_of(s), lossfold::softmax_of(t));
  const auto total = lossfold::sum(
      lossfold::map(jensen_shannon_term<T>{p.largest, q.largest}, s, t, p.excess, q.excess, beta));

  // The bound is the entropy of beta, so it is at least `4 log(2) beta (1 - beta)`. Rows below that skip it.
  const T b = value_of(beta);
  const T value = lossfold::select(is_finite(p.excess + q.excess), value_of(total), scalar::nan<T>());
  T most = scalar::infinity<T>();
  if (value > T(2.7) * b * (1 - b)) most = rounded_down(-b * scalar::log(b) - (1 - b) * scalar::log1p(-b));
  return within_range(with_value(total, value), most);
}

}  // namespace lossfold::detail
