"""The typed graph of a formula, which is independent of the library that it was written with, and of C++.

The arguments of a node already have the type that it computes in: conversions are nodes too. The tracer
builds and rewrites `Node`s. The finished graph is flattened into `Step`s, which are stored. The
emitter makes nodes of them again, for the scheduler.
"""

import json
import operator
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from typing import Any, NamedTuple

from . import elements


class Role(IntEnum):
    """How a value varies. An operation has the highest role of its arguments, unless it reduces a row."""

    NUMBER = 0  # A Python number, which takes the type of the array that it is combined with.
    SHARED = 1  # An array with no axes: one value for the whole call.
    SCALAR = 2  # One value for each element of an elementwise loss, or for each row of a row loss.
    ROW = 3  # One value for each position on the row's axis.


class Op(Enum):
    """The operations. Stored graphs hold their names. A comment that starts with a noun gives `detail`."""

    CONSTANT = auto()  # The Python number.
    NUMBER = auto()  # The `Slot` of a number that may change between calls.
    ARRAY = auto()  # The array's position among the call's inputs.
    INDICES = auto()  # As for ARRAY. A row of integers that only a gather reads, so that it stays exact.

    CONVERT = auto()  # Truncates a real to an integer, but never rounds a real to a narrower one.
    ROUND = auto()  # The floating-point type to round to.
    DETACH = auto()
    WITH_VALUE = auto()  # Has the derivatives of its first argument, and the value of its second.
    SELECT = auto()
    COMPARE = auto()  # The comparison, as a function of the module `operator`.
    IS_NAN = auto()

    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()  # A flag that asks for a correctly rounded quotient.
    FLOOR_DIVIDE = auto()  # As Python's `//`. The derivatives are zero.
    REMAINDER = auto()  # As Python's `%`, with the divisor's sign.
    FMOD = auto()  # As C's, with the dividend's sign.
    NEGATE = auto()
    POWER = auto()
    ABS = auto()
    MAXIMUM = auto()
    MINIMUM = auto()
    FUNCTION = auto()  # A name in FUNCTIONS.
    SNAP = auto()  # Rounds to a whole number if the argument is within rounding error of one.
    OFFSET = auto()  # Subtracts, and gives exactly zero for equal arguments even if a multiply is fused.

    AND = auto()
    OR = auto()
    XOR = auto()
    INVERT = auto()
    SHIFT_LEFT = auto()
    SHIFT_RIGHT = auto()

    # Operations on a row.
    SIZE = auto()
    INDEX = auto()
    BROADCAST = auto()  # Repeats the first argument at each position of the second.
    SUM = auto()
    FIRST_EXTREME = auto()  # The word "max" or "min". The first of equal elements gets the derivative.
    SHARED_EXTREME = auto()  # The word "max" or "min". Equal elements share the derivative.
    ARG_EXTREME = auto()  # The word "max" or "min". Gives the index of the first such element, or first NaN.
    LOGSUMEXP = auto()
    LOG_SOFTMAX = auto()
    AT = auto()  # Reads the element at an index, or gives NaN if the index is out of range.
    GATHER = auto()  # A flag that lets negative indices wrap. Reads a row at `INDICES`, into a short row.

    LOSS = auto()  # The description of one of the library's elementwise losses.
    ROW_LOSS = auto()  # The description of one of the library's row losses.

    RESULTS = auto()  # The root of a graph with several results, which are its arguments, as reals.

    # Only the scheduler makes these, so they are never stored.
    SOFTMAX_SUM = auto()  # The fields of a `riders.Summand` that its arguments are.
    LOG_P_AT = auto()  # As AT, of the `log_softmax` of its first argument.


DIVISIONS = (Op.FLOOR_DIVIDE, Op.REMAINDER, Op.FMOD)
ROUNDINGS = ("ceil", "floor", "rint", "trunc")

# The functions of lossfold/math.hpp that Op.FUNCTION may name.
FUNCTIONS = frozenset(
    {
        *("atan", "atan2", "cos", "digamma", "erf", "erfc", "exp", "expm1", "lgamma", "log", "log1p"),
        *("log_ndtr", "logaddexp", "sigmoid", "sin", "softplus", "sqrt", "tanh", "trigamma", "xlogy"),
        *ROUNDINGS,
    }
)

