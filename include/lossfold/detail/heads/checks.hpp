//! The checks of a call with heads, beyond those of its loss.
#pragma once

#include <cstddef>
#include <vector>

#include <lossfold/detail/elementwise/schedule.hpp>
#include <lossfold/detail/heads/head_view.hpp>
#include <lossfold/detail/rows/shapes.hpp>

namespace lossfold::detail {

//! Throws unless the arrays are valid, and gives each `per_row` array a second axis. `row_axis` is null for
//! an elementwise loss. Returns the shape of the elements, in which a row loss has one for each row.
inline dims check_head_shapes(call_arrays& call, const std::vector<const head_arrays*>& heads,
                              const int* row_axis) {
  dims elements;
  if (row_axis == nullptr) {
    elements = check_elementwise_call(call);
  } else {
    const row_shapes shapes = check_row_call(call, *row_axis);
    if (shapes.axis != shapes.space.rank() - 1)
      reject("the rows of a head lie along its last axis, not along axis ", *row_axis);
    elements = shapes.rows;
  }
  for (const head_arrays* head : heads) {
    if (elements.rank() == 2 && elements[0] == head->hidden.shape[0]) continue;
    reject("linear's hidden state has shape ", head->hidden.shape, ", but the call's elements have shape ",
           elements, "; they need two axes, and as many rows");
  }
  return elements;
}

//! Adds the heads' arrays to the call's. Throws if an output overlaps anything: the products read their
//! operands again after earlier rows' outputs are written.
inline call_arrays with_arrays_of(const std::vector<const head_arrays*>& heads, call_arrays call) {
  for (const head_arrays* head : heads) {
    call.companions.insert(call.companions.end(), {head->hidden, head->weight, head->bias});
    call.outputs.insert(call.outputs.end(), {head->by_hidden, head->by_weight, head->by_bias});
  }
  for (const layout& output : call.outputs) {
    if (overlaps_itself(output))
      reject(output.name, " overlaps itself: shape ", output.shape, ", strides ", output.strides);
    for (const auto* side : {&call.outputs, &call.inputs, &call.companions}) {
      for (const layout& other : *side) {
        if (&other != &output && overlap(output, other))
          reject(output.name, " overlaps ", other.name,
                 "; with a head, each output needs an array of its own");
      }
    }
  }
  return call;
}

}  // namespace lossfold::detail
