//! The parts of DLPack's binary interface that the package reads.
#pragma once

#include <cstdint>

#include <lossfold/config.hpp>

namespace lossfold::python {

struct dlpack_array {
  char* data;
  std::int32_t device_type;
  std::int32_t device;
  std::int32_t rank;
  std::uint8_t type_code;
  std::uint8_t type_bits;
  std::uint16_t type_lanes;
  const index_t* shape;
  const index_t* strides;
  std::uint64_t byte_offset;

  [[nodiscard]] std::uintptr_t address() const {
    return reinterpret_cast<std::uintptr_t>(data) + byte_offset;
  }
};

//! Another major version may change all that follows `major`.
struct dlpack_versioned {
  std::uint32_t major;
  std::uint32_t minor;
  const void* unused[2];
  std::uint64_t flags;
  dlpack_array array;
};

//! What a type's `__dlpack_c_exchange_api__` points to, in version 1.
struct dlpack_exchange {
  std::uint32_t version[2];
  const void* unused[4];
  int (*describe)(void* object, dlpack_array* found);  //!< On failure it sets Python's error.
};

}  // namespace lossfold::python
