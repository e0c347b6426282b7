// Sizes beyond 32 bits, and accuracy at the benchmark's sizes.
#include <cstdint>

#include "support/device_zeros.cuh"
#include "support/executors.hpp"

namespace lossfold::test {
namespace {

TEMPLATE_LIST_TEST_CASE("sizes beyond 32 bits are counted whole", "[large]", executors) {
  const auto gpu = make_executor<TestType>();
  for (const index_t size : {(index_t{1} << 31) - 1, (index_t{1} << 32) + 5}) {
    const auto x = device_zeros<std::uint8_t>(size);
    cuda_ok(cudaMemset(x.get(), 1, 1));
    cuda_ok(cudaMemset(x.get() + size / 2, 2, 1));
    cuda_ok(cudaMemset(x.get() + size - 1, 4, 1));
    CHECK(sum(gpu, square{}, view(x.get(), size)) == 21);
    // Arrays that are misaligned to each other take the other loop: 1 + 2 * 4 + 16.
    CHECK(sum(gpu, mse{}, view(x.get(), size - 1), view(x.get() + 1, size - 1)) == 25);
  }
  CHECK(gpu.workspace_bytes() < 1 << 20);
}

TEST_CASE("offsets beyond 32 bits reach every row and column", "[large]") {
  const auto gpu = make_executor();
  constexpr index_t rows = 65537;
  constexpr index_t columns = 32768;
  const auto x = device_zeros<std::uint8_t>(rows * columns);
  cuda_ok(cudaMemset(x.get() + 1, 2, 1));
  cuda_ok(cudaMemset(x.get() + rows * columns - 1, 3, 1));
  const auto matrix = view(x.get(), {rows, columns});

  const auto by_row = array<>::poisoned(rows);
  numbers want(rows);
  want.front() = 4;
  want.back() = 9;
  sum_into(gpu, by_row.as({rows, 1}), square{}, matrix);
  CHECK(by_row.read() == want);

  const auto by_column = array<>::poisoned(columns);
  want.assign(columns, 0);
  want[1] = 4;
  want.back() = 9;
  sum_into(gpu, by_column.as({1, columns}), square{}, matrix);
  CHECK(by_column.read() == want);
  CHECK(gpu.workspace_bytes() < rows * columns / 50);
}

__device__ double uniform_at(std::uint64_t counter) {
  for (const std::uint64_t multiplier :
       {0x9E3779B97F4A7C15ULL, 0xD6E8FEB86659FD93ULL, 0xD6E8FEB86659FD93ULL}) {
    counter *= multiplier;
    counter ^= counter >> 32;
  }
  return (static_cast<double>(counter >> 11) + 0.5) * 0x1p-53;
}

//! Draws the benchmark's inputs, and sums the textbook loss in double, one sum for each thread.
__global__ void draw_and_sum(float* x, float* y, index_t size, poisson_options options, double* sums) {
  const index_t thread = index_t{blockIdx.x} * blockDim.x + threadIdx.x;
  double total = 0;
  for (index_t i = thread; i < size; i += index_t{gridDim.x} * blockDim.x) {
    const double normal = normcdfinv(uniform_at(2 * i + 1));
    x[i] = static_cast<float>(options.log_input ? normal : ::exp(normal));
    y[i] = static_cast<float>(10 * uniform_at(2 * i + 2));
    const double input = x[i];
    const double count = y[i];
    total += options.log_input ? ::exp(input) - count * input : input - count * ::log(input + options.eps);
    if (options.full && count > 1) total += count * ::log(count) - count + ::log(2 * M_PI * count) / 2;
  }
  sums[thread] = total;
}

TEST_CASE("the mean is within 2e-7 of double on the benchmark's inputs", "[large]") {
  const auto gpu = make_executor();
  const auto x = device_zeros<float>(1 << 28);
  const auto y = device_zeros<float>(1 << 28);
  const auto sums = array<double>::poisoned(1 << 18);
  for (const index_t size : {1 << 12, 1 << 16, 1 << 21, 1 << 28}) {
    for (const poisson_options options :
         {poisson_options{true, false}, {true, true}, {false, false}, {false, true}}) {
      INFO("size " << size << ", log_input " << options.log_input << ", full " << options.full);
      draw_and_sum<<<1024, 256>>>(x.get(), y.get(), size, options, sums.data());
      long double want = 0;
      for (const double part : sums.read()) want += part;
      check_close(mean(gpu, options, view(x.get(), size), view(y.get(), size)),
                  static_cast<double>(want / size), 2e-7);
    }
  }
}

}  // namespace
}  // namespace lossfold::test
