"""Orders a traced function's nodes, and groups its reductions into as few sweeps of the row as it can.

Reductions of one depth (see `riders`) and one length share a sweep. `row[label]` reads one element and needs
none. A library loss takes its own sweeps, and so does sharing the derivative of `amax` among ties.
"""

from collections.abc import Collection
from typing import NamedTuple

from . import graph, shortcuts
from .elements import is_real
from .graph import Node, Op, Role, node
from .riders import Depths, Summand, with_riders

_MOST_STATE = 64  # The doubles in `tuning::most_row_state_bytes`, which a GPU's threads exchange.
_MOST_REDUCTIONS = 24  # Each adds a derivative to every number, and so slows compilation.


class Stage(NamedTuple):
    """A sweep, unless it has no `parts`, and then the nodes that can be computed from its results."""

    parts: list[Node]
    nodes: list[Node]


def part_of(value: Node) -> Node:
    """The part of a sweep from which one of the `graph.SWEPT` gets its result."""
    if value.op == Op.LOG_SOFTMAX:
        return node(Op.LOGSUMEXP, *value.arguments)
    if value.op in (Op.SHARED_EXTREME, Op.ARG_EXTREME):
        return node(Op.FIRST_EXTREME, *value.arguments, detail=value.detail)
    return value


def _softmaxes_of(part: Node) -> list[Node]:
    """The softmaxes that have to be in the same sweep as `part`."""
    if part.op == Op.SOFTMAX_SUM:
        return [node(Op.LOGSUMEXP, logits) for logits in Summand.of(part).softmaxes()]
    return [node(Op.LOGSUMEXP, part.arguments[0])] if part.op == Op.LOG_P_AT else []


def _state_of(part: Node) -> int:
    """At most how many numbers the part has in a sweep's state: see detail/rows/reductions.hpp."""
    captures: dict[Node, int] = {}  # The numbers in a row that may have derivatives, counting each use.
    for each in graph.in_order(*part.arguments, enters=lambda each: each.role == Role.ROW):
        if each.role == Role.ROW:
            captures[each] = sum(captures[row] for row in each.arguments) + (each.op == Op.LOG_SOFTMAX)
        else:
            captures[each] = is_real(each.element) and each.role != Role.NUMBER
    width = 1 + sum(captures[row] for row in part.arguments)
    sizes = {Op.SUM: width, Op.SOFTMAX_SUM: 2 * width, Op.LOGSUMEXP: 1 + 2 * width, Op.LOG_P_AT: 0}
    return sizes.get(part.op, 2 + width)


def _by_length(stage: Stage, short: Collection[int]) -> list[Stage]:
    """The stage as a sweep for each row of indices, and then one for whole rows, which a GPU gets last."""
    of_short = [part for part in stage.parts if shortcuts.source_of(part.arguments[0]).detail in short]
    gathers = {
        part: graph.indices_in(*(row for row in part.arguments if row.role == Role.ROW)) for part in of_short
    }
    first = next((indices for indices in gathers.values() if indices), set())
    sweeps: dict[frozenset[Node] | None, dict[Node, None]] = {}
    for part in sorted(stage.parts, key=lambda part: part not in gathers):
        key = frozenset(gathers[part] or first) if part in gathers else None
        sweeps.setdefault(key, {}).update(dict.fromkeys((*_softmaxes_of(part), part)))
    return _in_turn([list(parts) for parts in sweeps.values()] or [[]], stage.nodes)


def _in_turn(sweeps: list[list[Node]], nodes: list[Node]) -> list[Stage]:
    return [Stage(parts, []) for parts in sweeps[:-1]] + [Stage(sweeps[-1], nodes)]


def _by_depth(result: Node, short: Collection[int]) -> list[Stage]:
    depths = Depths()
    stages = [Stage([], []) for _ in range(depths[result] + 1)]
    for each in graph.in_order(result):
        parts, nodes = stages[depths[each]]
        nodes.append(each)
        if each.op in graph.SWEPT:
            parts.append(part_of(each))
    return [piece for stage in stages for piece in _by_length(stage, short)]


def _fits(parts: list[Node]) -> bool:
    return sum(map(_state_of, parts)) <= _MOST_STATE


def _split(stage: Stage) -> list[Stage]:
    """The stage, whose parts are independent, in as many sweeps as its state needs."""
    sweeps: list[list[Node]] = [[]]
    for part in stage.parts:
        if sweeps[-1] and not _fits([*sweeps[-1], part]):
            sweeps.append([])
        sweeps[-1].append(part)
    return _in_turn(sweeps, stage.nodes)


def schedule(result: Node, short: Collection[int] = ()) -> list[Stage]:
    """The last node of the last stage is equal to `result`. `short` has the operands with short rows."""
    if not any(each.op in graph.SWEPT for each in graph.in_order(result)):
        return _by_depth(result, short)
    result = shortcuts.shortened(result)
    stages = _by_depth(with_riders(result), short)
    if sum(len(each.parts) for each in stages) <= _MOST_REDUCTIONS and all(
        _fits(each.parts) for each in stages
    ):
        return stages
    return [piece for stage in _by_depth(result, short) for piece in _split(stage)]
