//! Lets the host keep a loss's rare case out of its loops, which have no branch and would always pay for it.
#pragma once

namespace lossfold::detail {

//! Where it is not void, `type` is an empty functor that equals `Loss` wherever `type::covers(operands)`. Not
//! a member, which a user's class would inherit.
template <class Loss>
struct usual_form {
  using type = void;
};

}  // namespace lossfold::detail
