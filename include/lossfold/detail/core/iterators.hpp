//! How a pass reads an operand that is an iterator, and not an array in memory.
//!
//! An iterator holds a user's state and code, so no port can carry it. It travels with the functor, in an
//! outermost adaptor. The rest of the call sees an array with a shape and strides, but with no address.
#pragma once

#include <lossfold/detail/core/invoke.hpp>

namespace lossfold::detail {

//! Stands for an iterator in a `signature`, and is a pass's source for it, where it acts as a pointer.
template <class Iterator>
struct iterated {
  using value_type = stl::remove_cv_t<typename Iterator::value_type>;
  const Iterator* first;
  index_t offset;

  LOSSFOLD_HD value_type operator[](index_t i) const {
    return user::dereference<value_type>(*first, offset + i);
  }
  LOSSFOLD_HD value_type operator*() const { return (*this)[0]; }
  LOSSFOLD_HD iterated operator+(index_t i) const { return {first, offset + i}; }
  LOSSFOLD_HD iterated& operator+=(index_t i) { return *this = *this + i; }
};

template <class T>
inline constexpr bool is_iterated = is_instance_of<iterated, T>;

//! Takes the place of an iterator, for an operand that is none.
struct no_iterator {};

//! An adaptor that changes nothing, and holds a `tuple` with an iterator or `no_iterator` for each operand.
template <class Iterators>
struct holding_iterators : adaptor {
  Iterators iterators;

  template <class T, int Arity, class F, class Operands>
  static LOSSFOLD_HD auto apply(const F& f, const Operands& operands) {
    return invoke_in<T, Arity>(f, operands);
  }
};

template <class F>
inline constexpr bool holds_iterators = false;
template <class Iterators, class F>
inline constexpr bool holds_iterators<adapted<holding_iterators<Iterators>, F>> = true;

}  // namespace lossfold::detail
