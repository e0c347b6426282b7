//! The host executor's context and compiled passes, as call/executor.hpp requires them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <vector>

#include <lossfold/detail/call/executor.hpp>
#include <lossfold/detail/core/partials.hpp>
#include <lossfold/detail/plan/layout.hpp>

namespace lossfold::detail {

class host_context {
 public:
  explicit host_context(int thread_limit) : thread_limit_(thread_limit) {}

  static void check_reachable(const layout& array) {
    if (is_known_device_memory(array.data)) {
      reject(array.name, " is in GPU memory, which a host_executor cannot reach; use a device_executor");
    }
  }

  static bool can_wait() { return true; }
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

//! A pass, compiled for the CPU. `Data` is its feature's `pass_data`.
template <class Data>
struct host_pass_code {
  void (*run)(host_context&, const host_pass_code&, const Data&);
};

//! Never run. Compiling it makes a device-only functor an error.
template <class T, class Loss, int... Is>
void require_host_callable([[maybe_unused]] const Loss& loss, indices<Is...> /*operands*/) {
  constexpr bool is_for_device = is_device_lambda<typename as_written<Loss>::type>;
  static_assert(!is_for_device,
                "lossfold: a host_executor cannot call a __device__ lambda; make it __host__ __device__");
  if constexpr (!is_for_device)
    static_cast<void>(as_written<Loss>::in(loss)(written_argument<Loss, T, Is>{}...));
}

//! Gives type-erased `data` the types of `Pass` again.
template <class Pass, class Data>
Pass host_pass(const Data& data) {
  const Pass pass{*static_cast<const typename Pass::functor_type*>(data.functor),
                  {*static_cast<const typename Pass::reducer_type*>(data.reducer), data.ports.data()}};
  if (false) {  // NOLINT(readability-simplify-boolean-expr)
    require_host_callable<typename Pass::compute_type>(innermost(pass.f), typename Pass::loss_indices{});
  }
  return pass;
}

//! Combines the total of each task, in order, and writes the answers.
template <class Sink>
void finish_task_totals(const Sink& sink, const std::vector<typename Sink::state>& totals) {
  sink.finish_totals(
      gather(sink, totals.data(), index_t{0}, index_t{1}, static_cast<index_t>(totals.size())));
}

//! The code that runs `Loop{pass, data}(thread_limit)`.
template <class Loop, class Pass, class Data>
inline constexpr host_pass_code<Data> host_code_of{
    [](host_context& context, const host_pass_code<Data>& /*code*/, const Data& data) {
      run_on_host_only([&] { Loop{host_pass<Pass>(data), data}(context.thread_limit()); });
    }};

}  // namespace lossfold::detail
