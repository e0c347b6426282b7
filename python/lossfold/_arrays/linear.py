"""The operand `matrix @ coefficients + offset` of a fit."""

from dataclasses import dataclass

from .._compile.call import Array
from .array_like import as_array


@dataclass(frozen=True, eq=False)
class Linear:
    matrix: Array
    coefficients: Array
    offset: Array = None


def linear(matrix: Array, coefficients: Array, offset: Array = None) -> Linear:
    """`matrix @ coefficients + offset`, as an operand of `value_and_grad` or `value_grad_and_hessian`.

    Its derivatives are by the coefficients, and come from the same read of the matrix.

    Args:
        offset: A number, or one for each row, such as the logarithm of an exposure.
    """
    return Linear(as_array(matrix), as_array(coefficients), as_array(offset))
