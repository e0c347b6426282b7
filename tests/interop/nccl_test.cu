// All-reducing partials, over every GPU that is present.
#include <lossfold/interop/nccl.cuh>

#include "support/executors.hpp"

namespace lossfold::test {
namespace {

TEST_CASE("every rank gets the mean of all shards") {
  require_gpu();
  const int ranks = example::gpu_count();
  std::vector<ncclComm_t> communicators(ranks);
  REQUIRE(ncclCommInitAll(communicators.data(), ranks, nullptr) == ncclSuccess);

  std::vector<device_executor<>> gpus;
  std::vector<example::buffer<partial>> partials;
  partial want;
  for (int rank = 0; rank < ranks; ++rank) {
    cuda_ok(cudaSetDevice(rank));
    const auto& gpu = gpus.emplace_back();
    const double count = rank + 2;
    reduce_into(gpu, partials.emplace_back(gpu, 1), reducer::partial{}, square{},
                array<>(numbers(rank + 2, count)));
    want += {count * count * count, count};
  }
  CHECK_REJECTED("communicator is null", all_reduce(gpus[0], partials[0], nullptr));

  REQUIRE(ncclGroupStart() == ncclSuccess);
  for (int rank = 0; rank < ranks; ++rank) all_reduce(gpus[rank], partials[rank], communicators[rank]);
  REQUIRE(ncclGroupEnd() == ncclSuccess);

  for (int rank = ranks - 1; rank >= 0; --rank) {
    cuda_ok(cudaSetDevice(rank));
    const partial got = partials[rank].to_host()[0];
    CHECK(numbers{got.sum, got.weight} == numbers{want.sum, want.weight});
    ncclCommDestroy(communicators[rank]);
  }
}

TEST_CASE("a non-blocking communicator is awaited") {
  const auto gpu = make_executor();
  const example::buffer<partial> total(gpu, {partial{6, 4}});
  ncclUniqueId id{};
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclComm_t communicator = nullptr;
  REQUIRE(ncclGetUniqueId(&id) == ncclSuccess);
  const ncclResult_t started = ncclCommInitRankConfig(&communicator, 1, id, 0, &config);
  REQUIRE((started == ncclSuccess || started == ncclInProgress));

  all_reduce(gpu, total, communicator);
  ncclResult_t status = ncclInProgress;
  REQUIRE(ncclCommGetAsyncError(communicator, &status) == ncclSuccess);
  CHECK(status == ncclSuccess);
  CHECK(total.to_host()[0].mean() == 1.5);
  ncclCommAbort(communicator);
}

}  // namespace
}  // namespace lossfold::test
