// The axis kernel's loop for a functor that names a `column_operand`.
#include <lossfold/losses/negative_binomial.hpp>

#include "support/tensor.hpp"

namespace lossfold::test {
namespace {

struct scaled_error {
  static constexpr int column_operand = 1;

  template <class T>
  LOSSFOLD_HD T operator()(T x, T scale, T y) const {
    return scale * scale * (x - y);
  }
};

placement row_major(index_t height, index_t width) {
  return {{height, width}, {width, 1}, 0, height * width};
}

TEST_CASE("naming a column operand changes no result, whatever shape it has") {
  const auto gpu = make_executor();
  layout_source random(1);
  for (const extents& space : {extents{3, 8}, {4101, 34}, {701, 1028}, {64, 131}, {40001, 4}}) {
    const placement whole = row_major(space[0], space[1]);
    const placement columns = row_major(1, space[1]);
    const placement per_row = row_major(space[0], 1);
    const placement repeated{space, {0, 1}, 0, space[1]};
    for (const auto& [of_scale, of_y] : {std::pair{columns, whole},
                                         {columns, per_row},
                                         {per_row, whole},
                                         {repeated, whole},
                                         {whole, whole}}) {
      INFO(dims(space) << ", scale strides " << dims(of_scale.strides) << ", y " << dims(of_y.shape));
      const auto x = random.input_at<float>(whole, 2, 3);
      const auto scale = random.input_at<float>(of_scale, 1, 2);
      const auto y = random.input_at<float>(of_y, 0, 1);
      const tensor<float> sums(columns);
      const tensor<float> losses(whole);
      const tensor<float> total(row_major(1, 1));
      const tensor<float> dx(whole);
      const tensor<float> d_scale(row_major(of_scale.shape[0], of_scale.shape[1]));
      sum_into(gpu, sums.operand(), scaled_error{}, x.operand(), scale.operand(), y.operand());
      sum_into(gpu, losses.operand(), scaled_error{}, x.operand(), scale.operand(), y.operand());
      sum_into(gpu, total.operand(), scaled_error{}, with_grad(x.operand(), dx.operand()),
               with_grad(scale.operand(), d_scale.operand()), y.operand());

      expectation want_sums(sums);
      expectation want_losses(losses);
      expectation want_total(total);
      expectation want_dx(dx);
      expectation want_d_scale(d_scale);
      visit_indices(space, [&](const extents& i) {
        for (expectation* want : {&want_sums, &want_losses, &want_total})
          want->add(i, scale[i] * scale[i] * (x[i] - y[i]));
        want_dx.add(i, scale[i] * scale[i]);
        want_d_scale.add(i, 2 * scale[i] * (x[i] - y[i]));
      });
      want_sums.check<float>("the sums", sums);
      want_losses.check<float>("the losses", losses);
      want_total.check<float>("the total", total);
      want_dx.check<float>("the gradient by x", dx);
      want_d_scale.check<float>("the gradient by the scale", d_scale);
    }
  }
}

TEST_CASE("the negative binomial loss is right down columns whose sizes and means are extreme or not") {
  const auto gpu = make_executor();
  const numbers log_sizes{0, -3, 2, 6.8, 7, 12, -40, 1};
  const extents space{3001, 8};
  const placement whole = row_major(space[0], space[1]);
  layout_source random(2);
  numbers means = random.input_at<float>(whole, -2, 9).before;
  numbers counts = random.input_at<float>(whole, 0, 2).before;
  for (std::size_t i = 0; i < counts.size(); ++i) {
    counts[i] = std::floor(counts[i] * std::exp(means[i]));
    if (i % 37 == 0) means[i] = -50;
  }
  const tensor<float> log_mean(whole, means);
  const tensor<float> log_size(row_major(1, space[1]), log_sizes);
  const tensor<float> count(whole, counts);
  const tensor<float> sums(row_major(1, space[1]));
  const tensor<float> d_mean(whole);
  const tensor<float> d_size(row_major(1, space[1]));
  sum_into(gpu, sums.operand(), negative_binomial_nll{}, with_grad(log_mean.operand(), d_mean.operand()),
           with_grad(log_size.operand(), d_size.operand()), count.operand());

  expectation want_sums(sums);
  expectation want_d_mean(d_mean);
  expectation want_d_size(d_size);
  visit_indices(space, [&](const extents& i) {
    const long double y = count[i];
    const long double size = std::exp(static_cast<long double>(log_size[i]));
    const long double mean = std::exp(static_cast<long double>(log_mean[i]));
    long double loss = size * std::log1p(mean / size) + y * std::log1p(size / mean) + std::lgamma(y + 1);
    long double by_size = size * (std::log1p(mean / size) + (y - mean) / (size + mean));
    loss -= std::lgamma(size + y) - std::lgamma(size);
    for (index_t k = 0; k < y; ++k) by_size -= size / (size + k);
    const long double share = size / (size + mean);
    // `expectation` allows 16 roundings of each size; 8 times that is 1e-5.
    want_sums.add(i, static_cast<double>(loss), 8 * static_cast<double>(loss));
    want_d_mean.add(i, static_cast<double>(share * (mean - y)), static_cast<double>(share * (mean + y)));
    want_d_size.add(i, static_cast<double>(by_size), 8 * std::abs(static_cast<double>(by_size)));
  });
  want_sums.check<float>("the sums", sums);
  want_d_mean.check<float>("the gradient by the log mean", d_mean);
  want_d_size.check<float>("the gradient by the log size", d_size);
}

}  // namespace
}  // namespace lossfold::test
