"""Values and gradients of other libraries' arrays, in those libraries' arrays. It needs no PyTorch."""

import contextlib
import functools
import importlib
import math
from collections.abc import Callable
from numbers import Real
from typing import Any

from . import _C
from ._call import NONE, ONE, PARAMETER, ROW, Array, Call, Functor, Linear, Recipe
from ._plans import HOST, make_plan
from ._source import NUMBER
from ._views import DEFAULT_STREAM, View, in_stream_order, is_masked_array, view_of, without_masked_arrays

_IS_COMPLETE = Functor("ignore_nan", "python::is_complete", ROW)
_plan = functools.lru_cache(maxsize=1024)(make_plan)


class DeviceArray:
    """A result for a GPU library that lossfold does not know. It has only the CUDA array interface."""

    def __init__(self, shape: tuple[int, ...], element: str, device: int, stream: int | None) -> None:
        if element == "bfloat16":
            raise TypeError("the CUDA array interface has no bfloat16 for the gradient; pass float32 arrays")
        size = int(element.removeprefix("float")) // 8
        self._memory = _C.DeviceMemory(device, math.prod(shape) * size)
        self.shape = shape
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": shape,
            "typestr": f"<f{size}",
            "data": (self._memory.data_ptr(), False),
            "strides": None,
            "stream": stream,
        }


def _allocator(array: Array, view: View) -> Callable[[tuple[int, ...], str], Array]:
    """Makes arrays, from a shape and an element type, in the library and on the device of `array`."""
    library = type(array).__module__.partition(".")[0]
    if view.device == HOST and library != "torch":
        library = "numpy"

    def allocate(shape: tuple[int, ...], element: str) -> Array:
        if library == "torch":
            return array.new_empty(shape, dtype=getattr(importlib.import_module(library), element))
        if library in ("numpy", "cupy"):
            with contextlib.nullcontext() if view.device == HOST else array.device:
                return importlib.import_module(library).empty(shape, element)
        if library in ("numba", "numba_cuda"):
            return importlib.import_module("numba.cuda").device_array(shape, element, stream=array.stream)
        if library == "pycuda":
            return type(array)(shape, element, allocator=array.allocator)
        return DeviceArray(shape, element, view.device, view.stream)

    return allocate


def _without_nan_rows(call: Call) -> Call:
    """Turns a row loss's `ignore_nan` into a mask."""
    recipe = call.recipe
    last = len(recipe.functor.kinds) - 1
    of_rows = recipe.functor.is_row(last)
    finding = Recipe(
        _IS_COMPLETE if of_rows else ONE,
        reduction=NONE,
        masked=recipe.masked,
        ignore_nan=not of_rows,
        axis=recipe.axis,
    )
    arrays = (call.arrays[last], call.mask()) if recipe.masked else (call.arrays[last],)
    return call.with_mask(value_and_grad(Call(finding, arrays), ())[0], ignore_nan=False)


def _without_linear(call: Call) -> tuple[tuple[Array, ...], int | None]:
    """The arrays, with a linear operand's matrix in its place and its coefficients last; and that place."""
    places = [i for i, array in enumerate(call.arrays) if isinstance(array, Linear)]
    if not places:
        return call.arrays, None
    if len(places) > 1 or call.recipe.functor.of_rows():
        raise NotImplementedError("a call takes one linear operand, and only for an elementwise loss")
    product = call.arrays[places[0]]
    if any(
        isinstance(part, Real) or is_masked_array(part) for part in (product.matrix, product.coefficients)
    ):
        raise TypeError("linear takes two plain arrays, not numbers or masked arrays")
    arrays = (*(product.matrix if array is product else array for array in call.arrays), product.coefficients)
    return tuple(array.detach() if hasattr(array, "requires_grad") else array for array in arrays), places[0]


def value_and_grad(call: Call, wanted: tuple[int, ...]) -> tuple[Array, tuple[Array, ...]]:
    if call.group is not None or call.class_group is not None:
        raise ValueError("a process group needs PyTorch's tensors")
    call = without_masked_arrays(call)
    if call.recipe.ignore_nan and call.recipe.functor.of_rows():
        call = _without_nan_rows(call)

    arrays, place = _without_linear(call)
    inputs: tuple[Any, ...] = tuple(
        float(array) if isinstance(array, Real) else view_of(array) for array in arrays
    )
    views = [view for view in inputs if isinstance(view, View)]
    if not views:
        raise TypeError("at least one operand must be an array")
    first = views[0]
    if any(view.device != first.device for view in views):
        places = sorted({"the CPU" if view.device == HOST else f"GPU {view.device}" for view in views})
        raise ValueError(f"expected all arrays to be on the same device, but found {' and '.join(places)}")

    elements = tuple(view.element if isinstance(view, View) else NUMBER for view in inputs)
    kinds = call.recipe.functor.kinds
    deciding = [element for element, kind in zip(elements, kinds, strict=False) if kind != PARAMETER]
    is_wide = "float64" in ([traced] if (traced := call.recipe.functor.result) else deciding)
    linear = None if place is None else (place, elements[-1])
    result = "float64" if is_wide or (linear and linear[1] == "float64") else "float32"
    plan = _plan(call.recipe, elements[: len(call.arrays)], result, first.device, wanted, linear=linear)

    allocate = _allocator(
        next(array for array, view in zip(arrays, inputs, strict=True) if view is first), first
    )
    value = allocate(plan.result_shape(inputs), result)
    variables = [-1 if position == place else position for position in wanted]
    gradients = tuple(allocate(inputs[i].shape, elements[i]) for i in variables)
    outputs = [view_of(array) for array in (value, *gradients)]
    stream = first.stream or DEFAULT_STREAM
    with in_stream_order([*views, *outputs], stream):
        plan.run(inputs, outputs[0], tuple(outputs[1:]), None, 0 if first.device == HOST else stream, None)
    return value, gradients
