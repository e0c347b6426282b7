#include <algorithm>
#include <deque>

#include <lossfold/detail/elementwise/launch.hpp>
#include <lossfold/detail/linear/launch.hpp>
#include <lossfold/detail/rows/launch.hpp>
#include <lossfold/detail/torch/kernels/compiled_call.hpp>

#include "../include/device_facts.hpp"
#include "late_kernel.hpp"
#include "streams.hpp"

namespace lossfold::python {
namespace {

using detail::check;
using detail::device_kernel;

//! On a stream of its own, so that it waits for no other work and ends no capture.
call_facts read_facts(const device_compiler& compile) {
  const auto [library, symbol] = load(compile, "&facts");
  const detail::relaxed_capture_scope relaxed;
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "making a stream");
  const std::unique_ptr<CUstream_st, decltype(&cudaStreamDestroy)> owner(stream, cudaStreamDestroy);
  void* address = nullptr;
  call_facts facts{};
  check(cudaLibraryGetGlobal(&address, nullptr, library, symbol.c_str()), "finding a call's facts");
  check(cudaMemcpyAsync(&facts, address, sizeof(facts), cudaMemcpyDeviceToHost, stream),
        "reading a call's facts");
  check(cudaStreamSynchronize(stream), "reading a call's facts");
  return facts;
}

class device_code final : public code {
 public:
  device_code(int device, device_compiler compile)
      : device_(detail::device_properties::of(device)),
        compile_(std::move(compile)),
        facts_(read_facts(compile_)) {
    const detail::summary_format format{facts_.summary_numbers, facts_.number_bytes};
    const bool has_summary = format.numbers > 0;
    compiled_.functor_bytes = facts_.functor_bytes;
    if (facts_.of_rows) {
      compiled_.rows = {stage(main_stage, facts_.gradients),
                        has_summary ? stage(summary_stage, 0) : row_stage{}, format};
    } else if (facts_.has_predictor) {
      compiled_.predictor = {predictor(main_stage), has_summary ? predictor(summary_stage) : nullptr, format};
    } else {
      compiled_.elements = {pass(main_stage), has_summary ? pass(summary_stage) : nullptr, format};
    }
  }

  [[nodiscard]] bool on_device() const override { return true; }
  [[nodiscard]] std::size_t functor_bytes() const override { return compiled_.functor_bytes; }

  void run(detail::call_description call, std::optional<int> axis, placement where) const override {
    cudaStream_t stream = as_stream(where.stream_or_threads);
    const detail::device_scope current(device_.id, stream);
    detail::workspace scratch([&](std::size_t bytes) { return allocate(device_.id, where, bytes); });
    detail::device_context context(stream, device_, scratch);
    drive(context, std::move(call), axis, compiled_);
  }

 private:
  using row_stage = detail::row_stage<detail::row_kernels, detail::pass_kernels>;

  static std::string pass_name(int number) { return "call::pass<" + std::to_string(number) + ">"; }
  static std::string sink_name(int number) { return "call::sink<" + std::to_string(number) + ">"; }

  const device_kernel::late* late(const std::string& kernel, const std::string& arguments) {
    return &kernels_.emplace_back(compile_, kernel + "<" + arguments + ">");
  }

  const detail::pass_kernels* pass(int number) {
    const pass_facts& known = facts_.passes[number];
    const std::string name = pass_name(number);
    passes_.emplace_back(new detail::pass_kernels{
        number < first_value_scratch ? detail::launch_shaped : detail::launch_axis, known.elements,
        device_kernel(late("flat_kernel", name)), device_kernel(late("finalize_totals", sink_name(number))),
        device_kernel(late("axis_kernel", name)), device_kernel(late("finalize_outputs", sink_name(number))),
        device_kernel(known.fits_short_axes ? late("short_axis_kernel", name) : nullptr)});
    return passes_.back().get();
  }

  const detail::predictor_kernels* predictor(int number) {
    const std::string name = "call::linear<" + std::to_string(number) + ">";
    predictors_.emplace_back(new detail::predictor_kernels{
        detail::launch_predictor, facts_.passes[number].predictor,
        device_kernel(late("predictor_kernel", name), device_kernel::takes_shared_memory{}), device_kernel(),
        device_kernel(late("thin_predictor_kernel", name)),
        device_kernel(late("finalize_totals", sink_name(number))),
        device_kernel(late("finalize_predictor", name + "::argument"))});
    return predictors_.back().get();
  }

  row_stage stage(int number, int gradients) {
    const auto reaching = [&, name = pass_name(number)](const char* row) {
      return late("row_loss_kernel", name + ", " + row + "<" + name + ">");
    };
    const device_kernel::takes_shared_memory holds_rows;
    row_passes_.emplace_back(new detail::row_kernels{
        detail::launch_rows, facts_.passes[number].rows, device_kernel(reaching("strided_row")),
        device_kernel(reaching("solo_row"), holds_rows), device_kernel(reaching("team_row"), holds_rows),
        device_kernel(late("finalize_totals", sink_name(number)))});
    row_stage made{
        row_passes_.back().get(), {pass(first_value_scratch + number)}, facts_.value_planes[number]};
    for (int i = 0; i < gradients; ++i) made.reducers.push_back(pass(first_gradient_scratch + i));
    return made;
  }

  detail::device_properties device_;
  device_compiler compile_;
  call_facts facts_;
  std::deque<late_kernel> kernels_;
  std::vector<std::unique_ptr<detail::pass_kernels>> passes_;
  std::vector<std::unique_ptr<detail::row_kernels>> row_passes_;
  std::vector<std::unique_ptr<detail::predictor_kernels>> predictors_;
  compiled_call<detail::pass_kernels, detail::row_kernels, detail::predictor_kernels> compiled_{};
};

}  // namespace

std::shared_ptr<code> load_device_code(int device, const device_compiler& compile) {
  const detail::device_scope current(device);
  return std::make_shared<device_code>(device, compile);
}

rescaler::rescaler(int device, const device_compiler& compile, const std::string& kernel)
    : device_(device),
      kernel_([source = std::make_shared<late_kernel>(compile, kernel)] { return source->function(); }) {}

void rescaler::run(std::uintptr_t data, index_t size, std::uintptr_t factor, std::uintptr_t stream) const {
  if (size == 0) return;
  const detail::device_scope current(device_, as_stream(stream));
  const unsigned blocks = detail::pytorch::rescale_blocks(size, 4);
  constexpr unsigned threads = detail::pytorch::rescale_threads;
  void* arguments[] = {&data, &size, &factor};
  check(cudaLaunchKernel(kernel_(), blocks, threads, static_cast<void**>(arguments), 0, as_stream(stream)),
        "rescaling a gradient");
}

}  // namespace lossfold::python
