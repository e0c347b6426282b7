"""The kernels as registered operators, for torch.compile and whatever else watches the dispatcher.

An operator's arguments spell out the whole call, so an exported graph needs nothing else.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .. import _C
from .._compile.call import NONE, Functor, Recipe
from . import launch
from .launch import Arrays

LIBRARY = torch.library.Library("lossfold", "DEF")

CALL = (
    "Tensor[] tensors, float[] numbers, bool[] is_tensor, ScalarType dtype, "
    "str name, str type, str kinds, str source, float[] parameters, int reduction, int[] dims, bool keepdim, "
    "bool weighted, bool masked, bool ignore_nan, int axis, int? ignored"
)


def packed(recipe: Recipe, arrays: Arrays, dtype: torch.dtype) -> tuple[Any, ...]:
    is_tensor = [isinstance(array, Tensor) for array in arrays]
    numbers = [array for array in arrays if not isinstance(array, Tensor)]
    options = (list(recipe.parameters), recipe.reduction, list(recipe.dims), *recipe[4:])
    return launch.tensors_of(arrays), numbers, is_tensor, dtype, *recipe.functor[:4], *options


def unpacked(
    tensors: Sequence[Tensor],
    numbers: Sequence[float],
    is_tensor: Sequence[bool],
    dtype: torch.dtype,
    *rest: Any,
) -> tuple[Recipe, Arrays, torch.dtype]:
    sources = (iter(numbers), iter(tensors))
    parameters, reduction, dims, *options = rest[4:]
    recipe = Recipe(Functor(*rest[:4]), tuple(parameters), reduction, tuple(dims), *options)
    return recipe, tuple(next(sources[flag]) for flag in is_tensor), dtype


def define(name: str, schema: str, kernel: Callable[..., Any], fake: Callable[..., Any]) -> None:
    LIBRARY.define(name + schema, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides))
    LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"lossfold::{name}", fake, lib=LIBRARY)


def refuse_all_pairs(shapes: list[list[Any]], of_rows: bool) -> None:
    """The core's check for a column against a vector. It reads symbolic extents without guarding on them."""
    known = [
        [each.node.hint if isinstance(each, torch.SymInt) else each for each in shape] for shape in shapes
    ]
    if not any(None in shape for shape in known):  # Else only the kernel's launch can tell.
        _C.refuse_all_pairs(known, of_rows)


def _broadcast(shapes: list[list[int]], of_rows: bool = False) -> list[int]:
    """Equal shapes are spared PyTorch's function, which takes as long as a small loss."""
    if all(shape == shapes[0] for shape in shapes):
        return shapes[0]
    if is_dynamo_compiling():
        from .compiling import refuse_all_pairs_in_graph

        refuse_all_pairs_in_graph(shapes, of_rows)
    else:
        refuse_all_pairs(shapes, of_rows)
    return list(torch.broadcast_shapes(*shapes))


def element_shape(recipe: Recipe, arrays: Arrays) -> list[int]:
    """The shape of the call's elements, or of its rows without their axis."""
    functor = recipe.functor
    shapes = [(functor.is_row(i), array.shape) for i, array in enumerate(arrays) if isinstance(array, Tensor)]
    elements = [list(shape) for is_row, shape in shapes if not is_row]
    if functor.of_rows():
        rows = _broadcast([list(shape) for is_row, shape in shapes if is_row])
        if not -len(rows) <= recipe.axis < len(rows):
            raise IndexError(f"lossfold: axis {recipe.axis} is out of range for {len(rows)} axes")
        del rows[recipe.axis]
        elements.append(rows)
    return _broadcast(elements, functor.of_rows())


def _evaluate(call: Sequence[Any], **options: Any) -> tuple[Any, tuple[Tensor, ...]]:
    recipe, arrays, dtype = unpacked(*call)
    return launch.evaluate(recipe, tuple(map(launch.readable, arrays)), dtype, **options)


def _fake_value(*call: Any) -> Tensor:
    recipe, arrays, dtype = unpacked(*call)
    elements = launch.new_elements(arrays, tuple(element_shape(recipe, arrays)), dtype)
    if recipe.reduction == NONE:
        return elements
    return elements.new_empty(elements.sum(recipe.dims, recipe.keepdim).shape)


def _gradients(upstream: Tensor, wanted: list[int], *call: Any) -> list[Tensor]:
    return list(_evaluate(call, wanted=tuple(wanted), upstream=launch.readable(upstream))[1])


def _fake_gradients(upstream: Tensor, wanted: list[int], *call: Any) -> list[Tensor]:
    arrays = unpacked(*call)[1]
    return [torch.empty_like(arrays[position]) for position in wanted]


def _refuse(why: str, array: Tensor, upstream: Tensor) -> Tensor:
    """Stands for a gradient that does not exist. Taking `upstream` keeps it in the backward pass."""
    raise NotImplementedError(why)


define("reduce", f"({CALL}) -> Tensor", lambda *call: _evaluate(call)[0], _fake_value)
define("gradients", f"(Tensor upstream, int[] wanted, {CALL}) -> Tensor[]", _gradients, _fake_gradients)
define(
    "partial",
    f"(int[] by, {CALL}) -> Tensor",
    lambda by, *call: _evaluate(call, by=tuple(by))[0],
    lambda by, *call: _fake_value(*call),
)
define(
    "refuse",
    "(str why, Tensor array, Tensor upstream) -> Tensor",
    _refuse,
    lambda why, array, upstream: torch.empty_like(array),
)
