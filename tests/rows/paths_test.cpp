// One row loss with every kind of operand and reduction, on every path, against loops in long double.
#include "rows/support.hpp"

namespace lossfold::test {
namespace {

//! `a` times the cross-entropy of `x * w`, plus the mean square of `x - max(x)`.
struct mixed_loss {
  template <class X, class W, class Number>
  LOSSFOLD_HD auto operator()(X x, W w, Number a, std::int64_t label) const {
    const auto gap = x - lf::max(x);
    return lf::mean(gap * gap) - a * lf::log_softmax(x * w)[label];
  }
};

struct mixed_case {
  extents space;
  int axis;
  placement x;
  placement dx;
  extents w_shape;
  extents a_shape;  //!< With the axis.
  extents output_shape;
  bool in_place = false;
};

//! The array without its axis of extent 1.
template <class T>
auto without_axis(const tensor<T>& array, int axis) {
  extents shape = array.shape;
  extents strides = array.strides;
  shape.erase(shape.begin() + axis);
  strides.erase(strides.begin() + axis);
  return per_row(view(array.memory.data() + array.first, shape, strides));
}

//! A weighted mean, whose rows of weight zero hold NaN and a label out of range where `x` has its own
//! elements.
template <class T, class Executor>
void check_mixed(const Executor& executor, layout_source& random, const mixed_case& trial) {
  const int axis = trial.axis;
  const index_t length = trial.space[axis];
  extents row_shape = trial.space;
  row_shape[axis] = 1;
  const placement per_row_place = dense_at(row_shape);

  numbers weights = random.input_at<float>(per_row_place, -0.5, 2).before;
  numbers chosen = random.input_at<double>(per_row_place, 0, static_cast<double>(length)).before;
  numbers items = random.input_at<T>(trial.x, -2, 2).before;
  for (double& weight : weights) weight = count_of(row_shape) == 1 ? 1 : std::max(weight, 0.0);
  visit_indices(trial.space, [&](const extents& i) {
    if (weights[per_row_place.offset(i)] != 0) return;
    items[trial.x.offset(i)] = nan;
    chosen[per_row_place.offset(i)] = 1e15;
  });
  const tensor<T> x(trial.x, items);
  const tensor<float> weight(per_row_place, weights);
  const tensor<std::int64_t> label(per_row_place, chosen);
  const auto w = random.input_at<T>(dense_at(trial.w_shape), 0.5, 1.5);
  const auto a = random.input_at<float>(dense_at(trial.a_shape), 1, 2);
  const auto upstream = random.input_at<float>(per_row_place, 0.5, 1);
  const tensor<T> dx = trial.in_place ? x : tensor<T>(trial.dx);
  const tensor<T> dw(dense_at(trial.w_shape));
  const tensor<float> da = trial.in_place ? a : tensor<float>(dense_at(trial.a_shape));
  const tensor<float> means(dense_at(trial.output_shape));

  mean_into(executor, means.operand(), weighted(rows(mixed_loss{}, axis)),
            with_grad(x.operand(), dx.operand()), with_grad(w.operand(), dw.operand()),
            with_grad(without_axis(a, axis), without_axis(da, axis)), without_axis(label, axis),
            without_axis(weight, axis), grad_scale(upstream.operand()));

  expectation divisors(means);
  visit_indices(row_shape, [&](const extents& i) { divisors.add(i, weight[i]); });
  expectation want_means(means);
  visit_indices(means.shape, [&](const extents& i) {
    if (divisors[i] == 0) want_means.set(i, nan, 0);
  });
  expectation want_dx(dx);
  expectation want_dw(dw);
  expectation want_da(da);
  visit_indices(row_shape, [&](const extents& row) {
    if (weight[row] == 0) return;
    extents i = row;
    exact_row xs;
    exact_row products;
    for (i[axis] = 0; i[axis] < length; ++i[axis]) {
      xs.push_back(x[i]);
      products.push_back(static_cast<long double>(x[i]) * w[i]);
    }
    const exact_row log_p = exact_log_softmax(products);
    const auto top = std::max_element(xs.begin(), xs.end());
    long double gaps = 0;
    long double squares = 0;
    for (const long double item : xs) {
      gaps += (item - *top) / length;
      squares += (item - *top) * (item - *top) / length;
    }
    const auto target = static_cast<index_t>(label[row]);
    const auto entropy = static_cast<double>(-log_p[target]);
    const double share = weight[row] / divisors[row];
    const double scale = share * upstream[row];
    // `expectation` allows 16 roundings of each size; 8 times that is 1e-5.
    const double loss = static_cast<double>(squares) + a[row] * entropy;
    want_means.add(row, share * loss, 8 * share * (loss + 1));
    want_da.add(row, scale * entropy, 8 * scale * (entropy + 1));
    for (i[axis] = 0; i[axis] < length; ++i[axis]) {
      const auto p = static_cast<double>(std::exp(log_p[i[axis]]));
      const double hit = i[axis] == target ? 1 : 0;
      const auto own = static_cast<double>(2 * (xs[i[axis]] - *top) / length);
      const auto as_top = static_cast<double>(i[axis] == top - xs.begin() ? -2 * gaps : 0);
      want_dx.add(i, scale * (a[row] * (p - hit) * w[i] + own + as_top),
                  8 * scale * (a[row] * (p + hit) * w[i] - own + as_top));
      want_dw.add(i, scale * a[row] * (p - hit) * x[i], 8 * scale * a[row] * (p + hit) * std::abs(x[i]));
    }
  });
  want_means.check<float>("the means", means);
  want_dx.check<float>("the gradient by x", dx);
  want_dw.check<float>("the gradient by w", dw);
  want_da.check<float>("the gradient by a", da);
}

template <class T, class Backend>
void check_lengths(const extents& lengths) {
  unsigned seed = 0;
  for (const auto& executor : row_executors<Backend>()) {
    for (const index_t length : lengths) {
      // Few rows and many, along the contiguous axis and along the strided one.
      for (const index_t count : {index_t{2}, std::clamp<index_t>(150000 / length, 7, 4001)}) {
        for (const int axis : {1, 0}) {
          layout_source random(++seed);
          const extents space = axis == 1 ? extents{count, length} : extents{length, count};
          INFO("seed " << seed << ": axis " << axis << " of " << dims(space));
          extents row_shape = space;
          row_shape[axis] = 1;
          extents one_row = space;
          one_row[1 - axis] = 1;
          const index_t first = random.one_in(3) ? 3 : 0;
          check_mixed<T>(executor, random,
                         {space, axis, dense_at(space, first), dense_at(space, random.one_in(4) ? 1 : first),
                          random.one_in(3) ? one_row : space, row_shape,
                          random.one_in(2) ? row_shape : extents{1, 1}, random.one_in(2)});
        }
      }
    }
  }
}

TEST_CASE("row losses are right at the lengths around each path's boundary") {
  check_lengths<float, default_executor::backend_type>({1,    2,    3,    4,    5,    8,     9,    10,   31,
                                                        32,   33,   64,   65,   255,  256,   257,  1023, 1024,
                                                        1025, 2048, 2049, 8192, 8193, 16385, 65537});
}

TEST_CASE("row losses in bf16, on the other backend, are one rounding from that") {
  check_lengths<bf16, other_backend>({1, 7, 8, 21, 64, 65, 511, 2048, 2049, 4097, 50257});
}

TEST_CASE("row losses take any axis, strides and broadcasting") {
  const auto executors = row_executors();
  for (unsigned seed = 0; seed < 150; ++seed) {
    layout_source random(seed);
    const extents space = random.space();
    if (space.empty()) continue;
    const int axis = static_cast<int>(seed % space.size());
    if (space[axis] == 0) continue;
    INFO("seed " << seed << ": axis " << axis << " of " << dims(space));
    extents row_shape = space;
    row_shape[axis] = 1;
    const auto shrunk = [&](extents shape) {
      for (index_t& extent : shape) extent = random.one_in(2) ? 1 : extent;
      return shape;
    };
    check_mixed<float>(executors[seed % executors.size()], random,
                       {space, axis, random.place(space), random.place(space), shrunk(space),
                        shrunk(row_shape), shrunk(row_shape), random.one_in(3)});
  }
}

TEST_CASE("a row of more than 2^24 elements is right", "[large]") {
  layout_source random(1);
  const extents space{1, (1 << 24) + 5};
  check_mixed<float>(row_executors()[0], random,
                     {space, 1, dense_at(space), dense_at(space), space, {1, 1}, {1, 1}, true});
}

}  // namespace
}  // namespace lossfold::test
