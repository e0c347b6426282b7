"""The library's row losses. docs/rows.md has their formulas, and `Loss` their shared keywords.

The rows lie along `axis`. The shared keywords refer to the shape without that axis, and so drop or weight
whole rows. Each loss is a `library_functor`, which names its C++ type, and a function that describes a call.
"""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

from .._arrays.array_like import as_array
from .._arrays.head import Head
from .._arrays.labels import with_trailing_axes
from .._arrays.short_rows import check_short_rows
from .._arrays.views import shape_of
from .._compile.call import (
    CLASS_WEIGHTS,
    INDICES,
    LABEL,
    LINKS,
    ROW,
    SHORT_ROW,
    Array,
    Call,
    Functor,
    Keywords,
    Link,
    one_of,
)
from .._compile.definitions import library_functor
from .._compile.describe import Option, are_numbers, describe
from .elementwise import legacy_reduction
from .loss import Loss

if TYPE_CHECKING:
    from typing_extensions import Unpack

_CROSS_ENTROPY_DEFAULTS = (0.0, 1.0, 0.0, 0.0)  # Of label_smoothing, logit_scale, soft_cap and z_loss.
_LARGEST_QUICK_CAP = 64  # As in `quick_soft_cap`.


def _with_cap_form(on_cpu: bool, _smoothing: float, _scale: float, cap: float, _z_loss: float) -> str:
    """The type with one formula for the cap. A cap that a float may round to zero is left to the kernel."""
    if 0 < cap < 1e-30:
        return ""
    form = "none" if cap == 0 else "quick" if cap <= _LARGEST_QUICK_CAP and not on_cpu else "exact"
    return f"cross_entropy<true, detail::cap_form::{form}>"


def _tempered(name: str, kinds: tuple[str, ...], sweeps: int = 0) -> Functor:
    """A loss whose one option is a temperature. If that is 1, its GPU kernels multiply by nothing."""

    def specialize(on_cpu: bool, temperature: float) -> str:
        return f"with_defaults<{name}>" if temperature == 1 and not on_cpu else ""

    return library_functor(name, name, kinds, ("temperature",), sweeps=sweeps, specialize=specialize)


# With the default options it is `cross_entropy<false>`, whose kernels have none of the options' code.
_CROSS_ENTROPY = {
    (has_options, has_weights, target): library_functor(
        "cross_entropy",
        f"cross_entropy<{str(has_options).lower()}>",
        (ROW, CLASS_WEIGHTS, target) if has_weights else (ROW, target),
        ("label_smoothing", "logit_scale", "soft_cap", "z_loss") if has_options else (),
        variant={"has_options": has_options, "has_weights": has_weights, "target": target},
        sweeps=1,
        specialize=_with_cap_form if has_options else None,
    )
    for has_options in (False, True)
    for has_weights in (False, True)
    for target in (LABEL, ROW)
}


