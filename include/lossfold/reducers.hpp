//! Reducers: how the functor's results become one.
//!
//! A reducer has `identity()`, which returns its state, and `combine(state, state)`, which is associative
//! and commutative. It may have `lift(value)`, which makes a state of one result (by default a cast), and
//! `finish(state)`, which makes the answer (by default the state). `identity` may be a template on the
//! result's type. Where `lift` returns a narrower type than `identity`, a thread's few dozen values at a
//! time are combined in that type and then cast to the state.
#pragma once

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

#include <lossfold/detail/user_code.hpp>
#include <lossfold/math.hpp>
#include <lossfold/values.hpp>

namespace lossfold {

//! A mean that is not finished yet. Partials of chunks, streams or GPUs add up to that of the whole.
struct partial {
  double sum = 0;
  double weight = 0;

  //! NaN if nothing was kept.
  [[nodiscard]] LOSSFOLD_HD double mean() const { return sum / weight; }

  friend LOSSFOLD_HD partial operator+(const partial& a, const partial& b) {
    return {a.sum + b.sum, a.weight + b.weight};
  }
  LOSSFOLD_HD partial& operator+=(const partial& other) { return *this = *this + other; }
};

namespace detail {

//! Sums values and, beside them, their weights.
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

//! The sum of exponentials as `exp(largest) * scaled_sum`, which cannot overflow.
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

//! The least value. NaN propagates; of nothing, it is infinity.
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

//! The greatest value. NaN propagates; of nothing, it is minus infinity.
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

//! `log(sum(exp(value)))`, in one pass and without overflow. Of nothing, it is minus infinity.
struct logsumexp : detail::exponential_summation {
  template <class T>
  LOSSFOLD_HD double finish(const state<T, double>& total) const {
    return total.largest + lossfold::log(total.scaled_sum);
  }
};

//! The sum and the kept weight, as a `lossfold::partial`. Derivatives are those of the sum.
struct partial : detail::weighted_summation {
  LOSSFOLD_HD lossfold::partial finish(const state<double>& total) const { return {total.sum, total.weight}; }
};

//! Several sums in one pass, then `final_step(sums)`. The functor returns `lossfold::values<T, N>`, and
//! `final_step` takes `lossfold::values<double, N>`; for derivatives it must be a template, like a loss.
template <class FinalStep>
struct sum_then : sum {
  FinalStep final_step;

  explicit sum_then(const FinalStep& step) : final_step(step) {}

  template <class Sums>
  LOSSFOLD_HD auto finish(const Sums& sums) const {
    return detail::user::call(final_step, sums);
  }
};

}  // namespace reducer
}  // namespace lossfold

LOSSFOLD_END_HEADER
