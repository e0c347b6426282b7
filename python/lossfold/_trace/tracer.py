"""Turns a function and one call's arguments into a functor, and records the function only when it must."""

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
    """A parameter of the traced function."""

    name: str
    kind: str  # An operand kind of `_compile.call`. A keyword's is OPTION, or ROW_OPTION if it may be a row.
    is_positional: bool


class Traced(NamedTuple):
    """A functor, with its operands and its constructor's arguments for one call."""

    functor: Functor
    arrays: list[Array]
    numbers: tuple[float, ...]


class _Runs(NamedTuple):
    """The cached recordings, which are valid while `state` holds."""

    state: State
    # By the arguments' `Kind`s and the default dtype: a program, and the numbers that it captured.
    known: dict[tuple[Any, ...], tuple[Program, list[Any]]]


class Tracer:
    """Traces one function. `values` and `kinds` follow `parameters`: the keywords, then the operands."""

    def __init__(
        self, function: Callable[..., Any], name: str, parameters: Sequence[Parameter], is_kernel: bool
    ) -> None:
        self._function, self._name, self._parameters, self._is_kernel = function, name, parameters, is_kernel
        self._keywords = [each.kind for each in parameters if each.kind in (OPTION, ROW_OPTION)]
        # Operands come before the keywords that may be given by position.
        in_call_order = *parameters[len(self._keywords) :], *parameters[: len(self._keywords)]
        self._positional = [each.name for each in in_call_order if each.is_positional]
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
        found, all_inputs = self._program(values, kinds)
        if found.switches_gradients_off and inputs.is_in_forward_mode():
            raise NotImplementedError(
                f"lossfold: {self._name} switches gradients off, which forward mode ignores. Use `detach`."
            )
        numbers = tuple([float(read(all_inputs)) for read in found.numbers]) if found.numbers else ()
        return Traced(found.functor, [all_inputs[position] for position in found.positions], numbers)

    def _current_runs(self) -> _Runs:
        runs = self._runs
        if runs is None or not runs.state.holds():
            runs = self._runs = _Runs(state_of(self._function), {})
        return runs

    def _program(self, values: list[Any], kinds: tuple[Kind, ...]) -> tuple[Program, list[Any]]:
        """The program for these arguments, and its inputs: the arguments, then what the function captured."""
        state, known = self._current_runs()
        key = kinds, inputs.default_type()
        if (run := known.get(key)) is not None:
            found, captured = run
            return found, values + captured
        is_opaque = state.is_opaque or inputs.ANY_OBJECT in kinds
        recording = self._record(values, kinds, is_opaque, state.has_numbers)
        job = Job(self._name, recording.tape(), self._operands(kinds), self._is_kernel, recording.places)
        found, is_general = program.program_of(job, lambda: self._numbers(recording.inputs, job.operands))
        captured = recording.inputs[len(values) :]
        if is_general and not is_opaque and all(isinstance(each, Real) for each in captured):
            known[key] = found, captured
        return found, recording.inputs

    def _numbers(self, all_inputs: Sequence[Any], operands: Sequence[tuple[int, str]]) -> tuple[Any, ...]:
        """The inputs that are numbers, with None for the rest. A kernel's keywords stay operands."""
        passed = dict(operands) if self._is_kernel else {}
        return tuple(
            each if isinstance(each, Real) and i not in passed else None for i, each in enumerate(all_inputs)
        )

    def _operands(self, kinds: tuple[Kind, ...]) -> tuple[tuple[int, str], ...]:
        """The position and kind of each argument that the functor takes: operands and array keywords."""
        return tuple(
            (position, OPTION if parameter.kind == ROW_OPTION and not kind.is_row else parameter.kind)
            for position, (parameter, kind) in enumerate(zip(self._parameters, kinds, strict=True))
            if position >= len(self._keywords) or kind.origin not in (STATIC, PYTHON, NUMPY_NUMBER)
        )

    def _record(
        self, values: list[Any], kinds: tuple[Kind, ...], is_opaque: bool, has_numbers: bool
    ) -> Recording:
        library = tape.TORCH if any(kind.origin == tape.TORCH for kind in kinds) else tape.NUMPY
        # A recording that will be cached must show the function's own `no_grad`, not its caller's.
        with contextlib.nullcontext() if is_opaque else inputs.with_gradients():
            numbers_may_change = is_opaque or has_numbers
            recording = Recording(
                values, library, self._of_rows, numbers_may_change, is_opaque, self._is_kernel
            )
            named = {}
            for position, (parameter, kind) in enumerate(zip(self._parameters, kinds, strict=True)):
                value = values[position]
                if kind.origin != STATIC:
                    value = recording.input(_input(position, parameter, kind))
                named[parameter.name] = value
            positional = [named.pop(name) for name in self._positional]
            recording.finish(self._function(*positional, **named), self._name)
        return recording

    def _trace_in_graph(self, values: list[Any], kinds: tuple[Kind, ...]) -> Traced | None:
        """Traces under torch.compile, which interprets this but runs the `constant_in_graphs` functions.

        Returns None if the function has to be traced outside the graph.
        """
        from .._torch.compiling import as_constant

        given = [
            value if kind.origin == STATIC else as_constant(value)
            for value, kind in zip(values, kinds, strict=True)
        ]
        plain = tuple([tuple(kind) for kind in kinds]), str(inputs.device_of(values))
        all_inputs = values
        is_opaque, has_numbers = _state_in_graph(self._key)
        fields = None
        if not is_opaque:
            # Read the function's variables here too, so that torch.compile guards on them.
            guards = [] if self._runs is None else self._runs.state.guards
            current = [read() for read, _ in guards]
            seen = [
                as_constant(now) if isinstance(now, int | float) else now is value
                for now, (_, value) in zip(current, guards, strict=True)
            ]
            fields = _traced_for_graph(self._key, *plain, tuple(given), tuple(seen))
        if fields is None:
            recording = self._record(values, kinds, is_opaque, has_numbers)
            all_inputs = recording.inputs
            numbers = tuple([as_constant(each) for each in all_inputs])
            fields = _recorded_for_graph(self._key, *plain, tuple(given), recording.tape(), numbers)
        if fields is None:
            return None
        functor, positions, numbers = fields
        return Traced(Functor(*functor), [all_inputs[position] for position in positions], numbers)


