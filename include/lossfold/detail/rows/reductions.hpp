//! The four kinds of reduction that a sweep (sweep.hpp) can take, each with its state and its derivatives.
//!
//! A softmax sums `exp(logit - anchor)`, where its *anchor* is the largest logit so far. Other reductions of
//! the sweep may be relative to the same anchors, so all of them move together when an anchor rises.
//!
//! `Captures` is how many derivatives by captured numbers (formula.hpp) come with each term. A reduction has:
//! - `term_size`, `state_size`: how many numbers it has in the sweep's term, and in its state.
//! - `identity(state)`: writes the state of no terms, over zeros.
//! - `seed(term, slot, state)`: writes the state of one term, whose own logits are the anchors.
//! - `move<Source>(state, moves)`: makes a `state_of` that source relative to higher anchors.
//! - `count(state, terms)`: completes the merged states of so many uncounted terms.
//! - `merge<InOrder>(state, other)`: adds a state with the same anchors. `InOrder` promises that `other`
//!   comes later in the row.
//! - `place(state, first)`: turns the slots that `seed` was given into indices, given that of slot 0.
//! - `finish(state, results, picked)`: the `finished` result. `results` has those of the sweep's softmaxes.
//! - `pull(entry, factor, softmaxes)`: in a replay, adds its adjoint's share to one element's
//!   `softmax_pulls`, and returns the share of the element's `factor`.
//! - `needs_log_p(is_varied, own)`: a hint of whether `pull` reads a softmax's `log_p`. `is_varied` says for
//!   each reduction of the sweep whether its factor is differentiated.
#pragma once

#include <lossfold/detail/rows/exponentials.hpp>
#include <lossfold/detail/rows/tape.hpp>

namespace lossfold::detail {

//! Stands in place of a softmax's number.
inline constexpr int no_softmax = -1;

//! What is known of a state that moves. An uncounted term has finite anchors, and its state lacks a constant
//! that `count` adds once for a whole run of terms.
enum class state_of { any_terms, one_term, uncounted_term };

//! How one anchor moves.
template <class V>
struct anchor_move {
  bool stays;
  V shift;   //!< The old anchor minus the new one.
  V factor;  //!< `exp(shift)`
  V total;   //!< The softmax's sum of exponentials, before the move.
};

//! One softmax at one element, in a replay. The derivative by the logit is `direct + times_p * p`.
template <class V>
struct softmax_pulls {
  V log_p;
  V finite_log_p;
  V p;
  tangent<V> times_p;
  tangent<V> direct;
};

//! What a reduction returns: its number, and what the tape saves, of which `saved[0]` is that number's value.
template <class Number>
struct reduced {
  Number number;
  values<value_t<Number>, 3> saved;
};

//! A result that still lacks its derivatives by its captures, which are `partials`.
template <class Number, int Captures>
struct finished {
  reduced<Number> result;
  values<value_t<Number>, Captures + 1> partials;  //!< The last is unused: an array cannot be empty.
};

//! Adds `factor` times the derivatives of `from`.
template <class Number>
LOSSFOLD_HD void add_tangents([[maybe_unused]] Number& to, [[maybe_unused]] const Number& from,
                              [[maybe_unused]] value_t<Number> factor) {
  if constexpr (is_dual<Number>) {
    LOSSFOLD_UNROLL
    for (int i = 0; i < Number::directions; ++i) to.tangents[i] = to.tangents[i] + from.tangents[i] * factor;
  }
}

//! The defaults of a reduction whose state is `Size` sums.
template <int Size>
struct basic_reduction {
  static constexpr int state_size = Size;
  static constexpr bool is_softmax = false;
  static constexpr int label_of = no_softmax;  //!< The softmax whose state `finish` gets instead of its own.

  template <class V>
  static LOSSFOLD_HD void identity(V* /*state*/) {}

  template <class V>
  static LOSSFOLD_HD void seed(const V* /*term*/, int /*slot*/, V* /*state*/) {}

  template <state_of Source, class V>
  static LOSSFOLD_HD void move(V* /*state*/, const anchor_move<V>* /*moves*/) {}

  template <bool InOrder, class V>
  static LOSSFOLD_HD void merge(V* state, const V* other) {
    LOSSFOLD_UNROLL
    for (int i = 0; i < Size; ++i) state[i] += other[i];
  }

  template <class V>
  static LOSSFOLD_HD void count(V* /*state*/, int /*terms*/) {}