@Loss
def cross_entropy(
    input: Array,
    target: Array,
    weight: Array = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: Option = 0.0,
    *,
    logit_scale: Option = 1.0,
    soft_cap: Option = None,
    z_loss: Option = 0.0,
    axis: int | None = None,
    sample_weight: Array = None,
    **keywords: Any,
) -> Call:
    """`torch.nn.functional.cross_entropy`, with its gradient from the same read of the logits.

    Args:
        input: The logits.
        target: Integer labels, or probabilities of the input's shape.
        weight: One for each class, as in PyTorch.
        ignore_index: Rows with this label are dropped.
        label_smoothing: The share of the target that is spread evenly over the classes.
        logit_scale: Multiplies the logits.
        soft_cap: A scaled logit `x` becomes `soft_cap * tanh(x / soft_cap)`.
        z_loss: Adds this times the square of the logsumexp of the scaled and capped logits.
        axis: The axis of the classes. The default is PyTorch's, the second, and for `linear` the last.
        sample_weight: One for each row. The other losses call this `weight`.
    """
    labelled_target = target
    if not hasattr(target, "reshape"):  # pandas' objects have no `reshape`, and other names for types.
        target = as_array(target)
    shape, target_shape = shape_of(input), shape_of(target)
    usual = len(shape) - 1 if isinstance(input, Head) else min(len(shape) - 1, 1)
    along = usual if axis is None else operator.index(axis)
    if not -len(shape) <= along < len(shape):
        raise IndexError(f"the classes' axis is {along}, but the input has shape {list(shape)}")
    along %= len(shape)
    rows = shape[:along] + shape[along + 1 :]
    has_labels = len(target_shape) != len(shape) or (
        rows == () and "int" in str(getattr(target, "dtype", ""))
    )
    if target_shape != (rows if has_labels else shape) and not (
        has_labels and rows == () and target_shape == (1,)
    ):
        raise ValueError(
            f"for an input of shape {list(shape)}, the target is labels of shape {list(rows)} or "
            f"probabilities of the input's, but has shape {list(target_shape)}"
        )
    if has_labels and target_shape != rows:
        labelled_target = target.reshape(())
    if not has_labels and "float" not in str(getattr(target, "dtype", "float")):
        raise TypeError(
            f"a target of the input's shape must be floating-point probabilities, not {target.dtype}"
        )
    if not has_labels and ignore_index >= 0:
        raise ValueError("ignore_index needs labels, not probabilities")

    operands: tuple[Array, ...] = (input, labelled_target)
    if weight is not None:
        if shape_of(weight) != (shape[along],):
            raise ValueError(
                f"weight must have shape [{shape[along]}], one for each class, not {list(shape_of(weight))}"
            )
        after = len(shape) - along - 1
        operands = (input, with_trailing_axes(weight, after) if after else weight, labelled_target)
    options = (label_smoothing, logit_scale, 0 if soft_cap is None else soft_cap, z_loss)
    has_options = not (are_numbers(options) and options == _CROSS_ENTROPY_DEFAULTS)
    return describe(
        _CROSS_ENTROPY[has_options, weight is not None, LABEL if has_labels else ROW],
        operands,
        options if has_options else (),
        legacy_reduction(size_average, reduce, reduction),
        along,
        operator.index(ignore_index) if has_labels else None,
        weight=sample_weight,
        **keywords,
    )


_MULTINOMIAL = {
    link: library_functor(
        "poisson_multinomial_loss",
        f"detail::profile_loss<link::{link}>",
        (ROW, ROW),
        ("total_weight", "eps", "per_position"),
        variant={"link": link},
        precompiled="multinomial",
        sweeps=1 if link == "log" else 2,
    )
    for link in LINKS
}


@Loss
def poisson_multinomial_loss(
    input: Array,
    target: Array,
    axis: int = -1,
    total_weight: Option = 1.0,
    eps: Option = 1e-8,
    reduction: str = "mean",
    *,
    link: Link = "log",
    per_position: bool = False,
    **keywords: Unpack[Keywords],
) -> Call:
    """`total_weight * (P - Y log P) - sum(y log(p / P))` for each profile along `axis`.

    `P` and `Y` are a profile's sums of the rates `p` and of the counts `y`.

    Args:
        target: The counts.
        link: The rates are `exp(input)` for "log", `input + eps` for "identity", or `softplus(input) + eps`.
        per_position: Divides by the profile's length.
    """
    functor = _MULTINOMIAL[one_of(link, LINKS, "link")]
    return describe(
        functor, (input, target), (total_weight, eps, bool(per_position)), reduction, axis, **keywords
    )


_LOG_PROBABILITY = _tempered("log_probability", (ROW, LABEL), sweeps=1)


@Loss
def log_probability(
    logits: Array,
    label: Array,
    *,
    temperature: Option = 1.0,
    ignore_index: int = -100,
    axis: int = -1,
    reduction: str = "mean",
    **keywords: Unpack[Keywords],
) -> Call:
    """`log_softmax(logits / temperature)[label]`. Rows whose label is `ignore_index` are dropped."""
    ignored = operator.index(ignore_index)
    return describe(_LOG_PROBABILITY, (logits, label), (temperature,), reduction, axis, ignored, **keywords)


_ENTROPY = _tempered("entropy", (ROW,), sweeps=1)


@Loss
def entropy(
    logits: Array,
    *,
    temperature: Option = 1.0,
    axis: int = -1,
    reduction: str = "mean",
    **keywords: Unpack[Keywords],
) -> Call:
    """The entropy of `softmax(logits / temperature)`, in nats."""
    return describe(_ENTROPY, (logits,), (temperature,), reduction, axis, **keywords)


