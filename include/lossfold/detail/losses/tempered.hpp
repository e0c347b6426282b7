//! Makes a row loss with a temperature from its formula.
#pragma once

#include <lossfold/detail/losses/row_guards.hpp>

namespace lossfold::detail {

//! `Formula` has `reductions`, and a static member `of(1 / temperature, operands...)`.
template <class Formula>
class tempered {
 public:
  static constexpr int reductions = Formula::reductions;
  using one_plain_sweep = stl::conditional_t<has_one_plain_sweep<Formula>, tempered, void>;

  tempered() = default;
  LOSSFOLD_HD explicit tempered(double temperature)
      : inverse_(1 / checked_option<domains>("the temperature", temperature).template as<double>()) {}

  template <class Logits, class... Others>
  LOSSFOLD_HD auto operator()(Logits logits, Others... others) const
      -> decltype(Formula::of(stl::declval<typename Logits::context_type::compute_type>(), logits,
                              others...)) {
    return Formula::of(inverse_.as<typename Logits::context_type::compute_type>(), logits, others...);
  }

 private:
  friend class options_first<tempered>;
  using domains = type_list<domain::positive>;

  template <class Option, class... Operands>
  static LOSSFOLD_HD auto of(const Option& temperature, const Operands&... operands) {
    return Formula::of(1 / temperature, operands...);
  }

  option_value inverse_{1};
};

}  // namespace lossfold::detail
