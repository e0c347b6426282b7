// Runs calls on a GPU with the library's driver and launchers. NVRTC compiles each kernel at first use.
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

//! Copies on a stream of its own, so that it waits for no other work and invalidates no capture.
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
    compiled_.functor = facts_.functor;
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
  [[nodiscard]] const functor_layout& functor() const override { return compiled_.functor; }

  void run(detail::call_description call, std::optional<int> axis, placement where) const override {
    cudaStream_t stream = as_stream(where.stream_or_threads);
    const detail::device_scope current(device_.id, stream);
    detail::workspace scratch([&](std::size_t bytes) { return allocate(device_.id, where, bytes); });
    detail::device_context context(stream, device_, scratch);
    drive(context, std::move(call), axis, compiled_);
  }

 private:
  using row_stage = detail::row_stage<detail::row_kernels, detail::elementwise_kernels>;

  //! A table of the kernels in `list<call::pass<number>>`, where `list` and `pass` are C++ names.
  template <class Table, class Traits>
  const Table* table(typename Table::launcher launch, const Traits& traits, const std::string& list,
                     const std::string& pass, int number) {
    const std::string name = list + "<call::" + pass + "<" + std::to_string(number) + ">>";
    typename Table::sources sources;
    for (int id = 0; id < Table::size; ++id)
      sources[id] = &kernels_.emplace_back(compile_, detail::kernel_expression(name, id));
    const auto made = std::make_shared<const Table>(launch, traits, sources);
    tables_.push_back(made);
    return made.get();
  }

  const detail::elementwise_kernels* pass(int number) {
    return table<detail::elementwise_kernels>(
        number < first_value_scratch ? detail::launch_shaped : detail::launch_axis,
        facts_.passes[number].elements, "elementwise_kernel_list", "pass", number);
  }

  const detail::predictor_kernels* predictor(int number) {
    return table<detail::predictor_kernels>(detail::launch_predictor, facts_.passes[number].predictor,
                                            "predictor_kernel_list", "linear", number);
  }

  row_stage stage(int number, int gradients) {
    row_stage made{table<detail::row_kernels>(detail::launch_rows, facts_.passes[number].rows,
                                              "row_kernel_list", "pass", number),
                   {pass(first_value_scratch + number)},
                   facts_.value_planes[number]};
    for (int i = 0; i < gradients; ++i) made.reducers.push_back(pass(first_gradient_scratch + i));
    return made;
  }

  detail::device_properties device_;
  device_compiler compile_;
  call_facts facts_;
  std::deque<late_kernel> kernels_;
  std::vector<std::shared_ptr<const void>> tables_;
  compiled_call<detail::elementwise_kernels, detail::row_kernels, detail::predictor_kernels> compiled_{};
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
