//! The executor that runs calls on the CPU.
#pragma once

#include <algorithm>

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

#include <lossfold/detail/call/executor.hpp>
#include <lossfold/detail/elementwise/host.hpp>
#include <lossfold/detail/linear/host.hpp>
#include <lossfold/detail/rows/host.hpp>
#include <lossfold/detail/segments/host.hpp>

namespace lossfold {

//! Runs calls on the CPU; they have finished when they return. It uses OpenMP's threads if the program is
//! built with OpenMP, so a functor must be safe to call from several at once. Results have the same bits for
//! any number of threads. It has no state to share, so any number of threads may use one at once.
class host_executor : public detail::executor_base {
 public:
  using backend_type = void;
  static constexpr bool on_device = false;

  host_executor() = default;

  //! `threads` is the most threads that a call may use.
  explicit host_executor(int threads) : threads_(threads) {
    if (threads < 1) detail::reject("a host_executor needs at least 1 thread, not ", threads);
  }

  //! The limit on threads, or 0 if there is none.
  [[nodiscard]] int threads() const { return threads_; }

 private:
  friend detail::host_context open_context(const host_executor& executor) {
    return detail::host_context(executor.threads_);
  }

  int threads_ = 0;
};

namespace detail {

//! Calls `action(i)` for every `i` below `count`, in any order. Each call reads about `cost` numbers, which
//! is at least 1.
template <class Action>
void for_each_item(const host_executor& executor, index_t count, index_t cost, const Action& action) {
  const index_t items = std::clamp<index_t>(work_per_thread / cost, 1, 1024);
  parallel_for(executor.threads(), ceil_div(count, items), saturated_product(count, cost), [&](index_t task) {
    run_on_host_only([&] {
      for (index_t i = task * items; i < std::min(count, (task + 1) * items); ++i) action(i);
    });
  });
}

}  // namespace detail
}  // namespace lossfold

LOSSFOLD_END_HEADER
