// Heads, on products in plain loops that are as particular as cuBLAS. tests/interop has the real libraries'.
#include "heads/support.hpp"

namespace lossfold::test {
namespace {

template <class Sum, class T>
struct product_element {
  Sum* result;
  const T* a;
  const T* b;
  values<index_t, 5> strides;
  index_t columns;
  index_t depth;
  bool adds;

  LOSSFOLD_HD void operator()(index_t item) const {
    const index_t i = item / columns;
    const index_t j = item % columns;
    double total = adds ? result[i * strides[0] + j] : 0;
    for (index_t k = 0; k < depth; ++k) {
      total += static_cast<double>(a[i * strides[1] + k * strides[2]]) *
               static_cast<double>(b[k * strides[3] + j * strides[4]]);
    }
    result[i * strides[0] + j] = static_cast<Sum>(total);
  }
};

struct plain_products {
  static constexpr bool on_device = default_executor::on_device;
  static constexpr bool takes_16_bits = true;
  static constexpr index_t alignment = 2;
  index_t* multiplications = nullptr;

  template <class Sum, class T>
  void operator()(const default_executor& executor, const strided_view<Sum>& result,
                  const strided_view<const T>& a, const strided_view<const T>& b, bool adds) const {
    const bool is_aligned = result.shape[1] % 2 == 0 && result.strides[0] % 2 == 0 &&
                            reinterpret_cast<std::uintptr_t>(b.data) % (2 * sizeof(T)) == 0 &&
                            std::max(a.strides[0], a.strides[1]) % 2 == 0;
    if (!is_aligned || result.strides[1] != 1) FAIL("a product is not aligned");
    const index_t count = result.shape[0] * result.shape[1];
    if (multiplications != nullptr) *multiplications += count * a.shape[1];
    const values<index_t, 5> strides{result.strides[0], a.strides[0], a.strides[1], b.strides[0],
                                     b.strides[1]};
    for_each_item(
        executor, count, a.shape[1],
        product_element<Sum, T>{result.data, a.data, b.data, strides, result.shape[1], a.shape[1], adds});
  }
};

const auto classified = ignore_target(rows(cross_entropy{}), -100);

TEMPLATE_TEST_CASE("a head gives cross-entropy and its gradients", "", float, bf16, fp16) {
  check_classifications<TestType>(make_executor(), plain_products{});
}

#if !defined(__CUDACC__)
//! The host, as if it were being captured.
struct impatient_executor : host_executor {
  struct context : detail::host_context {
    static bool can_wait() { return false; }
    static index_t fetch(const index_t* /*count*/) { throw std::logic_error("the call waited"); }
  };

