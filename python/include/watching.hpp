//! How the extension module gets a say between the tasks of a library of CPU kernels.
#pragma once

#include <lossfold/detail/host/parallel.hpp>

extern "C" __attribute__((visibility("default"), used)) inline void lossfold_watch_tasks(
    lossfold::detail::task_watcher watcher) {
  lossfold::detail::watcher_of_tasks = watcher;
}
