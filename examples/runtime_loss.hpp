//! A loss that is compiled at run time, and then checked, planned and launched by the library's own driver.
//! This is plain C++. It uses `lossfold::detail`, which may change between releases.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <string>
#include <type_traits>
#include <vector>

#include <lossfold/detail/elementwise/call.hpp>
#include <lossfold/detail/elementwise/launch.hpp>
#include <lossfold/device_executor.hpp>

#include "nvrtc_program.hpp"

namespace example {

//! Compiles the `struct loss` that `text` defines, for floats `x` and `y` and the gradient by `x`. The first
//! symbol is that of the pass's traits, and the others are its kernels.
inline compiled_program compile_loss(const std::string& text, int architecture) {
  const char* const source = R"(
    #include <lossfold/detail/kernels.cuh>
    #include <lossfold/losses.hpp>
    namespace lf = lossfold;
    #include "user.hpp"

    namespace lossfold::detail {
    using call = signature<operand_of<float, float>, operand_of<float>>;
    static_assert(check_functor<::loss, call>());
    static_assert(cuda::std::is_empty_v<::loss>, "the loss can hold no data; make its parameters constants");
    using loss_pass = call_types<::loss, as_mean, call>::main_pass<backend::shared_memory, float*>;
    using loss_kernels = elementwise_kernel_list<loss_pass>;
    __device__ elementwise_traits loss_traits = loss_kernels::traits;
    }
    using namespace lossfold::detail;
  )";
  std::vector<std::string> names{"&loss_traits"};
  for (int id = 0; id < lossfold::detail::elementwise_kernels::size; ++id)
    names.push_back(lossfold::detail::kernel_expression("loss_kernels", id));
  return compile(source, names, architecture, text);
}

class LOSSFOLD_LOCAL runtime_loss {
 public:
  using input = lossfold::strided_view<const float>;
  using output = lossfold::strided_view<float>;

  //! Compiles for the current GPU.
  explicit runtime_loss(const std::string& text) : runtime_loss(compile_loss(text, current_architecture())) {}

  //! Does what `lf::mean_into(gpu, value, loss{}, lf::with_grad(x, dx), y)` does.
  void mean_into(const lossfold::device_executor<>& gpu, const output& value, const input& x,
                 const output& dx, const input& y) const {
    using namespace lossfold::detail;
    const call_arrays arrays{
        {layout_of(value, {"the output"}), layout_of(dx, {"the gradient of operand", 1})},
        {layout_of(x, {"operand", 1}), layout_of(y, {"operand", 2})},
        2};
    const char stateless_functor = 0;
    auto context = open_context(gpu);
    run_call(context, {arrays, reduction::mean_by_count, &stateless_functor, nullptr, nullptr},
             call_code<elementwise_call, const table*>{&kernels_});
  }

 private:
  using table = lossfold::detail::elementwise_kernels;

  explicit runtime_loss(const compiled_program& program)
      : library_(load(program.cubin), cudaLibraryUnload),
        kernels_(lossfold::detail::launch_shaped, traits(program.symbols[0]), kernels(program)) {}

  static int current_architecture() {
    using lossfold::detail::device_attribute;
    const int device = lossfold::detail::current_device();
    return 10 * device_attribute(cudaDevAttrComputeCapabilityMajor, device) +
           device_attribute(cudaDevAttrComputeCapabilityMinor, device);
  }

  static cudaLibrary_t load(const std::string& cubin) {
    cudaLibrary_t library = nullptr;
    lossfold::detail::check(
        cudaLibraryLoadData(&library, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
        "loading the loss");
    return library;
  }

  [[nodiscard]] table::sources kernels(const compiled_program& program) const {
    table::sources all;
    for (int id = 0; id < table::size; ++id) {
      cudaKernel_t found = nullptr;
      lossfold::detail::check(cudaLibraryGetKernel(&found, library_.get(), program.symbols[1 + id].c_str()),
                              "finding a kernel");
      all[id] = found;
    }
    return all;
  }

  //! The planners need the tile shapes and the state's size, which only the compiled code knows.
  [[nodiscard]] lossfold::detail::elementwise_traits traits(const std::string& symbol) const {
    void* address = nullptr;
    lossfold::detail::elementwise_traits found{};
    lossfold::detail::check(cudaLibraryGetGlobal(&address, nullptr, library_.get(), symbol.c_str()),
                            "finding the loss's traits");
    lossfold::detail::check(cudaMemcpy(&found, address, sizeof(found), cudaMemcpyDeviceToHost),
                            "reading the loss's traits");
    return found;
  }

  std::shared_ptr<std::remove_pointer_t<cudaLibrary_t>> library_;
  table kernels_;
};

}  // namespace example
