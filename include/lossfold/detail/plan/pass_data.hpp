//! The type-erased forms in which a stage reaches its feature, and a pass its executor.
#pragma once

#include <vector>

#include <lossfold/detail/plan/checks.hpp>

namespace lossfold::detail {

//! The summary stage or the main stage of a call.
struct stage_data {
  const void* functor;
  const void* reducer;
  const call_arrays& arrays;
};

//! What the passes of every feature have. Each feature derives from it, and adds where the elements lie.
struct pass_data {
  const void* functor;
  const void* reducer;
  std::vector<port> ports;  //!< One for each array, numbered as in core/pass.hpp.

  explicit pass_data(const stage_data& stage) : functor(stage.functor), reducer(stage.reducer) {}

  [[nodiscard]] bool has(role wanted) const {
    bool found = false;
    for (const port& array : ports) found = found || array.part == wanted;
    return found;
  }
};

inline port port_of(const layout& array, role part, bool uniform) {
  port filled{{const_cast<void*>(array.data)},
              array.is_array() ? array.plane_pitch : array.integer,
              static_cast<float>(array.number),
              part,
              uniform,
              array.format};
  if (array.data == nullptr) filled.number = array.number;
  return filled;
}

}  // namespace lossfold::detail
