//! What the executors share.
//!
//! `open_context(executor)` gives an executor's side of one call: `check_reachable(layout)`,
//! `allocate<T>(count)` for scratch that lasts as long as the context, `check_can_wait()` and
//! `fetch(pointer)`. `code_for(context, pass_tag)` compiles a pass for it.
#pragma once

#include <atomic>

namespace lossfold::detail {

struct executor_base {};

//! Names a pass. `Flat` says that its arrays are contiguous or single values.
template <class Pass, bool Flat>
struct pass_tag {};

//! Tells device memory from host memory. The first `device_executor` installs it, so that a program that
//! never uses a GPU neither links nor starts the CUDA runtime.
inline std::atomic<bool (*)(const void*)> is_device_memory{nullptr};

}  // namespace lossfold::detail
