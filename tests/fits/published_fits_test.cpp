// Fits of two public data sets against the results of Stata and R, as recorded by statsmodels: the RAND
// Health Insurance Experiment (Cameron and Trivedi, 2005) and the British doctors (Doll and Hill, 1966).
// And a peak fit against iminuit.
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <string>

#include "peak_fit.hpp"
#include "poisson_regression.hpp"
#include "support/executors.hpp"

namespace lossfold::test {
namespace {

std::vector<numbers> read_rows(const std::string& name) {
  const char* folder = std::getenv("LOSSFOLD_DATA_DIR");
  if (folder == nullptr) SKIP("LOSSFOLD_DATA_DIR does not name the folder that has " << name);
  std::ifstream file(folder + ("/" + name));
  std::string line;
  REQUIRE(std::getline(file, line));
  std::vector<numbers> rows;
  while (std::getline(file, line)) {
    std::istringstream cells(line);
    rows.emplace_back();
    for (std::string cell; std::getline(cells, cell, ',');) rows.back().push_back(std::stod(cell));
  }
  return rows;
}

example::count_data doctor_visits() {
  example::count_data data{10, {}, {}, {}};
  for (const numbers& row : read_rows("randhie.csv")) {
    data.design.insert(data.design.end(), row.begin() + 1, row.end());
    data.design.push_back(1);
    data.offsets.push_back(0);
    data.counts.push_back(row[0]);
  }
  REQUIRE(data.counts.size() == 20190);
  return data;
}

//! The standard errors are those of statsmodels 0.15.
void check_fit(const example::fit_result& fit, double log_likelihood, const numbers& coefficients,
               const numbers& errors) {
  check_close(-fit.minimum, log_likelihood, 1e-9);
  for (std::size_t i = 0; i < coefficients.size(); ++i)
    CHECK(std::abs(fit.estimates[i] - coefficients[i]) < 1e-6);
  check_close(fit.errors, errors, 1e-6);
}

TEST_CASE("the Poisson fit of the RAND data is the published one") {
  const auto executor = make_executor();
  check_fit(example::fit_poisson(executor, doctor_visits()), -62419.588535018,
            {-0.052535114675, -0.247086797633, 0.035290201794, -0.03457750643, 0.271713973711, 0.033941474461,
             -0.012635035534, 0.054056326828, 0.206115121809, 0.700352877227},
            {0.002883989, 0.010617252, 0.001828337, 0.001612849, 0.012239138, 0.000564765, 0.009250611,
             0.015309871, 0.026279283, 0.011162667});
}

TEST_CASE("the Poisson fit of the doctors' deaths, with exposure, is the published one") {
  const auto executor = make_executor();
  example::count_data data{6, {}, {}, {}};
  for (const numbers& row : read_rows("doctors.csv")) {
    data.design.push_back(row[1]);
    for (const int age : {2, 3, 4, 5}) data.design.push_back(row[0] == age ? 1 : 0);
    data.design.push_back(1);
    data.offsets.push_back(std::log(row[3]));
    data.counts.push_back(row[2]);
  }
  check_fit(example::fit_poisson(executor, data), -33.6001534405213,
            {0.35453563725, 1.48400700631, 2.62750511846, 3.35049278516, 3.70009645182, -7.91932571182},
            {0.107374118, 0.195103373, 0.183727269, 0.184799181, 0.192219512, 0.191761819});
}

TEST_CASE("the peak fit is iminuit's") {  // fits/minuit_reference.py prints these, with iminuit 2.33.
  const example::fit_result fit = example::fit_peak(make_executor(), example::draw_masses());
  check_close(fit.minimum, -181268.544164, 1e-11);
  check_close(fit.estimates, {1957.77856, 18042.2215, 0.501564827, 0.0283129764, 2.00065604}, 1e-6);
  check_close(fit.errors, {69.560101, 144.645022, 0.00110537606, 0.00104153658, 0.0291461245}, 1e-3);
}

TEST_CASE("the NB2 log-likelihood of the RAND data is the published one") {
  const auto executor = make_executor();
  const example::count_data data = doctor_visits();
  const numbers beta{-0.05794695, -0.26778772, 0.04120608, -0.03813768, 0.26891577,
                     0.03816374,  -0.04413388, 0.01725218, 0.17796079,  0.66355609};
  numbers log_mean(data.counts.size());
  for (std::size_t i = 0; i < data.design.size(); ++i)
    log_mean[i / data.terms] += data.design[i] * beta[i % data.terms];
  const double log_size = -std::log(1.29295334);
  const negative_binomial_nll loss;
  check_close(-sum(executor, loss, array<double>(log_mean), log_size, array<>(data.counts)),
              -43383.66207653563, 1e-9);
  check_close(-sum(executor, loss, array<>(log_mean), log_size, array<>(data.counts)), -43383.66207653563,
              1e-6);
}

}  // namespace
}  // namespace lossfold::test
