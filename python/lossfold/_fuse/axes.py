"""The axes that a region loops over, and where each of its tensors lies among them.

An `Index` says, for each axis of a tensor, which of the region's axes it is made of. It is carried from a
region's results back through every view to its operands, which are then only split, sliced and permuted. So
`logits[:, :-1].reshape(-1, classes)` copies nothing: the labels take the shape of the logits.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import sympy

from .code import Extent, Operation, expression_of, product
from .operators import PERMUTATIONS, RESHAPES


class Misfit(Exception):
    """A tensor's axes cannot be made of the region's."""


class Refined(Exception):
    """An axis was split in two, so every index must be found again."""


@dataclass(frozen=True, eq=False)
class Axis:
    extent: Extent


@dataclass(frozen=True)
class Window:
    """Part of an axis: from `start` on, every `step`th position, as many as the `inner` factors span."""

    extent: Extent
    start: Extent
    step: Extent
    inner: "Factors"


Factors: TypeAlias = tuple[Axis | Window, ...]  # The outermost first. An axis of extent 1 has none.
Index: TypeAlias = tuple[Factors, ...]


def axes_in(*index: Factors) -> list[Axis]:
    factors = [factor for each in index for factor in each]
    return [axis for each in factors for axis in ([each] if isinstance(each, Axis) else axes_in(each.inner))]


def _quotient(whole: Extent, part: Extent) -> Extent | None:
    """None unless the part divides the whole for every value of their symbols."""
    quotient = sympy.expand(sympy.cancel(whole / part))
    return quotient if quotient.is_integer else None


class Space:
    """The axes of a region. `row` has those along which it reduces, if it is a row loss."""

    def __init__(self, shape: Sequence[Extent], row_dims: Sequence[int]) -> None:
        own = {dim: Axis(extent) for dim, extent in enumerate(shape) if extent != 1}
        self.axes = list(own.values())
        self.row = [axis for dim, axis in own.items() if dim in row_dims]
        self.short: list[Axis] = []  # The axis of a gather's indices, if it takes several from each row.

    @property
    def others(self) -> list[Axis]:
        return [axis for axis in self.axes if axis not in self.row]

    def _split(self, axis: Axis, outer: Extent, inner: Extent) -> None:
        if axis not in self.axes:
            raise Misfit
        parts = [Axis(outer), Axis(inner)]
        for axes in (self.axes, self.row):
            if axis in axes:
                axes[axes.index(axis) : axes.index(axis) + 1] = parts
        raise Refined

    def reshaped(self, index: Sequence[Sequence[Axis | Window]], shape: Sequence[Extent]) -> Index:
        """The index of the same elements, in the same order, in a tensor of that shape."""
        pending = [factor for each in index for factor in each]
        if product(factor.extent for factor in pending) != product(shape):
            raise Misfit
        found = []
        for extent in shape:
            left, taken = extent, []
            while left != 1:
                factor = pending.pop(0)
                if (rest := _quotient(left, factor.extent)) is None:
                    if isinstance(factor, Window) or (inner := _quotient(factor.extent, left)) is None:
                        raise Misfit
                    self._split(factor, left, inner)
                left = rest
                taken.append(factor)
            found.append(tuple(taken))
        return tuple(found)

    def through(self, view: Operation, index: Index) -> Index:
        """The index of a view's input, given that of its result."""
        shape, named = view.inputs[0].shape, view.named
        if view.name in RESHAPES:
            return self.reshaped(index, shape)
        if view.name == "expand":
            return broadcast(index, shape)
        if len(shape) == 0:
            return index
        if view.name in PERMUTATIONS:
            order = [dim % len(shape) for dim in named.get("dims", range(len(shape)))]
            if view.name != "permute":
                a, b = named.get("dim0", 0), named.get("dim1", -1)
                order[a], order[b] = order[b], order[a]
            return tuple(index[order.index(dim)] for dim in range(len(shape)))
        dim = named["dim"] % len(shape)
        if view.name == "select":
            index = (*index[:dim], (), *index[dim:])
        if product(factor.extent for factor in index[dim]) == shape[dim]:
            return index
        start = expression_of(named["index"] if view.name == "select" else named["start"] or 0)
        if start.is_negative:
            start += shape[dim]
        elif start.could_extract_minus_sign() or (start.is_negative is None and start.is_Add):
            raise Misfit  # It may count from either end.
        window = Window(shape[dim], start, expression_of(named.get("step", 1)), index[dim])
        return (*index[:dim], (window,), *index[dim + 1 :])


def broadcast(index: Index, shape: Sequence[Extent]) -> Index:
    """The index of an operand of that shape, given the index of an elementwise operation's result."""
    own = index[len(index) - len(shape) :]
    return tuple(() if extent == 1 else factors for factors, extent in zip(own, shape, strict=True))


def laid_out(
    tensor: Any, index: Index, groups: Sequence[Sequence[Axis]], size: Callable[[Extent], Any]
) -> Any:
    """The tensor with one axis for each group, of extent 1 if the tensor is the same along the group.

    This is a view, unless a group of several axes is scattered in memory. `size` evaluates an extent.
    """
    while True:
        factors = [factor for each in index for factor in each]
        if len(factors) != len(index) or not all(index):
            tensor = tensor.view([size(factor.extent) for factor in factors])
        if all(isinstance(factor, Axis) for factor in factors):
            break
        tensor = tensor[tuple(_cut(factor, size) for factor in factors)]
        index = tuple((factor,) if isinstance(factor, Axis) else factor.inner for factor in factors)
    order = [factors.index(axis) for group in groups for axis in group if axis in factors]
    if order != sorted(order):
        tensor = tensor.permute(order)
    spanned = [group if any(axis in factors for axis in group) else [] for group in groups]
    axes = [axis for group in spanned for axis in group]
    if len(axes) > len(factors):
        tensor = tensor.view([size(axis.extent) if axis in factors else 1 for axis in axes])
        tensor = tensor.expand([size(axis.extent) for axis in axes])
    if all(len(group) == 1 for group in spanned):
        return tensor
    return tensor.reshape([size(product(axis.extent for axis in group)) for group in spanned])


def _cut(factor: Axis | Window, size: Callable[[Extent], Any]) -> slice:
    if isinstance(factor, Axis):
        return slice(None)
    last = factor.start + (product(each.extent for each in factor.inner) - 1) * factor.step
    return slice(size(factor.start), size(sympy.expand(last + 1)), size(factor.step))
