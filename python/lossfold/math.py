"""What a traced loss is written with. The functions have torch's names and meanings, and need no PyTorch.

Each takes numbers and the values that `lossfold.loss` and `lossfold.row_loss` pass to a function.
"""

from collections.abc import Callable as _Callable
from math import e, inf, nan, pi
from typing import Any as _Any

from ._trace.recording import Operand, Value
from ._trace.recording import record as _record
from ._trace.tape import MATH as _MATH

__all__ = ["e", "inf", "nan", "pi"]


def _call(name: str, *given: _Any, **keywords: _Any) -> Value:
    return _record(_MATH, name, given, keywords)


def _unary(name: str) -> _Callable[[Operand], Value]:
    return lambda input: _call(name, input)


def _binary(name: str) -> _Callable[[Operand, Operand], Value]:
    return lambda input, other: _call(name, input, other)


abs = _unary("abs")
atan = _unary("atan")
ceil = _unary("ceil")
cos = _unary("cos")
cosh = _unary("cosh")
detach = _unary("detach")
digamma = _unary("digamma")
erf = _unary("erf")
erfc = _unary("erfc")
exp = _unary("exp")
exp2 = _unary("exp2")
expm1 = _unary("expm1")
floor = _unary("floor")
frac = _unary("frac")
isfinite = _unary("isfinite")
isinf = _unary("isinf")
isnan = _unary("isnan")
lgamma = _unary("lgamma")
log = _unary("log")
log10 = _unary("log10")
log1p = _unary("log1p")
log2 = _unary("log2")
log_ndtr = _unary("log_ndtr")
logit = _unary("logit")
logsigmoid = _unary("logsigmoid")
ndtr = _unary("ndtr")
reciprocal = _unary("reciprocal")
relu = _unary("relu")
round = _unary("round")  # Ties go to the even number.
rsqrt = _unary("rsqrt")
sigmoid = _unary("sigmoid")
sign = _unary("sign")
sin = _unary("sin")
sinh = _unary("sinh")
sqrt = _unary("sqrt")
square = _unary("square")
tan = _unary("tan")
tanh = _unary("tanh")
trigamma = _unary("trigamma")
trunc = _unary("trunc")
atan2 = _binary("atan2")
floor_divide = _binary("floor_divide")
fmod = _binary("fmod")
logaddexp = _binary("logaddexp")
maximum = _binary("maximum")
minimum = _binary("minimum")
remainder = _binary("remainder")
xlogy = _binary("xlogy")


def where(condition: Operand, input: Operand, other: Operand) -> Value:
    """What is not chosen cannot put NaN into the result or its gradient."""
    return _call("where", condition, input, other)


def clamp(input: Operand, min: "Operand | None" = None, max: "Operand | None" = None) -> Value:
    return _call("clamp", input, min, max)


def pow(input: Operand, exponent: Operand) -> Value:
    return _call("pow", input, exponent)


def softplus(input: Operand, beta: "Operand | None" = None) -> Value:
    """`beta` is 1 by default."""
    return _call("softplus", input) if beta is None else _call("softplus", input, beta)


# Rows. `dim` can only be the last, and `keepdim` changes nothing, as a number broadcasts along a row.


def _reduction(name: str) -> _Callable[..., Value]:
    return lambda input, dim=None, keepdim=False: _call(name, input, dim=dim)


sum = _reduction("sum")
mean = _reduction("mean")
amax = _reduction("amax")
amin = _reduction("amin")
argmax = _reduction("argmax")
argmin = _reduction("argmin")
logsumexp = _reduction("logsumexp")
norm = _reduction("norm")  # Euclidean. At zero its gradient is zero.


def log_softmax(input: Operand, dim: int | None = None) -> Value:
    return _call("log_softmax", input, dim)


def softmax(input: Operand, dim: int | None = None) -> Value:
    return _call("softmax", input, dim)


def size(input: Operand, dim: int | None = None) -> Value:
    """The row's length."""
    return _call("size", input, dim)


def gather(input: Operand, dim: int, index: Operand) -> Value:
    """The element at a label, or the short row of the elements at a row of indices."""
    return _call("gather", input, dim, index)


def index(input: Operand) -> Value:
    """The row 0, 1, 2, ..."""
    return _call("index", input)


def var(input: Operand, dim: int | None = None, keepdim: bool = False, *, correction: float = 1) -> Value:
    return _call("var", input, dim, correction=correction)


def std(input: Operand, dim: int | None = None, keepdim: bool = False, *, correction: float = 1) -> Value:
    return _call("std", input, dim, correction=correction)


__all__ += [
    name for name, item in list(globals().items()) if name[0] != "_" and name[0].islower() and callable(item)
]
