//! Compares functors with reference.txt and edges.txt in tests/math, whose generators describe the format.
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

//! The table's rows in both files.
inline std::vector<table_row> read_table(const std::string& name) {
  const char* directory = std::getenv("LOSSFOLD_TEST_DIR");
  const std::string folder = std::string(directory != nullptr ? directory : LOSSFOLD_TEST_DIR) + "/math/";
  std::vector<table_row> rows;
  for (const char* file_name : {"reference.txt", "edges.txt"}) {
    std::ifstream file(folder + file_name);
    if (!file) FAIL("cannot read " << folder << file_name);
    bool inside = false;
    for (std::string line; std::getline(file, line);) {
      if (line[0] == '#') {
        inside = line == "# " + name;
      } else if (inside) {
        // A stream reads neither infinities nor subnormals.
        std::istringstream words(line);
        rows.emplace_back();
        for (std::string word; words >> word;) rows.back().push_back(std::strtod(word.c_str(), nullptr));
      }
    }
  }
  if (rows.empty()) FAIL("no table '" << name << "' in " << folder);
  return rows;
}

inline bool is_in_float_range(double x) {
  return x == 0 || std::isinf(x) || (std::abs(x) > 1e-45 && std::abs(x) < 3.4e38);
}

//! How much of `bound` an error takes. Only the infinity of the right sign stands for a result beyond
//! `largest`.
inline double share_of_bound(double got, double want, double bound, double largest) {
  if (std::isinf(got))
    return (got > 0 ? want : -want) + (std::isinf(bound) ? 0 : bound) > largest ? 0 : HUGE_VAL;
  return std::isinf(want) ? HUGE_VAL : std::abs(got - want) / bound;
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
    if (!is_defined(row, output)) return;
    const double error = std::abs(got - wanted);
    const double share = share_of_bound(got, wanted, bound(row, output), largest_);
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

  //! The last output is a sum, which means nothing once a term overflows. Its sensitivity holds the mixed
  //! terms.
  bool is_defined(const table_row& row, std::size_t output) const {
    if (output == 2 * arity_ + 1) {
      if (row.back() > largest_ / 2) return false;
      for (std::size_t term = arity_ + 1; term <= output; ++term) {
        if (!(std::abs(want(row, term)) <= largest_)) return false;
      }
    }
    return !std::isnan(want(row, output));
  }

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
    std::vector<table_row> float_rows;
    std::copy_if(rows.begin(), rows.end(), std::back_inserter(float_rows), [](const table_row& row) {
      return std::all_of(row.begin(), row.begin() + K, is_in_float_range);
    });
    check_in<float, K>(float_rows, f, {name, K, true, allowed});
    check_in<double, K>(rows, f, {name, K, false, allowed});
  }

 private:
  template <class V, int K, class F>
  void check_in(const std::vector<table_row>& rows, const F& f, comparison compare) const {
    std::vector<values<V, K>> points(rows.size());
    for (std::size_t i = 0; i < rows.size(); ++i) {
      std::transform(rows[i].begin(), rows[i].begin() + K, points[i].items, [](double x) {
        return static_cast<V>(is_in_float_range(x) ? static_cast<float>(x) : x);
      });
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
