"""Kernel matrices of tensors, which are described and never stored."""

import copy
import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

from .. import _C
from .._C import Operation
from .._call import describe
from .._kernels import Kernel
from . import fold
from .hierarchy import Hierarchy
from .matrix_autograd import LogSumExp, Product, Solve, matrix_of

_P = ParamSpec("_P")
_Result = TypeVar("_Result")


def eagerly(method: Callable[_P, _Result]) -> Callable[_P, _Result]:
    """Has torch.compile break its graph there."""

    @functools.wraps(method)
    def call(*arguments: _P.args, **keywords: _P.kwargs) -> _Result:
        if not torch.compiler.is_dynamo_compiling():
            return method(*arguments, **keywords)
        from .compiling import outside_the_graph

        result: _Result = outside_the_graph(method, *arguments, **keywords)
        return result

    return call


class KernelMatrix:
    """`K[i, j] = kernel(|rows[i] - columns[j]|²)`, in memory that is linear in the points.

    A set of points is a float32 or float64 tensor of shape (count, dimension), or a vector of points on a
    line. The columns are the rows unless they are given. Results are differentiable once, by every tensor
    that went into them.
    """

    def __init__(self, kernel: Kernel, rows: Tensor, columns: Tensor | None = None) -> None:
        if not isinstance(kernel, Kernel):
            raise TypeError("the kernel must have its parameters: call it, as in gaussian_kernel(0.5)")
        _expect_tensor(rows, "the points")
        if rows.dtype not in (torch.float32, torch.float64):
            raise TypeError(f"the points must be a float32 or float64 tensor, not {rows.dtype}")
        self.kernel = kernel.for_points(rows)
        self._hierarchy: Hierarchy | None = None
        self.rows = _as_matrix(rows)
        if self.rows.ndim != 2:
            raise ValueError(f"the points must be a vector or a matrix, but have shape {tuple(rows.shape)}")
        self.columns = self.rows if columns is None else self.points(columns, "the column points")
        if kernel.lengthscales is not None:
            self.check(kernel.lengthscales, "the lengthscales", self.rows.shape[1])

    def check(self, tensor: Tensor, name: str, *shape: int) -> Tensor:
        """Raises unless the tensor is of the points' kind, and has this shape, where -1 is any size."""
        _expect_tensor(tensor, name)
        if (tensor.dtype, tensor.device) != (self.rows.dtype, self.rows.device):
            raise TypeError(
                f"{name} must be a tensor of {self.rows.dtype} on {self.rows.device}, as the points are, "
                f"not {tensor.dtype} on {tensor.device}"
            )
        if tensor.ndim != len(shape) or any(
            size not in (-1, own) for size, own in zip(shape, tensor.shape, strict=True)
        ):
            raise ValueError(f"{name} must have shape {shape}, not {tuple(tensor.shape)}")
        return tensor

    def points(self, tensor: Tensor, name: str) -> Tensor:
        """Another set of this dimension, as a matrix."""
        return self.check(_as_matrix(tensor), name, -1, self.rows.shape[1])

    def inputs(self) -> tuple[Any, ...]:
        return (
            (self.kernel, self._hierarchy),
            self.rows,
            self.columns,
            self.kernel.lengthscales,
            *self.kernel.parameters,
        )

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)

    @property
    def T(self) -> "KernelMatrix":
        result = KernelMatrix(self.kernel, self.columns, self.rows)
        result._hierarchy = self._hierarchy and self._hierarchy.transposed(self.rows, self.columns)
        return result

    @eagerly
    def hierarchical(self, tolerance: float = 1e-4) -> "KernelMatrix":
        """This matrix with products in near-linear time, within `tolerance` in the 2-norm.

        The points have 1 to 3 dimensions. A call that finds the parameters changed checks the error again.
        """
        result = copy.copy(self)
        result._hierarchy = Hierarchy(tolerance)
        matrix_of(*result.inputs()).parts()
        return result

    @eagerly
    def error_estimate(self) -> float:
        """What a hierarchical matrix's check finds, or 0 if products are exact."""
        parts = matrix_of(*self.inputs()).parts()
        return 0.0 if parts is None else parts.error_estimate

    @eagerly
    def __matmul__(self, right: Tensor) -> Tensor:
        """The product with a vector, or with a matrix of several."""
        sides = self.check(_as_matrix(right), "the right-hand side", len(self.columns), -1)
        product: Tensor = Product.apply(sides, None, None, *self.inputs())
        return product[:, 0] if right.ndim == 1 else product

    def sum(self) -> Tensor:
        """Of each row."""
        return self @ self.rows.new_ones(()).expand(len(self.columns))

    @eagerly
    def logsumexp(self, offsets: Tensor | None = None) -> Tensor:
        """Of `K[i, j] + offsets[j]` over each row, as are the four reductions that follow."""
        totals: Tensor = LogSumExp.apply(self._offsets(offsets), None, None, *self.inputs())
        return totals

    def argmin(self, offsets: Tensor | None = None) -> Tensor:
        return self._index(Operation.argmin, offsets)

    def argmax(self, offsets: Tensor | None = None) -> Tensor:
        return self._index(Operation.argmax, offsets)

    def min(self, offsets: Tensor | None = None) -> Tensor:
        return self._entries_at(self.argmin(offsets), offsets)

    def max(self, offsets: Tensor | None = None) -> Tensor:
        return self._entries_at(self.argmax(offsets), offsets)

    @eagerly
    def solve(
        self,
        right: Tensor,
        shift: Tensor | float,
        *,
        tolerance: float = 1e-4,
        max_iterations: int = 1000,
        rank: int = 400,
        seed: int = 0,
        progress: Callable[[int, float], object] | None = None,
    ) -> Tensor:
        """`(K + diag(shift))⁻¹ right` by conjugate gradients, for a symmetric, positive semidefinite `K`.

        It gives a `ConvergenceWarning` if it stops above the tolerance.

        Args:
            shift: A number, or one for each point. It must be positive, unless `rank` is 0.
            tolerance: Of each side's residual, relative to that side.
            rank: Of the preconditioner, which is drawn with `seed`.
            progress: Called after each iteration with its number and the residual.
        """
        size = len(self.rows)
        sides = self.check(_as_matrix(right), "the right-hand side", size, -1)
        shifts = torch.as_tensor(shift, dtype=sides.dtype, device=sides.device)
        shifts = self.check(
            shifts.reshape(()).expand(size) if shifts.numel() == 1 else shifts, "the shift", size
        )
        options = _C.Options(tolerance, max_iterations, rank, 0, seed, progress)
        solution: Tensor = Solve.apply(sides, shifts, options, *self.inputs())
        return solution[:, 0] if right.ndim == 1 else solution

    def _offsets(self, offsets: Tensor | None) -> Tensor:
        if self._hierarchy is not None:
            raise NotImplementedError(
                "lossfold: a hierarchical matrix has no row reduction but sum; use the exact one"
            )
        size = len(self.columns)
        return (
            self.rows.new_zeros(()).expand(size)
            if offsets is None
            else self.check(offsets, "the offsets", size)
        )

    @eagerly
    def _index(self, operation: Operation, offsets: Tensor | None) -> Tensor:
        if len(self.columns) == 0:
            raise ValueError(f"{operation.name} needs at least one column")
        indices = self.rows.new_empty(len(self.rows), dtype=torch.int64)
        matrix_of(*self.inputs()).run(operation, indices, self._offsets(offsets))
        return indices

    @eagerly
    def _entries_at(self, columns: Tensor, offsets: Tensor | None) -> Tensor:
        differences = self.rows - self.columns[columns]
        if self.kernel.lengthscales is not None:
            differences = differences / self.kernel.lengthscales.where(
                self.kernel.lengthscales > 0, torch.nan
            )
        squares = differences.square().sum(1)
        squares = torch.where(squares == 0, 0, squares)  # A cusp counts as flat.
        parameters = (
            each.to(squares).reshape(()) if isinstance(each, Tensor) else float(each)
            for each in self.kernel.parameters
        )
        entries = fold.fold(describe(self.kernel.functor, (*parameters, squares), (), "none"))
        return entries + self._offsets(offsets)[columns]


def _expect_tensor(array: object, name: str) -> None:
    if not isinstance(array, Tensor):
        found = f"{type(array).__module__}.{type(array).__name__}".removeprefix("builtins.")
        raise TypeError(f"{name} must be a PyTorch tensor, not {found}; convert with torch.as_tensor")
    if array.layout != torch.strided or array.is_nested:
        raise NotImplementedError(f"{name} must be a dense tensor, not sparse or nested")


def _as_matrix(tensor: Tensor) -> Tensor:
    return tensor[:, None] if isinstance(tensor, Tensor) and tensor.ndim == 1 else tensor
