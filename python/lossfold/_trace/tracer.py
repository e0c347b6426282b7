"""Runs a function when it has to be, and gives what a call of it needs."""

import contextlib
import math
import uuid
import weakref
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, NamedTuple

from .._compile.call import OPTION, ROW, ROW_OPTION, Array, Functor, constant_in_graphs
from .._compile.graph import Role
from . import inputs, program, tape
from .inputs import NUMPY_NUMBER, PYTHON, STATIC, Kind
from .program import Job, Program
from .recording import Recording, role_of
from .state import State, state_of
from .tape import Tape


class Parameter(NamedTuple):
    name: str
    kind: str  # Of an operand. A keyword is a OPTION, or a ROW_OPTION if it may be a row.
    is_positional: bool


class Traced(NamedTuple):
    functor: Functor
    arrays: list[Array]
    numbers: tuple[float, ...]


class _Runs(NamedTuple):
    """For each tuple of `Kind`s, a program and the numbers that the function brought in."""

    state: State
    known: dict[tuple[Any, ...], tuple[Program, list[Any]]]


class Tracer:
    """Its arguments are always those of all `parameters`, in their order: the keywords, then the operands."""

    def __init__(
        self, function: Callable[..., Any], name: str, parameters: Sequence[Parameter], is_kernel: bool
    ) -> None:
        self._function, self._name, self._parameters, self._is_kernel = function, name, parameters, is_kernel
        self._keywords = [each.kind for each in parameters if each.kind in (OPTION, ROW_OPTION)]
        self._of_rows = any(each.kind == ROW for each in parameters)
        self._runs: _Runs | None = None
        self._key = uuid.uuid4().hex
        _BY_KEY[self._key] = self

    def kinds_of(self, values: Sequence[Any]) -> tuple[Kind, ...]:
        count = len(self._keywords)
        operands = tuple(map(inputs.kind_of, values[count:]))
        return (*map(_kind_of_keyword, values, self._keywords), *operands) if count else operands

    def trace(self, values: list[Any], kinds: tuple[Kind, ...]) -> Traced:
        if inputs.is_compiling():
            from .._torch.compiling import outside_the_graph

            traced = None if inputs.ANY_OBJECT in kinds else self._trace_in_graph(values, kinds)
            return outside_the_graph(self.trace, values, kinds) if traced is None else traced
        found, every = self._program(values, kinds)
        if found.switches_gradients_off and inputs.is_in_forward_mode():
            raise NotImplementedError(
                f"lossfold: {self._name} switches gradients off, which forward mode ignores. Use `detach`."
            )
        numbers = tuple([float(read(every)) for read in found.numbers]) if found.numbers else ()
        return Traced(found.functor, [every[position] for position in found.positions], numbers)

    def _current_runs(self) -> _Runs:
        runs = self._runs
        if runs is None or not runs.state.holds():
            runs = self._runs = _Runs(state_of(self._function), {})
        return runs

    def _program(self, values: list[Any], kinds: tuple[Kind, ...]) -> tuple[Program, list[Any]]:
        """With its inputs."""
        state, known = self._current_runs()
        key = kinds, inputs.default_type()
        if (run := known.get(key)) is not None:
            return run[0], values + run[1]
        is_opaque = state.is_opaque or inputs.ANY_OBJECT in kinds
        recording = self._record(values, kinds, is_opaque, is_opaque or state.has_numbers)
        job = Job(self._name, recording.tape(), self._operands(kinds), self._is_kernel, recording.places)
        found, is_general = program.program_of(job, lambda: self._numbers(recording.inputs, job.operands))
        brought = recording.inputs[len(values) :]
        if is_general and not is_opaque and all(isinstance(each, Real) for each in brought):
            known[key] = found, brought
        return found, recording.inputs

    def _numbers(self, every: Sequence[Any], operands: Sequence[tuple[int, str]]) -> tuple[Any, ...]:
        """The inputs that are numbers, and None for the others. A kernel's keywords stay operands."""
        passed = dict(operands) if self._is_kernel else {}
        return tuple(
            each if isinstance(each, Real) and i not in passed else None for i, each in enumerate(every)
        )

    def _operands(self, kinds: tuple[Kind, ...]) -> tuple[tuple[int, str], ...]:
        """The arguments that the functor takes. A keyword that is no array is none of them."""
        return tuple(
            (position, OPTION if parameter.kind == ROW_OPTION and not kind.is_row else parameter.kind)
            for position, (parameter, kind) in enumerate(zip(self._parameters, kinds, strict=True))
            if position >= len(self._keywords) or kind.origin not in (STATIC, PYTHON, NUMPY_NUMBER)
        )

    def _record(
        self, values: list[Any], kinds: tuple[Kind, ...], is_opaque: bool, has_state: bool
    ) -> Recording:
        library = tape.TORCH if any(kind.origin == tape.TORCH for kind in kinds) else tape.NUMPY
        # A run that is kept must see where the function itself switches gradients off.
        with contextlib.nullcontext() if is_opaque else inputs.with_gradients():
            recording = Recording(values, library, self._of_rows, has_state, is_opaque, self._is_kernel)
            positional, named = [], {}
            for position, (parameter, kind) in enumerate(zip(self._parameters, kinds, strict=True)):
                value = values[position]
                if kind.origin != STATIC:
                    value = recording.input(_input(position, parameter, kind))
                named[parameter.name] = value
            # Operands come before the keywords that may be given by position.
            for parameter in (
                *self._parameters[len(self._keywords) :],
                *self._parameters[: len(self._keywords)],
            ):
                if parameter.is_positional:
                    positional.append(named.pop(parameter.name))
            recording.finish(self._function(*positional, **named), self._name)
        return recording

    def _trace_in_graph(self, values: list[Any], kinds: tuple[Kind, ...]) -> Traced | None:
        """torch.compile interprets this, and calls the functions below for real. None if it cannot."""
        from .._torch.compiling import as_constant

        given = [
            value if kind.origin == STATIC else as_constant(value)
            for value, kind in zip(values, kinds, strict=True)
        ]
        plain = tuple([tuple(kind) for kind in kinds]), str(inputs.device_of(values))
        every = values
        is_opaque, has_numbers = _state_in_graph(self._key)
        fields = None
        if not is_opaque:
            # Reading what the function reads makes the compiler watch it.
            guards = [] if self._runs is None else self._runs.state.guards
            current = [read() for read, _ in guards]
            seen = [
                as_constant(now) if isinstance(now, int | float) else now is value
                for now, (_, value) in zip(current, guards, strict=True)
            ]
            fields = _traced_for_graph(self._key, *plain, tuple(given), tuple(seen))
        if fields is None:
            recording = self._record(values, kinds, is_opaque, is_opaque or has_numbers)
            every = recording.inputs
            numbers = tuple([as_constant(each) for each in every])
            fields = _recorded_for_graph(self._key, *plain, tuple(given), recording.tape(), numbers)
        if fields is None:
            return None
        functor, positions, numbers = fields
        return Traced(Functor(*functor), [every[position] for position in positions], numbers)


