//! Reducers that answer with a column's index, for `reduce_rows_into`.
#pragma once

#include <lossfold/reducers.hpp>

namespace lossfold {
namespace detail {

template <class T>
struct indexed {
  T value;
  index_t index;
};

template <class T>
inline constexpr bool is_indexed = false;
template <class T>
inline constexpr bool is_indexed<indexed<T>> = true;

//! Base of the reducers whose values come with their index.
struct index_reducer {};

//! Finds the least (`Sign` -1) or the greatest (`Sign` 1) value.
template <int Sign>
struct extreme_index : index_reducer {
  template <class Candidate>
  LOSSFOLD_HD auto identity() const {
    static_assert(is_indexed<Candidate>, "lossfold: argmin and argmax work only with reduce_rows_into");
    return Candidate{-Sign * scalar::infinity<decltype(Candidate::value)>(), -1};
  }

  //! A total order, so that the answer does not depend on how the work was split.
  template <class T>
  LOSSFOLD_HD indexed<T> combine(const indexed<T>& a, const indexed<T>& b) const {
    // As unsigned, the identity's index is the last of all.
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

}  // namespace detail

namespace reducer {

//! The index of the least value. NaN wins, and of equals the first; of nothing, it is -1.
struct argmin : detail::extreme_index<-1> {};

//! The index of the greatest value. NaN wins, and of equals the first; of nothing, it is -1.
struct argmax : detail::extreme_index<1> {};

}  // namespace reducer
}  // namespace lossfold
