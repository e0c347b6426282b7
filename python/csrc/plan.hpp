//! A plan is everything about a call except its arrays. Running it reads the arrays' layouts from their
//! Python objects, and passes them to the library's driver.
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

//! One of a kernel's operands, gradients, or results other than means.
struct slot {
  //! Among the arrays that Python passes. If it is negative, an input is the number 1, and an output is
  //! skipped.
  int position;
  element_format format;
  bool per_row;
  int operand;  //!< The operand that a gradient or coefficients belong to, counted from 1. 0 for a result.
  bool is_reduced;  //!< Whether a result has the value's shape, and not that of the elements.
  bool is_short;    //!< Whether an operand has short rows.
};

//! `array` is any object with a tensor's `data_ptr()`, `shape` and `stride()`.
detail::layout layout_of(py::handle array, element_format format, detail::array_name name);

//! `allocate(bytes)` gives an array for a GPU's scratch, or is None.
placement placement_of(std::uintptr_t stream_or_threads, py::handle allocate);

struct plan {
  std::shared_ptr<const code> compiled;
  std::vector<std::byte> functor;
  std::vector<slot> operands;
  std::vector<slot> channels;  //!< The outputs after the value: gradients, and then results.
  element_format result;       //!< Also the format of the upstream gradient.
  bool takes_upstream;
  detail::reduction kind;
  std::vector<int> reduced;  //!< Axes of the unreduced result; empty for all.
  bool keeps_reduced;
  std::optional<int> axis;           //!< Of a row loss's rows.
  std::optional<slot> coefficients;  //!< Of a `linear` operand, whose slot in `operands` is its matrix.
  bool has_planes;  //!< Whether the value is the first of several means, which lie back to back.

  [[nodiscard]] py::tuple result_shape(const py::tuple& inputs) const;
  //! The shape of a result that is not reduced.
  [[nodiscard]] py::tuple element_shape(const py::tuple& inputs) const;

  //! This plan, for one run on these arrays: see include/split_classes.hpp.
  [[nodiscard]] plan with(const on_shard& arrays) const;

  //! An input may be a float in place of an array. `value` and `upstream` have the result's shape, or are
  //! None.
  void run(const py::tuple& inputs, py::handle value, const py::tuple& outputs, py::handle upstream,
           std::uintptr_t stream_or_threads, py::handle allocate) const;

  //! For a result that is one number: `run` as a function of `inputs` and optional `outputs`, which returns
  //! the value. It calls `new_value()` for that, and `place()` for the stream or the thread count.
  [[nodiscard]] py::cpp_function totaller(py::object new_value, py::object place, py::object allocate) const;
};

}  // namespace lossfold::python
