"""torch's and NumPy's spellings of `lossfold.math`, and the tensor methods that a formula may call."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from . import math
from ._formula import Domain, Node, TraceError, as_integer
from ._value import FUNCTIONS, Operand, Value, condition, real

_ALIASES = {
    "abs": "absolute fabs",
    "atan": "arctan",
    "atan2": "arctan2",
    "clamp": "clip",
    "digamma": "psi",
    "lgamma": "gammaln",
    "logsigmoid": "log_sigmoid",
    "pow": "power",
    "sigmoid": "expit",
    "sign": "sgn",
}
_OPERATORS: dict[str, Callable[..., Any]] = {
    "add radd": operator.add,
    "sub subtract": operator.sub,
    "rsub": lambda a, b: b - a,
    "mul multiply rmul": operator.mul,
    "div divide true_divide truediv": operator.truediv,
    "rdiv rtruediv": lambda a, b: b / a,
    "rpow": lambda a, b: b**a,
    "neg negative": operator.neg,
    "eq equal": operator.eq,
    "ne not_equal": operator.ne,
    "lt less": operator.lt,
    "le less_equal": operator.le,
    "gt greater": operator.gt,
    "ge greater_equal": operator.ge,
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "logical_xor": operator.xor,
    "logical_not": operator.invert,
}


def _on_values(function: Callable[..., Any]) -> Callable[..., Any]:
    """A tensor or a NumPy number on the left would call back into its own library."""
    return lambda *operands: function(
        *(item if isinstance(item, Value) else Value(real(item)) for item in operands)
    )


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise TraceError(problem)


class _Extreme(NamedTuple):
    values: Value
    indices: None  # A formula that uses them is refused, as it is given no number.


def _extreme(of_two: Callable[..., Value], of_row: Callable[..., Value]) -> Callable[..., Any]:
    def choose(
        input: Value, other: Any = None, keepdim: bool = False, *, dim: Any = None, axis: Any = None
    ) -> Any:
        if other is not None and not isinstance(other, int):
            return of_two(input, other)
        dim = dim if other is None else other
        return of_row(input, axis) if dim is None else _Extreme(of_row(input, dim), None)

    return choose


def _along_row(function: Callable[..., Value]) -> Callable[..., Value]:
    def spelled(
        input: Value, dim: Any = None, *rest: Any, axis: Any = None, dtype: Any = None, **keywords: Any
    ) -> Value:
        for ignored in ("keepdims", "_stacklevel"):
            keywords.pop(ignored, None)
        return function(_converted(input, dtype), axis if dim is None else dim, *rest, **keywords)

    return spelled


def _spread(function: Callable[..., Value]) -> Callable[..., Value]:
    def spelled(
        input: Value,
        dim: int,
        unbiased: bool = True,
        keepdim: bool = False,
        *,
        correction: float | None = None,
    ) -> Value:
        return function(input, dim, correction=int(unbiased) if correction is None else correction)

    return spelled


def _norm(
    input: Value,
    p: Any = 2,
    dim: Any = None,
    keepdim: bool = False,
    *,
    ord: Any = 2,
    out: None = None,
    dtype: Any = None,
) -> Value:
    _require(
        p in (2, "fro", None) and ord in (2, None),
        "only the Euclidean norm is supported. Write others as sums.",
    )
    return math.norm(_converted(input, dtype), dim)


def _converted(input: Value, to: Any = None, *, dtype: Any = None) -> Value:
    """The arrays decide the precision, so only a conversion to a truth or an integer means anything."""
    kind = str(to if dtype is None else dtype).removeprefix("torch.")
    if kind == "bool":
        return Value(condition(input))
    if kind.startswith(("int", "uint")) and input.node.domain != Domain.CONDITION:
        whole = as_integer(real(input))
        _require(
            whole is not None, "rounding to an integer is not supported. Round beforehand, and pass that."
        )
        return (
            Value(Node("R({})", (whole,), integer=whole)) if whole is not None and not whole.is_row else input
        )
    return Value(real(input))


def _reshaped(input: Value, dim: int = -1) -> Value:
    _require(
        dim == -1 and not input.node.is_row,
        "only a number can be squeezed or unsqueezed, at -1. Leave it out.",
    )
    return input


def _filled(like: Value, number: Operand) -> Value:
    return math.where(math.index(like) >= 0, number, number) if like.node.is_row else Value(real(number))


def _gather(input: Value, dim: int, index: Value) -> Value:
    _require(dim == -1, f"gather runs along the row, not dim={dim}. Write `row[label]`.")
    return input[index]


def _bce_with_logits(input: Value, target: Operand, *, reduction: str = "mean", **others: Any) -> Value:
    _require(
        reduction == "none" and all(other is None for other in others.values()),
        "binary_cross_entropy_with_logits is supported with reduction='none' alone. "
        "Multiply it by any weights.",
    )
    return target * math.softplus(-input) + (1 - target) * math.softplus(input)


def _softplus(input: Value, beta: Operand = 1, threshold: float = 20) -> Value:
    exact = math.softplus(input, beta)
    return exact if threshold >= 20 else math.where(input * beta > threshold, input, exact)


def install() -> None:
    FUNCTIONS.update({name: getattr(math, name) for name in math.__all__ if callable(getattr(math, name))})
    for name in ("sum", "mean", "amax", "amin", "logsumexp", "softmax", "log_softmax"):
        FUNCTIONS[name] = _along_row(FUNCTIONS[name])
    for names, function in _OPERATORS.items():
        FUNCTIONS.update(dict.fromkeys(names.split(), _on_values(function)))
    FUNCTIONS.update(
        {
            "Tensor.where": lambda input, condition, other: math.where(condition, input, other),
            "binary_cross_entropy_with_logits": _bce_with_logits,
            "bool": lambda input: _converted(input, "bool"),
            "clamp_max": lambda input, max: math.clamp(input, max=max),
            "clamp_min": lambda input, min: math.clamp(input, min),
            "full_like": _filled,
            "gather": _gather,
            "masked_fill": lambda input, mask, value: math.where(mask, value, input),
            "max": _extreme(math.maximum, math.amax),
            "min": _extreme(math.minimum, math.amin),
            "ones_like": lambda input: _filled(input, 1),
            "relu": lambda input, inplace=False: math.relu(input),
            "softplus": _softplus,
            "std": _spread(math.std),
            "var": _spread(math.var),
            "zeros_like": lambda input: _filled(input, 0),
            **dict.fromkeys(("clone", "contiguous", "double", "float", "to", "type_as"), _converted),
            **dict.fromkeys(("int", "long"), lambda input: _converted(input, "int64")),
            **dict.fromkeys(("norm", "vector_norm"), _norm),
            **dict.fromkeys(("squeeze", "unsqueeze"), _reshaped),
        }
    )
    for name, aliases in _ALIASES.items():
        FUNCTIONS.update(dict.fromkeys(aliases.split(), FUNCTIONS[name]))
