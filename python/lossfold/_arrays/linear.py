"""The operand `matrix @ coefficients + offset` of a fit."""

from dataclasses import dataclass
from typing import Any, NoReturn

from .._compile.call import Array
from .array_like import as_array
from .labels import Axis, axis_of, check_paired


@dataclass(frozen=True, eq=False)
class Linear:
    matrix: Array
    coefficients: Array
    offset: Array = None
    labelled_axes: tuple[Axis | None, ...] = ()  # Of the product, if the matrix or the offset has labels.

    def __reduce__(self) -> tuple[Any, ...]:
        axes = [axis and axis._asdict() for axis in self.labelled_axes]
        return linear, (self.matrix, self.coefficients, self.offset), {"labelled_axes": axes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        axes = tuple(axis and Axis(**axis) for axis in state.get("labelled_axes", ()))
        vars(self).update(state, labelled_axes=axes)

    def __add__(self, other: object) -> NoReturn:
        raise TypeError(
            "the product is never stored; write linear(matrix, coefficients, offset=...) to add to it"
        )

    __radd__ = __add__


def linear(matrix: Array, coefficients: Array, offset: Array = None) -> Linear:
    """`matrix @ coefficients + offset`, as an operand of `value_and_grad` or `value_grad_and_hessian`.

    The product is never stored. Derivatives are by the coefficients, from the same read of the matrix.

    Args:
        matrix: Of shape (observations, columns).
        coefficients: One for each column.
        offset: A number, or one for each observation, such as the logarithm of an exposure.
    """
    plain = as_array(matrix), as_array(coefficients), as_array(offset)
    if plain[0] is matrix and plain[2] is offset:
        return Linear(*plain)
    rows = axis_of(matrix, 0, "linear's matrix"), axis_of(offset, 0, "linear's offset")
    check_paired(*rows)
    check_paired(axis_of(matrix, 1, "linear's matrix"), axis_of(coefficients, 0, "linear's coefficients"))
    return Linear(*plain, (rows[0] or rows[1],))
