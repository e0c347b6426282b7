//! Maps a call on a kernel matrix from Python, as plain data, to the library's function for that operation.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include <lossfold/matrices/cholesky.hpp>
#include <lossfold/matrices/conjugate_gradient.hpp>
#include <lossfold/matrices/gaussian_process.hpp>
#include <lossfold/matrices/hierarchical.hpp>
#include <lossfold/matrices/products.hpp>

#include "matrix_kernel.hpp"
#include "watching.hpp"

namespace lossfold::python {

//! Each comment lists the operation's `matrix_call::arrays`, outputs first.
enum class operation : std::uint8_t {
  multiply,                   //!< product, right
  argmin,                     //!< indices, offsets
  argmax,                     //!< indices, offsets
  logsumexp,                  //!< totals, offsets
  bilinear_by_points,         //!< gradient, left, right; the last two have at most 8 columns
  bilinear_by_parameters,     //!< gradient, left, right
  exponential_by_points,      //!< gradient, and the three members of `exponential_weights`
  exponential_by_parameters,  //!< gradient, each row's factor, offsets
  hierarchy,                  //!< none
  solve,                      //!< solution, right, shifts
  likelihood,                 //!< targets, each point's noise
  predict                     //!< means, variances or an empty array, targets, each point's noise, new points
};

//! A strided view without its element type.
struct any_array {
  void* data;
  dims shape;
  dims strides;

  template <class T>
  [[nodiscard]] strided_view<T> as() const {
    return view(static_cast<T*>(data), shape, strides);
  }

