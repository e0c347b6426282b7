//! Binds the operations on kernel matrices, and their options and results, to Python.
#pragma once

#include <pybind11/pybind11.h>

namespace lossfold::python {

void bind_matrices(pybind11::module_& module);

}  // namespace lossfold::python