  friend context open_context(const impatient_executor& /*executor*/) { return {detail::host_context(1)}; }
};

TEST_CASE("a head that cannot wait for the count of kept rows gives the same results") {
  check_classifications<fp16>(impatient_executor{}, plain_products{});
}
#endif

TEST_CASE("a head multiplies only the kept rows, and only for the gradients that are wanted") {
  const auto executor = make_executor();
  const classification<float> problem(30, 4, 6);
  const auto& layer = problem.layer;
  index_t count = 0;
  const auto head = layer.head(plain_products{&count});
  const auto products_of = [&](const auto& learning) {
    count = 0;
    mean_into(executor, problem.loss, classified, learning, per_row(problem.labels));
    return static_cast<double>(count) / (20 * 4 * 6);
  };
  CHECK(products_of(with_grad(head, layer.by_hidden.as({30, 4}))) == 2);
  CHECK(layer.by_weight.read() == numbers(24, array<>::poison));
  CHECK(products_of(with_grad(head, frozen, layer.by_weight.as({6, 4}))) == 2);
  CHECK(products_of(with_grad(head, layer.by_hidden.as({30, 4}), layer.by_weight.as({6, 4}))) == 3);

  problem.labels.assign(std::vector<std::int64_t>(30, -100));
  CHECK(products_of(layer.learning(plain_products{&count})) == 0);
  CHECK(std::isnan(problem.loss.read()[0]));
  CHECK(layer.by_hidden.read() == numbers(120, 0));
  CHECK(layer.by_weight.read() == numbers(24, 0));
  CHECK(layer.by_bias.read() == numbers(6, 0));
}

TEST_CASE("a head's weight gradient is summed in float") {
  constexpr index_t count = 1024;
  const array<bf16> hidden{1, -0.5};
  const array<bf16> weight{0.5, 0, 0, 1, -1, 0.25};
  const array<std::int64_t> label{1};
  const auto by_weight = array<bf16>::poisoned(6);
  const auto loss = array<double>::poisoned(1);
  const auto head = linear(plain_products{}, view(hidden.data(), {count, 2}, {0, 1}), weight.as({3, 2}));
  mean_into(make_executor(), loss, classified, with_grad(head.in_chunks_of(1), frozen, by_weight.as({3, 2})),
            per_row(label));
  check_close(loss.read()[0], 1482.498399 / count);
  check_close(by_weight.read()[0], 654.4004 / count, 2 * rounding<bf16>);
}

//! The student's squared distance from the teacher, and the teacher's sum.
struct distance_and_sum {
  template <class Student, class Teacher>
  LOSSFOLD_HD auto operator()(Student student, Teacher teacher) const {
    return values{lf::sum((student - teacher) * (student - teacher)), lf::sum(teacher)};
  }
};

TEST_CASE("two heads learn in one call, with several results and differentiated weights") {
  constexpr index_t count = 7;
  constexpr index_t classes = 5;
  example::random_source random;
  const test_layer<double> student(random, count, 3, classes);
  const test_layer<double> teacher(random, count, 4, classes);
  const numbers weights{1, 0, 2, 0.5, 3, 1, 4};
  const numbers mask{1, 1, 0, 1, 1, 0, 1};
  const array<double> w(weights);
  const array<> keep(mask);
  const auto by_w = array<double>::poisoned(count);
  const auto [loss, total] =
      lf::mean(make_executor(), masked(weighted(rows(distance_and_sum{}))),
               student.learning(plain_products{}).in_chunks_of(2), teacher.learning(plain_products{}),
               with_grad(per_row(w), by_w), per_row(keep), grad_scale(3.0))
          .items;

  const numbers s = student.logits();
  const numbers t = teacher.logits();
  constexpr double kept = 8.5;
  numbers want(2);
  numbers distances(count);
  numbers by_s(s.size());
  numbers by_t(s.size());
  for (index_t i = 0; i < count * classes; ++i) {
    const double share = weights[i / classes] * mask[i / classes] / kept;
    distances[i / classes] += (s[i] - t[i]) * (s[i] - t[i]);
    want[0] += share * (s[i] - t[i]) * (s[i] - t[i]);
    want[1] += share * t[i];
    by_s[i] = 6 * share * (s[i] - t[i]);
    by_t[i] = -by_s[i];
  }
  check_close({loss, total}, want, 1e-13);
  student.check_gradients(by_s, 1e-14);
  teacher.check_gradients(by_t, 1e-14);
  for (index_t i = 0; i < count; ++i) distances[i] = 3 * mask[i] * (distances[i] - want[0]) / kept;
  check_close(by_w.read(), distances, 1e-12);
}

TEST_CASE("a mean over a head divides by the labels' class weights") {
  const classification<float> problem(8, 2, 3);
  const numbers weights{0.5, 2, 4};
  const numbers log_p = log_softmax_of_rows(problem.layer.logits(), 3);
  partial want;
  for (index_t i = 0; i < 8; ++i) {
    const auto label = static_cast<index_t>(problem.chosen[i]);
    if (label >= 0) want += {-weights[label] * log_p[3 * i + label], weights[label]};
  }
  const partial found =
      reduce(make_executor(), reducer::partial{}, classified, problem.layer.head(plain_products{}),
             array<>(weights), per_row(problem.labels));
  check_close({found.sum, found.weight}, {want.sum, want.weight});
}

//! A squared error with a mask for each element, and a target for each class. Row 0 is masked, and row 3 has
//! a gradient scale of zero where outputs have rows. Neither is finite.
template <class T>
void check_elementwise(index_t output_rows, index_t output_columns, double size) {
  constexpr index_t count = 5;
  constexpr index_t classes = 7;
  example::random_source random;
  const test_layer<T, float> layer(random, count, 4, classes, output_rows == 1 ? count : 3);
  const numbers targets{1, -1, 0.5, 2, 0, 3, -2};
  numbers mask(count * classes);
  for (index_t i = classes; i < count * classes; ++i) mask[i] = i % 4 == 0 ? 0 : 1;
  numbers scales(output_rows * output_columns);
  for (index_t i = 0; i < output_rows * output_columns; ++i)
    scales[i] = i / output_columns == 3 ? 0 : size * static_cast<double>(1 << 2 * (i / output_columns));

  const array<> y(targets);
  const array<> keep(mask);
  const array<> scale(scales);
  const auto by_y = array<>::poisoned(classes);
  const auto sums = array<>::poisoned(output_rows * output_columns);
  for (const auto* gradient : {&layer.by_hidden, &layer.by_weight, &layer.by_bias})
    gradient->assign(std::vector<float>(gradient->size(), static_cast<float>(size)));
  sum_into(make_executor(), accumulate(sums.as({output_rows, output_columns})), masked(mse{}),
           with_grad(layer.head(plain_products{}).in_chunks_of(2), accumulate(layer.by_hidden.as({count, 4})),
                     accumulate(layer.by_weight.as({classes, 4})), accumulate(layer.by_bias)),
           with_grad(y, by_y), keep.as({count, classes}),
           grad_scale(scale.as({output_rows, output_columns})));

  const numbers z = layer.logits();
  numbers want(scales.size(), array<>::poison);
  numbers slopes(z.size());
  numbers want_by_y(classes);
  for (index_t i = 0; i < count * classes; ++i) {
    const index_t output = i / classes % output_rows * output_columns + i % classes % output_columns;
    const double error = z[i] - targets[i % classes];
    if (mask[i] != 0) want[output] += error * error;
    if (mask[i] != 0 && scales[output] != 0) slopes[i] = 2 * error * scales[output];
    want_by_y[i % classes] -= slopes[i];
  }
  check_close(sums.read(), want, 2e-6);
  CHECK(relative_error(by_y.read(), want_by_y) < 1e-6);
  layer.check_gradients(slopes, is_narrow<T> ? 2 * rounding<T> : 1e-6, size);
}

TEST_CASE("an elementwise loss over a head reduces to any shape, and adds to its outputs") {
  for (const auto& [output_rows, output_columns] : {std::pair{1, 1}, {5, 1}, {1, 7}, {5, 7}}) {
    CAPTURE(output_rows, output_columns);
    check_elementwise<float>(output_rows, output_columns, 1);
    check_elementwise<fp16>(output_rows, output_columns, 0x1p-40);  // Far too small for a float16.
    check_elementwise<fp16>(output_rows, output_columns, 0x1p30);
  }
}

TEST_CASE("a transform of a head writes each element, from a weight in any layout") {
  const auto executor = make_executor();
  const array<> hidden{1, 2, 3, 4};
  const array<bf16> transposed{1, 0, -1, 0.5, 2, 1};
  const auto squares = array<fp16>::poisoned(6);
  transform_into(executor, squares.as({2, 3}), square{},
                 linear(plain_products{}, hidden.as({2, 2}), view(transposed.data(), {3, 2}, {1, 3})));
  CHECK(squares.read() == numbers{4, 16, 1, 25, 64, 1});
  transform_into(executor, squares.as({2, 3}), square{},
                 linear(plain_products{}, hidden.as({2, 0}), transposed.as({3, 0})));
  CHECK(squares.read() == numbers(6, 0));
}

TEST_CASE("a head can be gathered by short rows") {
  const array<> hidden{1, 2, 3};
  const array<> weight{0, 1, -1};
  const array<> values{0, 0, 5, -inf, 0, -inf};
  const array<int> indices{0, 1, 2, 0, 1, 1};
  const auto head = linear(plain_products{}, hidden.as({3, 1}), weight.as({3, 1})).in_chunks_of(2);
  const double total = sum(make_executor(), rows(top_k_kl{}), head, short_rows(values.as({3, 2})),
                           short_rows(indices.as({3, 2})));
  const auto logsumexp = [](double x) { return std::log(1 + 2 * std::cosh(x)); };
  check_close(total, (logsumexp(1) - 0.5 - std::log(2.0)) + (logsumexp(2) + 2) + (logsumexp(3) - 3), 2e-6);
}

TEST_CASE("a call with a head refuses bad arrays before it writes anything") {
  const auto executor = make_executor();
  const classification<float> problem(4, 2, 3);
  const auto& layer = problem.layer;
  const plain_products products;
  const auto head = layer.head(products);
  const auto by_hidden = layer.by_hidden.as({4, 2});
  const auto run = [&](const auto& learning, const flat_view<std::int64_t>& labels, int axis = -1) {
    mean_into(executor, problem.loss, ignore_target(rows(cross_entropy{}, axis), -100), learning,
              per_row(labels));
  };
  const auto labels = problem.labels.slice(0, 4);
  CHECK_REJECTED(
      "(classes, features), not (4, 2) and (2, 3)",
      run(with_grad(linear(products, layer.hidden.as({4, 2}), layer.weight.as({2, 3})), by_hidden), labels));
  CHECK_REJECTED("weight has shape (6), but needs (3, 2)",
                 run(with_grad(head, by_hidden, layer.by_weight), labels));
  CHECK_REJECTED("does not broadcast", run(with_grad(head, by_hidden), problem.labels.slice(0, 3)));
  CHECK_REJECTED("along its last axis", run(with_grad(head, by_hidden), problem.labels.slice(0, 3), 0));
  CHECK_REJECTED("overlaps linear's weight",
                 run(with_grad(head, by_hidden, layer.weight.as({3, 2})), labels));
  CHECK_REJECTED("as many rows",
                 run(with_grad(linear(products, layer.hidden.as({1, 2}), layer.weight.as({3, 2})),
                               layer.by_hidden.as({1, 2})),
                     labels));
  CHECK_REJECTED("at least 1 row", head.in_chunks_of(0));
  CHECK(layer.by_hidden.read() == numbers(8, array<>::poison));
}

TEST_CASE("a language model's head takes long pieces, in about a gigabyte for any number of tokens") {
  for (const auto& [classes, features] : {std::pair<index_t, index_t>{128256, 4096}, {151936, 2048}}) {
    detail::head_layer layer{};
    layer.products.operand = detail::item_type::bfloat16;
    layer.weight = layer.by_weight.array = {nullptr, detail::item_type::bfloat16, classes, features};
    for (const index_t tokens : {9824, 16384, 1 << 24}) {
      const detail::chunk_sizes sizes(tokens, {tokens, {layer}, {}, {}}, detail::device_chunks);
      CHECK(sizes.chunk >= 3072);
      CHECK(sizes.pieces.size() <= 4);
      CHECK(2 * sizes.room * classes < 1330000000);
    }
  }
}

}  // namespace
}  // namespace lossfold::test
