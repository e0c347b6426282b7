//! A call, for NVRTC: the types that name its kernels, and its facts.
#pragma once

#include <lossfold/detail/kernels.cuh>
#include <lossfold/detail/torch/kernels/rescale_kernel.cuh>

#include "device_facts.hpp"
#include "functors.hpp"

namespace lossfold::python {

template <class F, class Request, class Signature, class Result>
class device_call {
  using types = typename types_of<F, Request, Signature, Result>::type;
  static constexpr bool of_rows = detail::is_row_loss<detail::innermost_t<F>>;
  static constexpr bool has_predictor = Signature::predictors::size() > 0;

  //! The outputs after the value that may need scratch.
  static constexpr int gradients() {
    if constexpr (of_rows) {
      return types::gradients::size;
    } else {
      return 0;
    }
  }

  template <int I>
  static auto* find_pass() {
    if constexpr (I >= first_gradient_scratch) {
      using gradient = typename types::gradients::template item<I - first_gradient_scratch>;
      return static_cast<typename detail::gradient_scratch<sink<main_stage>, gradient>::type*>(nullptr);
    } else if constexpr (I >= first_value_scratch) {
      return static_cast<typename detail::value_scratch<sink<I - first_value_scratch>>::type*>(nullptr);
    } else if constexpr (I == summary_stage && types::rule::summary_size > 0) {
      return static_cast<typename types::template summary_pass<backend::shared_memory>*>(nullptr);
    } else {
      return static_cast<typename types::template main_pass<backend::shared_memory, Result*>*>(nullptr);
    }
  }

 public:
  //! Without a summary, the main stage stands in its place.
  template <int I>
  using pass = detail::stl::remove_pointer_t<decltype(find_pass<I>())>;
  template <int I>
  using sink = typename pass<I>::sink_type;
  template <int I, class Call = Signature>
  using linear = detail::predictor_pass_of<pass<I>, Call>;

  static constexpr call_facts facts() {
    return facts(detail::make_indices<(of_rows ? first_gradient_scratch + gradients() : 2)>{});
  }

 private:
  template <int I>
  static constexpr pass_facts facts_of() {
    if constexpr (of_rows && I < first_value_scratch) {
      return {{}, detail::row_kernel_list<pass<I>>::traits, {}};
    } else if constexpr (has_predictor) {
      return {{}, {}, detail::predictor_kernel_list<linear<I>>::traits};
    } else {
      return {detail::elementwise_kernel_list<pass<I>>::traits, {}, {}};
    }
  }

  template <int... Is>
  static constexpr call_facts facts(detail::indices<Is...> /*passes*/) {
    return {
        functor_layout::of<F>(),
        of_rows,
        has_predictor,
        types::rule::summary_size,
        sizeof(typename types::number),
        gradients(),
        {detail::value_scratch<sink<main_stage>>::planes, detail::value_scratch<sink<summary_stage>>::planes},
        {facts_of<Is>()...}};
  }
};

}  // namespace lossfold::python
