// The host pads a short row, and sweeps it together with its neighbours. Neither may show in any result.
#include <random>
#include <stdexcept>

#include "rows/support.hpp"

namespace lossfold::test {
namespace {

//! Fills the rows that no function may see.
constexpr float forbidden = 99;

struct checked_square {
  template <class T>
  T operator()(T x) const {
    if (x == forbidden) throw std::domain_error("forbidden");
    return x * x;
  }
};

//! Takes `sweeps` sweeps, so that the first sweeps of neighbours differ in their types or in their numbers.
struct uneven_sweeps {
  static constexpr int reductions = 3;

  template <class Row, class Number>
  auto operator()(Row x, Number scale, int sweeps) const {
    decltype(lf::sum(x)) total = scale;
    if (sweeps == 2) total = total + lf::sum(lf::map(checked_square{}, x));
    if (sweeps >= 1) total = total + lf::logsumexp(x * scale);
    return total;
  }
};

struct uneven_rows {
  static constexpr index_t count = 45;
  index_t width;
  dims strides;
  std::vector<float> x = std::vector<float>(count * width);
  float scales[count]{};
  int sweeps[count]{};
  bool keep[count]{};

  uneven_rows(index_t length, bool is_strided)
      : width(length), strides(is_strided ? dims{1, count} : dims{length, 1}) {
    std::mt19937 random(static_cast<unsigned>(length));
    std::uniform_real_distribution<float> uniform(-2, 2);
    for (index_t row = 0; row < count; ++row) {
      scales[row] = uniform(random);
      sweeps[row] = row < 12 ? 1 : static_cast<int>(random() % 3);
      keep[row] = random() % 5 != 0;
      for (index_t i = 0; i < width; ++i)
        x[at(row, i)] = keep[row] && sweeps[row] > 0 ? uniform(random) : forbidden;
    }
  }

  [[nodiscard]] index_t at(index_t row, index_t i) const { return row * strides[0] + i * strides[1]; }

  //! Overwrites `size` rows from `first` on with their gradients.
  void run(index_t first, index_t size, float* losses) {
    const auto some = lf::view(x.data() + at(first, 0), {size, width}, {strides[0], strides[1]});
    transform_into(host_executor{}, per_row(lf::view(losses + first, size)), masked(rows(uneven_sweeps{})),
                   with_grad(some, some), per_row(lf::view(scales + first, size)),
                   per_row(lf::view(sweeps + first, size)), per_row(lf::view(keep + first, size)));
  }
};

void check_row(const uneven_rows& before, const uneven_rows& after, index_t row, float loss) {
  const int sweeps = before.keep[row] ? before.sweeps[row] : 0;
  const long double scale = before.scales[row];
  exact_row scaled;
  for (index_t i = 0; i < before.width; ++i) scaled.push_back(before.x[before.at(row, i)] * scale);
  const long double log_total = exact_logsumexp(scaled);
  long double total = (before.keep[row] ? scale : 0) + (sweeps >= 1 ? log_total : 0);
  double worst = 0;
  for (index_t i = 0; i < before.width; ++i) {
    const long double x = before.x[before.at(row, i)];
    total += sweeps == 2 ? x * x : 0;
    const long double slope =
        (sweeps == 2 ? 2 * x : 0) + (sweeps >= 1 ? scale * std::exp(scaled[i] - log_total) : 0);
    const auto error = static_cast<double>(std::abs(after.x[after.at(row, i)] - slope));
    if (!(error <= worst) && !std::isnan(worst)) worst = error;
  }
  CHECK(worst < 2e-6);
  CHECK(std::abs(loss - total) < 2e-6 * (1 + std::abs(total)));
}

TEST_CASE("a short row has the same bits among its neighbours as alone") {
  for (const index_t width : {1, 2, 10, 16, 17, 33, 200, 512, 513}) {
    for (const bool is_strided : {false, true}) {
      CAPTURE(width, is_strided);
      const uneven_rows before(width, is_strided);
      uneven_rows together = before;
      uneven_rows alone = before;
      std::vector<float> losses(uneven_rows::count);
      std::vector<float> lone_losses(uneven_rows::count);
      together.run(0, uneven_rows::count, losses.data());
      for (index_t row = 0; row < uneven_rows::count; ++row) {
        check_row(before, together, row, losses[row]);
        alone.run(row, 1, lone_losses.data());
      }
      CHECK(losses == lone_losses);
      CHECK(together.x == alone.x);
    }
  }
}

TEST_CASE("an exception from a short row reaches the caller") {
  uneven_rows all(10, false);
  std::fill_n(all.sweeps, uneven_rows::count, 2);
  std::fill_n(all.keep, uneven_rows::count, true);
  std::fill(all.x.begin(), all.x.end(), 1.0F);
  all.x[all.at(20, 9)] = forbidden;
  std::vector<float> losses(uneven_rows::count);
  CHECK_THROWS_AS(all.run(0, uneven_rows::count, losses.data()), std::domain_error);
}

}  // namespace
}  // namespace lossfold::test
