"""Spells a graph as a C++ functor. `python/include/traced.hpp` has the operations that the C++ library lacks.

No text of the user's gets into the source: its names are numbered, and its numbers are hexadecimal.
"""

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from . import elements, graph
from .call import ROW
from .elements import BOOL, is_integer, is_real
from .graph import Node, Op
from .source import ELEMENTS

_COMPARISONS = {
    operator.eq: "==",
    operator.ne: "!=",
    operator.lt: "<",
    operator.le: "<=",
    operator.gt: ">",
    operator.ge: ">=",
}


def _applied(operation: str, count: int) -> str:
    return f"python::apply<R>({operation}{{{{}}}}{', {}' * count})"


def _own(name: str, count: int) -> str:
    return _applied(f"python::op::{name}", count)


# Formats of their arguments' variables.
_OF_ANY = {
    Op.SELECT: "lossfold::select({}, {}, {})",
    Op.IS_NAN: "lossfold::isnan({})",
    Op.SIZE: "{}.size()",
    Op.INDEX: "lossfold::index({})",
    Op.BROADCAST: "python::broadcast<R>({}, {})",
}
_OF_REALS = {
    Op.ADD: "{} + {}",
    Op.SUBTRACT: "{} - {}",
    Op.MULTIPLY: "{} * {}",
    Op.DIVIDE: "{} / {}",
    Op.NEGATE: "-{}",
    Op.POWER: "lossfold::pow({}, {})",
    Op.ABS: "lossfold::abs({})",
    Op.MAXIMUM: "lossfold::max({}, {})",
    Op.MINIMUM: "lossfold::min({}, {})",
    Op.DETACH: "lossfold::stop_gradient({})",
    Op.WITH_VALUE: _own("with_value", 2),
    Op.SNAP: _own("snap", 1),
    Op.OFFSET: _own("offset", 2),
    Op.SUM: "lossfold::sum({})",
    Op.AT: "{}[{}]",
}
_OF_INTEGERS = {
    Op.ADD: _own("add", 2),
    Op.SUBTRACT: _own("subtract", 2),
    Op.MULTIPLY: _own("multiply", 2),
    Op.POWER: _own("power", 2),
    Op.AND: _own("both", 2),
    Op.OR: _own("either", 2),
    Op.XOR: _own("differ", 2),
    Op.INVERT: _own("invert", 1),
    Op.SHIFT_LEFT: _own("shift_left", 2),
    Op.SHIFT_RIGHT: _own("shift_right", 2),
}
_SLOTS_OF_SHARED_EXTREME = 3


class Source(NamedTuple):
    text: str
    numbers: tuple[Node, ...]  # What the functor holds, or takes first. An integer is held as two halves.
    exact: frozenset[int]  # The inputs that it takes as integers.


def _constant(value: Node) -> str:
    number = value.detail
    if value.element == BOOL:
        return str(number).lower()
    if is_integer(value.element):
        if not -(2**63) <= number < 2**63:
            raise OverflowError(f"{number} does not fit in 64 bits. Write it as a float.")
        return f"index_t({number + 1}LL - 1)" if number == -(2**63) else f"index_t({number}LL)"
    if math.isfinite(number):
        return f"R({number.hex()})"
    return f"{'-' if number < 0 else ''}detail::scalar::{'nan' if math.isnan(number) else 'infinity'}<R>()"


def _conversion(before: str, after: str) -> str:
    if is_real(after):
        return _own("to_real", 1)
    return _own("truncate", 1) if is_real(before) else _own("to_integer", 1) if before == BOOL else "{}"


