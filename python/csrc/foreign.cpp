#include "foreign.hpp"

#include <pybind11/stl.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <lossfold/detail/device/workspace.hpp>

#include "dlpack.hpp"
#include "streams.hpp"

namespace lossfold::python {
namespace {

namespace py = pybind11;
using detail::check;

//! The capsule's pointer, or null unless it is a capsule with that name.
void* pointer_in(py::handle capsule, const char* name) {
  return PyCapsule_IsValid(capsule.ptr(), name) != 0 ? PyCapsule_GetPointer(capsule.ptr(), name) : nullptr;
}

const dlpack_array& array_in(py::handle capsule) {
  if (void* const before_version_1 = pointer_in(capsule, "dltensor"))
    return *static_cast<const dlpack_array*>(before_version_1);
  const auto* versioned = static_cast<const dlpack_versioned*>(pointer_in(capsule, "dltensor_versioned"));
  if (versioned == nullptr) {
    throw py::buffer_error("lossfold: an array's __dlpack__ gave " + std::string(py::repr(capsule)) +
                           ", not an unused DLPack capsule");
  }
  if (versioned->major != 1) {
    throw py::buffer_error("lossfold reads DLPack's major version 1, but an array has version " +
                           std::to_string(versioned->major) + "; convert it to another library's array");
  }
  return versioned->array;
}

py::tuple read_dlpack(py::handle capsule) {
  const dlpack_array& array = array_in(capsule);
  if (array.type_lanes != 1) {
    throw py::buffer_error("lossfold: an array's elements are vectors of " +
                           std::to_string(array.type_lanes) + " lanes; give it an axis for them");
  }
  const auto listed = [&](const index_t* items) {
    return std::vector(items, items + (items == nullptr ? 0 : array.rank));
  };
  return py::make_tuple(array.address(), listed(array.shape), listed(array.strides), array.type_code,
                        array.type_bits);
}

int device_of(std::uintptr_t address) {
  if (address == 0) return detail::current_device();
  const detail::memory_place memory = detail::locate(as_pointer(address));
  return memory.device >= 0 ? memory.device : detail::current_device();
}

void order_streams(int device, std::uintptr_t first, std::uintptr_t then) {
  if (first == then) return;
  const detail::device_scope current(device, as_stream(first));
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "making an event");
  const std::unique_ptr<CUevent_st, decltype(&cudaEventDestroy)> owner(event, cudaEventDestroy);
  check(cudaEventRecord(event, as_stream(first)), "ordering two streams");
  check(cudaStreamWaitEvent(as_stream(then), event), "ordering two streams");
}

void synchronize(int device, std::uintptr_t stream) {
  const detail::device_scope current(device, as_stream(stream));
  check(cudaStreamSynchronize(as_stream(stream)), "waiting for a stream");
}

struct device_memory {
  detail::device_block block;

  device_memory(int device, index_t bytes) {
    const detail::device_scope current(device);
    block = detail::allocate_block(bytes);
  }
};

}  // namespace

void bind_foreign(py::module_& module) {
  module.def("read_dlpack", read_dlpack);
  module.def("device_of", device_of);
  module.def("order_streams", order_streams);
  module.def("synchronize", synchronize, py::call_guard<py::gil_scoped_release>());
  py::class_<device_memory>(module, "DeviceMemory")
      .def(py::init<int, index_t>())
      .def("data_ptr",
           [](const device_memory& memory) { return reinterpret_cast<std::uintptr_t>(memory.block.get()); });
}

}  // namespace lossfold::python
