//! The parts that `lossfold::sweep` takes, and their translation to one flat list of items (sweep.hpp).
//!
//! A part's softmax, if it has one, goes to the front of that list. Its `others` items follow all softmaxes.
//! `Own` is the number of the part's softmax, and `First` the position of its first other item. A part has:
//! - `context()`: its row's context, or `nullptr` if it has no row.
//! - `softmaxes<Number, Own>()`, `items<Number, Own>(softmaxes)`: its items of each sort, as tuples.
//! - `result<Own, First>(found)`: what the user gets, given the results of all the items.
//!
//! Each result has a `mutable` member. GCC would keep a const one in memory, and not vectorize a loop over
//! rows.
#pragma once

#include <lossfold/detail/rows/operators.hpp>
#include <lossfold/detail/rows/sweep.hpp>

// Declares the traits of structured bindings. NVRTC has no <utility>, but libcu++ declares them there.
#if defined(__CUDACC_RTC__)
#include <cuda/std/utility>
#else
#include <utility>
#endif

namespace lossfold::detail {

//! `logsumexp` as `largest + excess`. Only `excess` has derivatives, and they are those of the whole.
template <class Number>
struct split_sum {
  mutable value_t<Number> largest;
  Number excess;
};

template <class Number, int Riders>
struct softmax_result : split_sum<Number> {
  Number logsumexp;
  values<Number, Riders> mean;
};
template <class Number>
struct softmax_result<Number, 0> : split_sum<Number> {
  Number logsumexp;
};

template <class Number>
struct extreme_result {
  mutable Number value;
  index_t index;
};

//! The defaults, for a part with no softmax and one number.
struct basic_part {
  static constexpr int softmax_count = 0;
  static constexpr int others = 1;

  static LOSSFOLD_HD decltype(nullptr) context() { return nullptr; }

  template <class Number, int Own>
  static LOSSFOLD_HD tuple<> softmaxes() {
    return {};
  }

  template <int Own, int First, class Found>
  static LOSSFOLD_HD auto result(const Found& found) {
    return found[First].number;
  }
};

//! A row's sum, or its mean if it rides on softmax `Weight`. `Log` names the softmax of a `log_p`.
template <class Formula, int Log>
struct sum_part : basic_part {
  Formula factor;

  template <class Number, int Own, int Weight = no_softmax, class Softmaxes>
  LOSSFOLD_HD auto items(const Softmaxes& softmaxes) const {
    return tuple_of(sum_item<Number, Weight, Log, no_softmax>(factor, softmaxes));
  }
};

template <class Context, class Formula>
struct row_part : sum_part<Formula, no_softmax> {
  Context* owner;

  LOSSFOLD_HD Context* context() const { return owner; }
};

template <int Other>
struct ratio_part : basic_part {
  template <class Number, int Own, int Weight = no_softmax, class Softmaxes>
  static LOSSFOLD_HD auto items(const Softmaxes& softmaxes) {
    static_assert(Weight >= 0, "lossfold: log_ratio rides on a softmax; pass it to softmax_of");
    return tuple_of(sum_item<Number, Weight, Weight, Other>(constant_formula<1>{}, softmaxes));
  }
};

template <int Softmax>
struct label_part : basic_part {
  index_t label;

  template <class Number, int Own, class Softmaxes>
  LOSSFOLD_HD auto items(const Softmaxes& softmaxes) const {
    return tuple_of(label_item<Number, Softmax>(label, softmaxes));
  }
};

//! The greatest element of `row`, times `Sign`.
template <class Context, class Formula, int Sign>
struct extreme_part : basic_part {
  lazy_row<Context, Formula> row;

  LOSSFOLD_HD Context* context() const { return row.context; }

  template <class Number, int Own, class Softmaxes>
  LOSSFOLD_HD auto items(const Softmaxes& /*softmaxes*/) const {
    return tuple_of(greatest_item<Number>(row.formula));
  }

  template <int Own, int First, class Found>
  static LOSSFOLD_HD extreme_result<typename Context::number> result(const Found& found) {
    return {Sign > 0 ? found[First].number : -found[First].number,
            greatest_reduction<0>::index(found[First].saved)};
  }
};

template <class Part>
inline constexpr bool can_ride = false;
template <class Formula, int Log>
inline constexpr bool can_ride<sum_part<Formula, Log>> = true;
template <class Context, class Formula>
inline constexpr bool can_ride<row_part<Context, Formula>> = true;
template <int Other>
inline constexpr bool can_ride<ratio_part<Other>> = true;

template <class Context, class Formula, class Riders, class = make_indices<Riders::size>>
struct softmax_part;

template <class Context, class Formula, class Riders, int... Is>
struct softmax_part<Context, Formula, Riders, indices<Is...>> : basic_part {
  static_assert(
      (can_ride<item_at_t<Is, Riders>> && ...),
      "lossfold: a rider of softmax_of is a row, a log_p or a log_ratio; pass other parts to sweep");
  static constexpr int softmax_count = 1;
  static constexpr int others = Riders::size;

