//! The CUDA runtime's handles, from the integers that Python has.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace lossfold::python {

template <class Pointer = void*>
Pointer as_pointer(std::uintptr_t address) {
  return reinterpret_cast<Pointer>(address);  // NOLINT(performance-no-int-to-ptr)
}

//! The CUDA array interface numbers the default streams as the runtime does.
inline cudaStream_t as_stream(std::uintptr_t handle) { return as_pointer<cudaStream_t>(handle); }

}  // namespace lossfold::python
