//! Checks the arrays that receive the derivatives by the coefficients of `linear`, or by `parameters`.
#pragma once

#include <utility>

#include <lossfold/detail/core/coefficients.hpp>
#include <lossfold/detail/plan/one_axis.hpp>

namespace lossfold::detail {

//! With more, a thread block's share of the Hessian no longer fits its registers and cache.
inline constexpr index_t most_hessian_coefficients = 128;

//! Checks and returns the outputs for the derivatives by operand `position`, which has `count` coefficients.
//! A Hessian that is given with one axis is taken as row-major.
inline coefficient_outputs check_coefficient_outputs(const call_arrays& call, int position, index_t count,
                                                     const char* feature) {
  coefficient_outputs found{count, {}, {}, 0, {}};
  bool is_hessian = false;
  for (const layout& output : call.outputs) {
    if (output.name.operand != position + 1) continue;
    if (!std::exchange(is_hessian, true)) {
      check_length(output, count, feature, "coefficients");
      found.gradient = port_of(output, role::total, false);
      found.gradient_stride = stride_of(output);
      continue;
    }
    if (count > most_hessian_coefficients) {
      reject("with_full_hessian takes at most ", most_hessian_coefficients, " coefficients, not ", count,
             "; use with_grad, and a method that needs only the gradient");
    }
    const bool is_flat = output.shape == dims{count * count};
    if (!is_flat && output.shape != dims{count, count})
      reject(output.name, " has shape ", output.shape, ", but needs ", dims{count, count});
    found.hessian = port_of(output, role::total, false);
    found.hessian_strides[0] = is_flat ? count * output.strides[0] : output.strides[0];
    found.hessian_strides[1] = output.strides[is_flat ? 0 : 1];
  }
  return found;
}

}  // namespace lossfold::detail
