#include "heads.hpp"

#include <pybind11/functional.h>
#include <pybind11/stl.h>

#include <tuple>

#include <lossfold/detail/device/launch.hpp>
#include <lossfold/detail/heads/driver.hpp>

#include "late_kernel.hpp"
#include "plan.hpp"
#include "streams.hpp"

namespace lossfold::python {
namespace {

using detail::any_matrix;
using detail::item_type;

//! How Python spells a matrix: its address, `item_type`, rows, columns and two strides. None is no array.
using spelled_matrix = std::optional<std::tuple<std::uintptr_t, int, index_t, index_t, index_t, index_t>>;
using spelled_matrices = std::vector<spelled_matrix>;

any_matrix parsed(const spelled_matrix& spelled) {
  if (!spelled) return {};
  const auto [address, type, rows, columns, row_stride, column_stride] = *spelled;
  return {as_pointer(address), static_cast<item_type>(type), rows, columns, row_stride, column_stride};
}

spelled_matrix spelling_of(const any_matrix& array) {
  if (!array.exists()) return std::nullopt;
  return {{reinterpret_cast<std::uintptr_t>(array.data), static_cast<int>(array.type), array.rows,
           array.columns, array.row_stride, array.column_stride}};
}

spelled_matrices spelling_of(const std::vector<any_matrix>& arrays) {
  spelled_matrices spelled;
  spelled.reserve(arrays.size());
  for (const any_matrix& array : arrays) spelled.push_back(spelling_of(array));
  return spelled;
}

//! The executor and the context of the driver's steps on a GPU. Each scratch is an allocation of its own.
class late_steps {
 public:
  static constexpr bool on_device = true;

  late_steps(const detail::device_properties& device, kernel_catalogue& kernels, const placement& where)
      : where_(where),
        kernels_(kernels),
        unused_(where.allocate),
        context_(as_stream(where.stream_or_threads), device, unused_) {}

  template <class T>
  T* allocate(index_t count) {
    return static_cast<T*>(blocks_.emplace_back(where_.allocate(count * sizeof(T))).get());
  }

  [[nodiscard]] bool can_wait() const { return context_.can_wait(); }
  [[nodiscard]] index_t fetch(const index_t* count) const { return context_.fetch(count); }

  template <class Action>
  friend void for_each_item(const late_steps& steps, index_t count, index_t /*cost*/, const Action& action) {
    detail::launch_items(steps.context_, steps.kernels_.find(typeid(Action)), &action, count);
  }

 private:
  const placement& where_;
  kernel_catalogue& kernels_;
  detail::workspace unused_;
  detail::device_context context_;
  std::vector<detail::device_block> blocks_;
};

//! The driver for the CPU, or for one GPU.
class head_driver {
 public:
  head_driver() = default;

  head_driver(int device, const device_compiler& compile)
      : device_(detail::device_properties::of(device)),
        kernels_(std::make_unique<kernel_catalogue>([compile](const std::string& action) {
          return std::pair(compile, "lossfold::detail::item_kernel<" + action + ">");
        })) {}

  void run(const detail::head_call& call,
           const std::function<void(spelled_matrices, spelled_matrices, spelled_matrices)>& loss,
           std::uintptr_t stream_or_threads, py::handle allocate) const {
    on_workbench(stream_or_threads, allocate, [&](const auto& bench) {
      detail::run_heads(bench, call, [&](const detail::head_piece& piece) {
        loss(spelling_of(piece.inputs), spelling_of(piece.outputs), spelling_of(piece.slopes));
      });
    });
  }

  //! `to = from`, times the floats at one of the two addresses: one for each row, or one for all.
  void scale(const spelled_matrix& to, const spelled_matrix& from, std::uintptr_t row_factors,
             std::uintptr_t factor, std::uintptr_t stream_or_threads, py::handle allocate) const {
    on_workbench(stream_or_threads, allocate, [&](const auto& bench) {
      bench.copy(
          {parsed(to), parsed(from), false, as_pointer<float*>(row_factors), as_pointer<float*>(factor)});
    });
  }

 private:
  template <class Work>
  void on_workbench(std::uintptr_t stream_or_threads, py::handle allocate, const Work& work) const {
    const placement where = placement_of(stream_or_threads, allocate);
    const py::gil_scoped_release unlocked;
    if (kernels_ == nullptr) {
      detail::host_context context(1);
      work(detail::workbench(host_executor(1), context));
    } else {
      late_steps steps(device_, *kernels_, where);
      work(detail::workbench(steps, steps));
    }
  }

  detail::device_properties device_{};
  std::unique_ptr<kernel_catalogue> kernels_;
};

using python_product = std::function<void(spelled_matrix, spelled_matrix, spelled_matrix, bool)>;

//! `arrays` are the hidden state, the weight and the bias, and then their gradients.
detail::head_layer make_layer(const python_product& multiply, int operand, index_t alignment,
                              const std::array<spelled_matrix, 6>& arrays, std::size_t position) {
  const auto product = [multiply](const any_matrix& result, const any_matrix& a, const any_matrix& b,
                                  bool adds) {
    multiply(spelling_of(result), spelling_of(a), spelling_of(b), adds);
  };
  return {{product, static_cast<item_type>(operand), alignment},
          parsed(arrays[0]),
          parsed(arrays[1]),
          parsed(arrays[2]),
          {parsed(arrays[3])},
          {parsed(arrays[4])},
          {parsed(arrays[5])},
          position};
}

detail::head_call make_call(index_t rows, const std::vector<detail::head_layer>& layers,
                            const spelled_matrices& inputs, const spelled_matrices& outputs,
                            std::uintptr_t keep, index_t chunk_rows) {
  detail::head_call call{rows, layers, {}, {}, as_pointer<const float*>(keep), chunk_rows};
  for (const spelled_matrix& input : inputs) call.inputs.push_back(parsed(input));
  for (const spelled_matrix& output : outputs) {
    const any_matrix array = parsed(output);
    call.outputs.push_back({array, false, is_real_type(array.type) ? sum_type_of(array.type) : array.type});
  }
  return call;
}

}  // namespace

void bind_heads(py::module_& module) {
  py::class_<detail::head_layer>(module, "HeadLayer").def(py::init(&make_layer));
  py::class_<detail::head_call>(module, "HeadCall").def(py::init(&make_call));
  py::class_<head_driver>(module, "HeadDriver")
      .def(py::init<>())
      .def(py::init<int, const device_compiler&>())
      .def("run", &head_driver::run)
      .def("scale", &head_driver::scale);
}

}  // namespace lossfold::python
