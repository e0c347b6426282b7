"""Rewrites integer arithmetic: into reals where the answer is the same, or into supported operations."""

import math
import operator

from .._compile import elements, graph
from .._compile.elements import BOOL, FLOAT32, FLOAT64, INT64, is_integer, is_real
from .._compile.graph import Node, Op, Role, node
from .errors import require

_SMALL_TERM = 2**10  # Adding or multiplying by this cannot cancel the rounding of a large integer.
_EXACT_IN_FLOAT = 2**23  # A comparison with a constant up to this has the same outcome in float32.
_EXACT_BELOW = {FLOAT32: 2**24, FLOAT64: 2**53}
# These commute with rounding to a real, which keeps the order of integers.
_ORDERED = (Op.MAXIMUM, Op.MINIMUM, Op.FIRST_EXTREME, Op.DETACH)


def _is_constant_within(value: Node, limit: int) -> bool:
    return value.op == Op.CONSTANT and abs(value.detail) <= limit


def _keeps_value(conversion: Node) -> bool:
    before = conversion.arguments[0].element
    return not is_real(before) and elements.promoted(before, conversion.element) == conversion.element


def _is_short(row: Node) -> bool:
    """Whether the row was widened from a type of at most 16 bits."""
    return row.op == Op.CONVERT and _keeps_value(row) and elements.BITS[row.arguments[0].element] <= 16


def _is_small(value: Node) -> bool:
    """Whether a float holds this integer or bool exactly, and the sum of a few hundred of them too."""
    if value.op in (Op.SELECT, Op.DETACH) or (value.op == Op.CONVERT and _keeps_value(value)):
        return elements.BITS[value.element] <= 8 or all(map(_is_small, value.arguments))
    return elements.BITS[value.element] <= 8 or _is_constant_within(value, _SMALL_TERM)


def as_exact_real(result: Node) -> Node:
    """One of several results as a real that equals it, or else is NaN. Kernels return only reals."""
    if is_real(result.element):
        return result
    if _is_small(result):
        return graph.convert(result, FLOAT32)
    # A row's result is added to no other in float, so a count or an index needs no loss in double.
    counted = result.arguments[0] if result.op == Op.DETACH else result
    is_count = counted.op == Op.SUM and _is_small(counted.arguments[0])
    carrier = FLOAT32 if is_count or counted.op == Op.ARG_EXTREME else FLOAT64
    real = node(Op.CONVERT, result, element=carrier, role=Role.SCALAR)
    is_exact = graph.compare(operator.lt, node(Op.ABS, real), graph.constant(_EXACT_BELOW[carrier], carrier))
    return node(Op.SELECT, is_exact, real, graph.constant(math.nan, carrier))


def _real_array(array: Node, element: str) -> Node:
    """The integer array read as reals. Kernels convert elements as they load them."""
    return node(Op.ARRAY, element=element, role=array.role, detail=array.detail)


def prefer_reals(result: Node) -> Node:
    """Computes in reals an integer that is only converted to a real, or compared with a small constant.

    Most integer operands are counts and labels, and CPUs without AVX-512 cannot vectorise int64's conversion.
    """
    reals: dict[Node, Node] = {}  # Each integer node's floating-point twin.

    def real(value: Node) -> Node:
        return reals.get(value) or graph.convert(value, FLOAT32)

    def in_reals(value: Node) -> Node | None:
        parts = value.arguments
        is_affine = value.op in (Op.ADD, Op.SUBTRACT, Op.MULTIPLY) and any(
            _is_constant_within(part, _SMALL_TERM) for part in parts
        )
        if value.op == Op.ARRAY:
            return _real_array(value, FLOAT32)
        if value.op == Op.CONVERT and _keeps_value(value):
            return real(parts[0])
        if value.op == Op.SELECT:
            return node(Op.SELECT, parts[0], real(parts[1]), real(parts[2]))
        if value.op in (Op.AT, Op.GATHER):
            return node(value.op, real(parts[0]), parts[1], element=FLOAT32, detail=value.detail)
        if value.op in _ORDERED or (value.op == Op.SUM and _is_short(parts[0]) and _is_unsigned(parts[0])):
            return node(value.op, *map(real, parts), detail=value.detail)
        if value.element == INT64 and (is_affine or value.op in (Op.NEGATE, Op.ABS)):
            # Adding zero turns -0.0 into 0.0, as an integer zero has no sign.
            found = node(value.op, *map(real, parts))
            return (
                node(Op.ADD, found, graph.constant(0, FLOAT32))
                if value.op in (Op.MULTIPLY, Op.NEGATE)
                else found
            )
        return None

    def rule(value: Node) -> Node:
        parts = value.arguments
        if value.on_host:
            return value
        if value.op == Op.CONVERT and is_real(value.element) and parts[0] in reals:
            return graph.convert(reals[parts[0]], value.element)
        if value.op == Op.COMPARE and any(part in reals and reals[part].op != Op.CONVERT for part in parts):
            if any(_is_constant_within(part, _EXACT_IN_FLOAT) for part in parts):
                return value.with_arguments([real(part) for part in parts])
        elif not is_real(value.element) and value.op != Op.COMPARE and (found := in_reals(value)) is not None:
            reals[value] = found
        return value

    return graph.rewritten(result, rule)


