// The kernels and their derivatives near distance zero and where their factors overflow.
#include "matrices/support.hpp"
#include "support/reference_table.hpp"

namespace lossfold::test {
namespace {

//! Matérn 3/2 as a user would write it.
struct textbook_matern {
  double lengthscale;

  [[nodiscard]] lf::values<double, 1> parameters() const { return {lengthscale}; }

  template <class T>
  LOSSFOLD_HD T operator()(T d2, T l) const {
    const T s = lf::sqrt(3 * d2 / (l * l));
    return (1 + s) * lf::exp(-s);
  }
};

TEST_CASE("the kernels and their derivatives match the reference table", "[pairwise]") {
  require_processor();
  const table_checker tables;
  tables.check<2>("gaussian kernel", gaussian_kernel{});
  tables.check<2>("laplacian kernel", laplacian_kernel{});
  tables.check<2>("matern32 kernel", matern32_kernel{});
  tables.check<2>("matern52 kernel", matern52_kernel{});
  tables.check<3>("rational_quadratic kernel", rational_quadratic_kernel{});
}

TEST_CASE("a row gradient does not cancel between close points", "[pairwise]") {
  const auto executor = make_executor();
  const array<> x{0}, y{3e-8}, v{1};
  const auto gradient = array<>::poisoned(1);
  row_gradient_into(executor, gradient.as({1, 1}), kernel_matrix(matern52_kernel{0.5}, x, y), v);
  check_close(gradient.read(), {2e-7}, 2e-6);
  row_gradient_into(executor, gradient.as({1, 1}), kernel_matrix(matern32_kernel{0.5}, x, y), v);
  check_close(gradient.read(), {3.6e-7}, 2e-6);
}

TEST_CASE("entries at extreme distances and lengthscales", "[pairwise]") {
  const auto executor = make_executor();
  const array<> x{0}, y{0, 1e19, 1e30};
  const auto out = array<>::poisoned(3);
  const auto check = [&](const auto& kernel) {
    const auto matrix = kernel_matrix(kernel, x, y);
    entries_into(executor, out.as({1, 3}), matrix);
    check_close(out.read(), {1, 0, 0});
    entries_into(executor, out.as({1, 3}), parameter_derivative<0>(matrix));
    check_close(out.read(), {0, 0, 0});
  };
  for (const double lengthscale : {0.1, 1e-30}) {
    check(gaussian_kernel{lengthscale});
    check(matern52_kernel{lengthscale});
  }
}

TEST_CASE("a user's kernel has a derivative by its lengthscale at distance zero", "[pairwise]") {
  const auto executor = make_executor();
  const array<> x{0}, y{0, 2};
  const auto out = array<>::poisoned(2);
  entries_into(executor, out.as({1, 2}), parameter_derivative<0>(kernel_matrix(textbook_matern{2}, x, y)));
  check_close(out.read(), {0, 1.5 * std::exp(-std::sqrt(3.0))}, 2e-6);
}

}  // namespace
}  // namespace lossfold::test
