"""Runs calls on a kernel matrix of ordinary tensors. It knows no autograd."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _C
from .._C import Operation
from .._compile import plans
from .._torch.launch import element_name, number_of, placement, readable
from .hierarchy import Hierarchy, sort_by_key
from .kernels import Kernel

_NO_PROCESS = _C.Process()
_NO_OPTIONS = _C.Options(0, 0, 0, 0, 0, None)  # For an operation that solves nothing.
_SIDES_AT_ONCE = 8  # The most right-hand sides that one sweep for the points' gradient takes.


class KernelGradient(NamedTuple):
    lengthscales: Tensor  # Empty unless the kernel has one for each dimension.
    parameters: Tensor


class Matrix(NamedTuple):
    """A kernel matrix with fixed numbers, as the extension module takes it."""

    kernel: Kernel  # Its parameters are Python floats.
    rows: Tensor
    columns: Tensor
    hierarchy: Hierarchy | None

    def transposed(self) -> "Matrix":
        hierarchy = self.hierarchy and self.hierarchy.transposed(self.rows, self.columns)
        return Matrix(self.kernel, self.columns, self.rows, hierarchy)

    def parts(self) -> _C.Fit | None:
        """The trees and blocks of a hierarchical matrix, rebuilt if they are stale. None for an exact one."""
        if self.hierarchy is None:
            return None
        options = _C.Options(self.hierarchy.tolerance, 0, 0, 0, 0, None)  # Only the tolerance is read.
        return self.hierarchy.parts(
            self.kernel,
            self.rows,
            self.columns,
            lambda trees: self._run(Operation.hierarchy, (), _NO_PROCESS, options, trees),
        )

    def run(
        self,
        operation: Operation,
        *arrays: Tensor,
        options: _C.Options = _NO_OPTIONS,
        process: _C.Process = _NO_PROCESS,
    ) -> _C.Fit:
        """Runs `operation` on the arrays that python/include/matrix_call.hpp lists for it."""
        return self._run(operation, arrays, process, options, self.parts())

    def _run(
        self,
        operation: Operation,
        arrays: Sequence[Tensor],
        process: _C.Process,
        options: _C.Options,
        parts: _C.Fit | None,
    ) -> _C.Fit:
        kernel, rows, columns, hierarchy = self
        is_scaled = kernel.lengthscales is not None
        element = element_name(rows.dtype)
        code = plans.matrix_code(
            kernel.functor, operation, element, is_scaled, hierarchy is not None, number_of(rows.device)
        )
        place, allocate = placement(rows.device)
        given = rows, columns, kernel.lengthscales if is_scaled else rows, *arrays
        return code.run(
            tuple(map(readable, given)),
            kernel.parameters,
            process,
            options,
            parts,
            place(),
            allocate,
            functools.partial(sort_by_key, rows.device),
        )

    def by_rows(self, left: Tensor, right: Tensor) -> Tensor:
        """The gradient of `trace(leftᵀ K right)` by the row points."""
        total, part = torch.zeros_like(self.rows), torch.zeros_like(self.rows)
        for sides in zip(left.split(_SIDES_AT_ONCE, 1), right.split(_SIDES_AT_ONCE, 1), strict=True):
            self.run(Operation.bilinear_by_points, part, *sides)
            total += part
        return total

    def by_kernel(self, operation: Operation, left: Tensor, right: Tensor) -> KernelGradient:
        slots = plans.parameter_slots(self.kernel.functor, number_of(self.rows.device))
        gradient = self.rows.new_empty(slots + self._scaled_axes())
        self.run(operation, gradient, left, right)
        return self.split(gradient)

    def split(self, gradient: Tensor) -> KernelGradient:
        """Takes apart a sweep's gradient: the parameters', unused slots, and then the lengthscales'."""
        return KernelGradient(
            gradient[len(gradient) - self._scaled_axes() :], gradient[: len(self.kernel.parameters)]
        )

    def _scaled_axes(self) -> int:
        return 0 if self.kernel.lengthscales is None else self.rows.shape[1]


def number(value: Any, name: str) -> float:
    """The value of a number, or of an array with one element."""
    if not hasattr(value, "shape"):
        return float(value)
    if math.prod(value.shape) != 1:
        raise ValueError(f"{name} must be one number, but has shape {tuple(value.shape)}")
    return float(value.item())


def numbers_of(kernel: Kernel, parameters: Sequence[Tensor | float]) -> tuple[float, ...]:
    """The parameters' current values, checked against the kernel's domain."""
    found = tuple(number(value, f"each parameter of {kernel.functor.name}") for value in parameters)
    for name, value in zip(kernel.positive, found, strict=False):
        if name and not 0 < value < math.inf:
            raise ValueError(f"{kernel.functor.name}: {name} must be finite and positive, but is {value}")
    return found
