// Runs the library's kernel-matrix algorithms on a GPU. Their host code is compiled into this module, and
// NVRTC compiles each GPU kernel on its first launch.
#include <array>

#include <lossfold/detail/device/launch.hpp>
#include <lossfold/detail/matrices/sweeps/launch.hpp>

#include "late_kernel.hpp"
#include "matrix_code.hpp"
#include "signals.hpp"
#include "streams.hpp"

namespace lossfold::python {
namespace {

//! A launcher names a kernel by a `kernel_name<...>`. Only some need the kernel function's formula.
kernel_catalogue::recipe matrix_recipes(const device_compiler& compile,
                                        const device_compiler& compile_steps) {
  return [=](const std::string& name) {
    const bool has_formula = name.find("matrix_kernel") != std::string::npos;
    return std::pair(has_formula ? compile : compile_steps,
                     "lossfold::detail::named_kernel" + name.substr(name.find('<')));
  };
}

//! An executor that takes its GPU kernels from a `kernel_catalogue`, and its memory and sort from Python.
struct late_executor : detail::executor_base {
  static constexpr bool on_device = true;

  cudaStream_t stream;
  const detail::device_properties& device;
  detail::workspace& scratch;
  kernel_catalogue& kernels;
  const matrix_call& call;
  const placement& where;

  friend std::shared_ptr<void> allocate_lasting(const late_executor& executor, index_t bytes) {
    return executor.where.allocate(static_cast<std::size_t>(bytes));
  }

  friend void sort_by_key(const late_executor& executor, const detail::keyed_items& arrays) {
    executor.call.sort_on_device(arrays);
  }

  friend detail::device_context open_context(const late_executor& executor) {
    heed_signals();  // Each step of a solver passes here, so Ctrl-C takes effect between launches.
    return {executor.stream, executor.device, executor.scratch};
  }

  template <class Name>
  friend const detail::device_kernel& find_kernel(const late_executor& executor,
                                                  detail::kernel_name<Name> name) {
    return executor.kernels.find(typeid(name));
  }

  template <class Action>
  friend void for_each_item(const late_executor& executor, index_t count, index_t /*cost*/,
                            const Action& action) {
    detail::launch_items(open_context(executor), find_kernel(executor, detail::kernel_name<Action>{}),
                         &action, count);
  }
};

//! The three overloads turn run-time choices into an instantiation of `run_matrix_call`.
template <class T, int Slots, bool IsScaled, int... Operations>
auto runner_of(operation kind, detail::indices<Operations...> /*all*/) {
  return std::array{
      run_matrix_call<static_cast<operation>(Operations), T, Slots, IsScaled, true, late_executor>...}
      .at(static_cast<int>(kind));
}

template <class T, int Slots>
auto runner_of(operation kind, bool is_scaled) {
  constexpr detail::make_indices<static_cast<int>(operation::predict) + 1> all;
  return is_scaled ? runner_of<T, Slots, true>(kind, all) : runner_of<T, Slots, false>(kind, all);
}

template <class T>
auto runner_of(operation kind, int slots, bool is_scaled) {
  return slots == few_kernel_parameters ? runner_of<T, few_kernel_parameters>(kind, is_scaled)
                                        : runner_of<T, most_kernel_parameters>(kind, is_scaled);
}

}  // namespace

matrix_code load_device_matrix_code(int device, const device_compiler& compile,
                                    const device_compiler& compile_steps, operation kind, bool in_double,
                                    int slots, bool is_scaled) {
  return {[run = in_double ? runner_of<double>(kind, slots, is_scaled)
                           : runner_of<float>(kind, slots, is_scaled),
           properties = detail::device_properties::of(device),
           kernels = std::make_shared<kernel_catalogue>(matrix_recipes(compile, compile_steps))](
              const matrix_call& call, const placement& where) {
    const detail::device_scope current(properties.id, as_stream(where.stream_or_threads));
    detail::workspace scratch([&](std::size_t bytes) { return allocate(properties.id, where, bytes); });
    return run({{}, as_stream(where.stream_or_threads), properties, scratch, *kernels, call, where}, call);
  }};
}

}  // namespace lossfold::python
