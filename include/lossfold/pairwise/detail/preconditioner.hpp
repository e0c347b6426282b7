//! The inverse of `F Fᵀ + λI` for a tall `F`, up to a constant: `I - F (FᵀF + λI)⁻¹ Fᵀ`.
//!
//! That difference cancels down to λ over the largest eigenvalue, so everything but `F` is in double.
#pragma once

#include <lossfold/pairwise/host.hpp>
#include <lossfold/reduce.hpp>

namespace lossfold::detail {

struct times {
  LOSSFOLD_HD double operator()(double a, double b) const { return a * b; }
};

template <class T>
struct widen_column {
  matrix_ref<const T> from;
  index_t column;
  double* to;

  LOSSFOLD_HD void operator()(index_t i) const { to[i] = from(i, column); }
};

//! Completes `FᵀF + λI` from the upper triangle of `FᵀF`.
struct complete_gram {
  matrix_ref<double> gram;
  double lambda;

  LOSSFOLD_HD void operator()(index_t row) const {
    for (index_t column = 0; column < row; ++column) gram(row, column) = gram(column, row);
    gram(row, row) += lambda;
  }
};

//! One pivot's part in turning `L D Lᵀ`, in place, into `D` on the diagonal and `L⁻¹` below it. An item reads
//! only itself and the pivot's row, which stays as it is.
struct eliminate {
  matrix_ref<double> gram;
  index_t pivot;

  LOSSFOLD_HD void operator()(index_t i) const {
    const index_t row = pivot + 1 + i / gram.columns;
    const index_t column = i % gram.columns;
    const double multiple = gram(pivot, row) / gram(pivot, pivot);
    gram(row, column) = column == pivot ? -multiple : gram(row, column) - multiple * gram(pivot, column);
  }
};

//! `to = D⁻¹ L⁻¹ from`, or `to = L⁻ᵀ from`.
struct apply_triangle {
  matrix_ref<double> inverse;
  bool transposed;
  const double* from;
  double* to;

  LOSSFOLD_HD void operator()(index_t i) const {
    double sum = from[i];
    if (transposed) {
      for (index_t k = i + 1; k < inverse.rows; ++k) sum += inverse(k, i) * from[k];
    } else {
      for (index_t k = 0; k < i; ++k) sum += inverse(i, k) * from[k];
      sum /= inverse(i, i);
    }
    to[i] = sum;
  }
};

//! `to = from - F weights`.
template <class T>
struct deflate {
  matrix_ref<const T> factor;
  const double* weights;
  const double* from;
  double* to;

  LOSSFOLD_HD void operator()(index_t i) const {
    double sum = from[i];
    for (index_t k = 0; k < factor.columns; ++k) sum -= factor(i, k) * weights[k];
    to[i] = sum;
  }
};

struct no_preconditioner {
  static const double* apply(const double* residual) { return residual; }
};

template <class Executor, class T>
class LOSSFOLD_LOCAL low_rank_preconditioner {
 public:
  //! Its arrays are `context`'s scratch.
  template <class Context>
  low_rank_preconditioner(const Executor& executor, Context& context, const matrix_ref<const T>& factor,
                          double lambda)
      : executor_(executor),
        factor_(factor),
        rank_(factor.columns),
        inverse_{context.template allocate<double>(element_count({rank_, rank_})), rank_, rank_, rank_, 1},
        weights_(context.template allocate<double>(2 * rank_)),
        result_(context.template allocate<double>(factor.rows)) {
    for (index_t k = 0; k < rank_; ++k) {
      for_each_item(executor_, factor_.rows, 1, widen_column<T>{factor_, k, result_});
      project(result_, k, &inverse_(k, k));
    }
    for_each_item(executor_, rank_, rank_, complete_gram{inverse_, lambda});
    for (index_t k = 0; k < rank_; ++k) {
      for_each_item(executor_, (rank_ - 1 - k) * rank_, 1, eliminate{inverse_, k});
    }
  }

  //! The result lasts until the next call.
  const double* apply(const double* residual) const {
    project(residual, 0, weights_);
    for_each_item(executor_, rank_, rank_, apply_triangle{inverse_, false, weights_, weights_ + rank_});
    for_each_item(executor_, rank_, rank_, apply_triangle{inverse_, true, weights_ + rank_, weights_});
    for_each_item(executor_, factor_.rows, 1 + rank_, deflate<T>{factor_, weights_, residual, result_});
    return result_;
  }

 private:
  //! The products of `vector` with the columns of `F` from `first` on.
  void project(const double* vector, index_t first, double* products) const {
    const index_t count = rank_ - first;
    sum_into(executor_, view(products, {count, 1}), times{},
             view(factor_.data + first * factor_.column_stride, {count, factor_.rows},
                  {factor_.column_stride, factor_.row_stride}),
             view(vector, factor_.rows));
  }

  const Executor& executor_;
  matrix_ref<const T> factor_;
  index_t rank_;
  matrix_ref<double> inverse_;
  double* weights_;
  double* result_;
};

}  // namespace lossfold::detail