  lazy_row<Context, Formula> logits;
  Riders riders;

  LOSSFOLD_HD Context* context() const { return logits.context; }

  template <class Number, int Own>
  LOSSFOLD_HD auto softmaxes() const {
    return tuple_of(softmax_item<Number, Own>(logits.formula));
  }

  template <class Number, int Own, class Softmaxes>
  LOSSFOLD_HD auto items([[maybe_unused]] const Softmaxes& all) const {
    return joined(at<Is>(riders).template items<Number, Own, Own>(all)...);
  }

  template <int Own, int First, class Found>
  static LOSSFOLD_HD auto result(const Found& found) {
    using number = typename Context::number;
    split_sum<number> total{found[Own].saved[1], found[Own].number};
    if constexpr (others > 0) {
      return softmax_result<number, others>{
          total, total.excess + total.largest, {{found[First + Is].number...}}};
    } else {
      return softmax_result<number, 0>{total, total.excess + total.largest};
    }
  }
};

template <class Part>
LOSSFOLD_HD Part as_part(const Part& part) {
  static_assert(stl::is_base_of_v<basic_part, Part>,
                "lossfold: sweep and softmax_of take rows, and parts such as softmax_of(row) or log_p<0>()");
  return part;
}

template <class Context, class Formula>
LOSSFOLD_HD row_part<Context, Formula> as_part(const lazy_row<Context, Formula>& row) {
  return {{{}, row.formula}, row.context};
}

template <class First, class... Rest>
LOSSFOLD_HD auto first_context(First first, [[maybe_unused]] Rest... rest) {
  if constexpr (stl::is_pointer_v<First>) {
    return first;
  } else {
    static_assert(sizeof...(Rest) > 0, "lossfold: log_p and log_p_at need a softmax_of in the same sweep");
    return first_context(rest...);
  }
}

template <class Parts, class = make_indices<Parts::size>>
struct sweep_layout;

template <class Parts, int... Is>
struct sweep_layout<Parts, indices<Is...>> {
  template <int I>
  static constexpr int own = ((Is < I ? item_at_t<Is, Parts>::softmax_count : 0) + ...);
  template <int I>
  static constexpr int first = own<Parts::size> + ((Is < I ? item_at_t<Is, Parts>::others : 0) + ...);
};

//! `Found` has the results of a sweep's items.
template <class Parts, class Found>
struct sweep_results {
  mutable Found found;

  template <int I>
  LOSSFOLD_HD auto get() const {
    using layout = sweep_layout<Parts>;
    return item_at_t<I, Parts>::template result<layout::template own<I>, layout::template first<I>>(found);
  }
};

template <int... Is, class... Parts>
LOSSFOLD_HD auto take_sweep(const indexed_tuple<indices<Is...>, Parts...>& parts) {
  using layout = sweep_layout<tuple<Parts...>>;
  auto* const context = first_context(at<Is>(parts).context()...);
  using number = typename stl::remove_pointer_t<stl::remove_const_t<decltype(context)>>::number;
  auto softmaxes = joined(at<Is>(parts).template softmaxes<number, layout::template own<Is>>()...);
  auto found = context->sweep(
      joined(softmaxes, at<Is>(parts).template items<number, layout::template own<Is>>(softmaxes)...));
  return sweep_results<tuple<Parts...>, decltype(found)>{found};
}

}  // namespace lossfold::detail

// The forms with `const` come with <utility>, but not with NVRTC.
// NOLINTBEGIN(bugprone-macro-parentheses, bugprone-std-namespace-modification)
#define LOSSFOLD_BINDS(qualifier)                                                                      \
  template <class Parts, class Found>                                                                  \
  struct std::tuple_size<qualifier lossfold::detail::sweep_results<Parts, Found>> {                    \
    static constexpr lossfold::detail::stl::size_t value = Parts::size;                                \
  };                                                                                                   \
  template <lossfold::detail::stl::size_t I, class Parts, class Found>                                 \
  struct std::tuple_element<I, qualifier lossfold::detail::sweep_results<Parts, Found>> {              \
    using results = lossfold::detail::sweep_results<Parts, Found>;                                     \
    using type = qualifier decltype(lossfold::detail::stl::declval<results>().template get<int{I}>()); \
  };
// NOLINTEND(bugprone-macro-parentheses, bugprone-std-namespace-modification)
LOSSFOLD_BINDS()
LOSSFOLD_BINDS(const)
#undef LOSSFOLD_BINDS
