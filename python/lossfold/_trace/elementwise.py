"""Builds the graph nodes of elementwise operators and functions.

A `Meaning` takes a `Dialect`, `d`, and then the call's arguments. Its parameters have PyTorch's names, since
users may pass them as keywords.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from .._compile import graph
from .._compile.elements import BOOL, INT64, is_integer, is_real, is_unsigned
from .._compile.graph import Node, Op, Role, known, node
from . import inputs
from .dialect import Dialect, as_bool, as_node, as_stored, cast
from .errors import require

Meaning = Callable[..., Node]


def _are_bools(values: list[Node]) -> bool:
    """Whether these are boolean arrays. Python's own bools count as integers."""
    return values[0].element == BOOL and any(value.role > Role.NUMBER for value in values)


def _arithmetic(op: Op, on_bools: Op | None = None) -> Meaning:
    def meaning(d: Dialect, input: Any, other: Any) -> Node:
        values = d.promoted(input, other)
        return node(on_bools, *values) if on_bools and _are_bools(values) else node(op, *d.numeric(*values))

    return meaning


add = _arithmetic(Op.ADD, Op.OR)
sub = _arithmetic(Op.SUBTRACT)
mul = _arithmetic(Op.MULTIPLY, Op.AND)
maximum = _arithmetic(Op.MAXIMUM, Op.OR)
minimum = _arithmetic(Op.MINIMUM, Op.AND)


def div(d: Dialect, input: Any, other: Any) -> Node:
    return node(Op.DIVIDE, *d.reals(input, other))


def neg(d: Dialect, input: Any) -> Node:
    return node(Op.NEGATE, *d.numeric(input))


def absolute(_: Dialect, input: Any) -> Node:
    value = as_node(input)
    return value if value.element == BOOL or is_unsigned(value.element) else node(Op.ABS, value)


def power(d: Dialect, input: Any, exponent: Any) -> Node:
    is_negative = isinstance(exponent, int) and exponent < 0
    return node(Op.POWER, *(d.reals if is_negative else d.numeric)(input, exponent))


def _power_operator(d: Dialect, input: Any, exponent: Any) -> Node:
    if d.is_numpy and as_node(input).element == BOOL and isinstance(exponent, int) and exponent == 2:
        input = graph.convert(as_node(input), "int8")  # NumPy squares bools in int8.
    return power(d, input, exponent)


def _bitwise(op: Op) -> Meaning:
    def meaning(d: Dialect, input: Any, other: Any) -> Node:
        values = d.promoted(input, other)
        return node(op, *(map(as_bool, values) if is_real(values[0].element) else values))

    return meaning


def _logical(op: Op) -> Meaning:
    return lambda _, input, other: node(op, as_bool(input), as_bool(other))


def _shift(op: Op) -> Meaning:
    def meaning(d: Dialect, input: Any, other: Any) -> Node:
        values = d.numeric(input, other)
        require(is_integer(values[0].element), "only integers can be shifted. Multiply by a power of two.")
        return node(op, *values)

    return meaning


def bitwise_not(_: Dialect, input: Any) -> Node:
    value = as_node(input)
    return node(Op.INVERT, value if is_integer(value.element) else as_bool(value))


def _comparison(test: Callable[[Any, Any], Any]) -> Meaning:
    def meaning(d: Dialect, input: Any, other: Any) -> Node:
        values = [as_node(input), as_node(other)]
        element = d.common(values)
        if all(value.role == Role.NUMBER for value in values):
            return graph.compare(test, *d.numeric(*values))
        # NumPy never wraps a bound around.
        is_exact = d.is_numpy and is_integer(element) and element != "uint64"
        if element == BOOL or is_exact:
            element = INT64
        return graph.compare(test, *(as_stored(value, element) for value in values))

    return meaning


def _compare_with(test: Callable[[Any, Any], Any], value: Node, bound: float) -> Node:
    return graph.compare(test, value, graph.constant(bound, value.element))


def isnan(d: Dialect, input: Any) -> Node:
    return graph.is_nan(d.real(input))


def _infinity_test(test: Callable[[Any, Any], Any]) -> Meaning:
    def meaning(d: Dialect, input: Any) -> Node:
        value = d.real(input)
        return _compare_with(test, node(Op.ABS, as_stored(value, value.element)), math.inf)

    return meaning


