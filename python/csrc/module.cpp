// lossfold._C: the library's driver, for kernels that are compiled at run time. It knows no PyTorch.
#include <pybind11/functional.h>
#include <pybind11/stl.h>

#include <tuple>

#include <lossfold/detail/device/runtime.hpp>
#include <lossfold/detail/plan/all_pairs.hpp>

#include "foreign.hpp"
#include "matrix.hpp"
#include "plan.hpp"

namespace lossfold::python {
namespace {

using slot_tuple = std::tuple<int, std::string, bool, int>;

std::vector<slot> slots_of(const std::vector<slot_tuple>& given) {
  std::vector<slot> slots;
  slots.reserve(given.size());
  for (const auto& [position, format, per_row, operand] : given)
    slots.push_back({position, format_named(format), per_row, operand});
  return slots;
}

plan make_plan(std::shared_ptr<code> compiled, const record& functor, const std::vector<slot_tuple>& operands,
               const std::vector<slot_tuple>& gradients, const std::string& result, bool takes_scale,
               detail::reduction kind, const std::vector<int>& reduced, bool keeps_reduced,
               std::optional<int> axis, const std::optional<slot_tuple>& coefficients) {
  if (functor.size() != compiled->functor_bytes())
    detail::reject("the kernel's functor has ", compiled->functor_bytes(), " bytes, not ", functor.size());
  return {std::move(compiled),
          functor,
          slots_of(operands),
          slots_of(gradients),
          format_named(result),
          takes_scale,
          kind,
          reduced,
          keeps_reduced,
          axis,
          coefficients ? std::optional(slots_of({*coefficients})[0]) : std::nullopt};
}

int architecture(int device) {
  return 10 * detail::device_attribute(cudaDevAttrComputeCapabilityMajor, device) +
         detail::device_attribute(cudaDevAttrComputeCapabilityMinor, device);
}

void bind(py::module_& module) {
  const py::call_guard<py::gil_scoped_release> unlocked;
  module.attr("has_cuda") = true;  // No build lacks it, but programs ask.
  py::register_exception<too_many_axes>(module, "TooManyAxes", PyExc_RuntimeError);

  py::class_<record>(module, "Record")
      .def_static("functor", construct)
      .def_static("flag", record::of<bool>)
      .def_static("integer", record::of<int>)
      .def_static("ignoring", [](index_t label) { return record::of(detail::ignoring_target(label)); })
      .def("then", &record::then);

  const py::class_<code, std::shared_ptr<code>> code_class(module, "Code");
  module.def("load_host_code", load_host_code);
  module.def("load_device_code", load_device_code, unlocked);
  module.def("architecture", architecture);

  py::class_<rescaler>(module, "Rescaler")
      .def(py::init<int, const device_compiler&, const std::string&>())
      .def("run", &rescaler::run, unlocked);

  py::enum_<detail::reduction>(module, "Kind")
      .value("any", detail::reduction::any)
      .value("mean_by_count", detail::reduction::mean_by_count)
      .value("none", detail::reduction::none);
  module.def("refuse_all_pairs", detail::refuse_pairs_among);
  module.def("read_directly", read_directly);
  py::class_<plan>(module, "Plan")
      .def(py::init(&make_plan))
      .def("result_shape", &plan::result_shape)
      .def("run", &plan::run);

  bind_foreign(module);
  bind_matrices(module);
}

}  // namespace
}  // namespace lossfold::python

PYBIND11_MODULE(_C, module) { lossfold::python::bind(module); }
