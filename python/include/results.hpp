//! A call whose functor has several results, each with a reduction and an array of its own.
//!
//! The means stay in the value's channel, so they are divided as any mean is, and go to the planes of one
//! array. Every other result becomes one more channel after the derivatives, which like them is summed to the
//! shape of its array. So one pass of the library's kernels serves any mix of reductions.
#pragma once

#include <lossfold/detail/rows/call_types.hpp>

namespace lossfold::python {

//! A result as its array's element. An integer that a double may have rounded, or NaN, is the lowest one.
template <class Element>
LOSSFOLD_HD Element as_element(double result) {
  if constexpr (detail::is_real<Element> || detail::stl::is_same_v<Element, bool>) {
    return detail::convert<Element>(result);
  } else {
    const bool is_exact = detail::is_less(detail::scalar::abs(result), 0x1p53);
    return static_cast<Element>(static_cast<index_t>(lossfold::select(is_exact, result, -0x1p63)));
  }
}

template <class Element>
struct scalar_pointer {
  Element* data;

  LOSSFOLD_HD explicit scalar_pointer(const detail::port& array) : data(static_cast<Element*>(array.data)) {}

  friend LOSSFOLD_HD void put(scalar_pointer destination, index_t offset, double result) {
    destination.data[offset] = as_element<Element>(result);
  }
};

//! For sums and integers, which a GPU writes one at a time. Their size then does not shorten its packets.
template <class Element>
struct scalar_element : detail::late_element {
  using pointer = scalar_pointer<Element>;
};

//! Stands in place of a call's result type. `Means` and `Others` are the `indices` of those results, and
//! `Mean` and `Elements` are the types of their arrays. Without means, the value's channel is never written.
template <class Means, class Mean, class Others, class... Elements>
struct several_results {};

//! Moves the results at `Others` from the value that `Evaluator` computes to channels of their own.
template <class Evaluator, class Means, class Others>
struct splitting_evaluator;

template <class Evaluator, int... Means, int... Others>
struct splitting_evaluator<Evaluator, detail::indices<Means...>, detail::indices<Others...>> : Evaluator {
  using results = typename Evaluator::value_type;
  using T = detail::item_t<detail::unweighted_t<results>>;
  using means = values<T, (sizeof...(Means) > 0 ? sizeof...(Means) : 1)>;
  using value_type = decltype(detail::picked_results<means, Means...>(results{}));

  //! `rest` is the sources, and for a row loss the row. Only a mean's reducer may scale the derivatives.
  template <class F, class Reducer, class... Rest>
  static LOSSFOLD_HD auto evaluate(const F& f, [[maybe_unused]] const Reducer& of_means, Rest&&... rest) {
    if constexpr (((Means == 0) || ...)) {
      return split(Evaluator::evaluate(f, of_means, rest...));
    } else {
      return split(Evaluator::evaluate(f, reducer::sum{}, rest...));
    }
  }

 private:
  template <int Derivatives>
  static LOSSFOLD_HD auto split(const detail::channels<results, T, Derivatives>& found) {
    return split(found, detail::make_indices<Derivatives>{});
  }

  template <class Channels, int... Ds>
  static LOSSFOLD_HD auto split(const Channels& found, detail::indices<Ds...> /*derivatives*/) {
    using channels = detail::channels<value_type, T, sizeof...(Ds) + sizeof...(Others)>;
    if constexpr (sizeof...(Ds) + sizeof...(Others) == 0) {
      return channels{detail::picked_results<means, Means...>(found.value)};
    } else {
      return channels{detail::picked_results<means, Means...>(found.value),
                      {{found.derivatives[Ds]..., detail::without_weight(found.value)[Others]...}}};
    }
  }
};

//! `Pass`, an elementwise pass or a pass over rows, with the channels of `Results`.
template <class Pass, class Reducer, class Results>
struct split_pass;

template <template <class...> class Pass, class Evaluator, class Sources, class Backend, class Own,
          class Value, class T, class Result, class... Derivatives, class... Rest, class Reducer, class Means,
          class Mean, class Others, class... Elements>
struct split_pass<
    Pass<Evaluator, Sources, detail::sink<Backend, Own, Value, T, detail::type_list<Result, Derivatives...>>,
         Rest...>,
    Reducer, several_results<Means, Mean, Others, Elements...>> {
  using evaluator = splitting_evaluator<Evaluator, Means, Others>;
  using destinations = detail::type_list<detail::planes<Mean>, Derivatives..., Elements*...>;
  using type = Pass<evaluator, Sources,
                    detail::sink<Backend, Reducer, typename evaluator::value_type, T, destinations>, Rest...>;
};

//! As `detail::types_of`, for a call whose `Result` is an element type or `several_results`.
template <class F, class Request, class Signature, class Result, class = typename Signature::variables>
struct types_of : detail::types_of<F, Request, Signature> {};

//! `Request` is that of the means. The chain rule is that of the first result, which may be no mean.
template <class F, class Request, class Signature, int... Means, class Mean, class Others, class... Elements,
          int... Variables>
struct types_of<F, Request, Signature, several_results<detail::indices<Means...>, Mean, Others, Elements...>,
                detail::indices<Variables...>> {
  using first_request = detail::stl::conditional_t<((Means == 0) || ...), Request, lossfold::reducer::sum>;
  using of_first = typename detail::types_of<F, first_request, Signature>::type;

  struct type : of_first {
    using reducer = decltype(detail::resolve<typename of_first::value>(Request{}));
    using gradients =
        detail::type_list<typename Signature::template argument<Variables>::gradient..., Elements...>;

    template <class Backend, class Result>
    using main_pass =
        typename split_pass<typename of_first::template main_pass<Backend, Result>, reducer,
                            several_results<detail::indices<Means...>, Mean, Others, Elements...>>::type;
  };
};

}  // namespace lossfold::python
