"""Identities that spare a row loss a sweep, or make two of its reductions one. None loses digits."""

import math
import operator

from . import graph
from .elements import INT64, is_real
from .graph import Node, Op, Role, argument_of, node


def undetached(value: Node) -> Node:
    while value.op == Op.DETACH:
        (value,) = value.arguments
    return value


def is_constant(value: Node, number: float) -> bool:
    return value.op == Op.CONSTANT and value.detail == number


def softmax_logits(value: Node) -> Node | None:
    """`z`, if `value` is `softmax(z)`."""
    logarithm = argument_of(value, "exp")
    return logarithm.arguments[0] if logarithm is not None and logarithm.op == Op.LOG_SOFTMAX else None


def masking_logits(value: Node) -> Node | None:
    """`z`, if `value` is `where(log_softmax(z) == -inf, 0, ...)`, which the tracer puts around a product."""
    if value.op != Op.SELECT or not is_constant(value.arguments[1], 0):
        return None
    test = value.arguments[0]
    if test.op != Op.COMPARE or test.detail is not operator.eq:
        return None
    logarithm, bound = test.arguments
    return (
        logarithm.arguments[0] if logarithm.op == Op.LOG_SOFTMAX and is_constant(bound, -math.inf) else None
    )


def source_of(row: Node) -> Node:
    """An operand that `row` is computed from, which has its length and waits for no sweep."""
    while row.arguments:
        rows = [each for each in row.arguments if each.role == Role.ROW]
        row = rows[-1 if row.op == Op.GATHER else 0]
    return row


def _with_plain_constants(result: Node) -> Node:
    """Spells in one way what has no derivatives. A kernel differentiates only its first result."""
    first = result.arguments[0] if result.op == Op.RESULTS else result
    differentiated = set(
        graph.in_order(first, enters=lambda each: is_real(each.element) and each.op != Op.DETACH)
    )
    replaced: dict[Node, Node] = {}
    varying: set[Node] = set()
    for each in graph.in_order(result):
        value = each.with_arguments([replaced[argument] for argument in each.arguments])
        if each.op == Op.ARRAY and each in differentiated:
            varying.add(each)
        elif each.op == Op.ARRAY and is_real(each.element):
            value = node(Op.DETACH, each)
        elif each.op == Op.DETACH and each.arguments[0] not in varying:
            (value,) = value.arguments
        elif each.op == Op.DETACH and each.role == Role.ROW and each not in differentiated:
            (value,) = value.arguments  # Whatever reads it is detached too.
            varying.add(each)
        elif each.op != Op.DETACH and not varying.isdisjoint(each.arguments):
            varying.add(each)
        if each.op == Op.SHARED_EXTREME and each not in differentiated:
            value = node(Op.FIRST_EXTREME, *value.arguments, detail=each.detail)
        replaced[each] = value
    return replaced[result]


def _is_greatest(value: Node, row: Node) -> bool:
    extreme = undetached(value)
    is_extreme = extreme.op in (Op.FIRST_EXTREME, Op.SHARED_EXTREME) and extreme.detail == "max"
    return is_extreme and undetached(extreme.arguments[0]) is undetached(row)


def _unshifted(logits: Node) -> Node:
    """`z`, for `z - max(z)` and `log_softmax(z)`, which have the same softmax."""
    parts = logits.arguments
    is_shifted = logits.op == Op.LOG_SOFTMAX or (
        logits.op == Op.SUBTRACT and _is_greatest(parts[1], parts[0])
    )
    return _unshifted(parts[0]) if is_shifted else logits


def _expectation(value: Node) -> tuple[Node, Node] | None:
    """`z` and `x`, if `value` is `sum(softmax(z) * x)`."""
    if value.op != Op.SUM:
        return None
    (product,) = value.arguments
    mask = masking_logits(product)
    product = product if mask is None else product.arguments[2]
    if product.op == Op.MULTIPLY:
        for weight, other in (product.arguments, product.arguments[::-1]):
            if (logits := softmax_logits(weight)) is not None and mask in (None, logits):
                return logits, other
    return None


def expectation(logits: Node, row: Node) -> Node:
    """`sum(softmax(logits) * row)`, to which masked classes add nothing."""
    logarithm = node(Op.LOG_SOFTMAX, logits)
    is_masked = graph.compare(operator.eq, logarithm, graph.constant(-math.inf, row.element))
    product = node(Op.MULTIPLY, graph.function("exp", logarithm), row)
    return node(Op.SUM, node(Op.SELECT, is_masked, graph.constant(0, row.element), product))


def _difference(a: Node, b: Node) -> Node | None:
    """`a - b` as one sum, if it is a negative entropy or a KL divergence."""
    if (first := _expectation(a)) is None:
        return None
    logits, row = first
    if b.op == Op.LOGSUMEXP and b.arguments[0] is row and _unshifted(row) is logits:
        return expectation(logits, node(Op.LOG_SOFTMAX, logits))
    second = _expectation(b)
    if second is not None and second[0] is logits and row.op == second[1].op == Op.LOG_SOFTMAX:
        return expectation(logits, node(Op.SUBTRACT, row, second[1]))
    return None


def _restored_logsumexp(shift: Node, total: Node) -> Node | None:
    """`logsumexp(z)`, for `max(z) + logsumexp(z - max(z))`."""
    if total.op != Op.LOGSUMEXP or total.arguments[0].op != Op.SUBTRACT:
        return None
    row, subtracted = total.arguments[0].arguments
    return node(Op.LOGSUMEXP, row) if subtracted is shift and _is_greatest(shift, row) else None


def _of_likeliest_class(extreme: Node) -> Node | None:
    """A softmax is greatest where its logits are."""
    (row,) = extreme.arguments
    inner = undetached(row)
    logits = inner.arguments[0] if inner.op == Op.LOG_SOFTMAX else softmax_logits(inner)
    if logits is None or extreme.detail != "max":
        return None
    index = node(Op.ARG_EXTREME, logits, element=INT64, detail="max")
    if extreme.op == Op.FIRST_EXTREME:
        return node(Op.AT, row, index, element=row.element)
    # One NaN among the logits makes the whole softmax NaN.
    is_nan = graph.is_nan(node(Op.FIRST_EXTREME, logits, detail="max"))
    return node(Op.SELECT, is_nan, graph.constant(0), index)


def _shorter(value: Node) -> Node:
    parts = value.arguments
    match value.op:
        case Op.SIZE | Op.INDEX | Op.BROADCAST if parts[-1].role == Role.ROW:
            return value.with_arguments((*parts[:-1], source_of(parts[-1])))
        case Op.ADD | Op.MULTIPLY if parts[0].role < parts[1].role == Role.ROW:
            return value.with_arguments(parts[::-1])
        case Op.LOG_SOFTMAX:
            return value.with_arguments([_unshifted(*parts)])
        case Op.ADD:
            return _restored_logsumexp(*parts) or _restored_logsumexp(*parts[::-1]) or value
        case Op.SUBTRACT:
            mirrored = _difference(*parts[::-1]) if parts[0].op == Op.LOGSUMEXP else None
            if mirrored is not None:
                return node(Op.SUBTRACT, graph.constant(0, value.element), mirrored)
            return _difference(*parts) or value
        case Op.FIRST_EXTREME | Op.ARG_EXTREME:
            return _of_likeliest_class(value) or value
    return value


def shortened(result: Node) -> Node:
    return graph.rewritten(_with_plain_constants(result), _shorter)
