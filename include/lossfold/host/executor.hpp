//! The executor that runs calls on the CPU.
#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <vector>

#include <lossfold/detail/call/dispatch.hpp>
#include <lossfold/host/loops.hpp>

namespace lossfold {
namespace detail {

//! Tells device memory from host memory. The first `device_executor` installs it, so that a program that
//! never uses a GPU neither links nor starts the CUDA runtime.
inline std::atomic<bool (*)(const void*)> is_device_memory{nullptr};

//! Never called: compiling it makes a device-only functor an error.
template <class T, class Loss, int... Is>
void require_host_callable([[maybe_unused]] const Loss& loss, indices<Is...> /*operands*/) {
  static_assert(!is_device_lambda<Loss>,
                "lossfold: a host_executor cannot call a __device__ lambda; make it __host__ __device__");
  if constexpr (!is_device_lambda<Loss>) static_cast<void>(loss(repeat<T, Is>{}...));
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

  template <bool Flat, class Pass>
  void run(const Pass& pass, const loop_nest& nest) const {
    if (false) {  // NOLINT(readability-simplify-boolean-expr)
      require_host_callable<typename Pass::compute_type>(innermost(pass.step.f),
                                                         typename Pass::step_type::loss_indices{});
    }
    host_run<Pass>{pass, nest}(thread_limit_);
  }

  template <class T>
  static T fetch(const T* result) {
    return *result;
  }

 private:
  int thread_limit_;
  std::vector<std::shared_ptr<void>> blocks_;
};

}  // namespace detail

//! Runs calls on the CPU; they have finished when they return. It uses OpenMP's threads if the program is
//! built with OpenMP, so a functor must be safe to call from several at once. Results have the same bits for
//! any number of threads. It has no state to share, so any number of threads may use one at once.
class host_executor : public detail::executor_base {
 public:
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

}  // namespace lossfold