  template <class V>
  static LOSSFOLD_HD void place(V* /*state*/, index_t /*first*/) {}

  template <class V>
  static LOSSFOLD_HD tangent<V> pull(const tape_entry<V>& /*entry*/, V /*factor*/,
                                     softmax_pulls<V>* /*softmaxes*/) {
    return {};
  }

  static LOSSFOLD_HD constexpr bool needs_log_p(const bool* /*is_varied*/, int /*own*/) { return false; }
};

//! Softmax number `Own` of the sweep. Its result is `logsumexp - largest`, and it also saves `largest` and
//! the reciprocal of its total.
//!
//! The state is the anchor; the number of logits that equal it, with the sums of their derivatives; and the
//! same sums over the other logits, weighted by their exponentials. The largest logits are kept apart, so
//! that they cannot round away the others' sum.
template <int Own, int Captures>
struct softmax_reduction : basic_reduction<1 + 2 * (1 + Captures)> {
  static constexpr int term_size = 1 + Captures;
  static constexpr bool is_softmax = true;
  static constexpr int leading = 1;
  static constexpr int others = leading + term_size;

  //! The anchor starts finite, so that a masked class is never among the largest.
  template <class V>
  static LOSSFOLD_HD void identity(V* state) {
    state[0] = stl::numeric_limits<V>::lowest();
  }

  template <class V>
  static LOSSFOLD_HD void seed(const V* term, int /*slot*/, V* state) {
    state[0] = term[0];
    LOSSFOLD_UNROLL
    for (int i = 0; i < term_size; ++i) {
      state[leading + i] = i == 0 ? 1 : term[i];
      state[others + i] = -V(0);
    }
  }

  template <bool IsFinite, class V>
  static LOSSFOLD_HD anchor_move<V> move_to(const V* state, V anchor) {
    const V shift = IsFinite ? offset_from_finite(state[0], anchor) : offset_from(state[0], anchor);
    return {is_equal(state[0], anchor), shift, quick_exp(shift), state[leading] + state[others]};
  }

  template <state_of Source, class V>
  static LOSSFOLD_HD void move(V* state, const anchor_move<V>* moves) {
    const anchor_move<V>& own = moves[Own];
    constexpr bool is_uncounted = Source == state_of::uncounted_term;
    if constexpr (is_uncounted) {  // One comparison, whose result is both summed and a factor.
      const V is_other = own.stays ? 0 : 1;
      state[leading] = -is_other;
      state[others] = own.factor * is_other;
    }
    LOSSFOLD_UNROLL
    for (int i = int{is_uncounted}; i < term_size; ++i) {
      V all = (state[leading + i] + state[others + i]) * own.factor;
      if (i > 0) all = lossfold::select(is_zero(own.factor), 0, all);
      state[others + i] = lossfold::select(own.stays, state[others + i], all);
      state[leading + i] = lossfold::select(own.stays, state[leading + i], -V(0));
    }
  }

  template <bool InOrder, class V>
  static LOSSFOLD_HD void merge(V* state, const V* other) {
    basic_reduction<2 * term_size>::template merge<InOrder>(state + leading, other + leading);
  }

  template <class V>
  static LOSSFOLD_HD void count(V* state, int terms) {
    state[leading] += static_cast<V>(terms);
  }

  template <class V, class Number>
  static LOSSFOLD_HD finished<Number, Captures> finish(const V* state, const reduced<Number>* /*results*/,
                                                       const V* /*picked*/) {
    const V rest = (state[leading] - 1) + state[others];
    const V excess = scalar::log1p(rest);
    const V inverse = 1 / (1 + rest);
    finished<Number, Captures> done{{excess, {{excess, state[0], inverse}}}, {}};
    LOSSFOLD_UNROLL
    for (int i = 1; i < term_size; ++i)
      done.partials[i - 1] =
          lossfold::select(is_masked(excess), 0, (state[leading + i] + state[others + i]) * inverse);
    return done;
  }

