//! The front of a call with heads. It erases the arguments' types for the driver (driver.hpp), and restores
//! them for each piece, on which it submits the loss again as a plain sum.
//!
//! A mean's divisor is found first, from the adaptors alone, and reaches the pieces as their gradient scale.
#pragma once

#include <cstddef>
#include <type_traits>
#include <vector>

#include <lossfold/detail/call/driver.hpp>
#include <lossfold/detail/call/submit.hpp>
#include <lossfold/detail/heads/checks.hpp>
#include <lossfold/detail/heads/driver.hpp>
#include <lossfold/detail/heads/weights.hpp>
#include <lossfold/detail/rows/call_types.hpp>

namespace lossfold::detail {

//! A view of `array` that is marked `per_row` if `Model` is.
template <class Model, class T>
auto view_like(const any_matrix& array) {
  if constexpr (is_instance_of<per_row_view, Model>) {
    return view(static_cast<T*>(array.data), dims{array.rows}, dims{array.row_stride});
  } else {
    return view_of<T>(array);
  }
}

//! `input`, on the elements of `array` in place of its own. A number stays itself.
template <class Input>
auto input_on([[maybe_unused]] const Input& input, [[maybe_unused]] const any_matrix& array) {
  if constexpr (std::is_arithmetic_v<Input>) {
    return input;
  } else {
    using element = const typename Input::element_type;
    if constexpr (is_instance_of<per_row_view, Input> || is_instance_of<short_rows_view, Input>) {
      return with_whole(input, view_like<Input, element>(array));
    } else {
      return view_of<element>(array);
    }
  }
}

template <class Input, class Gradient>
differentiated<Input, Gradient, Gradient, 1> with_gradient(const Input& input, const Gradient& gradient) {
  return {input, gradient, {}};
}

//! `Is` are the positions of the operands, which a gradient scale may follow among the `Arguments`.
template <class Executor, class Context, class Request, class F, class Positions, class... Arguments>
class head_submission;

template <class Executor, class Context, class Request, class F, int... Is, class... Arguments>
class LOSSFOLD_LOCAL head_submission<Executor, Context, Request, F, indices<Is...>, Arguments...> {
  using call = signature_of<Arguments...>;
  using types = typename types_of<F, Request, call>::type;
  using number = typename types::number;
  using sum = rebind_t<unweighted_t<typename types::value>, double>;
  template <int I>
  using argument = typename type_list<Arguments...>::template item<I>;
  using heads = positions_of<is_head<Arguments>...>;

  static constexpr bool of_rows = is_row_loss<innermost_t<F>>;
  static constexpr bool is_mean = std::is_same_v<Request, as_mean>;
  static constexpr bool has_weights = is_mean || std::is_same_v<Request, reducer::partial>;
  static constexpr int results = result_count<sum>;
  static constexpr int own_operands = call::arity - adaptor_operands<F>;
  //! The adaptors read this operand and those after it.
  static constexpr int first_adapted = own_operands - int{adaptors_of<F>::reads_target};
  //! Whether the driver writes the output itself. Otherwise it writes `sums_`.
  static constexpr bool is_direct = std::is_same_v<Request, unreduced> && item_count<sum> == 0;

  static_assert(has_weights || std::is_same_v<Request, unreduced> || std::is_same_v<Request, scaled_sum> ||
                    std::is_same_v<Request, reducer::sum>,
                "lossfold: a call with a head is a sum, a mean, a transform or reducer::partial; for another "
                "reducer, use transform_into and reduce its output");
  static_assert(call::order < 2, "lossfold: a call with a head has no Hessian; use with_grad");
  static_assert(greatest(heads{}) < first_adapted,
                "lossfold: a head cannot be a weight, a mask, or a target that an adaptor inspects");

 public:
  head_submission(const Executor& executor, Context& context, const F& f, const Arguments&... arguments)
      : executor_(executor),
        context_(context),
        bench_(executor, context),
        f_(f),
        arguments_{{arguments}...} {}

  template <class Output>
  void run(const Output& output) {
    using element = typename Output::element_type;

    // Check everything before anything is written, and erase the types.
    call_arrays arrays = describe(output, make_indices<sizeof...(Arguments)>{});
    const any_matrix destination = matrix_of(arrays.outputs[0], item_type_of<in_memory_t<element>>());
    erase(arrays);
    rows_ = destination.rows;
    columns_ = destination.columns;
    zero_ = bench_.matrix(item_type_of<number>(), 1, 1);
    if constexpr (is_direct) {
      erased_.outputs.push_back({destination, accumulates<element>, item_type_of<number>()});
    } else {
      sums_ = bench_.matrix(item_type::float64, rows_, columns_ * results);
      erased_.outputs.push_back({sums_, false, item_type::float64});
    }

    // Ask the adaptors what they keep.
    if constexpr (first_adapted < call::arity || has_weights) bench_.fill(zero_, 0);
    if constexpr (first_adapted < call::arity) find_kept_rows(make_indices<call::arity - first_adapted>{});
    if constexpr (has_weights) find_weights();
    if constexpr (is_mean && call::directions > 0) {
      scales_ = bench_.matrix(item_type_of<number>(), rows_, columns_);
      write_scales(nullptr);
      erased_.inputs.push_back(scales_);
    }

    run_heads(bench_, erased_, [&](const head_piece& piece) { run_piece(piece); });

    if constexpr (std::is_same_v<typename types::rule, free_weights_rule>) differentiate_weights();
    if constexpr (!is_direct) {
      using last =
          std::conditional_t<is_mean, weighted_mean, std::conditional_t<has_weights, Request, scaled_sum>>;
      bench_.run(rows_ * columns_, 1,
                 finish_sums<last, sum, element>{static_cast<const sum*>(sums_.data),
                                                 static_cast<const double*>(weights_.data), destination});
    }
  }

