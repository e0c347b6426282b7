//! `host_executor`, which runs calls on the CPU. detail/call/executor.hpp describes what an executor is.
#pragma once

#include <algorithm>

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

#include <lossfold/detail/elementwise/host.hpp>
#include <lossfold/detail/linear/host.hpp>
#include <lossfold/detail/rows/host.hpp>
#include <lossfold/detail/segments/host.hpp>

namespace lossfold {

//! Runs calls on the CPU. Every call has finished when it returns.
//!
//! In a program that is built with OpenMP a call uses several threads, so the functor must be safe to call
//! concurrently. Results have the same bits for any number of threads. The executor has no mutable state, so
//! threads may share one.
class host_executor : public detail::executor_base {
 public:
  using backend_type = void;
  static constexpr bool on_device = false;

  //! Leaves the number of threads to OpenMP.
  host_executor() = default;

  //! Uses at most `threads` threads for a call. Throws `std::invalid_argument` if that is less than 1.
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

//! See detail/call/executor.hpp.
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
