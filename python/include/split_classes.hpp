//! Any row loss, on rows whose classes are split among ranks. Each rank holds one *shard* of every row.
//!
//! The functor runs unchanged, on an access (detail/rows/context.hpp) that stands for the whole row. For each
//! row there is a *record*, with the state of each sweep and the operands of each element that is picked by
//! its index, in the order in which the functor asks for them. There are three steps:
//! 1. Each rank writes the records of its shard, and the ranks gather them. A reduction that depends on
//! another
//!    is wrong the first time, so this step is repeated, with the last gathered records as the reductions'
//!    results, once for each link of the longest such chain.
//! 2. The same kernel, on empty shards, merges the ranks' records and writes each row's results.
//! 3. A second kernel takes the merged records in place of its sweeps, and only replays. The states include
//! the
//!    derivatives by captured numbers, so the gradients by numbers are whole on every rank.
#pragma once

#include "results.hpp"

namespace lossfold::python {

//! The adaptor that holds the arrays of a step. Its operand is the row's number in them. All but `bounds`
//! have the compute type.
struct on_shard : detail::adaptor {
  static constexpr int own_operands = 1;

  const index_t* bounds;  //!< The index of this shard's first class, and the number of classes in a row.
  const void* received;   //!< The records, as [senders, rows, width].
  void* written;          //!< The records that steps 1 and 2 write, as [rows, width].
  //! One plane for each result, and one for the weight in a mean. Null in step 1. Step 3 reads their upstream
  //! gradients here, and has planes only for those that it differentiates.
  void* results;
  index_t rows;
  int senders;
  int width;

  template <class T, int Arity, class F, class Operands>
  static LOSSFOLD_HD auto apply(const F& f, const Operands& operands) {
    return detail::invoke_in<T, Arity - 1>(f, operands);
  }
};

//! A formula as a shard's access sees it, whose index 0 is the row's index `first`.
template <class Formula>
struct shard_formula {
  static constexpr detail::operand_mask operands = Formula::operands;
  static constexpr bool has_marks = Formula::has_marks;
  const Formula& formula;
  index_t first;

  [[nodiscard]] LOSSFOLD_HD bool marks(detail::row_position position, int count) const {
    position.first += first;
    return formula.marks(position, count);
  }
};

//! The same for a function of an element.
template <class Function>
struct shard_function {
  const Function& function;
  index_t first;

  template <class Element>
  LOSSFOLD_HD auto operator()(Element element) const {
    element.position.first += first;
    return function(element);
  }
};

//! The access to a whole row, given the access to its shard. It reads the shard's reductions only if it
//! `Writes`.
template <class Access, class T, bool Writes>
class whole_row {
 public:
  LOSSFOLD_HD whole_row(Access& shard, const on_shard& arrays, index_t row)
      : shard_(&shard), arrays_(arrays), row_(row), first_(arrays.bounds[0]), size_(arrays.bounds[1]) {}

  [[nodiscard]] LOSSFOLD_HD index_t size() const { return size_; }

  //! The ranks that lack the element record -0, which changes no sum.
  template <detail::operand_mask Operands>
  LOSSFOLD_HD auto at(index_t index) {
    decltype(shard_->template at<Operands>(0)) element{};
    const bool is_own = Writes && index >= first_ && index - first_ < shard_->size();
    if (is_own) element = shard_->template at<Operands>(index - first_);
    LOSSFOLD_UNROLL
    for (int i = 0; i < detail::item_count<decltype(element.items)>; ++i) {
      if ((Operands >> i & 1U) == 0) continue;
      const values<T, 1> own{{is_own ? element.items[i] : -T(0)}};
      element.items[i] = exchange(own, [](const auto& a, const auto& b) { return a + b; })[0];
    }
    element.position = {index, 0};
    return element;
  }

  template <class Reducer, class Formula, class Term>
  LOSSFOLD_HD auto reduce([[maybe_unused]] const Formula& formula, [[maybe_unused]] const Term& term) {
    typename Reducer::template state<T> own{};
    if constexpr (Writes) {
      own = shard_->template reduce<Reducer>(shard_formula<Formula>{formula, first_},
                                             shard_function<Term>{term, first_});
      shift_indices(Reducer{}, own.items);
    }
    return exchange(own, [](const auto& a, const auto& b) { return Reducer::combine(a, b); });
  }

