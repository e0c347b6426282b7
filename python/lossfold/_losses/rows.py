"""The library's row losses. docs/rows.md has their formulas.

The rows lie along `axis`. The keywords of every loss refer to the shape without it, and drop or weight
whole rows.
"""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

from .._arrays.array_like import as_array
from .._arrays.labels import with_trailing_axes
from .._arrays.views import view_of
from .._compile.call import LINKS, Array, Call, Functor, Group, Keywords, Link, describe, one_of
from .._compile.functors import MULTINOMIAL
from .._compile.options import PLAIN_CROSS_ENTROPY, Option, are_numbers, with_options
from .elementwise import legacy_reduction
from .loss import Loss

if TYPE_CHECKING:
    from typing_extensions import Unpack

_FORWARD_KL = Functor("forward_kl", "forward_kl", "rr")
_REVERSE_KL = Functor("reverse_kl", "reverse_kl", "rr")
_JENSEN_SHANNON = Functor("jensen_shannon", "jensen_shannon", "rr")
_COSINE_DISTANCE = Functor("cosine_distance", "cosine_distance", "rr")
_PEARSON_DISTANCE = Functor("pearson_distance", "pearson_distance", "rr")

_NO_OPTIONS = (0, 1, 0, 0)


def _shape(array: Array) -> tuple[int, ...]:
    return tuple(array.shape) if hasattr(array, "shape") else view_of(array).shape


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
    class_group: Group = None,
    **keywords: Any,
) -> Call:
    """`torch.nn.functional.cross_entropy`, with its gradient from the same read of the logits.

    Args:
        weight: One for each class, as in PyTorch.
        logit_scale: Multiplies the logits.
        soft_cap: A scaled logit `x` becomes `soft_cap * tanh(x / soft_cap)`.
        z_loss: Adds this times the square of those logits' logsumexp.
        axis: That of the classes; by default PyTorch's, the second.
        sample_weight: One for each row; the other losses' `weight`.
        class_group: A process group whose ranks each hold some of the classes, in the ranks' order. `input`
            and `weight` have this rank's classes, and `target` numbers all of them.
    """
    labelled_target = target
    if not hasattr(target, "reshape"):  # pandas' objects lack it, and name their types in other ways.
        target = as_array(target)
    shape, target_shape = _shape(input), _shape(target)
    along = min(len(shape) - 1, 1) if axis is None else operator.index(axis)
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
    if not has_labels and (ignore_index >= 0 or class_group is not None):
        raise ValueError("ignore_index and class_group need labels, not probabilities")

    operands: tuple[Array, ...] = (input, labelled_target)
    if weight is not None:
        if _shape(weight) != (shape[along],):
            raise ValueError(
                f"weight must have shape [{shape[along]}], one for each class, not {list(_shape(weight))}"
            )
        after = len(shape) - along - 1
        operands = (input, with_trailing_axes(weight, after) if after else weight, labelled_target)
    options = (label_smoothing, logit_scale, 0 if soft_cap is None else soft_cap, z_loss)
    is_plain = are_numbers(options) and options == _NO_OPTIONS
    functor = Functor(
        "cross_entropy",
        PLAIN_CROSS_ENTROPY if is_plain else "cross_entropy<true>",
        "r" + ("" if weight is None else "c") + ("i" if has_labels else "r"),
    )
    reduction = legacy_reduction(size_average, reduce, reduction)
    ignored = operator.index(ignore_index) if has_labels else None
    placed = (
        (functor, operands, options) if is_plain else with_options(functor, operands, *options, axis=along)
    )
    call = describe(*placed, reduction, along, ignored, weight=sample_weight, **keywords)
    return Call(call.recipe, call.arrays, call.group, class_group)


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

    The link turns `input` into the rates `p`, and all but "log" add `eps`. `P` and `Y` are a profile's sums
    of `p` and of the counts `y`. `per_position` divides by the profile's length.
    """
    functor = MULTINOMIAL[one_of(link, LINKS, "link")]
    placed = with_options(functor, (input, target), total_weight, eps, bool(per_position), axis=axis)
    return describe(*placed, reduction, axis, **keywords)


@Loss
def log_probability(
    logits: Array,
    label: Array,
    *,
    ignore_index: int = -100,
    axis: int = -1,
    reduction: str = "mean",
    **keywords: Unpack[Keywords],
) -> Call:
    """`log_softmax(logits)[label]`. Rows whose label is `ignore_index` are dropped."""
    functor = Functor("log_probability", "log_probability", "ri")
    return describe(functor, (logits, label), (), reduction, axis, operator.index(ignore_index), **keywords)


@Loss
def entropy(logits: Array, *, axis: int = -1, reduction: str = "mean", **keywords: Unpack[Keywords]) -> Call:
    """The entropy of `softmax(logits)`, in nats."""
    return describe(Functor("entropy", "entropy", "r"), (logits,), (), reduction, axis, **keywords)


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
    """KL(teacher || student), of the softmaxes of the logits over the temperature."""
    return describe(
        *with_options(_FORWARD_KL, (student, teacher), temperature, axis=axis), reduction, axis, **keywords
    )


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
    """KL(student || teacher), of the softmaxes of the logits over the temperature."""
    return describe(
        *with_options(_REVERSE_KL, (student, teacher), temperature, axis=axis), reduction, axis, **keywords
    )


@Loss
def jensen_shannon(
    student: Array,
    teacher: Array,
    *,
    temperature: Option = 1.0,
    axis: int = -1,
    reduction: str = "mean",
    **keywords: Unpack[Keywords],
) -> Call:
    """The mean of those two softmaxes' KL divergences from their mean."""
    return describe(
        *with_options(_JENSEN_SHANNON, (student, teacher), temperature, axis=axis),
        reduction,
        axis,
        **keywords,
    )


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
    """One minus the cosine of two rows' angle. A norm below `eps` counts as `eps`."""
    return describe(
        *with_options(_COSINE_DISTANCE, (input, target), eps, axis=axis), reduction, axis, **keywords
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
    """One minus two rows' correlation."""
    return describe(
        *with_options(_PEARSON_DISTANCE, (input, target), eps, axis=axis), reduction, axis, **keywords
    )
