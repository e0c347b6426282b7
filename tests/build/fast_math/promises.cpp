// What the library promises about NaN, masks, argument checks and convergence, in a program that is built
// with -ffast-math, -Ofast or --use_fast_math. It runs on the GPU under nvcc, and else on the host.
//
// The flags would fold this file's own tests for NaN as well. So special values come from text, and results
// are compared as text.
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#if defined(__CUDACC__)
#include <lossfold/lossfold.cuh>
#else
#include <lossfold/lossfold.hpp>
#endif

#include "support.hpp"

namespace lf = lossfold;

namespace {

int failures = 0;

template <class T>
std::vector<T> parse(const std::string& text) {
  std::vector<T> items;
  std::istringstream words(text);
  for (std::string word; words >> word;) items.push_back(static_cast<T>(std::strtod(word.c_str(), nullptr)));
  return items;
}

//! Four digits of each item, without the signs of NaN and zero.
template <class T>
std::string print(const std::vector<T>& items) {
  std::string text;
  for (const T& item : items) {
    char digits[32];
    std::snprintf(digits, sizeof(digits), "%.4g", static_cast<double>(item));
    const std::string word = digits;
    text += (text.empty() ? "" : " ") + (word == "-nan" || word == "-0" ? word.substr(1) : word);
  }
  return text;
}

void expect(const std::string& what, const std::string& got, const std::string& want) {
  if (got == want) return;
  std::printf("%s: got %s, want %s\n", what.c_str(), got.c_str(), want.c_str());
  ++failures;
}

template <class T>
void expect_number(const std::string& what, const T& got, const std::string& want) {
  expect(what, print(std::vector<T>{got}), want);
}

struct identity {
  template <class T>
  LOSSFOLD_HD T operator()(T x) const {
    return x;
  }
};

//! The loss whose name has this initial. One functor for all, since each that a call takes costs seconds to
//! compile.
struct named_loss {
  char initial;

  template <class T>
  LOSSFOLD_HD T operator()(T x, T y) const {
    switch (initial) {
      case 'b':
        return lf::bce_with_logits{}(x, y);
      case 'h':
        return lf::huber{}(x, y);
      case 'k':
        return lf::kl_divergence{}(x, y);
      case 'p':
        return lf::poisson_nll{}(x, y);
      case 'q':
        return lf::quantile{0.75}(x, y);
      case 's':
        return lf::poisson_nll<lf::link::identity, lf::constant::stirling>{0}(x, y);
      case 't':
        return lf::tweedie_deviance{1.5}(x, y);
      default:
        return lf::zero_inflated_negative_binomial_nll{}(x, T(0), T(0), y);
    }
  }
};

template <class Executor>
class promises {
 public:
  void check() const {
    check_masks();
    check_reducers();
    check_losses();
    check_solver();
  }

 private:
  template <class T = float>
  [[nodiscard]] example::buffer<T> array(const std::string& text) const {
    return {executor_, parse<T>(text)};
  }

  void check_masks() const {
    const auto mean = [&](const char* x, const char* y, const char* weights) {
      return lf::mean(executor_, lf::weighted(lf::ignore_nan(lf::mse{})), array(x), array(y), array(weights));
    };
    expect_number("ignore_nan", mean("1 2 3", "0 nan 1", "1 1 1"), "2.5");
    expect_number("ignore_nan of a NaN weight", mean("1 2 3", "0 nan 1", "1 nan 1"), "2.5");
    expect_number("weight zero", mean("1 nan inf 3", "0 0 0 1", "1 0 0 2"), "3");
    expect_number("a NaN that is kept", mean("1 nan 3", "0 0 1", "1 1 1"), "nan");
    expect_number("a NaN weight", mean("1 2 3", "0 0 1", "1 nan 1"), "nan");
    expect_number("nothing kept", mean("1 2", "nan 0", "1 0"), "nan");
  }

  void check_reducers() const {
    for (const char* items : {"nan 1 2", "1 nan 2", "1 2 nan"}) {
      const auto x = array(items);
      expect_number("max", lf::reduce(executor_, lf::reducer::max{}, identity{}, x), "nan");
      expect_number("min", lf::reduce(executor_, lf::reducer::min{}, identity{}, x), "nan");
      expect_number("logsumexp", lf::reduce(executor_, lf::reducer::logsumexp{}, identity{}, x), "nan");
    }
    expect_number("max", lf::reduce(executor_, lf::reducer::max{}, identity{}, array("-3 -inf -2")), "-2");
    expect_number("max of nothing", lf::reduce(executor_, lf::reducer::max{}, identity{}, array("")), "-inf");
    expect_number("logsumexp",
                  lf::reduce(executor_, lf::reducer::logsumexp{}, identity{}, array("-inf 3 -inf")), "3");

    const auto row = array("0");
    const auto columns = array("2 nan 1");
    const example::buffer<lf::index_t> nearest(executor_, 1);
    lf::reduce_rows_into(executor_, nearest, lf::reducer::argmin{},
                         lf::kernel_matrix(lf::squared_distance_kernel{}, row, columns));
    expect("argmin", print(nearest.to_host()), "1");
  }

  //! A masked NaN, NaN in either argument, and then `x` and `y`, at which the loss and its gradient are
  //! `limit`.
  void check_loss(const std::string& name, const std::string& x, const std::string& y,
                  const std::string& limit) const {
    const auto out = array("7 7 7 7 7");
    const auto dx = array("7 7 7 7 7");
    const auto predictions = array("nan nan nan 0.5 " + x);
    lf::transform_into(executor_, out, lf::masked(named_loss{name[0]}), lf::with_grad(predictions, dx),
                       array("nan 0 1 nan " + y), array("0 1 1 1 1"));
    const std::size_t space = limit.find(' ');
    expect(name, print(out.to_host()), "0 nan nan nan " + limit.substr(0, space));
    expect(name + "'s gradient", print(dx.to_host()), "0 nan nan nan" + limit.substr(space));
  }

