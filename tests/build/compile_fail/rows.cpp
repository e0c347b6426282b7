#include <lossfold/lossfold.hpp>
#include <vector>

namespace lf = lossfold;

template <int Depth>
struct chained {
  template <class Row>
  auto operator()(Row x) const {
    if constexpr (Depth == 1) {
      return lf::sum(x);
    } else {
      return chained<Depth - 1>{}(x - lf::max(x));
    }
  }
};

struct roomy : chained<17> {
  static constexpr int reductions = 17;
};

void calls(const lf::host_executor& cpu, std::vector<float>& x, const std::vector<int>& labels) {
  const auto loss = lf::rows(lf::cross_entropy{});
  lf::sum(cpu, lf::rows(chained<16>{}), lf::with_grad(x, x));
  lf::sum(cpu, lf::rows(roomy{}), lf::with_grad(x, x));
  lf::reduce(cpu, lf::reducer::max{}, loss, x, lf::per_row(labels));

#ifdef TOO_MANY_REDUCTIONS  // lossfold: this row functor has more reductions than can be differentiated
  lf::sum(cpu, lf::rows(chained<17>{}), lf::with_grad(x, x));
#endif
#ifdef RETURNS_A_ROW  // lossfold: a row's functor must return one number
  lf::sum(cpu, lf::rows([](auto row) { return row * 2; }), x);
#endif
#ifdef TOO_FEW_OPERANDS  // lossfold: a row's functor needs a const call operator
  lf::sum(cpu, loss, x);
#endif
#ifdef MASK_OF_ELEMENTS  // lossfold: adaptors drop or weight whole rows
  lf::sum(cpu, lf::masked(loss), x, lf::per_row(labels), x);
#endif
#ifdef LABELS_NOT_PER_ROW  // lossfold: cross_entropy's labels must be lossfold::per_row
  lf::sum(cpu, loss, x, labels);
#endif
#ifdef REAL_LABELS  // lossfold: cross_entropy's target is per_row integer labels
  lf::sum(cpu, loss, x, lf::per_row(x));
#endif
#ifdef ROW_AS_CONDITION  // lossfold: a row is not one condition
  lf::sum(cpu, lf::rows([](auto row) { return row > 0 ? 1.0F : 0.0F; }), x);
#endif
#ifdef HESSIAN  // lossfold: a row loss has no Hessian
  lf::sum(cpu, loss, lf::with_hessian(x, x, x), lf::per_row(labels));
#endif
#ifdef GRADIENT_OF_MAX  // lossfold: a row loss has no gradient under reducer::min or reducer::max
  lf::reduce(cpu, lf::reducer::max{}, loss, lf::with_grad(x, x), lf::per_row(labels));
#endif
#ifdef WITHOUT_ROWS  // lossfold: this is a row loss
  lf::sum(cpu, lf::cross_entropy{}, x, lf::per_row(labels));
#endif
#ifdef OWN_LOSS_WITHOUT_ROWS  // lossfold: log_softmax of one argument needs a row
  lf::sum(cpu, [](auto row, int label) { return -lf::log_softmax(row)[label]; }, x, labels);
#endif
#ifdef REAL_LABEL_PARAMETER  // lossfold: an integer parameter would cut a real operand
  lf::sum(cpu, lf::rows([](auto row, int label) { return row[label]; }), x, lf::per_row(x));
#endif
#ifdef REAL_LABEL_IN_MAP  // lossfold: an integer parameter would cut a real operand
  const auto times = [](auto v, int label) { return v * label; };
  lf::sum(cpu, lf::rows([=](auto row) { return lf::sum(lf::map(times, row, 1.9)); }), x);
#endif
#ifdef SHORT_WITH_WHOLE  // lossfold: a short row and a whole row have different lengths
  lf::sum(cpu, lf::rows([](auto row, auto few) { return lf::sum(row * few); }), x, lf::short_rows(x));
#endif
#ifdef INDICES_NOT_SHORT  // lossfold: gather's indices must be an operand, passed as lossfold::short_rows
  lf::sum(cpu, lf::rows([](auto row, auto at) { return lf::sum(lf::gather(row, at)); }), x, labels);
#endif
#ifdef TWO_GATHERS  // lossfold: rows that are gathered by different indices cannot be in one expression
  const auto margin = [](auto row, auto a, auto b) {
    return lf::sum(lf::gather(row, a) - lf::gather(row, b));
  };
  lf::sum(cpu, lf::rows(margin), x, lf::short_rows(labels), lf::short_rows(labels));
#endif
#ifdef NO_SUCH_SOFTMAX  // lossfold: this sweep has no softmax of that number
  lf::sum(cpu,
          lf::rows([](auto row) { return lf::sweep(lf::softmax_of(row), lf::log_p<1>()).template get<1>(); }),
          x);
#endif
#ifdef RATIO_WITHOUT_WEIGHT  // lossfold: log_ratio rides on a softmax
  lf::sum(cpu, lf::rows([](auto row) {
            return lf::sweep(lf::softmax_of(row), lf::log_ratio<0>()).template get<1>();
          }),
          x);
#endif
#ifdef REAL_INDEX  // lossfold: a row's index must be an integer
  lf::sum(cpu, lf::rows([](auto row) { return row[1.9]; }), x);
#endif
}
