"""Turns the arguments of a loss into a `Call`.

A library loss's options may be numbers or arrays. Numbers go to the functor's constructor. If any option is
an array, all of them become the first operands of a stateless functor, so that the kernel reads them on the
device and can differentiate by them.
"""

import functools
import operator
import sys
from collections.abc import Sequence
from itertools import zip_longest
from numbers import Real
from typing import Any, TypeAlias

from .. import _C
from .call import (
    MEAN,
    NONE,
    OPTION,
    REDUCTIONS,
    Array,
    Call,
    Dim,
    Functor,
    Group,
    Recipe,
    constant_in_graphs,
    main_reduction,
    one_of,
)
from .definitions import LIBRARY, definition_of

Option: TypeAlias = Any  # A number, a tensor or another library's array.

_NUMBERS = (float, int, Real)  # The first two are much faster to test for.


def are_numbers(options: tuple[Option, ...]) -> bool:
    for option in options:  # noqa: SIM110 (a generator would add to the time of a small call)
        if not isinstance(option, _NUMBERS):
            return False
    return True


def _axes(dim: Any) -> tuple[int, ...]:
    is_one = isinstance(dim, int) or (not isinstance(dim, Sequence) and getattr(dim, "ndim", 0) == 0)
    return tuple(operator.index(axis) for axis in ((dim,) if is_one else dim))


def reductions_for(name: str, count: int, reduction: Any) -> tuple[str, ...]:
    """A reduction for each of a function's `count` results, given one for all or one for each."""
    given = reduction if isinstance(reduction, tuple | list) else [reduction] * count
    if len(given) != count:
        raise ValueError(f"{name} has {count} results, but reduction has {len(given)}; give one, or one each")
    return tuple([one_of(each, REDUCTIONS, "reduction") for each in given])


def describe(
    functor: Functor,
    operands: tuple[Array, ...],
    options: tuple[Option, ...] = (),
    reduction: str | Sequence[str] = MEAN,
    axis: int = -1,
    ignore_index: int | None = None,
    /,
    *,
    weight: Array = None,
    mask: Array = None,
    ignore_nan: bool = False,
    dim: Dim = None,
    keepdim: bool = False,
    group: Group = None,
    class_group: Group = None,
) -> Call:
    """The call of `functor` on `operands`. The keywords are the ones that every loss takes."""
    if options:
        if are_numbers(options):
            options = tuple([float(option) for option in options])
        else:
            _check_option_shapes(functor, operands, options, axis)
            functor, operands = _options_as_operands(functor, operands, options)
            options = ()
    reductions = reductions_for(functor.name, len(functor.results), reduction) if functor.results else ()
    reduction = main_reduction(reductions) if reductions else one_of(reduction, REDUCTIONS, "reduction")
    if reduction == NONE and (dim is not None or group is not None):
        raise ValueError("dim and group need the reduction 'sum' or 'mean', not 'none'")
    if class_group is not None and not functor.of_rows():
        raise ValueError(f"{functor.name} is no row loss, so it takes group and not class_group")
    if weight is not None:
        operands = (*operands, weight)
    if mask is not None:
        operands = (*operands, mask)
    recipe = Recipe(
        functor,
        options,
        reduction,
        dims=() if dim is None else _axes(dim),
        keepdim=bool(keepdim),
        weighted=weight is not None,
        masked=mask is not None,
        ignore_nan=bool(ignore_nan),
        axis=operator.index(axis),
        ignore_index=ignore_index,
        reductions=reductions,
    )
    return Call(recipe, operands, group, class_group)


def _has_shape(array: Array) -> bool:
    return hasattr(type(array), "__dlpack__") or hasattr(type(array), "shape")


def _check_option_shapes(
    functor: Functor, operands: tuple[Array, ...], options: tuple[Option, ...], axis: int
) -> None:
    """An option must not add elements or rows, as two values of `pos_weight` would add to a column."""
    shaped = [option for option in options if _has_shape(option) and len(option.shape) > 0]
    arrays = [
        array
        for position, array in enumerate(operands)
        if functor.is_row(position) == functor.of_rows() and not isinstance(array, Real)
    ]
    if not shaped or not all(_has_shape(array) for array in arrays):
        return
    space: list[int] = []
    for array in arrays:
        pairs = zip_longest(space[::-1], array.shape[::-1], fillvalue=1)
        space = [extent if before == 1 else before for before, extent in pairs][::-1]
    if functor.of_rows():
        if not -len(space) <= axis < len(space):
            return  # Running the call reports the bad axis.
        del space[axis]
    for option in shaped:
        pairs = zip_longest(option.shape[::-1], space[::-1], fillvalue=1)
        if any(extent != 1 and extent != whole for extent, whole in pairs):
            raise ValueError(
                f"{functor.name}: an option of shape {tuple(option.shape)} must broadcast to the shape "
                f"of the {'rows' if functor.of_rows() else 'elements'}, {tuple(space)}"
            )


def _as_float(number: Real) -> float:
    """torch.compile turns a number that changes into a symbol. This guards on its value instead."""
    if "torch" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling():
        from torch.fx.experimental.symbolic_shapes import guard_scalar

        return float(guard_scalar(float(number)))
    return float(number)


def valid_value_of(option: str) -> float:
    """A number that every library loss takes for an option of that name."""
    return 0.5 if option == "beta" else 1.0


@functools.lru_cache(maxsize=1024)
def _check_options(description: str, numbers: tuple[float | None, ...]) -> str:
    """Raises what the functor's constructor raises. None stands for an array. Returns the description of the
    functor's stateless form."""
    definition = definition_of(description)
    named = zip(definition.options, numbers, strict=True)
    _C.construct(
        definition.cpp_type, [valid_value_of(name) if each is None else each for name, each in named]
    )
    return definition.stateless


@constant_in_graphs
def _checked_description(description: str, *numbers: float | None) -> str:
    return _check_options(description, numbers)


def _options_as_operands(
    functor: Functor, operands: tuple[Array, ...], options: tuple[Option, ...]
) -> tuple[Functor, tuple[Array, ...]]:
    """The numbers among the options are checked here. The kernel checks the arrays, and gives NaN."""
    given = [_as_float(option) if isinstance(option, Real) else option for option in options]
    numbers = [each if isinstance(each, float) else None for each in given]
    description = _checked_description(functor.description, *numbers)
    return Functor(functor.name, description, (OPTION,) * len(options) + functor.kinds), (*given, *operands)


def with_option_operands(call: Call) -> Call:
    """A library loss's call with any options as its first operands, so that its functor has no state."""
    recipe = call.recipe
    if not recipe.options:
        return call
    functor, arrays = _options_as_operands(recipe.functor, call.arrays, recipe.options)
    return Call(recipe.replace(functor=functor, options=()), arrays, call.group, call.class_group)


def option_position(call: Call, name: str, option: Option) -> int:
    """The position among the call's arrays of `option`, which a library loss got as the keyword `name`."""
    functor = call.recipe.functor
    count = functor.kinds.count(OPTION) if definition_of(functor.description).origin == LIBRARY else 0
    found = [position for position in range(count) if call.arrays[position] is option]
    if len(found) != 1 or isinstance(option, Real):
        raise ValueError(
            f"wrt names {name!r}, which must be a numeric option that a library loss uses, "
            "given by keyword as an array of its own"
        )
    return found[0]
