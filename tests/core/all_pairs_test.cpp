#include "support/executors.hpp"

namespace lossfold::test {
namespace {

TEST_CASE("a column against a vector is refused") {
  const auto executor = make_executor();
  const array<> x{1, 2, 3, 4, 5, 6, 7, 8, 9};
  CHECK_REJECTED(
      "shapes (3, 1) and (3) would pair each element of one with every element of the other. Give them one "
      "shape, or if all pairs are meant, give the second the shape (1, 3)",
      sum(executor, mse{}, x.as({3, 1}), x.as({3})));
  CHECK_REJECTED("shapes (3, 1) and (3)", sum(executor, mse{}, x.as({3}), x.as({3, 1})));
  CHECK_REJECTED("the shape (2, 1, 3)", sum(executor, mse{}, x.as({2, 3, 1}), x.as({2, 3})));
  CHECK_REJECTED("the shape (1, 2, 4)", sum(executor, mse{}, x.as({2, 1, 4}), x.as({2, 4})));

  CHECK(sum(executor, mse{}, x.as({3, 1}), x.as({1, 3})) == 12);
  CHECK(sum(executor, mse{}, x.as({3, 1}), x.as({2})) == 7);
  CHECK(sum(executor, mse{}, x.as({3, 3}), x.as({3})) == 135);
}

TEST_CASE("a row loss refuses a column against a vector") {
  const auto executor = make_executor();
  const array<> x{1, 2, 3, 4, 5, 6};
  const array<int> labels{0, 1, 0};
  const auto loss = rows(log_probability{});
  CHECK_REJECTED("has shape (3, 1), but needs the operands' shape, (3, 2), without axis 1",
                 sum(executor, loss, x.as({3, 2}), per_row(labels.as({3, 1}))));
  CHECK_REJECTED("shapes (3, 1) and (3)", sum(executor, loss, x.as({3, 1, 2}), per_row(labels.as({3}))));
  check_close(sum(executor, loss, x.as({3, 1, 2}), per_row(labels.as({3, 1}))),
              1 - 3 * std::log1p(std::exp(1.0)));
}

}  // namespace
}  // namespace lossfold::test
