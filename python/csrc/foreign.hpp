//! Python bindings of the CUDA runtime and DLPack, for the arrays of libraries other than PyTorch.
#pragma once

#include <pybind11/pybind11.h>

namespace lossfold::python {

void bind_foreign(pybind11::module_& module);

}  // namespace lossfold::python
