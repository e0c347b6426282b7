// Computes one mean over shards of different sizes, one on each GPU, and combines them with NCCL.
#include <lossfold/interop/nccl.cuh>

#include "support.hpp"

namespace lf = lossfold;

void check_nccl(ncclResult_t status) {
  if (status != ncclSuccess) throw lf::nccl_error(status);
}

struct shard {
  lf::device_executor<> gpu;
  example::buffer<float> log_rate;
  example::buffer<float> counts;
  example::buffer<lf::partial> partial;

  shard(example::random_source& random, std::size_t size)
      : log_rate(gpu, random.normal(size)), counts(gpu, random.uniform(size, 0, 10)), partial(gpu, 1) {}
};

int main() {
  return example::run_on_gpu([] {
    const int ranks = example::gpu_count();
    std::vector<ncclComm_t> communicators(ranks);
    check_nccl(ncclCommInitAll(communicators.data(), ranks, nullptr));

    example::random_source random;
    std::vector<shard> shards;
    for (int rank = 0; rank < ranks; ++rank) {
      example::check(cudaSetDevice(rank));
      const shard& mine = shards.emplace_back(random, (rank + std::size_t{1}) << 20);
      lf::reduce_into(mine.gpu, mine.partial, lf::reducer::partial{}, lf::poisson_nll{}, mine.log_rate,
                      mine.counts);
    }

    check_nccl(ncclGroupStart());
    for (int rank = 0; rank < ranks; ++rank)
      lf::all_reduce(shards[rank].gpu, shards[rank].partial, communicators[rank]);
    check_nccl(ncclGroupEnd());

    const lf::partial whole = shards.back().partial.to_host()[0];
    std::printf("mean %.6f of %.0f elements on %d GPU(s)\n", whole.mean(), whole.weight, ranks);
    for (ncclComm_t communicator : communicators) check_nccl(ncclCommDestroy(communicator));
  });
}
