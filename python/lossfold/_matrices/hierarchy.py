"""The trees and blocks of a hierarchical matrix, which follow its parameters and points."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

import torch
from torch import Tensor

from .. import _C
from .kernels import Kernel


class _Fitted(NamedTuple):
    rows: Tensor  # Copies, since a tensor's version misses changes in inference mode or by another owner.
    columns: Tensor
    kernel: object
    parts: _C.Fit


class Hierarchy:
    def __init__(self, tolerance: float) -> None:
        self.tolerance = tolerance
        self._latest: _Fitted | None = None
        self._twin: Hierarchy | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return Hierarchy, (self.tolerance,)  # The first call builds the trees again.

    def transposed(self, rows: Tensor, columns: Tensor) -> "Hierarchy":
        if _are_one_set(rows, columns):
            return self
        if self._twin is None:
            self._twin = Hierarchy(self.tolerance)
        return self._twin

    def parts(
        self, kernel: Kernel, rows: Tensor, columns: Tensor, build: Callable[[_C.Fit | None], _C.Fit]
    ) -> _C.Fit:
        """Those that were checked with these numbers. `build` gets any whose trees still serve."""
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
    """For int32 arrays at these addresses, on the device's current stream. NVRTC cannot build CUB's sort."""

    def at(address: int) -> Tensor:
        layout = {"shape": (count,), "typestr": "<i4", "data": (address, False), "version": 2}
        return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=layout), device=device)

    found, order = at(keys).sort(stable=True)
    at(sorted_keys).copy_(found)
    torch.index_select(at(items), 0, order, out=at(sorted_items))
