//! What the tests of row losses share.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "support/tensor.hpp"

namespace lossfold::test {

using labels = array<std::int64_t>;

inline placement dense_at(const extents& shape, index_t first = 0) {
  const dims strides = detail::row_major_strides(shape);
  return {shape, {strides.begin(), strides.end()}, first, first + count_of(shape) + 1};
}

#if defined(__CUDACC__)
//! The GPU, posing as a smaller one, so that short rows take the paths of long ones.
template <class Backend>
struct small_gpu : detail::executor_base {
  using backend_type = Backend;
  static constexpr bool on_device = true;

  detail::device_properties device = detail::device_properties::of(0);
  std::shared_ptr<detail::workspace> scratch = std::make_shared<detail::workspace>();

  friend detail::device_context open_context(const small_gpu& gpu) {
    return {nullptr, gpu.device, *gpu.scratch};
  }
};

//! The GPU as it is; with little shared memory; with that and no clusters; and with no cooperative launch
//! either.
template <class Backend = default_backend>
std::vector<small_gpu<Backend>> row_executors() {
  require_gpu();
  std::vector<small_gpu<Backend>> all(4);
  for (const int i : {1, 2, 3}) {
    all[i].device.multiprocessors = 8;
    all[i].device.shared_bytes = 66 << 10;
  }
  all[2].device.has_clusters = all[3].device.has_clusters = false;
  all[3].device.has_cooperative_launch = false;
  return all;
}
using other_backend = backend::cub;

struct short_rows_context : detail::device_context {
  using device_context::device_context;
};

//! The GPU, for rows of a few elements, each of which one thread takes. It leaves out the two kernels for
//! longer rows, which such a call never launches, and which are most of its compile time.
struct short_rows_executor : small_gpu<default_backend> {
  friend short_rows_context open_context(const short_rows_executor& gpu) {
    return {nullptr, gpu.device, *gpu.scratch};
  }
};

template <class Pass>
const detail::row_kernels* code_for(const short_rows_context& /*context*/,
                                    detail::row_pass_tag<Pass> /*pass*/) {
  using namespace detail;
  // A pass that reads only the per-row operands has a kernel of its own.
  constexpr auto only =
      row_loss_kernel<Pass,
                      std::conditional_t<Pass::evaluator::reads_rows, solo_row<Pass>, strided_row<Pass>>>;
  static const row_kernels code(launch_rows, row_traits_of<Pass>,
                                {{only, only, only, finalize_totals<typename Pass::sink_type>}});
  return &code;
}
#else
template <class Backend = void>
std::vector<host_executor> row_executors() {
  return {host_executor{}};
}
using other_backend = void;
using short_rows_executor = host_executor;
#endif

using exact_row = std::vector<long double>;

inline exact_row exact(const numbers& items) { return {items.begin(), items.end()}; }

inline long double exact_logsumexp(const exact_row& x) {
  const long double largest = *std::max_element(x.begin(), x.end());
  long double total = 0;
  for (const long double item : x) total += std::exp(item - largest);
  return largest + std::log(total);
}

inline exact_row exact_log_softmax(exact_row x, long double temperature = 1) {
  for (long double& item : x) item /= temperature;
  const long double total = exact_logsumexp(x);
  for (long double& item : x) item -= total;
  return x;
}

//! The gradient of `f` at `x`, by central differences in long double.
inline numbers numeric_gradient(const std::function<long double(const exact_row&)>& f, const numbers& at) {
  constexpr long double step = 0x1p-20L;
  exact_row x = exact(at);
  numbers slopes;
  for (long double& item : x) {
    item += step;
    const long double above = f(x);
    item -= 2 * step;
    slopes.push_back(static_cast<double>((above - f(x)) / (2 * step)));
    item += step;
  }
  return slopes;
}

//! Each item within `relative` of the largest that is wanted.
inline void check_gradient(const numbers& got, const numbers& want, double relative = 1e-5) {
  REQUIRE(got.size() == want.size());
  double largest = 0;
  for (const double item : want) largest = std::max(largest, std::abs(item));
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (!is_within(got[i], want[i], relative * largest))
      FAIL("item " << i << " is " << got[i] << ", not " << want[i]);
  }
}

struct row_result {
  double value;
  numbers gradient;
};

//! The loss of the one row `logits`, and its gradient.
template <class Executor = default_executor, class F, class... Rest>
row_result of_one_row(const F& loss, const numbers& logits, const Rest&... rest) {
  const auto executor = make_executor<Executor>();
  const auto gradient = array<>::poisoned(static_cast<index_t>(logits.size()));
  const double value = sum(executor, rows(loss), with_grad(array<>(logits), gradient), rest...);
  return {value, gradient.read()};
}

}  // namespace lossfold::test
