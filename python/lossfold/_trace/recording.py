"""Records a function on a tape, by running it on `Value`s in place of arrays. `interpreter` reads the tape.

Keep this code simple: torch.compile traces it whenever a function has to be recorded at every call.
"""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from numbers import Real
from types import CodeType, FrameType
from typing import Any, NamedTuple, NoReturn, TypeAlias

from .._compile.definitions import MAX_RESULTS
from .._compile.describe import reductions_for
from .._compile.graph import Role
from .._losses.loss import Loss
from . import bytecode, inputs, program, tape, vocabulary
from .errors import LIBRARIES, Place, TraceError, package_of, require, too_large, users_frame, users_place
from .tape import Argument, Entry, Tape

Operand: TypeAlias = "Value | float"

_MAX_ENTRIES = 20_000  # Far above MAX_OPERATIONS, which does not count unused or repeated calls.
# A whole number up to this may be an axis, a norm's order or the 1 of `1 - p`, so the tape holds its value.
_SMALL = 8
_NO_AUTOGRAD_FUNCTIONS = (
    "a torch.autograd.Function cannot run in a loss, whose derivatives follow from its formula. "
    "Write `g + (value - g).detach()`, where `g` has the gradient you want, or apply it beforehand."
)
# The names that may stand in the second argument of `isinstance(value, ...)`.
_TESTABLE = {
    *("torch", "Tensor", "np", "numpy", "ndarray", "numbers", "Integral", "Number", "Real"),
    *("bool", "dict", "float", "int", "list", "str", "tuple"),
}


def _constant(number: Any) -> Argument:
    return tape.CONSTANT, number if isinstance(number, int) else float(number).hex()


class _Captured(NamedTuple):
    """An array that the function read from a global, a closure or an attribute."""

    array: Any
    argument: Argument
    version: int


class _Inspection(NamedTuple):
    """A moment at which native code asked for a value's class."""

    instruction: tuple[CodeType, int]
    autograd_nodes: int


