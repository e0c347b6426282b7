"""Builds the graph nodes of roundings and of divisions with a remainder; see `elementwise` for conventions.

They have steps, so their arguments are first rounded as arrays would store them, as for a comparison.
"""

import operator
from typing import Any

from .._compile import graph
from .._compile.elements import BITS, FLOAT32, is_integer, is_real, promoted
from .._compile.graph import Node, Op, Role, known, node
from . import elementwise
from .dialect import Dialect, as_node, as_stored
from .elementwise import Meaning
from .errors import require


def _whole(name: str, value: Node) -> Node:
    return graph.function(name, as_stored(value, value.element)) if is_real(value.element) else value


def _rounding(name: str) -> Meaning:
    return lambda _, input: _whole(name, as_node(input))


def round_to_decimals(_: Dialect, input: Any, decimals: Any = 0) -> Node:
    """Ties go to the even number."""
    value, places = as_node(input), known(decimals)
    require(
        isinstance(places, int) and (is_real(value.element) or places >= 0),
        "`decimals` must be a whole number that is written in the function, and for integers at least 0.",
    )
    if places == 0 or not is_real(value.element):
        return _whole("rint", value)
    wide = graph.convert(as_stored(value, value.element), promoted(value.element, FLOAT32))
    scale = as_stored(graph.constant(10.0 ** abs(places), wide.element), wide.element)
    if places > 0:
        rounded = node(Op.DIVIDE, _whole("rint", node(Op.MULTIPLY, wide, scale)), scale, detail=True)
    else:
        rounded = node(Op.MULTIPLY, _whole("rint", node(Op.DIVIDE, wide, scale)), scale)
    return graph.convert(rounded, value.element)


def frac(d: Dialect, input: Any) -> Node:
    value = d.real(input)
    return node(Op.OFFSET, as_stored(value, value.element), _whole("trunc", value))


def _division(op: Op) -> Meaning:
    def meaning(d: Dialect, input: Any, other: Any) -> Node:
        a, b = d.numeric(input, other)
        if a.role == b.role == Role.NUMBER:
            return node(op, a, b)
        if is_real(a.element):
            # PyTorch divides 16-bit floats by a Python number in float32.
            keeps_divisor = op == Op.FLOOR_DIVIDE and b.role == Role.NUMBER and BITS[b.element] == 16
            of_divisor = FLOAT32 if keeps_divisor and not d.is_numpy else b.element
            return node(op, as_stored(a, a.element), as_stored(b, of_divisor), element=a.element)
        if not d.is_numpy or (b.op == Op.CONSTANT and b.detail != 0):
            return node(op, a, b)
        zero, one = graph.constant(0, b.element), graph.constant(1, b.element)
        by_zero = graph.compare(operator.eq, b, zero)  # In NumPy that gives zero.
        return node(Op.SELECT, by_zero, zero, node(op, a, node(Op.SELECT, by_zero, one, b)))

    return meaning


floor_divide, remainder, fmod = map(_division, graph.DIVISIONS)


def div(d: Dialect, input: Any, other: Any, *, rounding_mode: str | None = None) -> Node:
    require(rounding_mode in (None, "floor", "trunc"), "`rounding_mode` is None, 'floor' or 'trunc'.")
    if rounding_mode is None:
        return elementwise.div(d, input, other)
    if rounding_mode == "floor":
        return floor_divide(d, input, other)
    a, b = d.numeric(input, other)
    if is_integer(a.element):
        return floor_divide(d, elementwise.sub(d, a, fmod(d, a, b)), b)
    return _whole("trunc", node(Op.DIVIDE, as_stored(a, a.element), b))


MEANINGS: dict[str, Meaning] = {
    "floor": _rounding("floor"),
    "ceil": _rounding("ceil"),
    "trunc fix": _rounding("trunc"),
    "round around": round_to_decimals,
    "rint": lambda d, input: _whole("rint", d.real(input)),
    "frac": frac,
    "div divide": div,
    "floor_divide __floordiv__": floor_divide,
    "__rfloordiv__": elementwise.reflected(floor_divide),
    "remainder mod __mod__": remainder,
    "__rmod__": elementwise.reflected(remainder),
    "fmod": fmod,
}
