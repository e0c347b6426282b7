//! A pass as an executor receives it: plain data.
#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include <lossfold/detail/core/port.hpp>
#include <lossfold/detail/plan/loop_nest.hpp>
#include <lossfold/detail/plan/schedule.hpp>

namespace lossfold::detail {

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

struct pass_data {
  const void* functor;
  const void* reducer;
  loop_nest nest;
  std::vector<port> ports;  //!< One for each of the nest's arrays.

  pass_data(const void* f, const void* folded_by, const call_arrays& call, const dims& space,
            const scheduled_pass& scheduled)
      : functor(f), reducer(folded_by), nest(make_loop_nest(call, space, scheduled)) {
    ports.reserve(nest.arrays.size());
    for (const auto* side : {&call.outputs, &call.inputs}) {
      for (const layout& array : *side) {
        const std::size_t i = ports.size();
        ports.push_back(port_of(array, side == &call.outputs ? scheduled.roles[i] : role::skip,
                                nest.arrays[i].strides[0] == 0));
      }
    }
  }

  [[nodiscard]] bool has(role wanted) const {
    bool found = false;
    for (const port& array : ports) found = found || array.part == wanted;
    return found;
  }
};

}  // namespace lossfold::detail
