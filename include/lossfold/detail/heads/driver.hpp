//! The driver of a call with heads: operands that are matrix products, and are never whole in memory.
//!
//! It takes the kept rows a chunk at a time (chunks.hpp). For each piece of a chunk it computes the heads'
//! logits, and runs the loss on them as an ordinary call, which writes their gradient: the *slopes*. The
//! chunk's slopes then go through the products of the gradient (layer.hpp).
//!
//! It knows no functor, no element type and no BLAS. The front (call.hpp) and the Python package both run it.
#pragma once

#include <cstddef>
#include <vector>

#include <lossfold/detail/heads/layer.hpp>
#include <lossfold/error.hpp>

namespace lossfold::detail {

//! One of the loss's other operands. Its rows are copied only if some are dropped.
template <class Workbench>
class LOSSFOLD_LOCAL running_input {
 public:
  running_input(const Workbench& bench, const any_matrix& whole, index_t rows, const kept_rows& kept,
                index_t piece_rows)
      : bench_(bench), has_rows_(whole.rows == rows), array_(has_rows_ ? kept.of(whole) : whole) {
    if (array_.order != nullptr) gathered_ = bench.matrix(whole.type, piece_rows, whole.columns);
  }

  [[nodiscard]] any_matrix read(index_t first, index_t count) const {
    if (!gathered_.exists()) return has_rows_ ? array_.some_rows(first, count) : array_;
    bench_.copy({gathered_.some_rows(0, count), array_.some_rows(first, count)});
    return gathered_.some_rows(0, count);
  }

 private:
  const Workbench& bench_;
  bool has_rows_;
  any_matrix array_;
  any_matrix gathered_;
};

//! One of the loss's outputs. If it has no rows of its own, the pieces' are added up in double.
template <class Workbench>
class LOSSFOLD_LOCAL running_output {
 public:
  running_output(const Workbench& bench, const head_output& whole, index_t rows, const kept_rows& kept,
                 index_t piece_rows)
      : bench_(bench), output_(whole) {
    if (!whole.array.exists()) return;
    if (whole.array.rows == rows) {
      output_.array = bench.prepared(whole, kept);
      if (output_.array.order != nullptr || whole.adds || whole.computed != whole.array.type)
        written_ = bench.matrix(whole.computed, piece_rows, whole.array.columns);
    } else {
      written_ = bench.matrix(whole.computed, 1, whole.array.columns);
      total_ = bench.matrix(item_type::float64, 1, whole.array.columns);
      bench.fill(total_, 0);
    }
  }

  //! Where the loss writes these rows' part.
  [[nodiscard]] any_matrix place(index_t first, index_t count) const {
    if (total_.exists() || !output_.array.exists()) return written_;
    return written_.exists() ? written_.some_rows(0, count) : output_.array.some_rows(first, count);
  }

  void store(index_t first, index_t count) const {
    if (total_.exists()) {
      bench_.copy({total_, written_, true});
    } else if (written_.exists()) {
      bench_.copy({output_.array.some_rows(first, count), written_, output_.adds});
    }
  }

  void finish() const {
    if (total_.exists()) bench_.copy({output_.array, total_, output_.adds});
  }

 private:
  const Workbench& bench_;
  head_output output_;
  any_matrix written_;
  any_matrix total_;
};

inline void check_product_extents(const head_call& call) {
  for (const head_layer& layer : call.layers) {
    if (std::max(layer.weight.rows, layer.weight.columns) <= most_product_extent) continue;
    reject("linear takes at most ", most_product_extent, " classes and as many features, not ",
           layer.weight.rows, " and ", layer.weight.columns);
  }
}

//! Runs a call whose shapes have been checked. `loss(piece)` enqueues the loss on a `head_piece`.
template <class Workbench, class Loss>
LOSSFOLD_LOCAL void run_heads(const Workbench& bench, const head_call& call, const Loss& loss) {
  check_product_extents(call);

  // Find the kept rows, and divide them into chunks.
  const kept_rows kept = bench.find_kept(call.keep, call.rows);
  const chunk_sizes sizes(kept.count, call, Workbench::on_device ? device_chunks : host_chunks);

  // Give every array its scratch.
  std::vector<running_layer<Workbench>> layers;
  std::vector<running_input<Workbench>> inputs;
  std::vector<running_output<Workbench>> outputs;
  layers.reserve(call.layers.size());
  inputs.reserve(call.inputs.size());
  outputs.reserve(call.outputs.size());
  for (const head_layer& layer : call.layers) layers.emplace_back(bench, layer, kept, sizes);
  for (const any_matrix& input : call.inputs)
    inputs.emplace_back(bench, input, call.rows, kept, sizes.longest_piece());
  for (const head_output& output : call.outputs)
    outputs.emplace_back(bench, output, call.rows, kept, sizes.longest_piece());

  using matrices = std::vector<any_matrix>;
  head_piece piece{matrices(inputs.size()), matrices(outputs.size()), matrices(inputs.size())};
  for (index_t first = 0; first < kept.count; first += sizes.chunk) {
    const index_t chunk_rows = least(sizes.chunk, kept.count - first);
    for (auto& layer : layers) layer.begin_chunk(first, chunk_rows);

    auto size = sizes.pieces.begin();
    for (index_t start = 0; start < chunk_rows; start += *size++) {
      const index_t count = least(*size, chunk_rows - start);
      for (std::size_t i = 0; i < inputs.size(); ++i) piece.inputs[i] = inputs[i].read(first + start, count);
      for (std::size_t i = 0; i < outputs.size(); ++i)
        piece.outputs[i] = outputs[i].place(first + start, count);
      for (const auto& layer : layers) layer.begin_piece(start, count, piece);
      loss(piece);
      for (const auto& layer : layers) layer.end_piece(start, piece);
      for (const auto& output : outputs) output.store(first + start, count);
    }

    for (auto& layer : layers) layer.end_chunk();
  }

  // Round the sums over the rows to their outputs' types.
  for (const auto& layer : layers) layer.finish();
  for (const auto& output : outputs) output.finish();
}

}  // namespace lossfold::detail
