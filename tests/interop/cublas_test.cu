// Heads with cuBLAS's products.
#include <lossfold/interop/cublas.hpp>

#include "heads/support.hpp"
#include "support/gpu.cuh"

namespace lossfold::test {
namespace {

TEMPLATE_TEST_CASE("a head runs on cuBLAS", "", float, double, bf16, fp16) {
  const auto gpu = make_executor();
  check_classifications<TestType>(gpu, cublas(gpu));
}

TEST_CASE("a captured head waits for no count, and sees the labels of each replay") {
  const owned_stream stream;
  const device_executor gpu{stream.handle};
  const cublas products(gpu);
  const classification<bf16> problem(300, 16, 27);
  const std::vector<std::int64_t> labels = problem.labels.to_host();
  problem.labels.assign(std::vector<std::int64_t>(300, -100));
  const auto replay = capture(stream.handle, [&] { problem.run(gpu, products, 128); });
  problem.labels.assign(labels);
  replay();
  problem.check();
}

}  // namespace
}  // namespace lossfold::test
