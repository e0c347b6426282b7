// Built twice, under two names for ENTRY_POINT.
#include <cstdint>
#include <lossfold/core.cuh>

namespace lf = lossfold;

extern "C" float ENTRY_POINT(const float* zeros, std::int64_t size) {  // NOLINT(*-identifier-naming)
  lf::device_executor gpu{};
  return lf::sum(gpu, lf::poisson_nll{}, lf::view(zeros, size), lf::view(zeros, size));
}
