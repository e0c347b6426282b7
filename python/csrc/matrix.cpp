#include "matrix.hpp"

#include <pybind11/functional.h>
#include <pybind11/stl.h>

#include "matrix_code.hpp"
#include "plan.hpp"

namespace lossfold::python {
namespace {

//! `arrays` are the row points, the column points and the lengthscales, and then the `operation`'s own.
//! `parts`, if not null, is the earlier result that holds a hierarchical matrix's trees and blocks.
auto run_matrix_code(const matrix_code& code, const py::tuple& arrays, const std::vector<double>& parameters,
                     const process_state& process, const estimate_options& options,
                     const matrix_result* parts, std::uintptr_t stream_or_threads, py::handle allocate,
                     py::handle sort) {
  std::vector<any_array> all;
  for (const py::handle array : arrays) {
    const detail::layout found = layout_of(array, {}, {"an array"});
    all.push_back({const_cast<void*>(static_cast<const void*>(found.data)), found.shape, found.strides});
  }
  matrix_call call{all.at(0), all.at(1), all.at(2), parameters, {all.begin() + 3, all.end()},
                   process,   options};
  if (parts != nullptr) call.hierarchy = parts->hierarchy;
  call.sort_on_device = [sort](const detail::keyed_items& items) {
    const auto address = [](const void* data) { return reinterpret_cast<std::uintptr_t>(data); };
    const py::gil_scoped_acquire locked;
    sort(address(items.keys), address(items.items), address(items.sorted_keys), address(items.sorted_items),
         items.count);
  };
  const placement where = placement_of(stream_or_threads, allocate);
  try {
    const py::gil_scoped_release unlocked;
    return code.run(call, where);
  } catch (const solve_error& error) {
    const solve_report& report = error.report();
    const py::object type = py::module_::import("lossfold").attr("SolveError");
    py::set_error(
        type, type(error.what(), py::cast(report.cause).attr("name"), report.iterations, report.residual));
    throw py::error_already_set();
  }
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
      .def(py::init<double, int, std::optional<index_t>, int, std::uint64_t,
                    std::function<void(int, double)>>())
      .def_readwrite("may_stop_short", &estimate_options::may_stop_short)
      .def_readwrite("exact_points", &estimate_options::exact_points)
      .def_readwrite("trusts_hierarchy", &estimate_options::trusts_hierarchy);
  py::class_<detail::posterior_cache, std::shared_ptr<detail::posterior_cache>>(module, "Posterior")
      .def(py::init<>());
  py::class_<process_state>(module, "Process")
      .def(py::init<>())
      .def(py::init<double, double, double, std::shared_ptr<detail::posterior_cache>>());
  py::enum_<solve_failure>(module, "Failure")
      .value("none", solve_failure::none)
      .value("out_of_iterations", solve_failure::out_of_iterations)
      .value("out_of_precision", solve_failure::out_of_precision)
      .value("not_finite", solve_failure::not_finite)
      .value("not_positive_definite", solve_failure::not_positive_definite);
  py::class_<solve_report>(module, "Report")
      .def_readonly("iterations", &solve_report::iterations)
      .def_readonly("residual", &solve_report::residual)
      .def_readonly("converged", &solve_report::converged)
      .def_readonly("cause", &solve_report::cause);
  py::class_<likelihood_gradient>(module, "Gradient")
      .def_readonly("by_variance", &likelihood_gradient::by_variance)
      .def_readonly("by_noise", &likelihood_gradient::by_noise)
      .def_readonly("by_mean", &likelihood_gradient::by_mean)
      .def_readonly("by_parameters", &likelihood_gradient::by_parameters);
  py::class_<matrix_result>(module, "Fit")
      .def_readonly("order", &matrix_result::order)
      .def_readonly("error_estimate", &matrix_result::error_estimate)
      .def_readonly("value", &likelihood::value)
      .def_readonly("standard_error", &likelihood::standard_error)
      .def_readonly("solves", &likelihood::solves)
      .def_property_readonly("gradient", [](const matrix_result& fit) -> likelihood_gradient { return fit; })
      .def_readonly("gradient_errors", &likelihood::gradient_errors);
  py::class_<matrix_code>(module, "MatrixCode").def("run", run_matrix_code);
  module.def("load_host_matrix_code", load_host_matrix_code);
  module.def("load_device_matrix_code", load_device_matrix_code);
}

}  // namespace lossfold::python
