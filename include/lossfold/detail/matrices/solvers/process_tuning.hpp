//! The tuned constants by which a Gaussian process chooses how to solve.
#pragma once

#include <lossfold/config.hpp>

namespace lossfold::detail::tuning::process {

//! Predictions are exact up to this many times `exact_points`, as one factor serves any number of them.
inline constexpr index_t prediction_reach = 3;
//! Up to this many times `exact_points`, the exact solve takes over from iterations that are slow or fail.
inline constexpr index_t exact_reach = 5;

//! The greatest rank of a preconditioner, whose factor then stays within 4 GiB.
constexpr index_t most_rank(index_t points) {
  return least(least(points, 4096), (index_t{1} << 29) / points);
}

//! The rank that is tried first. Exact products of many points cost enough to pay for a greater one.
constexpr index_t first_rank(index_t points, bool is_hierarchical) {
  constexpr index_t usual = 400;
  if (is_hierarchical || points < 96 * usual || most_rank(points) < usual) return usual;
  return least(least(points / 96, 1024), most_rank(points));
}

//! A solve is abandoned after this many iterations, if a higher rank or the exact solve is available.
inline constexpr int patience = 100;
inline constexpr index_t rank_growth = 3;

//! A sweep of a symmetric matrix's lower triangle takes about a dozen strips of this many rows.
constexpr index_t strip_rows(index_t points) { return ceil_div(points, 12 * 64) * 64; }

//! The rank of the factor in `check_definite`.
inline constexpr index_t checked_rank = 128;

//! The most elements in a scratch array that holds a large matrix one part at a time.
inline constexpr index_t part_items = index_t{1} << 24;

//! The gradient's probes are swept in groups of at most this many, each with the targets. The scatter of the
//! groups gives its standard error, so there are `least_groups` of them if the probes allow.
inline constexpr int group_probes = 3;
inline constexpr int least_groups = 5;

}  // namespace lossfold::detail::tuning::process
