from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeAlias

_Compiler: TypeAlias = Callable[[str], tuple[bytes, str]]
_Slot: TypeAlias = tuple[int, str, bool, int]

has_cuda: bool

class TooManyAxes(RuntimeError): ...

class Record:
    @staticmethod
    def functor(type: str, parameters: Sequence[float], /) -> Record: ...
    @staticmethod
    def flag(value: bool, /) -> Record: ...
    @staticmethod
    def integer(value: int, /) -> Record: ...
    @staticmethod
    def ignoring(label: int, /) -> Record: ...
    def then(self, next: Record, /) -> Record: ...

class Code: ...

def load_host_code(path: str, index: int, /) -> Code: ...
def load_device_code(device: int, compile: _Compiler, /) -> Code: ...
def architecture(device: int, /) -> int: ...

class Rescaler:
    def __init__(self, device: int, compile: _Compiler, kernel: str, /) -> None: ...
    def run(self, data: int, size: int, factor: int, stream: int, /) -> None: ...

class Kind:
    any: ClassVar[Kind]
    mean_by_count: ClassVar[Kind]
    none: ClassVar[Kind]

class Plan:
    def __init__(
        self,
        code: Code,
        functor: Record,
        operands: Sequence[_Slot],
        gradients: Sequence[_Slot],
        result: str,
        takes_scale: bool,
        kind: Kind,
        reduced: Sequence[int],
        keeps_reduced: bool,
        axis: int | None,
        /,
    ) -> None: ...
    def result_shape(self, inputs: tuple[Any, ...], /) -> tuple[int, ...]: ...
    def run(
        self,
        inputs: tuple[Any, ...],
        value: Any,
        gradients: tuple[Any, ...],
        upstream: Any,
        stream_or_threads: int,
        allocate: Callable[[int], Any] | None,
        /,
    ) -> None: ...

def read_dlpack(capsule: Any, /) -> tuple[int, list[int], list[int], int, int]: ...
def device_of(address: int, /) -> int: ...
def order_streams(device: int, first: int, then: int, /) -> None: ...
def synchronize(device: int, stream: int, /) -> None: ...

class DeviceMemory:
    def __init__(self, device: int, bytes: int, /) -> None: ...
    def data_ptr(self) -> int: ...