class _Body:
    """The statements of the call operator. What is spelt alike is computed once."""

    def __init__(self, variables: dict[int, str], holds_numbers: bool) -> None:
        self.statements: dict[str, str] = {}
        self.numbers: list[Node] = []
        self.exact: set[int] = set()
        self.reductions: dict[str, str] = {}  # How many slots each takes, in C++.
        self._variables, self._holds_numbers = variables, holds_numbers
        self._names: dict[Node, str] = {}

    def write(self, result: Node) -> str:
        for each in graph.in_order(result, enters=lambda each: not each.on_host):
            self._names[each] = self._name(self._text(each))
        return self._names[result]

    def _name(self, text: str, slots: object = None) -> str:
        name = self.statements.setdefault(text, f"v{len(self.statements)}")
        if slots is not None:
            self.reductions[name] = str(slots)
        return name

    def _number(self, value: Node) -> str:
        first = sum(1 + is_integer(each.element) for each in self.numbers)
        self.numbers.append(value)
        if not self._holds_numbers:
            return f"n{first}"
        if is_integer(value.element):
            return f"python::joined(numbers[{first}], numbers[{first + 1}])"
        return f"numbers[{first}].as<R>()" + (" != 0" if value.element == BOOL else "")

    def _array(self, value: Node) -> str:
        name = self._variables[value.detail]
        if not is_real(value.element):
            self.exact.add(value.detail)
            return f"index_t({name})"
        return f"python::as_real<R>({name})"

    def _text(self, value: Node) -> str:
        if value.on_host:
            return _constant(value) if value.op == Op.CONSTANT else self._number(value)
        if value.op == Op.ARRAY:
            return self._array(value)
        parts = [self._names[argument] for argument in value.arguments]
        if value.op in (Op.LOGSUMEXP, Op.LOG_SOFTMAX, Op.NEGATIVE_ENTROPY):
            total = self._name(f"lossfold::split_logsumexp({parts[0]})", 1)
            if value.op == Op.LOGSUMEXP:
                return f"{total}.excess + {total}.largest"
            if value.op == Op.LOG_SOFTMAX:
                return f"lossfold::log_softmax({parts[0]}, {total})"
            text = f"python::negative_entropy({parts[0]}, {total})"
            self._name(text, 1)
            return text
        text = self._format(value).format(*parts)
        if value.op in graph.REDUCTIONS:
            slots = {
                Op.SHARED_EXTREME: _SLOTS_OF_SHARED_EXTREME,
                Op.ROW_LOSS: f"detail::reductions_of<{value.detail}>",
            }
            self._name(text, slots.get(value.op, 1))
        wraps = is_integer(value.element) and elements.BITS[value.element] < 64 and value.op != Op.SELECT
        return _own(f"wrap<{ELEMENTS[value.element]}>", 1).format(text) if wraps else text

    @staticmethod
    def _format(value: Node) -> str:
        count = len(value.arguments)
        listed = ", ".join(["{}"] * count)
        match value.op:
            case Op.CONVERT:
                return _conversion(value.arguments[0].element, value.element)
            case Op.ROUND:
                return _own(f"round_to<{ELEMENTS[value.detail]}>", 1)
            case Op.COMPARE:
                return f"{{}} {_COMPARISONS[value.detail]} {{}}"
            case Op.DIVIDE if value.detail:
                return _own("divide", 2)
            case Op.FUNCTION | Op.FIRST_EXTREME:
                return f"lossfold::{value.detail}({listed})"
            case Op.SHARED_EXTREME:
                return "python::shared_max({})" if value.detail == "max" else "-python::shared_max(-{})"
            case Op.LOSS:
                return _applied(f"detail::mapped<{value.detail}>", count)
            case Op.ROW_LOSS:
                return f"{value.detail}{{{{}}}}({listed})"
        return _OF_ANY.get(value.op) or (_OF_REALS if is_real(value.element) else _OF_INTEGERS)[value.op]


def emit(
    result: Node, name: str, positions: Sequence[int], kinds: str, working: str, holds_numbers: bool
) -> Source:
    """The struct `name`, whose operands are the inputs at `positions`, with these `kinds`.

    Numbers that may change are its members if it `holds_numbers`, and else operands before those.
    """
    body = _Body({position: f"a{i}" for i, position in enumerate(positions)}, holds_numbers)
    returned = body.write(result)
    count = sum(1 + is_integer(each.element) for each in body.numbers)
    members = f"  detail::option_value numbers[{count}];\n" if count and holds_numbers else ""
    if ROW in kinds:
        members += f"  static constexpr int reductions = {' + '.join(body.reductions.values()) or 1};\n"
        templates = ", ".join(f"class A{i}" for i in range(len(positions)))
        parameters = [f"A{i} a{i}" for i in range(len(positions))]
        real, returns = f"typename A{kinds.index(ROW)}::context_type::compute_type", "auto"
    else:
        templates = f"class T = {ELEMENTS[working]}"  # Nothing decides it if all operands are integers.
        parameters = [] if holds_numbers else [f"T n{i}" for i in range(count)]
        parameters += [f"{'index_t' if each in body.exact else 'T'} a{i}" for i, each in enumerate(positions)]
        real, returns = "detail::value_t<T>", "T"
    statements = "".join(f"    auto {variable} = {text};\n" for text, variable in body.statements.items())
    text = f"""\
namespace lossfold {{
struct {name} {{
{members}  template <{templates}>
  LOSSFOLD_HD {returns} operator()({", ".join(parameters)}) const {{
    using R = {real};
{statements}    return {returned};
  }}
}};
}}"""
    return Source(text, tuple(body.numbers), frozenset(body.exact))
