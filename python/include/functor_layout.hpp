//! Where the parts of a call's functor lie that are set at run time.
//!
//! Only the generated source knows the functor's type, and under NVRTC it has no host code. So it exports
//! these offsets, and the extension module writes the functor's bytes.
#pragma once

#include "functors.hpp"

namespace lossfold::python {

//! Offsets in bytes, or -1 for a part that the functor lacks. All its other members are empty.
struct functor_layout {
  int bytes = 0;
  int loss = -1;
  int loss_bytes = 0;
  int axis = -1;             //!< An `int`.
  int ignoring_target = -1;  //!< A `detail::ignoring_target`.
  int ignores_nan = -1;      //!< A `bool`.
  int by = -1;               //!< Two `int`s: the operands of a partial derivative.
  int shard = -1;            //!< An `on_shard`.
  int reductions = 0;        //!< No offset, but the most reductions that a row loss takes.

  template <class F>
  static constexpr functor_layout of() {
    functor_layout found{sizeof(F)};
    found.locate(static_cast<const F*>(nullptr), 0);
    return found;
  }

 private:
  template <class Loss>
  constexpr void locate(const Loss* /*type*/, int offset) {
    loss = offset;
    loss_bytes = sizeof(Loss);
  }

  template <class F>
  constexpr void locate(const detail::row_loss<F>* /*type*/, int offset) {
    using type = detail::row_loss<F>;
    axis = offset + int{offsetof(type, axis)};
    reductions = detail::reductions_of<F>;
    locate(static_cast<const F*>(nullptr), offset + int{offsetof(type, of_row)});
  }

  template <class Adaptor, class F>
  constexpr void locate(const detail::adapted<Adaptor, F>* /*type*/, int offset) {
    using type = detail::adapted<Adaptor, F>;
    if constexpr (detail::stl::is_same_v<Adaptor, detail::ignoring_target>) {
      ignoring_target = offset + int{offsetof(type, how)};
    } else if constexpr (detail::stl::is_same_v<Adaptor, ignoring_nan_if>) {
      ignores_nan = offset + int{offsetof(type, how)} + int{offsetof(Adaptor, ignores)};
    } else if constexpr (detail::stl::is_same_v<Adaptor, on_shard>) {
      shard = offset + int{offsetof(type, how)};
    } else {
      static_assert(detail::stl::is_empty_v<Adaptor>, "an adaptor with state needs an offset");
    }
    locate(static_cast<const F*>(nullptr), offset + int{offsetof(type, inner)});
  }

  template <class F, class... Operands>
  constexpr void locate(const partial_derivative<F, Operands...>* /*type*/, int offset) {
    using type = partial_derivative<F, Operands...>;
    by = offset + int{offsetof(type, by)};
    locate(static_cast<const F*>(nullptr), offset + int{offsetof(type, f)});
  }
};

}  // namespace lossfold::python
