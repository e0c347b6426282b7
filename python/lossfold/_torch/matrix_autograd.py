"""The derivatives of calls on a kernel matrix. Each is that of a weighted sum of the matrix's entries.

A function's inputs are its own three, then the kernel with any hierarchy, the row and column points, the
lengthscales, and each parameter.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _C
from .._C import Operation
from .._kernels import Kernel
from .hierarchy import Hierarchy
from .matrix_calls import Matrix, numbers_of, warn_unless_converged

_ROWS = 4  # Among the inputs.


def remember(ctx: Any, matrix: Matrix, parameters: Sequence[Any], *tensors: Tensor) -> None:
    ctx.kernel = matrix.kernel._replace(lengthscales=None)
    ctx.hierarchy = matrix.hierarchy
    ctx.layouts = [(each.shape, each.device) if isinstance(each, Tensor) else None for each in parameters]
    ctx.save_for_backward(matrix.rows, matrix.columns, matrix.kernel.lengthscales, *tensors)


def recall(ctx: Any) -> tuple[Matrix, list[Tensor]]:
    if torch.is_grad_enabled():
        raise NotImplementedError("lossfold: kernel matrices have no second derivatives; drop create_graph")
    rows, columns, lengthscales, *tensors = ctx.saved_tensors
    return Matrix(ctx.kernel._replace(lengthscales=lengthscales), rows, columns, ctx.hierarchy), tensors


def matrix_of(
    kind: tuple[Kernel, Hierarchy | None],
    rows: Tensor,
    columns: Tensor,
    lengthscales: Tensor | None,
    *parameters: Any,
) -> Matrix:
    kernel, hierarchy = kind
    return Matrix(
        kernel._replace(parameters=numbers_of(kernel, parameters), lengthscales=lengthscales),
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


def _by_matrix(
    ctx: Any, matrix: Matrix, is_bilinear: bool, left: Tensor, right: Tensor
) -> list[Tensor | None]:
    """For the inputs from the kernel on."""
    by_rows, by_columns, *by_parameters = ctx.needs_input_grad[_ROWS:]
    if matrix.hierarchy is not None and (by_rows or by_columns):
        raise NotImplementedError(
            "lossfold: a hierarchical matrix has no derivatives by its points; detach them or use K itself"
        )
    return [
        None,
        matrix.by_rows(is_bilinear, left, right) if by_rows else None,
        matrix.transposed().by_rows(is_bilinear, right, left) if by_columns else None,
        *(
            as_parameters(ctx, matrix.by_parameters(is_bilinear, left, right))
            if any(by_parameters)
            else [None] * len(by_parameters)
        ),
    ]


def _product(matrix: Matrix, right: Tensor) -> Tensor:
    product = right.new_empty(len(matrix.rows), right.shape[1])
    matrix.run(Operation.multiply, product, right)
    return product


def _logsumexp(matrix: Matrix, offsets: Tensor) -> Tensor:
    totals = offsets.new_empty(len(matrix.rows))
    matrix.run(Operation.logsumexp, totals, offsets)
    return totals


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
        return by_right, None, None, *_by_matrix(ctx, matrix, True, upstream[0], right)


class LogSumExp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, offsets: Tensor, _second: None, _third: None, *inputs: Any) -> Tensor:
        matrix = matrix_of(*inputs)
        totals = _logsumexp(matrix, offsets)
        remember(ctx, matrix, inputs[4:], offsets, totals)
        return totals

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        matrix, (offsets, totals) = recall(ctx)
        by_offsets = None
        if ctx.needs_input_grad[0]:
            # A sum of shares with factors of one sign is another logsumexp.
            gains, losses = (
                (_logsumexp(matrix.transposed(), part.clamp(min=0).log() - totals) + offsets).exp()
                for part in (upstream[0], -upstream[0])
            )
            by_offsets = gains - losses
        left = torch.stack([upstream[0], -totals], 1)
        right = torch.stack([torch.ones_like(offsets), offsets], 1)
        return by_offsets, None, None, *_by_matrix(ctx, matrix, False, left, right)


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
        return by_right, by_shifts, None, *_by_matrix(ctx, matrix, True, -by_right, solution)
