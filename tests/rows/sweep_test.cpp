// Every part of a sweep at once, on every path, against loops in long double; and the limits of each part.
#include "rows/support.hpp"

namespace lossfold::test {
namespace {

//! A weighted sum of all that a sweep can give. The indices count for so much that an error in one shows.
struct every_part {
  static constexpr int reductions = 10;

  template <class S, class U, class Number>
  LOSSFOLD_HD auto operator()(S s, U u, Number scale, std::int64_t label) const {
    const auto [p, total, q, weighted, of_label, top] =
        lf::sweep(lf::softmax_of(s * scale, lf::log_p<0>(), u * u), u,
                  lf::softmax_of(u, lf::log_ratio<0>(), lf::log_p<0>(s * scale)), lf::log_p<1>(s * s),
                  lf::log_p_at<0>(label), lf::max_of(s));
    const auto terms = static_cast<float>(s.size());
    return p.mean[0] + 2 * p.mean[1] + 3 * q.mean[0] - q.mean[1] + (total + weighted) / terms - of_label +
           p.logsumexp + top.value + static_cast<float>(top.index % 16);
  }
};

long double every_part_definition(const exact_row& s, const exact_row& u, long double scale, index_t label) {
  exact_row z = s;
  for (long double& item : z) item *= scale;
  const exact_row log_p = exact_log_softmax(z);
  const exact_row log_q = exact_log_softmax(u);
  const auto top = std::max_element(s.begin(), s.end());
  long double total = exact_logsumexp(z) - log_p[label] + *top + (top - s.begin()) % 16;
  for (std::size_t i = 0; i < s.size(); ++i) {
    total += std::exp(log_p[i]) * (log_p[i] + 2 * u[i] * u[i]) +
             std::exp(log_q[i]) * (3 * (log_q[i] - log_p[i]) - z[i] * log_p[i]) +
             (u[i] + s[i] * s[i] * log_q[i]) / s.size();
  }
  return total;
}

//! The gradients are checked by their slopes in one seeded direction, and the first row stands for all.
template <class Executor>
void check_every_part(const Executor& executor, index_t count, index_t width, int axis) {
  layout_source random(static_cast<unsigned>(width));
  const auto draw = [&] { return random.input_at<float>({{}, {}, 0, width}, -3, 3).before; };
  numbers s = draw();
  const numbers u = draw();
  s[width / 3] = 3.5;
  const index_t label = width - 1;

  const dims shape = axis == 1 ? dims{count, width} : dims{width, count};
  const auto repeated = [&](const numbers& row) {
    numbers all;
    for (index_t i = 0; i < count * width; ++i) all.push_back(row[axis == 1 ? i % width : i / count]);
    return array<>(all);
  };
  const auto ss = repeated(s);
  const auto us = repeated(u);
  const auto d_scale = array<>::poisoned(1);
  const double value = mean(executor, rows(every_part{}, axis), with_grad(ss.as(shape), ss.as(shape)),
                            with_grad(us.as(shape), us.as(shape)), with_grad(0.75, d_scale), label);
  check_close(value, static_cast<double>(every_part_definition(exact(s), exact(u), 0.75, label)), 1e-5);

  const numbers direction = draw();
  const auto check_slope = [&](const numbers& gradient, bool of_s) {
    const auto moved = [&](const exact_row& step) {
      exact_row x = exact(of_s ? s : u);
      for (index_t i = 0; i < width; ++i) x[i] += step[0] * direction[i];
      return every_part_definition(of_s ? x : exact(s), of_s ? exact(u) : x, 0.75, label);
    };
    double slope = 0;
    double magnitude = 0;
    for (index_t i = 0; i < count * width; ++i) {
      const double term = gradient[i] * direction[axis == 1 ? i % width : i / count];
      slope += term;
      magnitude += std::abs(term);
    }
    CHECK(std::abs(slope - numeric_gradient(moved, {0})[0]) <= 1e-5 * (magnitude + 1));
  };
  check_slope(ss.read(), true);
  check_slope(us.read(), false);
  const auto by_scale = [&](const exact_row& scale) {
    return every_part_definition(exact(s), exact(u), scale[0], label);
  };
  check_gradient(d_scale.read(), numeric_gradient(by_scale, {0.75}), 2e-5);
}

TEST_CASE("a sweep gives every part and its derivatives, whether a row is held or read again") {
  for (const auto& executor : row_executors()) {
    for (const index_t width : {1, 7, 130, 2049, 9001, 21001, 70001}) {
      for (const int axis : {1, 0}) {
        CAPTURE(width, axis);
        if (width < 9000 || axis == 1)
          check_every_part(executor, default_executor::on_device ? 27 : 2, width, axis);
      }
    }
  }
}

struct scored {
  template <class Logits>
  LOSSFOLD_HD auto operator()(Logits z, int label) const {
    const auto [p, of_label, top] =
        lf::sweep(lf::softmax_of(z, lf::log_p()), lf::log_p_at(label), lf::max_of(z));
    return lf::values{-of_label, -p.mean[0], top.index == label};  // The loss, the entropy and a hit.
  }
};

//! On the small GPUs the longest rows pass through buffers of several packets.
TEST_CASE("one sweep gives a loss and its metrics, and adds to a gradient") {
  for (const auto& executor : row_executors()) {
    for (const index_t width : {3, 500, 7001, 70001}) {
      CAPTURE(width);
      const index_t count = default_executor::on_device ? 27 : 2;
      layout_source random(1);
      const numbers logits = random.input_at<float>({{}, {}, 0, count * width}, -3, 3).before;
      numbers classes;
      numbers want(3);
      numbers gradient;
      for (index_t row = 0; row < count; ++row) {
        const auto first = logits.begin() + row * width;
        const exact_row log_p = exact_log_softmax({first, first + width});
        const index_t top = std::max_element(first, first + width) - first;
        const index_t label = row % 2 == 0 ? top : (top + 1) % width;
        classes.push_back(static_cast<double>(label));
        want[0] -= static_cast<double>(log_p[label]);
        want[2] += label == top ? 1 : 0;
        for (index_t i = 0; i < width; ++i) {
          want[1] -= static_cast<double>(std::exp(log_p[i]) * log_p[i]);
          gradient.push_back(static_cast<double>(std::exp(log_p[i])) + (i == label ? -1 : 0) + 1e-5);
        }
      }
      const array<> z(logits);
      const array<> dz(numbers(logits.size(), 1e-5));
      const auto got =
          sum(executor, rows(scored{}), with_grad(z.as({count, width}), accumulate(dz.as({count, width}))),
              per_row(array<int>(classes)));
      check_close(numbers{got[0], got[1], got[2]}, want, 1e-5);
      check_close(dz.read(), gradient, 1e-5);
    }
  }
}

//! The mean of `teacher - student` under the teacher, which is NaN for a class that both mask.
struct plain_rider {
  template <class Student, class Teacher>
  LOSSFOLD_HD auto operator()(Student s, Teacher t) const {
    const auto [p, q] = lf::sweep(lf::softmax_of(s), lf::softmax_of(t, t - s));
    return q.mean[0] + p.logsumexp - q.logsumexp;
  }
};

TEST_CASE("a masked class adds nothing to a rider's mean") {
  const row_result got = of_one_row<short_rows_executor>(plain_rider{}, {1, 0, -inf}, array<>{0, 2, -inf});
  check_close(got.value, 0.828724910, 1e-6);
  check_gradient(got.gradient, {0.611855657, -0.611855657, 0});
}

//! Rows of 40,003 classes, so that threads and blocks meet the masks before any other logit.
TEST_CASE("riders keep their digits with masks, shared offsets and confident rows") {
  constexpr double lowest = std::numeric_limits<float>::lowest();
  for (const double mask : {-inf, lowest, -1e9}) {
    CAPTURE(mask);
    const auto padded = [&](const numbers& logits, double offset) {
      numbers row(40000, mask);
      for (const double logit : logits) row.push_back(logit + offset);
      return row;
    };
    const auto last_three = [](const row_result& got) {
      CHECK(std::all_of(got.gradient.begin(), got.gradient.end() - 3, [](double x) { return x == 0; }));
      return numbers(got.gradient.end() - 3, got.gradient.end());
    };
    const numbers student{0, 1, -2};
    const numbers teacher{0.25, -1.5, 0.125};
    const auto kl = [&](const exact_row& x) {
      const exact_row log_p = exact_log_softmax(x);
      const exact_row log_q = exact_log_softmax(exact(teacher));
      long double total = 0;
      for (int i = 0; i < 3; ++i) total += std::exp(log_p[i]) * (log_p[i] - log_q[i]);
      return total;
    };
    const row_result shifted =
        of_one_row(reverse_kl{}, padded(student, 8388608), array<>(padded(teacher, 0)));
    check_close(shifted.value, static_cast<double>(kl(exact(student))), 2e-6);
    check_gradient(last_three(shifted), numeric_gradient(kl, student));

    // With a = e^-21 and b = e^-20, the entropy is 22 a + 21 b, to nine digits.
    const double a = std::exp(-21.0);
    const double b = std::exp(-20.0);
    const row_result confident = of_one_row(entropy{}, padded({21, 0, 1}, 1024));
    check_close(confident.value, 22 * a + 21 * b, 1e-5);
    check_close(last_three(confident), {-21 * a - 20 * b, 21 * a, 20 * b}, 1e-5);
  }
  check_close(of_one_row(entropy{}, {0, inf, 1}).value, 0);
  check_close(of_one_row(forward_kl{}, {0, 1}, array<>{inf, 0}).value, std::log1p(std::exp(1.0)), 1e-6);
  CHECK(std::isnan(of_one_row(entropy{}, {-inf, -inf}).value));
  CHECK(std::isnan(of_one_row(forward_kl{}, {-inf, -inf}, array<>{0, 0}).value));
}

//! The two indices, as two digits of one number.
struct both_indices {
  template <class Row>
  LOSSFOLD_HD auto operator()(Row x) const {
    return lf::argmax(x) * x.size() + lf::argmin(x);
  }
};

TEST_CASE("argmax and argmin find the first of equal elements, or the first NaN") {
  for (const auto& executor : row_executors()) {
    for (const index_t width : {5, 300, 4000}) {
      const auto indices = [&](const numbers& row) {
        const auto both = static_cast<index_t>(sum(executor, rows(both_indices{}), array<>(row)));
        return std::pair{both / width, both % width};
      };
      numbers row(width, -inf);
      CHECK(indices(row) == std::pair<index_t, index_t>{0, 0});
      std::fill(row.begin(), row.end(), 1);
      row[width / 2] = row[width / 2 + 1] = row[width - 1] = 2;
      row[1] = -1;
      CHECK(indices(row) == std::pair<index_t, index_t>{width / 2, 1});
      row[width - 2] = row[width - 1] = nan;
      CHECK(indices(row) == std::pair{width - 2, width - 2});
    }
  }
}

}  // namespace
}  // namespace lossfold::test
