// A member named gradient is used, or is an error.
#include <lossfold/lossfold.hpp>
#include <vector>

namespace lf = lossfold;

struct square {
  template <class T>
  T operator()(T x) const {
    return x * x;
  }
};

struct not_const : square {
  lf::values<float, 1> gradient(float x) { return {x}; }
};

struct by_reference final : square {
  template <class T>
  lf::values<T, 1> gradient(T& x) const {
    return {x};
  }
};

struct wrong_arity : square {
  template <class T>
  lf::values<T, 1> gradient(T x, T /*y*/) const {
    return {x};
  }
};

class hidden : public square {
  template <class T>
  lf::values<T, 1> gradient(T x) const {
    return {x};
  }
};

struct bare_number : square {
  float gradient(float x) const { return x; }
};

struct only_data : square {
  float gradient = 0;
};

//! Of a row, of parameters, of two points, and of sums.
struct of_arrays {
  template <class Row>
  auto operator()(Row row) const {
    return row[0];
  }
  template <class Array, class Other>
  auto operator()(const Array& array, Other /*other*/) const {
    return array[0];
  }
  template <class T>
  T gradient(T x) const {
    return x;
  }
};

struct of_points {
  template <class T>
  T operator()(lf::point<T> a, lf::point<T> b) const {
    return a[0] * b[0];
  }
  void gradient() const {}
};

void calls(const lf::host_executor& cpu, std::vector<float>& x) {
  [[maybe_unused]] const auto variable = lf::with_grad(x, x);
#if !defined(MISUSE)
  lf::sum(cpu, only_data{}, variable);
  lf::sum(cpu, not_const{}, x);
#endif

#ifdef NOT_CONST  // lossfold: gradient() must be public and const
  lf::sum(cpu, lf::masked(not_const{}), variable, x);
#endif
#ifdef BY_REFERENCE  // lossfold: gradient() must be public and const
  lf::sum(cpu, by_reference{}, variable);
#endif
#ifdef WRONG_ARITY  // lossfold: gradient() must be public and const
  lf::sum(cpu, wrong_arity{}, variable);
#endif
#ifdef PRIVATE  // lossfold: gradient() must be public and const
  lf::sum(cpu, hidden{}, variable);
#endif
#ifdef MAPPED  // lossfold: gradient() must be public and const
  lf::sum(cpu, lf::rows([](auto row) { return lf::sum(lf::map(not_const{}, row)); }), variable);
#endif
#ifdef BARE_NUMBER  // lossfold: gradient() must return one partial derivative for each argument
  lf::sum(cpu, bare_number{}, variable);
#endif
#ifdef OF_A_ROW  // lossfold: gradient() would be ignored
  lf::sum(cpu, lf::rows(of_arrays{}), variable);
#endif
#ifdef OF_PARAMETERS  // lossfold: gradient() would be ignored
  lf::sum(cpu, of_arrays{}, lf::with_grad(lf::parameters<1>(x), x), x);
#endif
#ifdef OF_POINTS  // lossfold: gradient() would be ignored
  lf::row_gradient_into(cpu, x, lf::kernel_matrix(of_points{}, x, x), x);
#endif
#ifdef OF_A_FINAL_STEP  // lossfold: gradient() would be ignored
  lf::reduce(cpu, lf::reducer::sum_then{of_arrays{}}, [](auto v) { return lf::values{v, v}; }, variable);
#endif
}
