//! Reads PyTorch's tensors through DLPack's C functions, which are ten times as fast as Python's attributes.
//! Nothing here links to PyTorch.
#pragma once

#include <pybind11/pybind11.h>

#include <optional>

#include "dlpack.hpp"

namespace lossfold::python {

namespace py = pybind11;

//! An attribute's name, which callers intern once and never free.
inline PyObject* name_of(const char* text) { return PyUnicode_InternFromString(text); }

inline py::object checked(PyObject* result) {
  if (result == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

//! Names the two types whose objects are read in this way. Their subclasses are not.
void read_directly(const py::type& tensor, const py::type& parameter);

//! Nothing if `array` has neither type.
std::optional<dlpack_array> describe_tensor(py::handle array);

//! Bytes that are equal for two tuples of tensors and floats only if the tensors have the same device, and in
//! each place agree in their element type, in `requires_grad`, and in whether they have axes.
//!
//! None unless a kernel can read all as they are: they are on one device, have at most `max_rank` axes, and
//! have their values at their addresses.
py::object signature_of(const py::tuple& arrays);

}  // namespace lossfold::python