 private:
  template <class Output, int... All>
  call_arrays describe(const Output& output, indices<All...> /*arguments*/) {
    call_arrays arrays = describe_arrays(output, at<All>(arguments_)...);
    std::vector<const head_arrays*> found;
    (list_head(at<Is>(arguments_), found), ...);
    const int* row_axis = nullptr;
    if constexpr (of_rows) row_axis = &innermost(f_).axis;
    elements_ = check_head_shapes(arrays, found, row_axis);
    if constexpr (std::is_same_v<Request, unreduced>)
      check_unreduced(arrays.outputs[0].shape, elements_, of_rows ? "rows'" : "operands'");
    check_reachable(context_, with_arrays_of(found, arrays));
    return arrays;
  }

  template <class Argument>
  static void list_head([[maybe_unused]] const Argument& given,
                        [[maybe_unused]] std::vector<const head_arrays*>& found) {
    if constexpr (is_head<Argument>) {
      static_assert(Argument::on_device == Executor::on_device,
                    "lossfold: a device_executor needs products on the GPU, such as lossfold::cublas, and a "
                    "host_executor needs them on the host, such as lossfold::cblas");
      found.push_back(&given.arrays);
    }
  }

  //! The driver's inputs and outputs are by position. After them come the scales, and the value.
  void erase(const call_arrays& arrays) {
    erased_.rows = elements_[0];
    erased_.inputs.resize(sizeof...(Arguments));
    erased_.outputs.resize(call::arity);
    std::size_t channel = 0;
    (erase_argument<Is>(arrays, channel), ...);
    if constexpr (call::scaled) erase_argument<call::arity>(arrays, channel);
  }

  template <int I>
  void erase_argument([[maybe_unused]] const call_arrays& arrays, [[maybe_unused]] std::size_t& channel) {
    using operand = typename call::template argument<I>;
    if constexpr (is_head<argument<I>>) {
      const auto& head = at<I>(arguments_);
      erased_.layers.push_back(head.layer(executor_, I));
      const index_t limit = head.arrays.chunk_rows;
      if (limit > 0 && (erased_.chunk_rows == 0 || limit < erased_.chunk_rows)) erased_.chunk_rows = limit;
    } else {
      erased_.inputs[I] = matrix_of(arrays.inputs[I], item_type_of<typename operand::number>());
      if constexpr (operand::order > 0) {
        using gradient = typename operand::gradient;
        erased_.outputs[I] = {matrix_of(arrays.outputs[++channel], item_type_of<in_memory_t<gradient>>()),
                              accumulates<gradient>, item_type_of<number>()};
      }
    }
  }

  //! Zeros, which stand in for logits where only the adaptors matter.
  [[nodiscard]] strided_view<const number> stand_in(index_t columns) const {
    return view(static_cast<const number*>(zero_.data), {elements_[0], columns}, {0, 0});
  }

  template <int I>
  [[nodiscard]] auto without_logits() const {
    if constexpr (is_head<argument<I>>) {
      return stand_in(elements_[1]);
    } else {
      return input_on(input_of(at<I>(arguments_)), erased_.inputs[I]);
    }
  }

  template <int I>
  [[nodiscard]] auto as_elements() const {
    if constexpr (call::template argument<I>::is_array) {
      return view_of<const typename call::template argument<I>::number>(erased_.inputs[I]);
    } else {
      return input_of(at<I>(arguments_));
    }
  }

  template <int... Js>
  void find_kept_rows(indices<Js...> /*operands that the adaptors read*/) {
    auto* const keep = bench_.template allocate<float>(elements_[0]);
    const auto adaptors = with_innermost(f_, unit_loss{});
    const adapted<counting_kept<(call::last_variable >= own_operands)>,
                  std::remove_const_t<decltype(adaptors)>>
        counting{{}, adaptors};
    detail::submit(executor_, view(keep, {elements_[0], 1}), scaled_sum{}, counting, stand_in(1),
                   as_elements<first_adapted + Js>()...);
    erased_.keep = keep;
  }

