//! Refuses a column against a vector: shapes such as (n, 1) and (n) broadcast to all n * n pairs, where n
//! elements were almost certainly meant.
//!
//! A shape is any range of extents here, since Python also checks shapes with more axes than `dims` holds.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include <lossfold/view.hpp>

namespace lossfold::detail {

//! Whether the extents of `part`, other than 1, all occur in `whole`, in order.
inline bool fits_inside(const std::vector<index_t>& part, const std::vector<index_t>& whole) {
  auto next = whole.begin();
  for (const index_t extent : part) {
    if (extent == 1) continue;
    next = std::find(next, whole.end(), extent);
    if (next == whole.end()) return false;
    ++next;
  }
  return true;
}

//! The extent of the axis `back` places from the end, where the last axis is 1. A missing axis has extent 1.
inline index_t extent_from_last(const std::vector<index_t>& shape, std::size_t back) {
  return back > shape.size() ? 1 : shape[shape.size() - back];
}

//! `back` is the axis, counted from the last, along which `vector` would stretch `column`.
[[noreturn]] LOSSFOLD_SELDOM_RUN inline void reject_pairs(const std::vector<index_t>& column,
                                                          const std::vector<index_t>& vector,
                                                          std::size_t back, bool of_rows) {
  std::vector<index_t> spread(column.size(), 1);
  for (std::size_t i = 1; i <= vector.size(); ++i)
    spread[spread.size() - (i <= back ? i : i + 1)] = extent_from_last(vector, i);
  reject("shapes ", shape_text(column), " and ", shape_text(vector),
         " would pair each element of one with every element of the other",
         of_rows ? " (the rows' operands count without their axis)" : "",
         ". Give them one shape, or if all pairs are meant, give the second the shape ", shape_text(spread));
}

LOSSFOLD_SELDOM_RUN inline void refuse_pairs_among(const std::vector<std::vector<index_t>>& shapes,
                                                   bool of_rows) {
  for (const std::vector<index_t>& column : shapes) {
    for (std::size_t back = 1; back <= column.size(); ++back) {
      // If an operand with at least as many axes is longer than 1 here, the broadcast is clearly intended.
      const bool is_stated = std::any_of(shapes.begin(), shapes.end(), [&](const auto& other) {
        return other.size() >= column.size() && extent_from_last(other, back) != 1;
      });
      if (is_stated) continue;
      for (const std::vector<index_t>& vector : shapes) {
        const index_t length = extent_from_last(vector, back);
        if (length == 1 || !fits_inside(vector, column)) continue;
        if (!product_fits(length, length)) continue;  // No shape would help, and the size is refused later.
        reject_pairs(column, vector, back, of_rows);
      }
    }
  }
}

//! Throws if one of the `count` shapes has the extents of a longer shape, but would broadcast along an axis
//! of extent 1 of that shape. It is allowed if a third shape, at least as long, has that axis too. `of_rows`
//! only changes the message: it says that one shape is that of a row loss's rows.
template <class ShapeAt>
void refuse_all_pairs(std::size_t count, const ShapeAt& shape_at, bool of_rows = false) {
  std::ptrdiff_t shortest = 0;          // The fewest axes of any shape that has axes.
  std::ptrdiff_t longest_with_one = 0;  // The most axes of a shape that has an extent of 1.
  for (std::size_t i = 0; i < count; ++i) {
    const auto& shape = shape_at(i);
    const std::ptrdiff_t rank = shape.end() - shape.begin();
    if (rank > 0 && (shortest == 0 || rank < shortest)) shortest = rank;
    if (rank > longest_with_one && std::count(shape.begin(), shape.end(), 1) > 0) longest_with_one = rank;
  }
  if (longest_with_one <= shortest) return;

  std::vector<std::vector<index_t>> shapes(count);
  for (std::size_t i = 0; i < count; ++i) {
    const auto& shape = shape_at(i);
    shapes[i] = std::vector<index_t>(shape.begin(), shape.end());
  }
  refuse_pairs_among(shapes, of_rows);
}

}  // namespace lossfold::detail
