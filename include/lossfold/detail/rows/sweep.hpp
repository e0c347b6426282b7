//! The items of a sweep, each of which pairs a reduction (reductions.hpp) with its formulas, and the gradient
//! of a whole sweep at one element.
#pragma once

#include <lossfold/detail/rows/reducers.hpp>
#include <lossfold/detail/rows/views.hpp>

namespace lossfold::detail {

//! `formula` gives the reduction's term in the sweep. `factor` gives the number that its `pull` takes in a
//! replay: a sum's factor, a label's test of the index, or a softmax's logit.
template <class Reduction, class Formula, class Factor>
struct sweep_item {
  using reduction = Reduction;
  Formula formula;
  Factor factor;
};

//! The number `Value` at each element.
template <int Value>
struct constant_formula : leaf_formula {
  template <int First, class View>
  LOSSFOLD_HD typename View::compute_type at(const View& /*view*/) const {
    return Value;
  }
};

//! The term of a `sum_reduction` that has captures. Its derivatives include those of the softmaxes' logits.
template <bool HasLog>
struct weighted_term {
  template <class T, class... Values>
  static LOSSFOLD_HD auto apply(const Values&... items) {
    return of(static_cast<stl::common_type_t<T, Values...>>(items)...);
  }

  template <class Number>
  static LOSSFOLD_HD auto of(Number factor, Number weight, Number plus, Number minus) {
    Number weighted = factor * with_value(weight, 1);
    if constexpr (HasLog) {
      return values<Number, 2>{{weighted, (plus - minus) * value_of(factor)}};
    } else {
      return weighted;
    }
  }
};

//! The logits of softmax `K` among the `softmaxes`, which are items, or zeros for `no_softmax`.
template <int K, class Softmaxes>
LOSSFOLD_HD auto logits_of([[maybe_unused]] const Softmaxes& softmaxes) {
  static_assert(K < Softmaxes::size,
                "lossfold: this sweep has no softmax of that number; the first softmax_of is number 0");
  if constexpr (K >= 0 && K < Softmaxes::size) {
    return at<K>(softmaxes).formula;
  } else {
    return constant_formula<0>{};
  }
}

template <class Number, int Own, class Formula>
LOSSFOLD_HD auto softmax_item(const Formula& logits) {
  using reduction = softmax_reduction<Own, capture_directions<Number, Formula::captures>>;
  return sweep_item<reduction, Formula, Formula>{logits, logits};
}

template <class Number, int Weight, int Plus, int Minus, class Factor, class Softmaxes>
LOSSFOLD_HD auto sum_item(const Factor& factor, const Softmaxes& softmaxes) {
  constexpr bool is_unit = stl::is_same_v<Factor, constant_formula<1>>;
  constexpr int varied_plus = sum_reduction<Weight, Plus, Minus, is_unit, 0>::varied_plus;
  const auto arguments = tuple_of(factor, logits_of<Weight>(softmaxes), logits_of<varied_plus>(softmaxes),
                                  logits_of<Minus>(softmaxes));
  using joint = applied_formula<weighted_term<Plus >= 0>, stl::remove_const_t<decltype(arguments)>>;
  using reduction = sum_reduction<Weight, Plus, Minus, is_unit, capture_directions<Number, joint::captures>>;
  if constexpr (joint::captures > 0 && (Weight >= 0 || Plus >= 0)) {
    return sweep_item<reduction, joint, Factor>{{{}, arguments}, factor};
  } else {
    return sweep_item<reduction, Factor, Factor>{factor, factor};
  }
}

template <class Number, int Softmax, class Softmaxes>
LOSSFOLD_HD auto label_item(index_t label, const Softmaxes& softmaxes) {
  using formula = decltype(logits_of<Softmax>(softmaxes));
  using reduction = label_reduction<Softmax, capture_directions<Number, formula::captures>>;
  return sweep_item<reduction, formula, index_test_formula<formula::lengths>>{logits_of<Softmax>(softmaxes),
                                                                              {{}, label}};
}

//! Its gradient is at one element only, so the context adds it, and `pull` has nothing to do.
template <class Number, class Formula>
LOSSFOLD_HD auto greatest_item(const Formula& formula) {
  using reduction = greatest_reduction<capture_directions<Number, Formula::captures>>;
  return sweep_item<reduction, Formula, constant_formula<0>>{formula, {}};
}

//! Adds one item's share of an element's derivatives to `total`, or leaves it with the `softmaxes`.
template <class Reduction, bool NeedsLogs, class Factor, class T, int Count>
LOSSFOLD_HD void pull_item(int item, Factor& factor, const tape_entry<T>& entry, softmax_pulls<T>* softmaxes,
                           [[maybe_unused]] values<T, Count>& total) {
  const auto value = static_cast<T>(value_of(factor));
  if constexpr (Reduction::is_softmax) {
    softmaxes[item] = Reduction::template pulls_at<NeedsLogs>(entry, value);
  } else {
    total = total + slopes_of<Count>(factor, Reduction::pull(entry, value, softmaxes));
  }
}

template <class Reduction, class Logit, class T, int Count>
LOSSFOLD_HD void pass_to_logit([[maybe_unused]] int item, [[maybe_unused]] Logit& logit,
                               [[maybe_unused]] const softmax_pulls<T>* softmaxes,
                               [[maybe_unused]] values<T, Count>& total) {
  if constexpr (Reduction::is_softmax) {
    const softmax_pulls<T>& own = softmaxes[item];
    total = total + slopes_of<Count>(logit, own.direct + own.times_p * own.p);
  }
}

//! The derivatives, by the row operands `Variables` at one element, of all that a sweep's results feed.
//! `entries` are the items' on the tape. Each formula and each softmax's probability is evaluated once.
template <class Variables, class T, class Element, int... Is, class... Items>
LOSSFOLD_HD auto sweep_slopes(const indexed_tuple<indices<Is...>, Items...>& items,
                              const tape_entry<T>* entries, const Element& element) {
  constexpr bool is_varied[] = {(decltype(Items::factor)::operands & mask_of<Variables>) != 0 ...};
  constexpr bool needs_logs = (Items::reduction::needs_log_p(is_varied, Is) || ...);
  auto factors = tuple_of(varied_at<T, Variables>(at<Is>(items).factor, element)...);
  softmax_pulls<T> softmaxes[1 + (int{Items::reduction::is_softmax} + ...)];
  auto total = slopes_of<static_cast<int>(Variables::size())>(0, tangent<T>{});
  (pull_item<typename Items::reduction, needs_logs>(Is, at<Is>(factors), entries[Is], softmaxes, total), ...);
  (pass_to_logit<typename Items::reduction>(Is, at<Is>(factors), softmaxes, total), ...);
  return total;
}

}  // namespace lossfold::detail