  void check_losses() const {
    check_loss("bce_with_logits", "-inf", "0", "0 0");
    check_loss("huber", "inf", "0", "inf 1");
    check_loss("kl_divergence", "-inf", "0", "0 0");
    check_loss("poisson", "-inf", "0", "0 0");
    check_loss("quantile", "0", "2", "1.5 -0.75");
    check_loss("stirling's poisson of a rate", "0", "0", "0 1");
    check_loss("tweedie", "-inf", "0", "0 0");
    check_loss("zero-inflated", "-inf", "0", "0 0");
  }

  void check_solver() const {
    const auto solve = [&](const char* points, const char* right, const std::string& want) {
      const auto x = array(points);
      const auto a = array("7 7 7");
      lf::solve_options options;
      options.may_stop_short = true;
      const auto report = lf::conjugate_gradient(executor_, a, lf::kernel_matrix(lf::gaussian_kernel{}, x, x),
                                                 0.25, array(right), options);
      expect(std::string("solving for ") + right + " at " + points,
             report.converged ? print(a.to_host()) : "residual " + print(std::vector{report.residual}), want);
    };
    solve("0 0.5 2", "1 -2 3", "4.352 -5.547 3.37");
    solve("0 0.5 2", "1 nan 3", "residual nan");
    solve("0 0.5 2", "1 inf 3", "residual nan");
    solve("0 nan 2", "1 -2 3", "residual nan");
  }

  Executor executor_{};
};

template <class Loss>
void check_refuses(const std::string& name) {
  for (const double& parameter : parse<double>("nan inf -1")) {
    try {
      static_cast<void>(Loss{parameter});
      expect(name + " of " + print(std::vector{parameter}), "no exception", "one");
    } catch (const std::invalid_argument&) {  // NOLINT(bugprone-empty-catch)
    }
  }
}

//! On the host, `f` of each argument.
template <class F>
void check_function(const std::string& name, F f, const std::string& arguments, const std::string& want) {
  const std::vector<float> x = parse<float>(arguments);
  std::vector<float> y(x.size());
  lf::detail::run_vectorized([&]() LOSSFOLD_IN_LOOP {
    for (std::size_t i = 0; i < x.size(); ++i) y[i] = f(x[i]);
  });
  expect(name, print(y), want);
}

//! Reordered arithmetic must not undo a range reduction, nor lose a special value.
void check_functions() {
#define CHECK_FUNCTION(call, arguments, want) \
  check_function(#call, [](float x) LOSSFOLD_IN_LOOP { return lf::call; }, "nan inf -inf " arguments, want)
  CHECK_FUNCTION(sqrt(x), "-1 0 4 9 16", "nan inf nan nan 0 2 3 4");
  CHECK_FUNCTION(exp(x), "0 0.3 -80 80 100", "nan inf 0 1 1.35 1.805e-35 5.541e+34 inf");
  CHECK_FUNCTION(exp(static_cast<double>(x)), "0 0.3 -80 80 -800", "nan inf 0 1 1.35 1.805e-35 5.541e+34 0");
  CHECK_FUNCTION(expm1(x), "0 1e-20 -1 80 100", "nan inf -1 0 1e-20 -0.6321 5.541e+34 inf");
  CHECK_FUNCTION(log(x), "-1 0 1 3 1e30", "nan inf nan nan -inf 0 1.099 69.08");
  CHECK_FUNCTION(log1p(x), "-2 -1 1e-20 3 1e30", "nan inf nan nan -inf 1e-20 1.386 69.08");
  CHECK_FUNCTION(tanh(x), "0 1e-20 -1 3 100", "nan 1 -1 0 1e-20 -0.7616 0.9951 1");
  CHECK_FUNCTION(pow(x, 2.5F), "-1 0 1 3 1e10", "nan inf inf nan 0 1 15.59 1e+25");
  CHECK_FUNCTION(sin(x), "0 1e-20 2 -5 1000", "nan nan nan 0 1e-20 0.9093 0.9589 0.8269");
  CHECK_FUNCTION(cos(static_cast<double>(x)), "0 1e-20 2 -5 1000", "nan nan nan 1 1 -0.4161 0.2837 0.5624");
  CHECK_FUNCTION(atan(x), "0 1e-20 1 -5 1e30", "nan 1.571 -1.571 0 1e-20 0.7854 -1.373 1.571");
  CHECK_FUNCTION(erfc(x), "0 -1 2 9 100", "nan 0 2 1 1.843 0.004678 4.137e-37 0");
  CHECK_FUNCTION(lgamma(x), "0 -3 -2.5 0.5 100", "nan inf inf inf inf -0.05624 0.5724 359.1");
#undef CHECK_FUNCTION
}

}  // namespace

int main() {
  return example::guarded([] {
    check_functions();
    check_refuses<lf::huber>("huber");
    check_refuses<lf::quantile>("quantile");
    check_refuses<lf::poisson_nll<>>("poisson_nll");
    check_refuses<lf::gaussian_kernel>("gaussian_kernel");
#if defined(__CUDACC__)
    if (failures == 0 && example::gpu_count() == 0) return example::skipped;
    promises<lf::device_executor<>>{}.check();
#else
    promises<lf::host_executor>{}.check();
#endif
    return failures == 0 ? 0 : 1;
  });
}
