//! The evaluator (core/evaluators.hpp) of a pass over rows. It gives the functor its lazy rows and numbers,
//! applies the adaptors, and replays the functor for the gradients as context.hpp describes.
#pragma once

#include <lossfold/detail/core/evaluators.hpp>
#include <lossfold/detail/rows/context.hpp>
#include <lossfold/detail/rows/lazy_row.hpp>

namespace lossfold::detail {

template <class Loss, class First, class... Rest>
using own_mean_weight = decltype(stl::declval<const Loss&>().mean_weight(stl::declval<Rest>()...));

//! What a pass needs of a row: only its `weight` in a mean, its `value`, or its `derivatives` too.
enum class row_job : unsigned char { weight, value, derivatives };

//! Calls the row loss inside the adaptors `F` on the arguments of `Call`, a `row_signature`. `Divides` says
//! that the reducer sums weights, as a mean does; only then is the functor's `mean_weight` used.
template <class F, class Call, row_job Job, bool Divides, class = loss_operands<F, Call::arity>>
struct row_run;

template <class F, class Call, row_job Job, bool Divides, int... Is>
struct row_run<F, Call, Job, Divides, indices<Is...>> {
  using T = typename Call::compute_type;
  using loss = decltype(stl::declval<innermost_t<F>>().of_row);
  static constexpr bool differentiates = Job == row_job::derivatives;
  static constexpr int slots = differentiates ? reductions_of<loss> : 1;
  using number = stl::conditional_t<differentiates, dual<T, slots + Call::number_variables::size(), 1>, T>;
  template <class Access>
  using context = row_context<Access, number, slots,
                              stl::conditional_t<differentiates, typename Call::array_variables, indices<>>>;

  //! Number operand `I`: a dual if it is differentiated, an integer if it is one, and otherwise a `Constant`.
  template <int I, class Constant, class Sources>
  static LOSSFOLD_HD auto number_at(const Sources& sources) {
    constexpr operand_mask variables = differentiates ? mask_of<typename Call::number_variables> : 0;
    if constexpr ((variables >> I & 1U) != 0) {
      return variable<number>(at<I>(sources), slots + count_below(I, typename Call::number_variables{}));
    } else if constexpr (stl::is_integral_v<item_at_t<I, Sources>>) {
      return at<I>(sources);
    } else {
      return Constant(at<I>(sources));
    }
  }

  template <int I, class Constant, class Context, class Sources>
  static LOSSFOLD_HD auto argument([[maybe_unused]] Context& run, [[maybe_unused]] const Sources& sources) {
    if constexpr (!Call::template is_number<I>) {
      using operand = typename Call::template operand<I>;
      using formula =
          operand_formula<I, typename operand::number, operand::is_row ? whole_length : short_length>;
      return lazy_row<Context, formula>{&run, {}};
    } else {
      return number_at<I, Constant>(sources);
    }
  }

  template <int I, class Constant, class Context>
  using argument_t = decltype(argument<I, Constant>(stl::declval<Context&>(), typename Call::operands{}));

  template <class Constant, class Context>
  static constexpr bool accepts = stl::is_invocable_v<const loss&, argument_t<Is, Constant, Context>...>;

  template <class Context>
  static constexpr bool has_mean_weight =
      Divides && compiles<own_mean_weight, loss, argument_t<Is, T, Context>...>;

  //! The adaptors applied to a loss of 1, which gives the row's weight.
  template <class Number, class Sources, int... All>
  static LOSSFOLD_HD auto adaptors_weight(const F& f, const Sources& sources, indices<All...> /*operands*/) {
    if constexpr (is_dual<Number>) {
      return invoke_in<Number, Call::arity>(with_innermost(f, unit_loss{}),
                                            tuple_of(number_at<All, Number>(sources)...));
    } else {
      return invoke_in<T, Call::arity>(with_innermost(f, unit_loss{}), sources);
    }
  }

  //! Whether the row must be evaluated. One of weight zero must be, if weights are differentiated.
  template <class Sources>
  static LOSSFOLD_HD bool keeps(const F& f, const Sources& sources) {
    const auto unit = as_scaled<T>(adaptors_weight<T>(f, sources, indices<>{}));
    return !is_zero(Call::has_free_weights ? unit.unscaled.weight : weight_of(unit));
  }

