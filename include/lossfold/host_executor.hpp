//! The executor that runs calls on the CPU.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <vector>

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

#include <lossfold/detail/call/executor.hpp>
#include <lossfold/detail/elementwise/host.hpp>
#include <lossfold/detail/linear/host.hpp>
#include <lossfold/detail/plan/pass_data.hpp>
#include <lossfold/detail/rows/host.hpp>
#include <lossfold/detail/segments/host.hpp>

namespace lossfold {
namespace detail {

//! Never called: compiling it makes a device-only functor an error.
template <class T, class Loss, int... Is>
void require_host_callable([[maybe_unused]] const Loss& loss, indices<Is...> /*operands*/) {
  constexpr bool is_for_device = is_device_lambda<typename as_written<Loss>::type>;
  static_assert(!is_for_device,
                "lossfold: a host_executor cannot call a __device__ lambda; make it __host__ __device__");
  if constexpr (!is_for_device)
    static_cast<void>(as_written<Loss>::in(loss)(written_argument<Loss, T, Is>{}...));
}

class host_context {
 public:
  explicit host_context(int thread_limit) : thread_limit_(thread_limit) {}

  static void check_reachable(const layout& array) {
    const auto probe = is_device_memory.load(std::memory_order_relaxed);
    if (probe != nullptr && probe(array.data)) {
      reject(array.name, " is in GPU memory, which a host_executor cannot reach; use a device_executor");
    }
  }

  static void check_can_wait() {}

  template <class T>
  T* allocate(index_t count) {
    const std::shared_ptr<T[]> block(new T[static_cast<std::size_t>(count)]);
    blocks_.emplace_back(block);
    return block.get();
  }

  [[nodiscard]] int thread_limit() const { return thread_limit_; }

  template <class T>
  static T fetch(const T* result) {
    return *result;
  }

  template <class T>
  static void fetch(const T* results, index_t count, T* copies) {
    std::copy_n(results, count, copies);
  }

 private:
  int thread_limit_;
  std::vector<std::shared_ptr<void>> blocks_;
};

//! A pass, compiled for the CPU.
struct pass_loops {
  void (*run)(host_context&, const pass_loops&, const pass_data&);
};

//! The pass that plain data describes.
template <class Pass, class Data>
Pass host_pass(const Data& data) {
  const Pass pass{*static_cast<const typename Pass::functor_type*>(data.functor),
                  {*static_cast<const typename Pass::reducer_type*>(data.reducer), data.ports.data()}};
  if (false) {  // NOLINT(readability-simplify-boolean-expr)
    require_host_callable<typename Pass::compute_type>(innermost(pass.f), typename Pass::loss_indices{});
  }
  return pass;
}

template <class Pass>
void run_on_host(host_context& context, const pass_loops& /*code*/, const pass_data& data) {
  run_on_host_only([&] { host_run<Pass>{host_pass<Pass>(data), data.nest}(context.thread_limit()); });
}

template <class Pass, loops Loops>
const pass_loops* code_for(const host_context& /*context*/, pass_tag<Pass, Loops> /*pass*/) {
  static constexpr pass_loops code{run_on_host<Pass>};
  return &code;
}

//! A pass over rows, compiled for the CPU.
struct row_loops {
  void (*run)(host_context&, const row_loops&, const row_pass_data&);
};

template <class Pass>
const row_loops* code_for(const host_context& /*context*/, row_pass_tag<Pass> /*pass*/) {
  static constexpr row_loops code{
      [](host_context& context, const row_loops& /*code*/, const row_pass_data& data) {
        run_on_host_only([&] { run_rows_on_host<Pass>(data, context.thread_limit()); });
      }};
  return &code;
}

//! A pass along one axis, compiled for the CPU.
template <class Extra>
struct line_loops {
  void (*run)(host_context&, const line_loops&, const line_pass_data<Extra>&);
};

template <class Run, class Extra>
inline constexpr line_loops<Extra> line_loops_of{
    [](host_context& context, const line_loops<Extra>& /*code*/, const line_pass_data<Extra>& data) {
      run_on_host_only([&] { Run{host_pass<typename Run::pass_type>(data), data}(context.thread_limit()); });
    }};

template <class Pass, int Position, class Argument>
const auto* code_for(const host_context& /*context*/, predictor_pass<Pass, Position, Argument> /*pass*/) {
  return &line_loops_of<predictor_run<predictor_pass<Pass, Position, Argument>>, predictor_arrays>;
}

template <class Pass, class Signature, bool OutputIsSegmented>
const auto* code_for(const host_context& /*context*/,
                     segment_pass<Pass, Signature, OutputIsSegmented> /*pass*/) {
  return &line_loops_of<segment_run<segment_pass<Pass, Signature, OutputIsSegmented>>, segment_offsets>;
}

}  // namespace detail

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
