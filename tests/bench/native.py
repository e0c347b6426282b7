"""Calls into the benchmark's shared library."""

import ctypes
from collections.abc import Sequence
from functools import partial

import timing
import torch

MAX_RANK = 8


class Tensor(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("rank", ctypes.c_int64), ("shape", ctypes.c_int64 * MAX_RANK))


def address(tensor: torch.Tensor) -> ctypes.c_void_p:
    return ctypes.c_void_p(tensor.data_ptr())


class Library:
    def __init__(self, path: str) -> None:
        self._library = ctypes.CDLL(path)
        self._stream = ctypes.c_void_p(timing.stream().cuda_stream)
        self._scratch = torch.zeros(1 << 20, dtype=torch.uint8, device="cuda")
        self._floors: dict[tuple[int, int], float] = {}

    def has(self, name: str) -> bool:
        return hasattr(self._library, name)

    def run(self, name: str, tensors: Sequence[torch.Tensor]) -> int:
        """Enqueues a workload, and returns the bytes of workspace that it holds."""
        described = [Tensor(t.data_ptr(), t.dim(), (ctypes.c_int64 * MAX_RANK)(*t.shape)) for t in tensors]
        function = getattr(self._library, name)
        function.restype = ctypes.c_int64
        workspace = int(function((Tensor * len(described))(*described), self._stream))
        if workspace < 0:
            raise RuntimeError(f"{name} failed")
        return workspace

    def cub(self, name: str, x: torch.Tensor, y: torch.Tensor, total: torch.Tensor) -> None:
        scratch = address(self._scratch), ctypes.c_size_t(self._scratch.nbytes)
        self._launch(name, address(x), address(y), x.numel(), address(total), *scratch)

    def floor(self, size: int, sets: int) -> float:
        """The time to read `size` bytes, at the best of several launch shapes."""
        if (size, sets) not in self._floors:
            packets = size // 32
            pairs = [torch.randn(2, 4 * packets, device="cuda") for _ in range(sets)]
            multiprocessors = torch.cuda.get_device_properties().multi_processor_count
            self._floors[size, sets] = min(
                timing.microseconds([partial(self._read, p, shape, per_sm * multiprocessors) for p in pairs])
                for shape in range(3)
                for per_sm in (2, 4, 8, 32, 256)
            )
        return self._floors[size, sets]

    def _read(self, pair: torch.Tensor, shape: int, blocks: int) -> None:
        packets = ctypes.c_int64(pair.shape[1] // 4)
        self._launch(
            "read_floor", address(pair[0]), address(pair[1]), packets, address(self._scratch), shape, blocks
        )

    def _launch(self, name: str, *arguments: object) -> None:
        status = getattr(self._library, name)(*arguments, self._stream)
        if status != 0:
            raise RuntimeError(f"{name} failed with CUDA error {status}")
