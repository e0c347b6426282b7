// What row losses promise on a GPU: graphs, repeatable bits, rows that are not read, and 64-bit sizes.
#include "rows/support.hpp"
#include "support/device_zeros.cuh"

namespace lossfold::test {
namespace {

void sum_entropy(const device_executor<>& gpu, const array<>& total, const strided_view<bf16>& x,
                 const strided_view<bf16>& dx, const labels& chosen) {
  sum_into(gpu, total, ignore_target(rows(cross_entropy{}), -100), with_grad(x, dx), per_row(chosen));
}

TEST_CASE("a row loss can be captured on every path, and repeats its bits") {
  const owned_stream stream;
  for (const dims& shape :
       {dims{50000, 10}, dims{999, 1000}, dims{99, 20001}, dims{30, 100000}, dims{2, 1500000}}) {
    INFO("shape " << shape);
    const device_executor gpu{stream.handle};
    const array<bf16> x(example::random_source{}.normal<double>(shape[0] * shape[1]));
    const auto dx = array<bf16>::poisoned(shape[0] * shape[1]);
    const auto total = array<>::poisoned(1);
    const labels chosen(numbers(shape[0], 3));

    const auto replay =
        capture(stream.handle, [&] { sum_entropy(gpu, total, x.as(shape), dx.as(shape), chosen); });

    sum_entropy(gpu, total, x.as(shape), dx.as(shape), chosen);
    const auto first = std::pair{total.read(), dx.read()};
    for (int run = 0; run < 3; ++run) {
      total.assign({0});
      replay();
      const bool same = std::pair{total.read(), dx.read()} == first;
      CHECK(same);
    }
    CHECK(gpu.workspace_bytes() < 2 << 20);
  }
}

TEST_CASE("a dropped row is not read") {
  const auto gpu = make_executor();
  for (const index_t length : {10, 1000, 100000}) {
    // The second row lies where no memory is.
    const array<bf16> x(numbers(length, 0));
    const auto dx = array<bf16>::poisoned(2 * length);
    const auto total = array<>::poisoned(1);
    sum_entropy(gpu, total, view(x.data(), {2, length}, {index_t{1} << 42, 1}), dx.as({2, length}),
                labels{0, -100});
    check_close(total.read()[0], std::log(static_cast<double>(length)));
    CHECK(dx.read().back() == 0);
  }
}

//! The sum of squares of the first row plus all the others.
struct many_rows {
  template <class First, class... Others>
  LOSSFOLD_HD auto operator()(First first, Others... others) const {
    const auto joined = (first + ... + others);
    return lf::sum(joined * joined);
  }
};

TEST_CASE("a row loss runs where shared memory holds its rows for three blocks, for one, or for none") {
  auto gpu = row_executors()[0];
  for (const int shared_bytes : {gpu.device.shared_bytes, 64 << 10, 32 << 10}) {
    gpu.device.shared_bytes = shared_bytes;
    for (const index_t length : {3, 1001, 40001}) {
      // 60 of the longest rows are more than there are tasks, so a task adds up several.
      for (const index_t count : {index_t{1}, index_t{60}}) {
        CAPTURE(shared_bytes, length, count);
        numbers items;
        for (index_t i = 0; i < count * length; ++i) items.push_back(static_cast<double>(i % 5));
        const array<> x(items), shared(numbers(length, 1)), ones(numbers(count * length, 1));
        const auto dx = array<>::poisoned(count * length), d_shared = array<>::poisoned(length);
        const auto one = ones.as({count, length});
        const double total =
            sum(gpu, rows(many_rows{}), with_grad(x.as({count, length}), dx.as({count, length})),
                with_grad(shared.as({length}), d_shared.as({length})), one, one, one, one, one, one, one);

        double want = 0;
        numbers want_dx, want_shared(length);
        for (index_t i = 0; i < count * length; ++i) {
          want += (items[i] + 8) * (items[i] + 8);
          want_dx.push_back(2 * (items[i] + 8));
          want_shared[i % length] += want_dx.back();
        }
        check_close(total, want);
        check_close(dx.read(), want_dx, 0);
        check_close(d_shared.read(), want_shared, 0);
      }
    }
  }
}

TEST_CASE("a row loss reaches more than 2^32 elements, in many rows or in one", "[large]") {
  const auto gpu = make_executor();
  for (const dims& shape : {dims{65537, 65536}, dims{1, (index_t{1} << 32) + 5}}) {
    const index_t size = shape[0] * shape[1];
    const auto x = device_zeros<bf16>(size);
    const bf16 peak = 16.0F;
    cuda_ok(cudaMemcpy(x.get() + size - 2, &peak, sizeof(peak), cudaMemcpyHostToDevice));
    const auto total = array<>::poisoned(1);
    const auto length = static_cast<double>(shape[1]);
    sum_entropy(gpu, total, view(x.get(), shape), view(x.get(), shape),
                labels(numbers(shape[0], length - 1)));

    const double last_total = length - 1 + std::exp(16.0);
    check_close(total.read()[0], static_cast<double>(shape[0] - 1) * std::log(length) + std::log(last_total));
    bf16 tail[3];
    cuda_ok(cudaMemcpy(tail, x.get() + size - 3, sizeof(tail), cudaMemcpyDeviceToHost));
    check_close({__bfloat162float(tail[0]), __bfloat162float(tail[1]), __bfloat162float(tail[2])},
                {1 / last_total, std::exp(16.0) / last_total, 1 / last_total - 1}, rounding<bf16>);
  }
}

}  // namespace
}  // namespace lossfold::test