# The operations that wait for a sweep of a row, and those that make one number of a row.
_EXTREMES = (Op.FIRST_EXTREME, Op.SHARED_EXTREME, Op.ARG_EXTREME)
SWEPT = frozenset({Op.SUM, *_EXTREMES, Op.LOGSUMEXP, Op.LOG_SOFTMAX, Op.SOFTMAX_SUM, Op.LOG_P_AT})
REDUCTIONS = (SWEPT - {Op.LOG_SOFTMAX}) | {Op.AT, Op.ROW_LOSS}

LEAST_LOGARITHM = -1e30  # Its exponential is zero, and its product with an exponent is finite.

# Python computes these operations if all their arguments are Python's numbers, and so keeps all digits.
_IN_PYTHON: dict[Op, Callable[..., Any]] = {
    Op.ADD: operator.add,
    Op.SUBTRACT: operator.sub,
    Op.MULTIPLY: operator.mul,
    Op.DIVIDE: operator.truediv,
    Op.FLOOR_DIVIDE: operator.floordiv,
    Op.REMAINDER: operator.mod,
    Op.NEGATE: operator.neg,
    Op.POWER: operator.pow,
    Op.ABS: abs,
    Op.AND: operator.and_,
    Op.OR: operator.or_,
    Op.XOR: operator.xor,
    Op.SHIFT_LEFT: operator.lshift,
    Op.SHIFT_RIGHT: operator.rshift,
}


class Slot(NamedTuple):
    position: int  # Among the call's inputs.
    value: int | None  # Given only for a small whole number, for which the formula may be specialized.
    first_equal: int  # The position of the first number that the function read with the same value.


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """Make these with `node`, which interns them, so that equal formulas are one object."""

    op: Op
    arguments: tuple["Node", ...]
    element: str
    role: Role
    detail: Any
    on_host: bool  # Whether Python can compute the value before the kernel runs.

    def with_arguments(self, arguments: Sequence["Node"]) -> "Node":
        return node(self.op, *arguments, element=self.element, role=self.role, detail=self.detail)


_NODES: "weakref.WeakValueDictionary[Hashable, Node]" = weakref.WeakValueDictionary()


def node(
    op: Op, *arguments: Node, element: str | None = None, role: Role | None = None, detail: Any = None
) -> Node:
    """By default a node has the element type of its last argument, and the highest of their roles."""
    element = element or arguments[-1].element
    if role is None:
        role = Role.SCALAR if op in REDUCTIONS else max(argument.role for argument in arguments)
    suits_python = (
        op in (Op.CONSTANT, Op.NUMBER)
        or (op == Op.CONVERT and (elements.is_real(element) or not elements.is_real(arguments[0].element)))
        or (role == Role.NUMBER and (op in _IN_PYTHON or op == Op.COMPARE))
    )
    on_host = suits_python and all(argument.on_host for argument in arguments)
    if on_host and op == Op.CONVERT and arguments[0].op == Op.CONSTANT:
        return constant(arguments[0].detail, element, role)
    key = op, arguments, element, role, repr(detail)  # Unlike ==, repr tells 0.0 from -0.0, and matches NaN.
    return _NODES.setdefault(key, Node(op, arguments, element, role, detail, on_host))


def constant(number: float, element: str | None = None, role: Role = Role.NUMBER) -> Node:
    value = number if element is None else elements.converted(number, element)
    return node(Op.CONSTANT, element=element or elements.of_number(number), role=role, detail=value)


def convert(value: Node, element: str) -> Node:
    return value if value.element == element else node(Op.CONVERT, value, element=element)


def known(value: Any) -> Any:
    """The node's value if that is known while tracing, or else None. Other objects are passed through."""
    if not isinstance(value, Node):
        return value
    if value.op == Op.CONVERT and value.on_host and elements.is_real(value.element):
        value = value.arguments[0]
    return value.detail if value.op == Op.CONSTANT else value.detail.value if value.op == Op.NUMBER else None


def function(name: str, *arguments: Node) -> Node:
    return node(Op.FUNCTION, *arguments, detail=name)


def argument_of(value: Node, name: str) -> Node | None:
    """The argument, if `value` is a call of that function."""
    return value.arguments[0] if value.op == Op.FUNCTION and value.detail == name else None


def compare(test: Callable[[Any, Any], Any], a: Node, b: Node) -> Node:
    return node(Op.COMPARE, a, b, element=elements.BOOL, detail=test)


def is_nan(value: Node) -> Node:
    return node(Op.IS_NAN, value, element=elements.BOOL)