def where(d: Dialect, condition: Any, input: Any, other: Any) -> Node:
    test = as_bool(condition)
    return node(Op.SELECT, test, *d.promoted(input, other, is_array=test.role > Role.NUMBER))


def masked_fill(_: Dialect, input: Node, mask: Any, value: Any) -> Node:
    return node(Op.SELECT, as_bool(mask), graph.convert(as_node(value), input.element), input)


def _replaced_where(test: Callable[[Any, Any], Any], value: Node, limit: Node) -> Node:
    """`limit` where `test(value, limit)` holds or `limit` is NaN, and `value` elsewhere."""
    is_beyond = graph.compare(test, value, limit)
    if limit.op != Op.CONSTANT or math.isnan(limit.detail):
        is_beyond = node(Op.OR, is_beyond, graph.is_nan(limit))
    return node(Op.SELECT, is_beyond, limit, value)


def _clamp(d: Dialect, input: Any, min: Any, max: Any) -> Node:
    """Builds three forms, and returns the one that the installed PyTorch matches.

    They differ only at a bound, where the input's derivative is `passed` whole, `stopped`, or `shared`
    equally.
    """
    sides = (min, maximum, operator.lt, operator.le), (max, minimum, operator.gt, operator.ge)
    given = [side for side in sides if side[0] is not None]
    value, *limits = d.promoted(input, *(bound for bound, *_ in given))
    shared = passed = stopped = value
    for (_, extreme, is_beyond, has_reached), limit in zip(given, limits, strict=True):
        shared = extreme(d, shared, limit)
        passed = _replaced_where(is_beyond, passed, limit)
        stopped = _replaced_where(has_reached, stopped, limit)
    if not is_real(value.element):
        return shared
    if d.is_numpy or inputs.CLAMP_PASSES_AT_BOUND:
        return passed
    if all(as_node(bound).role == Role.NUMBER for bound, *_ in given):
        return stopped
    return (
        shared if len(limits) == 1 else node(Op.SELECT, graph.compare(operator.eq, *limits), passed, shared)
    )


def clamp(d: Dialect, input: Any, min: Any = None, max: Any = None) -> Node:
    """A Python integer beyond the array's type does not bound it, unless PyTorch wraps it around."""
    result = _clamp(d, input, min, max)
    are_numbers = all(bound is None or as_node(bound).role == Role.NUMBER for bound in (min, max))
    if is_integer(result.element) and (d.is_numpy or (are_numbers and not inputs.CLAMP_WRAPS_BOUNDS)):
        return graph.convert(_clamp(d, graph.convert(as_node(input), INT64), min, max), result.element)
    return result


