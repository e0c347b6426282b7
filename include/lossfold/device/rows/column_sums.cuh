//! A block's sums over its rows of the derivatives by a `linear` operand's coefficients.
#pragma once

#include <lossfold/device/finalize.cuh>
#include <lossfold/device/rows/predictor_geometry.hpp>

namespace lossfold::detail {

//! Adds doubles, as `reduce_lanes` and `partials` want it.
struct double_sum {
  using backend_type = backend::shared_memory;
  using state = double;

  template <class State = double>
  static LOSSFOLD_DEVICE State identity() {
    return 0;
  }
  static LOSSFOLD_DEVICE double widen(double sum) { return sum; }
  LOSSFOLD_DEVICE double operator()(double a, double b) const { return a + b; }
};

//! A quad of the gradient.
struct gradient_part {
  static constexpr int size = quad_size;
  int quad;

  static LOSSFOLD_DEVICE int count(int quads) { return quads; }
  LOSSFOLD_DEVICE explicit gradient_part(int part) : quad(part) {}

  template <class T, class QuadOf>
  LOSSFOLD_DEVICE void add(values<T, size>& sums, T slope, int row, const QuadOf& quad_of) const {
    const auto items = quad_of(row, quad);
    LOSSFOLD_UNROLL
    for (int k = 0; k < size; ++k) sums[k] += slope * items[k];
  }

  //! The entry that sum `k` is, or -1.
  [[nodiscard]] LOSSFOLD_DEVICE int entry(int k, const coefficient_outputs& outputs) const {
    return quad * size + k < outputs.count ? quad * size + k : -1;
  }
};

//! A square of the Hessian, on or below its diagonal.
struct hessian_part {
  static constexpr int size = quad_size * quad_size;
  int down;
  int across;

  static LOSSFOLD_DEVICE int count(int quads) { return quads * (quads + 1) / 2; }
  LOSSFOLD_DEVICE explicit hessian_part(int part) : down(row_at(part)), across(part - count(down)) {}

  template <class T, class QuadOf>
  LOSSFOLD_DEVICE void add(values<T, size>& sums, T curvature, int row, const QuadOf& quad_of) const {
    const auto left = quad_of(row, down);
    const auto right = quad_of(row, across);
    LOSSFOLD_UNROLL
    for (int k = 0; k < size; ++k) sums[k] += curvature * left[k / quad_size] * right[k % quad_size];
  }

  [[nodiscard]] LOSSFOLD_DEVICE int entry(int k, const coefficient_outputs& outputs) const {
    const int row = down * quad_size + k / quad_size;
    const int column = across * quad_size + k % quad_size;
    return column <= row && row < outputs.count ? static_cast<int>(outputs.hessian_entry(row, column)) : -1;
  }
};

//! A thread sums one part in registers, over the rows of its group. If there are more parts than threads, it
//! adds the others to the block's `sums` after each tile. A tile is summed in `T`, and the tiles in double.
template <class T, class Part>
class column_sums {
 public:
  LOSSFOLD_DEVICE column_sums(const predictor_geometry& geometry, double* sums)
      : outputs_(geometry.arrays.derivatives),
        sums_(sums),
        parts_(Part::count(geometry.quads)),
        groups_(::max(threads / parts_, 1)),
        group_(thread() / parts_),
        own_(thread() % parts_) {
#pragma unroll 1
    for (int part = thread() + threads; part < parts_; part += threads)
      for_each_entry(Part(part), [](double& sum, int /*k*/) { sum = 0; });
  }

  //! A row of weight zero is skipped, whatever it holds.
  template <class QuadOf>
  LOSSFOLD_DEVICE void add(const T* weights, int rows, const QuadOf& quad_of) {
    if (group_ >= groups_) return;
    const auto sum_of = [&](const Part& part) {
      values<T, Part::size> sums{};
#pragma unroll 2
      for (int row = group_; row < rows; row += groups_) {
        if (const T weight = weights[row]; !is_zero(weight)) part.add(sums, weight, row, quad_of);
      }
      return sums;
    };
    totals_ = totals_ + static_cast<decltype(totals_)>(sum_of(own_));
#pragma unroll 1
    for (int number = thread() + threads; number < parts_; number += threads) {
      const Part part(number);
      const auto sums = sum_of(part);
      for_each_entry(part, [&](double& sum, int k) { sum += sums[k]; });
    }
  }

  //! The whole block calls it.
  LOSSFOLD_DEVICE void finish() {
#pragma unroll 1
    for (int k = 0; k < Part::size; ++k) {
      const double total = reduce_lanes(double_sum{}, totals_[0], group_, groups_, parts_);
      if (const int entry = own_.entry(k, outputs_); group_ == 0 && entry >= 0) sums_[entry] = total;
      // Registers cannot be indexed, so the next moves to the front.
      LOSSFOLD_UNROLL
      for (int next = 1; next < Part::size; ++next) totals_[next - 1] = totals_[next];
    }
  }

 private:
  static constexpr int threads = tuning::block_threads;
  static LOSSFOLD_DEVICE int thread() { return static_cast<int>(threadIdx.x); }

  template <class Visit>
  LOSSFOLD_DEVICE void for_each_entry(const Part& part, const Visit& visit) const {
    LOSSFOLD_UNROLL
    for (int k = 0; k < Part::size; ++k) {
      if (const int entry = part.entry(k, outputs_); entry >= 0) visit(sums_[entry], k);
    }
  }

  const coefficient_outputs& outputs_;
  double* sums_;
  int parts_;
  int groups_;
  int group_;
  Part own_;
  values<double, Part::size> totals_{};
};

}  // namespace lossfold::detail
