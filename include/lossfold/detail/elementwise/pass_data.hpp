//! What an executor receives of an elementwise pass: a tag to compile, and type-erased data to run.
#pragma once

#include <cstddef>

#include <lossfold/detail/elementwise/loop_nest.hpp>
#include <lossfold/detail/plan/pass_data.hpp>

namespace lossfold::detail {

//! The loop nests that a pass must be able to run. This decides which GPU kernels are compiled.
enum class loops : unsigned char {
  flat,     //!< One loop, over arrays that are contiguous or single values.
  shaped,   //!< Any nest, each with the kernel that suits it best.
  scratch,  //!< Any nest, with one kernel: the pass moves too little memory to be worth compiling more.
};

template <class Pass, loops Loops>
struct pass_tag {};

struct elementwise_pass_data : pass_data {
  loop_nest nest;

  elementwise_pass_data(const stage_data& stage, const dims& space, const scheduled_pass& scheduled)
      : pass_data(stage), nest(make_loop_nest(stage.arrays, space, scheduled)) {
    ports = std::vector<port>(nest.arrays.size());
    std::size_t i = 0;
    for (const auto* side : {&stage.arrays.outputs, &stage.arrays.inputs}) {
      for (const layout& array : *side) {
        const role part = side == &stage.arrays.outputs ? scheduled.roles[i] : role::skip;
        ports[i] = port_of(array, part, nest.arrays[i].strides[0] == 0);
        ++i;
      }
    }
  }
};

}  // namespace lossfold::detail
