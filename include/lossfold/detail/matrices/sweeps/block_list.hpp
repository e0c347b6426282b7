//! Which blocks of a kernel matrix a sweep takes, where it does not take all.
#pragma once

#include <lossfold/config.hpp>

namespace lossfold::detail {

using point_index = stl::uint32_t;

//! Adjacent columns. A list of spans numbers their columns from 0, without gaps.
struct column_span {
  point_index end;    //!< In that numbering.
  point_index shift;  //!< From it to the matrix's, modulo 2^32.
};

//! Finds the columns of a list, in ascending order of their numbers.
struct span_cursor {
  const column_span* span;

  LOSSFOLD_HD index_t operator()(index_t number) {
    while (static_cast<point_index>(number) >= span->end) ++span;
    return static_cast<point_index>(number) + span->shift;
  }
};

//! Adjacent rows, and the list of the columns that they meet.
struct listed_block {
  point_index first_row;
  point_index rows;
  index_t columns;
  span_cursor list;
};

//! No row is in two blocks. Rows that are in none are not written.
struct block_list {
  const listed_block* blocks;
  index_t count;
  index_t most_rows;
};

//! The task as it sees one block: it ends at `end_row`, and has the list's number of columns.
template <class Task>
LOSSFOLD_HD Task confined(Task task, const listed_block& block, index_t end_row) {
  task.matrix.points.rows.rows = end_row;
  task.matrix.points.columns.rows = block.columns;
  return task;
}

//! Stands for a `span_cursor` where a sweep takes every column.
struct every_column {
  LOSSFOLD_HD index_t operator()(index_t number) const { return number; }
};

}  // namespace lossfold::detail
