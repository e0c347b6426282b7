//! The element types that arrays from Python may hold.
#pragma once

#include <string>

#include "../include/any_element.hpp"

namespace lossfold::python {

struct element_format {
  unsigned char code;
  index_t bytes;
};

//! The format of the element type that NumPy calls `name`. Throws if there is none.
element_format format_named(const std::string& name);

//! What every library of CPU kernels calls to convert blocks of any format.
extern const block_converters all_formats;

}  // namespace lossfold::python
