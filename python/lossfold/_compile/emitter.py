"""Writes the steps of a traced function as a C++ functor, in the order that `scheduler` gives.

python/include/traced.hpp has the operations that the C++ library lacks. The steps may come from a file, so
none of their text enters the source: names are looked up in tables, and numbers are parsed and printed again.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from . import graph, shortcuts
from .call import INTEGER_KINDS, ROW, ROW_KINDS, SHORT_KINDS
from .elements import BITS, BOOL, CPP_TYPES, REALS, is_integer, is_real
from .graph import FUNCTIONS, Node, Op, Role, Step, node
from .riders import Summand
from .scheduler import Stage, part_of, schedule

STRUCT = "traced_loss"  # The functor's type, in the namespace lossfold.

_MAX_OPTIONS = 256  # As many as fit in the 4 KiB of a GPU kernel's arguments.
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_FUNCTIONS = {name: f"lossfold::{name}" for name in FUNCTIONS}
_EXTREMES = {"max": "lossfold::max_of", "min": "lossfold::min_of"}


def _applied(operation: str, count: int) -> str:
    return f"python::apply<R>({operation}{{{{}}}}{', {}' * count})"


def _own(name: str, count: int) -> str:
    return _applied(f"python::op::{name}", count)


# Each operation as a format string of its arguments' variables.
_OF_ANY = {
    Op.SELECT: "lossfold::select({}, {}, {})",
    Op.IS_NAN: "lossfold::isnan({})",
    Op.SIZE: "{}.size()",
    Op.INDEX: "lossfold::index({})",
    Op.BROADCAST: "python::broadcast<R>({}, {})",
    Op.FLOOR_DIVIDE: _own("floor_divide", 2),
    Op.REMAINDER: _own("remainder<true>", 2),
    Op.FMOD: _own("remainder<false>", 2),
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
# Likewise, given the result of the operation's part of a sweep, and then its first argument.
_OF_PARTS = {
    Op.SUM: "{0}",
    Op.LOG_P_AT: "{0}",
    Op.SOFTMAX_SUM: "python::zero_if_empty({1}, {0})",
    Op.LOGSUMEXP: "{0}.logsumexp",
    Op.LOG_SOFTMAX: "lossfold::log_softmax({1}, {0})",
    Op.FIRST_EXTREME: "{0}.value",
    Op.SHARED_EXTREME: "python::shared_among_ties({1}, {0}.value)",
    Op.ARG_EXTREME: "{0}.index",
}
_REDUCTIONS_OF_TIES = 2


def _index(given: Any, count: int) -> int:
    if type(given) is not int or not 0 <= given < count:
        raise IndexError(f"{given!r} is not an index below {count}")
    return given


def _constant(value: Node) -> str:
    number = value.detail
    if value.element == BOOL:
        return "true" if number else "false"
    if is_integer(value.element):
        whole = _index(number + 2**63, 2**64) - 2**63
        return f"index_t({whole + 1}LL - 1)" if whole == -(2**63) else f"index_t({whole}LL)"
    if math.isfinite(number):
        return f"R({float(number).hex()})"
    return f"{'-' if number < 0 else ''}detail::scalar::{'nan' if math.isnan(number) else 'infinity'}<R>()"


def _option(value: Node) -> str:
    first = value.detail
    if is_integer(value.element):
        return f"python::joined(numbers[{first}], numbers[{first + 1}])"
    return f"numbers[{first}].as<R>()" + (" != 0" if value.element == BOOL else "")


def _conversion(before: str, after: str) -> str:
    if is_real(after):
        return _own("to_real", 1)
    return _own("truncate", 1) if is_real(before) else _own("to_integer", 1) if before == BOOL else "{}"


def _node_of(step: Step, arguments: list[Node], kinds: Sequence[str]) -> Node:
    if step.op == "negative_entropy":
        return shortcuts.expectation(arguments[0], node(Op.LOG_SOFTMAX, *arguments))
    op, detail, role = Op[step.op.upper()], step.detail, None
    if step.element not in CPP_TYPES or op in (Op.SOFTMAX_SUM, Op.LOG_P_AT):
        raise TypeError(f"no stored step is {step}")
    if op in graph.SWEPT and [each.role for each in arguments] != [Role.ROW]:
        raise TypeError(f"{op.name} takes one row")
    match op:
        case Op.CONSTANT:
            role, detail = Role.NUMBER, float.fromhex(detail) if is_real(step.element) else detail
        case Op.NUMBER:
            role, detail = Role.NUMBER, _index(detail, _MAX_OPTIONS)
        case Op.ARRAY | Op.INDICES:
            role = Role.ROW if kinds[_index(detail, len(kinds))] in ROW_KINDS else Role.SCALAR
        case Op.SIZE:
            role = Role.NUMBER
        case Op.COMPARE:
            detail = {name: getattr(operator, name) for name in _COMPARISONS}[detail]
    return node(op, *arguments, element=step.element, role=role, detail=detail)


def graph_of(steps: Sequence[Step], kinds: Sequence[str]) -> Node:
    """The steps as nodes. An array, a number and a library loss keep the `detail` of their step."""
    nodes: list[Node] = []
    for step in steps:
        nodes.append(_node_of(step, [nodes[_index(each, len(nodes))] for each in step.arguments], kinds))
    return nodes[-1]


class _Body:
    """The statements of the call operator. Nodes with the same C++ expression share one variable."""

    def __init__(self, stages: Sequence[Stage], type_of_loss: Callable[[Any], str]) -> None:
        self.variables: dict[str, str] = {}  # By their expressions.
        self.reductions: dict[str, str] = {}  # How many row reductions each variable takes, in C++.
        self._names: dict[Node, str] = {}  # The variable of each node.
        self._swept: dict[Node, str] = {}  # The result of each part of a sweep, as an expression.
        self._type_of_loss = type_of_loss
        for parts, nodes in stages:
            if parts:
                self._sweep(parts)
            for each in nodes:
                self._names[each] = self._variable(self._expression(each))
        self.result = self._names[stages[-1].nodes[-1]]

    def _variable(self, expression: str, reductions: object = None) -> str:
        name = self.variables.setdefault(expression, f"v{len(self.variables)}")
        if reductions is not None:
            self.reductions[name] = str(reductions)
        return name

    def _sweep(self, parts: list[Node]) -> None:
        """Calls `lossfold::sweep`. A sum that a softmax weights is an argument of that softmax's part."""
        softmaxes = [part.arguments[0] for part in parts if part.op == Op.LOGSUMEXP]
        hosts = {
            part: node(Op.LOGSUMEXP, weight)
            for part in parts
            if part.op == Op.SOFTMAX_SUM and (weight := Summand.of(part).weight)
        }
        riders = {
            part: [each for each in hosts if hosts[each] is part] for part in parts if part not in hosts
        }
        listed = ", ".join(self._part(part, softmaxes, riders[part]) for part in riders)
        sweep = self._variable(f"lossfold::sweep({listed})", len(parts))
        for position, part in enumerate(riders):
            self._swept[part] = found = self._variable(f"{sweep}.template get<{position}>()")
            self._swept |= {rider: f"{found}.mean[{i}]" for i, rider in enumerate(riders[part])}

    def _part(self, part: Node, softmaxes: list[Node], riders: Sequence[Node] = ()) -> str:
        first, *rest = (self._names[each] for each in part.arguments)
        match part.op:
            case Op.LOGSUMEXP:
                listed = "".join(f", {self._part(rider, softmaxes)}" for rider in riders)
                return f"lossfold::softmax_of({first}{listed})"
            case Op.FIRST_EXTREME:
                return f"{_EXTREMES[part.detail]}({first})"
            case Op.LOG_P_AT:
                return f"lossfold::log_p_at<{softmaxes.index(part.arguments[0])}>({rest[0]})"
            case Op.SOFTMAX_SUM:
                factor, _, plus, minus = Summand.of(part)
                if minus is not None:
                    return f"lossfold::log_ratio<{softmaxes.index(minus)}>()"
                if plus is not None:
                    return f"lossfold::log_p<{softmaxes.index(plus)}>({first if factor else ''})"
        return first

    def _expression(self, value: Node) -> str:
        op = value.op
        if op == Op.CONSTANT:
            return _constant(value)
        if op == Op.NUMBER:
            return _option(value)
        if op == Op.INDICES:
            return f"a{value.detail}"
        if op == Op.ARRAY:
            operand = f"a{value.detail}"
            return f"python::as_real<R>({operand})" if is_real(value.element) else f"index_t({operand})"
        arguments = [self._names[each] for each in value.arguments]
        if op in graph.SWEPT:
            expression = _OF_PARTS[op].format(self._swept[part_of(value)], arguments[0])
        else:
            template = self._format(value)
            if template.replace("{{}}", "").count("{}") != len(arguments):
                raise TypeError(f"{op.name} does not take {len(arguments)} arguments")
            expression = template.format(*arguments)
        if op == Op.ROW_LOSS:
            self._variable(expression, f"detail::reductions_of<{self._type_of_loss(value.detail)}>")
        elif op in (Op.AT, Op.SHARED_EXTREME):
            self._variable(expression, 1 if op == Op.AT else _REDUCTIONS_OF_TIES)
        # Integers are computed in 64 bits, so a narrower type wraps around after each step.
        wraps = is_integer(value.element) and BITS[value.element] < 64 and op != Op.SELECT
        return _own(f"wrap<{CPP_TYPES[value.element]}>", 1).format(expression) if wraps else expression

    def _format(self, value: Node) -> str:
        listed = ", ".join(["{}"] * len(value.arguments))
        match value.op:
            case Op.CONVERT:
                return _conversion(value.arguments[0].element, value.element)
            case Op.ROUND:
                return _own(f"round_to<{REALS[value.detail]}>", 1)
            case Op.COMPARE:
                return f"{{}} {_COMPARISONS[value.detail.__name__]} {{}}"
            case Op.DIVIDE if value.detail:
                return _own("divide", 2)
            case Op.FUNCTION:
                return f"{_FUNCTIONS[value.detail]}({listed})"
            case Op.GATHER:
                return f"detail::gathered<{'true' if value.detail else 'false'}>({listed})"
            case Op.LOSS:
                return _applied(f"detail::mapped<{self._type_of_loss(value.detail)}>", len(value.arguments))
            case Op.ROW_LOSS:
                return f"{self._type_of_loss(value.detail)}{{{{}}}}({listed})"
            case Op.RESULTS:
                return f"lossfold::values{{{{{listed}}}}}"
        return _OF_ANY.get(value.op) or (_OF_REALS if is_real(value.element) else _OF_INTEGERS)[value.op]


