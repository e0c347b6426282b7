//! What the tests of fits share.
#pragma once

#include "support/tensor.hpp"

namespace lossfold::test {

inline numbers uniform_numbers(index_t size, double low, double high, unsigned seed) {
  std::mt19937 engine(seed);
  numbers items(static_cast<std::size_t>(size));
  for (double& item : items) item = std::uniform_real_distribution<double>(low, high)(engine);
  return items;
}

//! Sums in long double, each with the size of its terms, by which its error is judged.
class reference_sums {
 public:
  explicit reference_sums(index_t size) : sums_(static_cast<std::size_t>(size)), sizes_(sums_) {}

  void add(index_t i, long double term) { add(i, term, std::abs(term)); }
  void add(index_t i, long double term, long double size) {
    sums_[i] += term;
    sizes_[i] += size;
  }

  void check(const numbers& got, double tolerance, double factor = 1) const;

 private:
  std::vector<long double> sums_;
  std::vector<long double> sizes_;
};

// Outside its class, where Catch2's pragmas can make nvcc 13.0 loop for ever.
inline void reference_sums::check(const numbers& got, double tolerance, double factor) const {
  REQUIRE(got.size() == sums_.size());
  for (std::size_t i = 0; i < got.size(); ++i) {
    const auto want = static_cast<double>(factor * sums_[i]);
    if (!is_within(got[i], want, static_cast<double>(tolerance * std::abs(factor) * sizes_[i])))
      FAIL("item " << i << " is " << got[i] << ", not " << want);
  }
}

inline void check_symmetric(const numbers& matrix, index_t side) {
  numbers transposed(matrix.size());
  for (index_t i = 0; i < side * side; ++i) transposed[i] = matrix[i % side * side + i / side];
  CHECK(matrix == transposed);
}

}  // namespace lossfold::test
