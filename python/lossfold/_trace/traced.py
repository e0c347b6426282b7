"""The decorators `loss` and `row_loss`. They bind a call's arguments, and `tracer` makes the functor."""

import copy
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, overload

from .._arrays.hessian import as_variable
from .._arrays.labels import with_trailing_axes
from .._arrays.short_rows import check_short_rows
from .._arrays.views import shape_of
from .._compile.call import (
    ELEMENT,
    INDICES_OPTION,
    OPTION,
    PER_ROW,
    REDUCTIONS,
    ROW,
    ROW_OPTION,
    SHORT_OPTION,
    Array,
    Call,
    Recipe,
)
from .._compile.describe import describe
from .._losses.loss import Loss
from .program import most_operands
from .tracer import Parameter, Tracer
from .vocabulary import KEYWORDS_OF_EVERY_LOSS


class TracedLoss(Loss[...]):
    """A loss made of a Python function. `per_row` is None for an elementwise one.

    The function's operands are its parameters without a default before any `*`. The rest are its keywords.
    """

    def __init__(
        self, function: Callable[..., Any], per_row: Sequence[str] | None, is_kernel: bool = False
    ) -> None:
        functools.update_wrapper(self, function)
        self.__name__ = getattr(function, "__name__", "loss")
        parameters = inspect.signature(function).parameters.values()
        if any(
            parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD) for parameter in parameters
        ):
            raise TypeError(f"{self.__name__} must name its parameters; it cannot take *args or **kwargs")
        operands = [p for p in parameters if p.kind != p.KEYWORD_ONLY and p.default is p.empty]
        self.function = function
        self.operands = tuple(parameter.name for parameter in operands)
        self.keywords = tuple(p.name for p in parameters if p.name not in self.operands)
        self._defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        self._positional = tuple(p.name for p in parameters if p.kind != p.KEYWORD_ONLY)
        self._per_row, self._of_rows = per_row, per_row is not None
        self._default_keywords = (
            list(self._defaults.values()) if len(self._defaults) == len(self.keywords) else None
        )

        if taken := sorted({"wrt", *KEYWORDS_OF_EVERY_LOSS}.intersection(self.keywords)):
            raise TypeError(
                f"every loss has the keyword {taken[0]!r}, so give {self.__name__}'s another name"
            )
        if len(parameters) > (limit := most_operands(is_kernel)):
            raise TypeError(
                f"a {'kernel function' if is_kernel else 'loss'} has at most {limit} parameters, but "
                f"{self.__name__} has {len(parameters)}"
            )
        names = self._names = (*self.keywords, *self.operands)
        if unknown := sorted(set(per_row or ()) - set(names)):
            raise ValueError(f"per_row names {unknown[0]!r}, which is not among the parameters {names}")
        if not set(self.operands) - set(per_row or ()):
            raise TypeError(
                f"{self.__name__} needs an operand" + ("" if per_row is None else " that is not per_row")
            )

        def kind(name: str) -> str:
            may_be_row = per_row is not None and name not in per_row
            if name in self.keywords:
                return ROW_OPTION if may_be_row else OPTION
            return ROW if may_be_row else PER_ROW if self._of_rows else ELEMENT

        declared = [Parameter(name, kind(name), name in self._positional) for name in names]
        self.tracer = Tracer(function, self.__name__, declared, is_kernel)
        self._describe = self.describe_call

    def __deepcopy__(self, memo: dict[int, Any]) -> "TracedLoss":
        """Copies the function, so that a loss made of a bound method reads the copied object's attributes."""
        function = copy.deepcopy(self.function, memo)
        return self if function is self.function else TracedLoss(function, self._per_row)

    def bound(self, given: Sequence[Array], keywords: dict[str, Any]) -> list[Any]:
        """The function's arguments in the tracer's order. Removes the function's own from `keywords`."""
        if not keywords and len(given) == len(self.operands) and self._default_keywords is not None:
            return [*self._default_keywords, *given]
        if len(given) > len(self._positional):
            raise TypeError(f"{self.__name__} takes the operands {self.operands}, but got {len(given)}")
        values = dict(zip(self._positional, given, strict=False))
        for name in self._names:
            if name not in values:
                if name not in keywords and name not in self._defaults:
                    raise TypeError(f"{self.__name__} lacks its argument {name!r}")
                values[name] = keywords.pop(name) if name in keywords else self._defaults[name]
        return [values[name] for name in self._names]

    def describe_call(self, /, *given: Array, **keywords: Any) -> Call:
        values = self.bound(given, keywords)
        functor, arrays, numbers = self.tracer.trace(values, self.tracer.kinds_of(values))
        reduction = keywords.pop("reduction", "mean")
        axis = keywords.pop("axis", -1) if self._of_rows else -1
        if ROW_OPTION in functor.kinds or functor.has_short_rows():
            arrays = self._along_axis(arrays, functor.kinds, axis)
            check_short_rows(functor, arrays, axis)
        if not keywords and axis == -1 and reduction in REDUCTIONS and not functor.results:
            return Call(Recipe(functor, numbers, reduction), tuple(arrays))  # Twice as fast as `describe`.
        return describe(functor, tuple(arrays), numbers, reduction, axis, **keywords)

    def _with_variable_numbers(
        self, operands: Sequence[Any], keywords: dict[str, Any]
    ) -> tuple[Sequence[Any], dict[str, Any]]:
        count = len(self.operands)
        named = {name: as_variable(value) for name, value in keywords.items() if name in self.operands}
        return (*map(as_variable, operands[:count]), *operands[count:]), keywords | named

    def _along_axis(self, arrays: list[Array], kinds: tuple[str, ...], axis: int) -> list[Array]:
        """Lays each vector among the keywords and captured arrays along `axis`, so that all rows share it."""
        rows = [shape_of(array) for array, kind in zip(arrays, kinds, strict=True) if kind == ROW]
        rank = max([len(shape) for shape in rows])
        if not -rank <= axis < rank:
            return arrays  # The launch reports the bad axis.
        after = rank - 1 - axis % rank
        length = max([shape[-1 - after] if len(shape) > after else 1 for shape in rows])

        def laid_out(array: Array, kind: str) -> Array:
            shape = shape_of(array)
            extent = shape[0] if len(shape) == 1 else shape[-1 - after] if len(shape) > after else 1
            if kind == ROW_OPTION and extent not in (1, length):
                raise ValueError(
                    f"{self.__name__} has rows of {length}, and a keyword or an array that it reads has "
                    f"shape {list(shape)}. For one number a row, make it a parameter and name it in per_row."
                )
            return with_trailing_axes(array, after) if len(shape) == 1 and after else array

        return [
            laid_out(array, kind) if kind in (ROW_OPTION, SHORT_OPTION, INDICES_OPTION) else array
            for array, kind in zip(arrays, kinds, strict=True)
        ]


