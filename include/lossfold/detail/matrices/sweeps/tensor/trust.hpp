//! Decides which expanded squared distances, `|x|² + |y|² - 2 x·y`, are accurate enough to be trusted. The
//! other pairs are "close", and are recomputed from their differences. The host can test this code.
//!
//! The error of an expanded distance is a few epsilons of `|x|² + |y|²`. That is harmless where the distance
//! is not much smaller than the norms, or where the kernel function is so flat that its value hardly changes.
#pragma once

#include <lossfold/detail/math/scalar.hpp>
#include <lossfold/detail/matrices/sweeps/tensor/geometry.hpp>
#include <lossfold/detail/matrices/tuning.hpp>

namespace lossfold::detail {

//! The relative error of one rounding to float.
inline constexpr float rounding_error = 0x1p-24F;

//! The error in a squared distance that `kernel` tolerates on one narrow interval, number `probe`. The least
//! over all probes holds at every distance. The slope is a finite difference, since a kernel function need
//! not take duals.
template <class Kernel>
LOSSFOLD_HD float probe_harmless_error(const Kernel& kernel, float floor, int probe) {
  using namespace tuning::matrices;
  const auto edge = [&](int i) { return floor / 2 * ::exp2f(static_cast<float>(i) / probes_per_doubling); };
  const float low = edge(probe);
  const float high = edge(probe + 1);
  const float first = kernel.at(low) / 2;
  const float second = kernel.at(high) / 2;
  const float steps_to_zero = ::fabsf((first + second) / (first - second)) / 2;
  // An error of a few ulps in the distance is tolerable however steep the function is, or if zero or NaN.
  const float last_places = 4 * rounding_error * low;
  const float harmless_error = ::fmaxf(most_entry_error * steps_to_zero * (high - low), last_places);
  // That is also all that is known for the distances beyond the last probe.
  return probe + 1 < kernel_probes ? harmless_error : last_places;
}

//! Estimates the error of a point's distances to the points near it. Tensor cores truncate each product below
//! the last place of the largest term in its step, which is another product or the sum of the earlier steps.
//! Between near points all products are positive, so these errors add up.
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

  //! The error over `|x|² + |y|²`. `norm` is the sum of the squares that were added.
  [[nodiscard]] LOSSFOLD_HD float ratio(float norm, int chunks, int dimension, float cut_loss) const {
    const float cuts = carried_squares + largest_square * static_cast<float>(least(dimension, step_axes));
    const float roundings = 1.5F + ::sqrtf(static_cast<float>(chunks)) / 2;
    return rounding_error * (roundings + cut_loss * cuts / norm);
  }
};

//! The least trusted squared distance from a row point, whose `expansion_error::ratio` is `error_ratio`.
LOSSFOLD_HD float least_trusted(const point_scale& scale, float row_norm, float error_ratio) {
  using namespace tuning::matrices;
  // Near points have about equal norms. Up to this squared norm, the kernel function tolerates all the error.
  const float harmless_norm = scale.harmless_error / (2 * error_ratio);
  const bool is_relieved = row_norm <= most_relieved_norms * harmless_norm;
  return ::fmaxf(least_trusted_fraction * (is_relieved ? row_norm - harmless_norm : row_norm), scale.floor);
}

//! Whether the kernel function is so flat that it tolerates the errors of all a row's expanded distances.
LOSSFOLD_HD bool tolerates_all_errors(const point_scale& scale, float least_trusted_distance) {
  return least_trusted_distance <= scale.floor;
}

//! Raises a row's least trusted distance to about that of the nearest sampled pair. Nearer pairs are rare, so
//! recomputing them is cheap, but under a steep kernel function they may be all of the row's sum.
LOSSFOLD_HD float least_trusted_after_sampling(const point_scale& scale, float least_trusted_distance) {
  if (tolerates_all_errors(scale, least_trusted_distance)) return least_trusted_distance;
  return ::fmaxf(least_trusted_distance, tuning::matrices::nearest_sample_fraction * scale.nearest_sample);
}

//! The sum of some sampled entries of the matrix, and the sum of the errors that tensor cores would add to
//! them. A trusted distance loses few digits, but a steep kernel function magnifies that loss. Whether it
//! shows in a product depends on the row's other entries, which only a sample can tell.
struct sampled_error {
  float entries = 0;
  float errors = 0;

  //! For one pair, with this squared `distance` and sum of squared `norms`. `error_ratio` is the row point's
  //! `expansion_error::ratio`, or zero if the pair takes exact differences.
  template <class Kernel>
  static LOSSFOLD_HD sampled_error of_pair(const Kernel& kernel, float distance, float norms,
                                           float error_ratio) {
    // Exact differences also round the distance, so only the error beyond that counts.
    const float excess = error_ratio * ::fabsf(norms - distance) - rounding_error * distance;
    const float entry = kernel.at(distance);
    if (!(excess > 0)) return {::fabsf(entry), 0};
    const float step = distance / 128;
    return {::fabsf(entry), ::fabsf(kernel.at(distance + step) - entry) * (excess / step)};
  }

  static LOSSFOLD_HD sampled_error merged(const sampled_error& a, const sampled_error& b) {
    return {a.entries + b.entries, a.errors + b.errors};
  }

  [[nodiscard]] LOSSFOLD_HD bool is_too_large() const {
    return errors > tuning::matrices::most_entry_error * entries;
  }
};

//! What a close pair adds to `tensor_status::objections`. The kernel function counts as flat if it at
//! least halves the least trusted distance of a typical row point, whose squared norm is `norm`.
LOSSFOLD_HD int close_sample_weight(float norm, float least_trusted_distance) {
  using namespace tuning::matrices;
  return least_trusted_distance <= least_trusted_fraction / 2 * norm ? 1 : steep_sample_weight;
}

}  // namespace lossfold::detail