  template <class T>
  [[nodiscard]] detail::matrix_ref<T> as_matrix() const {
    return detail::as_matrix(as<T>(), "an array");
  }
};

//! What a Python `GaussianProcess` holds beside its arrays.
struct process_state {
  double variance = 0;
  double noise = 0;
  double mean = 0;
  std::shared_ptr<detail::posterior_cache> posterior;
};

struct matrix_call {
  any_array rows;
  any_array columns;
  any_array lengthscales;
  std::vector<double> parameters;
  std::vector<any_array> arrays;
  process_state process;
  estimate_options options;
  std::shared_ptr<const void> hierarchy{};  //!< Null for the exact matrix.
  std::function<void(const detail::keyed_items&)> sort_on_device{};
};

//! A solve or a prediction fills only `solves`, and `operation::hierarchy` only the members below.
struct matrix_result : likelihood {
  std::shared_ptr<const void> hierarchy;
  int order = 0;
  double error_estimate = 0;
};

template <class T, int Slots, bool IsScaled>
auto matrix_of(const matrix_call& call) {
  matrix_kernel<Slots> kernel{};
  std::copy_n(call.parameters.begin(), std::min<std::size_t>(call.parameters.size(), Slots),
              kernel.items.items);
  if constexpr (IsScaled) {
    return kernel_matrix(with_lengthscales(kernel, call.lengthscales.as<T>()), call.rows.as<T>(),
                         call.columns.as<T>());
  } else {
    return kernel_matrix(kernel, call.rows.as<T>(), call.columns.as<T>());
  }
}

template <class T>
std::shared_ptr<const detail::hierarchy<T>> hierarchy_of(const matrix_call& call) {
  if (call.hierarchy == nullptr) return std::make_shared<const detail::hierarchy<T>>();
  return std::static_pointer_cast<const detail::hierarchy<T>>(call.hierarchy);
}

//! A hierarchical matrix with an empty hierarchy is exact, so it serves for both, but compiles slowly.
template <class T, int Slots, bool IsScaled, bool MayBeHierarchical, class Executor>
auto operator_of([[maybe_unused]] const Executor& executor, const matrix_call& call) {
  if constexpr (MayBeHierarchical) {
    return detail::hierarchy_access::make(executor, matrix_of<T, Slots, IsScaled>(call),
                                          hierarchy_of<T>(call));
  } else {
    return matrix_of<T, Slots, IsScaled>(call);
  }
}

template <bool ByPoints, class Executor, class Operator, class Weights,
          class T = typename Operator::element_type>
void differentiate(const Executor& executor, const Operator& matrix, const matrix_call& call,
                   const Weights& weights) {
  const auto output = call.arrays.at(0).as_matrix<T>();
  const detail::layout written = detail::layout_of(output, {"the gradient"});
  if constexpr (ByPoints) {
    detail::run_point_gradient(executor, output, 0, detail::bind_checked(executor, matrix, written), weights);
  } else {
    detail::run_parameter_gradient(
        executor, output, detail::bind_checked<detail::every_parameter>(executor, matrix, written), weights);
  }
}

template <class Executor, class Operator, class T = typename Operator::element_type>
solve_report solve(const Executor& executor, const Operator& matrix, const matrix_call& call) {
  const auto array = [&](int i) { return call.arrays.at(i).as<T>(); };
  const estimate_options& given = call.options;
  const solve_options options{given.tolerance, given.max_iterations, false, given.progress,
                              nullptr,         given.may_stop_short};
  const index_t rank = given.rank.value_or(detail::tuning::process::first_rank(matrix.rows(), false));
  detail::expect_square(matrix, "solve");
  if (rank < 0) detail::reject("the rank is negative: ", rank);
  if (rank == 0) return conjugate_gradient(executor, array(0), matrix, array(2), array(1), options);
  auto context = open_context(executor);
  const auto columns =
      detail::allocate_columns<T>(context, matrix.rows(), detail::least(rank, matrix.rows()));
  const auto factor = view(columns.data, {columns.rows, columns.columns}, {1, columns.rows});
  pivoted_cholesky_into(executor, factor, matrix, call.options.seed);
  return conjugate_gradient(executor, array(0), matrix, array(2), array(1), options, factor);
}

//! `first` is the position of the targets among the arrays. The points' noise follows them.
template <class Operator, class T = typename Operator::element_type>
gaussian_process<Operator> process_of(const Operator& matrix, const matrix_call& call, int first) {
  gaussian_process process(matrix, call.arrays.at(first).as<T>(), call.process.variance, call.process.noise,
                           call.arrays.at(first + 1).as<T>());
  process.mean = call.process.mean;
  return process;
}

template <class Executor, class Operator, class T = typename Operator::element_type>
solve_report predict(const Executor& executor, const Operator& matrix, const matrix_call& call) {
  const auto array = [&](int i) { return call.arrays.at(i).as<T>(); };
  const auto process = process_of(matrix, call, 2);
  // The process is rebuilt at each call, so lend it the Python object's cached solve.
  detail::posterior_cache& kept = detail::process_access::cache(process);
  kept = std::exchange(*call.process.posterior, {});
  const solve_report report =
      array(1).shape[0] == 0
          ? lossfold::predict(executor, array(0), process, array(4), call.options)
          : lossfold::predict(executor, array(0), array(1), process, array(4), call.options);
  *call.process.posterior = kept;
  return report;
}

constexpr bool takes_hierarchy(operation kind) {
  return kind == operation::multiply || kind == operation::bilinear_by_parameters || kind >= operation::solve;
}

//! The entry point for one operation. `IsScaled` means that there is a lengthscale for each dimension.
template <operation Operation, class T, int Slots, bool IsScaled, bool MayBeHierarchical, class Executor>
matrix_result run_matrix_call(const Executor& executor, const matrix_call& call) {
  using op = operation;
  constexpr bool is_hierarchical = MayBeHierarchical && takes_hierarchy(Operation);
  const auto matrix = operator_of<T, Slots, IsScaled, is_hierarchical>(executor, call);
  [[maybe_unused]] const auto array = [&](int i) { return call.arrays.at(i).as<T>(); };
  [[maybe_unused]] const auto input = [&](int i) { return call.arrays.at(i).as_matrix<const T>(); };
  matrix_result result;
  if constexpr (Operation == op::multiply) {
    multiply_into(executor, array(0), matrix, array(1));
  } else if constexpr (Operation == op::argmin || Operation == op::argmax) {
    using reducer_type = std::conditional_t<Operation == op::argmin, reducer::argmin, reducer::argmax>;
    reduce_rows_into(executor, call.arrays.at(0).as<index_t>(), reducer_type{}, matrix, plus_offset{},
                     array(1));
  } else if constexpr (Operation == op::logsumexp) {
    reduce_rows_into(executor, array(0), reducer::logsumexp{}, matrix, plus_offset{}, array(1));
  } else if constexpr (Operation == op::bilinear_by_points || Operation == op::bilinear_by_parameters) {
    using weights = detail::bilinear_weights<T, detail::tuning::matrices::shared_sides<T>>;
    differentiate<Operation == op::bilinear_by_points>(executor, matrix, call, weights{input(1), input(2)});
  } else if constexpr (Operation == op::exponential_by_points) {
    differentiate<true>(executor, matrix, call,
                        exponential_weights<T>{call.arrays.at(1).as_matrix<T>(), input(2), input(3)});
  } else if constexpr (Operation == op::exponential_by_parameters) {
    differentiate<false>(executor, matrix, call,
                         detail::softmax_weights<T, plus_offset>{{}, input(2), input(1)});
  } else if constexpr (Operation == op::hierarchy) {
    const auto built =
        detail::hierarchy_access::fit(executor, matrix, call.options.tolerance, *hierarchy_of<T>(call));
    result = {{}, detail::hierarchy_access::parts(built), built.order(), built.error_estimate()};
  } else if constexpr (Operation == op::solve) {
    result.solves = python::solve(executor, matrix, call);
  } else if constexpr (Operation == op::likelihood) {
    static_cast<likelihood&>(result) =
        log_marginal_likelihood(executor, process_of(matrix, call, 0), call.options);
  } else {
    result.solves = python::predict(executor, matrix, call);
  }
  return result;
}

}  // namespace lossfold::python

//! The symbol that a generated CPU library exports, for its one operation.
extern "C" __attribute__((visibility("default"))) void lossfold_matrix_call(
    int threads, const lossfold::python::matrix_call& call, lossfold::python::matrix_result& result);
