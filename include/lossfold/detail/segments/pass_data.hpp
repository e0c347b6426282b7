//! The type-erased data of a pass with `segments`.
#pragma once

#include <lossfold/detail/plan/one_axis.hpp>
#include <lossfold/detail/segments/pass.hpp>

namespace lossfold::detail {

struct segment_pass_data : one_axis_pass_data {
  segment_offsets offsets;
};

}  // namespace lossfold::detail
