#include <lossfold/lossfold.hpp>
#include <vector>

namespace lf = lossfold;

struct counter {
  float operator()(float x) { return x + calls++; }
  float calls = 0;
};

struct collect {
  std::vector<float> identity() const { return {}; }
  std::vector<float> lift(float x) const { return {x}; }
  std::vector<float> combine(std::vector<float> a, const std::vector<float>& b) const {
    a.insert(a.end(), b.begin(), b.end());
    return a;
  }
  float finish(const std::vector<float>& all) const { return all[all.size() / 2]; }
};

struct of_label_or_share {
  float operator()(float x, int label) const { return label > 0 ? x : 0; }
  float operator()(float x, float share) const { return x * share; }
};

struct only_identity {
  double identity() const { return 0; }
};

void calls(const lf::host_executor& cpu, const std::vector<float>& x) {
  const lf::poisson_nll<> loss;
  lf::reduce(cpu, lf::reducer::max{}, lf::weighted(loss), x, x, x);
  lf::sum(cpu, of_label_or_share{}, x, x);

#ifdef TOO_FEW_OPERANDS  // lossfold: the functor needs a const call operator with one parameter for each
  lf::sum(cpu, loss, x);
#endif
#ifdef MISSING_WEIGHT  // lossfold: the functor needs a const call operator with one parameter for each
  lf::sum(cpu, lf::weighted(loss), x, x);
#endif
#ifdef MUTABLE_FUNCTOR  // lossfold: the functor needs a const call operator with one parameter for each
  lf::sum(cpu, counter{}, x);
#endif
#ifdef NOT_A_REDUCER  // lossfold: a reducer needs the const members identity() and combine(a, b)
  lf::reduce(cpu, [](float a, float b) { return a + b; }, loss, x, x);
#endif
#ifdef STATE_OWNS_MEMORY  // lossfold: a reducer's state must be trivially copyable
  lf::reduce(cpu, collect{}, loss, x, x);
#endif
#ifdef KL_DIVERGENCE_LINK  // lossfold: kl_divergence's target is a probability
  lf::sum(cpu, lf::kl_divergence<lf::link::softplus>{}, x, x);
#endif
#ifdef NO_RESULT  // lossfold: the functor must return its result
  lf::sum(cpu, [](float) {}, x);
#endif
#ifdef REAL_LABEL  // lossfold: an integer parameter would cut a real operand
  lf::sum(cpu, [](float v, int label) { return label > 0 ? v : 0; }, x, x);
#endif
#ifdef REAL_NUMBER_AS_LABEL  // lossfold: an integer parameter would cut a real operand
  lf::sum(cpu, [](auto v, long label) { return v * label; }, x, 1.9);
#endif
#ifdef NO_COMBINE  // lossfold: a reducer needs the const members identity() and combine(a, b)
  lf::reduce(cpu, only_identity{}, loss, x, x);
#endif
}
