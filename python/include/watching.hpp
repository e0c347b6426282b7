//! Exports the hook that a library of CPU kernels calls between its tasks. The extension module checks for
//! Ctrl-C there.
#pragma once

#include <lossfold/detail/host/parallel.hpp>

extern "C" __attribute__((visibility("default"), used)) inline void lossfold_watch_tasks(
    lossfold::detail::task_watcher watcher) {
  lossfold::detail::watcher_of_tasks = watcher;
}