def loss(function: Callable[..., Any]) -> Loss[...]:
    """Makes a fused, differentiable loss from a function of one element of each operand, target last.

    >>> @lossfold.loss
    ... def gamma_nll(log_mean, y, *, shape=1.0):
    ...     return shape * (log_mean + y * torch.exp(-log_mean))
    >>> gamma_nll(log_mean, y, shape=2.0, reduction="sum").backward()

    Parameters with a default, or after `*`, are keywords. A keyword may be a number or an array, whose
    value can change without recompiling, or a bool, a string or None, which chooses a formula. The loss
    also takes `reduction` and the keywords that `Loss` lists. It sees changes to the globals, closure
    variables and attributes that the function reads.

    The function may return a tuple, such as a loss and its metrics. So does the loss then, from one pass,
    and `reduction` may be a tuple too.

    The function is traced at the first call, which raises a `TraceError` if it does something unsupported.
    """
    return TracedLoss(function, None)


@overload
def row_loss(function: Callable[..., Any], *, per_row: str | Sequence[str] = ()) -> Loss[...]: ...
@overload
def row_loss(*, per_row: str | Sequence[str] = ()) -> Callable[[Callable[..., Any]], Loss[...]]: ...
def row_loss(function: Callable[..., Any] | None = None, *, per_row: str | Sequence[str] = ()) -> Any:
    """Like `loss`, but for a function that maps one row of each operand to one number, or a tuple.

    >>> @lossfold.row_loss(per_row="label")
    ... def nll(logits, label):
    ...     return -logits.log_softmax(-1)[label]

    The function reduces along `dim=-1`. A call's keyword `axis`, by default the last, says along which
    axis of the arrays the rows lie.

    Args:
        per_row: The operands and keywords that have one number for each row, such as labels.
    """
    names = (per_row,) if isinstance(per_row, str) else tuple(per_row)
    return functools.partial(row_loss, per_row=names) if function is None else TracedLoss(function, names)
