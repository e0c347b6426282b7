//! The small steps between a head's matrix products, as actions for `for_each_item` (call/executor.hpp). They
//! read element types at run time, so each is one kernel, whatever the call. NVRTC compiles them too.
#pragma once

#include <lossfold/detail/heads/any_matrix.hpp>
#include <lossfold/math/piecewise.hpp>

namespace lossfold::detail {

//! `to = from`, element by element. The options below apply only to real types, and a factor of 0
//! cancels NaN.
struct matrix_copy {
  any_matrix to;
  any_matrix from = {};                //!< Where it is smaller than `to`, it is padded with `filler`.
  bool adds = false;                   //!< Whether to add to `to`, and not overwrite it.
  const float* row_factors = nullptr;  //!< Unless null, each multiplies its row of `from`.
  const float* factor = nullptr;       //!< Unless null, it multiplies all of `from`.
  double filler = 0;
};

//! A copy between real types, through `T`. An item is a run of adjacent columns of one row.
template <class T>
struct copy_reals {
  static constexpr int run_length = 8;

  matrix_copy copy;
  index_t runs_per_row;

  LOSSFOLD_HD void operator()(index_t item) const {
    const index_t column = take_digit(item, runs_per_row) * run_length;
    const index_t row = item;
    T factor = copy.factor == nullptr ? 1 : *copy.factor;
    if (copy.row_factors != nullptr) factor *= copy.row_factors[row];
    if (copy.from.data == copy.to.data && factor == 1) return;

    values<T, run_length> items{};
    if (!is_zero(factor)) items = load(copy.from, row, column) * factor;
    if (copy.adds) items = items + load(copy.to, row, column);
    store(items, row, column);
  }

 private:
  template <class Item>
  struct alignas(16) whole_run {
    Item items[run_length];
  };

  //! The run that starts at `first`, if vectorized accesses can move it, and otherwise null.
  template <class Item>
  static LOSSFOLD_HD whole_run<Item>* as_run(const any_matrix& array, Item* first, index_t column) {
    const bool is_whole = array.column_stride == 1 && column + run_length <= array.columns &&
                          reinterpret_cast<stl::uintptr_t>(first) % alignof(whole_run<Item>) == 0;
    return is_whole ? reinterpret_cast<whole_run<Item>*>(first) : nullptr;
  }

  LOSSFOLD_HD values<T, run_length> load(const any_matrix& array, index_t row, index_t column) const {
    values<T, run_length> items;
    LOSSFOLD_UNROLL
    for (int i = 0; i < run_length; ++i) items[i] = static_cast<T>(copy.filler);
    if (row >= array.rows || column >= array.columns) return items;
    array.with_reals([&](auto* data) {
      auto* const first = data + array.offset(row, column);
      if (const auto* whole = as_run(array, first, column)) {
        const auto run = *whole;
        LOSSFOLD_UNROLL
        for (int i = 0; i < run_length; ++i) items[i] = convert<T>(run.items[i]);
      } else {
        LOSSFOLD_UNROLL
        for (int i = 0; i < run_length; ++i) {
          if (column + i < array.columns) items[i] = convert<T>(first[i * array.column_stride]);
        }
      }
    });
    return items;
  }

  LOSSFOLD_HD void store(const values<T, run_length>& items, index_t row, index_t column) const {
    const any_matrix& array = copy.to;
    array.with_reals([&](auto* data) {
      using item = stl::remove_pointer_t<decltype(data)>;
      whole_run<item> run;
      LOSSFOLD_UNROLL
      for (int i = 0; i < run_length; ++i) run.items[i] = convert<item>(items[i]);
      item* const first = data + array.offset(row, column);
      if (auto* const whole = as_run(array, first, column)) {
        *whole = run;
      } else {
        LOSSFOLD_UNROLL
        for (int i = 0; i < run_length; ++i) {
          if (column + i < array.columns) first[i * array.column_stride] = run.items[i];
        }
      }
    });
  }
};

//! A copy between integers of one size, or zeros if `from` does not exist. An item is an element.
struct copy_integers {
  any_matrix to;
  any_matrix from;

