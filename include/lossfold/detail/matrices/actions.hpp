//! Actions: the small steps of the solvers and the trees, written once for the host and the GPU. An action is
//! a trivially copyable functor with a const LOSSFOLD_HD call operator. Its items must be independent.
//!
//! - `for_each_item(executor, count, cost, action)` calls `action(item)` for each item below `count`, in one
//!   thread. `cost` is about how many numbers an item reads, which tells the host how many threads to use.
//! - `for_each_team(executor, count, cost, action)` calls `action(item, scratch)` in every thread of a
//!   `team`. `scratch` is an uninitialized `Action::scratch` that the team shares.
//!
//! Neither synchronizes the stream. A term is a simpler functor, `term(row, column)`, that gives one element
//! of an array that is never stored. `assign` writes a term out, and `fold_columns` reduces it.
//!
//! The files named `*_steps.hpp` hold actions and terms, and compile under NVRTC.
#pragma once

#include <lossfold/detail/matrices/matrix_ref.hpp>
#include <lossfold/detail/matrices/tuning.hpp>
#include <lossfold/reducers.hpp>

namespace lossfold::detail {

//! The threads that share an item: a thread block on a GPU, one thread on the host.
struct team {
#if defined(__CUDA_ARCH__)
  static LOSSFOLD_HD int lane() { return static_cast<int>(threadIdx.x); }
  static LOSSFOLD_HD int lanes() { return static_cast<int>(blockDim.x); }
  static LOSSFOLD_HD void synchronize() { __syncthreads(); }
#else
  static LOSSFOLD_HD int lane() { return 0; }
  static LOSSFOLD_HD int lanes() { return 1; }
  static LOSSFOLD_HD void synchronize() {}
#endif
};

//! An exclusive prefix sum of `count` items in place, by one team. It writes the total after the last item.
struct prefix_sums {
  static constexpr int parts = 256;
  using scratch = index_t[parts];

  index_t* items;
  index_t count;

  LOSSFOLD_HD void operator()(index_t /*item*/, scratch& totals) const {
    const index_t length = ceil_div(count, parts);
    for (int part = team::lane(); part < parts; part += team::lanes()) {
      index_t total = 0;
      for (index_t i = part * length; i < least(count, (part + 1) * length); ++i) total += items[i];
      totals[part] = total;
    }
    team::synchronize();
    for (int part = team::lane(); part < parts; part += team::lanes()) {
      index_t before = 0;
      for (int earlier = 0; earlier < part; ++earlier) before += totals[earlier];
      for (index_t i = part * length; i < least(count, (part + 1) * length); ++i) {
        const index_t item = items[i];
        items[i] = before;
        before += item;
      }
      if (part == parts - 1) items[count] = before;
    }
  }
};

//! A number for each side of a panel. A side is one right-hand side; a panel is a set solved together.
using per_side = values<double, tuning::matrices::panel_sides>;

//! Divides rows into slices, which interleave on a GPU, for coalesced loads, and are contiguous on the host.
struct row_slices {
  index_t rows;
  index_t count;
  index_t pitch;   //!< From one slice's first row to the next's.
  index_t step;    //!< From one of a slice's rows to the next.
  index_t length;  //!< From a slice's first row to its end.

  [[nodiscard]] LOSSFOLD_HD index_t first(index_t slice) const { return slice * pitch; }
  [[nodiscard]] LOSSFOLD_HD index_t end(index_t slice) const { return least(first(slice) + length, rows); }
};

//! Reduces `term` down its columns. An item is one slice of one column.
template <class Reducer, class Term, class Output>
struct fold_slice {
  Term term;
  row_slices slices;
  matrix_ref<Output> output;  //!< Columns by slices.

  LOSSFOLD_HD void operator()(index_t item) const {
    const index_t slice = item % slices.count;
    const index_t column = item / slices.count;
    const index_t end = slices.end(slice);
    auto total = Reducer{}.template identity<double>();
    for (index_t row = slices.first(slice); row < end; row += slices.step)
      total = Reducer{}.combine(total, static_cast<double>(term(row, column)));
    output(column, slice) = static_cast<Output>(total);
  }
};

//! The term of a dot product.
template <class T>
struct item_product {
  matrix_ref<T> a;
  matrix_ref<T> b;

  LOSSFOLD_HD double operator()(index_t row, index_t column) const {
    return static_cast<double>(a(row, column)) * b(row, column);
  }
};

//! Stores the term `from`. An item is an element of `to`.
template <class To, class From>
struct assign_item {
  matrix_ref<To> to;
  From from;

  LOSSFOLD_HD void operator()(index_t item) const {
    to(item % to.rows, item / to.rows) = static_cast<To>(from(item % to.rows, item / to.rows));
  }
};

}  // namespace lossfold::detail
