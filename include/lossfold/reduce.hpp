//! The calls that evaluate a functor on arrays and reduce its results, with any derivatives in the same pass.
//!
//! All take these arguments:
//! - `executor`: a `device_executor` or a `host_executor`.
//! - `f`: a functor with a const call operator that has one parameter for each operand, or `rows(f)`. Either
//!   may be inside the adaptors of adaptors.hpp. If it returns `lossfold::values`, each result is reduced,
//!   an output's elements are `values` too, and derivatives are those of the first result.
//! - `operands`: views, spans, vectors, mdspans or numbers, which broadcast as in NumPy. The wrappers of
//!   operands.hpp ask for derivatives.
//!
//! On a GPU, `sum`, `mean` and `reduce` synchronize the executor's stream to return their result, so they
//! throw during a graph capture. The `_into` calls only enqueue work on that stream, and can be captured.
//! They reduce to the shape of `output`: `{rows, 1}` gives each row's result, `{1, cols}` each column's, and
//! one element the total.
//!
//! Bad arguments throw `std::invalid_argument` before anything is written, and a CUDA failure throws
//! `cuda_error`. The same data, alignment, device and backend give the same bits on every run.
#pragma once

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

#include <lossfold/adaptors.hpp>
#include <lossfold/detail/front.hpp>
#include <lossfold/operands.hpp>
#include <lossfold/reducers.hpp>
#include <lossfold/view.hpp>

namespace lossfold {

//! Returns the sum of `f` over all elements, or 0 if there are none. The result has the compute type: double
//! if an operand's array holds doubles, and otherwise float. Synchronizes the stream.
template <class Executor, class F, class... Operands>
LOSSFOLD_LOCAL auto sum(const Executor& executor, const F& f, Operands&&... operands) {
  return detail::submit(executor, detail::returned{}, detail::scaled_sum{}, f, operands...);
}

//! Returns `sum` divided by the number of elements, or by the total weight that the adaptors kept. It is NaN
//! if nothing is kept. Synchronizes the stream.
template <class Executor, class F, class... Operands>
LOSSFOLD_LOCAL auto mean(const Executor& executor, const F& f, Operands&&... operands) {
  return detail::submit(executor, detail::returned{}, detail::as_mean{}, f, operands...);
}

//! Returns all the results of `f`, combined by `reducer` (see reducers.hpp). Synchronizes the stream.
template <class Executor, class Reducer, class F, class... Operands>
LOSSFOLD_LOCAL auto reduce(const Executor& executor, const Reducer& reducer, const F& f,
                           Operands&&... operands) {
  return detail::submit(executor, detail::returned{}, reducer, f, operands...);
}

//! Overwrites `output` with the sums of `f`, reduced to the shape of `output`. Does not synchronize.
template <class Executor, class Output, class F, class... Operands>
LOSSFOLD_LOCAL void sum_into(const Executor& executor, Output&& output, const F& f, Operands&&... operands) {
  detail::submit(executor, detail::as_output(output), detail::scaled_sum{}, f, operands...);
}

//! As `sum_into`, but divides each element of `output` by its own count or kept weight. Does not synchronize.
template <class Executor, class Output, class F, class... Operands>
LOSSFOLD_LOCAL void mean_into(const Executor& executor, Output&& output, const F& f, Operands&&... operands) {
  detail::submit(executor, detail::as_output(output), detail::as_mean{}, f, operands...);
}

//! As `sum_into`, but combines the results by `reducer`. Does not synchronize.
template <class Executor, class Output, class Reducer, class F, class... Operands>
LOSSFOLD_LOCAL void reduce_into(const Executor& executor, Output&& output, const Reducer& reducer, const F& f,
                                Operands&&... operands) {
  detail::submit(executor, detail::as_output(output), reducer, f, operands...);
}

//! Overwrites `output` with `f` of each element. `output` has the shape to which the operands broadcast, and
//! may be one of them. Does not synchronize.
template <class Executor, class Output, class F, class... Operands>
LOSSFOLD_LOCAL void transform_into(const Executor& executor, Output&& output, const F& f,
                                   Operands&&... operands) {
  detail::submit(executor, detail::as_output(output), detail::unreduced{}, f, operands...);
}

}  // namespace lossfold

LOSSFOLD_END_HEADER