def _numpy_clip(
    d: Dialect, a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Node:
    return clamp(d, a, a_min if min is None else min, a_max if max is None else max)


def relu(d: Dialect, input: Any) -> Node:
    (value,) = d.numeric(input)
    return node(Op.SELECT, _compare_with(operator.le, value, 0), graph.constant(0, value.element), value)


def sign(d: Dialect, input: Any) -> Node:
    """The sign of NaN is NaN in NumPy, and zero in PyTorch."""
    value = as_node(input)
    if value.element == BOOL:
        return value
    one, zero = graph.constant(1, value.element), graph.constant(0, value.element)
    at_zero = node(Op.DETACH, value) if d.is_numpy and is_real(value.element) else zero
    below = node(Op.SELECT, _compare_with(operator.lt, value, 0), graph.constant(-1, value.element), at_zero)
    return node(Op.SELECT, _compare_with(operator.gt, value, 0), one, below)


def call(d: Dialect, name: str, *given: Any) -> Node:
    """A function of lossfold/math.hpp."""
    return graph.function(name, *d.reals(*given))


def _unary(name: str) -> Meaning:
    return lambda d, input: call(d, name, input)


def _binary(name: str) -> Meaning:
    return lambda d, input, other: call(d, name, input, other)


def _logarithm(base: float) -> Meaning:
    return lambda d, input: node(Op.SNAP, mul(d, call(d, "log", input), 1 / math.log(base)))


def reciprocal(d: Dialect, input: Any) -> Node:
    require(
        not (d.is_numpy and is_integer(as_node(input).element)),
        "NumPy's reciprocal of an integer is an integer, which is seldom meant. Write `1 / x`.",
    )
    return div(d, 1, input)


def _hyperbolic(combine: Meaning, exponential: str) -> Meaning:
    def meaning(d: Dialect, input: Any) -> Node:
        x = d.real(input)
        return div(d, combine(d, call(d, exponential, x), call(d, exponential, neg(d, x))), 2)

    return meaning


def softplus(d: Dialect, input: Any, beta: Any = 1, threshold: Any = 20) -> Node:
    x = d.real(input)
    is_plain = isinstance(beta, int | float) and beta == 1
    scaled = x if is_plain else mul(d, x, beta)
    exact = call(d, "softplus", x) if is_plain else div(d, call(d, "softplus", scaled), beta)
    if isinstance(threshold, int | float) and threshold >= 20:
        return exact  # Beyond 20, softplus(x) and x differ by less than a float's rounding.
    return where(d, graph.compare(operator.gt, *d.reals(scaled, threshold)), x, exact)


def logsigmoid(d: Dialect, input: Any) -> Node:
    return neg(d, call(d, "softplus", neg(d, d.real(input))))


def logit(d: Dialect, input: Any) -> Node:
    return sub(d, call(d, "log", input), call(d, "log1p", neg(d, d.real(input))))


def bce_with_logits(d: Dialect, input: Any, target: Any, *, reduction: str = "mean", **others: Any) -> Node:
    require(
        reduction == "none" and all(other is None for other in others.values()),
        "binary_cross_entropy_with_logits is supported with reduction='none' alone. "
        "Multiply it by any weights.",
    )
    x, y = d.reals(input, target)
    loss = add(d, mul(d, y, softplus(d, neg(d, x))), mul(d, sub(d, 1, y), softplus(d, x)))
    # PyTorch returns the target's type.
    follows_target = as_node(target).role > Role.SHARED and is_real(target.element)
    return graph.convert(loss, target.element) if follows_target else loss


def kl_div(
    d: Dialect, input: Any, target: Any, *, reduction: str = "mean", log_target: bool = False, **others: Any
) -> Node:
    require(
        reduction == "none" and all(other is None for other in others.values()),
        "kl_div is supported with reduction='none' alone. Follow it with `.sum(-1)`.",
    )
    if log_target:
        return mul(d, call(d, "exp", target), sub(d, target, input))
    return sub(d, call(d, "xlogy", target, target), mul(d, target, input))


class ElementType(str):
    """A `dtype` among a call's arguments."""


def converted(_: Dialect, input: Node, *given: Any, dtype: Any = None, **others: Any) -> Node:
    """`Tensor.to`. It casts to a dtype or to another array's type, and ignores a device."""
    require(
        set(others) <= {"device", "non_blocking"}, "`to` takes a type and a device here. Write `.clone()`."
    )
    for each in (dtype, *given):
        if isinstance(each, Node | ElementType):
            return cast(input, each.element if isinstance(each, Node) else str(each))
    return input


def astype(d: Dialect, input: Node, dtype: Any, copy: bool = True) -> Node:
    require(copy, "`astype` always copies in a loss. Leave out `copy`.")
    return cast(input, {"float": "float64", "int": INT64}.get(str(dtype), str(dtype)))


def _conversion(element: str) -> Meaning:
    return lambda _, input: cast(input, element)


def full_like(_: Dialect, input: Node, fill_value: Any, dtype: Any = None, *, device: Any = None) -> Node:
    filled = node(Op.DETACH, cast(fill_value, str(dtype or input.element)))
    return node(Op.BROADCAST, filled, input, element=filled.element, role=max(input.role, Role.SHARED))


def _reshaped(_: Dialect, input: Node, dim: Any = -1) -> Node:
    require(
        known(dim) == -1 and input.role != Role.ROW,
        "only a number can be squeezed or unsqueezed, at -1. Leave it out.",
    )
    return input


def reflected(meaning: Meaning) -> Meaning:
    return lambda d, input, other: meaning(d, other, input)


_UNARY_FUNCTIONS = (
    "atan cos digamma erf erfc exp expm1 lgamma log log1p log_ndtr sigmoid sin sqrt tanh trigamma"
)
_CONVERSIONS = {
    "bfloat16": "bfloat16",
    "bool": BOOL,
    "byte": "uint8",
    "char": "int8",
    "double": "float64",
    "float": "float32",
    "half": "float16",
    "int": "int32",
    "long": INT64,
    "short": "int16",
}

# These return their input, not a copy, if they have nothing to change.
MAY_RETURN_INPUT = frozenset({*_CONVERSIONS, "contiguous", "to", "type_as"})

# Each key lists a meaning's names. A dunder name arrives when a real tensor is an operator's left operand.
MEANINGS: dict[str, Meaning] = {
    **{name: _unary(name) for name in _UNARY_FUNCTIONS.split()},
    **{name: _conversion(element) for name, element in _CONVERSIONS.items()},
    "add __add__ __radd__": add,
    "sub subtract __sub__": sub,
    "rsub __rsub__": reflected(sub),
    "mul multiply __mul__ __rmul__": mul,
    "true_divide __truediv__": div,
    "__rdiv__ __rtruediv__": reflected(div),
    "pow __pow__": _power_operator,
    "power": power,
    "__rpow__": reflected(power),
    "neg negative": neg,
    "abs absolute": absolute,
    "fabs": lambda d, input: node(Op.ABS, d.real(input)),
    "eq numpy.equal __eq__": _comparison(operator.eq),
    "ne not_equal __ne__": _comparison(operator.ne),
    "lt less __lt__": _comparison(operator.lt),
    "le less_equal __le__": _comparison(operator.le),
    "gt greater __gt__": _comparison(operator.gt),
    "ge greater_equal __ge__": _comparison(operator.ge),
    "bitwise_and __and__ __rand__": _bitwise(Op.AND),
    "bitwise_or __or__ __ror__": _bitwise(Op.OR),
    "bitwise_xor __xor__ __rxor__": _bitwise(Op.XOR),
    "bitwise_not invert": bitwise_not,
    "bitwise_left_shift left_shift __lshift__": _shift(Op.SHIFT_LEFT),
    "bitwise_right_shift right_shift __rshift__": _shift(Op.SHIFT_RIGHT),
    "logical_and": _logical(Op.AND),
    "logical_or": _logical(Op.OR),
    "logical_xor": _logical(Op.XOR),
    "logical_not": lambda _, input: node(Op.INVERT, as_bool(input)),
    "isnan": isnan,
    "isinf": _infinity_test(operator.eq),
    "isfinite": _infinity_test(operator.lt),
    "where": where,
    "Tensor.where": lambda d, input, condition, other: where(d, condition, input, other),
    "masked_fill": masked_fill,
    "maximum": maximum,
    "minimum": minimum,
    "clamp clip": clamp,
    "numpy.clip": _numpy_clip,
    "clamp_min": lambda d, input, min: clamp(d, input, min),
    "clamp_max": lambda d, input, max: clamp(d, input, max=max),
    "relu": relu,
    "sign sgn": sign,
    "square": lambda d, input: _power_operator(d, input, 2),
    "reciprocal": reciprocal,
    "rsqrt": lambda d, input: div(d, 1, call(d, "sqrt", input)),
    "exp2": lambda d, input: power(d, 2, d.real(input)),
    "log2": _logarithm(2),
    "log10": _logarithm(10),
    "logaddexp": _binary("logaddexp"),
    "xlogy": _binary("xlogy"),
    "arctan": _unary("atan"),
    "atan2 arctan2": _binary("atan2"),
    "tan": lambda d, input: div(d, call(d, "sin", input), call(d, "cos", input)),
    "sinh": _hyperbolic(sub, "expm1"),
    "cosh": _hyperbolic(add, "exp"),
    "expit": _unary("sigmoid"),
    "logsigmoid log_sigmoid": logsigmoid,
    "logit": logit,
    "softplus": softplus,
    "binary_cross_entropy_with_logits": bce_with_logits,
    "kl_div": kl_div,
    "psi": _unary("digamma"),
    "gammaln": _unary("lgamma"),
    "ndtr": lambda d, input: div(d, call(d, "erfc", mul(d, d.real(input), -math.sqrt(0.5))), 2),
    "detach data": lambda _, input: node(Op.DETACH, as_node(input)),
    "clone copy contiguous positive": lambda _, input: as_node(input),
    "to type_as": converted,
    "astype": astype,
    "full_like": full_like,
    "zeros_like": lambda d, input, dtype=None, *, device=None: full_like(d, input, 0, dtype),
    "ones_like": lambda d, input, dtype=None, *, device=None: full_like(d, input, 1, dtype),
    "squeeze unsqueeze": _reshaped,
}
