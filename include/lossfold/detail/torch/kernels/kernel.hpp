//! A compiled call of a functor, with its types erased. The headers in this folder do not include PyTorch's,
//! so a file of kernels compiles in seconds.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include <lossfold/view.hpp>

namespace lossfold::pytorch {

enum class element : unsigned char { boolean, int64, float16, bfloat16, float32, float64 };

//! A set of operands, one bit each.
using operand_set = unsigned;

constexpr operand_set only(std::size_t operand) { return 1U << operand; }
constexpr operand_set first_operands(std::size_t count) { return only(count) - 1; }
constexpr bool contains(operand_set set, std::size_t operand) { return (set & only(operand)) != 0; }

//! A strided view of whatever type the kernel expects in its place.
struct array {
  void* data = nullptr;
  dims shape;
  dims strides;

  template <class T>
  [[nodiscard]] strided_view<T> as() const {
    return view(static_cast<T*>(data), shape, strides);
  }
};

//! What a kernel writes.
enum class job : unsigned char {
  value,
  fused,      //!< The value, and the gradient of each of its variables.
  gradients,  //!< Those gradients alone, times the upstream gradient.
  along,      //!< The first and second derivative along a direction, times the upstream gradient.
};

struct request {
  const void* state = nullptr;  //!< What the functor is made from.
  bool mean = false;
  const array* operands = nullptr;
  const array* derivatives = nullptr;  //!< One for each operand, or the two of `job::along`.
  array output;                        //!< Only a shape, for a job that writes no value.
  array upstream;
  operand_set direction = 0;  //!< The operands that move together in `job::along`.

  int threads = 1;
  void* stream = nullptr;
  std::shared_ptr<void> (*allocate)(std::size_t bytes) = nullptr;

  operand_set across = 0;  //!< Those that move for the second derivative, if others than `direction`.
};

struct kernel {
  job kind;
  bool on_device;
  element compute;  //!< Also the type of the output and of the upstream gradient.
  //! A gradient has its operand's type. Operands beyond those of a call hold arbitrary values.
  std::vector<element> operands;
  operand_set variables;
  void (*run)(const request&);
  //! For `job::fused` on a GPU: multiplies its dense gradients by the one-element upstream gradient.
  void (*rescale)(const request&);
};

//! The kernels of one loss. A call takes the one that needs the fewest elements converted.
using kernel_table = std::vector<kernel>;

}  // namespace lossfold::pytorch
