"""Writes the steps of a traced function as a C++ functor, with one statement for each step.

python/include/traced.hpp has the operations that the C++ library lacks. The steps may come from a file, so
none of their text enters the source: names are looked up in tables, and numbers are parsed and printed again.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from .call import INTEGER_KINDS, ROW
from .elements import BITS, BOOL, CPP_TYPES, REALS, is_integer, is_real
from .graph import FUNCTIONS, REDUCTIONS, Op, Step

STRUCT = "traced_loss"  # The functor's type, in the namespace lossfold.

_MAX_OPTIONS = 256  # As many as fit in the 4 KiB of a GPU kernel's arguments.
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_FUNCTIONS = {name: f"lossfold::{name}" for name in FUNCTIONS}
_FIRST_EXTREMES = {"max": "lossfold::max({})", "min": "lossfold::min({})"}
_SHARED_EXTREMES = {"max": "python::shared_max({})", "min": "-python::shared_max(-{})"}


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
_REDUCTIONS_OF_SHARED_EXTREME = 3


def _index(given: Any, count: int) -> int:
    if type(given) is not int or not 0 <= given < count:
        raise IndexError(f"{given!r} is not an index below {count}")
    return given


def _constant(step: Step) -> str:
    if step.element == BOOL:
        return "true" if step.detail else "false"
    if is_integer(step.element):
        whole = _index(step.detail + 2**63, 2**64) - 2**63
        return f"index_t({whole + 1}LL - 1)" if whole == -(2**63) else f"index_t({whole}LL)"
    number = float.fromhex(step.detail)
    if math.isfinite(number):
        return f"R({number.hex()})"
    return f"{'-' if number < 0 else ''}detail::scalar::{'nan' if math.isnan(number) else 'infinity'}<R>()"


def _conversion(before: str, after: str) -> str:
    if is_real(after):
        return _own("to_real", 1)
    return _own("truncate", 1) if is_real(before) else _own("to_integer", 1) if before == BOOL else "{}"


class _Body:
    """The statements of the call operator. Steps with the same C++ expression share one variable."""

    def __init__(self, steps: Sequence[Step], operand_count: int, type_of_loss: Callable[[Any], str]) -> None:
        self.variables: dict[str, str] = {}  # By their expressions.
        self.reductions: dict[str, str] = {}  # How many row reductions each variable takes, in C++.
        self.option_count = 0
        self.results: list[str] = []  # The variable of each step.
        self._steps, self._operand_count, self._type_of_loss = steps, operand_count, type_of_loss
        for step in steps:
            self.results.append(self._variable(self._expression(Op[step.op.upper()], step)))

    def _variable(self, expression: str, reductions: object = None) -> str:
        name = self.variables.setdefault(expression, f"v{len(self.variables)}")
        if reductions is not None:
            self.reductions[name] = str(reductions)
        return name

    def _option(self, step: Step) -> str:
        first = _index(step.detail, _MAX_OPTIONS)
        self.option_count = max(self.option_count, first + 1 + is_integer(step.element))
        if is_integer(step.element):
            return f"python::joined(numbers[{first}], numbers[{first + 1}])"
        return f"numbers[{first}].as<R>()" + (" != 0" if step.element == BOOL else "")

    def _expression(self, op: Op, step: Step) -> str:
        cpp_type = CPP_TYPES[step.element]
        if op == Op.CONSTANT:
            return _constant(step)
        if op == Op.NUMBER:
            return self._option(step)
        if op == Op.ARRAY:
            operand = f"a{_index(step.detail, self._operand_count)}"
            return f"python::as_real<R>({operand})" if is_real(step.element) else f"index_t({operand})"
        arguments = [self.results[_index(each, len(self.results))] for each in step.arguments]
        if op in (Op.LOGSUMEXP, Op.LOG_SOFTMAX, Op.NEGATIVE_ENTROPY):
            return self._of_softmax(op, *arguments)
        template = self._format(op, step)
        if template.replace("{{}}", "").count("{}") != len(arguments):
            raise TypeError(f"{op.name} does not take {len(arguments)} arguments")
        expression = template.format(*arguments)
        if op == Op.ROW_LOSS:
            self._variable(expression, f"detail::reductions_of<{self._type_of_loss(step.detail)}>")
        elif op in REDUCTIONS:
            self._variable(expression, _REDUCTIONS_OF_SHARED_EXTREME if op == Op.SHARED_EXTREME else 1)
        # Integers are computed in 64 bits, so a narrower type wraps around after each step.
        wraps = is_integer(step.element) and BITS[step.element] < 64 and op != Op.SELECT
        return _own(f"wrap<{cpp_type}>", 1).format(expression) if wraps else expression

    def _of_softmax(self, op: Op, row: str) -> str:
        """These three operations share one reduction of their row."""
        total = self._variable(f"lossfold::split_logsumexp({row})", 1)
        if op == Op.LOGSUMEXP:
            return f"{total}.excess + {total}.largest"
        if op == Op.LOG_SOFTMAX:
            return f"lossfold::log_softmax({row}, {total})"
        expression = f"python::negative_entropy({row}, {total})"
        self._variable(expression, 1)
        return expression

    def _format(self, op: Op, step: Step) -> str:
        listed = ", ".join(["{}"] * len(step.arguments))
        match op:
            case Op.CONVERT:
                return _conversion(self._steps[step.arguments[0]].element, step.element)
            case Op.ROUND:
                return _own(f"round_to<{REALS[step.detail]}>", 1)
            case Op.COMPARE:
                return f"{{}} {_COMPARISONS[step.detail]} {{}}"
            case Op.DIVIDE if step.detail:
                return _own("divide", 2)
            case Op.FUNCTION:
                return f"{_FUNCTIONS[step.detail]}({listed})"
            case Op.FIRST_EXTREME:
                return _FIRST_EXTREMES[step.detail]
            case Op.SHARED_EXTREME:
                return _SHARED_EXTREMES[step.detail]
            case Op.LOSS:
                return _applied(f"detail::mapped<{self._type_of_loss(step.detail)}>", len(step.arguments))
            case Op.ROW_LOSS:
                return f"{self._type_of_loss(step.detail)}{{{{}}}}({listed})"
            case Op.RESULTS:
                return f"lossfold::values{{{{{listed}}}}}"
        return _OF_ANY.get(op) or (_OF_REALS if is_real(step.element) else _OF_INTEGERS)[op]


def emit(
    steps: Sequence[Step], kinds: Sequence[str], in_double: bool, type_of_loss: Callable[[Any], str]
) -> str:
    """The source of the functor. `type_of_loss` gives the C++ type of a library loss that a step calls."""
    body = _Body(steps, len(kinds), type_of_loss)
    members = f"  detail::option_value numbers[{body.option_count}];\n" if body.option_count else ""
    if ROW in kinds:
        members += f"  static constexpr int reductions = {' + '.join(body.reductions.values()) or 1};\n"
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
{statements}    return {body.results[-1]};
  }}
}};
}}"""
