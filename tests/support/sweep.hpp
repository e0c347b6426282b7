//! Dense comparisons of a float functor with a formula in long double.
#pragma once

#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <cmath>
#include <cstddef>
#include <limits>
#include <ostream>
#include <random>
#include <vector>

#include "support/pointwise.hpp"

namespace lossfold::test {

inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
inline constexpr double infinite = std::numeric_limits<double>::infinity();

//! Matches a float result against a reference that is given to about seven digits.
inline auto near(double want) { return Catch::Matchers::WithinRel(want, 1e-6); }

//! Random numbers that are the same with every standard library.
class sampler {
 public:
  double uniform(double low, double high) {
    return low + (high - low) * static_cast<double>(bits_()) * 0x1p-32;
  }
  double decades(double low, double high) { return std::pow(10.0, uniform(low, high)); }

  //! A mean within the count's noise, within a small factor of it, or unrelated to it.
  double mean_for(double count) {
    const double kind = uniform(0, 3);
    if (kind < 1) return decades(-9, 9);
    return (count + 0.5) * std::exp(uniform(-1, 1) * (kind < 2 ? 8 / std::sqrt(count + 1) : 1));
  }

 private:
  std::mt19937 bits_{1};
};

using exact_point = std::vector<long double>;

struct sweep_errors {
  double worst = 0;  //!< The largest relative error; NaN if any result is.
  double of_mean = 0;
  std::vector<float> point;
  double got = 0;
  double want = 0;

  friend std::ostream& operator<<(std::ostream& out, const sweep_errors& errors) {
    out.precision(9);
    out << "at";
    for (const float x : errors.point) out << ' ' << x;
    out << " got " << errors.got << ", want " << errors.want;
    out.precision(2);
    return out << ": worst relative error " << errors.worst << "; of the mean " << errors.of_mean;
  }
};

//! Compares `f` with `reference` at `size` points from `draw`, which takes a sampler and returns `values`.
template <int K, class F, class Draw, class Reference>
sweep_errors sweep(const F& f, std::size_t size, Draw draw, Reference reference) {
  sampler random;
  std::vector<values<float, K>> points(size);
  for (auto& point : points) point = static_cast<values<float, K>>(draw(random));
  const std::vector<float> results = values_at(f, points);

  sweep_errors errors;
  long double total = 0;
  long double total_error = 0;
  for (std::size_t i = 0; i < size; ++i) {
    const exact_point exact(points[i].items, points[i].items + K);
    const long double want = reference(exact);
    total += want;
    total_error += results[i] - want;
    const auto error = static_cast<double>(std::abs((results[i] - want) / want));
    if (error > errors.worst || std::isnan(error)) {
      errors = {error, 0, {points[i].items, points[i].items + K}, results[i], static_cast<double>(want)};
    }
  }
  errors.of_mean = static_cast<double>(std::abs(total_error / total));
  return errors;
}

}  // namespace lossfold::test
