//! Passes for the library's launchers to run on a simulated machine.
#pragma once

#include <lossfold/detail/rows/launch.hpp>
#include <lossfold/device_executor.hpp>
#include <lossfold/lossfold.hpp>

#include "core/device/simulated_cuda.hpp"
#include "support/tensor.hpp"

namespace lossfold::test {

//! A view of floats that are never read. Arrays at different `place`s do not overlap.
inline strided_view<float> unread_floats(std::uintptr_t place, const dims& shape) {
  // NOLINTNEXTLINE(*-int-to-ptr)
  return view(reinterpret_cast<float*>(simulated_machine::memory_start + ((place + 1) << 44U)), shape);
}

//! Stands in for any kernel whose resource limits do not matter.
inline constexpr simulated_kernel small_kernel{8, 256};

//! A row loss of some float operands, with a total, and a gradient by the first.
class LOSSFOLD_LOCAL simulated_row_loss {
 public:
  explicit simulated_row_loss(int operands = 1)
      : operands_(operands),
        code_(detail::launch_rows, {4, 4 * operands, 8, true},
              {{&strided_, &solo_, &teams_, &small_kernel}}) {}

  //! Returns the plan of the kernel that it launched. A `summed` gradient is shared by all the rows.
  detail::row_geometry run(const device_executor<>& gpu, index_t count, index_t length, int axis = 1,
                           bool summed = false) const {
    const dims space = axis == 1 ? dims{count, length} : dims{length, count};
    dims row_shape = space;
    row_shape[axis] = 1;
    const auto array = [&](int place, const dims& shape) {
      return detail::layout_of(unread_floats(static_cast<std::uintptr_t>(place), shape), {});
    };
    std::vector<detail::row_array> arrays{{array(0, {1}), detail::role::total, false}};
    for (int i = 1; i <= operands_; ++i) arrays.push_back({array(i, space), detail::role::skip, true});
    arrays.push_back(
        {array(operands_ + 1, space), summed ? detail::role::per_output : detail::role::store, true});
    const auto order = detail::order_axes(arrays, row_shape, 0);

    detail::row_geometry plan{};
    simulated_machine& machine = *simulated_machine::current;
    machine.launches.clear();
    machine.on_launch = [&](const simulated_launch& launch, void** arguments) {
      if (launch.kernel != &small_kernel) plan = *static_cast<const detail::row_geometry*>(arguments[3]);
    };
    auto context = open_context(gpu);
    code_.run(context, code_, {{nullptr, nullptr, {}}, arrays, {space, axis, row_shape}, order, count});
    machine.on_launch = nullptr;
    return plan;
  }

 private:
  // As ptxas reports them for cross-entropy.
  simulated_kernel strided_{3, 9344};
  simulated_kernel solo_{6, 128};
  simulated_kernel teams_{3, 384};
  int operands_;
  detail::row_kernels code_;
};

}  // namespace lossfold::test
