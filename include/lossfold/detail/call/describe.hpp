//! Splits a call's arguments into their types, for compiling passes, and type-erased layouts, for the driver.
#pragma once

#include <type_traits>

#include <lossfold/detail/call/request.hpp>
#include <lossfold/detail/core/signature.hpp>
#include <lossfold/detail/plan/checks.hpp>

namespace lossfold::detail {

//! `type` is the argument's entry in a `signature`. `flat` is whether all its arrays are flat views.
template <class Number>
struct argument_traits {
  using element = plain_number<Number>;
  using type = operand_of<element>;
  static constexpr bool flat = true;
};

template <template <class> class View, class T>
struct argument_traits<View<T>> {
  using element = std::remove_const_t<T>;
  using type = operand_of<element>;
  static constexpr bool flat = is_flat_view<View<T>>;
};

template <class Iterator, class Shape>
struct argument_traits<iterator_view<Iterator, Shape>> {
  using element = iterated<Iterator>;
  using type = operand_of<element>;
  static constexpr bool flat = std::is_same_v<Shape, index_t>;
};

template <class View>
struct argument_traits<per_row_view<View>> {
  using element = one_per_row<typename argument_traits<View>::element>;
  using type = operand_of<element>;
  static constexpr bool flat = false;
};

template <class View>
struct argument_traits<short_rows_view<View>> {
  using element = in_short_rows<typename argument_traits<View>::element>;
  using type = operand_of<element>;
  static constexpr bool flat = false;
};

template <class View, class Offsets>
struct argument_traits<segments_view<View, Offsets>> {
  using element = one_per_segment<typename argument_traits<View>::element>;
  using type = operand_of<element>;
  static constexpr bool flat = false;
};

template <class Matrix, class Coefficients>
struct argument_traits<linear_view<Matrix, Coefficients>> {
  using element =
      predictor<typename argument_traits<Matrix>::element, typename argument_traits<Coefficients>::element>;
  using type = operand_of<element>;
  static constexpr bool flat = false;
};

template <int N, class View>
struct argument_traits<parameters_view<N, View>> : argument_traits<View> {};

template <class Input>
struct argument_traits<gradient_scale<Input>> : argument_traits<Input> {
  using type = scale_of<typename argument_traits<Input>::element>;
};

template <class Input, class Gradient, class Hessian, int Order>
struct argument_traits<differentiated<Input, Gradient, Hessian, Order>> {
  using type = operand_of<typename argument_traits<Input>::element, typename Gradient::element_type,
                          std::conditional_t<Order == 2, typename Hessian::element_type, void>>;
  static constexpr bool flat =
      argument_traits<Input>::flat && is_flat_view<Gradient> && is_flat_view<Hessian>;
};

template <class... Arguments>
using signature_of = signature<typename argument_traits<Arguments>::type...>;

//! Stands for the output of a call that is made only for its derivatives.
template <class T>
struct no_output {
  using element_type = T;
  dims shape;
};

template <class T>
layout layout_of(const no_output<T>& output, array_name name) {
  return {name, nullptr, 0, 1, output.shape, output.shape};
}

template <class Iterator, class Shape>
layout layout_of(const iterator_view<Iterator, Shape>& array, array_name name) {
  typename iterator_view<Iterator, Shape>::element_type* const nowhere = nullptr;
  layout described = layout_of(view(nowhere, array.shape), name);
  described.is_iterator = true;
  return described;
}

template <class View>
layout layout_of(const per_row_view<View>& array, array_name name) {
  layout described = layout_of(array.whole, name);
  described.per_row = true;
  return described;
}

template <class View>
layout layout_of(const short_rows_view<View>& array, array_name name) {
  layout described = layout_of(array.whole, name);
  described.is_short = true;
  return described;
}

template <class View, class Offsets>
layout layout_of(const segments_view<View, Offsets>& array, array_name name) {
  layout described = layout_of(array.whole, name);
  described.per_segment = true;
  return described;
}

template <class Matrix, class Coefficients>
layout layout_of(const linear_view<Matrix, Coefficients>& product, array_name name) {
  return layout_of(product.matrix, name);
}

template <int N, class View>
layout layout_of(const parameters_view<N, View>& array, array_name name) {
  return layout_of(array.whole, name);
}

//! Returns the layout of `array`, and adds its coefficients or offsets, if any, to the call's companions.
template <class Array>
layout describe_array([[maybe_unused]] call_arrays& call, const Array& array, array_name name) {
  if constexpr (is_linear_view<Array>) {
    call.companions.push_back(
        layout_of(array.coefficients, {"the coefficient vector of operand", name.operand}));
  } else if constexpr (is_segments<Array>) {
    call.companions.push_back(layout_of(array.offsets, {"the array of offsets"}));
    call.companions.back().is_signed = std::is_signed_v<typename decltype(array.offsets)::element_type>;
  }
  return layout_of(array, name);
}

//! The outputs are in the order of a sink's channels: the value, every gradient, and then every Hessian.
template <class Output, class... Arguments>
call_arrays describe_arrays(const Output& output, const Arguments&... arguments) {
  using types = signature_of<Arguments...>;
  call_arrays call;
  call.arity = types::arity;
  call.inputs.reserve(sizeof...(Arguments));
  call.outputs = std::vector<layout>(1 + types::directions * types::order);
  call.outputs[0] = describe_array(call, output, {"the output"});
  int operand = 0;
  [[maybe_unused]] int channel = 0;
  const auto describe = [&](const auto& argument) {
    using type = std::decay_t<decltype(argument)>;
    const array_name name =
        is_gradient_scale<type> ? array_name{"the gradient scale"} : array_name{"operand", ++operand};
    call.inputs.push_back(describe_array(call, input_of(argument), name));
    if constexpr (derivative_order<type> > 0) {
      call.outputs[++channel] = describe_array(call, argument.gradient, {"the gradient of operand", operand});
      call.outputs[channel].per_segment |= call.inputs.back().per_segment;
    }
    if constexpr (derivative_order<type> == 2) {
      call.outputs[types::directions + channel] =
          describe_array(call, argument.hessian, {"the Hessian of operand", operand});
      call.outputs[types::directions + channel].per_segment |= call.inputs.back().per_segment;
    }
  };
  (describe(arguments), ...);
  return call;
}

}  // namespace lossfold::detail
