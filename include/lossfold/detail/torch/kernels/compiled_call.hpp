//! The type-erased boundary between code that knows a functor and code that knows PyTorch's tensors.
//! No header in this folder includes PyTorch's.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <vector>

#include <lossfold/view.hpp>

namespace lossfold::detail::pytorch {

enum class element : unsigned char { boolean, int64, float16, bfloat16, float32, float64 };

//! A set of operands: bit `i` stands for operand `i`.
using operand_set = unsigned;

constexpr operand_set only(std::size_t operand) { return 1U << operand; }
constexpr operand_set first_operands(std::size_t count) { return only(count) - 1; }
constexpr bool contains(operand_set set, std::size_t operand) { return (set & only(operand)) != 0; }

//! A strided view without its element type.
struct erased_view {
  void* data = nullptr;
  dims shape;
  dims strides;

  template <class T>
  [[nodiscard]] strided_view<T> as() const {
    return lossfold::view(static_cast<T*>(data), shape, strides);
  }
};

//! What a compiled call computes; see the members of `kernels_of` with the same names.
enum class job : unsigned char { value, fused, gradients, along };

//! The operands by which `job::along` takes the first derivative, and then the second.
struct derivative_order {
  std::size_t first = 0;
  std::size_t second = 0;
};

//! The arguments of a compiled call.
struct request {
  const void* state = nullptr;  //!< What the functor is made from.
  bool mean = false;            //!< Whether to average the elements of an output, or sum them.
  const erased_view* operands = nullptr;
  const erased_view* derivatives = nullptr;  //!< A gradient for each operand, or the two of `job::along`.
  erased_view output;                        //!< Only a shape, for a job that writes no value.
  erased_view upstream;
  derivative_order order;

  int threads = 1;         //!< On the CPU.
  void* stream = nullptr;  //!< On a GPU, as is `allocate`.
  std::shared_ptr<void> (*allocate)(std::size_t bytes) = nullptr;
};

//! One job of one functor, compiled for one kind of device and one list of element types.
struct compiled_call {
  job kind;
  bool on_device;
  element compute;                //!< Also the type of the output and of the upstream gradient.
  std::vector<element> operands;  //!< A gradient has its operand's type.
  operand_set variables;          //!< The operands whose gradients it writes.
  void (*run)(const request&);
  //! For `job::fused` on a GPU: multiplies the dense gradients by the one-element upstream gradient.
  void (*rescale)(const request&);
};

inline constexpr unsigned rescale_threads = 512;

//! The grid of `rescale_kernel`. The largest fills any GPU, yet exits in a few microseconds if it is idle.
constexpr unsigned rescale_blocks(index_t size, index_t elements_per_thread) {
  return static_cast<unsigned>(
      std::min<index_t>(ceil_div(size, rescale_threads * elements_per_thread), 1024));
}

}  // namespace lossfold::detail::pytorch
