//! Which expanded distances, `|x|² + |y|² - 2 x·y`, are accurate enough. Plain code that the host can test.
//!
//! Their error is a few epsilons of both squared norms together. That is harmless where the distance is not
//! much smaller than the norms, and also where the kernel is so flat that its value hardly moves.
#pragma once

#include <lossfold/detail/math/scalar.hpp>
#include <lossfold/detail/matrices/sweeps/tensor/geometry.hpp>
#include <lossfold/detail/matrices/tuning.hpp>

namespace lossfold::detail {

//! The relative error of one rounding to float.
inline constexpr float rounding_error = 0x1p-24F;

//! The error in a squared distance that `kernel` tolerates in one narrow range of them. The least over all
//! probes holds at every distance. The slope comes from a difference, since a kernel need not take duals.
template <class Kernel>
LOSSFOLD_HD float probe_leeway(const Kernel& kernel, float floor, int probe) {
  using namespace tuning::pairwise;
  const auto edge = [&](int i) { return floor / 2 * ::exp2f(static_cast<float>(i) / probes_per_doubling); };
  const float low = edge(probe);
  const float high = edge(probe + 1);
  const float first = kernel.at(low) / 2;
  const float second = kernel.at(high) / 2;
  const float steps_to_zero = ::fabsf((first + second) / (first - second)) / 2;
  // However steep the kernel is, or if it is zero or NaN, a few last places of the distance are tolerable.
  const float last_places = 4 * rounding_error * low;
  const float leeway = ::fmaxf(most_entry_error * steps_to_zero * (high - low), last_places);
  // The same goes for the distances past the last probe.
  return probe + 1 < kernel_probes ? leeway : last_places;
}

//! Estimates the error of a point's distances to the points near it. Tensor cores cut each product off below
//! the last place of the largest term in its step, which is another product or the sum of the steps before.
//! Between near points all products are positive, so these losses add up.
struct expansion_error {
  float largest_square = 0;
  float carried_squares = 0;  //!< Each square, times the coordinates in the later steps of its chunk.

  LOSSFOLD_HD void add(float coordinate, int step, int chunk_steps, int dimension) {
    const int chunk_end = (step / chunk_steps + 1) * chunk_steps * step_axes;
    const index_t later_axes =
        least(chunk_end, dimension) - least((step + index_t{1}) * step_axes, dimension);
    *this =
        merged(*this, {coordinate * coordinate, coordinate * coordinate * static_cast<float>(later_axes)});
  }

  static LOSSFOLD_HD expansion_error merged(const expansion_error& a, const expansion_error& b) {
    return {::fmaxf(a.largest_square, b.largest_square), a.carried_squares + b.carried_squares};
  }

  //! As a share of both squared norms. `norm` is the sum of the squares that were added.
  [[nodiscard]] LOSSFOLD_HD float share(float norm, int chunks, int dimension, float cut_loss) const {
    const float cuts = carried_squares + largest_square * static_cast<float>(least(dimension, step_axes));
    const float roundings = 1.5F + ::sqrtf(static_cast<float>(chunks)) / 2;
    return rounding_error * (roundings + cut_loss * cuts / norm);
  }
};

//! The least squared distance from a row point that needs no exact differences. `error_share` is its
//! `expansion_error::share`.
LOSSFOLD_HD float least_trusted(const point_scale& scale, float row_norm, float error_share) {
  using namespace tuning::pairwise;
  // Near points have about equal norms. Up to this one, the kernel tolerates their whole error.
  const float harmless_norm = scale.leeway / (2 * error_share);
  const bool is_relieved = row_norm <= most_relieved_norms * harmless_norm;
  return ::fmaxf(least_trusted_share * (is_relieved ? row_norm - harmless_norm : row_norm), scale.floor);
}

//! Sums over sampled entries of the matrix, and over the errors that tensor cores would add to them.
//! Trusted distances lose few digits, but a steep kernel multiplies that loss. Whether it shows in a product
//! depends on the other entries of the row, so a sample has to tell.
struct sampled_error {
  float entries = 0;
  float errors = 0;

  //! For one pair, with this squared `distance` and sum of squared `norms`. `error_share` is the row point's
  //! `expansion_error::share`, or zero if the pair takes exact differences.
  template <class Kernel>
  static LOSSFOLD_HD sampled_error of_pair(const Kernel& kernel, float distance, float norms,
                                           float error_share) {
    // Exact differences also round the distance, so only the error beyond that counts.
    const float excess = error_share * ::fabsf(norms - distance) - rounding_error * distance;
    const float entry = kernel.at(distance);
    if (!(excess > 0)) return {::fabsf(entry), 0};
    const float step = distance / 128;
    return {::fabsf(entry), ::fabsf(kernel.at(distance + step) - entry) * (excess / step)};
  }

  static LOSSFOLD_HD sampled_error merged(const sampled_error& a, const sampled_error& b) {
    return {a.entries + b.entries, a.errors + b.errors};
  }

  //! Also true if every entry underflows, since the few that matter were then not sampled.
  [[nodiscard]] LOSSFOLD_HD bool is_too_large() const {
    return errors >= tuning::pairwise::most_entry_error * entries;
  }
};

//! What a close pair counts in the verdict. The kernel is flat if it at least halves the bound of a typical
//! row point, which has this `norm` and `least_trusted` distance.
LOSSFOLD_HD int close_sample_weight(float norm, float least_trusted_distance) {
  using namespace tuning::pairwise;
  return least_trusted_distance <= least_trusted_share / 2 * norm ? 1 : steep_sample_weight;
}

}  // namespace lossfold::detail
