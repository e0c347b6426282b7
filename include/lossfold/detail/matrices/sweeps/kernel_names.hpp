//! What host code knows of the sweeps' GPU kernels without compiling them: their tiles, and their tag types.
#pragma once

#include <lossfold/detail/device/tuning.hpp>
#include <lossfold/detail/matrices/sweeps/row_tasks.hpp>
#include <lossfold/detail/matrices/tuning.hpp>

namespace lossfold::detail {

// An executor's `find_kernel` takes one of these tags, and kernels.cuh maps it to the GPU kernel. Any other
// type names the `item_kernel` of that action. Python passes the tag's spelling to NVRTC.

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

//! A product in float with many right-hand sides, which has tiles and accumulators of its own.
template <class Matrix>
using wide_product_task = product_task<Matrix, tuning::matrices::shared_sides<float>, float>;

template <class Task>
inline constexpr bool is_product = false;
template <class Matrix, int Width>
inline constexpr bool is_product<product_task<Matrix, Width>> = true;

template <class Task>
inline constexpr bool is_wide_product = false;
template <class Matrix>
inline constexpr bool is_wide_product<wide_product_task<Matrix>> = true;

//! The bytes that a thread keeps in registers for each row, apart from its point.
template <class Task>
inline constexpr int row_bytes =
    sizeof(typename Task::state) + (stl::is_empty_v<row_items_t<Task>> ? 0 : sizeof(row_items_t<Task>));

template <class Task, int Dimension>
inline constexpr auto register_tile_of =
    (is_wide_product<Task> && Dimension > 0)
        ? tuning::matrices::wide_register_tile(Dimension)
        : tuning::matrices::register_tile(sizeof(typename Task::number), row_bytes<Task>, Dimension);

//! A block of `chunked_kernel` is `chunk_size` by `chunk_size` threads, and a chunk has as many coordinates.
inline constexpr int chunk_lane_bits = 4;
inline constexpr int chunk_size = 1 << chunk_lane_bits;
static_assert(chunk_size * chunk_size == tuning::block_threads);

template <class Task>
inline constexpr auto chunked_tile_of =
    is_wide_product<Task> ? tuning::matrices::wide_chunked_tile
                          : tuning::matrices::chunked_tile(sizeof(typename Task::number), row_bytes<Task>);

}  // namespace lossfold::detail
