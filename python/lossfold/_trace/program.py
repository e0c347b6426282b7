"""Builds a `Program` from a tape: interprets it, checks and rewrites the graph, and caches the result."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .. import _C
from .._compile import graph
from .._compile.call import (
    ELEMENT,
    INTEGER,
    INTEGER_OPTION,
    LABEL,
    OPTION,
    PER_ROW,
    ROW_OPTION,
    Functor,
    constant_in_graphs,
)
from .._compile.definitions import traced_functor
from .._compile.elements import FLOAT32, FLOAT64, is_integer, is_real
from .._compile.graph import Node, Op, Role, node
from . import integers, rewrites, short_rows
from .errors import Place, TraceError, require, too_large
from .inlined_losses import inlined
from .interpreter import Interpreter
from .tape import Tape, entries_of

_MAX_OPERANDS = 12
MAX_OPERATIONS = 500
MAX_ROW_OPERATIONS = 200  # A row is lazy and is recomputed at each use, so each use counts.
MAX_REDUCTIONS = 16
_MAX_NUMBERS = 64  # The functor holds them, and a GPU kernel's arguments are limited to 4 KiB.

_AS_INTEGER = {ELEMENT: INTEGER, OPTION: INTEGER_OPTION, PER_ROW: LABEL}
_UNCOUNTED = (Op.CONVERT, Op.ROUND, Op.DETACH, Op.RESULTS)

Reader = Callable[[Sequence[Any]], float]  # Computes a number from a call's inputs.


@dataclass(frozen=True)
class Job:
    """What a program is built from, and cached by."""

    name: str
    tape: Tape
    operands: tuple[tuple[int, str], ...]  # Each array argument's position among the inputs, and its kind.
    is_kernel: bool  # A kernel function has no members, so its numbers become operands too.
    places: Sequence[Place] = field(compare=False)


class Program(NamedTuple):
    """A functor, and how to get its operands and options from a call's inputs."""

    functor: Functor
    positions: tuple[int, ...]  # Where its operands are among the inputs.
    numbers: tuple[Reader, ...]  # Its constructor's arguments, or a kernel function's first operands.
    switches_gradients_off: bool = False


class TooManyNumbers(Exception):
    pass


def most_operands(is_kernel: bool) -> int:
    """A kernel function's operands are its parameters and the squared distance."""
    return _C.most_kernel_parameters + 1 if is_kernel else _MAX_OPERANDS


def _check_size(result: Node) -> None:
    nodes = graph.in_order(result)
    if sum(each.op not in _UNCOUNTED for each in nodes) > MAX_OPERATIONS:
        raise too_large(f"{MAX_OPERATIONS} operations")
    swept = {(Op.LOGSUMEXP, each.arguments) for each in nodes if each.op in (Op.LOGSUMEXP, Op.LOG_SOFTMAX)}
    others = [each for each in nodes if each.op in graph.REDUCTIONS and each.op != Op.LOGSUMEXP]
    if len(swept) + len(others) > MAX_REDUCTIONS:
        raise too_large(f"{MAX_REDUCTIONS} reductions and indexings of rows")
    copies: dict[Node, int] = {}
    for each in nodes:
        own = sum((copies[argument] for argument in each.arguments), start=each.op not in _UNCOUNTED)
        copies[each] = own if each.role == Role.ROW else 0
        if own > MAX_ROW_OPERATIONS and each.role == Role.ROW:
            raise too_large(f"{MAX_ROW_OPERATIONS} operations in one row, counting each use of another")


def _halves(whole: Reader) -> list[Reader]:
    """Splits a 64-bit integer into its upper and lower 32 bits, which doubles hold exactly."""

    def checked(inputs: Sequence[Any]) -> int:
        number = whole(inputs)
        if not (isinstance(number, int) and -(2**63) <= number < 2**63):
            raise ValueError(f"a loss needs an integer of 64 bits here, not {number}. Pass a float.")
        return number

    return [lambda inputs: checked(inputs) >> 32, lambda inputs: checked(inputs) & 0xFFFFFFFF]


def _lowered(result: Node) -> tuple[Node, str]:
    """The graph that is emitted, and the type that it computes in."""
    result = integers.lower(integers.prefer_reals(result))
    working = FLOAT64 if rewrites.needs_double(result) else FLOAT32
    result = inlined(rewrites.in_one_precision(result, working))
    result = rewrites.exact_quotients(rewrites.shared_rows(result))
    return rewrites.without_masked_classes(rewrites.stable_forms(result)), working


