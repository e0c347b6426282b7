// Operands that are iterators, or members of structs. The numbers are small and whole, so sums are exact.
#include "support/tensor.hpp"

namespace lossfold::test {
namespace {

//! Reads an array from its end. It has only what the library needs of an iterator.
struct backwards {
  using value_type = float;
  const float* end;

  LOSSFOLD_HD float operator*() const { return end[-1]; }
  LOSSFOLD_HD float operator[](index_t i) const { return end[-1 - i]; }
  LOSSFOLD_HD backwards& operator++() { return --end, *this; }
};

//! Gives `first + i % 7`, from no memory.
struct weekdays {
  using value_type = long long;
  long long first;

  LOSSFOLD_HD long long operator*() const { return first; }
  LOSSFOLD_HD long long operator[](index_t i) const { return first + i % 7; }
  LOSSFOLD_HD weekdays& operator++() { return ++first, *this; }
};

struct square_times_digit {
  template <class T>
  LOSSFOLD_HD T operator()(T x, long long label) const {
    return x * x * T(static_cast<int>(label % 10));
  }
};

numbers modulo_five(index_t size) {
  numbers items;
  for (index_t i = 0; i < size; ++i) items.push_back(static_cast<double>(i % 5));
  return items;
}

constexpr long long too_long_for_a_float = 1000000000;

TEST_CASE("iterators are operands at every size, alone and beside arrays") {
  const auto executor = make_executor();
  for (const index_t size : {0, 1, 4096, 3 * 4096 + 5, 100003}) {
    for (const index_t shift : {0, 1}) {
      const numbers items = modulo_five(size);
      const array<> x(items);
      const auto reversed = view(backwards{x.data() + size}, size);
      CHECK(sum(executor, square{}, reversed) ==
            std::inner_product(items.begin(), items.end(), items.begin(), 0.0));

      const auto dx = array<>::poisoned(size + shift);
      double want = 0;
      numbers slopes = dx.read();
      for (index_t i = 0; i < size; ++i) {
        const double slope = 2 * items[size - 1 - i] * static_cast<double>(i % 7);
        slopes[i + shift] = slope;
        want += slope * items[size - 1 - i] / 2;
      }
      CHECK(sum(executor, square_times_digit{}, with_grad(reversed, dx.slice(shift, size)),
                view(weekdays{too_long_for_a_float}, size)) == want);
      CHECK(dx.read() == slopes);
    }
  }
  CHECK_REJECTED("operand 1 has a negative size", sum(executor, square{}, view(backwards{}, -1)));
}

TEST_CASE("an iterator with a shape broadcasts, and is reduced over axes") {
  const auto executor = make_executor();
  for (const extents& space : {extents{300, 260}, extents{700, 21}}) {
    const index_t size = count_of(space);
    const placement rows{space, {space[1], 1}, 0, size};
    const placement row_sums{{space[0], 1}, {1, 1}, 0, space[0]};
    const placement column_sums{{1, space[1]}, {1, 1}, 0, space[1]};
    for (const placement& of_x : {rows, placement{space, {1, space[0]}, 0, size}}) {
      const tensor<float> x(of_x, modulo_five(size));
      for (const placement& of_labels : {rows, row_sums, column_sums, placement{{1}, {1}}}) {
        for (const placement& of_sums : {row_sums, column_sums}) {
          const tensor<float> sums(of_sums);
          sum_into(executor, sums.operand(), square_times_digit{}, x.operand(),
                   view(weekdays{too_long_for_a_float + 1}, of_labels.shape));
          numbers want(of_sums.buffer_size);
          visit_indices(space, [&](const extents& index) {
            want[sums.offset(index)] +=
                x[index] * x[index] * static_cast<double>(1 + of_labels.offset(index) % 7);
          });
          CHECK(sums.memory.read() == want);
        }
      }
    }
  }
}

struct label_logit {
  template <class Row>
  LOSSFOLD_HD auto operator()(const Row& z, long long label) const {
    return z[label] + lossfold::sum(z * z);
  }
};

TEST_CASE("iterators are operands of row losses and of fits") {
  const auto executor = make_executor();
  const array<> x{1, 2, 3, 4, 5, 6};
  const backwards from_six{x.data() + 6};
  const auto dx = array<>::poisoned(6);
  CHECK(sum(executor, rows(label_logit{}), with_grad(view(from_six, {2, 3}), dx.as({2, 3})),
            per_row(view(weekdays{1}, 2))) == 5 + 1 + 91);
  CHECK(dx.read() == numbers{12, 11, 8, 6, 4, 3});

  const auto sums = array<>::poisoned(2);
  sum_into(executor, segments(sums, array<int>{0, 2, 5}), identity{}, view(from_six, 6));
  CHECK(sums.read() == numbers{11, 9});

  // The predictors are 3, 7 and 11, and the targets 6, 5 and 4.
  CHECK(sum(executor, mse{}, linear(x.as({3, 2}), array<>{1, 1}), view(from_six, 3)) == 9 + 4 + 49);
}

TEST_CASE("a vector's iterator gives the view of a pointer") {
  std::vector<float> items(6);
  STATIC_REQUIRE(std::is_same_v<decltype(view(items.begin(), 6)), flat_view<float>>);
  STATIC_REQUIRE(std::is_same_v<decltype(view(items.cbegin(), {2, 3})), strided_view<const float>>);
  STATIC_REQUIRE(detail::is_iterator_view<decltype(view(items.rbegin(), 6))>);
  CHECK(view(items.begin() + 1, {2}, {3}).data == &items[1]);
}

struct particle {
  char kind;
  float mass;
  float slope;
  float position[2];
};

TEST_CASE("a member of an array of structs is an operand or an output") {
  const auto executor = make_executor();
  const example::buffer<particle> particles(executor, {{'a', 1, 0, {3, 4}}, {'b', 2, 0, {5, 6}}});
  const auto mass = lf::field(particles, &particle::mass);
  CHECK(sum(executor, square{}, with_grad(mass, field(particles, &particle::slope))) == 5);
  const std::vector<particle> after = particles.to_host();
  CHECK(field(after, &particle::slope)[0] == 2);
  CHECK(field(after, &particle::slope)[1] == 4);
  CHECK(field(after, &particle::position)(1, 0) == 5);
  CHECK(field(view(after.data() + 1, {2}, {-1}), &particle::kind)[1] == 'a');
  CHECK(sum(executor, square{}, field(particles, &particle::position)) == 86);
  CHECK(sum(executor, square{}, field(std::vector<particle>(), &particle::mass)) == 0);
}

}  // namespace
}  // namespace lossfold::test
