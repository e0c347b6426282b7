// The Poisson-multinomial loss against its definition in long double, differentiated numerically.
#include "rows/support.hpp"

namespace lossfold::test {
namespace {

constexpr index_t batches = 2;
constexpr index_t length = 301;
constexpr index_t tracks = 6;
constexpr index_t size = batches * length * tracks;
constexpr double total_weight = 0.2;
constexpr double eps = 1e-3;

using profile = std::vector<long double>;

long double definition(link kind, const profile& x, const profile& y) {
  profile rates;
  long double rate = 0;
  long double count = 0;
  for (std::size_t i = 0; i < x.size(); ++i) {
    rates.push_back(kind == link::log ? std::exp(x[i])
                                      : eps + (kind == link::softplus ? std::log1p(std::exp(x[i])) : x[i]));
    rate += rates[i];
    count += y[i];
  }
  long double loss = total_weight * (rate - count * std::log(rate));
  for (std::size_t i = 0; i < x.size(); ++i) loss -= y[i] * std::log(rates[i] / rate);
  return loss;
}

struct reference {
  numbers losses;
  numbers dx = numbers(size);
  numbers dy = numbers(size);

  reference(link kind, const numbers& xs, const numbers& ys, const numbers& upstream) {
    for (index_t p = 0; p < batches * tracks; ++p) {
      const auto at = [&](index_t i) { return (p / tracks * length + i) * tracks + p % tracks; };
      profile x;
      profile y;
      for (index_t i = 0; i < length; ++i) {
        x.push_back(xs[at(i)]);
        y.push_back(ys[at(i)]);
      }
      losses.push_back(static_cast<double>(definition(kind, x, y)));
      const auto slope = [&](long double& variable) {
        constexpr long double step = 0x1p-18L;
        variable += step;
        const long double above = definition(kind, x, y);
        variable -= 2 * step;
        const long double below = definition(kind, x, y);
        variable += step;
        return upstream[p] * static_cast<double>((above - below) / (2 * step));
      };
      for (index_t i = 0; i < length; ++i) {
        dx[at(i)] = slope(x[i]);
        dy[at(i)] = slope(y[i]);
      }
    }
  }
};

TEST_CASE("the Poisson-multinomial mean and its gradient match the definition") {
  const auto executor = make_executor();
  example::random_source random;
  const array<> x(random.normal<double>(size));
  const array<> y(random.uniform<double>(size, 0, 5));
  const dims shape{batches, length, tracks};
  const reference want(link::softplus, x.read(), y.read(),
                       numbers(batches * tracks, 1.0 / (batches * tracks)));

  const poisson_multinomial<link::softplus> loss{-2, total_weight, eps};
  const auto dx = array<>::poisoned(size);
  double average = 0;
  for (const double value : want.losses) average += value / (batches * tracks);
  check_close(mean(executor, loss, with_grad(x.as(shape), dx.as(shape)), y.as(shape)), average, 1e-6);
  CHECK(relative_error(dx.read(), want.dx) < 1e-6);

  const auto out = array<>::poisoned(size);
  const auto one = out.slice(0, 1);
  const auto bad_call = [&](const auto& bad_loss, const auto& output) {
    mean_into(executor, output, bad_loss, with_grad(x.as(shape), dx.as(shape)), y.as(shape));
  };
  CHECK_REJECTED("axis is 3, but the operands have shape (2, 301, 6)",
                 bad_call(poisson_multinomial<link::softplus>{3}, one));
  CHECK_REJECTED("the rows have shape (2, 1, 6)", bad_call(loss, out.as(shape)));
  CHECK_REJECTED("overlaps the output", bad_call(loss, dx.slice(0, 1)));
  CHECK_REJECTED("total_weight", poisson_multinomial{1, -1});
  CHECK(out.read() == numbers(size, out.poison));
}

template <link Link>
void check_profiles(const default_executor& executor) {
  example::random_source random;
  const array<double> x(random.uniform<double>(size, 0.5, 2));
  const array<double> y(random.uniform<double>(size, 0, 5));
  const array<double> upstream(random.normal<double>(batches * tracks));
  const dims shape{batches, length, tracks};
  const dims profiles{batches, 1, tracks};
  const reference want(Link, x.read(), y.read(), upstream.read());

  const auto out = array<double>::poisoned(batches * tracks);
  const auto dy = array<double>::poisoned(size);
  transform_into(executor, out.as(profiles), poisson_multinomial<Link>{1, total_weight, eps},
                 with_grad(x.as(shape), x.as(shape)), with_grad(y.as(shape), dy.as(shape)),
                 grad_scale(upstream.as(profiles)));
  check_close(out.read(), want.losses, 1e-13);
  // The finite differences are good to about 1e-10.
  CHECK(relative_error(x.read(), want.dx) < 1e-9);
  CHECK(relative_error(dy.read(), want.dy) < 1e-9);
}

TEST_CASE("each Poisson-multinomial profile has its own loss and upstream gradient") {
  const auto executor = make_executor();
  check_profiles<link::log>(executor);
  if constexpr (!default_executor::on_device) check_profiles<link::identity>(executor);
}

template <link Link>
row_result of_profile(const poisson_multinomial<Link>& loss, const numbers& predictions,
                      const numbers& counts) {
  const array<> x(predictions);
  const double value = mean(make_executor(), loss, with_grad(x, x), array<>(counts));
  return {value, x.read()};
}

TEST_CASE("the Poisson-multinomial loss neither overflows nor cancels") {
  for (const double offset : {100.0, -110.0}) {
    const row_result got = of_profile(poisson_multinomial{0, 0}, {offset, offset + 1}, {1, 2});
    check_close(got.value, 1.9397851);
    check_close(got.gradient, {-0.193175736, 0.193175736}, 1e-5);
  }
  check_close(of_profile(poisson_multinomial{0}, {-109, -108, -107}, {0, 0, 1}).value, 107);
  const row_result masked = of_profile(poisson_multinomial{0}, {0, 1, -inf}, {1, 2, 0});
  check_close(masked.value, 1.7182818, 2e-6);
  check_gradient(masked.gradient, {0, std::exp(1.0) - 2, 0});
  const row_result nothing = of_profile(poisson_multinomial{0}, {-inf, -inf}, {0, 0});
  CHECK(nothing.value == 0);
  CHECK(nothing.gradient == numbers{0, 0});

  const numbers counts{1e7, 0, 0, 0, 0, 0, 0, 0};
  check_close(of_profile(poisson_multinomial{0, 0}, {std::log(1e7), 0, 0, 0, 0, 0, 0, 0}, counts).value, 7,
              1e-5);
  const poisson_multinomial<link::softplus> linked{0, 0, 0};
  check_close(of_profile(linked, {1e7, 0, 0, 0, 0, 0, 0, 0}, counts).value, 7 * std::log(2.0), 1e-5);
}

TEST_CASE("position weights multiply rates and counts, and per_position divides by their sum") {
  const auto executor = make_executor<short_rows_executor>();
  const poisson_multinomial loss{0, total_weight};
  const array<> x{0.5, 1, 7};
  const array<> y{1, 4, 9};
  const auto want =
      static_cast<double>(definition(link::log, {0.5L + std::log(0.5L), 1 + std::log(2.0L)}, {0.5, 8}));
  check_close(sum(executor, loss, x, array<>{0.5, 2, 0}, y), want, 2e-6);
  check_close(sum(executor, loss.per_position(), x, array<>{0.5, 2, 0}, y), want / 2.5, 2e-6);
  check_close(of_profile(loss.per_position(), {0.5, 1}, {1, 4}).value,
              static_cast<double>(definition(link::log, {0.5, 1}, {1, 4})) / 2, 2e-6);
}

}  // namespace
}  // namespace lossfold::test