_FORWARD_KL = _tempered("forward_kl", (ROW, ROW), sweeps=1)


@Loss
def forward_kl(
    student: Array,
    teacher: Array,
    *,
    temperature: Option = 1.0,
    axis: int = -1,
    reduction: str = "mean",
    **keywords: Unpack[Keywords],
) -> Call:
    """KL(teacher || student), where each distribution is `softmax(logits / temperature)`."""
    return describe(_FORWARD_KL, (student, teacher), (temperature,), reduction, axis, **keywords)


_REVERSE_KL = _tempered("reverse_kl", (ROW, ROW), sweeps=1)


@Loss
def reverse_kl(
    student: Array,
    teacher: Array,
    *,
    temperature: Option = 1.0,
    axis: int = -1,
    reduction: str = "mean",
    **keywords: Unpack[Keywords],
) -> Call:
    """KL(student || teacher), where each distribution is `softmax(logits / temperature)`."""
    return describe(_REVERSE_KL, (student, teacher), (temperature,), reduction, axis, **keywords)


_JENSEN_SHANNON = library_functor(
    "jensen_shannon", "jensen_shannon", (ROW, ROW), ("temperature", "beta"), sweeps=2
)


@Loss
def jensen_shannon(
    student: Array,
    teacher: Array,
    *,
    temperature: Option = 1.0,
    beta: Option = 0.5,
    axis: int = -1,
    reduction: str = "mean",
    **keywords: Unpack[Keywords],
) -> Call:
    """`(1 - beta) KL(student || m) + beta KL(teacher || m)`, for `m = (1 - beta) student + beta teacher`.

    Each distribution is `softmax(logits / temperature)`. As trainers expect, the number 0 for `beta` gives
    `forward_kl`, and the number 1 `reverse_kl`.
    """
    if are_numbers((beta,)) and (beta == 0 or beta == 1):
        functor = _FORWARD_KL if beta == 0 else _REVERSE_KL
        return describe(functor, (student, teacher), (temperature,), reduction, axis, **keywords)
    return describe(_JENSEN_SHANNON, (student, teacher), (temperature, beta), reduction, axis, **keywords)


_TOP_K_KL = _tempered("top_k_kl", (ROW, SHORT_ROW, INDICES))


@Loss
def top_k_kl(
    student: Array,
    values: Array,
    indices: Array,
    *,
    temperature: Option = 1.0,
    axis: int = -1,
    reduction: str = "mean",
    **keywords: Unpack[Keywords],
) -> Call:
    """KL(teacher || student), for a teacher that gives only k classes of each row, as `torch.topk` does.

    The teacher is `softmax(values / temperature)`, over its k classes. The student is
    `softmax(student / temperature)`, over all classes.

    Args:
        values: The teacher's logits or log-probabilities, at most 1024 a row. Pad a shorter row with -inf.
        indices: Their classes. One that is out of range makes its row NaN, even if it is padding.
    """
    check_short_rows(_TOP_K_KL, (student, values, indices), axis)
    return describe(_TOP_K_KL, (student, values, indices), (temperature,), reduction, axis, **keywords)


_COSINE_DISTANCE = library_functor("cosine_distance", "cosine_distance", (ROW, ROW), ("eps",), sweeps=2)


@Loss
def cosine_distance(
    input: Array,
    target: Array,
    *,
    eps: Option = 1e-8,
    axis: int = -1,
    reduction: str = "mean",
    **keywords: Unpack[Keywords],
) -> Call:
    """One minus the cosine of the angle between two rows. A norm below `eps` counts as `eps`."""
    return describe(_COSINE_DISTANCE, (input, target), (eps,), reduction, axis, **keywords)


_PEARSON_DISTANCE = library_functor(
    "pearson_distance", "pearson_distance", (ROW, ROW), ("eps",), subtracts=True, sweeps=4
)


@Loss
def pearson_distance(
    input: Array,
    target: Array,
    *,
    eps: Option = 1e-8,
    axis: int = -1,
    reduction: str = "mean",
    **keywords: Unpack[Keywords],
) -> Call:
    """One minus the Pearson correlation of two rows. A centred row's norm below `eps` counts as `eps`."""
    return describe(_PEARSON_DISTANCE, (input, target), (eps,), reduction, axis, **keywords)
