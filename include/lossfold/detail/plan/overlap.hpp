//! Tests whether strided arrays share memory. The test is exact for interleaved arrays, such as two columns
//! of a matrix, whose address ranges overlap though their elements do not.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <numeric>

#include <lossfold/detail/plan/layout.hpp>

namespace lossfold::detail {

//! The set of all sums of `stride * count` over some terms, where each count runs from 0 to its term's limit.
class offset_set {
 public:
  LOSSFOLD_OUT_OF_LINE void add(index_t stride, index_t limit) {
    if (stride == 0 || limit == 0) return;
    int place = 0;
    while (place < size_ && terms_[place].stride < stride) ++place;
    if (place == size_ || terms_[place].stride != stride) {
      for (int i = size_++; i > place; --i) terms_[i] = terms_[i - 1];
      terms_[place] = {stride, 0};
    }
    terms_[place].limit += limit;
  }

  //! Membership is NP-hard, so a search that runs long gives up and returns true.
  [[nodiscard]] bool may_contain(index_t offset) const {
    int budget = 1 << 20;
    return search(size_, offset, budget);
  }

 private:
  struct term {
    index_t stride;
    index_t limit;
  };

  LOSSFOLD_OUT_OF_LINE bool search(int terms, index_t offset, int& budget) const {
    if (terms == 0 || offset < 0) return offset == 0;
    const term& largest = terms_[terms - 1];
    index_t reach_of_rest = 0;
    index_t divisor = largest.stride;
    for (int i = 0; i < terms - 1; ++i) {
      reach_of_rest += terms_[i].stride * terms_[i].limit;
      divisor = std::gcd(divisor, terms_[i].stride);
    }
    if (offset % divisor != 0) return false;
    for (index_t count = std::min(largest.limit, offset / largest.stride);
         count >= 0 && offset - count * largest.stride <= reach_of_rest; --count) {
      --budget;
      if (budget < 0 || search(terms - 1, offset - count * largest.stride, budget)) return true;
    }
    return false;
  }

  term terms_[2 * max_rank + 1] = {};
  int size_ = 0;
};

//! The addresses of the lowest and the highest byte of an array that has elements.
struct byte_range {
  std::uintptr_t lowest;
  std::uintptr_t highest;

  LOSSFOLD_OUT_OF_LINE explicit byte_range(const layout& array)
      : lowest(array.address()), highest(lowest + static_cast<std::uintptr_t>(array.element_size - 1)) {
    for (int axis = 0; axis < array.shape.rank(); ++axis) {
      const index_t reach = array.strides[axis] * (array.shape[axis] - 1) * array.element_size;
      (reach < 0 ? lowest : highest) += static_cast<std::uintptr_t>(reach);
    }
  }
};

//! Whether two arrays whose byte ranges intersect share a byte. Step up from the lowest byte of `a`, and down
//! from the highest of `b`, which lie `gap` apart: can the two walks meet?
LOSSFOLD_SELDOM_RUN inline bool walks_meet(const layout& a, const layout& b, index_t gap) {
  // Counting in the elements' common unit hides no overlap, and lets the search prune by divisibility.
  const index_t unit = std::gcd(std::gcd(a.element_size, b.element_size), gap + 1);
  offset_set walks;
  walks.add(unit, (a.element_size + b.element_size) / unit - 2);
  for (const layout* array : {&a, &b}) {
    for (int axis = 0; axis < array->shape.rank(); ++axis) {
      const index_t last = array->shape[axis] - 1;
      if (last != 0) walks.add(std::abs(array->strides[axis]) * array->element_size, last);
    }
  }
  return walks.may_contain(gap - (unit - 1));
}

//! Whether a byte belongs to both arrays.
LOSSFOLD_OUT_OF_LINE inline bool overlap(const layout& a, const layout& b) {
  if (!a.has_memory() || !b.has_memory()) return false;
  const byte_range of_a(a);
  const byte_range of_b(b);
  const auto gap = static_cast<index_t>(of_b.highest - of_a.lowest);
  return gap >= 0 && static_cast<index_t>(of_a.highest - of_b.lowest) >= 0 && walks_meet(a, b, gap);
}

//! Whether two of the array's indices name one element.
inline bool overlaps_itself(const layout& array) {
  if (!array.has_elements()) return false;
  // Two such indices first differ along some axis: by 1 or more there, and by anything along later axes.
  for (int first = 0; first < array.shape.rank(); ++first) {
    if (array.shape[first] == 1) continue;
    offset_set differences;
    differences.add(std::abs(array.strides[first]), array.shape[first] - 2);
    index_t offset = -std::abs(array.strides[first]);
    for (int axis = first + 1; axis < array.shape.rank(); ++axis) {
      if (array.shape[axis] == 1) continue;
      differences.add(std::abs(array.strides[axis]), 2 * (array.shape[axis] - 1));
      offset += std::abs(array.strides[axis]) * (array.shape[axis] - 1);
    }
    if (differences.may_contain(offset)) return true;
  }
  return false;
}

//! Whether the arrays have the same element at every index.
LOSSFOLD_OUT_OF_LINE inline bool coincide(const layout& a, const layout& b) {
  bool same = a.data == b.data && a.element_size == b.element_size;
  for (int axis = 0; same && axis < max_rank; ++axis) {
    same = aligned_extent(a.shape, axis, max_rank) == aligned_extent(b.shape, axis, max_rank) &&
           aligned_stride(a, axis, max_rank) == aligned_stride(b, axis, max_rank);
  }
  return same;
}

}  // namespace lossfold::detail
