// Captures a call in a CUDA graph, and replays the graph on new data. The loss stays in GPU memory.
#include "support.hpp"

namespace lf = lossfold;
using example::check;

int main() {
  return example::run_on_gpu([] {
    cudaStream_t stream = nullptr;
    check(cudaStreamCreate(&stream));
    const lf::device_executor gpu{stream};

    constexpr std::size_t size = 1 << 20;
    const example::buffer<float> log_rate(gpu, size);
    const example::buffer<float> counts(gpu, std::vector<float>(size, 2));
    const example::buffer<float> loss(gpu, 1);

    cudaGraph_t graph = nullptr;
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    lf::mean_into(gpu, lf::view(loss.data(), 1), lf::poisson_nll{}, log_rate, counts);
    check(cudaStreamEndCapture(stream, &graph));

    cudaGraphExec_t step = nullptr;
    check(cudaGraphInstantiate(&step, graph));
    for (const float value : {0.0F, 0.7F, 1.4F}) {
      log_rate.assign(std::vector<float>(size, value));
      check(cudaGraphLaunch(step, stream));
      std::printf("log rate %.1f: loss %.5f\n", value, loss.to_host()[0]);
    }

    check(cudaGraphExecDestroy(step));
    check(cudaGraphDestroy(graph));
    check(cudaStreamDestroy(stream));
  });
}
