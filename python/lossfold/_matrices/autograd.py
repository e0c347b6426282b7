"""The derivatives of calls on a kernel matrix. Each is that of a weighted sum of the matrix's entries.

A function's inputs are its own three, then the kernel with any hierarchy, the row and column points, the
lengthscales, and each parameter.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _C
from .._C import Operation
from .calls import Matrix, numbers_of
from .hierarchy import Hierarchy
from .kernels import Kernel
from .solving import warn_unless_converged

_ROWS = 4  # Among the inputs.


def remember(ctx: Any, matrix: Matrix, parameters: Sequence[Any], *tensors: Tensor) -> None:
    ctx.kernel = matrix.kernel.replace(lengthscales=None)
    ctx.hierarchy = matrix.hierarchy
    ctx.layouts = [(each.shape, each.device) if isinstance(each, Tensor) else None for each in parameters]
    ctx.save_for_backward(matrix.rows, matrix.columns, matrix.kernel.lengthscales, *tensors)


def recall(ctx: Any) -> tuple[Matrix, list[Tensor]]:
    if torch.is_grad_enabled():
        raise NotImplementedError("lossfold: kernel matrices have no second derivatives; drop create_graph")
    rows, columns, lengthscales, *tensors = ctx.saved_tensors
    return Matrix(ctx.kernel.replace(lengthscales=lengthscales), rows, columns, ctx.hierarchy), tensors


def matrix_of(
    kind: tuple[Kernel, Hierarchy | None],
    rows: Tensor,
    columns: Tensor,
    lengthscales: Tensor | None,
    *parameters: Any,
) -> Matrix:
    kernel, hierarchy = kind
    return Matrix(
        kernel.replace(parameters=numbers_of(kernel, parameters), lengthscales=lengthscales),
        rows,
        columns,
        hierarchy,
    )


def as_parameters(ctx: Any, gradients: Sequence[Tensor]) -> list[Tensor | None]:
    """From `Matrix.split`, for the lengthscales and the parameters that are tensors."""
    return [gradients[0] if ctx.needs_input_grad[_ROWS + 2] else None] + [
        layout and gradient.to(layout[1]).reshape(layout[0])
        for layout, gradient in zip(ctx.layouts, gradients[1:], strict=True)
    ]


def _by_parameters(
    ctx: Any, matrix: Matrix, operation: Operation, left: Tensor, right: Tensor
) -> list[Tensor | None]:
    """For the inputs from the lengthscales on."""
    wanted = ctx.needs_input_grad[_ROWS + 2 :]
    if not any(wanted):
        return [None] * len(wanted)
    return as_parameters(ctx, matrix.by_parameters(operation, left, right))


def _by_matrix(ctx: Any, matrix: Matrix, left: Tensor, right: Tensor) -> list[Tensor | None]:
    """Of `leftᵀ K right`, for the inputs from the kernel on."""
    by_rows, by_columns = ctx.needs_input_grad[_ROWS : _ROWS + 2]
    if matrix.hierarchy is not None and (by_rows or by_columns):
        raise NotImplementedError(
            "lossfold: a hierarchical matrix has no derivatives by its points; detach them or use K itself"
        )
    return [
        None,
        matrix.by_rows(left, right) if by_rows else None,
        matrix.transposed().by_rows(right, left) if by_columns else None,
        *_by_parameters(ctx, matrix, Operation.bilinear_by_parameters, left, right),
    ]


def _product(matrix: Matrix, right: Tensor) -> Tensor:
    product = right.new_empty(len(matrix.rows), right.shape[1])
    matrix.run(Operation.multiply, product, right)
    return product


class _Shares(NamedTuple):
    """Sums along each row, with weights that are relative to `exp(largest)`."""

    largest: Tensor
    mass: Tensor  # Of the weights.
    slopes: Tensor  # Of the entries' derivatives by the row point.


def _shares(matrix: Matrix, with_slopes: bool, row_offsets: Tensor, columns: Sequence[Tensor]) -> _Shares:
    """With `columns` as `(offset, shift, factor)`, a weight is `factor * exp(entry + offsets - shift)`."""
    count, dimension = matrix.rows.shape
    slopes = matrix.rows.new_empty(count, max(dimension * with_slopes, 1))
    totals = matrix.rows.new_empty(count, 2)
    matrix.run(Operation.exponential_by_points, slopes, totals, row_offsets, torch.stack(tuple(columns), 1))
    return _Shares(totals[:, 0], totals[:, 1], slopes[:, :dimension])


def _solution(matrix: Matrix, right: Tensor, shifts: Tensor, options: _C.Options) -> Tensor:
    solution = right.new_empty(right.shape)
    warn_unless_converged(
        matrix.run(Operation.solve, solution, right, shifts, options=options).solves, "a solve"
    )
    return solution


class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, right: Tensor, _second: None, _third: None, *inputs: Any) -> Tensor:
        matrix = matrix_of(*inputs)
        remember(ctx, matrix, inputs[4:], right)
        return _product(matrix, right)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        matrix, (right,) = recall(ctx)
        by_right = _product(matrix.transposed(), upstream[0]) if ctx.needs_input_grad[0] else None
        return by_right, None, None, *_by_matrix(ctx, matrix, upstream[0], right)


class LogSumExp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, offsets: Tensor, _second: None, _third: None, *inputs: Any) -> Tensor:
        matrix = matrix_of(*inputs)
        remember(ctx, matrix, inputs[4:], offsets)
        totals = offsets.new_empty(len(matrix.rows))
        matrix.run(Operation.logsumexp, totals, offsets)
        return totals

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        """The shares do not come from the totals, whose rounding would keep them from summing to 1."""
        matrix, (offsets,) = recall(ctx)
        wants_rows, wants_columns = ctx.needs_input_grad[_ROWS : _ROWS + 2]
        goes_down_columns = ctx.needs_input_grad[0] or wants_columns
        by_offsets = by_rows = by_columns = None
        if wants_rows or goes_down_columns:
            zeros = torch.zeros_like(upstream[0])
            of_rows = _shares(
                matrix, wants_rows, zeros, (offsets, torch.zeros_like(offsets), torch.ones_like(offsets))
            )
            factors = upstream[0] / of_rows.mass.clamp(min=1)
            by_rows = factors[:, None] * of_rows.slopes if wants_rows else None
        if goes_down_columns:
            shifts = of_rows.largest.where(of_rows.largest != -torch.inf, torch.inf)  # Empty rows stay so.
            of_columns = _shares(matrix.transposed(), wants_columns, offsets, (zeros, shifts, factors))
            by_offsets = of_columns.largest.exp() * of_columns.mass
            by_columns = of_columns.largest.exp()[:, None] * of_columns.slopes if wants_columns else None
        by_parameters = _by_parameters(ctx, matrix, Operation.exponential_by_parameters, upstream[0], offsets)
        return by_offsets, None, None, None, by_rows, by_columns, *by_parameters


class Solve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, right: Tensor, shifts: Tensor, options: _C.Options, *inputs: Any) -> Tensor:
        matrix = matrix_of(*inputs)
        solution = _solution(matrix, right, shifts, options)
        remember(ctx, matrix, inputs[4:], shifts, solution)
        ctx.options = options
        return solution

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        matrix, (shifts, solution) = recall(ctx)
        by_right = _solution(matrix, upstream[0], shifts, ctx.options)
        by_shifts = -(by_right * solution).sum(1)
        return by_right, by_shifts, None, *_by_matrix(ctx, matrix, -by_right, solution)
