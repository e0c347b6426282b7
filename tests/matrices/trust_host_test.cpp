// Which expanded distances a sweep on tensor cores trusts.
#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include <catch2/catch_test_macros.hpp>

#include <lossfold/detail/matrices/sweeps/tensor/trust.hpp>

namespace lossfold::detail {
namespace {

using tuning::matrices::most_entry_error;

//! That of points whose squared norms are about 1.
constexpr float usual_floor = 0x1p-10F;

template <class Formula>
float harmless_error_of(const Formula& formula) {
  struct kernel {
    const Formula& formula;
    [[nodiscard]] float at(float squared_distance) const {
      return static_cast<float>(formula(squared_distance));
    }
  };
  float harmless_error = std::numeric_limits<float>::infinity();
  for (int probe = 0; probe < tuning::matrices::kernel_probes; ++probe) {
    const float found = probe_harmless_error(kernel{formula}, usual_floor, probe);
    REQUIRE(found > 0);
    harmless_error = std::min(harmless_error, found);
  }
  return harmless_error;
}

float error_ratio_of(const std::vector<float>& point, int chunk_steps) {
  const auto dimension = static_cast<int>(point.size());
  expansion_error error;
  float norm = 0;
  for (int axis = 0; axis < dimension; ++axis) {
    error.add(point[axis], axis / step_axes, chunk_steps, dimension);
    norm += point[axis] * point[axis];
  }
  const auto chunks = static_cast<int>(ceil_div(dimension, chunk_steps * step_axes));
  return error.ratio(norm, chunks, dimension, tuning::matrices::sm_90_cut_loss);
}

TEST_CASE("a smooth kernel's harmless error is the tolerance over its greatest relative slope",
          "[pairwise]") {
  const auto check = [](float harmless_error, double slope) {
    CHECK(harmless_error * slope / most_entry_error > 0.95);
    CHECK(harmless_error * slope / most_entry_error < 1.05);
  };
  for (const double rate : {0.5, 3.0, 100.0}) {
    for (const double size : {1e-20, 1.0, -3e38}) {
      CAPTURE(rate, size);
      check(harmless_error_of([&](double d) { return size * std::exp(-rate * d); }), rate);
    }
  }
  check(harmless_error_of([](double d) { return (1 + std::sqrt(3 * d)) * std::exp(-std::sqrt(3 * d)); }),
        1.5);
  check(harmless_error_of([](double d) { return 3 * std::exp(-d) + std::exp(-21 * d); }), 6);
  check(harmless_error_of([](double d) { return std::exp(-d) / (1 + 4 * d); }), 5);
  check(harmless_error_of([](double d) { return std::exp(-std::sqrt(d)); }),
        0.5 / std::sqrt(usual_floor / 2));
}

TEST_CASE("a step, a zero or NaN leaves only the last places of its distance", "[pairwise]") {
  constexpr double at = 0.3;
  constexpr double last_places = 4 * rounding_error * at;
  CHECK(harmless_error_of([](double d) { return d < at ? 2 : 1; }) <= last_places);
  CHECK(harmless_error_of([](double d) { return d < at ? 1 : 0; }) <= last_places);
  CHECK(harmless_error_of([](double d) { return d - at; }) <= last_places);
  CHECK(harmless_error_of([](double d) { return d < at ? 1 : std::nan(""); }) <= last_places);
  CHECK(harmless_error_of([](double d) { return d < at ? 1 : HUGE_VAL; }) <= last_places);
}

TEST_CASE("the flattest kernel's harmless error is far below the floor, so that no distance turns negative",
          "[pairwise]") {
  CHECK(harmless_error_of([](double /*d*/) { return 1; }) < usual_floor / 100);
}

TEST_CASE("a large coordinate costs more the more products follow it in its chunk", "[pairwise]") {
  const auto with_spike = [](int dimension, int axis, int chunk_steps) {
    std::vector<float> point(dimension, 0.01F);
    point[axis] = 100;
    return error_ratio_of(point, chunk_steps) / rounding_error;
  };
  // Two roundings, and a fifth of one for each product that is cut below the spike's.
  CHECK(std::abs(with_spike(10, 3, 1) - (2 + 10 / 5.0)) < 0.01);
  CHECK(std::abs(with_spike(60, 0, 4) - (2 + 60 / 5.0)) < 0.01);
  CHECK(std::abs(with_spike(60, 59, 4) - (2 + 16 / 5.0)) < 0.01);
  CHECK(std::abs(with_spike(128, 32, 2) - (2.5 + 32 / 5.0)) < 0.01);
  CHECK(std::abs(error_ratio_of(std::vector<float>(16, 7), 1) / rounding_error - 2.2) < 0.01);
}

TEST_CASE("a trusted pair's error is within the harmless error and a few last places of its distance",
          "[pairwise]") {
  constexpr float ratio = 3 * rounding_error;
  for (const float harmless_error : {0.0F, 1e-7F, 1e-6F}) {
    for (int i = -40; i <= 40; ++i) {
      const float norm = std::exp2(static_cast<float>(i) / 4);
      CAPTURE(harmless_error, norm);
      const float least = least_trusted({1, -2, usual_floor, harmless_error}, norm, ratio);
      const float without_relief = std::max(0.4F * norm, usual_floor);
      CHECK(least >= usual_floor);
      CHECK(ratio * 2 * norm <= 1.0001 * (harmless_error + 5 * ratio * least));
      if (ratio * 2 * norm <= harmless_error) CHECK(least == usual_floor);
      if (ratio * 2 * norm > 3 * harmless_error) CHECK(least == without_relief);
    }
  }
  // A point at the centre has no share, and one that does not fit has no norm.
  const float none = std::numeric_limits<float>::quiet_NaN();
  CHECK(least_trusted({1, -2, usual_floor, 1e-6F}, 0, none) == usual_floor);
  CHECK(least_trusted({1, -2, usual_floor, 1e-6F}, none, none) == usual_floor);
}

TEST_CASE("a sampled error is the kernel's slope times what the dot product loses", "[pairwise]") {
  struct exponential {
    float rate;
    [[nodiscard]] float at(float squared_distance) const { return -std::exp(-rate * squared_distance); }
  };
  constexpr float ratio = 8 * rounding_error;
  // Twice the dot product is 2, which loses 16 roundings where exact differences would lose 2.
  const auto pair = [&](float rate) { return sampled_error::of_pair(exponential{rate}, 2, 4, ratio); };
  CHECK(std::abs(pair(1).entries / std::exp(-2.0) - 1) < 1e-6);
  CHECK(std::abs(pair(1).errors / pair(1).entries / (14 * rounding_error) - 1) < 0.01);
  CHECK_FALSE(pair(1).is_too_large());
  CHECK(pair(4).is_too_large());

  const auto orthogonal = sampled_error::of_pair(exponential{4}, 4, 4, ratio);
  const auto close = sampled_error::of_pair(exponential{4}, 0, 4, 0);
  CHECK(orthogonal.errors == 0);
  CHECK(sampled_error::merged(pair(4), orthogonal).is_too_large());
  CHECK_FALSE(sampled_error::merged(pair(4), close).is_too_large());
}

TEST_CASE("pairs nearer than every sample are close, unless the kernel is flat for their row", "[pairwise]") {
  const point_scale scale{1, -2, usual_floor, 0, 2};
  CHECK(least_trusted_after_sampling(scale, usual_floor) == usual_floor);
  CHECK(least_trusted_after_sampling(scale, 0.4F) == 1.8F);
  CHECK(least_trusted_after_sampling(scale, 3) == 3);
}

TEST_CASE("close pairs count more against tensor cores unless the kernel is flat", "[pairwise]") {
  constexpr float ratio = 3 * rounding_error;
  const auto weight = [](float norm, float harmless_norm) {
    return close_sample_weight(norm,
                               least_trusted({1, -2, usual_floor, 2 * ratio * harmless_norm}, norm, ratio));
  };
  for (const float harmless_norm : {0.6F, 100.0F}) CHECK(weight(1, harmless_norm) == 1);
  for (const float harmless_norm : {0.0F, 0.1F, 0.4F}) CHECK(weight(1, harmless_norm) == 3);
  CHECK(weight(std::numeric_limits<float>::quiet_NaN(), 1) == 3);
}

}  // namespace
}  // namespace lossfold::detail
