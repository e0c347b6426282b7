//! `running_layer`: one head's three matrix products, and their scratch.
//!
//!     logits = hidden weight^T + bias      by_hidden = slopes weight      by_weight += slopes^T hidden
//!
//! Fast products need aligned shapes. So the classes are split into an aligned block, which is used where it
//! lies, and a block of the last few, which is copied and padded with zeros.
#pragma once

#include <cstdint>
#include <vector>

#include <lossfold/detail/heads/slope_units.hpp>

namespace lossfold::detail {

template <class Workbench>
class LOSSFOLD_LOCAL running_layer {
 public:
  running_layer(const Workbench& bench, const head_layer& layer, const kept_rows& kept,
                const chunk_sizes& sizes)
      : bench_(bench),
        layer_(layer),
        operand_(layer.products.operand),
        sum_(sum_type_of(operand_)),
        alignment_(layer.products.alignment),
        classes_(layer.weight.rows),
        features_(rounded_up(layer.weight.columns, alignment_)),
        hidden_(kept.of(layer.hidden)),
        units_(bench, layer, sizes) {
    const index_t aligned = classes_ - classes_ % alignment_;
    add_block(0, aligned);
    add_block(aligned, classes_ - aligned);

    allocate_slopes_and_logits(sizes);
    state_ = bench.matrix(operand_, sizes.chunk, features_);
    if (layer.by_hidden.array.exists()) {
      by_hidden_ = bench.prepared(layer.by_hidden, kept);
      // Logits are dead by the time that it is written, so it takes their place if it fits.
      const index_t spare_bytes = (sizes.room - sizes.chunk) * slopes_.row_stride * bytes_of(operand_);
      const bool fits = has_narrow_slopes() && sizes.chunk * features_ * bytes_of(sum_) <= spare_bytes;
      by_state_ = fits ? after_slopes(sizes.chunk, sizes.chunk, features_, features_)
                       : bench.matrix(sum_, sizes.chunk, features_);
    }
    if (layer.by_bias.array.exists()) ones_ = bench.matrix(operand_, sizes.chunk, alignment_);
  }

  //! Starts the chunk of `count` kept rows from `first` on.
  void begin_chunk(index_t first, index_t count) {
    first_ = first;
    for (any_matrix* of_chunk : {&slopes_, &state_, &by_state_, &ones_}) {
      if (of_chunk->exists()) of_chunk->rows = count;
    }
    bench_.copy({state_, hidden_.some_rows(first, count)});
  }

  //! Computes the logits of the chunk's `count` rows from `start` on, and puts the head's arrays in `piece`.
  void begin_piece(index_t start, index_t count, head_piece& piece) const {
    const any_matrix logits = place_of_logits(start, count);
    const bool has_bias = layer_.bias.exists();
    if (has_bias) bench_.copy({logits, layer_.bias.transposed().repeated(count)});
    for (const class_block& block : blocks_)
      multiply(block.of(logits), state_.some_rows(start, count), block.weight.transposed(), has_bias);

    piece.inputs[layer_.position] = logits.some_columns(0, classes_);
    if (layer_.learns()) {
      const any_matrix written = units_.exist() ? logits : slopes_.some_rows(start, count);
      piece.slopes[layer_.position] = written.some_columns(0, classes_);
    }
  }

  void end_piece(index_t start, const head_piece& piece) const {
    const any_matrix& written = piece.slopes[layer_.position];
    if (units_.exist()) units_.round(slopes_.some_rows(start, written.rows), written, start);
  }

  //! Turns the chunk's slopes into the layer's gradients.
  void end_chunk() {
    if (!layer_.learns()) return;
    bench_.fill(slopes_.some_columns(classes_, slopes_.columns - classes_), 0);
    if (by_hidden_.exists()) write_hidden_gradient();
    if (layer_.by_weight.array.exists() || ones_.exists()) add_to_sums();
    has_sums_ = true;
  }

  void finish() const {
    for (const class_block& block : blocks_) {
      finish(block.by_weight);
      finish(block.by_bias);
    }
  }

 private:
  //! A gradient that is a sum over the rows.
  struct summed_gradient {
    head_output output;
    any_matrix sums;  //!< The output itself if the products can write to that, and otherwise scratch.

    [[nodiscard]] bool is_in_place() const { return sums.data == output.array.data; }
  };

  struct class_block {
    index_t first;
    any_matrix weight;  //!< Padded, and of the operands' type.
    summed_gradient by_weight;
    summed_gradient by_bias;

    //! The block's columns of logits or slopes.
    [[nodiscard]] any_matrix of(const any_matrix& all) const { return all.some_columns(first, weight.rows); }
  };

  [[nodiscard]] bool has_narrow_slopes() const { return layer_.learns() && operand_ != sum_; }

  void allocate_slopes_and_logits(const chunk_sizes& sizes) {
    // Padded rows also start cache lines.
    const index_t width = rounded_up(classes_, alignment_);
    const index_t pitch = alignment_ == 1 && !has_narrow_slopes() ? 1 : rounded_up(64, alignment_);
    if (layer_.learns()) {
      slopes_ = bench_.matrix(operand_, has_narrow_slopes() ? sizes.room : sizes.chunk, width, pitch);
    } else {
      logits_ = bench_.matrix(sum_, sizes.longest_piece(), width, pitch);
    }
  }

