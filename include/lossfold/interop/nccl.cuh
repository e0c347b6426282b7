//! Combines sums and means across GPUs. Include this header and link NCCL; the rest of the library needs
//! neither.
#pragma once

#include <nccl.h>

#include <stdexcept>
#include <string>

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

#include <lossfold/detail/call/operand.hpp>
#include <lossfold/device_executor.cuh>
#include <lossfold/reducers.hpp>

namespace lossfold {

//! A call into NCCL failed.
class nccl_error : public std::runtime_error {
 public:
  explicit nccl_error(ncclResult_t code)
      : std::runtime_error(std::string("lossfold: NCCL failed: ") + ncclGetErrorString(code)), code_(code) {}

  [[nodiscard]] ncclResult_t code() const noexcept { return code_; }

 private:
  ncclResult_t code_;
};

namespace detail {

inline void check(ncclResult_t status) {
  if (status != ncclSuccess) throw nccl_error(status);
}

//! Polls a non-blocking communicator until its last call is enqueued. Until then NCCL allows no other call
//! on the communicator, and no other work on its stream.
inline void await(ncclResult_t status, ncclComm_t communicator) {
  while (status == ncclInProgress) check(ncclCommGetAsyncError(communicator, &status));
  check(status);
}

}  // namespace detail

//! Replaces each of the contiguous `partials`, on the executor's stream, by its sum over the communicator's
//! ranks. It is a collective: a thread that drives several GPUs calls it between `ncclGroupStart` and
//! `ncclGroupEnd`. NCCL chooses the order of the additions. With a non-blocking communicator the call
//! returns once the work is enqueued.
template <class Backend, class Partials>
void all_reduce(const device_executor<Backend>& executor, Partials&& partials, ncclComm_t communicator) {
  const auto array = detail::as_output(partials);
  static_assert(std::is_same_v<decltype(array), const flat_view<partial>>,
                "lossfold: all_reduce takes contiguous partials, such as lossfold::view(partial_pointer, 1)");
  static_assert(sizeof(partial) == 2 * sizeof(double));

  const detail::layout described = detail::layout_of(array, {"the array of partials"});
  detail::check_layout(described);
  if (communicator == nullptr) detail::reject("the NCCL communicator is null");
  detail::await(ncclInProgress, communicator);
  int device = 0;
  detail::check(ncclCommCuDevice(communicator, &device));
  if (device != executor.device()) {
    detail::reject("the communicator is on GPU ", device, ", but the executor runs on GPU ",
                   executor.device());
  }
  const auto context = open_context(executor);
  if (described.has_elements()) context.check_reachable(described);
  detail::await(ncclAllReduce(array.data, array.data, 2 * static_cast<std::size_t>(array.size), ncclDouble,
                              ncclSum, communicator, executor.stream()),
                communicator);
}

}  // namespace lossfold

LOSSFOLD_END_HEADER
