//! Binds a `parameters` operand to its functor. The bound functor returns the loss and its derivatives by the
//! parameters as the terms of several sums, so the feature needs no kernel of its own.
#pragma once

#include <lossfold/detail/core/coefficients.hpp>

namespace lossfold::detail {

//! Loads an element that nothing writes while the kernel runs. The compiler may hoist it out of a loop.
template <class Element>
LOSSFOLD_HD Element load_constant(const Element* address) {
#if defined(__CUDA_ARCH__)
  if constexpr (stl::is_same_v<Element, float>) {
    float item = 0;
    asm("ld.global.nc.f32 %0, [%1];" : "=f"(item) : "l"(address));
    return item;
  } else if constexpr (stl::is_same_v<Element, double>) {
    double item = 0;
    asm("ld.global.nc.f64 %0, [%1];" : "=d"(item) : "l"(address));
    return item;
  } else
#endif
  {
    return *address;
  }
}

//! The most parameters that one evaluation differentiates by. Compile time grows steeply with their number.
LOSSFOLD_HD constexpr int most_parameters_at_once(int order) { return order == 2 ? 6 : 16; }

//! `loss`, with the `N` parameters at `data` in place of operand `Position`. If `Order` is not 0 it returns
//! `values`: the loss, its gradient, and for order 2 the Hessian's entries, in the order of `full_dual`.
template <class Loss, class Element, int N, int Position, int Order>
struct with_parameters {
  using pairs = full_dual<float, N>;
  static constexpr int terms = 1 + N + (Order == 2 ? pairs::directions : 0);

  Loss loss;
  const Element* data;
  index_t stride;

  template <class... Operands>
  LOSSFOLD_HD auto operator()(const Operands&... operands) const {
    using T = item_at_t<Position, tuple<Operands...>>;
    if constexpr (Order == 0) {
      return call(load<T>(make_indices<N>{}), make_indices<sizeof...(Operands)>{}, operands...);
    } else if constexpr (N <= most_parameters_at_once(Order)) {
      using number = stl::conditional_t<Order == 2, full_dual<T, N>, dual<T, N, 1>>;
      return flattened(differentiate(variables<number>(make_indices<N>{}), operands...),
                       make_indices<terms - 1>{});
    } else {
      return in_turns<T>(operands...);
    }
  }

 private:
  template <class V>
  LOSSFOLD_HD V item(int i) const {
    return convert<V>(load_constant(data + i * stride));
  }

  template <class T, int... Is>
  LOSSFOLD_HD values<T, N> load(indices<Is...> /*parameters*/) const {
    return {{T(item<value_t<T>>(Is))...}};
  }

  template <class Dual, int... Is>
  LOSSFOLD_HD values<Dual, N> variables(indices<Is...> /*parameters*/) const {
    return {{variable<Dual>(item<value_t<Dual>>(Is), Is)...}};
  }

  template <int I, class T, class Operand>
  static LOSSFOLD_HD decltype(auto) argument([[maybe_unused]] const values<T, N>& parameters,
                                             [[maybe_unused]] const Operand& operand) {
    if constexpr (I == Position) {
      return (parameters);
    } else {
      return static_cast<stl::conditional_t<stl::is_integral_v<Operand>, Operand, T>>(operand);
    }
  }

  template <class T, int... Is, class... Operands>
  LOSSFOLD_HD auto call(const values<T, N>& parameters, indices<Is...> /*operands*/,
                        const Operands&... operands) const {
    static_assert(accepts_arguments<Loss, stl::decay_t<decltype(argument<Is>(parameters, operands))>...>(),
                  "lossfold: parameters<N> reach the functor as one argument; write template <class T> "
                  "LOSSFOLD_HD T operator()(const lossfold::values<T, N>&, T...) const");
    return call_loss<T>(loss, argument<Is>(parameters, operands)...);
  }

  template <class Dual, class... Operands>
  LOSSFOLD_HD Dual differentiate(const values<Dual, N>& parameters, const Operands&... operands) const {
    using all = make_indices<sizeof...(Operands)>;
    refuse_own_gradient<Loss>();
    static_assert(is_dual<decltype(call(parameters, all{}, operands...))>,
                  "lossfold: derivatives need one number as the result: return a T");
    return call(parameters, all{}, operands...);
  }

