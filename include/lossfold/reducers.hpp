//! The reducer concept, and the library's reducers. A reducer combines a functor's results into one answer.
//!
//! It is copied to the GPU, and has these const members, marked `LOSSFOLD_HD`:
//! - `identity()`: the state of no results. Its return type is the reducer's state, which must be trivially
//!   copyable. It may be a template whose parameter is the type of the functor's result.
//! - `combine(a, b)`: the state of the results in `a` and in `b`. It must be associative and commutative.
//! - `lift(result)`, optional: the state of one result. The default is a cast to the state.
//! - `finish(state)`, optional: the answer. The default is the state itself.
//!
//! `lift` may return a narrower type than `identity`, such as float for double. Each thread then combines a
//! few dozen results at a time in that type, so `combine` must take it too, and casts them to the state.
//!
//! If the functor returns `lossfold::values` and the reducer takes numbers, each result is reduced by itself,
//! and the answer is `values` too. A reducer whose `lift` or state takes the `values` gets them whole.
//!
//! Derivatives pass only through the library's reducers.
#pragma once

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

#include <lossfold/math.hpp>
#include <lossfold/values.hpp>

namespace lossfold {

//! A mean before its division. The partials of chunks, streams or GPUs add up to the partial of the whole.
struct partial {
  double sum = 0;
  double weight = 0;

  //! The mean, which is NaN if nothing was kept.
  [[nodiscard]] LOSSFOLD_HD double mean() const { return sum / weight; }

  friend LOSSFOLD_HD partial operator+(const partial& a, const partial& b) {
    return {a.sum + b.sum, a.weight + b.weight};
  }
  LOSSFOLD_HD partial& operator+=(const partial& other) { return *this = *this + other; }
};

namespace detail {

//! The reducer under every weighted mean. Its `lift_weighted` takes the place of `lift`.
struct weighted_summation {
  template <class Sum>
  struct state {
    Sum sum;
    item_t<Sum> weight;

    template <class Other>
    LOSSFOLD_HD explicit operator state<Other>() const {
      return {static_cast<Other>(sum), static_cast<item_t<Other>>(weight)};
    }
  };

  template <class Value>
  LOSSFOLD_HD state<rebind_t<Value, double>> identity() const {
    return {};
  }

  template <class Value, class Weight>
  LOSSFOLD_HD state<Value> lift_weighted(const Value& value, Weight weight) const {
    return {value, weight};
  }

  template <class Sum>
  LOSSFOLD_HD state<Sum> combine(const state<Sum>& a, const state<Sum>& b) const {
    return {a.sum + b.sum, a.weight + b.weight};
  }
};

//! Keeps a sum of exponentials as `exp(largest) * scaled_sum`, which cannot overflow.
struct exponential_summation {
  template <class T, class Sum>
  struct state {
    T largest;
    Sum scaled_sum;

    template <class Other>
    LOSSFOLD_HD explicit operator state<T, Other>() const {
      return {largest, static_cast<Other>(scaled_sum)};
    }
  };

  template <class T>
  LOSSFOLD_HD state<T, double> identity() const {
    return {-scalar::infinity<T>(), 0};
  }

  template <class T>
  LOSSFOLD_HD state<T, T> lift(T value) const {
    return {value, 1};
  }

  template <class T, class Sum>
  LOSSFOLD_HD state<T, Sum> combine(const state<T, Sum>& a, const state<T, Sum>& b) const {
    const bool a_leads = a.largest > b.largest;
    const T largest = lossfold::select(a_leads, a.largest, b.largest);
    const T ratio = exp_of_difference(lossfold::select(a_leads, b.largest, a.largest), largest);
    return {largest, lossfold::select(a_leads, a.scaled_sum + b.scaled_sum * ratio,
                                      b.scaled_sum + a.scaled_sum * ratio)};
  }

  //! `exp(x - y)`, taking equal infinities to differ by zero.
  template <class T>
  static LOSSFOLD_HD T exp_of_difference(T x, T y) {
    return lossfold::exp(lossfold::select(is_equal(x, y), 0, x - y));
  }
};

}  // namespace detail

namespace reducer {

//! The sum, in double. A functor that returns `lossfold::values` gets one sum for each item.
struct sum {
  template <class Value>
  LOSSFOLD_HD detail::rebind_t<Value, double> identity() const {
    return {};
  }

  template <class Value>
  LOSSFOLD_HD Value lift(const Value& value) const {
    return value;
  }

  template <class Sum>
  LOSSFOLD_HD Sum combine(const Sum& a, const Sum& b) const {
    return a + b;
  }
};

//! The least value, or infinity if there are none. NaN propagates.
struct min {
  template <class T>
  LOSSFOLD_HD T identity() const {
    return detail::scalar::infinity<T>();
  }

  template <class T>
  LOSSFOLD_HD T combine(T a, T b) const {
    return lossfold::min(a, b);
  }
};

//! The greatest value, or minus infinity if there are none. NaN propagates.
struct max {
  template <class T>
  LOSSFOLD_HD T identity() const {
    return -detail::scalar::infinity<T>();
  }

  template <class T>
  LOSSFOLD_HD T combine(T a, T b) const {
    return lossfold::max(a, b);
  }
};

//! `log(sum(exp(value)))`, in one pass and without overflow. It is minus infinity if there are no values.
struct logsumexp : detail::exponential_summation {
  template <class T>
  LOSSFOLD_HD double finish(const state<T, double>& total) const {
    return total.largest + lossfold::log(total.scaled_sum);
  }
};

//! The sum and the kept weight, as a `lossfold::partial`. Derivatives are those of the sum.
struct partial : detail::weighted_summation {
  LOSSFOLD_HD lossfold::partial finish(const state<double>& total) const { return {total.sum, total.weight}; }

  template <int N>
  LOSSFOLD_HD values<lossfold::partial, N> finish(const state<values<double, N>>& totals) const {
    values<lossfold::partial, N> each{};
    LOSSFOLD_UNROLL
    for (int i = 0; i < N; ++i) each[i] = {totals.sum[i], totals.weight};
    return each;
  }
};

//! Several sums in one pass, then `final_step(sums)`. The functor returns `lossfold::values<T, N>`, and
//! `final_step` takes `lossfold::values<double, N>`; for derivatives it must be a template, like a loss.
template <class FinalStep>
struct sum_then : sum {
  FinalStep final_step;

  LOSSFOLD_CALLS_EITHER_SIDE
  LOSSFOLD_HD explicit sum_then(const FinalStep& step) : final_step(detail::user::copy(step)) {}

  template <class Sums>
  LOSSFOLD_HD auto finish(const Sums& sums) const {
    return detail::user::call(final_step, sums);
  }
};

}  // namespace reducer
}  // namespace lossfold

LOSSFOLD_END_HEADER
