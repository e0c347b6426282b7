//! What kernel matrices need of a `device_executor`: their GPU kernels, compiled by nvcc, and lasting memory.
#pragma once

#include <memory>

#include <lossfold/detail/launch.cuh>
#include <lossfold/detail/matrices/sweeps/kernels.cuh>
#include <lossfold/detail/matrices/sweeps/launch.hpp>

namespace lossfold::detail {

template <class Backend, class Name>
LOSSFOLD_LOCAL const device_kernel& find_kernel(const device_executor<Backend>& /*executor*/,
                                                kernel_name<Name> /*name*/) {
  static const device_kernel kernel(named_kernel<Name>);
  return kernel;
}

template <class Backend>
LOSSFOLD_LOCAL std::shared_ptr<void> allocate_lasting(const device_executor<Backend>& executor,
                                                      index_t bytes) {
  const device_scope current(executor.device(), executor.stream());
  return allocate_block(bytes);
}

}  // namespace lossfold::detail
