"""Rewrites floating-point arithmetic: into one precision, and into forms that do not overflow or cancel."""

import math
import operator
from collections.abc import Callable

from .._compile import graph
from .._compile.elements import FLOAT64, is_integer, is_real
from .._compile.graph import Node, Op, Role, Slot, argument_of, function, known, node


def small_powers(result: Node) -> Node:
    """Turns squares and cubes into products."""

    def rule(value: Node) -> Node:
        if value.op != Op.POWER or value.on_host or value.arguments[1].op != Op.CONSTANT:
            return value
        base, exponent = value.arguments
        square = node(Op.MULTIPLY, base, base)
        return {2: square, 3: node(Op.MULTIPLY, square, base)}.get(exponent.detail, value)

    return graph.rewritten(result, rule)


def shared_rows(result: Node) -> Node:
    """Makes one node of a row that is spelt twice, such as `z / self.tau`, whose number is read twice."""
    forms: dict[Node, Node] = {}  # Each node, with equal numbers made one.
    rows: dict[Node, Node] = {}  # The first row of each form.

    def rule(value: Node) -> Node:
        if value.op == Op.NUMBER:
            slot = Slot(value.detail.first_equal, None, value.detail.first_equal)
            forms[value] = node(Op.NUMBER, element=value.element, role=value.role, detail=slot)
        else:
            forms[value] = value.with_arguments([forms[argument] for argument in value.arguments])
        return rows.setdefault(forms[value], value) if value.role == Role.ROW else value

    return graph.rewritten(result, rule)


def needs_double(result: Node) -> bool:
    """Whether the formula computes with an array of doubles, and does not merely narrow one."""
    readers = [
        each for each in graph.in_order(result) if not (each.op == Op.CONVERT and is_real(each.element))
    ]
    read = (result, *(argument for each in readers for argument in each.arguments))
    return any(each.element == FLOAT64 and each.role > Role.NUMBER for each in read)


def in_one_precision(result: Node, working: str) -> Node:
    """Gives every real node the type `working`. Other types remain only as explicit roundings."""

    def rule(value: Node) -> Node:
        if not is_real(value.element):
            return value
        is_needless = (value.op == Op.CONVERT and is_real(value.arguments[0].element)) or (
            value.op == Op.ROUND and value.detail in (working, FLOAT64)
        )
        if is_needless:
            return value.arguments[0]
        return node(value.op, *value.arguments, element=working, role=value.role, detail=value.detail)

    return graph.rewritten(result, rule)


def exact_quotients(result: Node) -> Node:
    """Marks the divisions of rows that feed a comparison or a rounding to an integer as correctly rounded.

    Others multiply by a reciprocal, whose last bit could change such an outcome.
    """
    deciding = [
        each
        for each in graph.in_order(result)
        if each.op in (Op.COMPARE, *graph.DIVISIONS)
        or (each.op == Op.CONVERT and is_integer(each.element))
        or (each.op == Op.FUNCTION and each.detail in graph.ROUNDINGS)
    ]
    exact = set(graph.in_order(*deciding, enters=lambda each: each.role == Role.ROW))
    replaced: dict[Node, Node] = {}
    for each in graph.in_order(result):
        arguments = [replaced[argument] for argument in each.arguments]
        is_marked = each.op == Op.DIVIDE and each.role == Role.ROW and each in exact
        replaced[each] = (
            node(Op.DIVIDE, *arguments, detail=True) if is_marked else each.with_arguments(arguments)
        )
    return replaced[result]


def _added_to_one(value: Node) -> Node | None:
    """`x`, if `value` is `1 + x` or `x + 1`."""
    if value.op == Op.ADD:
        for one, other in (value.arguments, value.arguments[::-1]):
            if known(one) == 1:
                return other
    return None


def _negated(value: Node) -> Node:
    return value.arguments[0] if value.op == Op.NEGATE else node(Op.NEGATE, value)


def _log_sigmoid(logit: Node) -> Node:
    return _negated(function("softplus", _negated(logit)))


def _logarithm(value: Node) -> Node | None:
    """`log(value)` in a form that cannot overflow, if `value` is built of exponentials; else None."""
    parts = value.arguments
    if (exponent := argument_of(value, "exp")) is not None:
        return exponent
    if (logit := argument_of(value, "sigmoid")) is not None:
        return _log_sigmoid(logit)
    if value.op == Op.CONVERT and parts[0].op == Op.SIZE:
        return function("log", value)
    if (other := _added_to_one(value)) is not None:
        return None if (exponent := argument_of(other, "exp")) is None else function("softplus", exponent)
    if value.op not in (Op.AT, Op.GATHER, Op.SUM, Op.DETACH, Op.ADD, Op.MULTIPLY, Op.DIVIDE):
        return None
    if (first := _logarithm(parts[0])) is None:
        return None
    if value.op in (Op.AT, Op.GATHER, Op.DETACH):
        return value.with_arguments((first, *parts[1:]))
    if value.op == Op.SUM:
        return node(Op.LOGSUMEXP, first)
    if (second := _logarithm(parts[1])) is None:
        return None
    if value.op == Op.ADD:
        return function("logaddexp", first, second)
    return _stable(node(Op.ADD if value.op == Op.MULTIPLY else Op.SUBTRACT, first, second))


def _stable_logarithm(value: Node) -> Node:
    argument = value.arguments[0]
    if value.detail == "log1p":
        if argument.op == Op.NEGATE and (logit := argument_of(argument.arguments[0], "sigmoid")) is not None:
            return _log_sigmoid(_negated(logit))
        return value if (exponent := argument_of(argument, "exp")) is None else function("softplus", exponent)
    if (found := _logarithm(argument)) is not None:
        return found
    return value if (small := _added_to_one(argument)) is None else function("log1p", small)


