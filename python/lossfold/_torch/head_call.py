"""A call with heads whose rows lie along one axis, as plain data and as an operator's arguments."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._compile import results
from .._compile.call import NONE, Recipe, main_reduction
from .._compile.describe import reductions_for
from . import means, ops
from .launch import Arrays

# The arguments that `HeadCall.packed` returns.
HEAD_CALL = (
    "int[] positions, str[] products, int chunk, str? class_group, str[] reductions, str[] elements, "
    + ops.CALL
)


class HeadCall(NamedTuple):
    """An array has two axes, or one if a row loss gets one number of it for each row. Its first axis has all
    the rows, or else extent 1.
    """

    recipe: Recipe  # It has no mean. Only an elementwise loss has `dims`: one axis, which it keeps.
    # The loss's, with a hidden state at each head's position. Then each head's weight, and its bias or 0.0.
    arrays: Arrays
    positions: tuple[int, ...]
    products: tuple[str, ...]  # For each head, the type to which the hidden state and the weight are rounded.
    elements: tuple[str, ...]  # The type of each result. A sum's is float32 or float64.
    chunk: int = 0
    class_group: str | None = None  # Its name.

    def packed(self) -> tuple[Any, ...]:
        own = list(self.positions), list(self.products), self.chunk, self.class_group
        call = ops.packed(self.recipe, self.arrays, torch.float32)
        return *own, list(self.recipe.reductions), list(self.elements), *call

    def loss_arity(self) -> int:
        """The number of the loss's own arrays."""
        return len(self.arrays) - 2 * len(self.positions)

    def rows(self) -> int:
        count: int = self.arrays[self.positions[0]].shape[0]
        return count

    def layer(self, head: int) -> tuple[int, int, int]:
        """The positions of that head's hidden state, weight and bias."""
        weight = self.loss_arity() + 2 * head
        return self.positions[head], weight, weight + 1

    def operand_of(self, position: int) -> int:
        """The loss's operand that the array belongs to."""
        arity = self.loss_arity()
        return position if position < arity else self.positions[(position - arity) // 2]

    def has_rows(self, position: int) -> bool:
        return position < self.loss_arity() and bool(self.arrays[position].shape[0] == self.rows())

    def reductions(self) -> tuple[str, ...]:
        return self.recipe.reductions or (self.recipe.reduction,)

    def variables_of(self, result: int, wanted: tuple[int, ...]) -> tuple[int, ...]:
        """Those of the `wanted` arrays by which that result has a gradient."""
        if not self.recipe.reductions:
            return wanted
        operands = results.variables_of(self.recipe, result, [self.operand_of(each) for each in wanted])
        is_real = getattr(torch, self.elements[result]).is_floating_point
        return tuple(each for each in wanted if is_real and self.operand_of(each) in operands)

    def new_results(self) -> list[Tensor]:
        operands = list(self.arrays[: self.loss_arity()])
        for head in range(len(self.positions)):
            hidden, weight, _ = self.layer(head)
            operands[hidden] = (
                operands[hidden].new_empty(()).expand(self.rows(), self.arrays[weight].shape[0])
            )
        whole, dims = ops.element_shape(self.recipe, tuple(operands)), self.recipe.dims
        reduced = [1 if axis in dims else extent for axis, extent in enumerate(whole)] if dims else []
        return [
            operands[self.positions[0]].new_empty(
                whole if reduction == NONE else reduced, dtype=getattr(torch, element)
            )
            for reduction, element in zip(self.reductions(), self.elements, strict=True)
        ]

    def new_gradient(self, position: int) -> Tensor:
        """It is wide unless it grows with the rows, and rounding it now loses no range and no later sum."""
        array: Tensor = self.arrays[position]
        is_narrow = array.dtype == torch.bfloat16 and self.has_rows(position) and self.class_group is None
        return array.new_empty(array.shape, dtype=array.dtype if is_narrow else means.widened(array.dtype))


def unpacked(
    positions: list[int],
    products: list[str],
    chunk: int,
    class_group: str | None,
    reductions: list[str],
    elements: list[str],
    *call: Any,
) -> HeadCall:
    """The inverse of `HeadCall.packed`."""
    recipe, arrays, _ = ops.unpacked(*call)
    if recipe.functor.results:
        each = reductions_for(recipe.functor.name, len(recipe.functor.results), list(reductions))
        recipe = recipe.replace(reduction=main_reduction(each), reductions=each)
    return HeadCall(recipe, arrays, tuple(positions), tuple(products), tuple(elements), chunk, class_group)
