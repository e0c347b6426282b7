//! Stores a block of structures as a structure of arrays, with one array for each number in the structure.
//! Compilers vectorize loops over that layout only.
#pragma once

#include <type_traits>

#include <lossfold/detail/core/pass.hpp>
#include <lossfold/detail/core/reducer_derivatives.hpp>
#include <lossfold/detail/host/simd.hpp>

namespace lossfold::detail {

//! Whether `T` is one of the library's structures of two members. A user's state is kept whole.
template <class T>
inline constexpr bool is_pair = is_weighted<T>;
template <class Sum>
inline constexpr bool is_pair<weighted_summation::state<Sum>> = true;
template <class T, class Sum>
inline constexpr bool is_pair<exponential_summation::state<T, Sum>> = true;

template <class T, int Size, class = void>
struct struct_of_arrays {
  T items[Size];

  LOSSFOLD_IN_LOOP T operator[](int i) const { return items[i]; }
  LOSSFOLD_IN_LOOP void set(int i, const T& item) { items[i] = item; }

  //! Calls `visit(mine, theirs)` for each of the arrays, with the corresponding array of `other`.
  template <class Visit>
  LOSSFOLD_IN_LOOP void zip(const struct_of_arrays& other, const Visit& visit) {
    visit(items, other.items);
  }
};

template <class T, int Count, int Size>
struct struct_of_arrays<values<T, Count>, Size> {
  struct_of_arrays<T, Size> parts[Count];

  LOSSFOLD_IN_LOOP values<T, Count> operator[](int i) const { return get(i, make_indices<Count>{}); }
  LOSSFOLD_IN_LOOP void set(int i, const values<T, Count>& item) { set(i, item, make_indices<Count>{}); }

  template <class Visit>
  LOSSFOLD_IN_LOOP void zip(const struct_of_arrays& other, const Visit& visit) {
    for (int part = 0; part < Count; ++part) parts[part].zip(other.parts[part], visit);
  }

 private:
  template <int... Is>
  LOSSFOLD_IN_LOOP values<T, Count> get(int i, indices<Is...> /*parts*/) const {
    return {{parts[Is][i]...}};
  }

  template <int... Is>
  LOSSFOLD_IN_LOOP void set(int i, const values<T, Count>& item, indices<Is...> /*parts*/) {
    (parts[Is].set(i, item[Is]), ...);
  }
};

//! Never called. Its return type gives the types of the two members.
template <class Pair>
auto members_of(const Pair& pair) {
  const auto& [first, second] = pair;
  return tuple_of(first, second);
}

template <class Pair, int Size>
struct struct_of_arrays<Pair, Size, std::enable_if_t<is_pair<Pair>>> {
  using members = decltype(members_of(Pair{}));
  struct_of_arrays<item_at_t<0, members>, Size> firsts;
  struct_of_arrays<item_at_t<1, members>, Size> seconds;

  LOSSFOLD_IN_LOOP Pair operator[](int i) const { return {firsts[i], seconds[i]}; }
  LOSSFOLD_IN_LOOP void set(int i, const Pair& pair) {
    const auto& [first, second] = pair;
    firsts.set(i, first);
    seconds.set(i, second);
  }

  template <class Visit>
  LOSSFOLD_IN_LOOP void zip(const struct_of_arrays& other, const Visit& visit) {
    firsts.zip(other.firsts, visit);
    seconds.zip(other.seconds, visit);
  }
};

template <class T, int Arity, int Size>
struct struct_of_arrays<extremum_candidate<T, Arity>, Size> {
  struct_of_arrays<T, Size> value;
  struct_of_arrays<values<T, Arity>, Size> operands;
  struct_of_arrays<double, Size> copies;

  LOSSFOLD_IN_LOOP extremum_candidate<T, Arity> operator[](int i) const {
    return {value[i], operands[i], copies[i]};
  }
  LOSSFOLD_IN_LOOP void set(int i, const extremum_candidate<T, Arity>& candidate) {
    value.set(i, candidate.value);
    operands.set(i, candidate.operands);
    copies.set(i, candidate.copies);
  }

  template <class Visit>
  LOSSFOLD_IN_LOOP void zip(const struct_of_arrays& other, const Visit& visit) {
    value.zip(other.value, visit);
    operands.zip(other.operands, visit);
    copies.zip(other.copies, visit);
  }
};

template <class Value, class Derivative, int Derivatives, int Size>
struct struct_of_arrays<channels<Value, Derivative, Derivatives>, Size> {
  using item = channels<Value, Derivative, Derivatives>;
  struct_of_arrays<Value, Size> value;
  struct_of_arrays<values<Derivative, Derivatives>, Size> derivatives;

  LOSSFOLD_IN_LOOP item operator[](int i) const { return {value[i], derivatives[i]}; }
  LOSSFOLD_IN_LOOP void set(int i, const item& all) {
    value.set(i, all.value);
    derivatives.set(i, all.derivatives);
  }

  template <class Visit>
  LOSSFOLD_IN_LOOP void zip(const struct_of_arrays& other, const Visit& visit) {
    value.zip(other.value, visit);
    derivatives.zip(other.derivatives, visit);
  }
};

template <class Value, class Derivative, int Size>
struct struct_of_arrays<channels<Value, Derivative, 0>, Size> {
  using item = channels<Value, Derivative, 0>;
  struct_of_arrays<Value, Size> value;

  LOSSFOLD_IN_LOOP item operator[](int i) const { return {value[i]}; }
  LOSSFOLD_IN_LOOP void set(int i, const item& all) { value.set(i, all.value); }

  template <class Visit>
  LOSSFOLD_IN_LOOP void zip(const struct_of_arrays& other, const Visit& visit) {
    value.zip(other.value, visit);
  }
};

}  // namespace lossfold::detail