class Recording:
    """One run of a function.

    Args:
        library: `tape.TORCH` or `tape.NUMPY`, whichever the arguments' arrays follow.
        of_rows: Whether the function is a row loss.
        numbers_may_change: Whether the numbers that it uses become inputs, and not constants of the formula.
        is_opaque: Whether it is recorded at every call; see `state`.
        is_kernel: Whether it is a kernel function.

    Attributes:
        inputs: The call's arguments, and then the arrays and numbers that the function captured.
        places: The user's line for each entry of the tape.
    """

    def __init__(
        self,
        given: Sequence[Any],
        library: str,
        of_rows: bool,
        numbers_may_change: bool,
        is_opaque: bool,
        is_kernel: bool,
    ) -> None:
        self.inputs = list(given)
        self.places: list[Place] = []
        self.library = library
        self._of_rows = of_rows
        self._numbers_may_change = numbers_may_change
        self._is_opaque = is_opaque
        self._is_kernel = is_kernel
        self._entries: list[tuple[Any, ...]] = []
        self._captured: list[_Captured] = []
        self._numbers: dict[float, int] = {}  # The position among the inputs of the first with each value.
        self._adopted: list[tuple[Value, Value]] = []  # Each deferred value, with its recorded twin.
        self._sees_grad_mode = inputs.grad_is_enabled()
        self._inspections: dict[int, _Inspection] = {}  # The latest one, by the id of its frame.

    def tape(self) -> Tape:
        return self.library, inputs.element_name(inputs.default_type()), tuple(self._entries)

    def input(self, argument: Argument) -> "Value":
        return self._append((tape.OPERATOR, tape.INPUT, (argument,), (), True))

    def call(self, spelling: str, name: str, given: Sequence[Any], keywords: dict[str, Any]) -> "Value":
        arguments = [self._argument(each) for each in given]
        if self._numbers_may_change and name in vocabulary.POWERS and _is_literal_exponent(given[-1]):
            arguments[-1] = _constant(given[-1])
        named = tuple([(key, self._argument(keywords[key])) for key in keywords])
        has_gradients = inputs.grad_is_enabled() or not self._sees_grad_mode
        return self._append((spelling, name, tuple(arguments), named, has_gradients))

    def finish(self, result: Any, name: str) -> None:
        are_several = isinstance(result, tuple | list) and not self._is_kernel
        for each in result if are_several else (result,):
            if not (type(each) is Value or isinstance(each, Real) or inputs.is_array(each)):
                allowed = "one value" if self._is_kernel else "one value or a flat tuple of values"
                raise TraceError(f"{name} must return {allowed}, not a {type(each).__name__}.")
        if are_several:
            require(0 < len(result) <= MAX_RESULTS, f"{name} may return 1 to {MAX_RESULTS} results.")
            self._append(
                (tape.OPERATOR, tape.RESULTS, tuple([self._argument(each) for each in result]), (), True)
            )
        else:
            self.call(tape.OPERATOR, tape.RETURN, (result,), {})
        for captured in self._captured:
            require(
                inputs.version_of(captured.array) == captured.version,
                f"{name} changes a tensor in place after its formula has used it. Use a `.clone()` of it.",
            )

    def saw_autograd_function(self, frame: FrameType) -> bool:
        """Notes that native code called by `frame` asks for a value's class, and detects `Function.apply`.

        That asks before and after it makes an autograd node. PyTorch's operators make none, as they are
        recorded.
        """
        now = _Inspection((frame.f_code, frame.f_lasti), inputs.autograd_node_count())
        before = self._inspections.get(id(frame), now)
        self._inspections[id(frame)] = now
        return before.instruction == now.instruction and before.autograd_nodes != now.autograd_nodes

    def _append(self, entry: tuple[Any, ...]) -> "Value":
        if len(self._entries) >= _MAX_ENTRIES:
            raise too_large(f"{program.MAX_OPERATIONS} operations")
        self._entries.append(entry)
        if not inputs.is_compiling():
            self.places.append(users_place())
            if self._inspections:
                self._inspections.pop(id(users_frame()), None)
        return Value(self, len(self._entries) - 1)

    def _argument(self, given: Any) -> Argument:
        if type(given) is Value:
            return tape.RESULT, self._own(given)._position
        if given is None or given is Ellipsis or isinstance(given, str | bool):
            return tape.PLAIN, given
        if isinstance(given, Real):
            return self._number(given, inputs.kind_of(given), Role.NUMBER)
        if isinstance(given, tuple | list):
            return tape.SEQUENCE, *[self._argument(each) for each in given]
        if inputs.is_device(given):
            return tape.PLAIN, "device"
        if (element := inputs.element_named(given)) is not None:
            return tape.ELEMENT, element
        if inputs.is_array(given):
            return self._array(given)
        require(not isinstance(given, slice), vocabulary.HOW_TO_INDEX)
        raise TraceError(f"a formula takes arrays and numbers, not a {type(given).__name__}.")

    def _own(self, value: "Value") -> "Value":
        """The value as one of this recording. A deferred call is recorded on its first use."""
        if value._recording is self:
            return value
        require(value._recording is None, "this value is left from another call. Keep none between calls.")
        for deferred, recorded in self._adopted:
            if deferred is value:
                return recorded
        recorded = self.call(*value._deferred_call)
        self._adopted.append((value, recorded))
        return recorded

    def _number(self, number: Any, kind: inputs.Kind, role: Role) -> Argument:
        if not self._numbers_may_change and kind.origin == inputs.PYTHON:
            return _constant(number)
        if inputs.is_compiling():
            from .._torch.compiling import as_constant

            number = as_constant(number)
        self.inputs.append(number)
        small = int(number) if -_SMALL <= number <= _SMALL and number == int(number) else None
        element, is_numpys = inputs.element_name(kind.element), kind.origin == inputs.NUMPY_NUMBER
        position = len(self.inputs) - 1
        is_plain = type(number) in (int, float) and number != 0  # The two zeros are equal, but not the same.
        first_equal = self._numbers.setdefault(number, position) if is_plain else position
        return tape.NUMBER, position, element, int(role), is_numpys, small, first_equal

    def _array(self, array: Any) -> Argument:
        kind = inputs.kind_of(array)
        # A kernel function's captured arrays stay arrays, since its matrix rereads them at each call.
        may_be_read = not kind.has_axes and not (self._is_kernel and self._is_opaque)
        if may_be_read and inputs.is_known_number(array, is_constant=not self._is_opaque):
            return self._number(array.item(), kind, Role.SHARED)
        for captured in self._captured:
            if captured.array is array:
                return captured.argument
        self.inputs.append(array)
        role = role_of(kind, self._of_rows and math.prod(inputs.shape_of(array)) != 1)
        argument = tape.ARRAY, len(self.inputs) - 1, inputs.element_name(kind.element), int(role)
        self._captured.append(_Captured(array, argument, inputs.version_of(array)))
        return argument


def role_of(kind: inputs.Kind, is_row: bool) -> Role:
    return Role.ROW if is_row else Role.SCALAR if kind.has_axes else Role.SHARED


def _is_literal_exponent(exponent: Any) -> bool:
    """Whether to specialize the formula: yes for `x ** 2`, but not for a variable that happens to be 2."""
    if not isinstance(exponent, int | float) or exponent not in (0.5, 2, 3):
        return False
    return inputs.is_compiling() or repr(exponent) in map(repr, users_frame().f_code.co_consts)


