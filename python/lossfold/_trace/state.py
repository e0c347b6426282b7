"""Decides when a function has to be recorded again.

Its bytecode shows which globals, closure variables and attributes it reads. If each is a number, a string, a
pure library function, or a function that itself passes this test, a recording stays valid until one of them
is rebound, which guards check at each call. A function that reads anything else, such as a tensor, a list or
a random generator, is "opaque", and is recorded at every call.
"""

import enum
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Real
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, TypeAlias

from .._losses.loss import Loss
from . import bytecode, inputs, vocabulary
from .errors import LIBRARIES

_TRUSTED = (*LIBRARIES, "scipy", "math", "operator", "_operator", "builtins")
_PURE = frozenset(
    {
        *("abs", "all", "any", "enumerate", "isinstance", "len", "range", "reversed", "round", "zip"),
        *("append", "dict", "items", "list", "tuple"),
        *("as_tensor", "tensor", "device", "dtype", "shape", "eps", "finfo", "iinfo", "tiny"),
        *("enable_grad", "inference_mode", "no_grad", "set_grad_enabled"),
    }
)
_MISSING = object()


Reader: TypeAlias = Callable[[], Any]


@dataclass
class State:
    """What a function's recording depends on."""

    guards: list[tuple[Reader, Any]] = field(default_factory=list)  # Each with the object it must return.
    codes: list[tuple[FunctionType, CodeType]] = field(default_factory=list)
    is_opaque: bool = False  # Whether the guards may miss a change.
    has_numbers: bool = False  # Whether it reads a number, which a later call may find changed.

    def holds(self) -> bool:
        for function, code in self.codes:
            if function.__code__ is not code:
                return False
        try:
            for read, value in self.guards:  # A generator would slow every call.
                if read() is not value:
                    return False
        except (NameError, AttributeError):
            return False
        return True


def _variable_reader(function: FunctionType, chain: bytecode.Chain) -> Reader:
    """A function that loads the variable with the same instruction, so torch.compile guards on it too."""
    if chain.is_global:
        return FunctionType((lambda: _MISSING).__code__.replace(co_names=(chain.name,)), function.__globals__)
    cell = (function.__closure__ or ())[function.__code__.co_freevars.index(chain.name)]
    return FunctionType((lambda: chain).__code__, globals(), closure=(cell,))


def _attribute_reader(holder: Any, name: str) -> Reader:
    return lambda: getattr(holder, name)


def _is_trusted(module: Any) -> bool:
    return isinstance(module, str) and module.partition(".")[0] in _TRUSTED


def _is_pure(name: str) -> bool:
    return name in _PURE or vocabulary.knows(name)


def _is_pure_library_function(found: Any) -> bool:
    is_bound = not isinstance(getattr(found, "__self__", None), ModuleType | type | None)
    module = getattr(found, "__module__", None) or type(found).__module__
    if is_bound or not callable(found) or not _is_trusted(module):
        return False
    return module in ("math", "_operator", "lossfold.math") or _is_pure(getattr(found, "__name__", ""))


def _runs_code(holder: Any, name: str) -> bool:
    """Whether reading the attribute may give something new each time, as a property or a method does."""
    declared = inspect.getattr_static(type(holder), name, None)
    return hasattr(type(declared), "__get__") and not isinstance(declared, MemberDescriptorType)


class _Walk:
    """Builds a `State` by following everything that a function reads, and the functions that it calls."""

    def __init__(self) -> None:
        self.state = State()
        self._seen: set[int] = set()
        self._guarded_names: set[tuple[int, str]] = set()

    def _guarded(self, holder: Any, name: str, read: Reader) -> Any:
        try:
            value = read()
        except (NameError, AttributeError):
            return _MISSING
        if (id(holder), name) not in self._guarded_names:
            self._guarded_names.add((id(holder), name))
            self.state.guards.append((read, value))
        return value

    def function(self, function: Any, with_defaults: bool = True) -> None:
        if id(function) in self._seen:
            return
        self._seen.add(id(function))
        if not isinstance(function, FunctionType):
            self.state.is_opaque |= not _is_pure_library_function(function)
            return
        # A notebook that reloads a module gives its functions new code.
        self.state.codes.append((function, function.__code__))
        reads = bytecode.reads_of(function.__code__)
        self.state.is_opaque |= not (reads.is_complete and all(map(_is_pure, reads.attributes)))
        if with_defaults:
            self._value((*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()))
        for chain in sorted(reads.chains):
            if not self.state.is_opaque:
                self._chain(function, chain)

    def _chain(self, function: FunctionType, chain: bytecode.Chain) -> None:
        holder = function.__globals__ if chain.is_global else function
        found = self._guarded(holder, chain.name, _variable_reader(function, chain))
        for name in chain.attributes:
            if isinstance(found, ModuleType) and _is_trusted(found.__name__):
                found = getattr(found, name, _MISSING)
                if isinstance(found, Real):
                    return  # Such as `math.pi`.
            elif _runs_code(found, name):
                found = _MISSING
            else:
                found = self._guarded(found, name, _attribute_reader(found, name))
        self._value(found)

    def _value(self, found: Any) -> None:
        if isinstance(found, tuple):
            for item in found:
                self._value(item)
        elif isinstance(found, bool | str | enum.Enum | None) or inputs.element_named(found) is not None:
            pass
        elif isinstance(found, Real):
            self.state.has_numbers = True
        elif isinstance(found, Loss):
            if (traced := getattr(found, "function", None)) is not None:
                self.function(traced)
        elif isinstance(found, MethodType):
            self.state.is_opaque = True
        elif not _is_pure_library_function(found):
            self.function(found)


def state_of(function: Callable[..., Any]) -> State:
    """The function's own default values are not guarded, since each call passes them as keywords."""
    walk = _Walk()
    walk.function(function, with_defaults=False)
    return State(is_opaque=True) if walk.state.is_opaque else walk.state
