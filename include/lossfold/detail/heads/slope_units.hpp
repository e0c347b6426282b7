//! Slopes for products in float16, whose range is too narrow for them: over many classes they are tiny, and a
//! loss scale may not be known yet. So each row is rounded in a unit of its own, a power of two.
#pragma once

#include <lossfold/detail/heads/workbench.hpp>

namespace lossfold::detail {

//! For any other operand type there are no units, and every pointer to one is null.
template <class Workbench>
class LOSSFOLD_LOCAL slope_units {
 public:
  slope_units(const Workbench& bench, const head_layer& layer, const chunk_sizes& sizes) : bench_(bench) {
    if (layer.products.operand != item_type::float16 || !layer.learns()) return;
    constexpr index_t least_part = 32;
    constexpr index_t most_parts = 256;
    const index_t parts = std::min(ceil_div(layer.weight.rows, least_part), most_parts);
    largest_ = bench.matrix(item_type::float32, sizes.longest_piece(), parts);
    of_rows_ = bench.template allocate<float>(sizes.chunk);
    inverses_ = bench.template allocate<float>(sizes.longest_piece());
    common_ = bench.template allocate<common_unit>(1);
  }

  [[nodiscard]] bool exist() const { return common_ != nullptr; }
  [[nodiscard]] const float* of_rows() const { return of_rows_; }
  [[nodiscard]] const float* common() const { return exist() ? &common_->value : nullptr; }
  [[nodiscard]] const float* inverse() const { return exist() ? &common_->inverse : nullptr; }
  [[nodiscard]] const float* change() const { return exist() ? &common_->change : nullptr; }

  //! Rounds the slopes of the piece that starts at row `start` of the chunk.
  void round(const any_matrix& narrow, const any_matrix& wide, index_t start) const {
    const index_t parts = largest_.columns;
    bench_.run(wide.rows * parts, wide.columns / std::max<index_t>(parts, 1),
               largest_of_parts{wide, largest_});
    bench_.run(wide.rows, parts, choose_units{largest_, of_rows_ + start, inverses_});
    bench_.copy({narrow, wide, false, inverses_});
  }

  //! Raises the common unit to cover a chunk's rows.
  void cover(index_t rows, bool is_first) const {
    bench_.run(1, rows, raise_unit{of_rows_, rows, is_first, common_});
  }

 private:
  const Workbench& bench_;
  any_matrix largest_;
  float* of_rows_ = nullptr;
  float* inverses_ = nullptr;
  common_unit* common_ = nullptr;
};

}  // namespace lossfold::detail
