//! The tuned constants of the sweeps, the solvers and the trees of kernel matrices.
#pragma once

#include <lossfold/detail/core/tuple.hpp>

namespace lossfold::detail::tuning::matrices {

//! A run is this many terms, which are summed in float before they join a more precise total. Even a run of
//! equal terms then has a relative error below 1e-6.
inline constexpr int run_length = 64;

//! With more than `separate_sides` right-hand sides, this many share each evaluation of the kernel function.
template <class T>
inline constexpr int shared_sides = 64 / sizeof(T);
inline constexpr int separate_sides = 2;

//! The coordinates whose derivatives share each evaluation of the kernel function.
template <class T>
inline constexpr int shared_axes = 32 / sizeof(T);

//! The entries that a thread computes at a time, and the blocks on an SM for `__launch_bounds__`.
struct thread_tile {
  int rows;
  int columns;
  int min_blocks;
};

//! The dimensions that `register_kernel` is compiled for; points are padded to the next one. Only light tasks
//! gain enough from the extra sizes to pay for compiling them.
using light_register_dimensions = indices<3, 5, 8, 16>;
using heavy_register_dimensions = indices<3, 8>;
using bulky_register_dimensions = indices<3>;

//! A light task computes in float, and keeps at most 8 bytes for each row.
constexpr bool is_light(int number_bytes, int state_bytes) { return number_bytes == 4 && state_bytes <= 8; }

//! A task is bulky if its tile of columns in 8 dimensions would exceed a block's static shared memory.
constexpr bool is_bulky(int number_bytes, int item_bytes) { return 8 * number_bytes + item_bytes > 144; }

//! The tile of `register_kernel`, whose loop over columns is unrolled `columns` times. Dimension 0 stands for
//! a kernel function of two points.
constexpr thread_tile register_tile(int number_bytes, int row_bytes, int dimension) {
  if (dimension == 0) return {1, 1, 1};
  if (is_light(number_bytes, row_bytes) && dimension <= 5) return {8, 4, 2};
  if (is_light(number_bytes, row_bytes)) return {4, 4, 2};
  if (row_bytes <= 16) return {number_bytes * dimension <= 32 ? 4 : 2, 1, 2};
  if (row_bytes > 128) return {number_bytes == 4 ? 2 : 1, 1, 1};
  return number_bytes == 4 ? thread_tile{3, 4, 1} : thread_tile{2, 1, 1};
}

constexpr thread_tile chunked_tile(int number_bytes, int row_bytes) {
  if (is_light(number_bytes, row_bytes)) return {8, 4, 2};
  if (row_bytes <= 16) return {4, 4, number_bytes == 4 ? 2 : 1};
  if (row_bytes > 128) return {number_bytes == 4 ? 2 : 1, 4, 1};
  return {2, number_bytes == 4 ? 16 : 8, 1};
}

// The tiles of a product in float with `shared_sides` right-hand sides, whose totals take fewer registers.
constexpr thread_tile wide_register_tile(int dimension) {
  return dimension <= 3 ? thread_tile{4, 16, 1} : thread_tile{3, 8, 1};
}
inline constexpr thread_tile wide_chunked_tile{4, 8, 1};

//! From this dimension on, tensor cores compute the distances. For the next constants, see tensor/trust.hpp.
inline constexpr int fewest_expanded_dimensions = 9;

//! Tensor cores are not used for fewer or more rows or columns than this, for fewer multiply-adds, or for
//! more bytes of packed points.
inline constexpr index_t fewest_tensor_points = 512;
inline constexpr index_t most_tensor_points = index_t{1} << 30;
inline constexpr double least_tensor_work = 0x1p28;
inline constexpr double most_packed_bytes = 0x1p32;

//! An expanded squared distance is trusted down to this fraction of the row point's squared norm. The sum of
//! both squared norms is then at most 9.2 times the result.
inline constexpr float least_trusted_fraction = 0.4F;
//! With many right-hand sides, recomputing a close pair costs most. So in up to 16 dimensions, where tensor
//! cores lose least, a distance is also trusted down to this fraction of the sum of both squared norms.
inline constexpr float least_trusted_pair_fraction = 1.0F / 7;

//! The relative error that a product tolerates in an entry. Expanded distances cause this much at the
//! "harmless" squared norm, which is subtracted from the row point's before `least_trusted_fraction` applies.
inline constexpr float most_entry_error = 1.5e-6F;
//! Nothing is subtracted from a squared norm above this many harmless norms, or the error would be too large.
inline constexpr float most_relieved_norms = 3;

//! The kernel function's slope is measured on this many adjacent intervals of the squared distance.
inline constexpr int kernel_probes = 256;
inline constexpr int probes_per_doubling = 16;

//! What tensor cores truncate from a product on average, in rounding errors of the largest term. On sm_90
//! they keep two bits more than float has, and on sm_80 one.
inline constexpr float sm_90_cut_loss = 0.2F;
inline constexpr float other_cut_loss = 0.4F;

//! The columns that a warp can queue for exact differences.
inline constexpr int queued_columns = 256;
//! A block's warps empty their queues together after every so many columns. A queue that fills sooner
//! makes the other warps wait.
inline constexpr int queueing_columns = 1 << 11;

//! The points are centred on the mean of this many columns.
inline constexpr int centre_samples = 64;

//! If a sample of `pair_samples` pairs has more close ones, an exact sweep is faster than recomputing.
inline constexpr int most_close_samples = 144;
//! Under a steep kernel function, each close pair counts this many times. Many close pairs are a sign of
//! clusters, whose other pairs lose digits too, and a steep function magnifies that loss.
inline constexpr int steep_sample_weight = 3;
constexpr index_t pair_samples(index_t dimension) {
  return (index_t{1} << 20) / (dimension < 16 ? 16 : least(dimension, 64));
}

//! A pair below this fraction of the least sampled squared distance is recomputed: no sample resembles it.
inline constexpr float nearest_sample_fraction = 0.9F;

//! A block whose samples have too large an error counts as this many close pairs, so an eighth of the
//! `blocks` can veto tensor cores. A few outliers cannot: their rows are mostly close pairs, which are exact.
LOSSFOLD_HD constexpr int inexact_sample_weight(int blocks) { return 8 * most_close_samples / blocks + 1; }

//! With many dimensions a block's row points do not stay in the L1 cache. Splitting the columns this many
//! ways makes concurrent blocks read the same rows.
constexpr int fewest_tensor_splits(index_t dimension) { return dimension > 128 ? 8 : 1; }

//! The cost of starting and finishing a block, as a number of columns for each thread.
inline constexpr int block_overhead_columns = 32;

//! The planner tries this many wave counts, and the splits' partial states must fit in this much workspace.
inline constexpr int most_waves = 8;
inline constexpr index_t most_partial_bytes = index_t{64} << 20;

//! Right-hand sides that are solved together.
inline constexpr int panel_sides = shared_sides<float>;

//! A round of Cholesky accepts at most this many pivots, from this many times as many proposals.
inline constexpr int round_pivots = 32;
inline constexpr int proposals_per_pivot = 4;

//! A hierarchical matrix uses exact products up to this many rows or columns, or up to this many entries.
inline constexpr index_t most_exact_extent = 1024;
inline constexpr index_t most_exact_entries = index_t{1} << 26;
inline constexpr index_t most_tree_points = index_t{1} << 30;

//! The most points of a tree's leaf.
inline constexpr int leaf_points = 128;

//! Two boxes are well separated if the gap between them is at least this fraction of the longest edge.
inline constexpr double least_gap = 0.9;

//! The most interpolation points along an axis.
template <class T>
inline constexpr int most_order = sizeof(T) == 4 ? 12 : 20;

//! An order is checked on this many sampled rows, with one positive vector and this many signed ones. Its
//! error must be below the tolerance by this factor, since other rows and vectors have other errors.
inline constexpr index_t checked_rows = 512;
inline constexpr int signed_trials = 3;
inline constexpr double error_margin = 3;

//! The margin is divided by the fraction of a signed product that is orthogonal to the positive one, or by
//! this if that is less.
inline constexpr double least_other_fraction = 0.05;

//! Fitting gives up after this many consecutive orders that fail to halve the error.
inline constexpr int most_stalls = 3;

//! The most rows of a `listed_block` that one thread block takes.
inline constexpr int listed_rows = 256;

// The host's tile of entries, which fits the L1 cache.
inline constexpr int host_rows = 16;
inline constexpr int host_columns = 256;

//! The independent accumulators of one row on the host, for SIMD. A wide state fills a register by itself.
constexpr int host_lanes(int state_bytes) { return state_bytes <= 16 ? 16 : host_columns / run_length; }

//! The host splits the columns until its threads have this many jobs, each of at least this many columns.
inline constexpr int host_jobs = 256;
inline constexpr int host_job_columns = 16 * host_columns;

}  // namespace lossfold::detail::tuning::matrices

// How a Gaussian process chooses its method of solving.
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