  template <class Dual, int... Is>
  static LOSSFOLD_HD values<value_t<Dual>, terms> flattened(const Dual& result,
                                                            indices<Is...> /*derivatives*/) {
    return {{result.value,
             (Is < N ? result.tangents[Is % N].first : result.tangents[Is < N ? 0 : Is - N].second)...}};
  }

  //! For many parameters: evaluates the loss once for each entry of the Hessian's triangle or, without a
  //! Hessian, once for every four entries of the gradient.
  template <class T, class... Operands>
  LOSSFOLD_HD values<T, terms> in_turns(const Operands&... operands) const {
    using number = stl::conditional_t<Order == 2, full_dual<T, 2>, dual<T, 4, 1>>;
    values<T, terms> found{};
    LOSSFOLD_NO_UNROLL
    for (int turn = 0; turn < (Order == 2 ? pairs::directions : N);
         turn += Order == 2 ? 1 : number::variables) {
      values<number, N> parameters;
      for (int i = 0; i < N; ++i) {
        parameters[i] = item<T>(i);
        for (int d = 0; d < number::variables; ++d) {
          const int moved =
              Order == 1 ? turn + d : (d == 0 ? pairs::first_variable(turn) : pairs::second_variable(turn));
          parameters[i].tangents[d] = {i == moved, i == moved ? T(1) : -T(0)};
        }
      }
      const number result = differentiate(parameters, operands...);
      found[0] = result.value;
      for (int d = 0; d < (Order == 2 ? 1 : number::variables) && turn + d < N; ++d)
        found[1 + turn + d] = result.tangents[d].first;
      if constexpr (Order == 2) found[1 + N + turn] = result.tangents[2].second;
    }
    return found;
  }
};

template <class Loss, class Element, int N, int Position, int Order>
struct as_written<with_parameters<Loss, Element, N, Position, Order>> {
  using type = Loss;
  template <class T, int I>
  using argument = stl::conditional_t<I == Position, values<T, N>, T>;

  static LOSSFOLD_HD const Loss& in(const with_parameters<Loss, Element, N, Position, Order>& bound) {
    return bound.loss;
  }
};

template <class Loss, class Element, int N, int Position, int Order>
inline constexpr bool is_long_loss<with_parameters<Loss, Element, N, Position, Order>> =
    with_parameters<Loss, Element, N, Position, Order>::terms > 5;

//! An action for `for_each_item`, which writes sum number `term` of a `with_parameters` functor to the value,
//! the gradient or the Hessian. `Scale`, the gradient scale's type, is a pointer or a number.
template <class Argument, int N, int Terms, class Result, class Scale>
struct parameter_writer {
  const weighted_summation::state<values<double, Terms>>* sums;
  bool is_mean;
  Result* value;
  coefficient_outputs derivatives;
  port scale;

  LOSSFOLD_HD void operator()(index_t term) const {
    const double sum = sums->sum[static_cast<int>(term)];
    if (term > N) {
      const int tangent = static_cast<int>(term) - 1 - N;
      using pairs = full_dual<double, N>;
      derivatives.put_hessian<Argument>(pairs::first_variable(tangent), pairs::second_variable(tangent),
                                        scaled(sum));
    } else if (term > 0) {
      derivatives.put_entry<Argument>(term - 1, scaled(sum));
    } else if constexpr (stl::is_same_v<in_memory_t<Result>, partial>) {
      put(value, 0, partial{sum, sums->weight});
    } else {
      put(value, 0, is_mean ? sum / sums->weight : sum);
    }
  }

 private:
  [[nodiscard]] LOSSFOLD_HD double scaled(double derivative) const {
    if (is_mean) derivative = is_zero(sums->weight) ? 0 : derivative / sums->weight;
    if constexpr (stl::is_pointer_v<Scale>) {
      return derivative * convert<double>(*typed<Scale>(scale));
    } else {
      return derivative * typed<Scale>(scale);
    }
  }
};

}  // namespace lossfold::detail
