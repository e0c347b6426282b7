#include "plan.hpp"

#include <array>
#include <cstring>
#include <string>

#include "streams.hpp"
#include "tensors.hpp"

namespace lossfold::python {
namespace {

using detail::extent_list;
using detail::layout;

constexpr std::size_t most_inputs = 32;

void* address_of(py::handle array) {
  static PyObject* const data_ptr = name_of("data_ptr");
  return as_pointer(checked(PyObject_CallMethodNoArgs(array.ptr(), data_ptr)).cast<std::uintptr_t>());
}

void check_rank(std::size_t rank) {
  if (rank <= max_rank) return;
  throw too_many_axes("lossfold: an array has " + std::to_string(rank) + " axes; the most is " +
                      std::to_string(max_rank));
}

dims dims_of(const index_t* items, int rank) {
  // What `dims` needs of a container.
  struct extents {
    const index_t* first;
    std::size_t count;

    [[nodiscard]] const index_t* begin() const { return first; }
    [[nodiscard]] const index_t* end() const { return first + count; }
    [[nodiscard]] std::size_t size() const { return count; }
  };
  check_rank(rank);
  return extents{items, static_cast<std::size_t>(rank)};
}

dims dims_of(const py::tuple& items) {
  check_rank(items.size());
  extent_list found{};
  for (const py::handle item : items) found.push_back(PyLong_AsLongLong(item.ptr()));
  return found;
}

dims shape_of(py::handle array) {
  static PyObject* const shape = name_of("shape");
  return dims_of(checked(PyObject_GetAttr(array.ptr(), shape)));
}

std::string spelled(const dims& shape) {
  std::string text;
  for (const index_t extent : shape) text += (text.empty() ? "" : ", ") + std::to_string(extent);
  return "[" + text + "]";
}

//! `broadcast_shape`, with PyTorch's exception type and its notation for shapes.
dims broadcast(const dims& before, const dims& shape) {
  try {
    return detail::broadcast_shape(before, shape, {"an operand"});
  } catch (const std::invalid_argument&) {
    throw std::runtime_error("lossfold: shapes " + spelled(before) + " and " + spelled(shape) +
                             " do not broadcast");
  }
}

int wrapped(int axis, int rank) {
  if (axis < -rank || axis >= rank) {
    throw py::index_error("lossfold: axis " + std::to_string(axis) + " is out of range for " +
                          std::to_string(rank) + " axes");
  }
  return axis < 0 ? axis + rank : axis;
}

//! The shape of a call's elements or rows, and which of its axes are reduced.
struct result_space {
  dims whole;
  detail::axis_set reduced = 0;

  template <class ShapeAt>
  result_space(const plan& call, const ShapeAt& shape_at) {
    const std::size_t count = call.operands.size();
    const auto join = [&](bool per_row) {
      // The shapes of the operands whose `per_row` matches, followed by the shape broadcast so far.
      const auto shape_to_join = [&](std::size_t i) {
        if (i == count) return whole;
        if (call.operands[i].per_row != per_row || call.operands[i].is_short) return dims{};
        const dims shape = shape_at(i);
        const bool is_linear =
            call.coefficients && static_cast<std::size_t>(call.coefficients->operand) == i + 1;
        return is_linear && shape.rank() > 0 ? dims{shape[0]} : shape;
      };
      // With `linear` every array must have one axis, which the driver checks.
      if (!call.coefficients) detail::refuse_all_pairs(count + 1, shape_to_join, per_row);
      for (std::size_t i = 0; i < count; ++i) {
        if (call.operands[i].per_row == per_row) whole = broadcast(whole, shape_to_join(i));
      }
    };
    join(false);
    if (call.axis) {
      const int rank = whole.rank();
      const int axis = wrapped(*call.axis, rank);
      whole = detail::without_axis(whole, axis);
      for (std::size_t i = 0; i < count; ++i) {
        if (!call.operands[i].is_short) continue;
        const dims shape = shape_at(i);
        whole = broadcast(whole, detail::without_axis(shape, axis - rank + shape.rank()));
      }
      join(true);
    }
    detail::element_count(whole);
    if (call.kind != detail::reduction::none && call.reduced.empty()) reduced = ~0U;
    for (const int given : call.reduced) {
      const int axis = wrapped(given, std::max(whole.rank(), 1));
      if (is_reduced(axis))
        throw std::runtime_error("lossfold: dim names axis " + std::to_string(axis) + " twice");
      reduced |= 1U << axis;
    }
  }

