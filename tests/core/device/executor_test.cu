// What a device executor promises about streams, graphs, threads and memory.
#include <thrust/device_vector.h>

#include <atomic>
#include <chrono>
#include <functional>
#include <thread>

#include "support/executors.hpp"

namespace lossfold::test {
namespace {

constexpr index_t size = 1 << 20;

TEMPLATE_LIST_TEST_CASE("a sum has the same bits 1,000 times", "[repeated]", executors) {
  const auto gpu = make_executor<TestType>();
  numbers xs(size + 1);
  numbers ys(size + 1);
  for (index_t i = 0; i <= size; ++i) {
    xs[i] = static_cast<double>(i % 1021) / 1024;
    ys[i] = static_cast<double>(i % 3);
  }
  const array<> x(xs);
  const array<> y(ys);
  const auto sums = array<double>::poisoned(1000);
  for (int run = 0; run < 1000; ++run) sum_into(gpu, sums.slice(run, 1), poisson_nll{}, x, y);
  CHECK(sums.read() == numbers(1000, sums.read()[0]));
  check_close(sums.read()[0], 1275561.584, 2e-7);
}

// Used nowhere else, so that its kernels are first loaded during a capture.
struct rate {
  template <class T>
  LOSSFOLD_HD T operator()(T x) const {
    return lf::exp(x);
  }
};

TEMPLATE_LIST_TEST_CASE("the first call ever can be captured, and the graph outlives the executor", "",
                        executors) {
  const owned_stream stream;
  for (const index_t count : {size, index_t{0}, index_t{1}, index_t{5000}, index_t{20001}}) {
    const array<> x(numbers(size, 0));
    const auto out = array<>::poisoned(1);
    const auto replay =
        capture(stream.handle, [&] { sum_into(TestType{stream.handle}, out, rate{}, x.slice(0, count)); });
    CHECK(out.read()[0] == out.poison);

    x.assign(std::vector<float>(size, 1));
    const TestType newcomer{stream.handle};
    replay();
    check_close(out.read()[0], 2850325.087 * static_cast<double>(count) / size);
  }
}

TEMPLATE_LIST_TEST_CASE("a sum has one result in a graph, on a stream with a counter and on one without", "",
                        executors) {
  const owned_stream early;
  const array<> x(example::random_source{}.normal<double>(size));
  const auto sums = array<double>::poisoned(3);
  const auto sum_on = [&](const owned_stream& stream, int place) {
    sum_into(TestType{stream.handle}, sums.slice(place, 1), rate{}, x);
  };
  capture(early.handle, [&] { sum_on(early, 0); })();
  sum_on(early, 1);
  for (int i = 0; i < detail::tuning::stream_counters; ++i) const owned_stream spent;
  sum_on(owned_stream{}, 2);

  double want = 0;
  for (const double item : x.read()) want += std::exp(item);
  check_close(sums.read()[0], want, 2e-7);
  CHECK(sums.read() == numbers(3, sums.read()[0]));
}

TEST_CASE("calls with several passes and a growing workspace can be captured, and repeat their bits") {
  const owned_stream stream;
  const device_executor gpu{stream.handle};
  const index_t initial_bytes = gpu.workspace_bytes();
  CHECK(initial_bytes < 1 << 20);

  constexpr index_t rows = size / 4;
  const array<double> x{0, 0, 0, 0};
  const array<double> y(numbers(size, 0));
  const auto means = array<double>::poisoned(rows);
  const auto dx = array<double>::poisoned(4);
  const auto replay = capture(stream.handle, [&] {
    mean_into(gpu, means.as({rows, 1}), ignore_nan(mse{}), with_grad(x, dx), y.as({rows, 4}));
  });
  CHECK(gpu.workspace_bytes() > initial_bytes);

  x.assign({1, 2, 3, 4});
  replay();
  CHECK(means.read() == numbers(rows, 7.5));
  CHECK(dx.read() == numbers{rows * 0.5, rows * 1.0, rows * 1.5, rows * 2.0});

  y.assign(example::random_source{}.normal<double>(size));
  replay();
  const numbers first = dx.read();
  for (int run = 0; run < 20; ++run) {
    replay();
    CHECK(dx.read() == first);
  }
}

struct line_error {
  template <class T>
  LOSSFOLD_HD T operator()(const values<T, 2>& p, T x) const {
    return (p[0] + p[1] * x) * (p[0] + p[1] * x);
  }
};

TEST_CASE("a captured fit sees new parameters, coefficients and offsets") {
  const owned_stream stream;
  const device_executor gpu{stream.handle};
  const array<> theta{0, 0};
  const array<std::int64_t> offsets{0, 0, 0};
  const array<> ones(numbers(2 * size, 1));
  const auto found = array<double>::poisoned(16);
  const auto replay = capture(stream.handle, [&] {
    sum_into(gpu, found.slice(0, 1), line_error{},
             with_full_hessian(parameters<2>(theta), found.slice(1, 2), found.slice(3, 4)),
             ones.slice(0, size));
    sum_into(gpu, found.slice(7, 1), square{},
             with_full_hessian(linear(ones.as({size, 2}), theta), found.slice(8, 2), found.slice(10, 4)));
    sum_into(gpu, segments(found.slice(14, 2), offsets), square{}, ones.as({size}));
  });
  theta.assign({1, 2});
  offsets.assign({0, 5, size});
  constexpr double n = size;
  for (int run = 0; run < 3; ++run) {
    replay();
    CHECK(found.read() == numbers{9 * n, 6 * n, 6 * n, 2 * n, 2 * n, 2 * n, 2 * n, 9 * n, 6 * n, 6 * n, 2 * n,
                                  2 * n, 2 * n, 2 * n, 5, n - 5});
  }
}

TEST_CASE("linear and segments count more than 2^32 elements", "[large]") {
  const auto gpu = make_executor();
  constexpr index_t count = (index_t{1} << 32) + 5;
  constexpr double n = count;
  const array<> one{1};
  const auto found = array<double>::poisoned(5);
  sum_into(gpu, found.slice(0, 1), square{},
           with_full_hessian(linear(view(one.data(), {count, 1}, {0, 0}), one), found.slice(1, 1),
                             found.slice(2, 1)));
  sum_into(gpu, segments(found.slice(3, 2), array<std::int64_t>{1, n - 2, n}), square{},
           view(one.data(), {count}, {0}));
  CHECK(found.read() == numbers{n, 2 * n, 2 * n, n - 3, 2});
}

TEST_CASE("memory that a capture allocates can be used in it") {
  const owned_stream stream;
  const device_executor gpu{stream.handle};
  const auto out = array<>::poisoned(1);
  capture(stream.handle, [&] {
    float* zeros = nullptr;
    cuda_ok(cudaMallocAsync(&zeros, size * sizeof(float), stream.handle));
    cuda_ok(cudaMemsetAsync(zeros, 0, size * sizeof(float), stream.handle));
    sum_into(gpu, out, poisson_nll{}, view(zeros, size), view(zeros, size));
    cuda_ok(cudaFreeAsync(zeros, stream.handle));
  })();
  CHECK(out.read()[0] == size);
}

TEST_CASE("a call that would wait is refused during a capture, which survives") {
  const owned_stream stream;
  const device_executor gpu{stream.handle};
  const array<> x{0};
  const auto out = array<>::poisoned(1);
  capture(stream.handle, [&] {
    CHECK_REJECTED("use the _into form", sum(gpu, poisson_nll{}, x, x));
    sum_into(gpu, out, poisson_nll{}, x, x);
  })();
  CHECK(out.read()[0] == 1);
}

// This cannot pass under compute-sanitizer, which makes launches synchronous.
TEST_CASE("an _into call returns while its stream is blocked", "[asynchronous]") {
  const owned_stream stream;
  const device_executor gpu{stream.handle};
  const array<> x(numbers(size, 0));
  const auto out = array<>::poisoned(1);
  sum(gpu, poisson_nll{}, x, x);  // CUDA may synchronize while it loads a kernel.

  struct gate {
    std::atomic<bool> open{false};
    std::atomic<bool> gave_up{false};
  } blocker;
  const auto block = [](void* argument) {
    auto& state = *static_cast<gate*>(argument);
    for (int waited = 0; !state.open && !state.gave_up; ++waited) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      state.gave_up = waited == 20000;
    }
  };
  cuda_ok(cudaLaunchHostFunc(stream.handle, block, &blocker));
  sum_into(gpu, out, poisson_nll{}, x, x);
  blocker.open = true;
  CHECK(out.read()[0] == size);
  CHECK_FALSE(blocker.gave_up);
}

TEST_CASE("threads do not disturb each other, on their own executors or on one") {
  const owned_stream streams[2];
  const device_executor first{streams[0].handle};
  const array<> x[2] = {array<>(numbers(size, 0)), array<>(numbers(size, 1))};
  const double want[2] = {1048576, 2850325.087};
  constexpr int runs = 200;

  for (const device_executor<>& second : {device_executor{streams[1].handle}, first}) {
    const array<> sums[2] = {array<>::poisoned(runs), array<>::poisoned(runs)};
    numbers returned[2];
    const auto work = [&](const device_executor<>& gpu, int i) {
      for (int run = 0; run < runs; ++run) {
        sum_into(gpu, sums[i].slice(run, 1), poisson_nll{}, x[i], 0);
        if (run % 20 == 0) returned[i].push_back(sum(gpu, poisson_nll{}, x[i], 0));
      }
    };
    std::thread other(work, second, 1);
    work(first, 0);
    other.join();
    for (const int i : {0, 1}) {
      check_close(sums[i].read(), numbers(runs, want[i]));
      check_close(returned[i], numbers(runs / 20, want[i]));
    }
  }
}

TEST_CASE("an executor can take its workspace from the caller") {
  const owned_stream stream;
  std::size_t taken = 0;
  const device_executor gpu{stream.handle, [&](std::size_t bytes) {
                              void* block = nullptr;
                              cuda_ok(cudaMalloc(&block, bytes));
                              taken += bytes;
                              return std::shared_ptr<void>(block, cudaFree);
                            }};
  CHECK(taken == 0);
  const array<> x(numbers(size, 0));
  CHECK(sum(gpu, poisson_nll{}, x, x) == size);
  CHECK(taken > 0);
  CHECK(gpu.workspace_bytes() == static_cast<index_t>(taken));

  const device_executor starved{stream.handle, [](std::size_t /*bytes*/) { return nullptr; }};
  CHECK_THROWS_AS(sum(starved, poisson_nll{}, x, x), cuda_error);
}

TEST_CASE("memory must be where the executor can reach it") {
  const auto gpu = make_executor();
  const std::vector<float> pageable{1, 2};
  const auto out = array<>::poisoned(1);
  int reaches_pageable = 0;
  cuda_ok(cudaDeviceGetAttribute(&reaches_pageable, cudaDevAttrPageableMemoryAccess, gpu.device()));
  if (reaches_pageable != 0) {
    CHECK(sum(gpu, identity{}, pageable) == 3);
  } else {
    CHECK_REJECTED("operand 1 is in host memory", sum_into(gpu, out, identity{}, pageable));
    CHECK(out.read()[0] == out.poison);
  }
  CHECK_REJECTED("operand 1 is in GPU memory", sum(host_executor{}, identity{}, out));

  float* pinned = nullptr;
  cuda_ok(cudaMallocHost(&pinned, sizeof(float)));
  *pinned = 5;
  CHECK(sum(gpu, identity{}, view(pinned, 1)) == 5);
  CHECK(sum(host_executor{}, identity{}, view(pinned, 1)) == 5);
  cuda_ok(cudaFreeHost(pinned));
}

TEST_CASE("another GPU's memory is refused") {
  const auto gpu = make_executor();
  if (example::gpu_count() < 2) SKIP("needs two GPUs");
  const array<> here{1};
  cuda_ok(cudaSetDevice(1));
  const array<> there{2};
  CHECK_REJECTED("is on GPU 1, but the executor runs on GPU 0", sum(gpu, identity{}, there));
  CHECK(sum(gpu, identity{}, here) == 1);
  cuda_ok(cudaSetDevice(0));
}

void check_device_lambdas(const device_executor<>& gpu) {
  const thrust::device_vector<float> x(std::vector<float>{1, 2, 3});
  const float shift = 0.5F;
  const auto shifted = [shift] __device__(float value) { return value + shift; };
  CHECK(sum(gpu, shifted, x) == 7.5F);
  CHECK(mean(gpu, ignore_target(shifted, 3), x) == 2);
  CHECK(sum(host_executor{}, [](float value) { return 2 * value; }, std::vector<float>{1, 2}) == 6);
}

TEST_CASE("lambdas and Thrust vectors work") { check_device_lambdas(make_executor()); }

TEST_CASE("without a GPU, making an executor throws cuda_error") {
  if (example::gpu_count() > 0) SKIP("there is a GPU");
  const auto has_code =
      Catch::Matchers::MessageMatches(Catch::Matchers::ContainsSubstring("finding a GPU failed"));
  CHECK_THROWS_MATCHES(device_executor<>{}, cuda_error, has_code);
}

}  // namespace
}  // namespace lossfold::test