def _stable_difference(a: Node, b: Node) -> Node | None:
    """A form of `a - b` that does not cancel, if one is known."""
    if known(a) == 1 and (logit := argument_of(b, "sigmoid")) is not None:
        return function("sigmoid", _negated(logit))
    if known(b) == 1 and (exponent := argument_of(a, "exp")) is not None:
        return function("expm1", exponent)
    if b.op == Op.LOGSUMEXP and a is b.arguments[0]:
        return node(Op.LOG_SOFTMAX, a)
    if b.op == Op.LOGSUMEXP and a.op in (Op.AT, Op.GATHER) and a.arguments[0] is b.arguments[0]:
        return a.with_arguments((node(Op.LOG_SOFTMAX, a.arguments[0]), a.arguments[1]))
    return None


def _stable_quotient(a: Node, b: Node) -> Node | None:
    """`a / b` as a softmax or a sigmoid, if it is one."""
    exponent = argument_of(a, "exp")
    if exponent is not None and b.op == Op.SUM and b.arguments[0] is a:
        return function("exp", node(Op.LOG_SOFTMAX, exponent))
    odds = _added_to_one(b)
    if odds is not None and (logit := argument_of(odds, "exp")) is not None and (a is odds or known(a) == 1):
        return function("sigmoid", logit if a is odds else _negated(logit))
    return None


def _stable(value: Node) -> Node:
    parts = value.arguments
    if value.on_host:
        return value
    if value.op == Op.SUBTRACT:
        if (mirrored := _stable_difference(*parts[::-1])) is not None:
            return _negated(mirrored)
        return _stable_difference(*parts) or value
    if value.op == Op.DIVIDE:
        return _stable_quotient(*parts) or value
    name = value.detail if value.op == Op.FUNCTION else None
    if name in ("log", "log1p"):
        return _stable_logarithm(value)
    if name == "xlogy" and (logarithm := _logarithm(parts[1])) is not None:
        is_zero = graph.compare(operator.eq, parts[0], graph.constant(0, value.element))
        return node(Op.MULTIPLY, parts[0], node(Op.SELECT, is_zero, _bounded(logarithm), logarithm))
    if name == "sqrt" and argument_of(parts[0], "sigmoid") is not None:
        return _stable(node(Op.POWER, parts[0], graph.constant(0.5, value.element)))
    if value.op == Op.POWER and (logit := argument_of(parts[0], "sigmoid")) is not None:
        return function("exp", node(Op.MULTIPLY, parts[1], _bounded(_log_sigmoid(logit))))
    if value.op == Op.POWER and parts[1].op == Op.CONSTANT and parts[1].detail == 0.5:
        return function("sqrt", parts[0])
    if value.op == Op.SELECT and all(argument_of(part, "sigmoid") for part in parts[1:]):
        return function("sigmoid", node(Op.SELECT, parts[0], *(part.arguments[0] for part in parts[1:])))
    return value


def _bounded(logarithm: Node) -> Node:
    return node(Op.MAXIMUM, logarithm, graph.constant(graph.LEAST_LOGARITHM, logarithm.element))


def _through_detach(rule: Callable[[Node], Node]) -> Callable[[Node], Node]:
    """Hoists DETACH above an operation on constants, so that `rule` matches under `no_grad`."""

    def applied(value: Node) -> Node:
        parts = value.arguments
        if value.op == Op.DETACH:
            return parts[0] if parts[0].op == Op.DETACH or parts[0].on_host else value
        if not is_real(value.element) or value.op == Op.RESULTS:
            return value
        is_constant = [part.op == Op.DETACH or part.on_host or not is_real(part.element) for part in parts]
        if not (all(is_constant) and any(part.op == Op.DETACH for part in parts)):
            return rule(value)
        inner = [part.arguments[0] if part.op == Op.DETACH else part for part in parts]
        return node(Op.DETACH, rule(value.with_arguments(inner)))

    return applied


def stable_forms(result: Node) -> Node:
    """Replaces textbook formulas, such as `log(sum(exp(x)))` and `1 - sigmoid(x)`, by stable ones."""
    return graph.rewritten(result, _through_detach(_stable))


def _is_log_probability(row: Node) -> bool:
    return (row.arguments[0] if row.op == Op.GATHER else row).op == Op.LOG_SOFTMAX


def without_masked_classes(result: Node) -> Node:
    """Makes `softmax(x) * term` zero for a masked class, whose logit is -inf, whatever `term` holds."""
    weights: dict[Node, Node] = {}  # Maps each multiple of a softmax to that softmax's logarithm.

    def rule(value: Node) -> Node:
        parts = value.arguments
        exponent = argument_of(value, "exp")
        if exponent is not None and _is_log_probability(exponent):
            weights[value] = exponent
        elif value.op == Op.GATHER and parts[0] in weights:
            weights[value] = value.with_arguments((weights[parts[0]], parts[1]))
        elif value.op in (Op.NEGATE, Op.DETACH, Op.ROUND, Op.DIVIDE) and parts[0] in weights:
            weights[value] = weights[parts[0]]
        elif value.op == Op.MULTIPLY and (parts[0] in weights or parts[1] in weights):
            weight, term = parts if parts[0] in weights else parts[::-1]
            logarithm = weights[weight]
            if term.role == Role.ROW:
                is_masked = graph.compare(operator.eq, logarithm, graph.constant(-math.inf, value.element))
                value = node(Op.SELECT, is_masked, graph.constant(0, value.element), value)
            weights[value] = logarithm
        return value

    return graph.rewritten(result, rule)