  //! A row of masked classes gets probabilities of zero, and one with a NaN gets NaNs. If `log_p` is needed,
  //! it is cheaper for `p` to share its offset.
  template <bool NeedsLog, class V>
  static LOSSFOLD_HD softmax_pulls<V> pulls_at(const tape_entry<V>& entry, V logit) {
    const V offset = below(logit, entry.saved[1]);
    auto found =
        NeedsLog ? class_at(offset, entry.saved[0]) : class_of(logit, entry.saved[1], entry.saved[0]);
    // Member by member, since GCC may not vectorize a loop that copies a whole structure.
    return {offset - finite_excess(entry.saved[0]),
            found.finite_log_p,
            found.p,
            {entry.adjoint.active, entry.adjoint.first},
            {}};
  }
};

//! The sum of `p * factor * (log p' - log p'')`, where `p`, `p'` and `p''` are the softmaxes `Weight`, `Plus`
//! and `Minus`. Without `Weight` there is no `p`, and without `Plus` no logarithm. The factor is a row, or 1
//! if `IsUnit`. A class adds nothing if `p` masks it, nor if its factor is zero and its logarithm infinite.
//!
//! Within the sweep a logarithm is a logit minus its anchor, so an offset that the logits share never enters
//! a sum. The state has those sums, and then the same sums without the logarithm: a moving anchor adds its
//! shift times the latter to the former. A term has the factor, and then the factor times the logits' change.
template <int Weight, int Plus, int Minus, bool IsUnit, int Captures>
struct sum_reduction
    : basic_reduction<(Plus >= 0 ? 2 : 1) * (1 + Captures) - int{IsUnit && Weight >= 0 && Plus >= 0}> {
  static constexpr int width = 1 + Captures;
  static constexpr bool has_log = Plus >= 0;
  static constexpr int term_size = Captures > 0 ? (has_log ? 2 : 1) * width : int{!IsUnit};

  //! The derivatives of `sum(p log p)` through the logarithm sum to zero. Leaving them out keeps the digits
  //! of a confident row.
  static constexpr int varied_plus = IsUnit && Plus == Weight ? no_softmax : Plus;

  template <class V>
  static LOSSFOLD_HD void seed([[maybe_unused]] const V* term, int /*slot*/, V* state) {
    LOSSFOLD_UNROLL
    for (int i = 0; i < width; ++i) {
      if (i >= first_stored) state[plain + i] = IsUnit && i == 0 ? 1 : term[i];
      if constexpr (has_log) state[i] = i == 0 ? -V(0) : term[width + i];
    }
  }

  template <state_of Source, class V>
  static LOSSFOLD_HD void move(V* state, [[maybe_unused]] const anchor_move<V>* moves) {
    if constexpr (Weight >= 0 || has_log) {
      const anchor_move<V> by = Weight >= 0 ? moves[Weight] : anchor_move<V>{true, 0, 1, 1};
      const bool masked = Weight >= 0 && is_masked(by.shift);
      LOSSFOLD_UNROLL
      for (int i = 0; i < width; ++i) {
        const V before = i < first_stored ? by.total : state[plain + i];
        V after = before * by.factor;
        if (i >= first_stored) state[plain + i] = after = lossfold::select(masked, 0, after);
        if constexpr (has_log) {
          const V shift = logarithm<Source != state_of::any_terms>(
              moves[Plus].shift, moves[Minus >= 0 ? Minus : Plus].shift, masked | is_zero(before));
          const V kept = Source != state_of::any_terms && i == 0
                             ? -V(0)
                             : lossfold::select(masked, 0, state[i] * by.factor);
          state[i] = kept + shift * after;
        }
      }
    }
  }

  template <class V, class Number>
  static LOSSFOLD_HD finished<Number, Captures> finish(const V* state,
                                                       [[maybe_unused]] const reduced<Number>* results,
                                                       const V* /*picked*/) {
    const auto saved = [&](int softmax, int item, V otherwise) {
      return softmax >= 0 ? results[softmax].saved[item] : otherwise;
    };
    const V inverse = saved(Weight, 2, 1);
    const V excess = saved(Plus, 0, 0) - saved(Minus, 0, 0);
    values<V, width> factors;
    values<V, width> sums;
    LOSSFOLD_UNROLL
    for (int i = 0; i < width; ++i) {
      factors[i] = i < first_stored ? 1 : state[plain + i] * inverse;
      sums[i] = has_log ? state[i] * inverse - excess * factors[i] : factors[i];
    }
    if constexpr (first_stored > 0) {
      // Valid logits give NaN only as zero times infinity: a masked class whose weight underflowed.
      const V infinite = Minus >= 0 ? scalar::infinity<V>() : -scalar::infinity<V>();
      const bool is_valid = is_finite(excess + inverse);
      sums[0] = lossfold::select(lossfold::isnan(sums[0]) && is_valid, infinite, sums[0]);
    }

    finished<Number, Captures> done{{sums[0], {{sums[0]}}}, {}};
    LOSSFOLD_UNROLL
    for (int i = 1; i < width; ++i) done.partials[i - 1] = sums[i];
    if constexpr (Weight >= 0) add_tangents(done.result.number, results[Weight].number, -sums[0]);
    if constexpr (varied_plus >= 0) add_tangents(done.result.number, results[Plus].number, -factors[0]);
    if constexpr (Minus >= 0) add_tangents(done.result.number, results[Minus].number, factors[0]);
    return done;
  }

  template <class V>
  static LOSSFOLD_HD tangent<V> pull(const tape_entry<V>& entry, V factor,
                                     [[maybe_unused]] softmax_pulls<V>* softmaxes) {
    bool masked = false;
    V weight = 1;
    V log = 1;
    if constexpr (Weight >= 0) {
      masked = is_masked(softmaxes[Weight].log_p);
      weight = softmaxes[Weight].p;
      if constexpr (!IsUnit) factor = lossfold::select(masked, 0, factor);
    }
    if constexpr (has_log) {
      const V plus = softmaxes[Plus].log_p;
      const bool has_no_factor = is_zero(factor);
      log = logarithm<true>(plus, softmaxes[Minus >= 0 ? Minus : Plus].log_p,
                            masked | (is_masked(plus) & has_no_factor));
    }
    if constexpr (is_entropy) {
      softmaxes[Weight].times_p = softmaxes[Weight].times_p + entry.adjoint * softmaxes[Weight].finite_log_p;
      return {};
    }
    // The adjoint multiplies last, since its product with a huge logarithm could overflow.
    const auto add = [&](int softmax, V slope) {
      if (softmax >= 0) softmaxes[softmax].direct = softmaxes[softmax].direct + entry.adjoint * slope;
    };
    add(Weight, weight * factor * log);
    add(varied_plus, weight * factor);
    add(Minus, -weight * factor);
    tangent<V> by_factor = entry.adjoint * (weight * log);
    by_factor.active &= !masked;
    return by_factor;
  }

  static LOSSFOLD_HD constexpr bool needs_log_p(const bool* is_varied, [[maybe_unused]] int own) {
    if constexpr (Weight >= 0) {
      return !IsUnit || (!is_entropy && is_varied[Weight]);
    } else {
      return has_log && is_varied[own];
    }
  }

 private:
  static constexpr bool is_entropy = IsUnit && has_log && Plus == Weight && Minus < 0;

  //! The sum of `p` alone is its softmax's total, and is not stored again.
  static constexpr int first_stored = int{IsUnit && Weight >= 0 && has_log};
  static constexpr int plain = (has_log ? width : 0) - first_stored;

  //! The logarithm of a term, but finite if the term is `dropped`. One class's own `log p` and `log(p / q)`
  //! need only a lower bound, below which `p` is zero.
  template <bool IsOfOneClass, class V>
  static LOSSFOLD_HD V logarithm(V plus, V minus, [[maybe_unused]] bool dropped) {
    const V found = Minus >= 0 ? plus - minus : plus;
    if constexpr (Plus == Weight && (Minus < 0 || IsOfOneClass)) {
      return raised(V(2 * stl::numeric_limits<V>::min_exponent), found);
    } else {
      return lossfold::select(dropped, 0, found);
    }
  }
};

//! The log-probability of one class under softmax `Softmax`. `picked` is that class's term, which is read
//! before the sweep. It also saves `1 - p`, which the gradient of a confident row could not recompute.
template <int Softmax, int Captures>
struct label_reduction : basic_reduction<0> {
  static constexpr int term_size = 0;
  static constexpr int label_of = Softmax;

