//! How many rows a head takes at a time.
//!
//! Each *chunk* of rows adds once to the whole gradient of the weight, so chunks must be long. Their slopes
//! usually have 16 bits. Logits have 32, so they exist only for a *piece* of the chunk, in the part of the
//! slopes' buffer that is still free. Each piece is thus a third of the room that is left:
//!
//!     | earlier pieces' slopes | this piece's slopes |       this piece's logits       |
#pragma once

#include <algorithm>
#include <limits>
#include <vector>

#include <lossfold/detail/heads/call_data.hpp>

namespace lossfold::detail {

//! *Room* is counted in rows of 16-bit slopes.
struct chunk_tuning {
  index_t usual_bytes;  //!< A chunk's scratch, where that gives enough room.
  index_t enough_room;  //!< With less, the products wait for memory.
  index_t most_bytes;   //!< The limit on the scratch for `enough_room`, unless the weights are larger.
  index_t least_piece;  //!< Each piece reads the whole weight.
};

inline constexpr chunk_tuning device_chunks{index_t{512} << 20, 4352, index_t{4} << 30, 384};
inline constexpr chunk_tuning host_chunks{index_t{64} << 20, 666, index_t{1} << 30, 512};

//! BLAS counts in `int`. The margin is for padding.
inline constexpr index_t most_product_extent = std::numeric_limits<int>::max() - 4096;
inline constexpr index_t most_room = 1 << 16;
inline constexpr index_t product_tile_rows = 128;

inline index_t rounded_up(index_t count, index_t multiple) { return ceil_div(count, multiple) * multiple; }

//! `rows`, rounded down to whole tiles of a product if it has one.
inline index_t whole_tiles(index_t rows) {
  return rows < product_tile_rows ? rows : rows - rows % product_tile_rows;
}

//! The room that a call gets if it leaves that to the driver.
inline index_t default_room(const head_call& call, const chunk_tuning& tuned) {
  index_t chunk_bytes = 1;  // For each row, as is the next.
  index_t piece_bytes = 0;
  index_t weight_bytes = 0;
  for (const head_layer& layer : call.layers) {
    const index_t operand = bytes_of(layer.products.operand);
    const index_t sum = bytes_of(sum_type_of(layer.products.operand));
    const index_t classes = layer.weight.rows;
    const index_t features = layer.weight.columns;
    chunk_bytes += features * operand + (layer.learns() ? std::max(classes * operand, features * sum) : 0);
    piece_bytes += layer.learns() ? 0 : classes * sum;
    weight_bytes += classes * features * sum;
  }
  for (const any_matrix& input : call.inputs) piece_bytes += input.columns * bytes_of(input.type);
  for (const head_output& output : call.outputs)
    piece_bytes += output.array.columns * bytes_of(output.computed);

  // Beside large weights, scratch of about half their gradient's size hardly raises the peak.
  const index_t row_bytes = chunk_bytes + piece_bytes / 3;
  const index_t usual = std::max(tuned.usual_bytes, weight_bytes / 8 * 5) / row_bytes;
  const index_t affordable = std::max(tuned.most_bytes, weight_bytes) / row_bytes;
  return std::clamp<index_t>(std::max(usual, std::min(tuned.enough_room, affordable)), 2, most_room);
}

struct chunk_sizes {
  index_t chunk;
  std::vector<index_t> pieces;  //!< They add up to `chunk`, and the first is the longest.
  index_t room = 0;             //!< What they need.

  //! Divides `rows` evenly among as few chunks as possible, in whole tiles of a product.
  chunk_sizes(index_t rows, const head_call& call, const chunk_tuning& tuned) {
    // Three pieces fill two thirds of the room, and four fill ten thirteenths.
    const index_t given = std::min({call.chunk_rows, rows, most_product_extent});
    const index_t budget = given > 0 ? given + given / 2 : default_room(call, tuned);
    const index_t limit = given > 0 ? given : whole_tiles(budget * 10 / 13);
    const index_t even = ceil_div(rows, std::max<index_t>(ceil_div(rows, limit), 1));
    chunk = std::min({rounded_up(even, product_tile_rows), limit, rows});

    for (index_t start = 0; start < chunk; start += pieces.back()) {
      const index_t third = whole_tiles((budget - start) / 3);
      pieces.push_back(std::min(std::max(third, tuned.least_piece), chunk - start));
      room = std::max(room, start + 3 * pieces.back());
    }
  }

  [[nodiscard]] index_t longest_piece() const { return pieces.empty() ? 0 : pieces.front(); }
};

}  // namespace lossfold::detail
