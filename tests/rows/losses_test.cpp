// The library's row losses: against their definitions in long double, and where other libraries' break.
#include "rows/support.hpp"

namespace lossfold::test {
namespace {

constexpr index_t classes = 37;

numbers draw(unsigned seed, double low, double high) {
  return layout_source(seed).input_at<float>({{}, {}, 0, classes}, low, high).before;
}

template <class F, class... Rest>
void check_definition(const std::function<long double(const exact_row&)>& definition, const F& loss,
                      const Rest&... rest) {
  const numbers x = draw(1, -3, 3);
  const row_result got = of_one_row(loss, x, rest...);
  check_close(got.value, static_cast<double>(definition(exact(x))), 2e-6);
  check_gradient(got.gradient, numeric_gradient(definition, x));
}

void check_row(const row_result& got, double value, const numbers& gradient) {
  check_close(got.value, value, 3e-6);
  check_close(got.gradient, gradient, 1e-5);
}

row_result batch_mean(index_t count, const numbers& logits, const numbers& chosen) {
  const auto executor = make_executor();
  const dims shape{count, static_cast<index_t>(logits.size()) / count};
  const array<> x(logits);
  const double value = mean(executor, ignore_target(rows(cross_entropy{}), -100),
                            with_grad(x.as(shape), x.as(shape)), per_row(labels(chosen)));
  return {value, x.read()};
}

TEST_CASE("cross-entropy is right with masked, confident and shifted logits") {
  for (const std::size_t masked : {0, 40000}) {
    numbers x(masked, -inf);
    numbers slopes(masked, 0);
    x.insert(x.end(), {-inf, -inf, 1, -inf, 3});
    slopes.insert(slopes.end(), {0, 0, -0.880797078, 0, 0.880797078});
    check_row(batch_mean(1, x, {static_cast<double>(masked + 2)}), 2.126928011, slopes);
  }
  check_row(batch_mean(1, {21, 0, 1}, {0}), 2.819409661e-9,
            {-2.819409657e-9, 7.582560407e-10, 2.061153617e-9});
  check_close(batch_mean(1, {8388608, 8388609, 8388606}, {0}).value, 1.349012217);
  check_row(batch_mean(1, {0, inf, 1}, {1}), 0, {0, 0, 0});
  check_row(batch_mean(1, {-inf, 5, -inf}, {1}), 0, {0, 0, 0});
  check_row(batch_mean(1, {-inf, 0, 0}, {0}), inf, {-1, 0.5, 0.5});
  check_row(batch_mean(1, {-3e38, 0, 0}, {0}), 3e38, {-1, 0.5, 0.5});
  check_row(batch_mean(1, {1, nan, 0}, {0}), nan, {nan, nan, nan});
  check_row(batch_mean(1, {-inf, -inf}, {0}), nan, {nan, nan});
}

TEST_CASE("cross-entropy's mean counts the rows that are kept") {
  check_row(batch_mean(2, {1, nan, 3, 4}, {-100, -100}), nan, {0, 0, 0, 0});
  CHECK(sum(make_executor<short_rows_executor>(), ignore_target(rows(cross_entropy{}), -100), array<>{1, 2},
            -100) == 0);
  check_row(batch_mean(3, {0, 2, 9, -9, 1, 0.5}, {0, -100, 0}), 1.300502498,
            {-0.440398539, 0.440398539, 0, 0, -0.188770334, 0.188770334});
}

TEST_CASE("a label out of range gives NaN for its row alone") {
  for (const double label : {3.0, -1.0, 0x1p32 + 1}) {
    check_row(batch_mean(2, {1, 2, 3, 0, 0, -inf}, {label, 0}), nan, {nan, nan, nan, -0.25, 0.25, 0});
  }
}

long double entropy_definition(const cross_entropy_options& options, exact_row x, const exact_row& weights,
                               const exact_row& target, long double z_weight) {
  for (long double& item : x) {
    item *= options.logit_scale;
    if (options.soft_cap != 0) item = options.soft_cap * std::tanh(item / options.soft_cap);
  }
  const long double total = exact_logsumexp(x);
  long double loss = z_weight * options.z_loss * total * total;
  for (std::size_t i = 0; i < x.size(); ++i)
    loss += weights[i] *
            ((1 - options.label_smoothing) * target[i] +
             options.label_smoothing / static_cast<double>(x.size())) *
            (total - x[i]);
  return loss;
}

TEST_CASE("cross-entropy's options match the definition, for labels and for probabilities") {
  const numbers weights = draw(2, 0.5, 2);
  const numbers soft = draw(3, 0, 2.0 / classes);
  exact_row one_hot(classes);
  one_hot[5] = 1;
  for (const cross_entropy_options& options :
       {cross_entropy_options{}, {0.1, 0.7, 0, 0.01}, {0.25, 2, 3, 0.1}, {0, 9, 64, 0}, {0, 1, 1e4, 0}}) {
    check_definition(
        [&](const exact_row& x) {
          return entropy_definition(options, x, exact(weights), one_hot, weights[5]);
        },
        cross_entropy{options}, array<>(weights), 5);
    check_definition(
        [&](const exact_row& x) { return entropy_definition(options, x, exact(weights), exact(soft), 1); },
        cross_entropy{options}, array<>(weights), array<>(soft));
  }
  const array<> ones{1, 1, 1};
  check_close(of_one_row(cross_entropy{cross_entropy_options{0, 1, 2}}, {-9, -4, -6}, ones, 1).value,
              1.054616326, 1e-6);
  const cross_entropy general{cross_entropy_options{}};
  check_row(of_one_row(general, {0, 0, -inf}, ones, array<>{1, 0, 0}), std::log(2.0), {-0.5, 0.5, 0});
  check_close(of_one_row(general, {21, 0, 1}, ones, array<>{1, 0, 0}).value, 2.819409661e-9, 3e-6);
  CHECK_REJECTED("label_smoothing must be finite and between 0 and 1",
                 cross_entropy{cross_entropy_options{1.5}});
}

TEST_CASE("with class weights a mean divides by the labels' weights") {
  const auto executor = make_executor();
  const numbers logits{1, 0, -1, 5, 5, -5, 0.5, 2, 0};
  const numbers weights{0.5, 2, 4};
  const cross_entropy_options options{0.25};
  const auto definition = [&](const exact_row& x, const exact_row& w) {
    return (entropy_definition(options, {x[0], x[1], x[2]}, w, {1, 0, 0}, 0) +
            entropy_definition(options, {x[6], x[7], x[8]}, w, {0, 0, 1}, 0)) /
           (w[0] + w[2]);
  };
  const array<> x(logits);
  const array<> w(weights);
  const auto loss = ignore_target(rows(cross_entropy{options}), -100);
  check_close(mean(executor, loss, with_grad(x.as({3, 3}), x.as({3, 3})), with_grad(w, w),
                   per_row(labels{0, -100, 2})),
              2.004699692);
  check_gradient(x.read(), numeric_gradient(
                               [&](const exact_row& at) { return definition(at, exact(weights)); }, logits));
  check_gradient(w.read(), numeric_gradient(
                               [&](const exact_row& at) { return definition(exact(logits), at); }, weights));
}

TEST_CASE("a label's log-probability and the entropy match their definitions") {
  for (const double temperature : {1.0, 0.7}) {
    check_definition([&](const exact_row& x) { return exact_log_softmax(x, temperature)[7]; },
                     log_probability{temperature}, 7);
    check_definition(
        [&](const exact_row& x) {
          long double total = 0;
          for (const long double item : exact_log_softmax(x, temperature)) total -= std::exp(item) * item;
          return total;
        },
        entropy{temperature});
  }
  check_row(of_one_row(entropy{}, {-inf, 3, 3}), std::log(2.0), {0, 0, 0});
}

long double exact_kl(const exact_row& log_q, const exact_row& log_p) {
  long double total = 0;
  for (std::size_t i = 0; i < log_q.size(); ++i) total += std::exp(log_q[i]) * (log_q[i] - log_p[i]);
  return total;
}

TEST_CASE("the divergences match their definitions, and survive classes of no probability") {
  const array<> teacher(draw(4, -3, 3));
  const exact_row log_q = exact_log_softmax(exact(teacher.read()), 1.5);
  check_definition([&](const exact_row& x) { return exact_kl(log_q, exact_log_softmax(x, 1.5)); },
                   forward_kl{1.5}, teacher);
  check_definition([&](const exact_row& x) { return exact_kl(exact_log_softmax(x, 1.5), log_q); },
                   reverse_kl{1.5}, teacher);
  for (const double beta : {0.5, 0.1}) {
    check_definition(
        [&](const exact_row& x) {
          const exact_row log_p = exact_log_softmax(x, 1.5);
          exact_row log_m;
          for (index_t i = 0; i < classes; ++i)
            log_m.push_back(std::log((1 - beta) * std::exp(log_p[i]) + beta * std::exp(log_q[i])));
          return (1 - beta) * exact_kl(log_p, log_m) + beta * exact_kl(log_q, log_m);
        },
        jensen_shannon{1.5, beta}, teacher);
  }
  CHECK_REJECTED("beta must be finite and strictly between 0 and 1", jensen_shannon{1, 0});

  for (const double low : {-130.0, -inf}) {
    check_row(of_one_row(jensen_shannon{}, {1, 0, low}, array<>{0, 2, low - 10}), 0.208125615,
              {0.127969384, -0.127969384, 0});
  }
  check_row(of_one_row(forward_kl{}, {1, 0, -inf}, array<>{0, 2, -inf}), 0.828724910,
            {0.611855657, -0.611855657, 0});
  check_row(of_one_row(reverse_kl{}, {0, 2, -inf}, array<>{1, 0, -inf}), 0.828724910,
            {-0.314980756, 0.314980756, 0});
  CHECK(of_one_row(forward_kl{}, {0, -inf}, array<>{0, -200}).value == inf);
  CHECK_REJECTED("the temperature must be finite and positive", forward_kl{0});
}

long double exact_cosine(const exact_row& x, const exact_row& y) {
  return std::inner_product(x.begin(), x.end(), y.begin(), 0.0L) /
         std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0L) *
                   std::inner_product(y.begin(), y.end(), y.begin(), 0.0L));
}

exact_row centred(exact_row x) {
  const long double average = std::accumulate(x.begin(), x.end(), 0.0L) / x.size();
  for (long double& item : x) item -= average;
  return x;
}

TEST_CASE("cosine and Pearson distances match their definitions at any scale and offset") {
  const array<> y(draw(5, -1, 2));
  const exact_row other = exact(y.read());
  const auto pearson = [&](const exact_row& x) { return 1 - exact_cosine(centred(x), centred(other)); };
  check_definition([&](const exact_row& x) { return 1 - exact_cosine(x, other); }, cosine_distance{}, y);
  check_definition(pearson, pearson_distance{}, y);

  const numbers far = array<>(draw(6, 9999, 10001)).read();
  const row_result got = of_one_row(pearson_distance{}, far, y);
  check_close(got.value, static_cast<double>(pearson(exact(far))), 1e-6);
  check_gradient(got.gradient, numeric_gradient(pearson, far));

  check_row(of_one_row(cosine_distance{}, {3e30, 4e30}, array<>{1, 0}), 0.4, {-1.28e-31, 0.96e-31});
  check_row(of_one_row(cosine_distance{}, {0, 0}, array<>{1, 0}), 1, {-1e8, 0});
}

}  // namespace
}  // namespace lossfold::test