def in_order(*results: Node, enters: Callable[[Node], bool] = lambda _: True) -> list[Node]:
    """The nodes that `results` need, sorted topologically. A node that fails `enters` counts as a leaf."""
    ordered: dict[Node, None] = {}
    pending = [(result, False) for result in reversed(results)]
    while pending:
        current, is_ready = pending.pop()
        if is_ready:
            ordered[current] = None
        elif current not in ordered:
            pending.append((current, True))
            if enters(current):
                pending += [(argument, False) for argument in reversed(current.arguments)]
    return list(ordered)


def rewritten(result: Node, rule: Callable[[Node], Node]) -> Node:
    """The graph with `rule` applied to each node, from the leaves up."""
    replaced: dict[Node, Node] = {}
    for each in in_order(result):
        replaced[each] = rule(each.with_arguments([replaced[argument] for argument in each.arguments]))
    return replaced[result]


def indices_in(*rows: Node) -> set[Node]:
    """The `Op.INDICES` by which these rows gather."""
    return {
        each for each in in_order(*rows, enters=lambda each: each.role == Role.ROW) if each.op == Op.INDICES
    }


def evaluator(value: Node) -> Callable[[Sequence[Any]], Any]:
    """A function of the call's inputs that computes a node which is `on_host`."""
    if value.op == Op.NUMBER:
        position, as_python = value.detail.position, (bool, int, float)[elements.category(value.element)]
        return lambda inputs: as_python(inputs[position])
    if value.op == Op.CONVERT and elements.is_real(value.element):
        return evaluator(value.arguments[0])  # The caller makes a float of it.
    steps = in_order(value)
    leaves = {step: evaluator(step) for step in steps if step.op == Op.NUMBER}

    def evaluate(inputs: Sequence[Any]) -> Any:
        found = {leaf: read(inputs) for leaf, read in leaves.items()}
        for step in steps:
            arguments = [found[argument] for argument in step.arguments]
            if step.op == Op.CONSTANT:
                found[step] = step.detail
            elif step.op == Op.CONVERT:
                found[step] = elements.converted(arguments[0], step.element)
            elif arguments:
                found[step] = (step.detail if step.op == Op.COMPARE else _IN_PYTHON[step.op])(*arguments)
        return found[value]

    return evaluate


class Step(NamedTuple):
    """A node of a finished graph, as data that JSON can hold. The last step is the result.

    `detail` is the node's, except that a float is in hexadecimal, a comparison is its name, a library loss's
    description is parsed, an array is its position among the functor's operands, and a number that may change
    is its position among the functor's options. An integer takes two options: its upper and lower 32 bits.
    """

    op: str  # The name of an `Op`, in lower case.
    element: str
    arguments: Sequence[int] = ()  # Earlier steps.
    detail: Any = None


def _in_kernel(result: Node) -> list[Node]:
    """The nodes that a kernel sees. To a kernel, a node that Python computes is a leaf."""
    return in_order(result, enters=lambda each: not each.on_host)


def changing_numbers(result: Node) -> list[Node]:
    """The nodes that Python computes at each call and passes to the kernel."""
    return [each for each in _in_kernel(result) if each.on_host and each.op != Op.CONSTANT]


def _plain_detail(value: Node) -> Any:
    if value.op == Op.CONSTANT and elements.is_real(value.element):
        return float(value.detail).hex()
    if value.op == Op.CONSTANT and not -(2**63) <= value.detail < 2**63:
        raise OverflowError(f"{value.detail} does not fit in 64 bits. Write it as a float.")
    if value.op == Op.COMPARE:
        return value.detail.__name__
    return json.loads(value.detail) if value.op in (Op.LOSS, Op.ROW_LOSS) else value.detail


def flattened(result: Node, operands: Sequence[int], numbers_are_operands: bool) -> list[Step]:
    """The steps of a functor whose operands are the call's inputs at the positions `operands`.

    The `changing_numbers` become its options or, if `numbers_are_operands`, operands before those.
    """
    first_operand = len(changing_numbers(result)) if numbers_are_operands else 0
    positions: dict[Node, int] = {}
    steps: list[Step] = []
    next_number = 0
    for each in _in_kernel(result):
        op, arguments = each.op, []
        if op in (Op.ARRAY, Op.INDICES):
            detail = first_operand + operands.index(each.detail)
        elif each.on_host and op != Op.CONSTANT:
            op, detail = Op.ARRAY if numbers_are_operands else Op.NUMBER, next_number
            next_number += 1 + elements.is_integer(each.element)
        else:
            arguments, detail = [positions[argument] for argument in each.arguments], _plain_detail(each)
        positions[each] = len(steps)
        steps.append(Step(op.name.lower(), each.element, tuple(arguments), detail))
    return steps
