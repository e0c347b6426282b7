//! Compares functors with tests/math/reference.txt, whose format make_reference.py describes.
#pragma once

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <limits>
#include <sstream>
#include <string>
#include <vector>

#include "support/pointwise.hpp"

namespace lossfold::test {

//! An output may be off by `relative * |want| + argument_roundings * epsilon * sensitivity + floor`. The
//! second term is what no method avoids once it rounds an argument or its exponential; it matters near zero
//! crossings.
struct tolerance {
  double relative;
  double argument_roundings;
  double floor;
  //! Whether the value must do without the second term.
  bool strict_value = false;
};

struct tolerances {
  tolerance in_float;
  tolerance in_double;
};

//! Eight epsilons, down to the smallest normal number.
inline constexpr tolerances function_accuracy{{8 * 0x1p-23, 2, 0x1p-126}, {8 * 0x1p-52, 2, 0x1p-1022}};
//! The floor allows for factors that underflow before their product would.
inline constexpr tolerances loss_accuracy{{1e-5, 8, 0x1p-63}, {1e-13, 8, 0x1p-511}};
//! For likelihoods that promise 1e-5 in float however ill-conditioned a large count makes them.
inline constexpr tolerances count_accuracy{{1e-5, 8, 0x1p-63, true}, loss_accuracy.in_double};

using table_row = std::vector<double>;

inline std::vector<table_row> read_table(const std::string& name) {
  const char* directory = std::getenv("LOSSFOLD_TEST_DIR");
  const std::string path =
      std::string(directory != nullptr ? directory : LOSSFOLD_TEST_DIR) + "/math/reference.txt";
  std::ifstream file(path);
  std::string line;
  while (std::getline(file, line) && line != "# " + name) {
  }
  std::vector<table_row> rows;
  while (std::getline(file, line) && line[0] != '#') {
    std::istringstream numbers(line);
    rows.emplace_back(std::istream_iterator<double>(numbers), std::istream_iterator<double>());
  }
  if (rows.empty()) FAIL("no table '" << name << "' in " << path);
  return rows;
}

//! Checks outputs against their table, and remembers the worst errors.
class comparison {
 public:
  comparison(std::string name, int arity, bool in_float, const tolerances& allowed)
      : name_(std::move(name) + (in_float ? ", float" : ", double")),
        arity_(static_cast<std::size_t>(arity)),
        epsilon_(in_float ? 0x1p-23 : 0x1p-52),
        largest_(in_float ? double{std::numeric_limits<float>::max()} : std::numeric_limits<double>::max()),
        allowed_(in_float ? allowed.in_float : allowed.in_double) {}

  //! Outputs are numbered as in the table.
  void check(const table_row& row, std::size_t output, double got) {
    const double wanted = want(row, output);
    const double error = std::abs(got - wanted);
    const double share = std::abs(wanted) > largest_ && !std::isfinite(got) ? 0 : error / bound(row, output);
    const std::size_t order = output == 0 ? 0 : output <= arity_ ? 1 : 2;
    worst_share_[order] = std::max(worst_share_[order], share);
    if (order == 0 && std::abs(wanted) > allowed_.floor && std::isfinite(got)) {
      worst_value_error_ = std::max(worst_value_error_, error / std::abs(wanted));
    }
    if (!(share <= 1)) FAIL_CHECK(describe(row, output, got));
  }

  void print() const {
    std::printf("%-42s value: relative %.1e; share of tolerance: value %.2f, first %.2f, second %.2f\n",
                name_.c_str(), worst_value_error_, worst_share_[0], worst_share_[1], worst_share_[2]);
  }

 private:
  double want(const table_row& row, std::size_t output) const { return row.at(arity_ + 2 * output); }

  double bound(const table_row& row, std::size_t output) const {
    double size = std::abs(want(row, output));
    if (output == 2 * arity_ + 1) {  // A sum, which is as accurate as its terms.
      for (std::size_t term = arity_ + 1; term < output; ++term) size += std::abs(want(row, term));
    }
    const double sensitivity = output == 0 && allowed_.strict_value ? 0 : row.at(arity_ + 2 * output + 1);
    return allowed_.relative * size + allowed_.argument_roundings * epsilon_ * sensitivity + allowed_.floor;
  }

  std::string describe(const table_row& row, std::size_t output, double got) const {
    std::ostringstream text;
    text.precision(9);
    text << name_ << ", at";
    for (std::size_t i = 0; i < arity_; ++i) text << ' ' << row[i];
    if (output == 0) {
      text << ": value";
    } else if (output <= 2 * arity_) {
      text << (output <= arity_ ? ": first" : ": second") << " derivative by argument "
           << (output - 1) % arity_;
    } else {
      text << ": second derivative along the diagonal";
    }
    text.precision(17);
    text << " is " << got << ", want " << want(row, output);
    text.precision(2);
    text << " within " << bound(row, output);
    return text.str();
  }

  std::string name_;
  std::size_t arity_;
  double epsilon_;
  double largest_;
  tolerance allowed_;
  double worst_value_error_ = 0;
  double worst_share_[3] = {};
};

//! Checks functors against their tables in float and double; if `verbose`, prints the worst errors too.
struct table_checker {
  bool verbose = false;

  template <int K, class F>
  void check(const std::string& name, const F& f, const tolerances& allowed = loss_accuracy) const {
    const std::vector<table_row> rows = read_table(name);
    REQUIRE(rows.front().size() == std::size_t{5 * K + 4});
    check_in<float, K>(rows, f, {name, K, true, allowed});
    check_in<double, K>(rows, f, {name, K, false, allowed});
  }

 private:
  template <class V, int K, class F>
  void check_in(const std::vector<table_row>& rows, const F& f, comparison compare) const {
    std::vector<values<V, K>> points(rows.size());
    for (std::size_t i = 0; i < rows.size(); ++i) {
      std::transform(rows[i].begin(), rows[i].begin() + K, points[i].items,
                     [](double x) { return static_cast<float>(x); });
    }
    const auto results = derivatives_at(f, points);
    for (std::size_t i = 0; i < rows.size(); ++i) {
      compare.check(rows[i], 0, results[i].value);
      compare.check(rows[i], 0, results[i].dual_value);
      for (std::size_t k = 0; k < K; ++k) {
        compare.check(rows[i], 1 + k, results[i].first[k]);
        compare.check(rows[i], 1 + k, results[i].dual_first[k]);
        compare.check(rows[i], 1 + K + k, results[i].second[k]);
      }
      compare.check(rows[i], 1 + 2 * K, results[i].along_diagonal);
    }
    if (verbose) compare.print();
  }
};

}  // namespace lossfold::test
