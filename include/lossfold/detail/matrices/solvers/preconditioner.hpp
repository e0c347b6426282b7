//! Applies the inverse of the preconditioner `P = F Fᵀ + Λ`, for a tall factor `F`, by the Woodbury identity.
//! With `unit` for the least element of `Λ`, and the weights `W = unit Λ⁻¹`:
//!
//!     unit P⁻¹ = W - W F (Fᵀ W F + unit I)⁻¹ Fᵀ W
//!
//! That difference cancels down to λ over the largest eigenvalue, so everything but `F` is in double.
#pragma once

#include <lossfold/detail/matrices/solvers/dense.hpp>
#include <lossfold/detail/matrices/solvers/preconditioner_steps.hpp>

namespace lossfold::detail {

template <class Executor, class T>
class LOSSFOLD_LOCAL low_rank_preconditioner {
 public:
  //! For up to `sides` sides at a time, at most a panel. Its arrays are in `context`'s scratch memory.
  template <class Context>
  low_rank_preconditioner(const Executor& executor, Context& context, const matrix_ref<const T>& factor,
                          const diagonal_shift<T>& shift, index_t sides)
      : executor_(executor),
        factor_(factor),
        rank_(factor.columns),
        weights_{shift, fold_columns<reducer::min>(executor, factor.rows, 1, shift)[0]},
        gram_(allocate_dense(context, rank_, rank_)),
        inverse_root_(allocate_dense(context, rank_, rank_)),
        coefficients_(allocate_columns<double>(context, rank_, sides)),
        halfway_(allocate_columns<double>(context, rank_, sides)),
        result_(allocate_columns<double>(context, factor.rows, sides)) {
    auto scratch = open_context(executor);
    const auto lower = allocate_dense(scratch, rank_, rank_);
    sum_gram(lower);
    assign(executor, gram_, symmetric_item{lower, 0});
    assign(executor, lower, symmetric_item{gram_, unit()});
    factor_lower(executor, lower);
    invert_factor(executor, inverse_root_, lower);
  }

  [[nodiscard]] double unit() const { return weights_.unit; }
  [[nodiscard]] const inverse_shift<T>& weights() const { return weights_; }
  //! `Fᵀ W F`.
  [[nodiscard]] matrix_ref<const double> gram() const { return gram_.read_only(); }
  //! The upper triangle `R` with `R Rᵀ = (Fᵀ W F + unit I)⁻¹`.
  [[nodiscard]] matrix_ref<const double> inverse_root() const { return inverse_root_.read_only(); }
  //! `Fᵀ P⁻¹ vectors`, for the vectors of the last `apply`.
  [[nodiscard]] const matrix_ref<double>& coefficients() const { return coefficients_; }

  //! `unit P⁻¹ vectors`, column-major. The result lasts until the next call.
  [[nodiscard]] matrix_ref<double> apply(const matrix_ref<const double>& vectors) const {
    return vectors.columns == 1 ? apply<1>(vectors) : apply<panel_sides>(vectors);
  }

  //! `log det P`. It synchronizes the stream.
  [[nodiscard]] double log_determinant() const {
    const log_ratio<matrix_ref<double>> log_roots{diagonal_of(inverse_root_), 1 / std::sqrt(unit())};
    return fold_columns(executor_, factor_.rows, 1, log_ratio<diagonal_shift<T>>{weights_.shift, 1})[0] -
           2 * fold_columns(executor_, rank_, 1, log_roots)[0];
  }

 private:
  static constexpr int panel_sides = tuning::matrices::panel_sides;

  //! Writes the lower triangle of `Fᵀ W F`.
  void sum_gram(const matrix_ref<double>& lower) const {
    auto context = open_context(executor_);
    // At a small rank, `multiply_dense` would have too few tiles to fill a GPU.
    if (Executor::on_device && rank_ < 512) {
      const auto panel = allocate_columns<double>(context, rank_, panel_sides);
      for (index_t first = 0; first < rank_; first += panel_sides) {
        const auto rest = factor_.some_columns(first, rank_);
        const auto sums = project<panel_sides>(rest, rest.some_columns(0, panel_sides), panel.data);
        assign(executor_, trailing_part(lower, first).some_columns(0, sums.columns), sums);
      }
      return;
    }
    const index_t part_rows = least(factor_.rows, ceil_div(index_t{1} << 21, rank_ + 1));
    const auto room = allocate_dense(context, part_rows, rank_);
    for (index_t first = 0; first < factor_.rows; first += part_rows) {
      const auto part = room.some_rows(0, factor_.rows - first);
      assign(executor_, part, weighted_factor<T>{factor_, weights_, first});
      const auto columns = part.transposed().read_only();
      multiply_dense(executor_, dense_product{lower, columns, columns, 1, first == 0, true});
    }
  }

  template <int Sides>
  [[nodiscard]] matrix_ref<double> apply(const matrix_ref<const double>& vectors) const {
    const auto coefficients = project<Sides>(factor_, vectors, coefficients_.data);
    const auto halfway = halfway_.some_columns(0, vectors.columns);
    const auto result = result_.some_columns(0, vectors.columns);
    assign(executor_, halfway, triangle_product{inverse_root_, true, coefficients}, 1 + rank_);
    assign(executor_, coefficients, triangle_product{inverse_root_, false, halfway}, 1 + rank_);
    for_each_item(executor_, factor_.rows, 1 + rank_ * Sides,
                  deflate<T, Sides>{factor_, weights_, coefficients.read_only(), vectors, result});
    return result;
  }

  //! `columnsᵀ W right`, column-major in `room`.
  template <int Sides, class Right>
  matrix_ref<double> project(const matrix_ref<const T>& columns, const matrix_ref<const Right>& right,
                             double* room) const {
    using action = project_slice<T, Right, Sides>;
    auto context = open_context(executor_);
    const row_slices slices = slice_rows<Executor>(columns.rows);
    const auto partial_sums =
        allocate_columns<double>(context, columns.columns * right.columns, slices.count);
    for_each_item(executor_, slices.count * ceil_div(columns.columns, action::tile),
                  slices.count * action::tile * Sides,
                  action{columns, weights_, right, slices, partial_sums});
    join_slices<reducer::sum>(executor_, as_column(room, partial_sums.rows), partial_sums);
    return {room, columns.columns, right.columns, 1, columns.columns};
  }

  const Executor& executor_;
  matrix_ref<const T> factor_;
  index_t rank_;
  inverse_shift<T> weights_;
  matrix_ref<double> gram_;
  matrix_ref<double> inverse_root_;
  matrix_ref<double> coefficients_;
  matrix_ref<double> halfway_;
  matrix_ref<double> result_;
};

}  // namespace lossfold::detail
