//! `sum`, `mean` and `reduce` inside your own kernel, over what the threads of a warp or a block hold. It
//! includes no kernel and no executor, and compiles under NVRTC.
//!
//! A scope takes the place of the executor in the calls of reduce.hpp, and they mean the same:
//!
//!     __shared__ lossfold::block_scope<256>::storage storage;
//!     const lossfold::block_scope<256> block{storage};
//!     const float loss = lossfold::sum(block, lossfold::rows(f), lossfold::with_grad(logits, slopes),
//!     label);
//!
//! - All the scope's threads make the call together, and all get the same result, bit for bit.
//! - An operand is an array of each thread's own (built in, or `lossfold::values`), memory that they share as
//!   `view(pointer, size)`, or a number. All threads pass the same views, sizes and counts, and beside arrays
//!   the same numbers. In a call with no array, each thread's numbers are one element.
//! - The threads' arrays are `blocked` and full, unless the scope is inside `blocked` or `striped`.
//! - Calls on one storage may follow each other with no barrier. Synchronize the block before its memory is
//!   put to another use.
//! - A wrong count, size or shape of block prints its cause, and ends the kernel with an error.
#pragma once

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

#include <lossfold/adaptors.hpp>
#include <lossfold/detail/scopes/call.cuh>
#include <lossfold/kernel_operands.hpp>

namespace lossfold {

//! A whole block of `X` by `Y` by `Z` threads, which are a multiple of 32. Their ranks are in CUDA's order,
//! in which `threadIdx.x` varies fastest.
//!
//! A scope only refers to its storage, so it is free to make and to copy. Its members are:
//! - `storage`: a type like CUB's `TempStorage`, of which the block declares one `__shared__` object.
//! - `threads`: their number.
template <int X, class Backend = default_backend, int Y = 1, int Z = 1>
using block_scope = detail::scope<detail::block_group<Backend, X, Y, Z>>;

//! A warp, or each aligned part of one that has `Lanes` threads, a power of two. Other warps and parts may
//! diverge from it. Its `storage` is empty, and may be left out.
template <int Lanes = 32, class Backend = default_backend>
using warp_scope = detail::scope<detail::warp_group<Backend, Lanes>>;

//! The same threads, of which the one of rank `r` holds the `N` elements from `r * N` on. Only the first
//! `count` elements exist. Past them no item is used, and the gradients in the threads' arrays are zero.
template <class Group>
LOSSFOLD_DEVICE auto blocked(const detail::scope<Group>& scope, index_t count) {
  return detail::scope<Group, detail::arrangement<detail::blocked_width, true>>(scope, {count});
}

//! The same threads, in which item `i` of rank `r` is element `i * threads + r`. With a `Width`, that holds
//! for packets of so many neighbours, as after loads of `float4`.
template <int Width = 1, class Group>
LOSSFOLD_DEVICE auto striped(const detail::scope<Group>& scope) {
  static_assert(Width > 0, "lossfold: striped's width must be positive");
  return detail::scope<Group, detail::arrangement<Width, false>>(scope, {});
}

//! The same, with a `count` as for `blocked`.
template <int Width = 1, class Group>
LOSSFOLD_DEVICE auto striped(const detail::scope<Group>& scope, index_t count) {
  static_assert(Width > 0, "lossfold: striped's width must be positive");
  return detail::scope<Group, detail::arrangement<Width, true>>(scope, {count});
}

//! Returns the sum of `f` over the elements. For `rows(f)` they are one row, and it returns that row's loss.
template <class Group, class Arrangement, class F, class... Operands>
LOSSFOLD_DEVICE auto sum(const detail::scope<Group, Arrangement>& scope, const F& f, Operands&&... operands) {
  return run_in_scope(scope, reducer::sum{}, f, operands...);
}

//! Returns `sum` divided by the number of elements, or by the total weight that the adaptors kept.
template <class Group, class Arrangement, class F, class... Operands>
LOSSFOLD_DEVICE auto mean(const detail::scope<Group, Arrangement>& scope, const F& f,
                          Operands&&... operands) {
  return run_in_scope(scope, detail::as_mean{}, f, operands...);
}

//! Returns all the results of `f`, combined by `reducer` (see reducers.hpp).
template <class Group, class Arrangement, class Reducer, class F, class... Operands>
LOSSFOLD_DEVICE auto reduce(const detail::scope<Group, Arrangement>& scope, const Reducer& reducer,
                            const F& f, Operands&&... operands) {
  return run_in_scope(scope, reducer, f, operands...);
}

}  // namespace lossfold

LOSSFOLD_END_HEADER
