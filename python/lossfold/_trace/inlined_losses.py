"""Replaces the library's simplest row losses by their formulas, so that they share a function's sweeps."""

import math
import operator

from .._compile import graph
from .._compile.call import LABEL
from .._compile.definitions import definition_of
from .._compile.elements import FLOAT64, INT64
from .._compile.graph import Node, Op, Role, node
from .._compile.shortcuts import expectation, is_constant


def _log_p(logits: Node) -> Node:
    return node(Op.LOG_SOFTMAX, logits)


def _log_probability(logits: Node, label: Node) -> Node:
    return node(Op.AT, _log_p(logits), label, element=logits.element)


def _from_zero(value: Node) -> Node:
    """Unlike `-value`, this is never a negative zero."""
    return node(Op.SUBTRACT, graph.constant(0, value.element), value)


def _within_range(loss: Node, most: Node) -> Node:
    """Undoes a rounding that took the loss below 0 or above `most`, and keeps its derivatives."""
    clamped = node(Op.MINIMUM, node(Op.MAXIMUM, loss, graph.constant(0, loss.element)), most)
    return node(Op.WITH_VALUE, loss, clamped)


def _entropy(logits: Node) -> Node:
    real = logits.element
    classes = graph.convert(node(Op.SIZE, logits, element=INT64, role=Role.NUMBER), real)
    uniform = graph.function("log", node(Op.MAXIMUM, classes, graph.constant(1, real)))
    rounded_down = node(
        Op.MULTIPLY, uniform, graph.constant(1 - 2.0 ** (-52 if real == FLOAT64 else -23), real)
    )
    return _within_range(_from_zero(expectation(logits, _log_p(logits))), rounded_down)


def _kl(p: Node, q: Node) -> Node:
    total = expectation(p, node(Op.SUBTRACT, _log_p(p), _log_p(q)))
    return _within_range(total, graph.constant(math.inf, p.element))


def _formula(name: str, first: Node, last: Node) -> Node:
    match name:
        case "log_probability":
            return _log_probability(first, last)
        case "entropy":
            return _entropy(first)
    return _kl(last, first) if name == "forward_kl" else _kl(first, last)


def _tempered(name: str, temperature: Node, *operands: Node) -> Node:
    if is_constant(temperature, 1):
        return _formula(name, operands[0], operands[-1])
    # A temperature that is not positive and finite makes the loss and its derivatives NaN.
    zero, infinity, nan = (graph.constant(number, temperature.element) for number in (0, math.inf, math.nan))
    above, below = (
        graph.compare(operator.gt, temperature, zero),
        graph.compare(operator.lt, temperature, infinity),
    )
    factor = node(Op.SELECT, node(Op.AND, above, below), graph.constant(1, temperature.element), nan)
    scaled = [node(Op.DIVIDE, each, temperature) if each.role == Role.ROW else each for each in operands]
    return node(Op.MULTIPLY, _formula(name, scaled[0], scaled[-1]), factor)


def inlined(result: Node) -> Node:
    def rule(value: Node) -> Node:
        if value.op != Op.ROW_LOSS:
            return value
        definition = definition_of(value.detail)
        name = definition.functor.name
        if name in ("log_probability", "entropy", "forward_kl", "reverse_kl"):
            return _tempered(name, *value.arguments)
        is_plain = definition.variant == {"has_options": False, "has_weights": False, "target": LABEL}
        return (
            _from_zero(_log_probability(*value.arguments)) if name == "cross_entropy" and is_plain else value
        )

    return graph.rewritten(result, rule)
