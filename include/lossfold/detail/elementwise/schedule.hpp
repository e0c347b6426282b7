//! Checks an elementwise call, and splits it into passes. A pass reduces over one set of axes, so outputs
//! that are reduced over different sets need a pass each.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include <lossfold/detail/plan/all_pairs.hpp>
#include <lossfold/detail/plan/checks.hpp>

namespace lossfold::detail {

//! The axes over which the last pass must reduce, or 0 if any will do. A reduced derivative that overwrites
//! its operand has to come last, since the other passes read that operand. Throws if two conflict.
inline axis_set axes_of_last_pass(const call_arrays& call, const dims& space) {
  const layout* overwriter = nullptr;
  for (const layout& output : call.outputs) {
    const bool overwrites = output.name.operand != 0 && output.is_array() &&
                            coincide(output, call.inputs[output.name.operand - 1]);
    if (!overwrites || role_of(output, space) != role::per_output) continue;
    if (overwriter != nullptr &&
        reduced_axes(overwriter->shape, space) != reduced_axes(output.shape, space)) {
      reject(overwriter->name, " and ", output.name,
             " cannot both overwrite their operands, as their shapes ", overwriter->shape, " and ",
             output.shape, " need a pass each; give one an array of its own");
    }
    overwriter = &output;
  }
  return overwriter == nullptr ? 0 : reduced_axes(overwriter->shape, space);
}

//! Throws unless the arrays are valid. Returns the shape to which the operands broadcast.
inline dims check_elementwise_call(const call_arrays& call) {
  refuse_per_row(call);
  refuse_all_pairs(call.arity, [&](std::size_t i) -> const dims& { return call.inputs[i].shape; });
  const dims space = check_operands(call);
  check_outputs(call, space);
  if (call.inputs.size() > call.arity && !broadcasts_to(call.inputs.back().shape, call.outputs[0].shape)) {
    reject(call.inputs.back().name, " has shape ", call.inputs.back().shape,
           ", which does not broadcast to the output's shape ", call.outputs[0].shape);
  }
  return space;
}

struct scheduled_pass {
  axis_set reduced = 0;     //!< The axes over which its `per_output` channels are reduced.
  std::vector<role> roles;  //!< One for each output.
};

//! One pass for each set of axes that some output is reduced over. The last pass also writes the totals and
//! the outputs that are not reduced.
inline std::vector<scheduled_pass> schedule(const call_arrays& call, const dims& space) {
  const std::size_t channels = call.outputs.size();
  // The list is built in reverse, with the last pass first.
  std::vector<scheduled_pass> passes(
      1, {axes_of_last_pass(call, space), std::vector<role>(channels, role::skip)});
  for (std::size_t channel = 0; channel < channels; ++channel) {
    const role part = role_of(call.outputs[channel], space);
    std::size_t index = 0;
    if (part == role::per_output) {
      const axis_set axes = reduced_axes(call.outputs[channel].shape, space);
      while (index < passes.size() && passes[index].reduced != 0 && passes[index].reduced != axes) ++index;
      if (index == passes.size()) passes.push_back({0, std::vector<role>(channels, role::skip)});
      passes[index].reduced = axes;
    }
    passes[index].roles[channel] = part;
  }
  if (std::all_of(passes[0].roles.begin(), passes[0].roles.end(),
                  [](role part) { return part == role::skip; }))
    passes.erase(passes.begin());
  std::reverse(passes.begin(), passes.end());
  return passes;
}

}  // namespace lossfold::detail
