// Rounding takes no row loss outside its range, and the ends of the range keep their gradients.
#include "rows/support.hpp"

namespace lossfold::test {
namespace {

constexpr int bounded_rows = 200;
constexpr index_t bounded_length = 7;

//! Each of many seeded rows, times `factor`, and moved by up to `noise`.
numbers seeded_row(unsigned seed, double factor, double noise) {
  const placement where{{}, {}, 0, bounded_length};
  numbers row = layout_source(seed).input_at<float>(where, -3, 3).before;
  const numbers moves = layout_source(seed + bounded_rows).input_at<float>(where, -1, 1).before;
  for (std::size_t i = 0; i < row.size(); ++i) row[i] = factor * row[i] + noise * moves[i];
  return row;
}

//! Compares each seeded row with itself times `factor`, exactly and nearly.
template <class F>
void check_range(const F& loss, double factor, double most) {
  for (unsigned seed = 0; seed < bounded_rows; ++seed) {
    const array<> other(seeded_row(seed, 1, 0));
    const double value = of_one_row(loss, seeded_row(seed, factor, seed % 2 == 0 ? 0 : 1e-4), other).value;
    INFO("seed " << seed);
    REQUIRE(value >= 0);
    REQUIRE(value <= most);
  }
}

TEST_CASE("divergences of nearly equal rows are at least 0, and keep their gradients") {
  check_range(forward_kl{}, 1, 1e-6);
  check_range(reverse_kl{}, 1, 1e-6);
  check_range(jensen_shannon{}, 1, 1e-6);

  const numbers teacher{1, 2, 3.5, -1};
  const numbers student{1 + 0x1p-12, 2, 3.5 - 0x1p-12, -1};
  const row_result got = of_one_row(forward_kl{}, student, array<>(teacher));
  CHECK(got.value >= 0);
  const exact_row p = exact_log_softmax(exact(student));
  const exact_row q = exact_log_softmax(exact(teacher));
  check_close(got.gradient[2], static_cast<double>(std::exp(p[2]) - std::exp(q[2])), 1e-2);
  CHECK(std::isnan(of_one_row(forward_kl{}, {nan, 1}, array<>{0, 1}).value));
}

TEST_CASE("Jensen-Shannon is at most log 2, and an entropy at most that of equal classes") {
  for (std::size_t size = 1; size < 60; ++size) {
    INFO(size << " classes");
    const double most = std::log(static_cast<double>(size));
    const double uniform = of_one_row(entropy{}, numbers(size, 1)).value;
    CHECK(uniform <= most);
    check_close(uniform, most, 1e-6);

    numbers left(2 * size, 0);
    std::fill_n(left.begin(), size, -inf);
    const double apart =
        of_one_row(jensen_shannon{}, left, array<>(numbers(left.rbegin(), left.rend()))).value;
    CHECK(apart <= std::log(2.0));
    check_close(apart, std::log(2.0), 1e-6);
  }
  CHECK(std::isnan(of_one_row(entropy{}, {nan, 1}).value));
}

TEST_CASE("cosine and Pearson distances are from 0 to 2") {
  for (const double factor : {1.0, 3.0, -1.0, -3.0}) {
    check_range(cosine_distance{}, factor, factor > 0 ? 1e-6 : 2);
    check_range(pearson_distance{}, factor, factor > 0 ? 1e-6 : 2);
  }
  CHECK(of_one_row(cosine_distance{}, {1, 1, 4}, array<>{1, 1, 4}).value >= 0);
  CHECK(std::isnan(of_one_row(cosine_distance{}, {nan, 1}, array<>{0, 1}).value));
}

}  // namespace
}  // namespace lossfold::test