  template <class Run>
  LOSSFOLD_HD void replay(const Run& run) {
    shard_->replay([&](Access& part) {
      whole_row of_part = *this;
      of_part.shard_ = &part;
      run(of_part);
    });
  }

  template <class Formula, class Slopes>
  LOSSFOLD_HD void add(const Formula& formula, const Slopes& slopes) {
    shard_->add(shard_formula<Formula>{formula, first_}, shard_function<Slopes>{slopes, first_});
  }

  [[nodiscard]] LOSSFOLD_HD bool covers(index_t index) const { return shard_->covers(index - first_); }

  LOSSFOLD_HD void clear_gradients() { shard_->clear_gradients(); }

 private:
  //! Makes the indices in a state count from the start of the whole row.
  template <class... Reductions, int... Is>
  LOSSFOLD_HD void shift_indices(
      detail::row_reducer<detail::type_list<Reductions...>, detail::indices<Is...>> reducer, T* state) const {
    (shift_index<Reductions>(state + decltype(reducer)::template state_start<Is>), ...);
  }

  template <class Reduction>
  LOSSFOLD_HD void shift_index([[maybe_unused]] T* state) const {
    if constexpr (detail::is_greatest<Reduction>) {
      const index_t index = Reduction::index(values<T, 3>{{state[0], state[1], state[2]}});
      state[2] = 0;
      if (index >= 0) Reduction::place(state, first_ + index);
    }
  }

  //! Merges the next numbers of the received records in rank order, so that all ranks get the same bits. The
  //! threads that share a row all write the same numbers, to an array that none of them reads.
  template <int Size, class Combine>
  LOSSFOLD_HD values<T, Size> exchange(const values<T, Size>& own, [[maybe_unused]] const Combine& combine) {
    const index_t start = row_ * arrays_.width + used_;
    used_ += Size;
    if (used_ > arrays_.width) detail::row_tape<T, 1>::overflow();
    const auto sent_by = [&](int sender) {
      const T* const record = static_cast<const T*>(arrays_.received) + sender * arrays_.rows * arrays_.width;
      values<T, Size> numbers{};
      LOSSFOLD_UNROLL
      for (int i = 0; i < Size; ++i) numbers[i] = record[start + i];
      return numbers;
    };
    if constexpr (Writes) {
      values<T, Size> merged = arrays_.senders > 0 ? sent_by(0) : own;
      for (int sender = 1; sender < arrays_.senders; ++sender) merged = combine(merged, sent_by(sender));
      LOSSFOLD_UNROLL
      for (int i = 0; i < Size; ++i)
        static_cast<T*>(arrays_.written)[start + i] = arrays_.results != nullptr ? merged[i] : own[i];
      return merged;
    } else {
      return sent_by(0);
    }
  }

  Access* shard_;
  const on_shard& arrays_;
  index_t row_;
  index_t first_;
  index_t size_;
  int used_ = 0;
};

//! A row's results, and then its weight in a mean.
template <class Result>
LOSSFOLD_HD auto results_and_weight(const Result& result) {
  using results = detail::unweighted_t<Result>;
  using number = detail::item_t<results>;
  constexpr int count = detail::result_count<results>;
  const auto [value, weight] = detail::as_weighted<number>(result);
  values<number, count + 1> all{};
  if constexpr (detail::item_count<results> > 0) {
    LOSSFOLD_UNROLL
    for (int i = 0; i < count; ++i) all[i] = value[i];
  } else {
    all[0] = value;
  }
  all[count] = weight;
  return all;
}

//! The request of steps 1 and 2. A state's layout depends on which numbers are duals, so if step 3 will
//! follow they must be the same here: `Differentiated` says so, and `Numbers` are the number operands among
//! its variables.
template <bool Differentiated, int... Numbers>
struct shard_records {
  static constexpr detail::row_job job =
      Differentiated ? detail::row_job::derivatives : detail::row_job::value;
  using rule = detail::stl::conditional_t<Differentiated, detail::linear_rule, detail::observes_result>;

  template <class Call>
  struct varied : Call {
    using number_variables = detail::indices<Numbers...>;
  };