def _is_unsigned(row: Node) -> bool:
    before = row.arguments[0].element
    return before == BOOL or elements.is_unsigned(before)


def lower(result: Node) -> Node:
    """Leaves only the integer operations that the emitter has.

    Rows are loaded and reduced as reals. Where that would round a row's integers, the loss is NaN. So it
    is where an integer is divided by zero.
    """
    excesses: dict[Node, None] = {}  # The conditions for that NaN, as an ordered set.

    def check(magnitude: Node) -> None:
        limit = graph.constant(_EXACT_BELOW[magnitude.element], magnitude.element)
        excesses[graph.compare(operator.ge, magnitude, limit)] = None

    def through_reals(value: Node) -> Node:
        source = value if value.op == Op.ARRAY else value.arguments[0]
        bits = elements.BITS[source.arguments[0].element if _is_short(source) else source.element]
        carrier = FLOAT32 if bits <= (1 if value.op == Op.SUM else 16) else FLOAT64
        row = _real_array(value, carrier) if value.op == Op.ARRAY else graph.convert(source, carrier)
        if value.op == Op.ARG_EXTREME:
            if bits == 64:
                check(node(Op.ABS, node(Op.FIRST_EXTREME, row, detail=value.detail)))
            return value.with_arguments([row])
        found = (
            row
            if value.op == Op.ARRAY
            else node(value.op, row, *value.arguments[1:], element=carrier, detail=value.detail)
        )
        if value.op == Op.SUM:
            check(found if bits == 1 else node(Op.SUM, node(Op.ABS, row)))
        elif bits == 64:
            check(node(Op.SUM, node(Op.ABS, row)) if value.op == Op.ARRAY else node(Op.ABS, found))
        if value.op == Op.AT:
            # An index out of range gives NaN, which no integer can hold.
            excesses[graph.is_nan(found)] = None
        return graph.convert(found, value.element)

    def rule(value: Node) -> Node:
        parts = value.arguments
        if (
            value.on_host
            or is_real(value.element)
            or value.op == Op.INDICES
            or (value.op == Op.ARG_EXTREME and is_real(parts[0].element))
        ):
            return value
        if value.op == Op.DETACH:
            return parts[0]
        if value.op == Op.ARRAY and value.element == BOOL:
            return graph.compare(operator.ne, _real_array(value, FLOAT32), graph.constant(0, FLOAT32))
        require(
            value.element != "uint64",
            "a loss has no arithmetic in uint64. Convert it, as with `.astype(np.int64)`.",
        )
        if value.op in graph.REDUCTIONS or (value.op == Op.ARRAY and value.role == Role.ROW):
            return through_reals(value)
        if value.op in (Op.MAXIMUM, Op.MINIMUM):
            test = operator.lt if value.op == Op.MINIMUM else operator.gt
            return node(Op.SELECT, graph.compare(test, *parts), *parts)
        zero = graph.constant(0, value.element)
        if value.op in graph.DIVISIONS and not (parts[1].op == Op.CONSTANT and parts[1].detail != 0):
            by_zero = graph.compare(operator.eq, parts[1], zero)
            if by_zero.role == Role.ROW:
                count = node(Op.SUM, graph.convert(by_zero, FLOAT32))
                by_zero = graph.compare(operator.gt, count, graph.constant(0, FLOAT32))
            excesses[by_zero] = None
        if value.op in (Op.NEGATE, Op.ABS) and is_integer(value.element):
            negated = node(Op.SUBTRACT, zero, *parts)
            is_negative = graph.compare(operator.lt, parts[0], zero)
            return negated if value.op == Op.NEGATE else node(Op.SELECT, is_negative, negated, *parts)
        return value

    def checked(value: Node) -> Node:
        if value.op == Op.RESULTS:
            return value.with_arguments([checked(each) for each in value.arguments])
        for excess in excesses:
            # A product, so that the gradients are NaN too.
            factors = (graph.constant(number, value.element) for number in (math.nan, 1))
            value = node(Op.MULTIPLY, value, node(Op.SELECT, excess, *factors))
        return value

    return checked(graph.rewritten(result, rule))