  template <class V, class Number>
  static LOSSFOLD_HD finished<Number, Captures> finish(const V* state, const reduced<Number>* results,
                                                       const V* picked) {
    using softmax = softmax_reduction<Softmax, Captures>;
    const V* const leading = state + softmax::leading;
    const V* const others = state + softmax::others;
    const V inverse = results[Softmax].saved[2];
    const V log_p = offset_from(picked[0], state[0]) - results[Softmax].saved[0];
    const V complement = lossfold::select(is_equal(picked[0], state[0]),
                                          ((leading[0] - 1) + others[0]) * inverse, 1 - quick_exp(log_p));
    finished<Number, Captures> done{{log_p, {{log_p, complement}}}, {}};
    LOSSFOLD_UNROLL
    for (int i = 1; i <= Captures; ++i)
      done.partials[i - 1] =
          ((picked[i] * leading[0] - leading[i]) + (picked[i] * others[0] - others[i])) * inverse;
    return done;
  }

  //! `is_label` is 1 at the class, and 0 elsewhere.
  template <class V>
  static LOSSFOLD_HD tangent<V> pull(const tape_entry<V>& entry, V is_label, softmax_pulls<V>* softmaxes) {
    // No flag is combined with a test of numbers, which GCC would vectorize one bit at a time.
    tangent<V> adjoint{entry.adjoint.active, entry.adjoint.first};
    adjoint.first = lossfold::select(
        adjoint.active, lossfold::select(lossfold::isnan(entry.saved[0]), entry.saved[0], adjoint.first),
        adjoint.first);
    softmax_pulls<V>& own = softmaxes[Softmax];
    const bool here = is_label != 0;
    own.times_p = own.times_p + tangent<V>{adjoint.active, lossfold::select(here, -V(0), -adjoint.first)};
    own.direct = own.direct +
                 tangent<V>{adjoint.active, lossfold::select(here, adjoint.first * entry.saved[1], -V(0))};
    return {};
  }
};

//! The first greatest value, or the first NaN. Its state is that value, its index in two parts that a float
//! holds exactly, and its derivatives. It saves the first three.
template <int Captures>
struct greatest_reduction : basic_reduction<3 + Captures> {
  static constexpr int term_size = 1 + Captures;

