"""`linear`, and the operand `matrix @ coefficients + offset` of a fit."""

from dataclasses import dataclass
from typing import Any, NoReturn

from .._compile.call import Array
from .array_like import as_array
from .head import head, is_tensor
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


def _is_meant_as_weight(given: Any) -> bool:
    """A module, or another library's matrix, then gets the error of a weight that is no tensor."""
    shape = getattr(given, "shape", ())
    if is_tensor(given):
        return len(shape) > 1
    return hasattr(given, "named_parameters") or (len(shape) > 1 and min(shape) > 1)


def linear(
    matrix: Array,
    coefficients: Array,
    offset: Array = None,
    *,
    bias: Array = None,
    chunk_size: int | None = None,
) -> Any:
    """A product that is never stored, as an operand of a loss.

    `linear(hidden, weight, bias)`, for tensors with a matrix as the weight, stands for `F.linear`'s result in
    any loss. Its logits are float32, or float64 for float64 tensors, and exist a chunk of rows at a time.

    `linear(matrix, coefficients, offset)`, with a vector, is `matrix @ coefficients + offset` for
    `value_and_grad` or `value_grad_and_hessian`. Derivatives are by the coefficients, from the same read of
    the matrix.

    Args:
        matrix: Of shape (observations, columns), or a hidden state of shape (..., features).
        coefficients: One for each column, or a weight of shape (classes, features).
        offset: A number or one for each observation, such as the logarithm of an exposure, or else a bias.
        bias: Another name for `offset`. With a weight, it has shape (classes,).
        chunk_size: With a weight, the most rows that are in memory at once. Fewer need more time.
    """
    if bias is not None and offset is not None:
        raise TypeError("linear takes a bias or an offset, not both")
    offset = bias if offset is None else offset
    if chunk_size is not None or _is_meant_as_weight(coefficients):
        return head(matrix, coefficients, offset, chunk_size)
    plain = as_array(matrix), as_array(coefficients), as_array(offset)
    if plain[0] is matrix and plain[2] is offset:
        return Linear(*plain)
    rows = axis_of(matrix, 0, "linear's matrix"), axis_of(offset, 0, "linear's offset")
    check_paired(*rows)
    check_paired(axis_of(matrix, 1, "linear's matrix"), axis_of(coefficients, 0, "linear's coefficients"))
    return Linear(*plain, (rows[0] or rows[1],))
