"""Computes a loss and its gradients on other libraries' arrays, and returns arrays of the same library."""

import contextlib
import dataclasses
import functools
import importlib
import math
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

from .. import _C
from .._compile import results
from .._compile.call import MEAN, NONE, OPTION, Array, Call, Recipe
from .._compile.call_types import NUMBER, LinearTypes
from .._compile.elements import BITS, FLOAT32, FLOAT64, REALS
from .._compile.internal_functors import IS_COMPLETE, ONE
from .._compile.plans import HOST, make_plan
from .labels import check_call
from .linear import Linear
from .views import DEFAULT_STREAM, View, in_stream_order, is_masked_array, view_of, without_masked_arrays

_COPY = Recipe(ONE, reduction=NONE, weighted=True)  # 1 times the weight.
_plan = functools.lru_cache(maxsize=1024)(make_plan)


class DeviceArray:
    """A result for a GPU library whose arrays lossfold cannot allocate. It has the CUDA array interface."""

    def __init__(self, shape: tuple[int, ...], element: str, device: int, stream: int | None) -> None:
        if element == "bfloat16":
            raise TypeError("the CUDA array interface has no bfloat16 for the gradient; pass float32 arrays")
        size = max(BITS[element] // 8, 1)
        self._memory = _C.DeviceMemory(device, math.prod(shape) * size)
        self.shape = shape
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": shape,
            "typestr": f"<{element[0]}{size}",
            "data": (self._memory.data_ptr(), False),
            "strides": None,
            "stream": stream,
        }


def _allocator(array: Array, view: View) -> Callable[[tuple[int, ...], str], Array]:
    """A function of a shape and an element type, which allocates in `array`'s library and on its device."""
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
    last = recipe.functor.target()
    of_rows = recipe.functor.is_row(last)
    finding = Recipe(
        IS_COMPLETE if of_rows else ONE,
        reduction=NONE,
        masked=recipe.masked,
        ignore_nan=not of_rows,
        axis=recipe.axis,
    )
    arrays = (call.arrays[last], call.mask()) if recipe.masked else (call.arrays[last],)
    return call.with_mask(value_and_grad(Call(finding, arrays), ())[0], ignore_nan=False)


def _without_linear(call: Call) -> tuple[tuple[Array, ...], int | None]:
    """The arrays with a linear operand replaced by its matrix, and that operand's position.

    The operand's offset, if it has one, and then its coefficients are appended to the arrays.
    """
    places = [i for i, array in enumerate(call.arrays) if isinstance(array, Linear)]
    if not places:
        return call.arrays, None
    if len(places) > 1 or call.recipe.functor.of_rows():
        raise NotImplementedError("a call takes one linear operand, and only for an elementwise loss")
    if call.recipe.reductions:
        raise NotImplementedError("a loss with several results takes no linear operand; pass X @ beta")
    product = call.arrays[places[0]]
    factors = (product.matrix, product.coefficients)
    if any(isinstance(part, Real) for part in factors) or any(
        map(is_masked_array, (*factors, product.offset))
    ):
        raise TypeError("linear takes two plain arrays, not numbers or masked arrays")
    own = [product.matrix if array is product else array for array in call.arrays]
    return (*own, *([] if product.offset is None else [product.offset]), product.coefficients), places[0]


def detached_view(array: Array) -> View:
    return view_of(array.detach() if getattr(array, "requires_grad", None) is True else array)