def record(spelling: str, name: str, given: Sequence[Any], keywords: dict[str, Any]) -> "Value":
    """Records a call in its arguments' recording, or defers it if they are all plain numbers."""
    for each in (*given, *keywords.values()):
        if type(each) is Value and each._recording is not None:
            return each._recording.call(spelling, name, given, keywords)
    return Value(None, -1, (spelling, name, given, keywords))


def _record_known(spelling: str, name: str, given: Sequence[Any], keywords: dict[str, Any]) -> "Value":
    if not vocabulary.knows(name):
        raise vocabulary.unsupported(spelling, name)
    return record(spelling, name, given, keywords)


def _record_loss(loss: Loss[...], given: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """A library loss becomes one entry. A traced loss's function is inlined."""
    function = getattr(loss, "function", None)
    if function is None:
        return record(tape.LOSS, loss.__name__, given, keywords)

    def copied(argument: Any) -> Any:  # The inner loss's changes in place must not reach its caller.
        return argument.clone() if type(argument) is Value else argument

    shared = {name: keywords.pop(name) for name in vocabulary.KEYWORDS_OF_EVERY_LOSS if name in keywords}
    result = function(
        *[copied(each) for each in given], **{name: copied(keywords[name]) for name in keywords}
    )
    if not isinstance(result, tuple | list):
        return record(tape.LOSS, tape.TRACED, (result,), shared)
    reductions = reductions_for(loss.__name__, len(result), shared.get("reduction", "mean"))
    each = [{**shared, "reduction": reduction} for reduction in reductions]
    return tuple([record(tape.LOSS, tape.TRACED, (value,), each[i]) for i, value in enumerate(result)])


def _unary(name: str) -> Callable[["Value"], "Value"]:
    return lambda a: record(tape.OPERATOR, name, (a,), {})


def _binary(name: str) -> Callable[[Any, Any], Any]:
    return lambda a, b: record(tape.OPERATOR, name, (a, b), {})


def _arithmetic(name: str) -> tuple[Callable[["Value", Operand], "Value"], ...]:
    """The operator, its reflected form, and its in-place form."""
    return _binary(name), lambda a, b: record(tape.OPERATOR, name, (b, a), {}), _binary(name + "_")


def _refusal(problem: str) -> Callable[..., NoReturn]:
    def refuse(*_arguments: Any, **_keywords: Any) -> NoReturn:
        raise TraceError(problem)

    return refuse


def _is_in_autograd_function(frame: FrameType | None) -> bool:
    while frame is not None and package_of(frame) == "torch":
        if frame.f_globals["__name__"] == "torch.autograd.function":
            return True
        frame = frame.f_back
    return False


class Value:
    """Stands for an array in a traced function: one element, one row, or one number for a row.

    It has a tensor's arithmetic and methods, and records each use.
    """

    def __init__(self, recording: Recording | None, position: int, deferred_call: Any = None) -> None:
        """The result of `lossfold.math` on plain numbers has no recording yet, only its `deferred_call`."""
        self._recording = recording
        self._position = position
        self._deferred_call = deferred_call

    __add__, __radd__, __iadd__ = _arithmetic("add")
    __sub__, __rsub__, __isub__ = _arithmetic("sub")
    __mul__, __rmul__, __imul__ = _arithmetic("mul")
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic("div")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic("floor_divide")
    __mod__, __rmod__, __imod__ = _arithmetic("remainder")
    __pow__, __rpow__, __ipow__ = _arithmetic("pow")
    __and__, __rand__, __iand__ = _arithmetic("bitwise_and")
    __or__, __ror__, __ior__ = _arithmetic("bitwise_or")
    __xor__, __rxor__, __ixor__ = _arithmetic("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _arithmetic("bitwise_left_shift")
    __rshift__, __rrshift__, __irshift__ = _arithmetic("bitwise_right_shift")
    __eq__ = _binary("eq")
    __ne__ = _binary("ne")
    __lt__ = _binary("lt")
    __le__ = _binary("le")
    __gt__ = _binary("gt")
    __ge__ = _binary("ge")
    __getitem__ = _binary("getitem")
    __neg__ = _unary("neg")
    __pos__ = _unary("positive")
    __abs__ = _unary("abs")
    __invert__ = _unary("bitwise_not")
    __hash__ = object.__hash__
    __pandas_priority__ = 5000  # Above a DataFrame's, so that `series * value` comes here too.

    __bool__ = _refusal(
        "`if`, `while`, `and`, `or`, `not`, `min` and `max` need a value that is not known while a loss is "
        "traced. Write `torch.where(condition, a, b)` or `lossfold.math.where`, with &, |, ~, `minimum` and "
        "`maximum`."
    )
    __float__ = __int__ = __index__ = __round__ = __array__ = _refusal(
        "Python's `math` functions, `float`, `int`, `range` and NumPy's constructors need a number that is "
        "not known while a loss is traced. Write `torch.exp` or `lossfold.math.exp` for `math.exp`, "
        "`x.to(dtype)` for a conversion, and take a loop's length from a closure."
    )
    __len__ = _refusal(
        "a row has no `len` and cannot be looped over. Write `row.size(-1)`, or `row.sum(-1)`."
    )
    __matmul__ = __rmatmul__ = _refusal("@ is not supported in a loss. For two rows write `(a * b).sum(-1)`.")
    __setitem__ = _refusal("elements cannot be assigned to. Write `x = where(condition, new, x)`.")
    __copy__ = __deepcopy__ = _refusal("a value cannot be copied so. Write `x.clone()`.")

    def __setattr__(self, name: str, value: Any) -> None:
        require(name.startswith("_"), f"`{name}` cannot be assigned to in a loss. Write `x = ...`.")
        object.__setattr__(self, name, value)

    def __iter__(self) -> Iterator["Value"]:
        """Only for `values, indices = row.max(-1)`."""
        if self._recording is None or Entry(*self._recording._entries[self._position]).name not in (
            "max",
            "min",
        ):
            self.__len__()
        return iter((self.values, self.indices))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in vocabulary.PROPERTIES:
            return record(tape.METHOD, name, (self,), {})
        if name == "shape":
            return _Shape(self)
        if name == "dtype" and self._recording is not None:
            return inputs.dtype_named(self._type()[0], self._recording.library)
        if name == "device" and self._recording is not None:
            return inputs.device_of(self._recording.inputs)
        if not vocabulary.knows(name):
            raise vocabulary.unsupported(tape.METHOD, name)
        return lambda *given, **keywords: record(tape.METHOD, name, (self, *given), keywords)

    def _type(self) -> tuple[str, bool]:
        assert self._recording is not None
        return program.type_at(self._recording.tape(), self._position, tuple(self._recording.places))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` reads this when the real type does not match.

        It is the only hook through which to answer a user's `isinstance`, and to detect an autograd.Function.
        """
        frame = sys._getframe(1)
        require(not _is_in_autograd_function(frame), _NO_AUTOGRAD_FUNCTIONS)
        if package_of(frame) == "abc" and frame.f_back is not None:
            frame = frame.f_back
        # PyTorch's own code must not take a value for a tensor, or it would try to read its memory.
        is_users = package_of(frame) not in LIBRARIES or frame.f_code.co_name == "is_tensor"
        if not is_users or self._recording is None:
            return Value
        tested = bytecode.classes_tested(frame.f_code, frame.f_lasti)
        if tested is None:
            is_direct = frame is sys._getframe(1)
            require(not (is_direct and self._recording.saw_autograd_function(frame)), _NO_AUTOGRAD_FUNCTIONS)
            return Value
        require(
            tested <= _TESTABLE,
            "`isinstance` can only tell tensors, NumPy's arrays and numbers apart in a loss. Write "
            "`isinstance(x, torch.Tensor)`, test `x.dtype`, or choose by a bool keyword.",
        )
        return inputs.class_of(*self._type(), self._recording.library, self._recording.inputs)

    @classmethod
    def __torch_function__(cls, function: Any, _types: Any, given: Any = (), keywords: Any = None) -> Any:
        if isinstance(function, Loss):
            return _record_loss(function, given, dict(keywords or {}))
        return _record_known(tape.TORCH, function.__name__, given, keywords or {})

    def __array_ufunc__(self, function: Any, method: str, *given: Any, **keywords: Any) -> Any:
        name = function.__name__ if method == "__call__" else f"{function.__name__}.{method}"
        # NumPy also calls this for an operator whose left operand is a NumPy scalar.
        is_operator = isinstance(given[0], Real) and hasattr(given[0], "dtype")
        return _record_known(tape.OPERATOR if is_operator else tape.NUMPY, name, given, keywords)

    def __array_function__(self, function: Any, _types: Any, given: Any, keywords: Any) -> Any:
        return _record_known(tape.NUMPY, function.__name__, given, keywords)


class _Shape:
    """A value's `shape`, of which only the last extent can be read."""

    def __init__(self, row: Value) -> None:
        self._row = row

    def __getitem__(self, axis: int) -> Value:
        return record(tape.OPERATOR, "size", (self._row, axis), {})

    __iter__ = _refusal("only the last extent is known in a loss. Write `row.shape[-1]`.")
