// The host's loops take a shorter form of some losses for blocks of usual arguments.
#include "support/executors.hpp"
#include "support/reference_table.hpp"

namespace lossfold::test {
namespace {

//! The value, and the derivatives by the first two arguments, at the table's rows in one call.
template <class F, std::size_t... Rest>
void check_together(const std::string& name, const F& loss, const std::vector<table_row>& rows,
                    std::index_sequence<Rest...> /*later_arguments*/) {
  constexpr int arity = 2 + sizeof...(Rest);
  std::vector<float> in[arity];
  for (const table_row& row : rows) {
    for (int k = 0; k < arity; ++k) in[k].push_back(static_cast<float>(row[k]));
  }
  std::vector<float> out[] = {in[0], in[0], in[0]};
  transform_into(host_executor{}, out[0], loss, with_grad(in[0], out[1]), with_grad(in[1], out[2]),
                 in[2 + Rest]...);
  comparison compare(name, arity, true, count_accuracy);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    for (const std::size_t output : {0, 1, 2}) compare.check(rows[i], output, out[output][i]);
  }
}

template <int Arity, class F>
void check_in_any_company(const std::string& name, const F& loss) {
  constexpr std::make_index_sequence<Arity - 2> rest;
  std::vector<table_row> usual;
  std::vector<table_row> extreme;
  for (const table_row& row : read_table(name)) {
    if (std::all_of(row.begin(), row.begin() + Arity, is_in_float_range))
      (std::abs(row[1]) <= 43 ? usual : extreme).push_back(row);
  }
  REQUIRE(usual.size() > 100);
  REQUIRE(extreme.size() > 10);
  check_together(name, loss, usual, rest);
  for (std::size_t i = 0; i < extreme.size(); ++i) {
    std::vector<table_row> mixed(usual.begin(), usual.begin() + 21);
    mixed[i % mixed.size()] = extreme[i];
    check_together(name, loss, mixed, rest);
  }
}

TEST_CASE("the negative binomial losses match the table whichever sizes share a block", "[losses]") {
  check_in_any_company<3>("negative_binomial", negative_binomial_nll{});
  check_in_any_company<4>("zero_inflated_negative_binomial", zero_inflated_negative_binomial_nll{});
}

}  // namespace
}  // namespace lossfold::test
