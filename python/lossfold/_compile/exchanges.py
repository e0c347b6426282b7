"""How often ranks exchange records if a row is split among them: see python/include/split_classes.hpp."""

import functools
import json

from . import graph
from .call import constant_in_graphs
from .definitions import TRACED, definition_of
from .emitter import graph_of
from .graph import Node, Op
from .scheduler import schedule


def _own(value: Node) -> int:
    if value.op == Op.ROW_LOSS:
        return _exchanges(json.dumps(value.detail))
    return 2 if value.op == Op.SHARED_EXTREME else int(value.op in (*graph.SWEPT, Op.AT))


def _longest_chain(result: Node) -> int:
    """Of sweeps and picked elements, of which each depends on the one before."""
    depths: dict[Node, int] = {}
    for each in graph.in_order(result):
        depths[each] = _own(each) + max((depths[part] for part in each.arguments), default=0)
    # Earlier results can decide whether these are taken at all, and so where the records after them lie.
    may_skip = any(
        (each.op == Op.ROW_LOSS and _own(each) > 1)
        or (each.op in (Op.AT, Op.LOG_P_AT) and depths[each.arguments[1]] > 0)
        for each in depths
    )
    return sum(map(_own, depths)) if may_skip else depths[result]


@functools.lru_cache(maxsize=1024)
def _exchanges(description: str) -> int:
    definition = definition_of(description)
    functor = definition.functor
    if functor.has_short_rows():
        raise NotImplementedError(
            f"lossfold: {functor.name} gathers by a row of indices, so it takes no class_group"
        )
    if definition.origin == TRACED:
        return max(_longest_chain(schedule(graph_of(definition.steps, functor.kinds))[-1].nodes[-1]), 1)
    if definition.sweeps == 0:
        raise NotImplementedError(f"lossfold: {functor.name} takes no class_group")
    return definition.sweeps


@constant_in_graphs
def exchanges_of(description: str) -> int:
    return _exchanges(description)
