"""Finds which operands are short rows: a gather's indices, and whatever is combined with a gathered row."""

from collections.abc import Hashable

from .._compile import elements, graph
from .._compile.call import INDICES, INDICES_OPTION, ROW, ROW_OPTION, SHORT_OPTION, SHORT_ROW
from .._compile.graph import Node, Op, Role, node
from .errors import require

_WHOLE, _SHORT = "whole", "short"
_AS_SHORT = {ROW: SHORT_ROW, ROW_OPTION: SHORT_OPTION}
_AS_INDICES = {ROW: INDICES, ROW_OPTION: INDICES_OPTION}


def as_indices(index: Node) -> Node:
    """The `Op.INDICES` for a row of integers, which must be an array as it was passed, or widened."""
    require(
        elements.is_integer(index.element),
        f"this indexes a row, so it must hold integers, not {index.element}. Convert it before the call.",
    )
    while index.op in (Op.DETACH, Op.CONVERT) and elements.is_integer(index.arguments[0].element):
        if elements.promoted(index.arguments[0].element, index.element) != index.element:
            break
        (index,) = index.arguments
    require(
        index.op == Op.ARRAY,
        "a row of indices must be an operand, and not computed in the loss. Compute it before the call.",
    )
    return node(Op.INDICES, element=index.element, role=Role.ROW, detail=index.detail)


class _Lengths:
    """Sets of things that have one length: nodes, operands' positions, `_WHOLE` and `_SHORT`."""

    def __init__(self) -> None:
        self._leaders: dict[Hashable, Hashable] = {}

    def of(self, member: Hashable) -> Hashable:
        while member in self._leaders:
            member = self._leaders[member]
        return member

    def join(self, *members: Hashable) -> None:
        for member in members[1:]:
            if (own := self.of(member)) != (first := self.of(members[0])):
                self._leaders[own] = first


def marked(result: Node, operands: dict[int, str]) -> dict[int, str]:
    """The kinds of `operands`, by their positions among the inputs, with the short rows marked as such."""
    nodes = graph.in_order(result)
    indices = {each.detail for each in nodes if each.op == Op.INDICES}
    if not indices:
        return operands
    lengths = _Lengths()
    lengths.join(_SHORT, *indices)
    for each in nodes:
        rows = [argument for argument in each.arguments if argument.role == Role.ROW]
        require(
            len(graph.indices_in(*rows)) <= 1,
            "rows that are gathered by different indices cannot be combined. Reduce each by itself.",
        )
        if rows and rows[-1].op == Op.INDICES:  # A gather, or a library loss that gathers its first row.
            lengths.join(_WHOLE, rows.pop(0))
        own = [each.detail] if each.op in (Op.ARRAY, Op.INDICES) else []
        lengths.join(*rows, *([each, *own] if each.role == Role.ROW else []))
    require(
        lengths.of(_WHOLE) != lengths.of(_SHORT),
        "a gathered row has the length of its indices, so neither it nor an operand that is combined with it "
        "can meet a whole row, or be gathered. Name an operand with one number a row in `per_row`.",
    )
    kinds = {
        position: (_AS_INDICES if position in indices else _AS_SHORT)[kind]
        if lengths.of(position) == lengths.of(_SHORT)
        else kind
        for position, kind in operands.items()
    }
    require(
        ROW in kinds.values(), "a loss that gathers needs a whole row among its operands, not as a keyword."
    )
    return kinds
