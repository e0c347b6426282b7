//! The executor concept: where a call runs. `host_executor` and `device_executor` model it.
//!
//! An executor derives from `executor_base`, and has:
//! - `on_device`: a constant, true if the functor runs on a GPU.
//! - `backend_type`: the block reduction that its kernels use, or void.
//! - `open_context(executor)`, a free function: returns the context, which lives for one call.
//! - `for_each_item(executor, count, cost, action)`, a free function: calls `action(i)` for every `i` below
//!   `count`, in any order. `cost` is about how many numbers each call reads, and at least 1.
//!
//! Its context has:
//! - `check_reachable(layout)`: throws if the array is in memory that the executor cannot address.
//! - `allocate<T>(count)`: uninitialized scratch, valid while the context lives.
//! - `can_wait()`: whether `fetch` is possible, which it is not during a graph capture. `check_can_wait()`
//!   throws if not.
//! - `fetch(pointer)`: synchronizes with the work so far, and returns the value at `pointer`.
//! - `code_for(context, tag)`, a free function for each feature's tag: compiles the pass that the tag names,
//!   and returns a pointer to `code` that lives for ever. `code.run(context, code, data)` runs the pass on
//!   that feature's `pass_data`. On a GPU it only enqueues the work.
#pragma once

namespace lossfold::detail {

struct executor_base {};

}  // namespace lossfold::detail
