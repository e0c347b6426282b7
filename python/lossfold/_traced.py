"""Losses that are written as Python functions."""

import functools
import inspect
import uuid
import weakref
from collections.abc import Callable, Sequence
from typing import Any, overload

from . import _formula, _vocabulary
from ._call import ELEMENT, PARAMETER, PER_ROW, ROW, Array, Call, Functor, Keywords, describe
from ._formula import TraceError
from ._loss import HAS_TORCH, Loss
from ._value import Value, real

MAX_OPERANDS = 12

_RESERVED = {"reduction", "axis", "wrt", *Keywords.__annotations__}

_vocabulary.install()


def _is_static(keyword: object) -> bool:
    """Such a keyword chooses among formulas, so that `if` can test it."""
    return keyword is None or isinstance(keyword, bool | str)


class TracedLoss(Loss[...]):
    def __init__(self, function: Callable[..., Any], per_row: Sequence[str] | None) -> None:
        functools.update_wrapper(self, function)
        self.__name__ = getattr(function, "__name__", "loss")
        parameters = inspect.signature(function).parameters.values()
        if any(
            parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD) for parameter in parameters
        ):
            raise TypeError(f"{self.__name__} must name its parameters; it cannot take *args or **kwargs")
        operands = [p for p in parameters if p.kind != p.KEYWORD_ONLY and p.default is p.empty]
        self._function = function
        self.operands = tuple(parameter.name for parameter in operands)
        self.keywords = tuple(parameter.name for parameter in parameters if parameter not in operands)
        self._defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        self._positional = tuple(p.name for p in parameters if p.kind != p.KEYWORD_ONLY)

        if taken := sorted(_RESERVED.intersection(self.keywords)):
            raise TypeError(
                f"every loss has the keyword {taken[0]!r}, so give {self.__name__}'s another name"
            )
        if len(parameters) > MAX_OPERANDS:
            raise TypeError(
                f"a loss has at most {MAX_OPERANDS} parameters, but {self.__name__} has {len(parameters)}"
            )
        if unknown := sorted(set(per_row or ()) - set(self.operands)):
            raise ValueError(f"per_row names {unknown[0]!r}, which is not among the operands {self.operands}")
        self._kinds = "".join(
            ELEMENT if per_row is None else PER_ROW if name in per_row else ROW for name in self.operands
        )
        if not self._kinds.strip(PER_ROW):
            raise TypeError(
                f"{self.__name__} needs an operand" + ("" if per_row is None else " that is not per_row")
            )
        self._functors: dict[tuple[Any, ...], Functor] = {}
        self._describe = self.describe_call
        self._key = uuid.uuid4().hex
        _BY_KEY[self._key] = self

    def _trace(self, static: dict[str, Any]) -> Functor:
        names = [name for name in self.keywords if name not in static] + list(self.operands)
        kinds = self._kinds.rjust(len(names), PARAMETER)
        values = {
            name: Value(_formula.operand(position, kinds[position], ROW in kinds))
            for position, name in enumerate(names)
        } | static
        positional = [values.pop(name) for name in self._positional]
        result = self._function(*positional, **values)
        if not isinstance(result, Value | int | float):
            raise TraceError(f"{self.__name__} must return one value, not a {type(result).__name__}.")
        if real(result).is_row:
            raise TraceError(f"{self.__name__} returns a row. Reduce it to one number, as with `.sum(-1)`.")
        return _formula.functor_of(real(result), self.__name__, kinds)

    def describe_call(self, /, *given: Array, **keywords: Any) -> Call:
        if len(given) > len(self._positional):
            raise TypeError(f"{self.__name__} takes the operands {self.operands}, but got {len(given)}")
        values = dict(zip(self._positional, given, strict=False))
        for name in (*self.operands, *self.keywords):
            if name not in values:
                if name not in keywords and name not in self._defaults:
                    raise TypeError(f"{self.__name__} lacks its argument {name!r}")
                values[name] = keywords.pop(name) if name in keywords else self._defaults[name]
        static = tuple((name, values[name]) for name in self.keywords if _is_static(values[name]))
        operands = tuple(values[name] for name in self.keywords if not _is_static(values[name]))
        operands += tuple(values[name] for name in self.operands)
        reduction = keywords.pop("reduction", "mean")
        axis = keywords.pop("axis", -1) if ROW in self._kinds else -1
        return describe(Functor(*_functor_for(self._key, static)), operands, (), reduction, axis, **keywords)


# torch.compile runs `_functor_for` without tracing it, and can pass it only constants.
_BY_KEY: "weakref.WeakValueDictionary[str, TracedLoss]" = weakref.WeakValueDictionary()


def _functor_for(key: str, static: tuple[tuple[str, Any], ...]) -> tuple[str, ...]:
    loss = _BY_KEY[key]
    if static not in loss._functors:
        loss._functors[static] = loss._trace(dict(static))
    return tuple(loss._functors[static])


if HAS_TORCH:
    # As torch.compiler.assume_constant_result does, which would take seconds to import the compiler.
    vars(_functor_for)["_dynamo_marked_constant"] = True


def loss(function: Callable[..., Any]) -> Loss[...]:
    """Makes a fused, differentiable loss of a function of one element of each operand, target last.

    Parameters with a default, or after `*`, are keywords. One may be a number or an array, and changes
    without compiling; a bool, a string or None chooses a formula. The loss also takes `reduction`, and the
    keywords that `poisson_nll_loss` lists. The function is run at the first call, which fixes any globals
    that it reads.
    """
    return TracedLoss(function, None)


@overload
def row_loss(function: Callable[..., Any], *, per_row: str | Sequence[str] = ()) -> Loss[...]: ...
@overload
def row_loss(*, per_row: str | Sequence[str] = ()) -> Callable[[Callable[..., Any]], Loss[...]]: ...
def row_loss(function: Callable[..., Any] | None = None, *, per_row: str | Sequence[str] = ()) -> Any:
    """As `loss`, for a function from one row of each operand to one number. The loss also takes `axis`.

    Args:
        per_row: The operands that have one number for each row, such as labels.
    """
    names = (per_row,) if isinstance(per_row, str) else tuple(per_row)
    return functools.partial(TracedLoss, per_row=names) if function is None else TracedLoss(function, names)
