//! What other libraries' arrays need of the CUDA runtime and of DLPack.
#pragma once

#include <pybind11/pybind11.h>

namespace lossfold::python {

void bind_foreign(pybind11::module_& module);

}  // namespace lossfold::python
