//! What the planners need to know of a call's types, which only NVRTC has seen.
#pragma once

#include <lossfold/detail/elementwise/geometry.hpp>
#include <lossfold/detail/linear/geometry.hpp>
#include <lossfold/detail/rows/geometry.hpp>

#include "functor_layout.hpp"

namespace lossfold::python {

//! A call's passes are numbered: two stages, then for a row loss the passes that reduce their scratch.
inline constexpr int main_stage = 0;
inline constexpr int summary_stage = 1;
inline constexpr int first_value_scratch = 2;
inline constexpr int first_gradient_scratch = 4;
inline constexpr int most_passes = 36;

struct pass_facts {
  detail::elementwise_traits elements;
  detail::row_traits rows;
  detail::predictor_traits predictor;
};

struct call_facts {
  functor_layout functor;
  bool of_rows;
  bool has_predictor;
  int summary_numbers;
  int number_bytes;
  int gradients;
  int value_planes[2];
  pass_facts passes[most_passes];
};

}  // namespace lossfold::python