def _kind_of_keyword(value: Any, declared: str) -> Kind:
    if value is None or isinstance(value, bool | str):
        return Kind(STATIC, value)
    if not (isinstance(value, float | int | Real) or inputs.is_array(value)):
        return inputs.ANY_OBJECT
    kind = inputs.kind_of(value)
    if declared == ROW_OPTION and kind.has_axes and math.prod(inputs.shape_of(value)) != 1:
        return Kind(kind.origin, kind.element, has_axes=True, is_row=True)
    return kind


def _input(position: int, parameter: Parameter, kind: Kind) -> tape.Argument:
    element = inputs.element_name(kind.element)
    if kind.origin in (PYTHON, NUMPY_NUMBER) and parameter.kind != ROW:
        return tape.NUMBER, position, element, int(Role.NUMBER), kind.origin == NUMPY_NUMBER, None, position
    return tape.ARRAY, position, element, int(role_of(kind, kind.is_row or parameter.kind == ROW))


# Under torch.compile the functions below can take and return only constants. So they find their tracer by a
# key, and return a `Program` as the plain tuple (functor, positions, numbers).
_BY_KEY: "weakref.WeakValueDictionary[str, Tracer]" = weakref.WeakValueDictionary()
_Fields = tuple[tuple[Any, ...], tuple[int, ...], tuple[float, ...]]


def _fields(found: Program, all_inputs: Sequence[Any]) -> _Fields:
    return tuple(found.functor), found.positions, tuple(float(read(all_inputs)) for read in found.numbers)


def _stand_ins(kinds: Sequence[Any], device: str, given: Sequence[Any]) -> tuple[list[Any], tuple[Kind, ...]]:
    """Arguments to record with: the constants `given`, and an empty tensor for each array."""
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
    """None if the function captures arrays, which the graph has to compute. `_state` only adds guards."""
    found, all_inputs = _BY_KEY[key]._program(*_stand_ins(kinds, device, given))
    return _fields(found, all_inputs) if max(found.positions) < len(given) else None


@constant_in_graphs
def _recorded_for_graph(
    key: str, kinds: Sequence[Any], device: str, given: Sequence[Any], recorded: Tape, numbers: Sequence[Any]
) -> _Fields | None:
    """None unless an eager run makes as many calls: the compiler hides `isinstance` and autograd.Function."""
    tracer = _BY_KEY[key]
    values, named = _stand_ins(kinds, device, given)
    real = tracer._record(values, named, is_opaque=True, has_numbers=True)
    if len(tape.entries_of(real.tape())) != len(tape.entries_of(recorded)):
        return None
    job = Job(tracer._name, recorded, tracer._operands(named), is_kernel=False, places=real.places)
    return _fields(program.program_of(job, lambda: tracer._numbers(numbers, ()))[0], numbers)