  //! Sums the elements' weights into `weights_`.
  template <class... Operands>
  void weigh(const Operands&... operands) const {
    const auto weigh_by = [&](const auto& loss) {
      detail::submit(executor_, view_of<double>(weights_), scaled_sum{}, with_innermost(f_, loss),
                     operands...);
    };
    if constexpr (of_rows) {
      using of_row = weight_of_row<decltype(innermost(f_).of_row), (greatest(heads{}) > 0)>;
      weigh_by(row_loss<of_row>{{}, {innermost(f_).of_row}, -1});
    } else {
      weigh_by(unit_loss{});
    }
  }

  void find_weights() {
    weights_ = bench_.matrix(item_type::float64, rows_, columns_);
    if constexpr (is_weighted<typename types::value>) {
      weigh(without_logits<Is>()...);
    } else {
      bench_.fill(weights_, static_cast<double>(reduced_count({rows_, columns_}, elements_)));
    }
  }

  void write_scales(const double* sums) const {
    scale_of_means<number> action{static_cast<number*>(scales_.data),
                                  static_cast<const double*>(weights_.data),
                                  sums,
                                  results,
                                  columns_,
                                  {},
                                  1};
    if constexpr (call::scaled) {
      using scale = typename call::template argument<call::arity>;
      if constexpr (scale::is_array) {
        static_assert(is_real<typename scale::number>,
                      "lossfold: the gradient scale of a mean with a head is a number, or an array of reals");
        action.given = erased_.inputs[call::arity];
      } else {
        action.number = static_cast<double>(at<call::arity>(arguments_).input);
      }
    }
    bench_.run(rows_ * columns_, 1, action);
  }

  template <int I>
  [[nodiscard]] auto adding_to_gradient() const {
    if constexpr (derivative_order<argument<I>> > 0) {
      return with_gradient(without_logits<I>(), as_accumulating(at<I>(arguments_).gradient));
    } else {
      return without_logits<I>();
    }
  }

  //! The pieces took the divisor for a constant. This adds the derivatives through it.
  void differentiate_weights() const {
    write_scales(static_cast<const double*>(sums_.data));
    weigh(adding_to_gradient<Is>()...,
          gradient_scale<strided_view<const number>>{view_of<const number>(scales_)});
  }

  template <int I>
  [[nodiscard]] auto on_piece(const head_piece& piece) const {
    using type = argument<I>;
    if constexpr (is_head<type>) {
      const auto logits = view_of<const typename type::logit>(piece.inputs[I]);
      if constexpr (type::learns) {
        return with_gradient(logits, view_of<typename type::slope>(piece.slopes[I]));
      } else {
        return logits;
      }
    } else {
      const auto input = input_on(input_of(at<I>(arguments_)), piece.inputs[I]);
      if constexpr (derivative_order<type> > 0) {
        return with_gradient(input, view_like<input_t<type>, number>(piece.outputs[I]));
      } else if constexpr (is_gradient_scale<type>) {
        return with_input(at<I>(arguments_), input);
      } else {
        return input;
      }
    }
  }

  void run_piece(const head_piece& piece) const {
    const any_matrix& value = piece.outputs.back();
    const auto run_with = [&](const auto&... scale) {
      if constexpr (is_direct) {
        detail::submit(executor_, view_of<number>(value), unreduced{}, f_, on_piece<Is>(piece)..., scale...);
      } else {
        const auto sums = view(static_cast<sum*>(value.data), {value.rows, columns_});
        detail::submit(executor_, sums, scaled_sum{}, f_, on_piece<Is>(piece)..., scale...);
      }
    };
    if constexpr (is_mean && call::directions > 0) {
      run_with(gradient_scale<strided_view<const number>>{view_of<const number>(piece.inputs.back())});
    } else if constexpr (call::scaled) {
      run_with(on_piece<call::arity>(piece));
    } else {
      run_with();
    }
  }

  const Executor& executor_;
  Context& context_;
  workbench<Executor, Context> bench_;
  const F& f_;
  tuple<Arguments...> arguments_;
  head_call erased_{};
  dims elements_;
  index_t rows_ = 0;  //!< Of the output, as is the next.
  index_t columns_ = 0;
  any_matrix zero_;
  any_matrix sums_;  //!< This and the next two have the output's shape.
  any_matrix weights_;
  any_matrix scales_;
};

template <class Executor, class Output, class Request, class F, class... Arguments>
LOSSFOLD_LOCAL auto submit_with_heads(const Executor& executor, const Output& output,
                                      const Request& /*request*/, const F& f, const Arguments&... arguments) {
  using call = signature_of<Arguments...>;
  using types = typename types_of<F, Request, call>::type;
  auto context = open_context(executor);
  const auto result = place_result<typename types::answer, typename types::number>(context, output);
  head_submission<Executor, decltype(context), Request, F, make_indices<call::arity>, Arguments...>(
      executor, context, f, arguments...)
      .run(result);
  if constexpr (std::is_same_v<Output, returned>) return context.fetch(result.data);
}

}  // namespace lossfold::detail
