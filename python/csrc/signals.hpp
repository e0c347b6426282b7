//! Lets Ctrl-C interrupt a long call.
#pragma once

#include <pybind11/pybind11.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>
#include <ctime>

namespace lossfold::python {

//! Runs Python's signal handlers at most four times a second, and throws what they raise. Any thread may call
//! it, as often as it likes, without the GIL; only the main thread has handlers to run.
inline void heed_signals() {
  // Another Python thread may take 5 ms to give up the GIL.
  constexpr std::int64_t milliseconds_apart = 250;
  thread_local std::int64_t due = 0;
  timespec clock{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &clock);  // Several times as fast as the steady clock.
  const std::int64_t now = clock.tv_sec * 1000 + clock.tv_nsec / 1000000;
  if (now < due) return;
  due = now + milliseconds_apart;
  if (syscall(SYS_gettid) != getpid()) return;
  const pybind11::gil_scoped_acquire locked;
  if (PyErr_CheckSignals() != 0) throw pybind11::error_already_set();
}

}  // namespace lossfold::python
