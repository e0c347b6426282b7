//! What a call on an elementwise loss gives the driver (call/driver.hpp) and the front (front.hpp).
#pragma once

#include <lossfold/detail/call/driver.hpp>
#include <lossfold/detail/elementwise/pass_data.hpp>

namespace lossfold::detail {

//! Runs the passes of a stage whose inputs broadcast to `space`.
template <class Context, class Code>
LOSSFOLD_LOCAL void run_elementwise(Context& context, const Code& code, const stage_data& stage,
                                    const dims& space) {
  for (const scheduled_pass& pass : schedule(stage.arrays, space))
    code.run(context, code, {stage, space, pass});
}

class elementwise_call {
 public:
  explicit elementwise_call(const call_description& call) : space_(check_elementwise_call(call.arrays)) {
    if (call.kind == reduction::none) check_unreduced(call.arrays.outputs[0].shape, space_, "operands'");
    axes_of_last_pass(call.arrays, space_);  // Throws now, and not after the summary stage has run.
  }

  [[nodiscard]] index_t mean_divisor(const dims& output) const { return reduced_count(output, space_); }

  template <class Context, class Code>
  LOSSFOLD_LOCAL void run(Context& context, const Code* code, const stage_data& stage) const {
    run_elementwise(context, *code, stage, space_);
  }

 private:
  dims space_;
};

template <loops Loops>
struct elementwise_compiler {
  using checked_call = elementwise_call;

  template <class Types, class Pass, class Context>
  static LOSSFOLD_LOCAL auto compile(const Context& context) {
    return code_for(context, pass_tag<Pass, Loops>{});
  }
};

}  // namespace lossfold::detail
