"""The trees and blocks of a hierarchical matrix, which follow its parameters and points."""

from collections.abc import Callable
from types import SimpleNamespace

import torch
from torch import Tensor

from .. import _C
from .._kernels import Kernel


class Hierarchy:
    def __init__(self, tolerance: float) -> None:
        self.tolerance = tolerance
        self._latest: tuple[object, object, _C.Fit | None] = None, None, None
        self._twin: Hierarchy | None = None

    def transposed(self, rows: Tensor, columns: Tensor) -> "Hierarchy":
        if rows.is_set_to(columns) and rows.is_neg() == columns.is_neg():
            return self
        if self._twin is None:
            self._twin = Hierarchy(self.tolerance)
        return self._twin

    def parts(
        self, kernel: Kernel, rows: Tensor, columns: Tensor, build: Callable[[_C.Fit | None], _C.Fit]
    ) -> _C.Fit:
        """Those that were checked with these numbers. `build` gets any whose trees still serve."""
        points = [(each.data_ptr(), 0 if each.is_inference() else each._version) for each in (rows, columns)]
        numbers = kernel.parameters, None if kernel.lengthscales is None else kernel.lengthscales.tolist()
        known_points, known_numbers, parts = self._latest
        if parts is None or (points, numbers) != (known_points, known_numbers):
            parts = build(parts if points == known_points else None)
            self._latest = points, numbers, parts
        return parts


def sort_by_key(keys: int, items: int, sorted_keys: int, sorted_items: int, count: int) -> None:
    """For arrays of int32 at these addresses, on the current stream. NVRTC cannot build CUB's sort."""

    def at(address: int) -> Tensor:
        layout = {"shape": (count,), "typestr": "<i4", "data": (address, False), "version": 2}
        return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=layout), device="cuda")

    found, order = at(keys).sort(stable=True)
    at(sorted_keys).copy_(found)
    torch.index_select(at(items), 0, order, out=at(sorted_items))
