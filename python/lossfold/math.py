"""What a traced loss is written with. The functions have torch's names and meanings, and need no PyTorch.

Each takes numbers and the values that `lossfold.loss` and `lossfold.row_loss` pass to a function.
"""

import math as _math
from collections.abc import Callable as _Callable
from math import e, inf, nan, pi

from . import _formula, _value
from ._value import Operand, Value

__all__ = ["e", "inf", "nan", "pi"]


def _unary(name: str) -> _Callable[[Operand], Value]:
    return lambda input: _value.arithmetic(f"lossfold::{name}({{}})", input)


def _binary(name: str) -> _Callable[[Operand, Operand], Value]:
    return lambda input, other: _value.arithmetic(f"lossfold::{name}({{}}, {{}})", input, other)


abs = _unary("abs")
atan = _unary("atan")
cos = _unary("cos")
detach = _unary("stop_gradient")
digamma = _unary("digamma")
erf = _unary("erf")
erfc = _unary("erfc")
exp = _unary("exp")
expm1 = _unary("expm1")
lgamma = _unary("lgamma")
log = _unary("log")
log1p = _unary("log1p")
log_ndtr = _unary("log_ndtr")
sigmoid = _unary("sigmoid")
sin = _unary("sin")
sqrt = _unary("sqrt")
tanh = _unary("tanh")
trigamma = _unary("trigamma")
atan2 = _binary("atan2")
logaddexp = _binary("logaddexp")
maximum = _binary("max")
minimum = _binary("min")
xlogy = _binary("xlogy")
_softplus = _unary("softplus")


def _lifted(input: Operand) -> Value:
    return Value(_value.real(input))


def where(condition: Operand, input: Operand, other: Operand) -> Value:
    """What is not chosen cannot put NaN into the result or its gradient."""
    return _value.combine(
        _formula.SELECT, (_value.condition(condition), _value.real(input), _value.real(other))
    )


def clamp(input: Operand, min: "Operand | None" = None, max: "Operand | None" = None) -> Value:
    x = _lifted(input)
    if min is not None:
        x = where((x < min) | isnan(min) if isinstance(min, Value) else x < min, min, x)
    return x if max is None else where((x > max) | isnan(max) if isinstance(max, Value) else x > max, max, x)


def pow(input: Operand, exponent: Operand) -> Value:
    return _value.power(input, exponent)


def square(input: Operand) -> Value:
    return pow(input, 2)


def reciprocal(input: Operand) -> Value:
    return 1 / _lifted(input)


def rsqrt(input: Operand) -> Value:
    return 1 / sqrt(input)


def exp2(input: Operand) -> Value:
    return pow(2, input)


def log2(input: Operand) -> Value:
    return log(input) * (1 / _math.log(2))


def log10(input: Operand) -> Value:
    return log(input) * (1 / _math.log(10))


def tan(input: Operand) -> Value:
    return sin(input) / cos(input)


def cosh(input: Operand) -> Value:
    return (exp(input) + exp(-input)) / 2


def sinh(input: Operand) -> Value:
    return (expm1(input) - expm1(-input)) / 2


def sign(input: Operand) -> Value:
    return where(_lifted(input) > 0, 1, where(_lifted(input) < 0, -1, 0))


def relu(input: Operand) -> Value:
    return where(_lifted(input) <= 0, 0, input)


def softplus(input: Operand, beta: Operand = 1) -> Value:
    if not isinstance(beta, Value) and beta == 1:
        return _softplus(input)
    return _softplus(_lifted(input) * beta) / beta


def logsigmoid(input: Operand) -> Value:
    return -softplus(-input)


def logit(input: Operand) -> Value:
    return log(input) - log1p(-input)


def ndtr(input: Operand) -> Value:
    return erfc(input * -_math.sqrt(0.5)) / 2


def isnan(input: Operand) -> Value:
    return _value.combine("lossfold::isnan({})", (_value.real(input),), _formula.Domain.CONDITION)


def isinf(input: Operand) -> Value:
    return _value.compare("==", abs(input), inf)


def isfinite(input: Operand) -> Value:
    return _value.compare("<", abs(input), inf)


# Rows. `dim` can only be the last, and `keepdim` changes nothing, as a number broadcasts along a row.


def _row(input: Operand, dim: object, what: str) -> _formula.Node:
    node = _value.real(input)
    if not node.is_row:
        raise _formula.TraceError(
            f"{what} needs a row, and this is one number. A `lossfold.loss` returns one element's loss, "
            "which the call reduces; for a formula over a row write `@lossfold.row_loss`."
        )
    if dim not in (None, -1, (-1,), [-1]):
        raise _formula.TraceError(
            f"{what} runs along the row, not dim={dim}. Write -1 here, and `axis=` in the call."
        )
    return node


def _reduction(name: str) -> _Callable[..., Value]:
    def reduce(input: Operand, dim: int | None = None, keepdim: bool = False) -> Value:
        return Value(_formula.Node(f"lossfold::{name}({{}})", (_row(input, dim, name),), reduces=True))

    return reduce


sum = _reduction("sum")
mean = _reduction("mean")
amax = _reduction("max")
amin = _reduction("min")


def _split_logsumexp(row: _formula.Node) -> _formula.Node:
    return _formula.Node("lossfold::split_logsumexp({})", (row,), _formula.Domain.TOTAL, reduces=True)


def logsumexp(input: Operand, dim: int | None = None, keepdim: bool = False) -> Value:
    return Value(
        _formula.Node("{0}.excess + {0}.largest", (_split_logsumexp(_row(input, dim, "logsumexp")),))
    )


def log_softmax(input: Operand, dim: int | None = None) -> Value:
    row = _row(input, dim, "softmax")
    return _value.combine("lossfold::log_softmax({}, {})", (row, _split_logsumexp(row)))


def softmax(input: Operand, dim: int | None = None) -> Value:
    return exp(log_softmax(input, dim))


def size(input: Operand, dim: int | None = None) -> Value:
    """The row's length."""
    whole = _formula.Node("{}.size()", (_row(input, dim, "size"),), _formula.Domain.INTEGER)
    return Value(_formula.Node("R({})", (whole,), integer=whole))


def index(input: Operand) -> Value:
    """The row 0, 1, 2, ..."""
    whole = _formula.Node(_value.INDEX, (_row(input, None, "index"),), _formula.Domain.INTEGER, is_row=True)
    return Value(_formula.Node("{} * R(1)", (whole,), is_row=True, integer=whole))


def norm(input: Operand, dim: int | None = None, keepdim: bool = False) -> Value:
    """The Euclidean norm. At zero its gradient is zero."""
    total = sum(square(input), dim)
    return where(total == 0, 0, sqrt(total))


def var(input: Operand, dim: int | None = None, keepdim: bool = False, *, correction: float = 1) -> Value:
    return sum(square(input - mean(input, dim))) / (size(input) - correction)


def std(input: Operand, dim: int | None = None, keepdim: bool = False, *, correction: float = 1) -> Value:
    return sqrt(var(input, dim, correction=correction))


__all__ += [
    name for name, item in list(globals().items()) if name[0] != "_" and name[0].islower() and callable(item)
]
