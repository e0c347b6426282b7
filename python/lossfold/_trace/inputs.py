"""What the tracer needs to know of the arrays and numbers that a function takes or captures."""

import contextlib
import importlib
import sys
from collections.abc import Sequence
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple

from .._arrays import array_like
from .._arrays.head import Head
from .._arrays.linear import Linear
from .._arrays.views import shape_of as shape_of
from .._arrays.views import view_of
from .._compile import elements
from .._losses.loss import HAS_TORCH
from .tape import NUMPY, TORCH

if TYPE_CHECKING or HAS_TORCH:
    import torch

    from .._torch import fused

    _TENSORS: tuple[type, ...] = (torch.Tensor,)
    grad_is_enabled, default_type = torch.is_grad_enabled, torch.get_default_dtype
    is_compiling, with_gradients = torch.compiler.is_dynamo_compiling, torch.enable_grad
    autograd_node_count = torch._C._autograd._get_sequence_nr

    # Traced code follows the installed PyTorch. In 2.11, `clamp` passes the whole derivative to its input at
    # a bound, and wraps around a bound that the input's type cannot hold. In 2.16 it does neither.
    with torch.inference_mode(False), torch.enable_grad():
        _clamped: Any = torch.zeros((), device="cpu", requires_grad=True).clamp(min=0)
        CLAMP_PASSES_AT_BOUND = bool(_clamped.grad_fn(torch.ones((), device="cpu")))
        CLAMP_WRAPS_BOUNDS = bool(torch.zeros((), dtype=torch.uint8, device="cpu").clamp(min=-1))
else:
    _TENSORS = ()
    grad_is_enabled, default_type = (lambda: True), (lambda: elements.FLOAT32)
    is_compiling, with_gradients = (lambda: False), contextlib.nullcontext
    autograd_node_count, CLAMP_PASSES_AT_BOUND, CLAMP_WRAPS_BOUNDS = (lambda: 0), True, False

# Origins other than arrays: Python's and NumPy's scalars, and what chooses a formula, such as a string.
PYTHON, NUMPY_NUMBER, STATIC = "python", "numpy number", "static"


class Kind(NamedTuple):
    """Everything about one argument that the traced formula may depend on. Programs are cached by these."""

    origin: str  # TORCH for a tensor, NUMPY for any other array, or one of the origins above.
    element: Any  # Its library's dtype, or that name. For a STATIC argument, the argument itself.
    has_axes: bool = False
    is_row: bool = False  # Whether a row loss's keyword is a row.


ANY_OBJECT = Kind(STATIC, Ellipsis)  # A list, a function or the like, which may change at any time.

_OF_NUMBERS = {type(number): Kind(PYTHON, elements.of_number(number)) for number in (True, 1, 1.0)}


def element_name(dtype: Any) -> str:
    """The dtype's name. An unsupported dtype is traced as float32, and the launch then refuses its array."""
    name = str(dtype).removeprefix("torch.")
    return name if name in elements.BITS else elements.FLOAT32


def is_array(given: Any) -> bool:
    return isinstance(given, (*_TENSORS, Linear, Head)) or array_like.is_array(given)


_OF_TENSORS: dict[Any, tuple[Kind, Kind]] = {}
if HAS_TORCH:  # Prebuilt for 0-d tensors and for others: making a `Kind` would double `kind_of`'s time.
    _OF_TENSORS = {
        dtype: (Kind(TORCH, name), Kind(TORCH, name, True))
        for name in elements.BITS
        for dtype in [getattr(torch, name)]
    }


def kind_of(given: Any) -> Kind:
    """The kind of a number or an array. This runs at every call, so it tries the common cases first."""
    if isinstance(given, _TENSORS):
        tensor: Any = given
        return (_OF_TENSORS.get(tensor.dtype) or _OF_TENSORS[torch.float32])[1 if tensor.ndim else 0]
    if type(given) is float or type(given) is int or type(given) is bool:
        return _OF_NUMBERS[type(given)]
    if isinstance(given, Real):
        own = getattr(given, "dtype", None)
        return (
            _OF_NUMBERS[int if isinstance(given, Integral) else float]
            if own is None
            else Kind(NUMPY_NUMBER, own)
        )
    if isinstance(given, Head):
        return _OF_TENSORS[given.dtype][1]
    if isinstance(given, Linear):
        offsets = [] if given.offset is None or isinstance(given.offset, Real) else [given.offset]
        parts = [kind_of(part) for part in (given.matrix, given.coefficients, *offsets)]
        is_wide = any(element_name(part.element) == elements.FLOAT64 for part in parts)
        return Kind(parts[0].origin, elements.FLOAT64 if is_wide else elements.FLOAT32, True)
    given = array_like.as_array(given)
    if hasattr(given, "dtype") and hasattr(given, "shape"):
        return Kind(NUMPY, given.dtype, len(given.shape) > 0)
    view = view_of(given)
    return Kind(NUMPY, view.element, len(view.shape) > 0)


def element_named(given: Any) -> str | None:
    """The element type that `given` stands for as a `dtype`, if any."""
    numpy = sys.modules.get("numpy")
    if HAS_TORCH and isinstance(given, torch.dtype):
        return str(given).removeprefix("torch.")
    if given is bool or given is int or given is float:
        return elements.of_number(given())
    if numpy and (
        isinstance(given, numpy.dtype) or (isinstance(given, type) and issubclass(given, numpy.generic))
    ):
        return str(numpy.dtype(given))
    return None


def is_device(given: Any) -> bool:
    return HAS_TORCH and isinstance(given, torch.device)


def is_known_number(array: Any, is_constant: bool) -> bool:
    """Whether a 0-d array may be read now as a number, instead of being passed to the kernel."""
    if not isinstance(array, _TENSORS):
        return hasattr(array, "__array_interface__") and not hasattr(array, "mask")
    tensor: Any = array
    if tensor.requires_grad or is_compiling():
        return False
    return is_constant or (
        tensor.is_cpu and fused.is_unwatched() and fused.is_ordinary(tensor) and not fused.is_transformed()
    )


def version_of(array: Any) -> int:
    """A tensor's version counter, which each in-place change advances; 0 if there is none."""
    is_counted = isinstance(array, _TENSORS) and not is_compiling() and not array.is_inference()  # type: ignore[attr-defined]
    return int(array._version) if is_counted else 0


def is_in_forward_mode() -> bool:
    return HAS_TORCH and torch.autograd.forward_ad._current_level >= 0


def _first_array(given: Sequence[Any]) -> Any:
    """The first array on a GPU, or else the first array: a 0-d CPU tensor may join tensors on a GPU."""
    given = [each.hidden if isinstance(each, Head) else each for each in given]
    arrays = [each for each in given if not isinstance(each, Real) and is_array(each)]
    return next((each for each in arrays if getattr(each, "is_cuda", False)), arrays[0] if arrays else None)


def device_of(given: Sequence[Any]) -> Any:
    return getattr(_first_array(given), "device", "cpu")


def dtype_named(element: str, library: str) -> Any:
    return getattr(torch, element) if library == TORCH else importlib.import_module("numpy").dtype(element)


def empty_tensor(device: str) -> Any:
    return torch.empty(0, device=device)


def class_of(element: str, is_number: bool, library: str, given: Sequence[Any]) -> type:
    """The class that a value would have if its function ran on the real arguments `given`."""
    if is_number:
        return type(elements.converted(0, element))
    return torch.Tensor if library == TORCH else type(_first_array(given))
