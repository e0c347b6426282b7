"""The numeric options of the library's losses, which may be numbers or arrays.

Numbers go to the functor's constructor. If any option is an array, they all become the first operands of a
functor with no state, so that they are read on the device and can be differentiated.
"""

import functools
import sys
from itertools import zip_longest
from numbers import Real
from typing import Any, TypeAlias

from .. import _C
from .call import PARAMETER, Array, Call, Functor, Recipe, constant_in_graphs

Option: TypeAlias = Any  # A number, a tensor or another library's array.
Options: TypeAlias = tuple[Option, ...]

# The one functor whose type says that its options are the defaults.
PLAIN_CROSS_ENTROPY = "cross_entropy<false>"

_OPTIONS_FIRST = "python::with_options"
_IN_EVERY_DOMAIN = 1.0
_PLAIN_NUMBERS = (float, int, bool)


def are_numbers(options: Options) -> bool:
    for option in options:  # A generator would add to the time of a small call.
        if type(option) not in _PLAIN_NUMBERS and not isinstance(option, Real):
            return False
    return True


def options_first(functor: Functor, count: int) -> Functor:
    """The functor that takes the `count` options of this one as operands."""
    return Functor(functor.name, f"{_OPTIONS_FIRST}<{functor.type}>", PARAMETER * count + functor.kinds)


@functools.lru_cache(maxsize=1024)
def _construct(functor_type: str, numbers: tuple[float, ...]) -> None:
    _C.Record.functor(functor_type, numbers)


@constant_in_graphs
def _check_domains(functor_type: str, *numbers: float) -> None:
    """Raises what the functor's constructor does."""
    _construct(functor_type, numbers)


def _as_float(number: Real) -> float:
    """torch.compile makes a symbol of a number that changes, and this asks for its value."""
    if "torch" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling():
        from torch.fx.experimental.symbolic_shapes import guard_scalar

        return float(guard_scalar(float(number)))
    return float(number)


def _has_shape(array: Array) -> bool:
    return hasattr(type(array), "__dlpack__") or hasattr(type(array), "shape")


def _check_shapes(functor: Functor, operands: tuple[Array, ...], options: Options, axis: int) -> None:
    """An option may not add elements or rows, as two values of `pos_weight` would to a column."""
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
            return  # The call reports it.
        del space[axis]
    for option in shaped:
        pairs = zip_longest(option.shape[::-1], space[::-1], fillvalue=1)
        if any(extent != 1 and extent != whole for extent, whole in pairs):
            raise ValueError(
                f"{functor.name}: an option of shape {tuple(option.shape)} must broadcast to the shape "
                f"of the {'rows' if functor.of_rows() else 'elements'}, {tuple(space)}"
            )


def _as_operands(
    functor: Functor, operands: tuple[Array, ...], options: Options
) -> tuple[Functor, tuple[Array, ...], Options]:
    given = [_as_float(option) if isinstance(option, Real) else option for option in options]
    _check_domains(functor.type, *[each if isinstance(each, float) else _IN_EVERY_DOMAIN for each in given])
    return options_first(functor, len(options)), (*given, *operands), ()


def with_options(
    functor: Functor, operands: tuple[Array, ...], *options: Option, axis: int = -1
) -> tuple[Functor, tuple[Array, ...], Options]:
    """The first three arguments of `describe`."""
    if are_numbers(options):
        return functor, operands, options
    _check_shapes(functor, operands, options, axis)
    return _as_operands(functor, operands, options)


def option_position(call: Call, name: str, option: Option) -> int:
    """Where the array that a library loss was given as the keyword `name` is among its call's arrays."""
    functor = call.recipe.functor
    count = functor.kinds.count(PARAMETER) if functor.type.startswith(_OPTIONS_FIRST) else 0
    found = [position for position in range(count) if call.arrays[position] is option]
    if len(found) != 1 or isinstance(option, Real):
        raise ValueError(
            f"wrt names {name!r}, which must be a numeric option that a library loss uses, "
            "given by keyword as an array of its own"
        )
    return found[0]


def with_option_operands(call: Call) -> Call:
    """A library loss's call with no `parameters`, so that its functor is default-constructible.

    The options are its first operands, of the kind `PARAMETER`. A cross-entropy that uses none has none.
    """
    recipe = call.recipe
    if not recipe.parameters:
        return call
    functor, arrays = recipe.functor, call.arrays
    if functor.type != PLAIN_CROSS_ENTROPY:
        functor, arrays, _ = _as_operands(functor, arrays, recipe.parameters)
    return Call(Recipe(functor, (), *recipe[2:]), arrays, call.group, call.class_group)
