//! What a pass does with one of its outputs.
#pragma once

namespace lossfold::detail {

enum class role : unsigned char {
  skip,        //!< Another pass writes it, or it is empty.
  store,       //!< One value for each element.
  per_output,  //!< Reduced over the pass's reduced axes.
  total,       //!< Reduced over everything.
};

}  // namespace lossfold::detail
