//! Adaptors wrap a functor to weight or drop elements, or to set the precision. They compose in any order:
//! `masked(weighted(f))` takes the operands of `f`, then the weight, then the mask.
//!
//! A dropped element adds exactly zero to every sum and derivative, even if it holds NaN, and other reducers
//! do not see it. A mean divides by the total weight of the elements that were kept.
#pragma once

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

#include <lossfold/detail/core/invoke.hpp>
#include <lossfold/math.hpp>

namespace lossfold {
namespace detail {

//! The result of `f` with weight 1 if `keep`; otherwise zero with weight 0, and `f` is not called.
template <class T, int Arity, class F, class Operands>
LOSSFOLD_HD auto invoke_if(bool keep, const F& f, const Operands& operands) {
  decltype(as_weighted<T>(invoke_in<T, Arity>(f, operands))) result{};
  if (keep) result = as_weighted<T>(invoke_in<T, Arity>(f, operands));
  return result;
}

//! The target: the last operand of the loss itself, before any weights and masks.
template <class F, int Arity, class Operands>
LOSSFOLD_HD const auto& target_of(const Operands& operands) {
  return at<Arity - 1 - adaptor_operands<F>>(operands);
}

struct weighting : adaptor {
  static constexpr int own_operands = 1;

  template <class T, int Arity, class F, class Operands>
  static LOSSFOLD_HD auto apply(const F& f, const Operands& operands) {
    return apply_weight(invoke_in<T, Arity - 1>(f, operands), static_cast<T>(at<Arity - 1>(operands)));
  }
};

//! Base of the adaptors that drop elements. Each calls the loss only if its `keeps(operands)` is true.
struct dropping : adaptor {};

struct masking : dropping {
  static constexpr int own_operands = 1;

  template <class T, int Arity, class F, class Operands>
  static LOSSFOLD_HD bool keeps(const Operands& operands) {
    return !is_zero(at<Arity - 1>(operands));
  }

  template <class T, int Arity, class F, class Operands>
  static LOSSFOLD_HD auto apply(const F& f, const Operands& operands) {
    return invoke_if<T, Arity - 1>(keeps<T, Arity, F>(operands), f, operands);
  }
};

struct ignoring_nan : dropping {
  static constexpr bool reads_target = true;

  template <class T, int Arity, class F, class Operands>
  static LOSSFOLD_HD bool keeps(const Operands& operands) {
    return !lossfold::isnan(static_cast<T>(target_of<F, Arity>(operands)));
  }

  template <class T, int Arity, class F, class Operands>
  static LOSSFOLD_HD auto apply(const F& f, const Operands& operands) {
    return invoke_if<T, Arity>(keeps<T, Arity, F>(operands), f, operands);
  }
};

//! Holds the ignored value as an integer too, since a double cannot tell all 64-bit targets apart.
class ignoring_target : public dropping {
 public:
  static constexpr bool reads_target = true;

  template <class Number>
  LOSSFOLD_HD explicit ignoring_target(Number ignored) : real_(static_cast<double>(ignored)) {
    if constexpr (stl::is_integral_v<Number>) {
      bits_ = static_cast<bits>(ignored);
    } else if (is_finite(real_) && real_ >= -0x1p63 && real_ < 0x1p64 && real_ == scalar::rint(real_)) {
      bits_ = real_ < 0 ? static_cast<bits>(static_cast<index_t>(real_)) : static_cast<bits>(real_);
    } else {
      is_whole_ = false;
    }
  }

  template <class T, int Arity, class F, class Operands>
  LOSSFOLD_HD bool keeps(const Operands& operands) const {
    return !matches(target_of<F, Arity>(operands));
  }

  template <class T, int Arity, class F, class Operands>
  LOSSFOLD_HD auto apply(const F& f, const Operands& operands) const {
    return invoke_if<T, Arity>(keeps<T, Arity, F>(operands), f, operands);
  }

 private:
  using bits = stl::uint64_t;

  template <class Target>
  [[nodiscard]] LOSSFOLD_HD bool matches(const Target& target) const {
    if constexpr (stl::is_integral_v<Target>) {
      const bool is_negative = stl::is_signed_v<Target> && static_cast<index_t>(target) < 0;
      return is_whole_ && static_cast<bits>(target) == bits_ && is_negative == is_negative_;
    } else {
      return is_equal(target, Target(real_));
    }
  }

  double real_;
  bits bits_ = 0;
  bool is_whole_ = true;
  bool is_negative_ = real_ < 0;
};

template <class Chosen>
struct computing_in : adaptor {
  static_assert(stl::is_same_v<Chosen, float> || stl::is_same_v<Chosen, double>,
                "lossfold: compute takes float or double");
  using compute_type = Chosen;

  template <class T, int Arity, class F, class Operands>
  static LOSSFOLD_HD auto apply(const F& f, const Operands& operands) {
    static_assert(
        stl::is_same_v<value_t<T>, Chosen>,
        "lossfold: the precision is already chosen: by another compute, by a kernel matrix's points "
        "or by the tensors' type");
    return invoke_in<T, Arity>(f, operands);
  }
};

}  // namespace detail

//! Multiplies `f` by a weight, which is one more operand after those of `f`. A weight of zero drops the
//! element, though `f` is still called on it.
LOSSFOLD_CALLS_EITHER_SIDE
template <class F>
LOSSFOLD_HD detail::adapted<detail::weighting, F> weighted(const F& f) {
  return {{}, detail::user::copy(f)};
}

//! Takes a mask after the operands of `f`, and drops the elements where it is zero, without calling `f`.
LOSSFOLD_CALLS_EITHER_SIDE
template <class F>
LOSSFOLD_HD detail::adapted<detail::masking, F> masked(const F& f) {
  return {{}, detail::user::copy(f)};
}

//! Drops the elements whose target, the loss's last operand, is NaN, without calling `f` on them.
LOSSFOLD_CALLS_EITHER_SIDE
template <class F>
LOSSFOLD_HD detail::adapted<detail::ignoring_nan, F> ignore_nan(const F& f) {
  return {{}, detail::user::copy(f)};
}

//! Drops the elements whose target, the loss's last operand, equals `ignored`, without calling `f` on them.
//! An integer target is compared exactly, and any other in the compute type.
LOSSFOLD_CALLS_EITHER_SIDE
template <class F>
LOSSFOLD_HD detail::adapted<detail::ignoring_target, F> ignore_target(const F& f, double ignored) {
  return {detail::ignoring_target(ignored), detail::user::copy(f)};
}

LOSSFOLD_CALLS_EITHER_SIDE
template <class F, class Integer, detail::stl::enable_if_t<detail::stl::is_integral_v<Integer>, int> = 0>
LOSSFOLD_HD detail::adapted<detail::ignoring_target, F> ignore_target(const F& f, Integer ignored) {
  return {detail::ignoring_target(ignored), detail::user::copy(f)};
}

//! Makes `f` compute in `T`, float or double, whatever the arrays hold. A returned result is a `T` too.
LOSSFOLD_CALLS_EITHER_SIDE
template <class T, class F>
LOSSFOLD_HD detail::adapted<detail::computing_in<T>, F> compute(const F& f) {
  return {{}, detail::user::copy(f)};
}

}  // namespace lossfold

LOSSFOLD_END_HEADER
