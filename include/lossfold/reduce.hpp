//! The calls. Each evaluates a functor on operands that broadcast as in NumPy, on any executor.
//!
//! Guarantees:
//! - The same data, alignment, device and backend give the same bits on every run.
//! - Bad arguments throw `std::invalid_argument` before anything is written.
//! - On a GPU the `_into` calls only enqueue work on the executor's stream, and can be captured in a graph.
//!   The other calls wait for that stream.
//! - Every output is reduced to its own shape: `{rows, 1}` gives rows, `{1, cols}` columns, one element all.
#pragma once

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

#include <lossfold/adaptors.hpp>
#include <lossfold/detail/front.hpp>
#include <lossfold/operands.hpp>
#include <lossfold/reducers.hpp>
#include <lossfold/view.hpp>

namespace lossfold {

//! The sum of `f` over all elements: a double if an operand's array is double, else a float. 0 if empty.
template <class Executor, class F, class... Operands>
LOSSFOLD_LOCAL auto sum(const Executor& executor, const F& f, Operands&&... operands) {
  return detail::submit(executor, detail::returned{}, detail::scaled_sum{}, f, operands...);
}

//! The sum over the number of elements, or over the weight that adaptors kept. NaN if nothing is kept.
template <class Executor, class F, class... Operands>
LOSSFOLD_LOCAL auto mean(const Executor& executor, const F& f, Operands&&... operands) {
  return detail::submit(executor, detail::returned{}, detail::as_mean{}, f, operands...);
}

//! `f` over all elements, folded by `reducer`.
template <class Executor, class Reducer, class F, class... Operands>
LOSSFOLD_LOCAL auto reduce(const Executor& executor, const Reducer& reducer, const F& f,
                           Operands&&... operands) {
  return detail::submit(executor, detail::returned{}, reducer, f, operands...);
}

//! `sum`, reduced to the shape of `output`.
template <class Executor, class Output, class F, class... Operands>
LOSSFOLD_LOCAL void sum_into(const Executor& executor, Output&& output, const F& f, Operands&&... operands) {
  detail::submit(executor, detail::as_output(output), detail::scaled_sum{}, f, operands...);
}

//! `mean`, reduced to the shape of `output`. Each output element divides by its own kept weight.
template <class Executor, class Output, class F, class... Operands>
LOSSFOLD_LOCAL void mean_into(const Executor& executor, Output&& output, const F& f, Operands&&... operands) {
  detail::submit(executor, detail::as_output(output), detail::as_mean{}, f, operands...);
}

//! `reduce`, reduced to the shape of `output`.
template <class Executor, class Output, class Reducer, class F, class... Operands>
LOSSFOLD_LOCAL void reduce_into(const Executor& executor, Output&& output, const Reducer& reducer, const F& f,
                                Operands&&... operands) {
  detail::submit(executor, detail::as_output(output), reducer, f, operands...);
}

//! `f` of every element, with no reduction. `output` has the shape to which the operands broadcast.
template <class Executor, class Output, class F, class... Operands>
LOSSFOLD_LOCAL void transform_into(const Executor& executor, Output&& output, const F& f,
                                   Operands&&... operands) {
  detail::submit(executor, detail::as_output(output), detail::unreduced{}, f, operands...);
}

}  // namespace lossfold

LOSSFOLD_END_HEADER
