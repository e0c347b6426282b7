"""The ATen operators that a region may hold, and the graph node of each that is elementwise."""

from collections.abc import Callable
from typing import Any

from .._trace import elementwise, library_losses, tape, vocabulary
from .._trace.dialect import Dialect, cast
from .code import Operation, Value


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


RESHAPES = _names("view unsafe_view reshape_alias squeeze unsqueeze alias detach")
PERMUTATIONS = _names("permute transpose t")
CUTS = _names("slice select")
VIEWS = RESHAPES | PERMUTATIONS | CUTS | {"expand"}
SUMS = _names("sum mean")
SOFTMAXES = _names("softmax log_softmax")
REDUCTIONS = SUMS | _names("amax amin max min argmax argmin logsumexp linalg_vector_norm var std gather")
PRODUCTS = _names("mm addmm")
GENERATORS = _names("full arange")
_LOOKED_THROUGH = _names("stack cat cumsum")  # No region holds these, but a formula may do without them.

# The tracer's vocabulary has these under the same names, with their arguments in the same order.
_SHARED = _names(
    """
    abs atan atan2 bitwise_and bitwise_not bitwise_or bitwise_xor ceil clamp clamp_max clamp_min cos cosh
    digamma div eq erf erfc exp exp2 expm1 floor floor_divide fmod frac ge gt isinf isnan le lgamma log log10
    log1p log2 logaddexp logical_and logical_not logical_or logical_xor lt masked_fill maximum minimum mul ne
    neg pow reciprocal relu remainder round rsqrt sgn sigmoid sign sin sinh softplus special_log_ndtr sqrt tan
    tanh trunc where xlogy
    """
)


def _scaled(d: Dialect, term: Any, alpha: Any) -> Any:
    return term if isinstance(alpha, int | float) and alpha == 1 else elementwise.mul(d, term, alpha)


def _library_loss(name: str) -> Callable[..., Any]:
    return lambda d, x, y, *_: library_losses.call_loss(d, name, [x, y], {"reduction": "none"})


# `composites` leaves PyTorch's losses unreduced and without weights.
_OWN: dict[str, Callable[..., Any]] = {
    "add": lambda d, a, b, alpha=1: elementwise.add(d, a, _scaled(d, b, alpha)),
    "sub": lambda d, a, b, alpha=1: elementwise.sub(d, a, _scaled(d, b, alpha)),
    "rsub": lambda d, a, b, alpha=1: elementwise.sub(d, b, _scaled(d, a, alpha)),
    "clone": lambda _, a, **__: a,
    "to_copy": lambda _, a, dtype=None, **__: a if dtype is None else cast(a, str(dtype).partition(".")[2]),
    "log_sigmoid_forward": elementwise.logsigmoid,
    "binary_cross_entropy": _library_loss("bce_loss"),
    "soft_margin_loss": _library_loss("soft_margin_loss"),
    "binary_cross_entropy_with_logits": lambda d, x, y, *_: elementwise.bce_with_logits(
        d, x, y, reduction="none"
    ),
}

ELEMENTWISE = _SHARED | set(_OWN)
KNOWN = ELEMENTWISE | VIEWS | REDUCTIONS | SOFTMAXES | PRODUCTS | GENERATORS | _LOOKED_THROUGH


def meaning_of(name: str) -> Callable[..., Any]:
    return _OWN.get(name) or vocabulary.meaning_of(tape.TORCH, vocabulary.plain_name(name)[0], is_numpy=False)


def is_structural(name: str, position: int, number: float) -> bool:
    """Whether that argument chooses a formula, so that the kernel is compiled for its value."""
    match name:
        case "pow":
            return position == 1 and number in (0.5, 2, 3)
        case "masked_fill":
            return number == 0
        case "softplus":
            return number == 1 if position == 1 else number >= 20
    return name == "round"


def is_view(operation: Any) -> bool:
    return isinstance(operation, Operation) and operation.name in VIEWS


def source_of(value: Value, epoch: int) -> Value:
    """The value that this one is a view of, through the views that were made in that epoch."""
    while value.maker is not None and is_view(value.maker) and value.maker.statement.epoch == epoch:
        value = value.maker.inputs[0]
    return value


def is_exposed_on_the_way(value: Value, epoch: int) -> bool:
    """Whether the value is exposed, or any from it to its `source_of`."""
    if value.is_exposed or value is source_of(value, epoch):
        return value.is_exposed
    return value.maker is not None and is_exposed_on_the_way(value.maker.inputs[0], epoch)


def readers_of(value: Value, epoch: int) -> list[Any]:
    """The operations and statements that use the value, or a view of it that was made in that epoch."""
    found: list[Any] = []
    for user in value.users:
        if isinstance(user, Operation) and is_view(user) and user.statement.epoch == epoch:
            found += readers_of(user.results[0], epoch)
        else:
            found.append(user)
    return found


def reduced_dims(operation: Operation) -> list[int]:
    """The axes of its first input along which a reduction, a softmax or a gather runs."""
    rank, given = len(operation.inputs[0].shape), operation.named.get("dim")
    dims = [given] if isinstance(given, int) else given or range(rank)
    return sorted(dim % rank for dim in dims) if rank else []