  template <class First, class... Rest>
  static LOSSFOLD_HD number mean_weight(const loss& of_row, const First& /*prediction*/,
                                        const Rest&... rest) {
    using labels = labels_of<mean_weight_member, loss, tuple<Rest...>>;
    return labels::nan_if_cut(static_cast<number>(user::mean_weight(of_row, rest...)), rest...);
  }

  //! The type of a number that is not differentiated: plain, unless the functor accepts only duals.
  template <class Context>
  using constant = stl::conditional_t<accepts<T, Context>, T, number>;

  template <class Context>
  using labels = labels_of<call_operator, loss, tuple<argument_t<Is, constant<Context>, Context>...>>;

  template <class Context>
  using returned = stl::decay_t<own_call<loss, argument_t<Is, constant<Context>, Context>...>>;

  //! Whether the functor can be run in a `Context`. If not, a static_assert says what to change.
  template <class Context>
  static LOSSFOLD_HD constexpr bool check() {
    if constexpr (Call::directions > 0) refuse_own_gradient<loss>();
    constexpr bool callable = accepts<constant<Context>, Context>;
    static_assert(!labels<Context>::are_integers || callable,
                  "lossfold: a row's functor needs a const call operator with a template parameter for each "
                  "array, and a number for each per_row operand (weighted and masked each take one more)");
    if constexpr (labels<Context>::are_integers && callable) {
      constexpr bool is_reduced = stl::is_convertible_v<item_t<returned<Context>>, number>;
      static_assert(is_reduced,
                    "lossfold: a row's functor must return one number, or lossfold::values of numbers; "
                    "reduce the row, as with lossfold::sum");
      return is_reduced;
    } else {
      return false;
    }
  }

  //! The row's `number`, or `values` of them.
  template <class Context, class Sources>
  static LOSSFOLD_HD auto value([[maybe_unused]] const loss& of_row, [[maybe_unused]] Context& run,
                                [[maybe_unused]] const Sources& sources) {
    if constexpr (Job == row_job::weight || !check<Context>()) {
      return number(0);
    } else {
      using results = rebind_t<returned<Context>, number>;
      auto result = user::call(of_row, argument<Is, constant<Context>>(run, sources)...);
      if constexpr (labels<Context>::may_cut) {
        return labels<Context>::nan_if_cut(static_cast<results>(result),
                                           argument<Is, constant<Context>>(run, sources)...);
      } else {
        return static_cast<results>(result);  // Through `nan_if_cut`, nvcc's loops on short rows are slower.
      }
    }
  }

  //! The weighted result of a row that is kept.
  template <class Context, class Sources>
  static LOSSFOLD_HD auto result(const F& f, Context& run, const Sources& sources) {
    const loss& of_row = innermost(f).of_row;
    using results = LOSSFOLD_TYPE_OF(value(of_row, run, sources));
    weighted_value<results, number> row{value(of_row, run, sources), 1};
    if constexpr (has_mean_weight<Context>)
      row.weight = mean_weight(of_row, argument<Is, T>(run, sources)...);
    if constexpr (Call::short_rows != 0 && Job != row_job::weight)
      row.value = row.value * number(run.validity());

    using weight = stl::conditional_t<Call::has_free_weights, number, T>;
    [[maybe_unused]] const auto unit = adaptors_weight<weight>(f, sources, make_indices<Call::arity>{});
    using unit_type = stl::remove_const_t<decltype(unit)>;
    if constexpr (is_scaled<unit_type> && Call::has_free_weights) {
      return apply_weight(row, unit.factor);
    } else if constexpr (is_scaled<unit_type>) {
      return scaled_value<results, number>{row, unit.factor};
    } else if constexpr (is_weighted<unit_type> || has_mean_weight<Context>) {
      return row;
    } else {
      return row.value;
    }
  }
};

//! An access that reads nothing, for deducing types.
template <class T, int Arity>
struct no_access {
  LOSSFOLD_HD static index_t size() { return 0; }

  template <operand_mask>
  LOSSFOLD_HD static row_element<T, Arity> at(index_t /*index*/) {
    return {};
  }

  template <class Reducer, class Formula, class Term>
  LOSSFOLD_HD static auto reduce(const Formula& /*formula*/, const Term& term) {
    return row_state_t<Reducer, decltype(term(short_element<T, Arity>{}))>{};
  }

