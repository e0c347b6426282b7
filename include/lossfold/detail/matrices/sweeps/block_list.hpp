//! A block-sparse pattern, for a sweep that takes only some blocks of a kernel matrix.
#pragma once

#include <lossfold/config.hpp>

namespace lossfold::detail {

using point_index = stl::uint32_t;

//! A range of adjacent columns. A list of spans numbers its columns consecutively from 0.
struct column_span {
  point_index end;    //!< The list's number of the first column after this span.
  point_index shift;  //!< Added to the list's number, modulo 2^32, it gives the matrix's column.
};

//! Maps a list's numbers to the matrix's columns. The numbers must not decrease from call to call.
struct span_cursor {
  const column_span* span;

  LOSSFOLD_HD index_t operator()(index_t number) {
    while (static_cast<point_index>(number) >= span->end) ++span;
    return static_cast<point_index>(number) + span->shift;
  }
};

//! A range of adjacent rows, and the list of the columns that they are swept over.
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

//! `task` for one block: its rows end at `end_row`, and it has as many columns as the block's list.
template <class Task>
LOSSFOLD_HD Task restricted_to(Task task, const listed_block& block, index_t end_row) {
  task.matrix.points.rows.rows = end_row;
  task.matrix.points.columns.rows = block.columns;
  return task;
}

//! Takes the place of a `span_cursor` in a sweep over all columns.
struct every_column {
  LOSSFOLD_HD index_t operator()(index_t number) const { return number; }
};

}  // namespace lossfold::detail
