//! A random layer with its gradients, the same in naive loops, and the test that every BLAS has to pass.
#pragma once

#include <lossfold/heads.hpp>

#include "support/executors.hpp"

namespace lossfold::test {

template <class T, class Gradient = T>
struct test_layer {
  index_t rows;
  index_t features;
  index_t classes;
  array<T> hidden;
  array<T> weight;
  array<T> bias;
  array<Gradient> by_hidden = array<Gradient>::poisoned(rows * features);
  array<Gradient> by_weight = array<Gradient>::poisoned(classes * features);
  array<Gradient> by_bias = array<Gradient>::poisoned(classes);

  //! Every `broken`th row holds NaN or an infinity.
  test_layer(example::random_source& random, index_t n, index_t h, index_t c, index_t broken = 0)
      : rows(n),
        features(h),
        classes(c),
        hidden(with_broken_rows(random.normal<double>(n * h), broken)),
        weight(random.normal<double>(c * h, 0.5)),
        bias(random.normal<double>(c)) {}

  template <class Products>
  [[nodiscard]] auto head(const Products& products) const {
    return lf::linear(products, hidden.as({rows, features}), weight.as({classes, features}), bias);
  }

  template <class Products>
  [[nodiscard]] auto learning(const Products& products) const {
    return with_grad(head(products), by_hidden.as({rows, features}), by_weight.as({classes, features}),
                     by_bias);
  }

  [[nodiscard]] numbers logits() const {
    const numbers x = hidden.read();
    const numbers w = weight.read();
    const numbers b = bias.read();
    numbers z(rows * classes);
    for (index_t i = 0; i < rows * classes; ++i) {
      z[i] = b[i % classes];
      for (index_t k = 0; k < features; ++k)
        z[i] += x[i / classes * features + k] * w[i % classes * features + k];
    }
    return z;
  }

  //! Checks the gradients, given the one by the logits, and what they were added to.
  void check_gradients(const numbers& slopes, double tolerance, double before = 0) const {
    const numbers x = hidden.read();
    const numbers w = weight.read();
    numbers dx(x.size(), before);
    numbers dw(w.size(), before);
    numbers db(classes, before);
    for (index_t i = 0; i < rows * classes; ++i) {
      if (slopes[i] == 0) continue;
      db[i % classes] += slopes[i];
      for (index_t k = 0; k < features; ++k) {
        dx[i / classes * features + k] += slopes[i] * w[i % classes * features + k];
        dw[i % classes * features + k] += slopes[i] * x[i / classes * features + k];
      }
    }
    CHECK(relative_error(by_hidden.read(), dx) < tolerance);
    CHECK(relative_error(by_weight.read(), dw) < tolerance);
    CHECK(relative_error(by_bias.read(), db) < tolerance);
  }

 private:
  [[nodiscard]] numbers with_broken_rows(numbers items, index_t broken) const {
    for (index_t row = 0; broken > 0 && row < rows; row += broken)
      items[row * features] = row % 2 == 0 ? nan : inf;
    return items;
  }
};

inline numbers log_softmax_of_rows(numbers z, index_t classes) {
  for (auto row = z.begin(); row != z.end(); row += classes) {
    double total = 0;
    std::for_each(row, row + classes, [&](double logit) { total += std::exp(logit); });
    std::for_each(row, row + classes, [&](double& logit) { logit -= std::log(total); });
  }
  return z;
}

//! A mean cross-entropy, in which every third row is ignored and is not finite.
template <class T>
struct classification {
  example::random_source random;
  test_layer<T, std::conditional_t<std::is_same_v<T, double>, double, float>> layer;
  numbers chosen = draw_labels();
  array<std::int64_t> labels{chosen};
  array<double> loss = array<double>::poisoned(1);

  classification(index_t rows, index_t features, index_t classes)
      : layer(random, rows, features, classes, 3) {}

  template <class Executor, class Products>
  void run(const Executor& executor, const Products& products, index_t chunk) const {
    mean_into(executor, loss, ignore_target(lf::rows(cross_entropy{}), -100),
              layer.learning(products).in_chunks_of(chunk), per_row(labels));
  }

  //! The logits are never rounded to 16 bits, but their gradient may be.
  void check() const {
    const index_t classes = layer.classes;
    const numbers log_p = log_softmax_of_rows(layer.logits(), classes);
    const auto kept = static_cast<double>(layer.rows - std::count(chosen.begin(), chosen.end(), -100));
    double want = 0;
    numbers slopes(log_p.size());
    for (index_t i = 0; i < layer.rows * classes; ++i) {
      if (chosen[i / classes] < 0) continue;
      const bool is_label = static_cast<double>(i % classes) == chosen[i / classes];
      want -= is_label ? log_p[i] / kept : 0;
      slopes[i] = (std::exp(log_p[i]) - (is_label ? 1 : 0)) / kept;
    }
    check_close(loss.read()[0], want, std::is_same_v<T, double> ? 1e-13 : 2e-6);
    layer.check_gradients(slopes, rounding<T> * (is_narrow<T> ? 2 : 64));
  }

 private:
  [[nodiscard]] numbers draw_labels() const {
    numbers drawn(layer.rows);
    for (index_t i = 0; i < layer.rows; ++i)
      drawn[i] = i % 3 == 0 ? -100 : static_cast<double>(i * 7 % layer.classes);
    return drawn;
  }
};

//! Aligned and odd shapes, in one chunk and in several, and with several pieces in a chunk.
template <class T, class Executor, class Products>
void check_classifications(const Executor& executor, const Products& products) {
  for (const auto& [rows, features, classes, chunk] :
       {std::tuple{20, 16, 24, 100}, {20, 16, 27, 5}, {9, 5, 3, 1}, {7, 1, 9, 2}, {1900, 8, 11, 1300}}) {
    CAPTURE(rows, features, classes, chunk);
    const classification<T> problem(rows, features, classes);
    problem.run(executor, products, chunk);
    problem.check();
  }
}

}  // namespace lossfold::test
