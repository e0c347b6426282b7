//! A divergence is the sum of a `Term` over the classes. A term is a functor of the two log-probabilities,
//! with its own `gradient`, and `largest_sum<T>()` bounds the divergence.
#pragma once

#include <lossfold/detail/losses/row_guards.hpp>

namespace lossfold::detail {

struct unbounded_term {
  template <class T>
  static LOSSFOLD_HD T largest_sum() {
    return scalar::infinity<T>();
  }
};

//! `q (log q - log p)`, but zero where `q` is masked. The gradient by `log q` leaves out the term `q`, which
//! contributes zero through a softmax.
struct kl_term : unbounded_term {
  template <class T>
  LOSSFOLD_HD T operator()(T log_p, T log_q) const {
    return quick_exp(log_q) * raised(stl::numeric_limits<T>::lowest(), log_q - log_p);
  }

  template <class T>
  LOSSFOLD_HD values<T, 2> gradient(T log_p, T log_q) const {
    return {-quick_exp(log_q), (*this)(log_p, log_q)};
  }
};

struct reverse_kl_term : unbounded_term {
  template <class T>
  LOSSFOLD_HD T operator()(T log_p, T log_q) const {
    return kl_term{}(log_q, log_p);
  }

  template <class T>
  LOSSFOLD_HD values<T, 2> gradient(T log_p, T log_q) const {
    return {(*this)(log_p, log_q), -quick_exp(log_p)};
  }
};

//! `(p log(p / m) + q log(q / m)) / 2`, for `m = (p + q) / 2`. Its derivative by `log p` is its first half,
//! and that by `log q` its second.
struct jensen_shannon_term {
  template <class T>
  static LOSSFOLD_HD T largest_sum() {
    return rounded_down(T(ln_2));
  }

  template <class T>
  LOSSFOLD_HD T operator()(T log_p, T log_q) const {
    const values<T, 2> halves = gradient(log_p, log_q);
    return halves[0] + halves[1];
  }

  template <class T>
  LOSSFOLD_HD values<T, 2> gradient(T log_p, T log_q) const {
    constexpr T tiny = stl::numeric_limits<T>::min();  // Avoids the logarithm of zero.
    const values<T, 2> both{quick_exp(log_p), quick_exp(log_q)};
    const T inverse = scalar::fast_reciprocal(both[0] / 2 + (both[1] / 2 + tiny));
    const auto half = [&](T p) { return p * T(ln_2 / 2) * scalar::fast_log2_of_normal(p * inverse + tiny); };
    return {half(both[0]), half(both[1])};
  }
};

template <class Term>
class divergence {
 public:
  static constexpr int reductions = 3;

  divergence() = default;
  LOSSFOLD_HD explicit divergence(double temperature)
      : inverse_(1 / checked_option<domains>("the temperature", temperature).template as<double>()) {}

  template <class Student, class Teacher>
  LOSSFOLD_HD auto operator()(Student student, Teacher teacher) const {
    return of_scaled(inverse_.as<typename Student::context_type::compute_type>(), student, teacher);
  }

 private:
  friend class options_first<divergence>;
  using domains = type_list<domain::positive>;

  template <class Option, class Student, class Teacher>
  static LOSSFOLD_HD auto of(const Option& temperature, const Student& student, const Teacher& teacher) {
    return of_scaled(1 / temperature, student, teacher);
  }

  template <class Option, class Student, class Teacher>
  static LOSSFOLD_HD auto of_scaled(const Option& inverse, const Student& student, const Teacher& teacher) {
    using T = typename Student::context_type::compute_type;
    const auto p = scale_logits(student, inverse);
    const auto q = scale_logits(teacher, inverse);
    const auto of_p = lossfold::split_logsumexp(p);
    const auto of_q = lossfold::split_logsumexp(q);
    const auto total =
        lossfold::sum(lossfold::map(Term{}, lossfold::log_softmax(p, of_p), lossfold::log_softmax(q, of_q)));
    // With valid logits the sum is NaN only where one row masks a class whose probability underflows in the
    // other: zero times infinity. The true divergence is infinite there.
    const auto value = lossfold::select(lossfold::isnan(total), scalar::infinity<T>(), value_of(total));
    return within_range(with_value(total, is_finite(of_p.excess + of_q.excess) ? value : scalar::nan<T>()),
                        Term::template largest_sum<T>());
  }

  option_value inverse_{1};
};

}  // namespace lossfold::detail
