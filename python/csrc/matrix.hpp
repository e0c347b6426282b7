//! Calls on kernel matrices.
#pragma once

#include <pybind11/pybind11.h>

namespace lossfold::python {

void bind_matrices(pybind11::module_& module);

}  // namespace lossfold::python
