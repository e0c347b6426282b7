//! The sizes of a pass's elements, from which each kernel chooses its tile.
#pragma once

#include <lossfold/detail/core/iterators.hpp>

namespace lossfold::detail {

//! The bytes of an array's element; 0 for a plain number.
template <class Source>
inline constexpr int element_bytes = 0;
template <class T>
inline constexpr int element_bytes<T*> = sizeof(T);
//! An iterator counts as a float, unless it gives doubles, so that it leaves arrays of floats their packets.
template <class Iterator>
inline constexpr int element_bytes<iterated<Iterator>> =
    stl::is_same_v<typename iterated<Iterator>::value_type, double> ? sizeof(double) : sizeof(float);

template <class Sources, class Destinations>
struct sizes_of_arrays;

template <class... Sources, class Result, class... Derivatives>
struct sizes_of_arrays<type_list<Sources...>, type_list<Result, Derivatives...>> {
  static constexpr int arrays = (int{sizeof...(Derivatives)} + ... + int{element_bytes<Sources> != 0});
  static constexpr int widest_bytes =
      greatest(indices<2, element_bytes<Sources>..., element_bytes<Derivatives>...>{});
  //! The registers that one element of every array takes.
  static constexpr int words =
      ((0 + ... + ((element_bytes<Sources> + 3) / 4)) + ... + ((element_bytes<Derivatives> + 3) / 4));
};

//! Counts the sources and the derivatives. It leaves out the value's output, which is usually reduced.
template <class Pass>
using element_sizes =
    sizes_of_arrays<typename Pass::source_types, typename Pass::sink_type::destination_types>;

}  // namespace lossfold::detail
