//! Declares `submit`, of front.hpp, for the features that rewrite a call and submit it again.
#pragma once

#include <lossfold/config.hpp>

namespace lossfold::detail {

template <bool HasSegmentMask = false, class Executor, class Output, class Request, class F,
          class... Operands>
LOSSFOLD_LOCAL auto submit(const Executor& executor, const Output& output, const Request& request, const F& f,
                           Operands&&... operands);

}  // namespace lossfold::detail
