//! All of a call but its arrays. It turns those into the driver's plain data.
#pragma once

#include <pybind11/pybind11.h>

#include <memory>
#include <optional>
#include <stdexcept>
#include <vector>

#include "code.hpp"
#include "formats.hpp"
#include "functor.hpp"

namespace lossfold::python {

namespace py = pybind11;

struct too_many_axes : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

//! One of a kernel's operands or gradients.
struct slot {
  int position;  //!< Among the arrays that Python passes. If negative, an input is 1 and an output is
                 //!< skipped.
  element_format format;
  bool per_row;
  int operand;  //!< Of a gradient or of coefficients, counted from 1.
};

//! Has plans read arrays of exactly this type through DLPack's C functions, ten times as fast as through
//! Python.
void read_directly(const py::type& type);

//! An array is an object with `data_ptr()`, `shape` and `stride()`, as a tensor is.
detail::layout layout_of(py::handle array, element_format format, detail::label name);

//! `allocate(bytes)` gives an array for a GPU's scratch, or is None.
placement placement_of(std::uintptr_t stream_or_threads, py::handle allocate);

//! An input may be a float in place of an array.
struct plan {
  std::shared_ptr<const code> compiled;
  record functor;
  std::vector<slot> operands;
  std::vector<slot> gradients;
  element_format result;  //!< And of the upstream gradient.
  bool takes_scale;
  detail::reduction kind;
  std::vector<int> reduced;  //!< The axes of the elements, or of the rows without theirs; none for all.
  bool keeps_reduced;
  std::optional<int> axis;
  std::optional<slot> coefficients;  //!< If its operand is `linear`, whose own slot has the matrix.

  [[nodiscard]] py::tuple result_shape(const py::tuple& inputs) const;

  //! `value` and `upstream` have the result's shape, or are None.
  void run(const py::tuple& inputs, py::handle value, const py::tuple& derivatives, py::handle upstream,
           std::uintptr_t stream_or_threads, py::handle allocate) const;
};

}  // namespace lossfold::python