class Operands:
    """A call's arrays as the extension module reads them, with methods to make and run plans on them."""

    def __init__(self, call: Call) -> None:
        if call.group is not None or call.class_group is not None:
            raise ValueError("a process group needs PyTorch's tensors")
        check_call(call)
        call = without_masked_arrays(call)
        if call.recipe.ignore_nan and call.recipe.functor.of_rows():
            call = _without_nan_rows(call)
        arrays, self.linear_position = _without_linear(call)
        self._call = call
        self.inputs: tuple[Any, ...] = tuple(
            float(array) if isinstance(array, Real) else detached_view(array) for array in arrays
        )
        self.elements = tuple(view.element if isinstance(view, View) else NUMBER for view in self.inputs)

        views = self._views = [view for view in self.inputs if isinstance(view, View)]
        if not views:
            raise TypeError("at least one operand must be an array")
        first = views[0]
        if any(view.device != first.device for view in views):
            places = sorted({"the CPU" if view.device == HOST else f"GPU {view.device}" for view in views})
            raise ValueError(
                f"expected all arrays to be on the same device, but found {' and '.join(places)}"
            )
        self._device = first.device
        self._stream = 0 if first.device == HOST else first.stream or DEFAULT_STREAM
        self.allocate = _allocator(
            next(array for array, view in zip(arrays, self.inputs, strict=True) if view is first), first
        )

    def result_type(self) -> str:
        functor = self._call.recipe.functor
        pairs = zip(self.elements, functor.kinds, strict=False)
        own = [functor.result] if functor.result else [element for element, kind in pairs if kind != OPTION]
        return "float64" if "float64" in (*own, *self.elements[len(self._call.arrays) :]) else "float32"

    def plan(self, result: str, wanted: tuple[int, ...], **others: Any) -> _C.Plan:
        """`others` are keywords of `make_plan`."""
        elements, linear = self.elements, None
        if self.linear_position is not None:
            elements = elements[:-1]
            linear = LinearTypes(
                self.linear_position, self.elements[-1], len(elements) > len(self._call.arrays)
            )
        recipe = self._call.recipe
        return _plan(recipe, elements, result, self._device, wanted, linear=linear, **others)

    def in_stream_order(self, outputs: Sequence[View]) -> contextlib.AbstractContextManager[None]:
        """The context in which to call `run` and `copy`."""
        return in_stream_order([*self._views, *outputs], self._stream)

    def run(self, plan: _C.Plan, value: View | None, outputs: Sequence[View]) -> None:
        plan.run(self.inputs, value, tuple(outputs), None, self._stream, None)

    def copy(self, source: View, destination: View) -> None:
        """Copies with a kernel of lossfold's, since not every library's arrays support assignment."""
        plan = _plan(_COPY, (source.element,) * 2, destination.element, self._device)
        plan.run((source, source), destination, (), None, self._stream, None)


def _results_and_grad(operands: Operands, recipe: Recipe, wanted: tuple[int, ...]) -> tuple[Any, Any]:
    elements = tuple(
        FLOAT32 if each in REALS and each != FLOAT64 else each
        for each in results.result_elements(recipe, FLOAT64)
    )
    of_means = results.element_of_means(recipe, elements)
    loss = results.likely_loss(recipe, wanted, range(len(elements))) or 0
    plan = operands.plan(of_means, wanted, results=elements, differentiated=loss)
    reduced, whole = plan.result_shape(operands.inputs), plan.element_shape(operands.inputs)
    found = tuple(
        operands.allocate(whole if reduction == NONE else reduced, element)
        for reduction, element in zip(recipe.reductions, elements, strict=True)
    )
    gradients = tuple(operands.allocate(operands.inputs[i].shape, operands.inputs[i].element) for i in wanted)
    pairs = list(zip(recipe.reductions, map(view_of, found), strict=True))
    means = [view for reduction, view in pairs if reduction == MEAN]
    outputs = [*map(view_of, gradients), *(view for reduction, view in pairs if reduction != MEAN)]

    # The kernel writes the means side by side, and not every library's arrays can be indexed.
    planes = []
    if means:
        both = view_of(operands.allocate((len(means), *reduced), of_means))
        pitch = math.prod(reduced) * BITS[of_means] // 8
        planes = [
            dataclasses.replace(
                both, address=both.address + i * pitch, shape=reduced, strides=both.strides[1:]
            )
            for i in range(len(means))
        ]
    with operands.in_stream_order([*outputs, *planes, *means]):
        operands.run(plan, planes[0] if planes else None, outputs)
        for plane, mean in zip(planes, means, strict=True):
            operands.copy(plane, mean)
    return found, gradients


def value_and_grad(call: Call, wanted: tuple[int, ...]) -> tuple[Array, tuple[Array, ...]]:
    operands = Operands(call)
    if call.recipe.reductions:
        return _results_and_grad(operands, call.recipe, wanted)
    result = operands.result_type()
    plan = operands.plan(result, wanted)
    value = operands.allocate(plan.result_shape(operands.inputs), result)
    variables = [operands.inputs[-1 if i == operands.linear_position else i] for i in wanted]
    gradients = tuple(operands.allocate(variable.shape, variable.element) for variable in variables)
    outputs = [view_of(array) for array in (value, *gradients)]
    with operands.in_stream_order(outputs):
        operands.run(plan, outputs[0], outputs[1:])
    return value, gradients
