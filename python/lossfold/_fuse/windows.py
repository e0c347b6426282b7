"""Runs a region over the whole of an axis of which the user took most, and masks the rest.

Autograd would copy the gradient of `logits[:, :-1]` into a tensor of zeros, which takes longer than the loss.
With the last position masked instead, the kernel writes the whole gradient, and only the labels are padded.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import sympy

from .axes import Axis, Index, Window, axes_in
from .code import Code, Extent, Value
from .lowering import Operand


class Widening(NamedTuple):
    window: Window
    axis: Axis  # The window's.
    whole: Axis

    @property
    def margins(self) -> tuple[Extent, Extent]:
        return self.window.start, sympy.expand(self.whole.extent - self.axis.extent - self.window.start)

    def applies_to(self, index: Index) -> bool:
        return self.window in windows_in(index)

    def widened(self, index: Index) -> Index:
        return tuple(
            tuple(self.whole if factor == self.window else factor for factor in each) for each in index
        )


def windows_in(index: Index) -> list[Window]:
    return [factor for each in index for factor in each if isinstance(factor, Window)]


def widening_for(
    code: Code, operands: Sequence[Operand], axes: Sequence[Axis], is_large: Callable[[Value], bool]
) -> Widening | None:
    """None unless every large operand has the same window, along one of the `axes`."""
    large = [operand for operand in operands if is_large(operand.value)]
    if any(operand.is_product for operand in operands):
        return None  # It takes a slice of the hidden state, which is small.
    for window in [
        each for operand in large if operand.is_differentiated for each in windows_in(operand.index)
    ]:
        axis = window.inner[0] if len(window.inner) == 1 else None
        if not isinstance(axis, Axis) or axis not in axes or window.step != 1:
            continue
        is_shared = all(
            window in windows_in(each.index) or axis not in axes_in(*each.index) for each in large
        )
        if is_shared and 2 * code.example(axis.extent) > code.example(window.extent):
            return Widening(window, axis, Axis(window.extent))
    return None
