"""The library's elementwise losses. docs/losses.md has their formulas."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._compile.call import (
    CONSTANTS,
    LINKS,
    REDUCTIONS,
    Array,
    Call,
    Constant,
    Functor,
    Keywords,
    Link,
    Recipe,
    describe,
    one_of,
)
from .._compile.functors import NEGATIVE_BINOMIAL, POISSON, ZINB
from .._compile.options import Option, with_options
from .loss import Loss

if TYPE_CHECKING:
    from typing_extensions import Unpack

_NORMAL = Functor("normal_nll_loss", "gaussian_nll", "eee")
_SMOOTH_L1 = Functor("smooth_l1_loss", "smooth_l1", "ee")
_HUBER = Functor("huber_loss", "huber", "ee")
_QUANTILE = Functor("quantile_loss", "quantile", "ee")
_BCE_WITH_LOGITS = Functor("bce_with_logits_loss", "bce_with_logits", "ee")

# Describing the usual call anew would be a fifth of its time on a GPU.
_USUAL_POISSON = {name: Recipe(POISSON["log", "none"], (0.0,), how) for name, how in REDUCTIONS.items()}


def legacy_reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    if size_average is None and reduce is None:
        return reduction
    from torch.nn._reduction import legacy_get_string

    return legacy_get_string(size_average, reduce)


@Loss
def poisson_nll_loss(
    input: Array,
    target: Array,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: Option = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
    *,
    link: Link | None = None,
    constant: Constant | None = None,
    **keywords: Unpack[Keywords],
) -> Call:
    """`torch.nn.functional.poisson_nll_loss`, in one pass over memory.

    Args:
        link: How `input` stands for the rate. It takes the place of `log_input`.
        constant: The term in the target alone. It takes the place of `full`.

    Every loss also takes these:
        weight: Multiplies each element's loss. A mean divides by the sum of the kept weights.
        mask: Elements where it is zero are dropped, whatever they hold.
        ignore_nan: Drops the elements whose target is NaN.
        dim: The axes to reduce; by default, all.
        keepdim: Keeps those axes, with extent 1.
        group: Reduces over the ranks of this process group too, with gradients scaled for DDP.
    """
    if size_average is not None or reduce is not None:
        reduction = legacy_reduction(size_average, reduce, reduction)
    if (
        log_input
        and not full
        and link is None
        and constant is None
        and not keywords
        and reduction in _USUAL_POISSON
    ):
        return Call(_USUAL_POISSON[reduction], (input, target))
    if link is None:
        link = "log" if log_input else "identity"
    elif link == "log" and not log_input:
        raise ValueError("link='log' contradicts log_input=False")
    if constant is None:
        constant = "stirling" if full else "none"
    elif full and constant != "stirling":
        raise ValueError(f"constant={constant!r} contradicts full=True")
    functor = POISSON[one_of(link, LINKS, "link"), one_of(constant, CONSTANTS, "constant")]
    return describe(
        *with_options(functor, (input, target), 0 if link == "log" else eps), reduction, **keywords
    )


@Loss
def negative_binomial_nll_loss(
    log_mean: Array, log_size: Array, target: Array, reduction: str = "mean", **keywords: Unpack[Keywords]
) -> Call:
    """The full negative log-likelihood of counts whose variance is `mean + mean**2 / size`."""
    return describe(NEGATIVE_BINOMIAL, (log_mean, log_size, target), (), reduction, **keywords)


@Loss
def negative_binomial_mean_nll_loss(
    mean: Array, size: Array, target: Array, reduction: str = "mean", **keywords: Unpack[Keywords]
) -> Call:
    """`negative_binomial_nll_loss` of the mean and size themselves, as in scvi-tools. The mean may be 0."""
    functor = Functor("negative_binomial_mean_nll_loss", "python::negative_binomial_of_mean", "eee")
    return describe(functor, (mean, size, target), (), reduction, **keywords)


@Loss
def zinb_nll_loss(
    log_mean: Array,
    log_size: Array,
    gate_logit: Array,
    target: Array,
    reduction: str = "mean",
    **keywords: Unpack[Keywords],
) -> Call:
    """As `negative_binomial_nll_loss`, for counts that are zeroed with probability `sigmoid(gate_logit)`."""
    return describe(ZINB, (log_mean, log_size, gate_logit, target), (), reduction, **keywords)


@Loss
def zip_nll_loss(
    log_rate: Array, gate_logit: Array, target: Array, reduction: str = "mean", **keywords: Unpack[Keywords]
) -> Call:
    """The full negative log-likelihood of Poisson counts, zeroed with probability `sigmoid(gate_logit)`."""
    functor = Functor("zip_nll_loss", "zero_inflated_poisson_nll", "eee")
    return describe(functor, (log_rate, gate_logit, target), (), reduction, **keywords)


@Loss
def gamma_deviance_loss(
    input: Array, target: Array, *, link: Link = "log", reduction: str = "mean", **keywords: Unpack[Keywords]
) -> Call:
    """The unit deviance of a positive target. The link turns `input` into its mean."""
    functor = Functor("gamma_deviance_loss", f"gamma_deviance<link::{one_of(link, LINKS, 'link')}>", "ee")
    return describe(functor, (input, target), (), reduction, **keywords)


@Loss
def tweedie_deviance_loss(
    input: Array,
    target: Array,
    *,
    power: Option,
    link: Link = "log",
    reduction: str = "mean",
    **keywords: Unpack[Keywords],
) -> Call:
    """The unit deviance of a target whose variance grows as its mean to a `power` of at least 1."""
    functor = Functor("tweedie_deviance_loss", f"tweedie_deviance<link::{one_of(link, LINKS, 'link')}>", "ee")
    return describe(*with_options(functor, (input, target), power), reduction, **keywords)


@Loss
def normal_nll_loss(
    mean: Array,
    variance: Array,
    target: Array,
    *,
    full: bool = False,
    eps: Option = 1e-6,
    reduction: str = "mean",
    **keywords: Unpack[Keywords],
) -> Call:
    """PyTorch's `gaussian_nll_loss`, but with the target last."""
    return describe(*with_options(_NORMAL, (mean, variance, target), eps, bool(full)), reduction, **keywords)


