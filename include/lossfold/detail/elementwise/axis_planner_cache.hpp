//! Keeps the axis planner's latest plans, since its search takes longer than a launch.
#pragma once

#include <cstddef>
#include <mutex>
#include <vector>

#include <lossfold/detail/elementwise/axis_planner.hpp>

namespace lossfold::detail {

//! A plan is found by all that its planner was given, so it is never stale, and suits any context.
class axis_planner_cache {
 public:
  static constexpr std::size_t capacity = 64;

  //! The same as `planner.best()`. Threads may share a cache.
  LOSSFOLD_OUT_OF_LINE axis_plan best(const axis_planner& planner) {
    std::vector<index_t> key = planner.key();
    {
      const std::scoped_lock lock(mutex_);
      for (const entry& known : entries_) {
        if (known.key == key) return known.plan;
      }
    }
    const axis_plan plan = planner.best();
    const std::scoped_lock lock(mutex_);
    entry& oldest = entries_[searches_++ % capacity];
    oldest.key.swap(key);
    oldest.plan = plan;
    return plan;
  }

 private:
  struct entry {
    std::vector<index_t> key;
    axis_plan plan;
  };

  std::mutex mutex_;
  entry entries_[capacity];
  std::size_t searches_ = 0;
};

}  // namespace lossfold::detail
