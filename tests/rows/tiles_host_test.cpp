// The host pads rows, and may give neighbours a lane each. Neither may show in any result.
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

//! Takes `sweeps` sweeps, so that neighbours differ in their types or in their numbers.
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

//! Has a softmax, a label, a sum, an extreme and an element that is picked.
struct plain_loss {
  static constexpr int reductions = 5;
  using one_plain_sweep = plain_loss;

  template <class X, class W, class Number>
  LOSSFOLD_HD auto operator()(X x, W w, Number a, int label) const {
    const auto [p, of_label, of_all, top] =
        lf::sweep(lf::softmax_of(x), lf::log_p_at(label), lf::log_p(w), lf::max_of(x));
    return top.value + w[label] - a * of_label - of_all;
  }
};

struct derived_loss : cross_entropy<> {};
static_assert(detail::has_one_plain_sweep<cross_entropy<>> && !detail::has_one_plain_sweep<derived_loss>);

//! The rows are along axis 1, and those that are dropped hold NaN and a label out of range.
void check_lanes(layout_source& random, const extents& space, const placement& x_place,
                 const extents& w_shape) {
  const index_t length = space[1];
  const extents row_shape{space[0], 1, space[2]};
  const placement per_row_place = dense_at(row_shape);
  numbers chosen =
      random.input_at<double>(per_row_place, 0, std::min(static_cast<double>(length), 255.0)).before;
  numbers items = random.input_at<float>(x_place, -4, 4).before;
  for (double& label : chosen) label = random.one_in(5) ? 255 : std::floor(label);
  visit_indices(space, [&](const extents& i) {
    if (chosen[per_row_place.offset(i)] == 255) items[x_place.offset(i)] = nan;
  });
  const tensor<float> x(x_place, items);
  const tensor<std::uint8_t> label(per_row_place, chosen);
  const auto w = random.input_at<float>(dense_at(w_shape), 0.5, 1.5);
  const auto a = random.input_at<float>(per_row_place, 1, 2);
  const tensor<float> dx = random.one_in(2) ? x : tensor<float>(random.place(space));
  const tensor<float> dw(dense_at(w_shape));
  const tensor<float> da(per_row_place);
  const tensor<float> losses(per_row_place);
  const auto each = [&](const auto& array) {
    return per_row(view(array.memory.data(), {space[0], space[2]}));
  };
  transform_into(host_executor{}, each(losses), ignore_target(rows(plain_loss{}, 1), 255),
                 with_grad(x.operand(), dx.operand()), with_grad(w.operand(), dw.operand()),
                 with_grad(each(a), each(da)), each(label));

  expectation want_losses(losses);
  expectation want_dx(dx);
  expectation want_dw(dw);
  expectation want_da(da);
  visit_indices(row_shape, [&](const extents& row) {
    if (label[row] == 255) return;
    const auto target = static_cast<index_t>(label[row]);
    extents i = row;
    exact_row xs;
    double weights = 0;
    for (i[1] = 0; i[1] < length; ++i[1]) {
      xs.push_back(x[i]);
      weights += w[i];
    }
    const exact_row log_p = exact_log_softmax(xs);
    const index_t top = std::max_element(xs.begin(), xs.end()) - xs.begin();
    for (i[1] = 0; i[1] < length; ++i[1]) {
      const auto surprise = static_cast<double>(-log_p[i[1]]);
      const double hit = i[1] == target ? 1 : 0;
      const double is_top = i[1] == top ? 1 : 0;
      const double pulled = (a[row] + weights) * std::exp(-surprise);
      const double term = (a[row] * hit + w[i]) * surprise + hit * w[i];
      want_losses.add(row, term + is_top * x[i], term + 4 * is_top);
      want_da.add(row, hit * surprise, hit * (surprise + 1));
      want_dx.add(i, pulled - a[row] * hit - w[i] + is_top, 2 * (pulled + a[row] * hit + w[i] + is_top));
      want_dw.add(i, surprise + hit, surprise + 1);
    }
  });
  want_losses.check<float>("the losses", losses);
  want_dx.check<float>("the gradient by x", dx);
  want_dw.check<float>("the gradient by w", dw);
  want_da.check<float>("the gradient by a", da);
}

TEST_CASE("rows in lanes are right in any layout") {
  unsigned seed = 0;
  for (const index_t length : {1, 2, 3, 4, 7, 16, 21, 33, 128, 129, 1025, 4097}) {
    for (const index_t pixels : {1, 3, 16, 70, 131}) {
      const extents space{std::clamp<index_t>(4000 / (length * pixels), 1, 300), length, pixels};
      if (length * pixels > 80000) continue;
      for (const bool is_dense : {true, false}) {
        layout_source random(++seed);
        INFO("seed " << seed << ": " << dims(space));
        const extents w_shape{random.one_in(2) ? 1 : space[0], length, random.one_in(2) ? 1 : pixels};
        check_lanes(random, space, is_dense ? dense_at(space) : random.place(space), w_shape);
      }
    }
  }
}

}  // namespace
}  // namespace lossfold::test
