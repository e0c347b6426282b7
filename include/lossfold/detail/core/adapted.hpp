//! A functor inside adaptors (adaptors.hpp), and the traits of such a nest.
#pragma once

#include <lossfold/config.hpp>

namespace lossfold::detail {

//! Base of the adaptors, with the defaults of their members. Each also has `apply<T, Arity>(inner,
//! operands)`, which returns its result for the first `Arity` of the tuple `operands`.
struct adaptor {
  static constexpr int own_operands = 0;       //!< How many it takes after those of the inner functor.
  static constexpr bool reads_target = false;  //!< Whether it inspects the loss's last operand.
  using compute_type = void;                   //!< The precision that it chooses, if any.
};

template <class Adaptor, class F>
struct adapted {
  Adaptor how;
  F inner;
};

template <class F>
inline constexpr bool is_adaptor = is_instance_of<adapted, F>;

//! The members of all the adaptors of `F`, combined.
template <class F>
struct adaptors_of : adaptor {};
template <class Adaptor, class F>
struct adaptors_of<adapted<Adaptor, F>> {
  static constexpr int own_operands = Adaptor::own_operands + adaptors_of<F>::own_operands;
  static constexpr bool reads_target = Adaptor::reads_target || adaptors_of<F>::reads_target;
  using compute_type =
      stl::conditional_t<stl::is_void_v<typename Adaptor::compute_type>,
                         typename adaptors_of<F>::compute_type, typename Adaptor::compute_type>;
};

//! How many operands follow the loss's own: weights and masks.
template <class F>
inline constexpr int adaptor_operands = adaptors_of<F>::own_operands;

//! The loss inside any adaptors.
template <class F>
LOSSFOLD_HD const auto& innermost(const F& f) {
  if constexpr (is_adaptor<F>) {
    return innermost(f.inner);
  } else {
    return f;
  }
}

template <class F>
using innermost_t = stl::decay_t<decltype(innermost(stl::declval<F>()))>;

//! The adaptors of `f` around `loss`, in place of its own. Only host code may pass a host-only `loss`.
LOSSFOLD_CALLS_EITHER_SIDE
template <class F, class Loss>
LOSSFOLD_HD auto with_innermost([[maybe_unused]] const F& f, const Loss& loss) {
  if constexpr (is_adaptor<F>) {
    return adapted<decltype(f.how), decltype(with_innermost(f.inner, loss))>{f.how,
                                                                             with_innermost(f.inner, loss)};
  } else {
    return loss;
  }
}

//! A loss of 1. In place of the innermost loss, it makes the adaptors return just their weight.
struct unit_loss {
  template <class T, class... Rest>
  LOSSFOLD_HD T operator()(T /*first*/, Rest... /*rest*/) const {
    return 1;
  }
};

}  // namespace lossfold::detail