  LOSSFOLD_HD static index_t short_size() { return 0; }
  LOSSFOLD_HD static T validity() { return 1; }

  template <class Formula>
  LOSSFOLD_HD static short_element<T, Arity> short_at(int /*index*/) {
    return {};
  }

  template <int Indices>
  LOSSFOLD_HD static void gather_by(bool /*wraps*/) {}
};

template <class F, class Call, bool Divides, class Run = row_run<F, Call, row_job::value, Divides>>
using row_result_t = LOSSFOLD_TYPE_OF(Run::result(
    stl::declval<F>(),
    stl::declval<typename Run::template context<no_access<typename Call::compute_type, Call::arity>>&>(),
    typename Call::operands{}));

//! Without derivatives, the value is what `Rule` observes of the row's result. With derivatives, `Rule` is
//! the chain rule, and the sources are as for `derivative_evaluator`.
template <class F, class Call, row_job Job, bool Divides, class Rule>
struct row_evaluator {
  using run = row_run<F, Call, Job, Divides>;
  using T = typename Call::compute_type;
  using functor_type = F;
  using operands = typename Call::operands;
  using observer = stl::conditional_t<run::differentiates, observes_result, Rule>;
  using value_type = decltype(observed_by<observer>(row_result_t<F, Call, Divides>{}, 0));

  static constexpr operand_mask rows = Call::rows;
  static constexpr operand_mask short_rows = Call::short_rows;
  static constexpr bool reads_rows = Job != row_job::weight;
  using row_variables = stl::conditional_t<run::differentiates, typename Call::row_variables, indices<>>;
  using short_variables = stl::conditional_t<run::differentiates, typename Call::short_variables, indices<>>;
  using index_operands = typename Call::index_operands;
  static constexpr int number_variables =
      run::differentiates ? static_cast<int>(Call::number_variables::size()) : 0;

  //! Whether the host runs it in lanes (host_lanes.hpp). A host compiler unrolls loops over 15 directions.
  static constexpr bool in_lanes = has_one_plain_sweep<typename run::loss> && short_rows == 0 &&
                                   reductions_of<typename run::loss> + number_variables <= 15;

  template <class Sources>
  static LOSSFOLD_HD bool keeps(const F& f, const Sources& sources) {
    return run::keeps(f, sources);
  }

  //! Returns a kept row's value and its derivatives by the number operands. The gradients by the row operands
  //! are stored through the access `row`.
  LOSSFOLD_CALLS_EITHER_SIDE
  template <class Reducer, class Sources, class Access>
  static LOSSFOLD_HD channels<value_type, T, number_variables> evaluate(
      const F& f, [[maybe_unused]] const Reducer& reducer, const Sources& sources, Access& row) {
    using context = typename run::template context<Access>;
    typename context::tape tape{};
    context first(row, tape, false);
    auto result = run::result(f, first, sources);
    if constexpr (!run::differentiates) {
      return {observed_by<observer>(result, 0)};
    } else {
      typename run::number share = share_of<Rule>(result, 0, sources);
      const T factor = derivative_factor<T, (Call::scaled ? Call::arity : -1)>(reducer, sources);
      channels<value_type, T, number_variables> found{};
      found.value = primal(result);
      // Multiplying by zero would keep a NaN.
      [[maybe_unused]] const bool has_gradients = !Call::scaled || !is_zero(factor);
      if constexpr (Call::scaled && !runs_in_lanes<Access>) {
        if (!has_gradients) {
          row.clear_gradients();
          return found;
        }
      }
      if constexpr (Call::array_variables::size() > 0) {
        LOSSFOLD_UNROLL
        for (int i = 0; i < run::slots; ++i) tape.entries[i].adjoint = share.tangents[i] * factor;
        if constexpr (runs_in_lanes<Access>) {
          row.replay_later(tape, has_gradients);
        } else {
          row.replay([&](Access& part) {
            context again(part, tape, true);
            run::result(f, again, sources);
          });
        }
      }
      if constexpr (number_variables > 0) {
        LOSSFOLD_UNROLL
        for (int i = 0; i < number_variables; ++i)
          found.derivatives[i] =
              scalar::choose(has_gradients, (share.tangents[run::slots + i] * factor).first, T(0));
      }
      return found;
    }
  }
};

}  // namespace lossfold::detail
