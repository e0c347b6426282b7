#include "tensors.hpp"

#include <array>
#include <cstdint>

namespace lossfold::python {
namespace {

//! Set by `read_directly`.
struct {
  py::handle tensor;
  py::handle parameter;
  const dlpack_exchange* exchange = nullptr;
} direct;

bool is_read_directly(py::handle array) {
  const py::handle type = py::type::handle_of(array);
  return type.is(direct.tensor) || type.is(direct.parameter);
}

//! As `is_in_memory` in _arrays/views.py.
bool is_in_memory(py::handle tensor, const dlpack_array& described) {
  static PyObject* const storage_offset = name_of("storage_offset");
  static PyObject* const is_neg = name_of("is_neg");
  const std::size_t offset =
      PyLong_AsSize_t(checked(PyObject_CallMethodNoArgs(tensor.ptr(), storage_offset)).ptr());
  return described.address() != offset * described.type_bits / 8 &&
         checked(PyObject_CallMethodNoArgs(tensor.ptr(), is_neg)).ptr() == Py_False;
}

//! One word for a tensor. Each `dtype` is a single object that lives for ever, so its address names it.
std::uint64_t tensor_word(py::handle tensor, const dlpack_array& described) {
  static PyObject* const dtype = name_of("dtype");
  static PyObject* const requires_grad = name_of("requires_grad");
  static_assert(alignof(PyObject) >= 4, "the address's two lowest bits must be free");
  const auto type = reinterpret_cast<std::uintptr_t>(checked(PyObject_GetAttr(tensor.ptr(), dtype)).ptr());
  const bool is_variable = checked(PyObject_GetAttr(tensor.ptr(), requires_grad)).ptr() == Py_True;
  return type | (is_variable ? 2U : 0U) | (described.rank > 0 ? 1U : 0U);
}

}  // namespace

void read_directly(const py::type& tensor, const py::type& parameter) {
  const auto* exchange = py::capsule(tensor.attr("__dlpack_c_exchange_api__")).get_pointer<dlpack_exchange>();
  if (exchange->version[0] == 1 && exchange->describe != nullptr) direct = {tensor, parameter, exchange};
}

std::optional<dlpack_array> describe_tensor(py::handle array) {
  if (!is_read_directly(array)) return std::nullopt;
  dlpack_array described{};
  if (direct.exchange->describe(array.ptr(), &described) != 0) throw py::error_already_set();
  return described;
}

py::object signature_of(const py::tuple& arrays) {
  // The device, and then a word for each array. A float's is zero, and DLPack numbers no device zero.
  std::array<std::uint64_t, 16> words{};
  if (arrays.size() >= words.size()) return py::none();
  std::size_t count = 1;
  for (const py::handle array : arrays) {
    std::uint64_t& word = words[count++];
    if (PyFloat_CheckExact(array.ptr())) continue;
    if (!is_read_directly(array)) return py::none();
    dlpack_array described{};
    if (direct.exchange->describe(array.ptr(), &described) != 0) {
      PyErr_Clear();  // It has no memory or no strides, as a sparse or nested tensor.
      return py::none();
    }
    const std::uint64_t device = std::uint64_t{static_cast<std::uint32_t>(described.device_type)} << 32U |
                                 static_cast<std::uint32_t>(described.device);
    if ((words[0] != 0 && words[0] != device) || described.rank > max_rank || !is_in_memory(array, described))
      return py::none();
    words[0] = device;
    word = tensor_word(array, described);
  }
  if (words[0] == 0) return py::none();
  return py::bytes(reinterpret_cast<const char*>(words.data()), count * sizeof(std::uint64_t));
}

}  // namespace lossfold::python
