"""The typed graph of a formula. It knows neither how the formula was spelt nor how C++ spells it.

The arguments of a node already have the type that it computes in: conversions are nodes too.
"""

import operator
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from typing import Any, NamedTuple

from . import elements


class Role(IntEnum):
    """How a value varies. An operation has the highest role of its arguments, unless it reduces a row."""

    NUMBER = 0  # A Python number, which takes the type of the array that it meets.
    SHARED = 1  # An array with no axes: one value for the whole call.
    SCALAR = 2  # One value for each element of an elementwise loss, or for each row of a row loss.
    ROW = 3  # One value for each position on the row's axis.


class Op(Enum):
    # Leaves. The comments here and below say what a node's `detail` holds.
    CONSTANT = auto()  # The Python number.
    NUMBER = auto()  # The `Slot` of a number that may change between calls.
    ARRAY = auto()  # Its position among the call's inputs.

    CONVERT = auto()  # Reals become integers by truncation, and are never rounded.
    ROUND = auto()  # The real type to whose nearest value it rounds.
    DETACH = auto()
    WITH_VALUE = auto()  # The derivatives of the first argument, and the value of the second.
    SELECT = auto()
    COMPARE = auto()  # The function of `operator`.
    IS_NAN = auto()

    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()  # True if it has to be rounded correctly.
    NEGATE = auto()
    POWER = auto()
    ABS = auto()
    MAXIMUM = auto()
    MINIMUM = auto()
    FUNCTION = auto()  # The name of one of the C++ library's functions of reals.
    SNAP = auto()  # The nearest whole number if only rounding errors lie between, else the argument.
    OFFSET = auto()  # A difference that is exactly zero for equal arguments, however they were computed.

    AND = auto()
    OR = auto()
    XOR = auto()
    INVERT = auto()
    SHIFT_LEFT = auto()
    SHIFT_RIGHT = auto()

    # Of a row.
    SIZE = auto()
    INDEX = auto()
    BROADCAST = auto()  # The first argument at each position of the second.
    SUM = auto()
    FIRST_EXTREME = auto()  # "max" or "min". The first of equal elements gets the derivative.
    SHARED_EXTREME = auto()  # The same, but equal elements share it.
    LOGSUMEXP = auto()
    LOG_SOFTMAX = auto()
    NEGATIVE_ENTROPY = auto()  # Of the softmax.
    AT = auto()  # The element at an index, or NaN if there is none.

    LOSS = auto()  # The C++ type of a library loss of elements.
    ROW_LOSS = auto()  # That of one of rows.


REDUCTIONS = frozenset({Op.SUM, Op.FIRST_EXTREME, Op.SHARED_EXTREME, Op.LOGSUMEXP, Op.AT, Op.ROW_LOSS})

# On Python's numbers these are left to Python, which keeps all their digits.
_IN_PYTHON: dict[Op, Callable[..., Any]] = {
    Op.ADD: operator.add,
    Op.SUBTRACT: operator.sub,
    Op.MULTIPLY: operator.mul,
    Op.DIVIDE: operator.truediv,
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
    value: int | None  # Known if it is a small whole number, so the formula may depend on it.


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """Made by `node`, so equal formulas are one object."""

    op: Op
    arguments: tuple["Node", ...]
    element: str
    role: Role
    detail: Any
    on_host: bool  # Whether Python can compute it before the kernel runs.

    def with_arguments(self, arguments: Sequence["Node"]) -> "Node":
        return node(self.op, *arguments, element=self.element, role=self.role, detail=self.detail)


_NODES: "weakref.WeakValueDictionary[Hashable, Node]" = weakref.WeakValueDictionary()


def node(
    op: Op, *arguments: Node, element: str | None = None, role: Role | None = None, detail: Any = None
) -> Node:
    """By default it has the element type of its last argument, and the role that follows from them all."""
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
    key = op, arguments, element, role, repr(detail)  # Zeros of both signs are equal, and NaN is not.
    return _NODES.setdefault(key, Node(op, arguments, element, role, detail, on_host))


def constant(number: float, element: str | None = None, role: Role = Role.NUMBER) -> Node:
    value = number if element is None else elements.converted(number, element)
    return node(Op.CONSTANT, element=element or elements.of_number(number), role=role, detail=value)


def convert(value: Node, element: str) -> Node:
    return value if value.element == element else node(Op.CONVERT, value, element=element)


def known(value: Any) -> Any:
    """The Python number that a node is sure to be, or None. What is no node is returned as it is."""
    if not isinstance(value, Node):
        return value
    if value.op == Op.CONVERT and value.on_host and elements.is_real(value.element):
        value = value.arguments[0]
    return value.detail if value.op == Op.CONSTANT else value.detail.value if value.op == Op.NUMBER else None


def function(name: str, *arguments: Node) -> Node:
    return node(Op.FUNCTION, *arguments, detail=name)


def compare(test: Callable[[Any, Any], Any], a: Node, b: Node) -> Node:
    return node(Op.COMPARE, a, b, element=elements.BOOL, detail=test)


def is_nan(value: Node) -> Node:
    return node(Op.IS_NAN, value, element=elements.BOOL)


def in_order(*results: Node, enters: Callable[[Node], bool] = lambda _: True) -> list[Node]:
    """The nodes that `results` need, each after its arguments, which count only where `enters` holds."""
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
    """The graph with `rule` applied to each node, whose arguments it has been applied to before."""
    replaced: dict[Node, Node] = {}
    for each in in_order(result):
        replaced[each] = rule(each.with_arguments([replaced[argument] for argument in each.arguments]))
    return replaced[result]


def evaluator(value: Node) -> Callable[[Sequence[Any]], Any]:
    """What computes a node that is `on_host` from the call's inputs."""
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
