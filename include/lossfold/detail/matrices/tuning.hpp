//! Every number that shapes the sweeps over a kernel matrix.
#pragma once

#include <lossfold/detail/core/tuple.hpp>

namespace lossfold::detail::tuning::pairwise {

//! The most terms that are summed in float. Even equal terms then lose less than 1e-6.
inline constexpr int run_length = 64;

//! Right-hand sides that share one evaluation of the kernel, once there are more than `separate_sides`.
template <class T>
inline constexpr int shared_sides = 64 / sizeof(T);
inline constexpr int separate_sides = 2;

//! Coordinates whose derivatives share one evaluation of the kernel.
template <class T>
inline constexpr int shared_axes = 32 / sizeof(T);

//! A thread's share of the matrix, and the blocks on a multiprocessor that it leaves registers for.
struct thread_tile {
  int rows;
  int columns;
  int min_blocks;
};

//! The dimensions that the register kernel is compiled for; points are padded to the next one. Only the
//! cheapest tasks gain enough from the larger ones to pay for compiling them.
using light_register_dimensions = indices<3, 5, 8, 16>;
using heavy_register_dimensions = indices<3, 8>;
using bulky_register_dimensions = indices<3>;

constexpr bool is_light(int number_bytes, int state_bytes) { return number_bytes == 4 && state_bytes <= 8; }

//! Whether a tile of such columns in 8 dimensions would exceed a block's static shared memory.
constexpr bool is_bulky(int number_bytes, int item_bytes) { return 8 * number_bytes + item_bytes > 144; }

//! `columns` is how far its loop is unrolled. Dimension 0 stands for a kernel of two points.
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

// The same for a product in float with `shared_sides` right-hand sides, whose totals take fewer registers.
constexpr thread_tile wide_register_tile(int dimension) {
  return dimension <= 3 ? thread_tile{4, 16, 1} : thread_tile{3, 8, 1};
}
inline constexpr thread_tile wide_chunked_tile{4, 8, 1};

//! Tensor cores take the distances from this dimension on.
inline constexpr int fewest_expanded_dimensions = 9;

//! They take no call with fewer or more rows or columns, with less work in multiply-adds, or with more packed
//! points.
inline constexpr index_t fewest_tensor_points = 512;
inline constexpr index_t most_tensor_points = index_t{1} << 30;
inline constexpr double least_tensor_work = 0x1p28;
inline constexpr double most_packed_bytes = 0x1p32;

//! An expanded squared distance is trusted down to this share of the row point's squared norm. Both squared
//! norms together are then at most 9.2 times the result.
inline constexpr float least_trusted_share = 0.4F;
//! With many right-hand sides, mending costs most. In up to 16 dimensions, where tensor cores lose least, a
//! smaller distance is then trusted down to this share of both.
inline constexpr float least_trusted_pair_share = 1.0F / 7;

//! A product tolerates this relative error in an entry. The "harmless" squared norm, at which expanded
//! distances cause so much, is taken off the row point's before `least_trusted_share` applies.
inline constexpr float most_entry_error = 1.5e-6F;
//! Nothing is taken off more than this many harmless norms, where the errors together would be too large.
inline constexpr float most_relieved_norms = 3;

//! The kernel's slope is measured in this many adjacent ranges of the squared distance.
inline constexpr int kernel_probes = 256;
inline constexpr int probes_per_doubling = 16;

//! What tensor cores cut off a product on average, in roundings of the largest term. Those of sm_90 keep two
//! bits more than float has, and those of sm_80 one.
inline constexpr float sm_90_cut_loss = 0.2F;
inline constexpr float other_cut_loss = 0.4F;

//! The columns that a warp can queue for exact differences.
inline constexpr int queued_columns = 256;
//! Each time a block has swept over this many, its warps empty their queues.
inline constexpr int queueing_columns = 1 << 14;

//! The columns whose mean is the centre.
inline constexpr int centre_samples = 64;

//! With more close pairs in a sample of this size, one exact sweep is faster than mending them.
inline constexpr int most_close_samples = 144;
//! Under a steep kernel each counts this many times. Many close pairs are a sign of clusters, whose other
//! pairs lose digits too, and such a kernel magnifies that.
inline constexpr int steep_sample_weight = 3;
constexpr index_t pair_samples(index_t dimension) {
  return (index_t{1} << 20) / (dimension < 16 ? 16 : least(dimension, 64));
}

//! A block of samples whose error is too large counts as this many close pairs, so that an eighth of the
//! `blocks` can refuse tensor cores. A few outliers cannot: their rows are mostly close pairs, which are
//! exact.
LOSSFOLD_HD constexpr int inexact_sample_weight(int blocks) { return 8 * most_close_samples / blocks + 1; }

//! Blocks that run together share their rows this many ways, if the rows would not stay in the L1 cache.
constexpr int fewest_tensor_splits(index_t dimension) { return dimension > 128 ? 8 : 1; }

//! What starting and finishing a block costs, in columns of each thread.
inline constexpr int block_overhead_columns = 32;

//! Splitting the columns aims for at most this many rounds of resident blocks, within this much workspace.
inline constexpr int most_waves = 8;
inline constexpr index_t most_partial_bytes = index_t{64} << 20;

//! Right-hand sides that are solved together.
inline constexpr int panel_sides = shared_sides<float>;

//! A round of Cholesky accepts at most this many pivots, from this many times as many proposals.
inline constexpr int round_pivots = 32;
inline constexpr int proposals_per_pivot = 4;

//! A hierarchical matrix with so short a side, or so few entries, takes exact products.
inline constexpr index_t most_exact_side = 1024;
inline constexpr index_t most_exact_entries = index_t{1} << 26;
inline constexpr index_t most_tree_points = index_t{1} << 30;

//! The most points of a tree's leaf.
inline constexpr int leaf_points = 128;

//! Boxes are interpolated if the gap between them is this share of the longest edge.
inline constexpr double least_gap = 0.9;

//! The most points of interpolation along an axis.
template <class T>
inline constexpr int most_order = sizeof(T) == 4 ? 12 : 20;

//! An order is checked on at least this many rows, with one positive vector and this many signed ones. Its
//! error has to be this many times below the tolerance, since other rows and vectors differ.
inline constexpr index_t checked_rows = 512;
inline constexpr int signed_trials = 3;
inline constexpr double error_margin = 3;

//! The margin is divided by the share of a product that is not along the positive one's, or by at least this.
inline constexpr double least_other_share = 0.05;

//! The orders that may fail to halve the error, one after another.
inline constexpr int most_stalls = 3;

//! The most rows that a GPU's block takes of a listed one.
inline constexpr int listed_rows = 256;

// The host's tile of entries, which fits the first-level cache.
inline constexpr int host_rows = 16;
inline constexpr int host_columns = 256;

//! Independent accumulators of one row on the host. Wide states are vectors by themselves.
constexpr int host_lanes(int state_bytes) { return state_bytes <= 16 ? 16 : host_columns / run_length; }

//! The host splits the columns until it has this many tasks, each of at least this many columns.
inline constexpr int host_tasks = 256;
inline constexpr int host_task_columns = 16 * host_columns;

}  // namespace lossfold::detail::tuning::pairwise
