//! Compiles a functor for the element types of your choice, for `pytorch::apply` in `torch.cuh` to run.
//! This header includes none of PyTorch's, so a file of kernels alone compiles much sooner.
//!
//! "Kernel" has PyTorch's meaning here: an operation's implementation for one device and element type.
#pragma once

#include <type_traits>
#include <vector>

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

#include <lossfold/detail/torch/kernels/instantiate.cuh>

namespace lossfold::pytorch {

//! Where the kernels of a `kernels_of` run.
struct on_host {};
struct on_device {};

//! The kernels of one loss. A call takes the kernel for which the fewest elements must be converted, and
//! converts a tensor only to the compute type.
using kernel_table = std::vector<detail::pytorch::compiled_call>;

//! Makes the entries of a `kernel_table`. Only the members that you call are compiled.
//!
//! `Place` is `on_host` or `on_device`. `Make` is a function that takes an `operation`'s state, as a
//! `const void*`, and returns the functor. `Elements` are the operands' types: float, double, `__half`,
//! `__nv_bfloat16`, `std::int64_t`, or `std::uint8_t` for a boolean tensor. The compute type is double if one
//! of them is, and otherwise float. `Variables` has bit `i` set for a gradient by operand `i`.
template <class Place, auto Make, class... Elements>
class LOSSFOLD_LOCAL kernels_of {
  using job = detail::pytorch::job;

  template <job Job, unsigned Variables>
  using compiled =
      detail::pytorch::instantiation<Job, Variables, std::is_same_v<Place, on_device>, Make, Elements...>;

 public:
  //! The loss alone. Every table needs one.
  static auto value() { return compiled<job::value, 0>::erased(); }

  //! The loss and its gradients in one pass, which the forward pass takes if the result is one number.
  template <unsigned Variables>
  static auto fused() {
    return compiled<job::fused, Variables>::erased();
  }

  //! The gradients alone, times the upstream gradient, for the backward pass.
  template <unsigned Variables>
  static auto gradients() {
    return compiled<job::gradients, Variables>::erased();
  }

  //! Any first or second derivative that no other kernel gives, slowly. The `Elements` must be double.
  static auto along() { return compiled<job::along, 0>::erased(); }
};

}  // namespace lossfold::pytorch

LOSSFOLD_END_HEADER
