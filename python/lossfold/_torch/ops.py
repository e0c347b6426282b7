"""The kernels as registered operators, for torch.compile and whatever else watches the dispatcher.

An operator's arguments describe the whole call, so an exported graph needs nothing else. Stored graphs pin
each schema: to change one, define a new overload, and move the old one to `lossfold._stored`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._compile.call import NONE, REDUCTIONS, Recipe, one_of
from .._compile.definitions import definition_of
from . import launch
from .launch import Arrays

LIBRARY = torch.library.Library("lossfold", "DEF")

# The arguments that `packed` returns.
CALL = (
    "Tensor[] tensors, float[] numbers, bool[] is_tensor, ScalarType dtype, str description, "
    "float[] options, str reduction, int[] dims, bool keepdim, bool weighted, bool masked, bool ignore_nan, "
    "int axis, int? ignore_index"
)


def packed(recipe: Recipe, arrays: Arrays, dtype: torch.dtype) -> tuple[Any, ...]:
    """A call as an operator's arguments."""
    return (
        launch.tensors_of(arrays),
        [array for array in arrays if not isinstance(array, Tensor)],
        [isinstance(array, Tensor) for array in arrays],
        dtype,
        recipe.functor.description,
        list(recipe.options),
        recipe.reduction,
        list(recipe.dims),
        recipe.keepdim,
        recipe.weighted,
        recipe.masked,
        recipe.ignore_nan,
        recipe.axis,
        recipe.ignore_index,
    )


def unpacked(
    tensors: Sequence[Tensor],
    numbers: Sequence[float],
    is_tensor: Sequence[bool],
    dtype: torch.dtype,
    description: str,
    options: Sequence[float],
    reduction: str,
    dims: Sequence[int],
    *other_fields: Any,
) -> tuple[Recipe, Arrays, torch.dtype]:
    """The inverse of `packed`."""
    functor = definition_of(description).functor
    reduction = one_of(reduction, REDUCTIONS, "reduction")
    recipe = Recipe(functor, tuple(options), reduction, tuple(dims), *other_fields)
    return recipe, interleaved(tensors, numbers, is_tensor), dtype


def interleaved(tensors: Sequence[Tensor], numbers: Sequence[float], is_tensor: Sequence[bool]) -> Arrays:
    sources = (iter(numbers), iter(tensors))
    return tuple([next(sources[flag]) for flag in is_tensor])


def define(name: str, schema: str, kernel: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """Registers an operator, and returns its overload."""
    LIBRARY.define(name + schema, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides))
    LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"lossfold::{name}", fake, lib=LIBRARY)
    operator, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.lossfold, operator), overload or "default")


def _broadcast(shapes: list[list[int]], of_rows: bool = False) -> list[int]:
    """Equal shapes skip `torch.broadcast_shapes`, which takes as long as a small loss."""
    if all(shape == shapes[0] for shape in shapes):
        return shapes[0]
    if is_dynamo_compiling():
        from .compiling import refuse_all_pairs_in_graph

        refuse_all_pairs_in_graph(shapes, of_rows)
    else:
        launch.refuse_all_pairs(shapes, of_rows)
    return list(torch.broadcast_shapes(*shapes))


def element_shape(recipe: Recipe, arrays: Arrays) -> list[int]:
    """The shape of the unreduced result: one item for each element, or for each row of a row loss."""
    functor = recipe.functor
    shapes = [(i, list(array.shape)) for i, array in enumerate(arrays) if isinstance(array, Tensor)]
    elements = [shape for i, shape in shapes if not functor.is_row(i)]
    if functor.of_rows():
        rows = _broadcast([shape for i, shape in shapes if functor.is_row(i) and not functor.is_short(i)])
        if not -len(rows) <= recipe.axis < len(rows):
            raise IndexError(f"lossfold: axis {recipe.axis} is out of range for {len(rows)} axes")
        axis = recipe.axis % len(rows) - len(rows)
        for shape in [rows, *[shape for i, shape in shapes if functor.is_short(i)]]:
            elements.append([extent for at, extent in enumerate(shape) if at != len(shape) + axis])
    return _broadcast(elements, functor.of_rows())


def _evaluate(call: Sequence[Any], **options: Any) -> tuple[Any, tuple[Tensor, ...]]:
    recipe, arrays, dtype = unpacked(*call)
    return launch.evaluate(recipe, tuple(map(launch.readable, arrays)), dtype, **options)


def empty_value(recipe: Recipe, arrays: Arrays, dtype: torch.dtype) -> Tensor:
    """An uninitialized tensor with the shape and the strides of the call's result."""
    elements = launch.new_elements(arrays, tuple(element_shape(recipe, arrays)), dtype)
    if recipe.reduction == NONE:
        return elements
    return elements.new_empty(elements.sum(recipe.dims, recipe.keepdim).shape)


def _fake_value(*call: Any) -> Tensor:
    return empty_value(*unpacked(*call))


def _gradients(upstream: Tensor, wanted: list[int], *call: Any) -> list[Tensor]:
    return list(_evaluate(call, wanted=tuple(wanted), upstream=launch.readable(upstream))[1])


def _fake_gradients(upstream: Tensor, wanted: list[int], *call: Any) -> list[Tensor]:
    arrays = unpacked(*call)[1]
    return [torch.empty_like(arrays[position]) for position in wanted]


def _refuse(why: str, array: Tensor, upstream: Tensor) -> Tensor:
    """Raises in place of a gradient that does not exist. `upstream` keeps the node in the backward graph."""
    raise NotImplementedError(why)


reduce: Any = define("reduce.v1", f"({CALL}) -> Tensor", lambda *call: _evaluate(call)[0], _fake_value)
gradients: Any = define(
    "gradients.v1", f"(Tensor upstream, int[] wanted, {CALL}) -> Tensor[]", _gradients, _fake_gradients
)
partial: Any = define(
    "partial.v1",
    f"(int[] by, {CALL}) -> Tensor",
    lambda by, *call: _evaluate(call, by=tuple(by))[0],
    lambda by, *call: _fake_value(*call),
)
refuse: Any = define(
    "refuse",
    "(str why, Tensor array, Tensor upstream) -> Tensor",
    _refuse,
    lambda why, array, upstream: torch.empty_like(array),
)