  template <class V>
  static LOSSFOLD_HD void identity(V* state) {
    state[0] = -scalar::infinity<V>();
    state[1] = nowhere;
  }

  template <class V>
  static LOSSFOLD_HD void seed(const V* term, int slot, V* state) {
    state[0] = term[0];
    state[1] = 0;
    state[2] = static_cast<V>(slot);
    LOSSFOLD_UNROLL
    for (int i = 1; i < term_size; ++i) state[2 + i] = term[i];
  }

  template <bool InOrder, class V>
  static LOSSFOLD_HD void merge(V* state, const V* other) {
    // `&` and `|`, since `&&` and `||` would branch.
    const auto beats = [](V a, V b) {
      const bool is_open = !lossfold::isnan(b);
      const bool is_above = !(a <= b);
      return is_open & (is_above | overlooks_nan(a));
    };
    bool takes = beats(other[0], state[0]);
    if constexpr (!InOrder) {
      const bool is_earlier = (other[1] - state[1]) * V(low_range) + (other[2] - state[2]) < 0;
      const bool ties = !beats(state[0], other[0]);
      takes |= is_earlier & ties;
    }
    LOSSFOLD_UNROLL
    for (int i = 0; i < 3 + Captures; ++i) state[i] = lossfold::select(takes, other[i], state[i]);
  }

  template <class V>
  static LOSSFOLD_HD void place(V* state, index_t first) {
    state[1] = static_cast<V>(static_cast<int>(first >> low_bits));
    state[2] += static_cast<V>(static_cast<int>(first) & (low_range - 1));
  }

  template <class V, class Number>
  static LOSSFOLD_HD finished<Number, Captures> finish(const V* state, const reduced<Number>* /*results*/,
                                                       const V* /*picked*/) {
    finished<Number, Captures> done{{state[0], {{state[0], state[1], state[2]}}}, {}};
    LOSSFOLD_UNROLL
    for (int i = 0; i < Captures; ++i) done.partials[i] = state[3 + i];
    return done;
  }

  //! -1 for an empty row.
  template <class V>
  static LOSSFOLD_HD index_t index(const values<V, 3>& saved) {
    const index_t high = static_cast<int>(saved[1]);
    const index_t whole = high * low_range + static_cast<int>(saved[2]);
    return high == nowhere ? -1 : whole;
  }

 private:
  static constexpr int low_bits = 22;
  static constexpr int low_range = 1 << low_bits;
  static constexpr int nowhere = 1 << 30;
};

template <class Reduction>
inline constexpr bool is_greatest = false;
template <int Captures>
inline constexpr bool is_greatest<greatest_reduction<Captures>> = true;

}  // namespace lossfold::detail
