"""Caches the trees and blocks of a hierarchical matrix, and rebuilds them when its inputs change."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

import torch
from torch import Tensor

from .. import _C
from .kernels import Kernel


class _Fitted(NamedTuple):
    """The parts that were last built, and the inputs that they were built for."""

    rows: Tensor  # A copy: a tensor's version counter misses changes in inference mode or through NumPy.
    columns: Tensor
    kernel: object  # Its formula and the values of its parameters and lengthscales.
    parts: _C.Fit


class Hierarchy:
    def __init__(self, tolerance: float) -> None:
        self.tolerance = tolerance
        self._latest: _Fitted | None = None
        self._of_transpose: Hierarchy | None = None

    def transposed(self, rows: Tensor, columns: Tensor) -> "Hierarchy":
        if _are_one_set(rows, columns):
            return self
        if self._of_transpose is None:
            self._of_transpose = Hierarchy(self.tolerance)
        return self._of_transpose

    def parts(
        self, kernel: Kernel, rows: Tensor, columns: Tensor, build: Callable[[_C.Fit | None], _C.Fit]
    ) -> _C.Fit:
        """The parts for these inputs. If only the kernel changed, `build` reuses the old parts' trees."""
        lengthscales = None if kernel.lengthscales is None else kernel.lengthscales.tolist()
        numbers = kernel.functor, kernel.parameters, lengthscales
        latest, is_one_set = self._latest, _are_one_set(rows, columns)
        if (
            latest is None
            or not _are_equal(rows, latest.rows)
            or not (latest.columns is latest.rows if is_one_set else _are_equal(columns, latest.columns))
        ):
            parts, kept_rows = build(None), rows.detach().clone()
            latest = _Fitted(kept_rows, kept_rows if is_one_set else columns.detach().clone(), numbers, parts)
        elif numbers != latest.kernel:
            latest = latest._replace(kernel=numbers, parts=build(latest.parts))
        self._latest = latest
        return latest.parts


def _are_one_set(rows: Tensor, columns: Tensor) -> bool:
    return rows.is_set_to(columns) and rows.is_neg() == columns.is_neg()


def _are_equal(points: Tensor, kept: Tensor) -> bool:
    """Assigning to `.data`, as `Module.to` does, can change a tensor's type and device too."""
    return (points.dtype, points.device) == (kept.dtype, kept.device) and torch.equal(points, kept)


def sort_by_key(
    device: torch.device, keys: int, items: int, sorted_keys: int, sorted_items: int, count: int
) -> None:
    """A stable sort of the int32 arrays at these addresses, on the device's current stream.

    It stands in for CUB's radix sort, which NVRTC cannot compile.
    """

    def at(address: int) -> Tensor:
        layout = {"shape": (count,), "typestr": "<i4", "data": (address, False), "version": 2}
        return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=layout), device=device)

    found, order = at(keys).sort(stable=True)
    at(sorted_keys).copy_(found)
    torch.index_select(at(items), 0, order, out=at(sorted_items))
