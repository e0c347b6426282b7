//! What launchers know of the sweep kernels: their tiles, and types that name them.
#pragma once

#include <lossfold/detail/device/tuning.hpp>
#include <lossfold/detail/matrices/sweeps/row_tasks.hpp>
#include <lossfold/detail/matrices/tuning.hpp>

namespace lossfold::detail {

// An executor's `find_kernel` takes these names. Any other type there is an action for `item_kernel`.

template <class Task, int Dimension>
struct in_registers;
template <class Task>
struct in_listed_blocks;
template <class Task>
struct in_chunks;
template <class Task, class Distances>
struct on_tensor_cores;
template <class Task>
struct joining_splits;
template <class Matrix>
struct surveying;
template <class Points>
struct packing;
template <class Matrix>
struct sampling;

template <class Action>
struct in_teams;

template <class Name>
struct kernel_name {};

template <class Matrix>
using wide_product_task = product_task<Matrix, tuning::pairwise::shared_sides<float>, float>;

template <class Task>
inline constexpr bool is_product = false;
template <class Matrix, int Width>
inline constexpr bool is_product<product_task<Matrix, Width>> = true;

template <class Task>
inline constexpr bool is_wide_product = false;
template <class Matrix>
inline constexpr bool is_wide_product<wide_product_task<Matrix>> = true;

//! What a thread keeps of a row beside its point, for choosing a tile.
template <class Task>
inline constexpr int row_bytes =
    sizeof(typename Task::state) + (stl::is_empty_v<row_items_t<Task>> ? 0 : sizeof(row_items_t<Task>));

template <class Task, int Dimension>
inline constexpr auto register_tile_of =
    (is_wide_product<Task> && Dimension > 0)
        ? tuning::pairwise::wide_register_tile(Dimension)
        : tuning::pairwise::register_tile(sizeof(typename Task::number), row_bytes<Task>, Dimension);

//! In the chunked kernel the block is a square of threads. Its side is also the number of coordinates in a
//! chunk.
inline constexpr int chunk_lane_bits = 4;
inline constexpr int chunk_side = 1 << chunk_lane_bits;
static_assert(chunk_side * chunk_side == tuning::block_threads);

template <class Task>
inline constexpr auto chunked_tile_of =
    is_wide_product<Task> ? tuning::pairwise::wide_chunked_tile
                          : tuning::pairwise::chunked_tile(sizeof(typename Task::number), row_bytes<Task>);

}  // namespace lossfold::detail
