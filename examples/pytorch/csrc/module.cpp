// lossfold._C: the only file of the package that includes PyTorch's headers.
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <dlfcn.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/jit/frontend/tracer.h>
#include <torch/csrc/utils/pybind.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <lossfold/interop/torch/autograd.hpp>

#include "registry.hpp"

namespace package {
namespace {

using lf::pytorch::operation;
using optional_tensor = std::optional<at::Tensor>;

//! Python's `Loss`: the name, link, constant, eps and total weight.
using loss_tuple = std::tuple<std::string, int, int, double, double>;

bool has_cuda() { return registry().count({"poisson", lf::link::log, lf::constant::none, true}) != 0; }

//! Builds a custom loss, or finds it on disk, and loads it for the life of the process.
kernel_table load_custom(const std::string& name, bool on_gpu) {
  const auto path =
      py::module_::import("lossfold._jit").attr("library_for")(name, on_gpu).cast<std::string>();
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library == nullptr ? nullptr : dlsym(library, "lossfold_add_kernels");
  TORCH_CHECK(entry != nullptr,
              "lossfold: cannot load a custom loss; delete it to compile it anew: ", dlerror());
  kernel_table kernels;
  reinterpret_cast<void (*)(kernel_table*)>(entry)(&kernels);
  return kernels;
}

//! The GIL guards the registry, and a table never changes once it is there.
const kernel_table& find_kernels(const loss_key& key) {
  if (const auto found = registry().find(key); found != registry().end()) return found->second;
  const auto& [name, link, constant, on_gpu] = key;
  const bool is_custom = name[0] == '(';
  TORCH_CHECK(
      is_custom || !on_gpu || has_cuda(),
      "lossfold: got CUDA tensors, but the package was built without CUDA; reinstall it where nvcc and a "
      "CUDA build of PyTorch are present");
  TORCH_CHECK_VALUE(is_custom, "lossfold: there is no loss named '", name, "' with these options");
  return registry().try_emplace(key, load_custom(name, on_gpu)).first->second;
}

//! An operation and the tensors that it reads.
struct bound_call {
  std::vector<at::Tensor> tensors;
  operation op;

  bound_call(const loss_tuple& loss, std::vector<at::Tensor> operands, const optional_tensor& weight,
             const optional_tensor& mask, bool ignore_nan, int reduction, const std::vector<int64_t>& dims,
             at::ScalarType type)
      : tensors(std::move(operands)) {
    const auto& [name, link, constant, eps, total_weight] = loss;
    const options chosen{static_cast<lf::link>(link),
                         static_cast<lf::constant>(constant),
                         eps,
                         total_weight,
                         dims.empty() ? 0 : static_cast<int>(dims[0]),
                         weight.has_value(),
                         mask.has_value(),
                         ignore_nan};
    // A stand-in, which is never used, keeps the mask in its place and rules out kernels that cannot filter.
    if (weight || mask || ignore_nan) {
      tensors.push_back(weight ? *weight : tensors[0].new_empty({}, at::promoteTypes(type, at::kFloat)));
    }
    if (mask) tensors.push_back(*mask);
    const bool on_gpu =
        std::any_of(tensors.begin(), tensors.end(), [](const auto& t) { return t.is_cuda(); });
    op = {&find_kernels({name, chosen.link, chosen.constant, on_gpu}), std::make_shared<options>(chosen),
          static_cast<at::Reduction::Reduction>(reduction), at::DimVector(dims), type};
  }

  [[nodiscard]] at::Tensor apply() const {
    const py::gil_scoped_release unlocked;
    return lf::pytorch::apply(op, tensors);
  }
};

//! Whether these are all ordinary tensors, and nothing needs to see the call pass through the dispatcher.
bool is_direct(const py::tuple& objects) {
  constexpr c10::DispatchKeySet wrappers{c10::DispatchKey::Python, c10::DispatchKey::Functionalize,
                                         c10::DispatchKey::FuncTorchGradWrapper,
                                         c10::DispatchKey::FuncTorchBatched};
  const auto is_ordinary = [&](py::handle object) {
    if (!THPVariable_Check(object.ptr())) return false;
    const at::Tensor& tensor = THPVariable_Unpack(object.ptr());
    return !tensor.key_set().has_any(wrappers) && !tensor.is_meta() && tensor.dim() <= lf::max_rank;
  };
  return !c10::impl::TorchDispatchModeTLS::any_modes_set() && !torch::jit::tracer::isTracing() &&
         std::all_of(objects.begin(), objects.end(), is_ordinary);
}

//! The usual call, with as little to parse as can be. None unless it `is_direct`.
optional_tensor try_plain(const loss_tuple& loss, const py::tuple& objects, int reduction) {
  if (!is_direct(objects)) return std::nullopt;
  std::vector<at::Tensor> operands;
  operands.reserve(objects.size());
  for (const py::handle object : objects) operands.push_back(THPVariable_Unpack(object.ptr()));
  const at::ScalarType type = lf::pytorch::result_type(operands);
  return bound_call(loss, std::move(operands), {}, {}, false, reduction, {}, type).apply();
}

//! Only the `wanted` gradients: bit i stands for operand i, and the next one for the weight.
std::vector<at::Tensor> gradients(const bound_call& bound, const at::Tensor& upstream, unsigned wanted) {
  const py::gil_scoped_release unlocked;
  const at::NoGradGuard no_grad;
  std::vector<at::Tensor> all = lf::pytorch::call(bound.op, bound.tensors).gradients(upstream, wanted);
  all.erase(std::remove_if(all.begin(), all.end(), [](const auto& t) { return !t.defined(); }), all.end());
  return all;
}

}  // namespace
}  // namespace package

PYBIND11_MODULE(_C, module) {
  using namespace package;
  module.attr("has_cuda") = has_cuda();
  module.attr("max_rank") = lf::max_rank;
  module.def("is_direct", is_direct);
  module.def("try_plain", try_plain);
  py::class_<bound_call>(module, "Call")
      .def(py::init<const loss_tuple&, std::vector<at::Tensor>, const optional_tensor&,
                    const optional_tensor&, bool, int, const std::vector<int64_t>&, at::ScalarType>())
      .def("apply", &bound_call::apply)
      .def("gradients", gradients);
}