  template <class Call, class F, class Reducer, class Sources, class Access, class Channels>
  static LOSSFOLD_HD void run(const F& f, const Reducer& reducer, const Sources& sources, Access& shard,
                              index_t row, Channels& /*outputs*/) {
    using T = typename Call::compute_type;
    whole_row<Access, T, true> whole(shard, f.how, row);
    const auto found = results_and_weight(
        detail::row_evaluator<F, varied<Call>, job, true, rule>::evaluate(f, reducer, sources, whole).value);
    if (f.how.results == nullptr) return;
    LOSSFOLD_UNROLL
    for (int i = 0; i < detail::item_count<detail::stl::remove_const_t<decltype(found)>>; ++i)
      static_cast<T*>(f.how.results)[i * f.how.rows + row] = found[i];
  }
};

//! The request of step 3, for the items `Used` of `results_and_weight`. It is also that step's chain rule.
template <int... Used>
struct shard_gradients {
  static constexpr int summary_size = sizeof...(Used);

  //! An upstream gradient of zero cancels even a NaN. `run` has seen to that if there is only one.
  template <class Result, class Key, class T>
  static LOSSFOLD_HD auto linearize(const Result& result, const Key& /*key*/, const T* upstream) {
    const auto all = results_and_weight(result);
    const auto share = [&](const auto& item, T factor) {
      return lossfold::select(summary_size > 1 && detail::is_zero(factor), 0, item * factor);
    };
    return (share(all[Used], upstream[detail::count_below(Used, detail::indices<Used...>{})]) + ...);
  }

  template <class Call, class F, class Reducer, class Sources, class Access, class Channels>
  static LOSSFOLD_HD void run(const F& f, const Reducer& reducer, const Sources& sources, Access& shard,
                              index_t row, [[maybe_unused]] Channels& outputs) {
    using T = typename Call::compute_type;
    const auto upstream = [&](int item) {
      const int plane = detail::count_below(item, detail::indices<Used...>{});
      return static_cast<const T*>(f.how.results)[plane * f.how.rows + row];
    };
    if ((detail::is_zero(upstream(Used)) && ...)) return shard.clear_gradients();
    whole_row<Access, T, false> whole(shard, f.how, row);
    using evaluator = detail::row_evaluator<F, Call, detail::row_job::derivatives, true, shard_gradients>;
    [[maybe_unused]] const auto found =
        evaluator::evaluate(f, reducer, detail::joined(sources, detail::tuple_of(upstream(Used)...)), whole);
    if constexpr (evaluator::number_variables > 0) outputs.derivatives = found.derivatives;
  }
};

//! Stands in place of a call's reducer. `Step` is `shard_records` or `shard_gradients`.
template <class Step>
struct shard_request {};

template <class Pass, class Call, class Step>
struct shard_pass;

//! `Pass` with `Step` in place of its evaluation. Its value is a zero that is never written.
template <class Evaluator, class Sources, class Backend, class Reducer, class Value, class T,
          class Destinations, class Gradients, class Call, class Step>
struct shard_pass<
    detail::row_pass<Evaluator, Sources, detail::sink<Backend, Reducer, Value, T, Destinations>, Gradients>,
    Call, Step> {
  static_assert(Call::short_rows == 0, "lossfold: rows that are split among ranks cannot be gathered from");
  using sink = detail::sink<Backend, Reducer, T, T, Destinations>;

  struct evaluator : Evaluator {
    using value_type = T;
    static constexpr bool in_lanes = false;

    template <class F, class Numbers, class Access>
    static LOSSFOLD_HD typename sink::element evaluate(const F& f, const Reducer& reducer,
                                                       const Numbers& sources, Access& shard) {
      typename sink::element outputs{};
      Step::template run<Call>(f, reducer, sources, shard, detail::at<Call::arity - 1>(sources), outputs);
      return outputs;
    }
  };
  using type = detail::row_pass<evaluator, Sources, sink, Gradients>;
};

template <class F, class Step, class Signature, class Result, class Variables>
struct types_of<F, shard_request<Step>, Signature, Result, Variables> {
  using of_shard = detail::row_call_types<F, detail::scaled_sum, Signature>;

  struct type : of_shard {
    template <class Backend, class Destination>
    using main_pass = typename shard_pass<typename of_shard::template main_pass<Backend, Destination>,
                                          typename of_shard::call, Step>::type;
  };
};

}  // namespace lossfold::python

template <int... Used>
inline constexpr bool lossfold::detail::sees_every_result<lossfold::python::shard_gradients<Used...>> = true;
