//! What the executors share.
//!
//! `open_context(executor)` gives an executor's side of one call: `check_reachable(layout)`,
//! `allocate<T>(count)` for scratch that lasts as long as the context, `check_can_wait()` and
//! `fetch(pointer)`. `code_for(context, tag)` compiles a pass for it.
#pragma once

#include <atomic>

namespace lossfold::detail {

struct executor_base {};

//! The loops that a pass must be ready for, which decides the kernels that a GPU needs.
enum class loops : unsigned char {
  flat,     //!< Its arrays are contiguous or single values.
  shaped,   //!< Any, each with its best kernel.
  scratch,  //!< Any, with one kernel: it moves too little to be worth compiling more.
};

template <class Pass, loops Loops>
struct pass_tag {};

template <class Pass>
struct row_pass_tag {};

//! Tells device memory from host memory. The first `device_executor` installs it, so that a program that
//! never uses a GPU neither links nor starts the CUDA runtime.
inline std::atomic<bool (*)(const void*)> is_device_memory{nullptr};

}  // namespace lossfold::detail
