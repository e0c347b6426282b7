//! Views of random-access iterators, such as Thrust's and libcu++'s. It includes neither library.
#pragma once

#include <type_traits>
#include <utility>
#include <vector>

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

#include <lossfold/view.hpp>

namespace lossfold {
namespace detail {

//! What `view` returns for an iterator that is not contiguous. `Shape` is `index_t` or `dims`.
template <class Iterator, class Shape>
struct iterator_view {
  using element_type = const typename Iterator::value_type;
  Iterator first;
  Shape shape;
};

template <class T>
inline constexpr bool is_iterator_view = is_instance_of<iterator_view, T>;

//! Well-formed for a class that is an iterator.
template <class Iterator>
using if_iterator = std::void_t<typename Iterator::value_type, decltype(*std::declval<Iterator&>()),
                                decltype(++std::declval<Iterator&>())>;

template <class Iterator>
using subscript = decltype(std::declval<const Iterator&>()[index_t{}]);

template <class Pointer>
using thrust_raw_pointer = typename Pointer::raw_pointer;

//! Whether it is the iterator of a Thrust vector: an instance of the template that Thrust's
//! `make_normal_iterator` returns. Its members do not tell it from a reverse iterator.
template <class Iterator, class = void>
inline constexpr bool is_thrust_vector_iterator = false;
template <template <class> class Wrapper, class Pointer>
inline constexpr bool is_thrust_vector_iterator<
    Wrapper<Pointer>,
    std::enable_if_t<std::is_same_v<decltype(make_normal_iterator(std::declval<Wrapper<Pointer>>())),
                                    Wrapper<Wrapper<Pointer>>>>> = true;

template <class Iterator, class Value = std::remove_cv_t<typename Iterator::value_type>>
inline constexpr bool is_std_vector_iterator =
    !std::is_same_v<Value, bool> && (std::is_same_v<Iterator, typename std::vector<Value>::iterator> ||
                                     std::is_same_v<Iterator, typename std::vector<Value>::const_iterator>);

//! The plain pointer behind an iterator that is known to be contiguous, or else the iterator.
template <class Iterator>
auto unwrapped(const Iterator& iterator) {
  if constexpr (std::is_pointer_v<Iterator>) {  // NOLINT(bugprone-branch-clone): a pointer has no members
    return iterator;
  } else if constexpr (compiles<thrust_raw_pointer, Iterator>) {
    return iterator.get();
  } else if constexpr (is_thrust_vector_iterator<Iterator>) {
    return unwrapped(iterator.base());
  } else if constexpr (is_std_vector_iterator<Iterator>) {
    return iterator.operator->();
  } else {
    static_assert(compiles<subscript, Iterator>, "lossfold: a view needs a random-access iterator");
    return iterator;
  }
}

template <class Iterator, class Shape>
auto view_of_iterator(const Iterator& first, const Shape& shape) {
  if constexpr (std::is_pointer_v<decltype(unwrapped(first))>) {
    return lossfold::view(unwrapped(first), shape);
  } else {
    return iterator_view<Iterator, Shape>{first, shape};
  }
}

}  // namespace detail

//! A view of `size` elements from a random-access iterator on.
//!
//! `thrust::device_ptr`, and the iterators of Thrust's vectors and of `std::vector`, give the view of a plain
//! pointer. Any other iterator gives an operand that can only be read. It is copied to where the executor
//! runs, and the call cannot check the memory that it reads.
template <class Iterator, class = detail::if_iterator<Iterator>>
auto view(const Iterator& first, index_t size) {
  return detail::view_of_iterator(first, size);
}

//! The same, with the elements in row-major order.
template <class Iterator, class = detail::if_iterator<Iterator>>
auto view(const Iterator& first, const dims& shape) {
  return detail::view_of_iterator(first, shape);
}

//! The same with strides, for a contiguous iterator.
template <class Iterator, class = detail::if_iterator<Iterator>>
auto view(const Iterator& first, const dims& shape, const dims& strides) {
  static_assert(std::is_pointer_v<decltype(detail::unwrapped(first))>,
                "lossfold: only a pointer or a vector's iterator takes strides; use a permutation iterator");
  return lossfold::view(detail::unwrapped(first), shape, strides);
}

}  // namespace lossfold

LOSSFOLD_END_HEADER
