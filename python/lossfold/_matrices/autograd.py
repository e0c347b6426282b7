"""The autograd functions of calls on a kernel matrix.

Each gradient is that of a weighted sum of the matrix's entries, which one more sweep computes. A function
takes its own arguments and then the matrix's `inputs`, flattened so that autograd sees each tensor: the pair
(kernel, hierarchy), the row points, the column points, the lengthscales, and each of the kernel's parameters.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _C
from .._C import Operation
from .calls import KernelGradient, Matrix, numbers_of
from .hierarchy import Hierarchy
from .kernels import Kernel
from .solving import warn_unless_converged


def matrix_of(
    description: tuple[Kernel, Hierarchy | None],
    rows: Tensor,
    columns: Tensor,
    lengthscales: Tensor | None,
    *parameters: Any,
) -> Matrix:
    """The matrix that the `inputs` stand for, with its parameters' current values."""
    kernel, hierarchy = description
    kernel = kernel.replace(parameters=numbers_of(kernel, parameters), lengthscales=lengthscales)
    return Matrix(kernel, rows, columns, hierarchy)


def save_matrix(ctx: Any, inputs: Sequence[Any], matrix: Matrix, *tensors: Tensor) -> None:
    """Saves the matrix of these `inputs`, and other tensors, for `saved_matrix`."""
    _description, _rows, _columns, _lengthscales, *parameters = inputs
    ctx.kernel = matrix.kernel.replace(lengthscales=None)
    ctx.hierarchy = matrix.hierarchy
    ctx.input_count = len(inputs)
    ctx.layouts = [(each.shape, each.device) if isinstance(each, Tensor) else None for each in parameters]
    ctx.save_for_backward(matrix.rows, matrix.columns, matrix.kernel.lengthscales, *tensors)


def saved_matrix(ctx: Any) -> tuple[Matrix, list[Tensor]]:
    if torch.is_grad_enabled():
        raise NotImplementedError("lossfold: kernel matrices have no second derivatives; drop create_graph")
    rows, columns, lengthscales, *tensors = ctx.saved_tensors
    return Matrix(ctx.kernel.replace(lengthscales=lengthscales), rows, columns, ctx.hierarchy), tensors


class _Wanted(NamedTuple):
    """Which of the matrix's inputs need a gradient."""

    rows: bool
    columns: bool
    lengthscales: bool
    any_parameter: bool


def _wanted(ctx: Any) -> _Wanted:
    _description, rows, columns, lengthscales, *parameters = ctx.needs_input_grad[-ctx.input_count :]
    return _Wanted(rows, columns, lengthscales, any(parameters))


def input_gradients(
    ctx: Any,
    by_kernel: KernelGradient | None,
    by_rows: Tensor | None = None,
    by_columns: Tensor | None = None,
) -> list[Tensor | None]:
    """A gradient for each of the matrix's `inputs`. Each parameter's has its tensor's shape and device."""
    if by_kernel is None:
        return [None, by_rows, by_columns, None, *[None] * len(ctx.layouts)]
    gradients = [None, by_rows, by_columns, by_kernel.lengthscales if _wanted(ctx).lengthscales else None]
    for layout, gradient in zip(ctx.layouts, by_kernel.parameters, strict=True):
        shape, device = layout or (None, None)
        gradients.append(None if shape is None else gradient.to(device).reshape(shape))
    return gradients


def _by_kernel(
    ctx: Any, matrix: Matrix, operation: Operation, left: Tensor, right: Tensor
) -> KernelGradient | None:
    wanted = _wanted(ctx)
    return matrix.by_kernel(operation, left, right) if wanted.lengthscales or wanted.any_parameter else None


def _bilinear_gradients(ctx: Any, matrix: Matrix, left: Tensor, right: Tensor) -> list[Tensor | None]:
    """The gradients of `trace(leftᵀ K right)` by the matrix's `inputs`."""
    wanted = _wanted(ctx)
    if matrix.hierarchy is not None and (wanted.rows or wanted.columns):
        raise NotImplementedError(
            "lossfold: a hierarchical matrix has no derivatives by its points; detach them or use K itself"
        )
    by_rows = matrix.by_rows(left, right) if wanted.rows else None
    by_columns = matrix.transposed().by_rows(right, left) if wanted.columns else None
    by_kernel = _by_kernel(ctx, matrix, Operation.bilinear_by_parameters, left, right)
    return input_gradients(ctx, by_kernel, by_rows, by_columns)


