//! The backend concept: how a group of GPU threads reduces its threads' states. Backends differ in nothing
//! else. In the members below:
//! - `State` is trivially copyable.
//! - `combine(a, b)` returns a `State`, and is associative and commutative but for rounding. The order of
//!   the combinations is the same on every run.
//!
//! A `device_executor` needs one static member:
//!
//!     template <int Threads, class State, class Combine>
//!     static __device__ State reduce(State state, const Combine& combine);
//!
//! - All `Threads` threads of a one-dimensional block call it together. `Threads` is a power of two, and at
//!   least a warp.
//! - Thread 0 gets the combination of all the threads' states. The other threads' results are undefined.
//! - It may use static shared memory, so the block must synchronize before it calls `reduce` again.
//! - It calls `__syncthreads()` at least once.
//!
//! A scope (scopes.cuh) takes only the library's two backends, whose other members are internal.
#pragma once

namespace lossfold {

namespace backend {
struct shared_memory;  //!< Warp shuffles and shared memory. It needs no CUB.
struct cub;            //!< `cub::BlockReduce`, from cub_backend.cuh.
}  // namespace backend

//! The two backends are about equally fast; this one is slightly ahead on most small inputs.
using default_backend = backend::shared_memory;

}  // namespace lossfold
