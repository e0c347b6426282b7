//! How many rows a head takes at a time.
//!
//! Each *chunk* of rows adds once to the whole gradient of the weight, so chunks must be long. Their slopes
//! usually have 16 bits. Logits have 32, but are as fast to compute for fewer rows, so they exist only for a
//! *piece* of the chunk.
#pragma once

#include <algorithm>

#include <lossfold/detail/heads/call_data.hpp>

namespace lossfold::detail {

struct chunk_tuning {
  index_t usual_bytes;  //!< A chunk's scratch, where that holds enough rows.
  index_t enough_rows;  //!< With fewer, the products wait for memory.
  index_t most_bytes;   //!< The limit on the scratch for `enough_rows`, unless the weights are larger.
};

inline constexpr chunk_tuning device_chunks{index_t{512} << 20, 3072, index_t{4} << 30};
inline constexpr chunk_tuning host_chunks{index_t{64} << 20, 512, index_t{1} << 30};
inline constexpr index_t most_chunk_rows = 1 << 16;
inline constexpr index_t pieces_per_chunk = 4;
inline constexpr index_t least_piece_rows = 512;
inline constexpr index_t product_tile_rows = 128;

inline index_t rounded_up(index_t count, index_t multiple) { return ceil_div(count, multiple) * multiple; }

//! The most rows in a chunk, if the call leaves that to the driver.
inline index_t default_chunk_rows(const head_call& call, const chunk_tuning& tuned) {
  index_t chunk_bytes = 1;  // For each row.
  index_t piece_bytes = 0;
  index_t weight_bytes = 0;
  for (const head_layer& layer : call.layers) {
    const index_t operand = bytes_of(layer.products.operand);
    const index_t sum = bytes_of(sum_type_of(layer.products.operand));
    const index_t classes = layer.weight.rows;
    chunk_bytes += layer.weight.columns * (operand + sum) + (layer.learns() ? classes * operand : 0);
    piece_bytes += layer.learns() && operand == sum ? 0 : classes * sum;
    weight_bytes += classes * layer.weight.columns * sum;
  }
  for (const any_matrix& input : call.inputs) piece_bytes += input.columns * bytes_of(input.type);
  for (const head_output& output : call.outputs)
    piece_bytes += output.array.columns * bytes_of(output.computed);

  const index_t row_bytes = chunk_bytes + piece_bytes / pieces_per_chunk;
  const index_t affordable = std::max(tuned.most_bytes, weight_bytes) / row_bytes;
  const index_t rows = std::max(tuned.usual_bytes / row_bytes, std::min(tuned.enough_rows, affordable));
  return std::clamp<index_t>(rows, 1, most_chunk_rows);
}

struct chunk_sizes {
  index_t chunk;
  index_t piece;

  //! Divides `rows` evenly among as few chunks of at most `limit` as possible, in whole tiles of a product.
  chunk_sizes(index_t rows, index_t limit) {
    const index_t even = ceil_div(rows, std::max<index_t>(ceil_div(rows, limit), 1));
    chunk = std::min({rounded_up(even, product_tile_rows), limit, rows});
    const index_t share = rounded_up(ceil_div(chunk, pieces_per_chunk), product_tile_rows);
    piece = std::min(chunk, std::max(share, least_piece_rows));
  }
};

}  // namespace lossfold::detail
