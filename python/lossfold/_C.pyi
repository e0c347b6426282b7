from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeAlias

_Compiler: TypeAlias = Callable[[str], tuple[bytes, str]]

class TooManyAxes(RuntimeError): ...

def construct(cpp_type: str, options: Sequence[float], /) -> bytes: ...
def option_values(options: Sequence[float], /) -> bytes: ...

class Code: ...

def load_host_code(path: str, index: int, /) -> Code: ...
def load_device_code(device: int, compile: _Compiler, /) -> Code: ...
def refuse_all_pairs(shapes: Sequence[Sequence[int]], of_rows: bool, /) -> None: ...
def read_directly(tensor: type, parameter: type) -> None: ...
def signature_of(arrays: tuple[Any, ...]) -> bytes | None: ...
def architecture(device: int, /) -> int: ...

class Rescaler:
    def __init__(self, device: int, compile: _Compiler, kernel: str, /) -> None: ...
    def run(self, data: int, size: int, factor: int, stream: int, /) -> None: ...

_Matrix: TypeAlias = tuple[int, int, int, int, int, int]
_Matrices: TypeAlias = list[_Matrix | None]
_Allocate: TypeAlias = Callable[[int], Any] | None

class HeadLayer:
    def __init__(
        self,
        multiply: Callable[[_Matrix, _Matrix, _Matrix, bool], None],
        operand: int,
        alignment: int,
        arrays: _Matrices,
        position: int,
        /,
    ) -> None: ...

class HeadCall:
    def __init__(
        self,
        rows: int,
        layers: list[HeadLayer],
        inputs: _Matrices,
        outputs: _Matrices,
        keep: int,
        chunk_rows: int,
        /,
    ) -> None: ...

class HeadDriver:
    def __init__(self, device: int = ..., compile: _Compiler = ..., /) -> None: ...
    def run(
        self,
        call: HeadCall,
        loss: Callable[[_Matrices, _Matrices, _Matrices], None],
        stream_or_threads: int,
        allocate: _Allocate,
        /,
    ) -> None: ...
    def scale(
        self,
        to: _Matrix | None,
        source: _Matrix | None,
        row_factors: int,
        factor: int,
        stream_or_threads: int,
        allocate: _Allocate,
        /,
    ) -> None: ...

class Kind:
    any: ClassVar[Kind]
    mean_by_count: ClassVar[Kind]
    none: ClassVar[Kind]

class Slot:
    def __init__(
        self,
        position: int,
        element: str,
        per_row: bool = ...,
        operand: int = ...,
        is_reduced: bool = ...,
        is_short: bool = ...,
    ) -> None: ...

class Plan:
    def __init__(
        self,
        code: Code,
        *,
        loss: bytes,
        ignore_index: int | None,
        ignore_nan: bool,
        by: Sequence[int],
        operands: Sequence[Slot],
        channels: Sequence[Slot],
        result: str,
        takes_upstream: bool,
        kind: Kind,
        dims: Sequence[int],
        keepdim: bool,
        axis: int | None,
        coefficients: Slot | None,
        has_planes: bool,
    ) -> None: ...
    def result_shape(self, inputs: tuple[Any, ...], /) -> tuple[int, ...]: ...
    @property
    def reductions(self) -> int: ...
    def on_shard(self, addresses: Sequence[int], rows: int, senders: int, width: int, /) -> Plan: ...
    def element_shape(self, inputs: tuple[Any, ...], /) -> tuple[int, ...]: ...
    def run(
        self,
        inputs: tuple[Any, ...],
        value: Any,
        outputs: tuple[Any, ...],
        upstream: Any,
        stream_or_threads: int,
        allocate: Callable[[int], Any] | None,
        /,
    ) -> None: ...
    def totaller(
        self, new_value: Callable[[], Any], place: Callable[[], int], allocate: Callable[[int], Any] | None, /
    ) -> Callable[..., Any]: ...

few_kernel_parameters: int
most_kernel_parameters: int

class Operation:
    multiply: ClassVar[Operation]
    argmin: ClassVar[Operation]
    argmax: ClassVar[Operation]
    logsumexp: ClassVar[Operation]
    bilinear_by_points: ClassVar[Operation]
    bilinear_by_parameters: ClassVar[Operation]
    exponential_by_points: ClassVar[Operation]
    exponential_by_parameters: ClassVar[Operation]
    hierarchy: ClassVar[Operation]
    solve: ClassVar[Operation]
    likelihood: ClassVar[Operation]
    predict: ClassVar[Operation]
    name: str

class Options:
    may_stop_short: bool
    exact_points: int
    trusts_hierarchy: bool
    def __init__(
        self,
        tolerance: float,
        max_iterations: int,
        rank: int | None,
        probes: int,
        seed: int,
        progress: Callable[[int, float], object] | None,
        /,
    ) -> None: ...

class Posterior: ...

class Process:
    def __init__(
        self, variance: float = ..., noise: float = ..., mean: float = ..., posterior: Posterior = ..., /
    ) -> None: ...

class Failure:
    name: str

class Gradient:
    by_variance: float
    by_noise: float
    by_mean: float
    by_parameters: list[float]

class Report:
    cause: Failure
    iterations: int
    residual: float
    converged: bool

class Fit:
    order: int
    error_estimate: float
    value: float
    standard_error: float
    solves: Report
    gradient: Gradient
    gradient_errors: Gradient

class MatrixCode:
    def run(
        self,
        arrays: tuple[Any, ...],
        parameters: Sequence[float],
        process: Process,
        options: Options,
        parts: Fit | None,
        stream_or_threads: int,
        allocate: Callable[[int], Any] | None,
        sort: Callable[[int, int, int, int, int], None],
        /,
    ) -> Fit: ...

def load_host_matrix_code(path: str, /) -> MatrixCode: ...
def load_device_matrix_code(
    device: int,
    compile: _Compiler,
    compile_steps: _Compiler,
    operation: Operation,
    in_double: bool,
    slots: int,
    is_scaled: bool,
    /,
) -> MatrixCode: ...
def read_dlpack(capsule: Any, /) -> tuple[int, list[int], list[int], int, int]: ...
def device_of(address: int, /) -> int: ...
def order_streams(device: int, first: int, then: int, /) -> None: ...
def synchronize(device: int, stream: int, /) -> None: ...

class DeviceMemory:
    def __init__(self, device: int, bytes: int, /) -> None: ...
    def data_ptr(self) -> int: ...
