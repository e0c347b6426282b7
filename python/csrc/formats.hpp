//! The element types that arrays from Python may hold.
#pragma once

#include <string>

#include "../include/any_element.hpp"

namespace lossfold::python {

struct element_format {
  unsigned char code;
  index_t bytes;
};

//! By NumPy's name for it. Throws if there is none.
element_format format_named(const std::string& name);

extern const block_converters all_formats;

}  // namespace lossfold::python
