//! The implementation of `reducer::argmin` and `reducer::argmax`.
#pragma once

#include <lossfold/math/piecewise.hpp>

namespace lossfold::detail {

template <class T>
struct indexed {
  T value;
  index_t index;
};

//! The base of the reducers that receive each value with its column, as an `indexed`.
struct index_reducer {};

//! Finds the least (`Sign` -1) or the greatest (`Sign` 1) value.
template <int Sign>
struct extreme_index : index_reducer {
  template <class Candidate>
  LOSSFOLD_HD auto identity() const {
    static_assert(is_instance_of<indexed, Candidate>,
                  "lossfold: argmin and argmax work only with reduce_rows_into");
    return Candidate{-Sign * scalar::infinity<decltype(Candidate::value)>(), -1};
  }

  //! Ties go to the earlier index, so that the result does not depend on how the work was split.
  template <class T>
  LOSSFOLD_HD indexed<T> combine(const indexed<T>& a, const indexed<T>& b) const {
    // Compared as unsigned, the identity's index of -1 is the last.
    const bool a_is_earlier = static_cast<stl::uint64_t>(a.index) < static_cast<stl::uint64_t>(b.index);
    const bool a_wins = a_is_earlier ? !beats(b.value, a.value) : beats(a.value, b.value);
    return {a_wins ? a.value : b.value, a_wins ? a.index : b.index};
  }

  template <class T>
  LOSSFOLD_HD index_t finish(const indexed<T>& winner) const {
    return winner.index;
  }

 private:
  template <class T>
  static LOSSFOLD_HD bool beats(T a, T b) {
    return (!(Sign > 0 ? a <= b : a >= b) || overlooks_nan(a)) && !lossfold::isnan(b);
  }
};

}  // namespace lossfold::detail
