//! The host executor's threads: OpenMP's if the program is built with OpenMP, and otherwise only the caller.
#pragma once

#include <algorithm>
#include <atomic>
#include <exception>

#if defined(_OPENMP)
#include <omp.h>
#if __has_include(<unistd.h>)
#include <unistd.h>
#endif
#endif

#include <lossfold/config.hpp>

namespace lossfold::detail {

//! The elements that make it worth waking one more thread.
inline constexpr index_t work_per_thread = index_t{1} << 15;

//! False in a child process that was forked after the first call. There GCC's OpenMP would wait for ever for
//! threads that only the parent has.
inline bool may_start_threads() {
#if defined(_OPENMP) && __has_include(<unistd.h>)
  static std::atomic<pid_t> first_caller{0};
  const pid_t caller = getpid();
  pid_t earlier = 0;
  return first_caller.compare_exchange_strong(earlier, caller) || earlier == caller;
#else
  return true;
#endif
}

//! Lets a program interrupt a long call, as Python does at Ctrl-C. If a watcher is set, every thread calls it
//! before each task, and it throws to stop the call. If `is_idle`, the thread has no task left, and the
//! watcher should sleep briefly.
using task_watcher = void (*)(bool is_idle);
LOSSFOLD_LOCAL inline std::atomic<task_watcher> watcher_of_tasks{nullptr};

//! Calls the body that its first argument points to.
using task_runner = void (*)(const void* body, index_t task);

//! `parallel_for` without the body's type, so that a file compiles it once. Each file has its own, since only
//! some of a program's files may be built with OpenMP.
LOSSFOLD_OUT_OF_LINE static inline void run_tasks([[maybe_unused]] int thread_limit, index_t tasks,
                                                  [[maybe_unused]] index_t work, task_runner runner,
                                                  const void* body) {
  const task_watcher watch = watcher_of_tasks.load(std::memory_order_relaxed);
  const auto run = [&](index_t task) {
    if (watch != nullptr) watch(false);
    runner(body, task);
  };
#if defined(_OPENMP)
  const index_t limit = thread_limit == 0 ? omp_get_max_threads() : thread_limit;
  const int threads = static_cast<int>(std::min({limit, tasks, work / work_per_thread}));
  if (threads > 1 && may_start_threads()) {
    std::exception_ptr failure;
    std::atomic<bool> failed{false};
    const auto unless_failed = [&](const auto& step) {
      try {
        if (!failed.load(std::memory_order_relaxed)) step();
      } catch (...) {
        if (!failed.exchange(true)) failure = std::current_exception();
      }
    };
    constexpr double long_seconds = 0.1;
    const double start = watch != nullptr ? omp_get_wtime() : 0;
    std::atomic<int> finished{0};
#pragma omp parallel num_threads(threads)
    {
#pragma omp for schedule(guided) nowait
      for (index_t task = 0; task < tasks; ++task) unless_failed([&] { run(task); });
      if (watch != nullptr) {
        ++finished;
        // In a long call, the calling thread keeps polling while the others finish. It may be the only one
        // that can see an interrupt.
        const bool keeps_watch = omp_get_thread_num() == 0 && omp_get_wtime() - start > long_seconds;
        while (keeps_watch && !failed && finished < omp_get_num_threads())
          unless_failed([&] { watch(true); });
      }
    }
    if (failure) std::rethrow_exception(failure);
    return;
  }
#endif
  for (index_t task = 0; task < tasks; ++task) run(task);
}

//! Calls `body(task)` for each task, in any order. `work` is the number of elements in all tasks, and a
//! `thread_limit` of 0 leaves the limit to OpenMP. After an exception no further task starts, and the
//! exception is rethrown.
template <class Body>
void parallel_for(int thread_limit, index_t tasks, index_t work, const Body& body) {
  run_tasks(
      thread_limit, tasks, work,
      [](const void* erased, index_t task) { (*static_cast<const Body*>(erased))(task); }, &body);
}

}  // namespace lossfold::detail
