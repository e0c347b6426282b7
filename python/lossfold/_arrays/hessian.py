"""The gradient and the whole Hessian of a loss, by a linear operand's coefficients and by single numbers."""

import dataclasses
import itertools
import math
from numbers import Real
from typing import NamedTuple

from .._compile.call import INTEGER_KINDS, NONE, Array, Call
from .evaluate import Operands, detached_view
from .linear import Linear
from .views import View, view_of

_MOST_OPERANDS = 6  # Compile time grows steeply with their number.
_DOUBLE = "float64"
_DOUBLE_BYTES = 8


class _Variable(NamedTuple):
    """A number that the tracer treats as an array. It would treat a plain number as a constant."""

    number: float
    dtype: str = _DOUBLE
    shape: tuple[int, ...] = ()


def as_variable(operand: Array) -> Array:
    return (
        _Variable(float(operand)) if isinstance(operand, Real) and not isinstance(operand, bool) else operand
    )


def _can_be_fitted(operand: Array) -> bool:
    return isinstance(operand, Linear | Real) or math.prod(detached_view(operand).shape) == 1


def _part(array: View, first: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> View:
    """A view into a contiguous array of doubles, starting at its element `first`."""
    return dataclasses.replace(
        array, address=array.address + first * _DOUBLE_BYTES, shape=shape, strides=strides
    )


def _check(call: Call, wanted: tuple[int, ...]) -> None:
    name = call.recipe.functor.name
    if call.recipe.functor.of_rows():
        raise NotImplementedError(
            f"value_grad_and_hessian needs an elementwise loss, but {name} is a row loss"
        )
    if call.recipe.reductions:
        raise NotImplementedError(f"a Hessian is of one result, but {name} returns a tuple")
    if call.recipe.reduction == NONE or call.recipe.dims or call.recipe.keepdim:
        raise ValueError("a Hessian needs one number: the reduction 'sum' or 'mean', without dim or keepdim")
    if not wanted or not all(_can_be_fitted(call.arrays[position]) for position in wanted):
        raise ValueError(
            f"the Hessian of {name} is by a lossfold.linear operand and by operands that are single numbers, "
            "not by an array; for one with a number for each element, write lossfold.linear(X, beta)"
        )
    if any(call.recipe.functor.kinds[position] in INTEGER_KINDS for position in wanted):
        raise TypeError(f"{name} has no derivative by an array of integers; pass floating-point numbers")
    if len(wanted) > _MOST_OPERANDS:
        raise ValueError(
            f"a Hessian is by at most {_MOST_OPERANDS} operands, not {len(wanted)}; choose with wrt="
        )


def value_grad_and_hessian(
    call: Call, wanted: tuple[int, ...], is_chosen: bool
) -> tuple[Array, Array, Array]:
    """The operands at the positions `wanted` make one vector of variables, in that order.

    Unless `is_chosen` says that the user listed them, operands that are plain arrays are left out.

    One pass gives the value, and the derivatives by the coefficients. Each single number takes one more: the
    gradient of the derivative by that number is its row of the Hessian, and also its column.
    """
    call = call._replace(
        arrays=tuple(each.number if isinstance(each, _Variable) else each for each in call.arrays)
    )
    wanted = tuple(position for position in wanted if is_chosen or _can_be_fitted(call.arrays[position]))
    _check(call, wanted)
    operands = Operands(call)
    place = operands.linear_position
    columns = 0 if place is None else math.prod(operands.inputs[-1].shape)
    counts = [columns if position == place else 1 for position in wanted]
    starts = dict(zip(wanted, itertools.accumulate(counts, initial=0), strict=False))
    size, in_order = sum(counts), tuple(sorted(wanted))

    arrays = [operands.allocate(shape, _DOUBLE) for shape in ((), (size,), (size, size), (size,))]
    value, gradient, hessian, row = (view_of(array) for array in arrays)

    def share(vector: View, position: int) -> View:
        if position == place:
            return _part(vector, starts[position], (columns,), (1,))
        return _part(vector, starts[position], (), ())

    with operands.in_stream_order([value, gradient, hessian, row]):
        if place is not None and place in starts:
            block = _part(hessian, starts[place] * (size + 1), (columns, columns), (size, 1))
            plan = operands.plan(_DOUBLE, (place,), hessian_rows=place)
            operands.run(plan, value, (share(gradient, place), block))
        else:
            operands.run(operands.plan(_DOUBLE, ()), value, ())
        for position in wanted:
            if position == place:
                continue
            plan = operands.plan(_DOUBLE, in_order, hessian_rows=position)
            operands.run(plan, share(gradient, position), tuple(share(row, each) for each in in_order))
            for first, stride in ((starts[position] * size, 1), (starts[position], size)):
                operands.copy(row, _part(hessian, first, (size,), (stride,)))
    return arrays[0], arrays[1], arrays[2]