def _kind_of_keyword(value: Any, declared: str) -> Kind:
    if value is None or isinstance(value, bool | str):
        return Kind(STATIC, value)
    if not (isinstance(value, float | int | Real) or inputs.is_array(value)):
        return inputs.ANY_OBJECT
    kind = inputs.kind_of(value)
    if declared == ROW_OPTION and kind.has_axes and math.prod(inputs.shape_of(value)) != 1:
        return Kind(kind.origin, kind.element, True, True)
    return kind


def _input(position: int, parameter: Parameter, kind: Kind) -> tape.Argument:
    element = inputs.element_name(kind.element)
    if kind.origin in (PYTHON, NUMPY_NUMBER) and parameter.kind != ROW:
        return tape.NUMBER, position, element, int(Role.NUMBER), kind.origin == NUMPY_NUMBER, None
    return tape.ARRAY, position, element, int(role_of(kind, kind.is_row or parameter.kind == ROW))


# torch.compile can pass these functions only constants, and takes only such from them.
_BY_KEY: "weakref.WeakValueDictionary[str, Tracer]" = weakref.WeakValueDictionary()
_Fields = tuple[tuple[Any, ...], tuple[int, ...], tuple[float, ...]]


def _fields(found: Program, every: Sequence[Any]) -> _Fields:
    return tuple(found.functor), found.positions, tuple(float(read(every)) for read in found.numbers)


def _stand_ins(kinds: Sequence[Any], device: str, given: Sequence[Any]) -> tuple[list[Any], tuple[Kind, ...]]:
    named = tuple(Kind(*kind) for kind in kinds)
    arrays = (tape.TORCH, tape.NUMPY)
    return [
        inputs.empty_tensor(device) if kind.origin in arrays else value
        for kind, value in zip(named, given, strict=True)
    ], named


@constant_in_graphs
def _state_in_graph(key: str) -> tuple[bool, bool]:
    state = _BY_KEY[key]._current_runs().state
    return state.is_opaque, state.has_numbers


@constant_in_graphs
def _traced_for_graph(
    key: str, kinds: Sequence[Any], device: str, given: Sequence[Any], _state: Any
) -> _Fields | None:
    """None if the function brings in arrays, which the graph has to compute."""
    found, every = _BY_KEY[key]._program(*_stand_ins(kinds, device, given))
    return _fields(found, every) if max(found.positions) < len(given) else None


@constant_in_graphs
def _recorded_for_graph(
    key: str, kinds: Sequence[Any], device: str, given: Sequence[Any], recorded: Tape, numbers: Sequence[Any]
) -> _Fields | None:
    """None unless a real run makes the same calls: the compiler hides `isinstance` and autograd.Function."""
    tracer = _BY_KEY[key]
    values, named = _stand_ins(kinds, device, given)
    real = tracer._record(values, named, is_opaque=True, has_state=True)
    if len(real.tape()[-1]) != len(recorded[-1]):
        return None
    job = Job(tracer._name, recorded, tracer._operands(named), False, real.places)
    return _fields(program.program_of(job, lambda: tracer._numbers(numbers, ()))[0], numbers)