  LOSSFOLD_HD void operator()(index_t item) const {
    const index_t column = take_digit(item, to.columns);
    const index_t bytes = bytes_of(to.type);
    char* const target = static_cast<char*>(to.data) + to.offset(item, column) * bytes;
    const char* const source =
        from.exists() ? static_cast<const char*>(from.data) + from.offset(item, column) * bytes : nullptr;
    for (index_t i = 0; i < bytes; ++i) target[i] = source == nullptr ? char{} : source[i];
  }
};

//! Lists the kept rows in order, in two rounds. An item is a slice of the rows. The first round counts each
//! slice's, and the second writes them after those of the earlier slices.
struct list_kept_rows {
  const float* keep;
  index_t rows;
  index_t slice_length;
  index_t* counts;
  index_t* order;  //!< Null in the first round. The second writes the number of kept rows at `order[rows]`.

  LOSSFOLD_HD void operator()(index_t slice) const {
    index_t place = 0;
    for (index_t earlier = 0; order != nullptr && earlier < slice; ++earlier) place += counts[earlier];
    const index_t end = least((slice + 1) * slice_length, rows);
    for (index_t row = slice * slice_length; row < end; ++row) {
      if (is_zero(keep[row])) continue;
      if (order != nullptr) order[place] = row;
      ++place;
    }
    if (order == nullptr) {
      counts[slice] = place;
    } else if (end == rows) {
      order[rows] = place;
    }
  }
};

//! Clears each row of the hidden state that is not finite, but whose slopes are all zero. Zero times NaN
//! would reach the weight's gradient. An item is a row, and usually reads only its first slope.
struct clear_idle_rows {
  any_matrix hidden;
  any_matrix slopes;  //!< Of the same type.

  LOSSFOLD_HD void operator()(index_t row) const {
    hidden.with_reals([&](auto* data) {
      using item = stl::remove_pointer_t<decltype(data)>;
      using number = stl::conditional_t<stl::is_same_v<item, double>, double, float>;
      item* const state = data + hidden.offset(row, 0);
      const item* const slope = static_cast<const item*>(slopes.data) + slopes.offset(row, 0);
      if (!is_zero(convert<number>(slope[0]))) return;
      bool finite = true;
      for (index_t i = 0; i < hidden.columns; ++i) finite &= is_finite(convert<number>(state[i]));
      if (finite) return;
      for (index_t i = 1; i < slopes.columns; ++i) {
        if (!is_zero(convert<number>(slope[i]))) return;
      }
      for (index_t i = 0; i < hidden.columns; ++i) state[i] = convert<item>(0.0F);
    });
  }
};

//! The largest finite magnitude in each part of each row of floats. A row's parts interleave, so that a
//! GPU's loads coalesce. An item is a part.
struct largest_of_parts {
  any_matrix slopes;
  any_matrix largest;  //!< Contiguous, with a column for each part.

  LOSSFOLD_HD void operator()(index_t item) const {
    const float* const row =
        static_cast<const float*>(slopes.data) + slopes.offset(item / largest.columns, 0);
    float most = 0;
    for (index_t i = item % largest.columns; i < slopes.columns; i += largest.columns) {
      const float size = scalar::abs(row[i]);
      if (is_finite(size) && size > most) most = size;
    }
    static_cast<float*>(largest.data)[item] = most;
  }
};

inline constexpr float least_unit = 0x1p-120F;

//! Gives each row its unit: the power of two in which its largest slope just fits a float16.
struct choose_units {
  any_matrix largest;
  float* units;
  float* inverses;

  LOSSFOLD_HD void operator()(index_t row) const {
    constexpr unsigned exponent_bits = 0x7F800000U;
    const float* const parts = static_cast<const float*>(largest.data) + largest.offset(row, 0);
    float most = least_unit * 0x1p14F;
    for (index_t i = 0; i < largest.columns; ++i) most = parts[i] > most ? parts[i] : most;
    units[row] = same_bits<float>(same_bits<unsigned>(most) & exponent_bits) * 0x1p-14F;
    inverses[row] = 1 / units[row];
  }
};

//! The unit of a sum over rows that each have their own. It is the largest of theirs so far.
struct common_unit {
  float value;
  float inverse;
  float change;  //!< What converts a sum from the unit before to this one.
};

//! Raises a common unit to that of some more rows. It has one item.
struct raise_unit {
  const float* units;
  index_t rows;
  bool is_first;
  common_unit* common;

  LOSSFOLD_HD void operator()(index_t /*item*/) const {
    const float before = is_first ? least_unit : common->value;
    float most = before;
    for (index_t row = 0; row < rows; ++row) most = units[row] > most ? units[row] : most;
    *common = {most, 1 / most, before / most};
  }
};

}  // namespace lossfold::detail