@Loss
def mse_loss(input: Array, target: Array, *, reduction: str = "mean", **keywords: Unpack[Keywords]) -> Call:
    """The squared error."""
    return describe(Functor("mse_loss", "mse", "ee"), (input, target), (), reduction, **keywords)


@Loss
def l1_loss(input: Array, target: Array, *, reduction: str = "mean", **keywords: Unpack[Keywords]) -> Call:
    """The absolute error."""
    return describe(Functor("l1_loss", "l1", "ee"), (input, target), (), reduction, **keywords)


@Loss
def smooth_l1_loss(
    input: Array, target: Array, *, beta: Option = 1.0, reduction: str = "mean", **keywords: Unpack[Keywords]
) -> Call:
    """The absolute error, made quadratic below `beta`."""
    return describe(*with_options(_SMOOTH_L1, (input, target), beta), reduction, **keywords)


@Loss
def huber_loss(
    input: Array, target: Array, *, delta: Option = 1.0, reduction: str = "mean", **keywords: Unpack[Keywords]
) -> Call:
    """Half the squared error, made linear above `delta`."""
    return describe(*with_options(_HUBER, (input, target), delta), reduction, **keywords)


@Loss
def quantile_loss(
    input: Array, target: Array, *, q: Option, reduction: str = "mean", **keywords: Unpack[Keywords]
) -> Call:
    """The pinball loss, which is least where `input` is the target's quantile `q`."""
    return describe(*with_options(_QUANTILE, (input, target), q), reduction, **keywords)


@Loss
def log_cosh_loss(
    input: Array, target: Array, *, reduction: str = "mean", **keywords: Unpack[Keywords]
) -> Call:
    """The logarithm of the error's hyperbolic cosine."""
    return describe(Functor("log_cosh_loss", "log_cosh", "ee"), (input, target), (), reduction, **keywords)


@Loss
def bce_loss(input: Array, target: Array, *, reduction: str = "mean", **keywords: Unpack[Keywords]) -> Call:
    """The binary cross-entropy of a probability."""
    return describe(Functor("bce_loss", "bce", "ee"), (input, target), (), reduction, **keywords)


@Loss
def bce_with_logits_loss(
    input: Array,
    target: Array,
    *,
    pos_weight: Option = 1.0,
    reduction: str = "mean",
    **keywords: Unpack[Keywords],
) -> Call:
    """The binary cross-entropy of a logit, with the positive class's term times `pos_weight`."""
    return describe(*with_options(_BCE_WITH_LOGITS, (input, target), pos_weight), reduction, **keywords)


@Loss
def soft_margin_loss(
    input: Array, target: Array, *, reduction: str = "mean", **keywords: Unpack[Keywords]
) -> Call:
    """`log(1 + exp(-target * input))`, for targets of -1 and 1."""
    return describe(
        Functor("soft_margin_loss", "soft_margin", "ee"), (input, target), (), reduction, **keywords
    )


@Loss
def kl_divergence_loss(
    input: Array,
    target: Array,
    *,
    log_target: bool = False,
    reduction: str = "mean",
    **keywords: Unpack[Keywords],
) -> Call:
    """`target * (log(target) - input)`, where `input` is a log-probability."""
    functor = Functor(
        "kl_divergence_loss", f"kl_divergence<link::{'log' if log_target else 'identity'}>", "ee"
    )
    return describe(functor, (input, target), (), reduction, **keywords)
