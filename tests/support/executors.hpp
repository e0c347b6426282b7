//! Lets one test run on the host under a C++ compiler, and on the GPU under nvcc.
#pragma once

#include <algorithm>
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_exception.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <limits>
#include <tuple>
#include <type_traits>
#include <vector>

#if defined(__CUDACC__)
#include <lossfold/cub_backend.cuh>
#endif

#include "support.hpp"
#include "support/processor.hpp"

namespace lf = lossfold;

namespace lossfold::test {

#if defined(__CUDACC__)
using default_executor = device_executor<>;
using executors = std::tuple<device_executor<backend::shared_memory>, device_executor<backend::cub>>;
#else
using default_executor = host_executor;
using executors = std::tuple<host_executor>;
#endif

template <class Executor = default_executor>
Executor make_executor() {
  require_processor();
  return Executor{};
}

// The toolkit's 16-bit types where there is one, so that a run with it and a run without cover all four.
#if __has_include(<cuda_bf16.h>)
using fp16 = __half;
using bf16 = __nv_bfloat16;
#else
using fp16 = float16;
using bf16 = bfloat16;
#endif

using numbers = std::vector<double>;
inline constexpr double nan = std::numeric_limits<double>::quiet_NaN();
inline constexpr double inf = std::numeric_limits<double>::infinity();

template <class T>
inline constexpr bool is_narrow = std::is_class_v<T> && sizeof(T) == 2;

//! The largest relative error of rounding to `T`.
template <class T>
inline constexpr double rounding = std::is_same_v<T, bf16>    ? 0x1p-8
                                   : std::is_same_v<T, fp16>  ? 0x1p-11
                                   : std::is_same_v<T, float> ? 0x1p-24
                                                              : 0x1p-53;

//! An array where the default executor runs, filled from and read as doubles.
template <class T = float>
class array : public example::buffer<T> {
 public:
  explicit array(const numbers& items) : example::buffer<T>(placement(), narrowed(items)) {}
  array(std::initializer_list<double> items) : array(numbers(items)) {}

  //! For outputs: a value that no test expects.
  static array poisoned(index_t size) { return array(numbers(static_cast<std::size_t>(size), poison)); }
  static constexpr double poison = 112;

  [[nodiscard]] flat_view<T> slice(index_t first, index_t size) const {
    return view(this->data() + first, size);
  }

  [[nodiscard]] numbers read() const {
    numbers items;
    items.reserve(this->size());
    for (const T& item : this->to_host()) {
      items.push_back(static_cast<double>(static_cast<std::conditional_t<is_narrow<T>, float, T>>(item)));
    }
    return items;
  }

 private:
  struct placement {
    static constexpr bool on_device = default_executor::on_device;
    placement() { require_processor(); }
  };

  static std::vector<T> narrowed(const numbers& items) {
    std::vector<T> result(items.size());
    std::transform(items.begin(), items.end(), result.begin(),
                   [](double item) { return static_cast<T>(item); });
    return result;
  }
};

//! NaN matches NaN, and an infinity itself.
inline bool is_within(double got, double want, double allowed) {
  return got == want || (std::isnan(got) && std::isnan(want)) ||
         (std::isfinite(want) && std::abs(got - want) <= allowed);
}

//! The default allows a few roundings in float. An expected zero must be exact.
inline void check_close(const numbers& got, const numbers& want, double relative = 5e-7) {
  REQUIRE(got.size() == want.size());
  std::size_t i = 0;
  while (i < got.size() && is_within(got[i], want[i], relative * std::abs(want[i]))) ++i;
  if (i < got.size()) {
    FAIL_CHECK("item " << i << " is " << got[i] << ", not " << want[i] << "; relative error "
                       << got[i] / want[i] - 1);
  }
}

inline void check_close(double got, double want, double relative = 5e-7) {
  check_close(numbers{got}, numbers{want}, relative);
}

//! In the 2-norm, for results whose items may cancel.
inline double relative_error(const numbers& got, const numbers& want) {
  REQUIRE(got.size() == want.size());
  double error = 0;
  double norm = 0;
  for (std::size_t i = 0; i < got.size(); ++i) {
    error += (got[i] - want[i]) * (got[i] - want[i]);
    norm += want[i] * want[i];
  }
  return std::sqrt(error / norm);
}

struct identity {
  template <class T>
  LOSSFOLD_HD T operator()(T x) const {
    return x;
  }
};

struct square {
  template <class T>
  LOSSFOLD_HD T operator()(T x) const {
    return x * x;
  }
};

}  // namespace lossfold::test

//! The call must throw `std::invalid_argument` with `text` in its message.
#define CHECK_REJECTED(text, ...)                            \
  CHECK_THROWS_MATCHES((__VA_ARGS__), std::invalid_argument, \
                       Catch::Matchers::MessageMatches(Catch::Matchers::ContainsSubstring(text)))
