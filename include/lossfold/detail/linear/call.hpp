//! What a call with a `linear` operand gives the driver (call/driver.hpp) and the front (front.hpp).
#pragma once

#include <lossfold/detail/call/driver.hpp>
#include <lossfold/detail/linear/pass_data.hpp>
#include <lossfold/detail/plan/coefficients.hpp>

namespace lossfold::detail {

inline constexpr index_t most_coefficients = index_t{1} << 30;

//! Checks and returns the matrix, the coefficients and their derivatives. `position` is the operand's.
inline predictor_arrays check_predictor(const call_arrays& call, int position) {
  refuse_per_row(call);
  check_layouts(call);
  const layout& matrix = call.inputs[position];
  const layout& coefficients = call.companions[0];
  if (matrix.shape.rank() != 2)
    reject(matrix.name, " has shape ", matrix.shape,
           ", but linear needs a matrix with a row for each element");
  const index_t columns = matrix.shape[1];
  if (columns > most_coefficients)
    reject("linear takes at most ", most_coefficients, " columns, not ", columns);
  check_length(coefficients, columns, "linear", "columns");
  return {port_of(matrix, role::skip, false),
          port_of(coefficients, role::skip, false),
          matrix.shape[0],
          columns,
          aligned_stride(matrix, 0, 2),
          aligned_stride(matrix, 1, 2),
          stride_of(coefficients),
          check_coefficient_outputs(call, position, columns, "linear")};
}

class linear_call {
 public:
  explicit linear_call(const call_description& call)
      : linear_call(call, call.arrays.companions[0].name.operand) {}

  [[nodiscard]] index_t mean_divisor(const dims& /*output*/) const { return shapes_.mean_divisor(); }

  template <class Context, class Code>
  LOSSFOLD_LOCAL void run(Context& context, const Code* code, const stage_data& stage) const {
    code->run(context, *code, {{stage, shapes_}, linear_});
  }

 private:
  linear_call(const call_description& call, int operand)
      : linear_(check_predictor(call.arrays, operand - 1)),
        shapes_(check_one_axis(call.arrays, linear_.rows, call.kind == reduction::none, "linear", operand)) {}

  predictor_arrays linear_;
  one_axis_shapes shapes_;
};

struct linear_compiler {
  using checked_call = linear_call;

  template <class Types, class Pass, class Context>
  static LOSSFOLD_LOCAL auto compile(const Context& context) {
    return code_for(context, predictor_pass_of<Pass, typename Types::call>{});
  }
};

}  // namespace lossfold::detail
