//! Lets a loss give the host a cheaper formula for its usual inputs. The host's loops are branch-free, so
//! they would otherwise pay for the loss's rare cases at every element.
#pragma once

namespace lossfold::detail {

//! A specialization's `type` is an empty functor that equals `Loss` wherever `type::covers(operands)` is
//! true. This is a trait and not a member, so that a class derived from `Loss` does not inherit it.
template <class Loss>
struct usual_form {
  using type = void;
};

}  // namespace lossfold::detail