def _as_returned(value: Node, default_real: str) -> tuple[Node, str | tuple[str, ...]]:
    """The function's result, or its `Op.RESULTS`, as the reals that a kernel returns, and their types."""
    if value.op != Op.RESULTS:
        is_kept = is_real(value.element) and value.role > Role.NUMBER
        value = value if is_kept else graph.convert(value, default_real)
        return value, value.element
    results = [
        _as_returned(each, default_real)[0] if is_real(each.element) else each for each in value.arguments
    ]
    root = node(Op.RESULTS, *map(integers.as_exact_real, results), element=FLOAT32, role=Role.SCALAR)
    return root, tuple(each.element for each in results)


def program_for(
    name: str, value: Node, given: dict[int, str], default_real: str, is_kernel: bool = False
) -> Program:
    """The program of a graph. `given` has the kind of each array that is an operand, by its position."""
    require(
        value.role != Role.ROW,
        f"{name} returns a row. Reduce it to one number, as with `.sum(-1)`; labels go in `per_row`.",
    )
    value, returned = _as_returned(value, default_real)
    result = rewrites.small_powers(value)
    _check_size(result)

    arrays = {each.detail: each.role for each in graph.in_order(result) if each.op in (Op.ARRAY, Op.INDICES)}
    captured = {
        position: ROW_OPTION if role == Role.ROW else OPTION
        for position, role in sorted(arrays.items())
        if position not in given
    }
    operands = short_rows.marked(result, captured | given)
    limit = most_operands(is_kernel)
    if len(operands) > limit:
        raise too_large(f"{limit} arrays, counting those that it reads")

    result, working = _lowered(result)
    integers_read = {
        each.detail for each in graph.in_order(result) if each.op == Op.ARRAY and not is_real(each.element)
    }
    kinds = tuple(_AS_INTEGER[kind] if at in integers_read else kind for at, kind in operands.items())
    changing = graph.changing_numbers(result)
    numbers = [
        reader
        for each in changing
        for reader in (_halves if is_integer(each.element) else lambda read: [read])(graph.evaluator(each))
    ]
    room = limit - len(operands) if is_kernel else _MAX_NUMBERS
    are_reals = all(is_real(each.element) for each in changing)
    if numbers and (len(numbers) > room or (is_kernel and not are_reals)):
        raise TooManyNumbers
    if is_kernel:
        kinds = (OPTION,) * len(numbers) + kinds
    try:
        steps = graph.flattened(result, tuple(operands), numbers_are_operands=is_kernel)
    except OverflowError as error:
        raise TraceError(str(error)) from None
    functor = traced_functor(name, kinds, returned, working == FLOAT64, steps)
    return Program(functor, tuple(operands), tuple(numbers))


def _build(job: Job, fixed: Sequence[Any]) -> Program:
    interpreter = Interpreter(job.tape, job.places, fixed)
    value, default_real = interpreter.value_at(-1), interpreter.dialect.default_real
    found = program_for(job.name, value, dict(job.operands), default_real, job.is_kernel)
    switches_gradients_off = not all(entry.has_gradients for entry in entries_of(job.tape))
    return found._replace(switches_gradients_off=switches_gradients_off)


@functools.lru_cache(maxsize=1024)
def _cached(job: Job, fixed: tuple[Any, ...]) -> Program | None:
    try:
        return _build(job, fixed)
    except TooManyNumbers:
        return None
    except TraceError as error:
        # An error about the whole formula has no line of its own, so blame its last operation.
        is_placed = not job.places or error.place in job.places
        raise error if is_placed else TraceError(error.problem, job.places[-2]) from None


def program_of(job: Job, numbers: Callable[[], tuple[Any, ...]]) -> tuple[Program, bool]:
    """The program, and whether it holds for other values of the numbers.

    Args:
        numbers: Returns the inputs, with None for each that is not a number. A function with more numbers
            than a functor has room for is compiled for their values.
    """
    if (program := _cached(job, ())) is not None:
        return program, True
    program = _cached(job, numbers())
    assert program is not None
    return program, False


@functools.lru_cache(maxsize=1024)
def _type_at(job: Job, position: int) -> tuple[str, bool]:
    value = Interpreter(job.tape, job.places).value_at(position)
    return value.element, value.role == Role.NUMBER


@constant_in_graphs
def type_at(recorded: Tape, position: int, places: Sequence[Place]) -> tuple[str, bool]:
    """The element type of an entry's result, and whether that is a Python number."""
    return _type_at(Job("", recorded, (), is_kernel=False, places=places), position)
