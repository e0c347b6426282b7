//! Divergences between two categorical distributions, in nats. Each takes the logits `(student, teacher)`,
//! and divides both by the temperature that its constructor takes, which is positive and 1 by default. The
//! result is not multiplied by the temperature's square.
#pragma once

#include <lossfold/detail/losses/divergence.hpp>
#include <lossfold/detail/losses/tempered.hpp>

namespace lossfold {

//! KL(teacher || student), the loss of distillation.
using forward_kl = detail::tempered<detail::kl_formula<false>>;

//! KL(student || teacher).
using reverse_kl = detail::tempered<detail::kl_formula<true>>;

//! KL(teacher || student) for a teacher that gives only k classes. The operands are `(student,
//! short_rows(values), short_rows(indices))`. The teacher is the softmax of its k values, which may therefore
//! be logits or log-probabilities, and the student is the softmax over all classes. A value of -inf is
//! padding.
using top_k_kl = detail::tempered<detail::top_k_kl_formula>;

//! `(1 - beta) KL(student || m) + beta KL(teacher || m)`, where `m = (1 - beta) student + beta teacher`.
//! `beta` lies strictly between 0 and 1. Divided by `beta`, the loss tends to `forward_kl` as `beta` tends
//! to 0; divided by `1 - beta`, it tends to `reverse_kl` as `beta` tends to 1.
class jensen_shannon {
 public:
  static constexpr int reductions = 3;

  jensen_shannon() = default;
  LOSSFOLD_HD explicit jensen_shannon(double temperature, double beta = 0.5)
      : inverse_(1 / detail::checked_option<domains, 0>("the temperature", temperature).as<double>()),
        beta_(detail::checked_option<domains, 1>("jensen_shannon's beta", beta)) {}

  template <class Student, class Teacher>
  LOSSFOLD_HD auto operator()(Student student, Teacher teacher) const {
    using T = typename Student::context_type::compute_type;
    return detail::jensen_shannon_of(inverse_.as<T>(), beta_.as<T>(), student, teacher);
  }

 private:
  friend class detail::options_first<jensen_shannon>;
  using domains = detail::type_list<detail::domain::positive, detail::domain::inside_zero_to_one>;

  template <class Temperature, class Beta, class Student, class Teacher>
  static LOSSFOLD_HD auto of(const Temperature& temperature, const Beta& beta, const Student& student,
                             const Teacher& teacher) {
    return detail::jensen_shannon_of(1 / temperature, beta, student, teacher);
  }

  detail::option_value inverse_{1};
  detail::option_value beta_{0.5};
};

}  // namespace lossfold