def _product(matrix: Matrix, right: Tensor) -> Tensor:
    product = right.new_empty(len(matrix.rows), right.shape[1])
    matrix.run(Operation.multiply, product, right)
    return product


class _Shares(NamedTuple):
    """Weighted sums along each row, divided by `exp(largest)` so that they cannot overflow."""

    largest: Tensor  # The row's largest exponent.
    mass: Tensor  # The sum of the weights.
    slopes: Tensor  # The weighted sum of the entries' derivatives by the row point.


def _shares(matrix: Matrix, with_slopes: bool, row_offsets: Tensor, columns: Sequence[Tensor]) -> _Shares:
    """Weights each entry by `factor * exp(entry + row_offset + offset - shift)`.

    `columns` has the three vectors `offset`, `shift` and `factor`.
    """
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
    """`K @ right`."""

    @staticmethod
    def forward(ctx: Any, right: Tensor, *inputs: Any) -> Tensor:
        matrix = matrix_of(*inputs)
        save_matrix(ctx, inputs, matrix, right)
        return _product(matrix, right)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        matrix, (right,) = saved_matrix(ctx)
        by_right = _product(matrix.transposed(), upstream[0]) if ctx.needs_input_grad[0] else None
        return by_right, *_bilinear_gradients(ctx, matrix, upstream[0], right)


class LogSumExp(torch.autograd.Function):
    """`logsumexp(K + offsets)` over each row."""

    @staticmethod
    def forward(ctx: Any, offsets: Tensor, *inputs: Any) -> Tensor:
        matrix = matrix_of(*inputs)
        save_matrix(ctx, inputs, matrix, offsets)
        totals = offsets.new_empty(len(matrix.rows))
        matrix.run(Operation.logsumexp, totals, offsets)
        return totals

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        """Recomputes the softmax weights: taken from the rounded result, they would not sum to 1."""
        matrix, (offsets,) = saved_matrix(ctx)
        wanted = _wanted(ctx)
        goes_down_columns = ctx.needs_input_grad[0] or wanted.columns
        by_offsets = by_rows = by_columns = None
        if wanted.rows or goes_down_columns:
            zeros = torch.zeros_like(upstream[0])
            of_rows = _shares(
                matrix, wanted.rows, zeros, (offsets, torch.zeros_like(offsets), torch.ones_like(offsets))
            )
            factors = upstream[0] / of_rows.mass.clamp(min=1)
            by_rows = factors[:, None] * of_rows.slopes if wanted.rows else None
        if goes_down_columns:
            # A row whose terms are all -inf gets weights of zero, not NaN.
            shifts = of_rows.largest.where(of_rows.largest != -torch.inf, torch.inf)
            of_columns = _shares(matrix.transposed(), wanted.columns, offsets, (zeros, shifts, factors))
            by_offsets = of_columns.largest.exp() * of_columns.mass
            by_columns = of_columns.largest.exp()[:, None] * of_columns.slopes if wanted.columns else None
        by_kernel = _by_kernel(ctx, matrix, Operation.exponential_by_parameters, upstream[0], offsets)
        return by_offsets, *input_gradients(ctx, by_kernel, by_rows, by_columns)


class Solve(torch.autograd.Function):
    """`(K + diag(shifts))⁻¹ right`. Its backward pass is one more solve."""

    @staticmethod
    def forward(ctx: Any, right: Tensor, shifts: Tensor, options: _C.Options, *inputs: Any) -> Tensor:
        matrix = matrix_of(*inputs)
        solution = _solution(matrix, right, shifts, options)
        save_matrix(ctx, inputs, matrix, shifts, solution)
        ctx.options = options
        return solution

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        matrix, (shifts, solution) = saved_matrix(ctx)
        by_right = _solution(matrix, upstream[0], shifts, ctx.options)
        by_shifts = -(by_right * solution).sum(1)
        return by_right, by_shifts, None, *_bilinear_gradients(ctx, matrix, -by_right, solution)