def _is_plain(value: Node) -> bool:
    """Whether a node is an operand or a Python number, or a real operand that one such number changes."""
    if value.op in (Op.ADD, Op.SUBTRACT, Op.MULTIPLY, Op.DIVIDE) and value.role == Role.ROW:
        row, number = sorted(value.arguments, key=lambda each: each.role != Role.ROW)
        return is_real(value.element) and row.op == Op.ARRAY and number.role == Role.NUMBER
    return value.op in (Op.ARRAY, Op.CONSTANT)


def _has_one_plain_sweep(stages: Sequence[Stage]) -> bool:
    """The functor's member `one_plain_sweep`, as lossfold/detail/rows/tape.hpp defines it."""
    sweeps = [stage.parts for stage in stages if stage.parts]
    nodes = [each for stage in stages for each in stage.nodes]
    if len(sweeps) != 1 or any(each.op in (Op.ROW_LOSS, Op.SHARED_EXTREME) for each in nodes):
        return False
    readers = [*sweeps[0], *(each for each in nodes if each.op == Op.AT)]
    return all(_is_plain(argument) for reader in readers for argument in reader.arguments)


def emit(
    steps: Sequence[Step], kinds: Sequence[str], in_double: bool, type_of_loss: Callable[[Any], str]
) -> str:
    """The source of the functor. `type_of_loss` gives the C++ type of a library loss that a step calls."""
    short = [position for position, kind in enumerate(kinds) if kind in SHORT_KINDS]
    stages = schedule(graph_of(steps, kinds), short)
    body = _Body(stages, type_of_loss)
    # A number that the result does not need is still one of the constructor's arguments.
    options = [step.detail + 1 + is_integer(step.element) for step in steps if step.op == "number"]
    members = f"  detail::option_value numbers[{max(options)}];\n" if options else ""
    if ROW in kinds:
        members += f"  static constexpr int reductions = {' + '.join(body.reductions.values()) or 1};\n"
        if _has_one_plain_sweep(stages):
            members += f"  using one_plain_sweep = {STRUCT};\n"
        templates = ", ".join(f"class A{i}" for i in range(len(kinds)))
        parameters = [f"A{i} a{i}" for i in range(len(kinds))]
        real, returns = f"typename A{kinds.index(ROW)}::context_type::compute_type", "auto"
    else:
        # T needs a default, since it cannot be deduced if all operands are integers.
        templates = f"class T = {'double' if in_double else 'float'}"
        parameters = [f"{'index_t' if kind in INTEGER_KINDS else 'T'} a{i}" for i, kind in enumerate(kinds)]
        real, returns = "detail::value_t<T>", "auto" if steps[-1].op == "results" else "T"
    statements = "".join(f"    auto {name} = {expression};\n" for expression, name in body.variables.items())
    return f"""\
namespace lossfold {{
struct {STRUCT} {{
{members}  template <{templates}>
  LOSSFOLD_HD {returns} operator()({", ".join(parameters)}) const {{
    using R = {real};
{statements}    return {body.result};
  }}
}};
}}"""
