#include "matrix.hpp"

#include <pybind11/functional.h>
#include <pybind11/stl.h>

#include "matrix_code.hpp"
#include "plan.hpp"

namespace lossfold::python {
namespace {

//! The first three `arrays` are the row points, the column points and the lengthscales.
auto run_matrix_code(const matrix_code& code, const py::tuple& arrays, const std::vector<double>& parameters,
                     double variance, double noise, const estimate_options& options,
                     const matrix_result* parts, std::uintptr_t stream_or_threads, py::handle allocate,
                     py::handle sort) {
  std::vector<any_array> all;
  for (const py::handle array : arrays) {
    const detail::layout found = layout_of(array, {}, {"an array"});
    all.push_back({const_cast<void*>(static_cast<const void*>(found.data)), found.shape, found.strides});
  }
  matrix_call call{all.at(0), all.at(1), all.at(2), parameters, {all.begin() + 3, all.end()},
                   variance,  noise,     options};
  if (parts != nullptr) call.hierarchy = parts->hierarchy;
  call.sort_on_device = [sort](const detail::keyed_items& items) {
    const auto address = [](const void* data) { return reinterpret_cast<std::uintptr_t>(data); };
    const py::gil_scoped_acquire locked;
    sort(address(items.keys), address(items.items), address(items.sorted_keys), address(items.sorted_items),
         items.count);
  };
  const placement where = placement_of(stream_or_threads, allocate);
  const py::gil_scoped_release unlocked;
  return code.run(call, where);
}

}  // namespace

void bind_matrices(py::module_& module) {
  module.attr("few_kernel_parameters") = few_kernel_parameters;
  module.attr("most_kernel_parameters") = most_kernel_parameters;
  py::enum_<operation>(module, "Operation")
      .value("multiply", operation::multiply)
      .value("argmin", operation::argmin)
      .value("argmax", operation::argmax)
      .value("logsumexp", operation::logsumexp)
      .value("bilinear_by_points", operation::bilinear_by_points)
      .value("bilinear_by_parameters", operation::bilinear_by_parameters)
      .value("exponential_by_points", operation::exponential_by_points)
      .value("exponential_by_parameters", operation::exponential_by_parameters)
      .value("hierarchy", operation::hierarchy)
      .value("solve", operation::solve)
      .value("likelihood", operation::likelihood)
      .value("predict", operation::predict);
  py::class_<estimate_options>(module, "Options")
      .def(py::init<double, int, index_t, int, std::uint64_t, std::function<void(int, double)>>());
  py::class_<solve_report>(module, "Report")
      .def_readonly("iterations", &solve_report::iterations)
      .def_readonly("residual", &solve_report::residual)
      .def_readonly("converged", &solve_report::converged);
  py::class_<matrix_result>(module, "Fit")
      .def_readonly("order", &matrix_result::order)
      .def_readonly("error_estimate", &matrix_result::error_estimate)
      .def_readonly("value", &likelihood::value)
      .def_readonly("standard_error", &likelihood::standard_error)
      .def_readonly("solves", &likelihood::solves)
      .def_readonly("by_variance", &likelihood::by_variance)
      .def_readonly("by_noise", &likelihood::by_noise)
      .def_readonly("by_parameters", &likelihood::by_parameters);
  py::class_<matrix_code>(module, "MatrixCode").def("run", run_matrix_code);
  module.def("load_host_matrix_code", load_host_matrix_code);
  module.def("load_device_matrix_code", load_device_matrix_code);
}

}  // namespace lossfold::python
