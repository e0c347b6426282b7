// The extension module lossfold._C: the library's drivers and planners, compiled once, for kernels that are
// compiled at run time. It does not depend on PyTorch.
#include <pybind11/functional.h>
#include <pybind11/stl.h>

#include <lossfold/detail/device/runtime.hpp>
#include <lossfold/detail/plan/all_pairs.hpp>

#include "foreign.hpp"
#include "heads.hpp"
#include "matrix.hpp"
#include "plan.hpp"
#include "streams.hpp"
#include "tensors.hpp"

namespace lossfold::python {
namespace {

py::bytes construct_library_loss(const std::string& type, const option_list& options) {
  static const constructor_table constructors = library_constructors();
  return constructors.at(type)(options);
}

plan make_plan(const std::shared_ptr<code>& compiled, const std::string& loss,
               std::optional<index_t> ignore_index, bool ignore_nan, const std::vector<int>& by,
               const std::vector<slot>& operands, const std::vector<slot>& channels,
               const std::string& result, bool takes_upstream, detail::reduction kind,
               const std::vector<int>& dims, bool keepdim, std::optional<int> axis,
               const std::optional<slot>& coefficients, bool has_planes) {
  return {compiled,
          write_functor(compiled->functor(), {loss, axis, ignore_index, ignore_nan, by}),
          operands,
          channels,
          format_named(result),
          takes_upstream,
          kind,
          dims,
          keepdim,
          axis,
          coefficients,
          has_planes};
}

int architecture(int device) {
  return 10 * detail::device_attribute(cudaDevAttrComputeCapabilityMajor, device) +
         detail::device_attribute(cudaDevAttrComputeCapabilityMinor, device);
}

void bind(py::module_& module) {
  using namespace py::literals;
  const py::call_guard<py::gil_scoped_release> unlocked;
  py::register_exception<too_many_axes>(module, "TooManyAxes", PyExc_RuntimeError);

  module.def("construct", construct_library_loss);
  module.def("option_values", [](const option_list& options) { return py::bytes(option_values(options)); });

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
  module.def("signature_of", signature_of);
  py::class_<slot>(module, "Slot")
      .def(py::init([](int position, const std::string& element, bool per_row, int operand, bool is_reduced,
                       bool is_short) {
             return slot{position, format_named(element), per_row, operand, is_reduced, is_short};
           }),
           "position"_a, "element"_a, "per_row"_a = false, "operand"_a = 0, "is_reduced"_a = false,
           "is_short"_a = false);
  py::class_<plan>(module, "Plan")
      .def(py::init(&make_plan), "code"_a, py::kw_only(), "loss"_a, "ignore_index"_a, "ignore_nan"_a, "by"_a,
           "operands"_a, "channels"_a, "result"_a, "takes_upstream"_a, "kind"_a, "dims"_a, "keepdim"_a,
           "axis"_a, "coefficients"_a, "has_planes"_a)
      .def("result_shape", &plan::result_shape)
      .def("element_shape", &plan::element_shape)
      .def_property_readonly("reductions",
                             [](const plan& call) { return call.compiled->functor().reductions; })
      .def("on_shard",
           [](const plan& call, const std::array<std::uintptr_t, 4>& addresses, index_t rows, int senders,
              int width) {
             const auto [bounds, received, written, results] = addresses;
             return call.with({{},
                               as_pointer<const index_t*>(bounds),
                               as_pointer(received),
                               as_pointer(written),
                               as_pointer(results),
                               rows,
                               senders,
                               width});
           })
      .def("run", &plan::run)
      .def("totaller", &plan::totaller);

  bind_foreign(module);
  bind_heads(module);
  bind_matrices(module);
}

}  // namespace
}  // namespace lossfold::python

PYBIND11_MODULE(_C, module) { lossfold::python::bind(module); }