  [[nodiscard]] bool is_reduced(int axis) const { return (reduced >> axis & 1U) != 0; }

  [[nodiscard]] dims shape(bool keeps_reduced) const {
    extent_list kept{};
    for (int axis = 0; axis < whole.rank(); ++axis) {
      if (keeps_reduced || !is_reduced(axis)) kept.push_back(is_reduced(axis) ? 1 : whole[axis]);
    }
    return kept;
  }
};

//! The layout of `array`, which has the result's shape or is None, with the reduced axes put back.
layout aligned(const plan& call, const result_space& space, py::handle array, element_format format,
               detail::array_name name) {
  const dims kept = space.shape(true);
  layout found = array.is_none() ? layout{name, nullptr, 0, 1, kept, kept} : layout_of(array, format, name);
  found.per_row = call.axis.has_value();
  if (array.is_none()) return found;
  if (const dims expected = space.shape(call.keeps_reduced); found.shape != expected)
    detail::reject(name, " has shape ", found.shape, ", but the result has shape ", expected);
  if (call.keeps_reduced) return found;
  const dims strides = found.strides;
  found.shape = found.strides = kept;
  for (int axis = 0, own = 0; axis < kept.rank(); ++axis)
    found.strides[axis] = space.is_reduced(axis) ? 0 : strides[own++];
  return found;
}

result_space space_of(const plan& call, const py::tuple& inputs) {
  return {call, [&](std::size_t i) {
            const int position = call.operands[i].position;
            return position < 0 || PyFloat_Check(inputs[position].ptr()) ? dims{}
                                                                         : shape_of(inputs[position]);
          }};
}

py::tuple as_tuple(const dims& shape) {
  py::list extents;
  for (const index_t extent : shape) extents.append(extent);
  return extents;
}

layout layout_of_channel(const plan& call, const result_space& space, const slot& channel,
                         const py::tuple& outputs) {
  const detail::array_name name{channel.operand == 0 ? "a result" : "the gradient of operand",
                                channel.operand};
  if (channel.position < 0) return {name, nullptr, 0, 1, {}, {}};
  if (channel.is_reduced) return aligned(call, space, outputs[channel.position], channel.format, name);
  layout found = layout_of(outputs[channel.position], channel.format, name);
  found.per_row = channel.per_row;
  return found;
}

std::shared_ptr<void> allocate_by(py::handle allocate, std::size_t bytes) {
  const py::gil_scoped_acquire locked;
  py::object array = allocate(bytes);
  void* const data = address_of(array);
  return {data, [owner = array.release()](void* /*data*/) {
            const py::gil_scoped_acquire locked_again;
            owner.dec_ref();
          }};
}

}  // namespace

layout layout_of(py::handle array, element_format format, detail::array_name name) {
  static PyObject* const stride = name_of("stride");
  const auto tensor = describe_tensor(array);
  layout found{name,
               tensor ? as_pointer(tensor->address()) : address_of(array),
               format.bytes,
               format.bytes,
               tensor ? dims_of(tensor->shape, tensor->rank) : shape_of(array),
               tensor ? dims_of(tensor->strides, tensor->rank)
                      : dims_of(checked(PyObject_CallMethodNoArgs(array.ptr(), stride)))};
  found.format = format.code;
  return found;
}

placement placement_of(std::uintptr_t stream_or_threads, py::handle allocate) {
  if (allocate.is_none()) return {stream_or_threads, nullptr};
  return {stream_or_threads, [allocate](std::size_t bytes) { return allocate_by(allocate, bytes); }};
}

py::tuple plan::result_shape(const py::tuple& inputs) const {
  return as_tuple(space_of(*this, inputs).shape(keeps_reduced));
}

py::tuple plan::element_shape(const py::tuple& inputs) const {
  return as_tuple(space_of(*this, inputs).whole);
}

plan plan::with(const on_shard& arrays) const {
  plan bound = *this;
  std::memcpy(&bound.functor.at(compiled->functor().shard), &arrays, sizeof(arrays));
  return bound;
}

void plan::run(const py::tuple& inputs, py::handle value, const py::tuple& outputs, py::handle upstream,
               std::uintptr_t stream_or_threads, py::handle allocate) const {
  detail::call_arrays arrays;
  arrays.arity = operands.size();
  arrays.inputs.reserve(operands.size() + (takes_upstream ? 1 : 0));
  arrays.outputs.reserve(1 + channels.size());

  // A GPU kernel takes a number by value. A CPU kernel takes it as an array with no axes, which is held here.
  std::array<double, most_inputs> numbers{};
  const auto number = [&](double given, detail::array_name name) {
    if (compiled->on_device()) return detail::layout_of(given, name);
    layout held = detail::layout_of(view(&(numbers.at(arrays.inputs.size()) = given), dims{}), name);
    held.format = own_format<double>;
    return held;
  };
  for (const slot& operand : operands) {
    const detail::array_name name{"operand", static_cast<int>(arrays.inputs.size()) + 1};
    const py::handle given = operand.position < 0 ? py::handle() : inputs[operand.position].ptr();
    layout found = !given                       ? number(1, name)
                   : PyFloat_Check(given.ptr()) ? number(PyFloat_AsDouble(given.ptr()), name)
                                                : layout_of(given, operand.format, name);
    found.per_row = operand.per_row && found.is_array();
    found.is_short = operand.is_short;
    arrays.inputs.push_back(found);
  }

  if (coefficients) {
    arrays.companions.push_back(layout_of(inputs[coefficients->position], coefficients->format,
                                          {"the coefficient vector of operand", coefficients->operand}));
  }

  const result_space space(*this, [&](std::size_t i) { return arrays.inputs[i].shape; });
  if (takes_upstream) {
    const detail::array_name name{"the upstream gradient"};
    arrays.inputs.push_back(upstream.is_none() ? number(1, name)
                                               : aligned(*this, space, upstream, result, name));
  }
  arrays.outputs.push_back(aligned(*this, space, value, result, {"the result"}));
  if (has_planes) arrays.outputs[0].plane_pitch = detail::element_count(arrays.outputs[0].shape);
  for (const slot& channel : channels)
    arrays.outputs.push_back(layout_of_channel(*this, space, channel, outputs));

  placement where = placement_of(stream_or_threads, allocate);
  // Every reducer and chain rule that the package compiles is an empty type, so one object serves for all.
  static constexpr detail::scaled_sum plain_sum;
  const py::gil_scoped_release unlocked;
  compiled->run({std::move(arrays), kind, functor.data(), &plain_sum, &plain_sum}, axis, std::move(where));
}

py::cpp_function plan::totaller(py::object new_value, py::object place, py::object allocate) const {
  return {[call = *this, new_value = std::move(new_value), place = std::move(place),
           allocate = std::move(allocate)](const py::tuple& inputs, const py::tuple& outputs) {
            py::object value = checked(PyObject_CallNoArgs(new_value.ptr()));
            const auto where = checked(PyObject_CallNoArgs(place.ptr())).cast<std::uintptr_t>();
            call.run(inputs, value, outputs, py::none(), where, allocate);
            return value;
          },
          py::arg("inputs"), py::arg("outputs") = py::tuple()};
}

}  // namespace lossfold::python
