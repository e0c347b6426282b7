//! The tape, on which the first run of a row's functor saves each reduction for the replays (context.hpp).
#pragma once

#include <lossfold/dual.hpp>

#if !defined(__CUDACC_RTC__)
#include <cstdio>

#include <lossfold/error.hpp>
#endif

#define LOSSFOLD_TOO_MANY_REDUCTIONS                                                                    \
  "this row functor has more reductions than can be differentiated, 16 unless it says otherwise; give " \
  "it a member static constexpr int reductions = N"

namespace lossfold::detail {

//! The tape's slots: the functor's member `reductions`, or else the default.
template <class F, class = void>
inline constexpr int reductions_of = 16;
template <class F>
inline constexpr int reductions_of<F, stl::void_t<decltype(F::reductions)>> = F::reductions;

//! Whether a functor's member type `one_plain_sweep` names the functor itself, and so is not just inherited.
//! That lets the CPU vectorize it across rows. It promises that the functor takes exactly one sweep, and does
//! not branch around it or around a `row[i]`. Its rows must be operands, at most scaled or shifted by a plain
//! number, and its indices must be operands or constants.
//!
//! The member is the library's own. A compiler may give up on anything larger, and the loop is then very
//! slow.
template <class F, class = void>
inline constexpr bool has_one_plain_sweep = false;
template <class F>
inline constexpr bool has_one_plain_sweep<F, stl::void_t<typename F::one_plain_sweep>> =
    stl::is_same_v<typename F::one_plain_sweep, F>;

template <class T>
struct tape_entry {
  values<T, 3> saved;  //!< The reduction's result, and what its gradient needs.
  tangent<T> adjoint;  //!< The derivative of the call's result by this reduction's.
};

//! Slots are found by unrolled comparisons. A run-time index would put the tape in local memory. Entries are
//! copied number by number: GCC would copy a whole one as a vector, which stalls a CPU that has just stored
//! its parts.
template <class T, int Slots>
struct row_tape {
  tape_entry<T> entries[Slots];

  //! Saves a reduction's numbers, and gives its `result` a tangent of 1 in the slot's direction.
  template <class Number>
  LOSSFOLD_HD void record(int slot, const values<T, 3>& saved, Number& result) {
    if (slot >= Slots) overflow();
    LOSSFOLD_UNROLL
    for (int i = 0; i < Slots; ++i) {
      if (i != slot) continue;
      entries[i].saved = {{saved[0], saved[1], saved[2]}};
      result.tangents[i] = {true, 1};
    }
  }

  LOSSFOLD_HD tape_entry<T> operator[](int slot) const {
    tape_entry<T> found{};
    LOSSFOLD_UNROLL
    for (int i = 0; i < Slots; ++i) {
      const auto& [saved, adjoint] = entries[i];
      if (i == slot) found = {{{saved[0], saved[1], saved[2]}}, {adjoint.active, adjoint.first}};
    }
    return found;
  }

  //! `check_reduction_count` counts types, so it misses loops and repeats of one type. Those are caught here.
  static LOSSFOLD_HD void overflow() {
#if defined(__CUDA_ARCH__)
    printf("lossfold: " LOSSFOLD_TOO_MANY_REDUCTIONS "\n");
    __trap();
#else
    reject(LOSSFOLD_TOO_MANY_REDUCTIONS);
#endif
  }
};

// A compile-time count of a functor's reductions, for the static_assert below and nothing else. No type holds
// that count: a functor's numbers all have one type, so that its loops and branches compile. So each
// reduction claims the next number by defining a friend function, which later instantiations can detect.
#if defined(__CUDACC__) && !defined(__clang__)
#pragma nv_diag_suppress 1301  // The friend is deliberately not a template.
#endif
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wnon-template-friend"
#if __GNUC__ >= 16
#pragma GCC diagnostic ignored "-Wsfinae-incomplete"
#endif
#endif
template <class Owner, int N>
struct reduction_number {
  friend auto claimed(reduction_number);
};

template <class Owner, int N>
struct reduction_claim {
  friend auto claimed(reduction_number<Owner, N> /*number*/) { return N; }
  static constexpr int number = N;
};
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic pop
#endif

template <class Owner, class Reduction, int N = 0, class = int>
struct first_unclaimed : reduction_claim<Owner, N> {};
template <class Owner, class Reduction, int N>
struct first_unclaimed<Owner, Reduction, N, decltype(claimed(reduction_number<Owner, N>{}))>
    : first_unclaimed<Owner, Reduction, N + 1> {};

template <class Owner, int Slots, class Reduction>
LOSSFOLD_HD void check_reduction_count() {
  static_assert(first_unclaimed<Owner, Reduction>::number < Slots, "lossfold: " LOSSFOLD_TOO_MANY_REDUCTIONS);
}

}  // namespace lossfold::detail

#undef LOSSFOLD_TOO_MANY_REDUCTIONS