  //! A matrix of sums in the slopes' buffer, after that many rows of them.
  [[nodiscard]] any_matrix after_slopes(index_t used, index_t rows, index_t columns, index_t pitch) const {
    return {slopes_.some_rows(used, 0).data, sum_, rows, columns, pitch, 1};
  }

  //! Slopes as wide as the logits overwrite them. Narrow ones end where the logits begin.
  [[nodiscard]] any_matrix place_of_logits(index_t start, index_t count) const {
    if (has_narrow_slopes()) return after_slopes(start + count, count, slopes_.columns, slopes_.row_stride);
    return layer_.learns() ? slopes_.some_rows(start, count) : logits_.some_rows(0, count);
  }

  //! Whether the products can use `array` as it is.
  [[nodiscard]] bool is_usable(const any_matrix& array, item_type type) const {
    const auto address = reinterpret_cast<std::uintptr_t>(array.data) / bytes_of(type);
    bool usable = array.type == type && array.column_stride == 1 && array.row_stride >= array.columns &&
                  array.row_stride <= most_product_extent;
    for (const index_t each : {array.rows, array.columns, array.row_stride, static_cast<index_t>(address)})
      usable = usable && each % alignment_ == 0;
    return usable;
  }

  [[nodiscard]] any_matrix padded_like(const any_matrix& array, item_type type) const {
    return bench_.matrix(type, rounded_up(array.rows, alignment_), rounded_up(array.columns, alignment_));
  }

  [[nodiscard]] summed_gradient part_of(head_output output, index_t first, index_t count) const {
    if (!output.array.exists()) return {};
    output.array = output.array.some_rows(first, count);
    const bool is_in_place = is_usable(output.array, sum_) && !(output.adds && units_.exist());
    return {output, is_in_place ? output.array : padded_like(output.array, sum_)};
  }

  void add_block(index_t first, index_t count) {
    if (count == 0) return;
    const any_matrix given = layer_.weight.some_rows(first, count);
    class_block block{first, given, part_of(layer_.by_weight, first, count),
                      part_of(layer_.by_bias, first, count)};
    if (!is_usable(given, operand_)) {
      block.weight = padded_like(given, operand_);
      bench_.copy({block.weight, given});
    }
    blocks_.push_back(block);
  }

  void multiply(const any_matrix& result, const any_matrix& a, const any_matrix& b, bool adds) const {
    if (result.columns > 0 && a.columns > 0) {
      layer_.products.multiply(result, a, b, adds);
    } else if (!adds) {
      bench_.fill(result, 0);
    }
  }

  void write_hidden_gradient() const {
    for (const class_block& block : blocks_)
      multiply(by_state_, block.of(slopes_), block.weight, block.first > 0);
    bench_.copy({by_hidden_.some_rows(first_, by_state_.rows), blocks_.empty() ? any_matrix{} : by_state_,
                 layer_.by_hidden.adds, units_.of_rows()});
  }

  //! The bias is the weight of a feature that is always 1.
  void add_to_sums() const {
    if (blocks_.empty()) return;
    if (units_.exist()) units_.cover(state_.rows, !has_sums_);
    if (ones_.exists()) bench_.copy({ones_, {}, false, units_.of_rows(), units_.inverse(), 1});
    if (layer_.by_weight.array.exists()) {
      bench_.run(state_.rows, 1, clear_idle_rows{state_, slopes_});
      if (units_.exist()) bench_.copy({state_, state_, false, units_.of_rows(), units_.inverse()});
    }
    for (const class_block& block : blocks_) {
      add(block.by_weight, block.of(slopes_), state_);
      add(block.by_bias, block.of(slopes_), ones_);
    }
  }

  void add(const summed_gradient& gradient, const any_matrix& slopes, const any_matrix& features) const {
    const any_matrix& sums = gradient.sums;
    if (!sums.exists()) return;
    if (has_sums_ && units_.exist()) bench_.copy({sums, sums, false, nullptr, units_.change()});
    multiply(sums, slopes.transposed(), features,
             has_sums_ || (gradient.is_in_place() && gradient.output.adds));
  }

  void finish(const summed_gradient& gradient) const {
    const auto& [array, adds, computed] = gradient.output;
    if (!array.exists()) return;
    if (!has_sums_) {
      if (!adds) bench_.fill(array, 0);
    } else if (!gradient.is_in_place() || units_.exist()) {
      bench_.copy({array, gradient.sums, adds, nullptr, units_.common()});
    }
  }

  const Workbench& bench_;
  const head_layer& layer_;
  item_type operand_;
  item_type sum_;
  index_t alignment_;
  index_t classes_;
  index_t features_;   //!< With their padding.
  any_matrix hidden_;  //!< Its kept rows, as is the next.
  any_matrix by_hidden_;
  slope_units<Workbench> units_;
  std::vector<class_block> blocks_;
  any_matrix logits_;  //!< Of a piece, if there are no slopes. The next four are of a chunk.
  any_matrix slopes_;
  any_matrix state_;  //!< The hidden state, gathered and padded.
  any_matrix by_state_;
  any_matrix ones_;
  index_t first_ = 0;  //!< The chunk's first kept row.
  bool has_sums_ = false;
};

}  // namespace lossfold::detail
