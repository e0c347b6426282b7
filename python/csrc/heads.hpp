//! Binds the driver of heads to Python, which supplies its matrix products and its loss.
#pragma once

#include <pybind11/pybind11.h>

namespace lossfold::python {

void bind_heads(pybind11::module_& module);

}  // namespace lossfold::python
