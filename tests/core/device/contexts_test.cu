// Calls after a reset, and in contexts other than the primary one. These tests reset the GPU, so they are a
// program of their own, and keep nothing from one to the next.
#include <optional>

#include "rows/support.hpp"

namespace lossfold::test {
namespace {

using detail::find_in_driver;

void driver_ok(CUresult status) { detail::check(status, "a test's call of the driver"); }

//! Cross-entropy on rows for a block with more than 48 KiB of shared memory, a cluster of 8 and a cooperative
//! grid.
void check_long_rows(const device_executor<>& gpu) {
  for (const dims& shape : {dims{300, 16000}, dims{60, 128256}, dims{1, 3000000}}) {
    INFO("shape " << shape);
    const index_t length = shape[1];
    numbers logits;
    for (index_t i = 0; i < shape[0] * length; ++i) logits.push_back(static_cast<double>(i % length % 7));
    const array<> x(logits);
    const auto dx = array<>::poisoned(shape[0] * length);
    const auto total = static_cast<double>(exact_logsumexp({logits.begin(), logits.begin() + length}));
    check_close(mean(gpu, rows(cross_entropy{}), with_grad(x.as(shape), dx.as(shape)),
                     per_row(labels(numbers(shape[0], 3)))),
                total - 3, 2e-6);
    check_close(dx.read().back(), std::exp(logits.back() - total) / static_cast<double>(shape[0]), 1e-5);
  }
}

bool has_primary_context() {
  unsigned flags = 0;
  int is_active = 0;
  driver_ok(find_in_driver<PFN_cuDevicePrimaryCtxGetState_v7000>("cuDevicePrimaryCtxGetState")(0, &flags,
                                                                                               &is_active));
  return is_active != 0;
}

TEST_CASE("after a reset, executors run, and leave the program's new memory alone") {
  const auto kept = make_executor();
  std::optional<device_executor<>> dropped(std::in_place);
  check_long_rows(kept);
  cuda_ok(cudaDeviceReset());

  // These are likely to get the addresses of the old workspaces.
  const numbers sevens(1 << 17, 7);
  const array<> first(sevens), second(sevens);
  dropped.reset();
  check_long_rows(device_executor<>{});
  check_long_rows(kept);
  CHECK(first.read() == sevens);
  CHECK(second.read() == sevens);
}

TEST_CASE("an executor's call can be the first thing after a reset") {
  const auto kept = make_executor();
  cuda_ok(cudaDeviceReset());
  CHECK(sum(kept, identity{}, view(static_cast<const float*>(nullptr), 0)) == 0);
}

TEST_CASE("calls stay in a context that the driver made, and start no other") {
  check_long_rows(make_executor());
  cuda_ok(cudaDeviceReset());
  REQUIRE_FALSE(has_primary_context());
  for (int turn = 0; turn < 2; ++turn) {
    CUcontext made = nullptr;
    driver_ok(find_in_driver<PFN_cuCtxCreate_v11040>("cuCtxCreate")(&made, nullptr, 0, 0, 0));
    const std::shared_ptr<CUctx_st> owner(made, find_in_driver<PFN_cuCtxDestroy_v4000>("cuCtxDestroy"));
    check_long_rows(device_executor<>{});
    CHECK(detail::current_context().handle == made);
    CHECK_FALSE(has_primary_context());
  }
}

__global__ void idle_kernel() {}

TEST_CASE("a whole GPU runs the largest clusters, if it and the code have any") {
  const auto gpu = make_executor();
  const detail::device_kernel kernel(idle_kernel, /*takes_shared_memory=*/true);
  const auto context = open_context(gpu);
  const detail::kernel_properties code = context.properties_of(kernel);
  if (context.device().multiprocessors < 64) SKIP("this may be part of a GPU");
  CHECK(code.cluster_blocks == (code.architecture >= 90 ? detail::tuning::most_cluster_blocks : 1));
  CHECK(context.device().multiprocessors ==
        detail::device_attribute(cudaDevAttrMultiProcessorCount, gpu.device()));
}

TEST_CASE("calls run in a green context, whether it is current or only their stream's") {
  check_long_rows(make_executor());
  constexpr int version = 12050;
  const auto make_stream =
      find_in_driver<PFN_cuGreenCtxStreamCreate_v12050>("cuGreenCtxStreamCreate", version);
  if (make_stream == nullptr) SKIP("the driver has no green contexts");
  CUdevResource whole{};
  driver_ok(find_in_driver<PFN_cuDeviceGetDevResource_v12040>("cuDeviceGetDevResource", version)(
      0, &whole, CU_DEV_RESOURCE_TYPE_SM));

  // The second part is too scattered for large clusters.
  for (const auto& [count, flags] :
       {std::pair{16U, 0U}, {2U, unsigned{CU_DEV_SM_RESOURCE_SPLIT_IGNORE_SM_COSCHEDULING}}}) {
    CUdevResource part{};
    unsigned parts = 1;
    driver_ok(find_in_driver<PFN_cuDevSmResourceSplitByCount_v12040>("cuDevSmResourceSplitByCount", version)(
        &part, &parts, &whole, nullptr, flags, count));
    INFO(part.sm.smCount << " multiprocessors");
    CUdevResourceDesc description = nullptr;
    driver_ok(find_in_driver<PFN_cuDevResourceGenerateDesc_v12040>("cuDevResourceGenerateDesc", version)(
        &description, &part, 1));
    CUgreenCtx green = nullptr;
    driver_ok(find_in_driver<PFN_cuGreenCtxCreate_v12040>("cuGreenCtxCreate", version)(
        &green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM));
    const std::shared_ptr<CUgreenCtx_st> owner(
        green, find_in_driver<PFN_cuGreenCtxDestroy_v12040>("cuGreenCtxDestroy", version));

    CUstream stream = nullptr;
    driver_ok(make_stream(&stream, green, CU_STREAM_NON_BLOCKING, 0));
    const std::shared_ptr<CUstream_st> stream_owner(stream, cudaStreamDestroy);
    CHECK(detail::device_properties::of(0, stream).multiprocessors == static_cast<int>(part.sm.smCount));
    check_long_rows(device_executor<>{stream});

    CUcontext converted = nullptr;
    driver_ok(find_in_driver<PFN_cuCtxFromGreenCtx_v12040>("cuCtxFromGreenCtx", version)(&converted, green));
    detail::pushed_context current;
    driver_ok(current.push(converted));
    check_long_rows(device_executor<>{});
  }
}

}  // namespace
}  // namespace lossfold::test
