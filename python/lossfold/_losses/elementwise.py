"""The library's elementwise losses. docs/losses.md has their formulas, and `Loss` their shared keywords.

Each loss is a `library_functor`, which names its C++ type, and a function that describes its calls.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._compile.call import (
    CONSTANTS,
    ELEMENT,
    LINKS,
    Array,
    Call,
    Constant,
    Keywords,
    Link,
    one_of,
)
from .._compile.definitions import library_functor
from .._compile.describe import Option, describe
from .loss import FixedLoss

if TYPE_CHECKING:
    from typing_extensions import Unpack

_TWO, _THREE, _FOUR = ((ELEMENT,) * count for count in (2, 3, 4))


def legacy_reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """The reduction that PyTorch's deprecated arguments ask for, if they are given."""
    if size_average is None and reduce is None:
        return reduction
    from torch.nn._reduction import legacy_get_string

    return legacy_get_string(size_average, reduce)


_POISSON = {
    (link, constant): library_functor(
        "poisson_nll_loss",
        f"poisson_nll<link::{link}, constant::{constant}>",
        _TWO,
        ("eps",),
        variant={"link": link, "constant": constant},
        precompiled="poisson",
        precompiles_mean=link == "log",
    )
    for link in LINKS
    for constant in CONSTANTS
}


@FixedLoss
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
    """`torch.nn.functional.poisson_nll_loss`, in one pass over memory: `rate - target * log(rate)`.

    `Loss` describes `reduction` and the keywords that every loss takes.

    Args:
        input: The logarithm of the rate if `log_input`, and otherwise the rate.
        target: The counts.
        full: Adds Stirling's approximation of `log(target!)`.
        eps: Added to the rate inside the logarithm, unless the link is "log".
        link: Replaces `log_input`. The rate is `exp(input)`, `input` or `softplus(input)`.
        constant: Replaces `full`. The term that depends only on the target is left out, is Stirling's, is the
            exact `log(target!)`, or makes the loss half the deviance.
    """
    reduction = legacy_reduction(size_average, reduce, reduction)
    if link is None:
        link = "log" if log_input else "identity"
    elif link == "log" and not log_input:
        raise ValueError("link='log' contradicts log_input=False")
    if constant is None:
        constant = "stirling" if full else "none"
    elif full and constant != "stirling":
        raise ValueError(f"constant={constant!r} contradicts full=True")
    functor = _POISSON[one_of(link, LINKS, "link"), one_of(constant, CONSTANTS, "constant")]
    return describe(functor, (input, target), (0 if link == "log" else eps,), reduction, **keywords)


_NEGATIVE_BINOMIAL = library_functor(
    "negative_binomial_nll_loss", "negative_binomial_nll", _THREE, precompiled="negative_binomial"
)


@FixedLoss
def negative_binomial_nll_loss(
    log_mean: Array, log_size: Array, target: Array, reduction: str = "mean", **keywords: Unpack[Keywords]
) -> Call:
    """The full negative log-likelihood of counts whose variance is `mean + mean**2 / size`."""
    return describe(_NEGATIVE_BINOMIAL, (log_mean, log_size, target), (), reduction, **keywords)


_OF_MEAN = library_functor("negative_binomial_mean_nll_loss", "python::negative_binomial_of_mean", _THREE)


@FixedLoss
def negative_binomial_mean_nll_loss(
    mean: Array, size: Array, target: Array, reduction: str = "mean", **keywords: Unpack[Keywords]
) -> Call:
    """`negative_binomial_nll_loss` of the mean and size themselves, as in scvi-tools. The mean may be 0."""
    return describe(_OF_MEAN, (mean, size, target), (), reduction, **keywords)


_ZINB = library_functor(
    "zinb_nll_loss", "zero_inflated_negative_binomial_nll", _FOUR, precompiled="negative_binomial"
)


@FixedLoss
def zinb_nll_loss(
    log_mean: Array,
    log_size: Array,
    gate_logit: Array,
    target: Array,
    reduction: str = "mean",
    **keywords: Unpack[Keywords],
) -> Call:
    """`negative_binomial_nll_loss` for counts that are set to zero with probability `sigmoid(gate_logit)`."""
    return describe(_ZINB, (log_mean, log_size, gate_logit, target), (), reduction, **keywords)


_ZIP = library_functor("zip_nll_loss", "zero_inflated_poisson_nll", _THREE)


@FixedLoss
def zip_nll_loss(
    log_rate: Array, gate_logit: Array, target: Array, reduction: str = "mean", **keywords: Unpack[Keywords]
) -> Call:
    """The full negative log-likelihood of Poisson counts, zeroed with probability `sigmoid(gate_logit)`."""
    return describe(_ZIP, (log_rate, gate_logit, target), (), reduction, **keywords)


_GAMMA = {
    link: library_functor(
        "gamma_deviance_loss", f"gamma_deviance<link::{link}>", _TWO, variant={"link": link}
    )
    for link in LINKS
}


@FixedLoss
def gamma_deviance_loss(
    input: Array, target: Array, *, link: Link = "log", reduction: str = "mean", **keywords: Unpack[Keywords]
) -> Call:
    """The gamma unit deviance of a positive target. `link` turns `input` into the mean."""
    return describe(_GAMMA[one_of(link, LINKS, "link")], (input, target), (), reduction, **keywords)


_TWEEDIE = {
    link: library_functor(
        "tweedie_deviance_loss", f"tweedie_deviance<link::{link}>", _TWO, ("power",), variant={"link": link}
    )
    for link in LINKS
}


@FixedLoss
def tweedie_deviance_loss(
    input: Array,
    target: Array,
    *,
    power: Option,
    link: Link = "log",
    reduction: str = "mean",
    **keywords: Unpack[Keywords],
) -> Call:
    """The Tweedie unit deviance of a target whose variance is proportional to `mean**power`.

    Args:
        power: At least 1. With 1 this is the Poisson deviance, and with 2 the gamma deviance.
        link: The mean is `exp(input)` for "log", `input` for "identity", or `softplus(input)`.
    """
    return describe(_TWEEDIE[one_of(link, LINKS, "link")], (input, target), (power,), reduction, **keywords)


_NORMAL = library_functor("normal_nll_loss", "gaussian_nll", _THREE, ("eps", "full"), subtracts=True)


@FixedLoss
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
    """PyTorch's `gaussian_nll_loss`, but with the target last.

    Args:
        full: Adds the constant `log(2 * pi) / 2`.
        eps: A smaller variance counts as `eps`.
    """
    return describe(_NORMAL, (mean, variance, target), (eps, bool(full)), reduction, **keywords)


_MSE = library_functor("mse_loss", "mse", _TWO, subtracts=True)


@FixedLoss
def mse_loss(input: Array, target: Array, *, reduction: str = "mean", **keywords: Unpack[Keywords]) -> Call:
    """The squared error, `(input - target)**2`."""
    return describe(_MSE, (input, target), (), reduction, **keywords)


_L1 = library_functor("l1_loss", "l1", _TWO, subtracts=True)


@FixedLoss
def l1_loss(input: Array, target: Array, *, reduction: str = "mean", **keywords: Unpack[Keywords]) -> Call:
    """The absolute error, `abs(input - target)`."""
    return describe(_L1, (input, target), (), reduction, **keywords)


_SMOOTH_L1 = library_functor("smooth_l1_loss", "smooth_l1", _TWO, ("beta",), subtracts=True)


@FixedLoss
def smooth_l1_loss(
    input: Array, target: Array, *, beta: Option = 1.0, reduction: str = "mean", **keywords: Unpack[Keywords]
) -> Call:
    """`error**2 / (2 * beta)` where the absolute error is below `beta`, else `abs(error) - beta / 2`."""
    return describe(_SMOOTH_L1, (input, target), (beta,), reduction, **keywords)


_HUBER = library_functor("huber_loss", "huber", _TWO, ("delta",), subtracts=True)


@FixedLoss
def huber_loss(
    input: Array, target: Array, *, delta: Option = 1.0, reduction: str = "mean", **keywords: Unpack[Keywords]
) -> Call:
    """`error**2 / 2` where the absolute error is below `delta`, else `delta * (abs(error) - delta / 2)`."""
    return describe(_HUBER, (input, target), (delta,), reduction, **keywords)


_QUANTILE = library_functor("quantile_loss", "quantile", _TWO, ("q",), subtracts=True)


@FixedLoss
def quantile_loss(
    input: Array, target: Array, *, q: Option, reduction: str = "mean", **keywords: Unpack[Keywords]
) -> Call:
    """The pinball loss, whose mean is least where `input` is the target's quantile `q`, from 0 to 1."""
    return describe(_QUANTILE, (input, target), (q,), reduction, **keywords)


_LOG_COSH = library_functor("log_cosh_loss", "log_cosh", _TWO, subtracts=True)


@FixedLoss
def log_cosh_loss(
    input: Array, target: Array, *, reduction: str = "mean", **keywords: Unpack[Keywords]
) -> Call:
    """`log(cosh(input - target))`."""
    return describe(_LOG_COSH, (input, target), (), reduction, **keywords)


_BCE = library_functor("bce_loss", "bce", _TWO)


@FixedLoss
def bce_loss(input: Array, target: Array, *, reduction: str = "mean", **keywords: Unpack[Keywords]) -> Call:
    """The binary cross-entropy of a probability `input`, as PyTorch's `binary_cross_entropy`."""
    return describe(_BCE, (input, target), (), reduction, **keywords)


_BCE_WITH_LOGITS = library_functor("bce_with_logits_loss", "bce_with_logits", _TWO, ("pos_weight",))


@FixedLoss
def bce_with_logits_loss(
    input: Array,
    target: Array,
    *,
    pos_weight: Option = 1.0,
    reduction: str = "mean",
    **keywords: Unpack[Keywords],
) -> Call:
    """The binary cross-entropy of a logit `input`, with the positive class's term times `pos_weight`."""
    return describe(_BCE_WITH_LOGITS, (input, target), (pos_weight,), reduction, **keywords)


_SOFT_MARGIN = library_functor("soft_margin_loss", "soft_margin", _TWO)


@FixedLoss
def soft_margin_loss(
    input: Array, target: Array, *, reduction: str = "mean", **keywords: Unpack[Keywords]
) -> Call:
    """`log(1 + exp(-target * input))`, for targets of -1 and 1."""
    return describe(_SOFT_MARGIN, (input, target), (), reduction, **keywords)


_KL_DIVERGENCE = {
    link: library_functor("kl_divergence_loss", f"kl_divergence<link::{link}>", _TWO, variant={"link": link})
    for link in ("log", "identity")
}


@FixedLoss
def kl_divergence_loss(
    input: Array,
    target: Array,
    *,
    log_target: bool = False,
    reduction: str = "mean",
    **keywords: Unpack[Keywords],
) -> Call:
    """PyTorch's `kl_div`: `target * (log(target) - input)`. With `log_target` the target is a logarithm."""
    functor = _KL_DIVERGENCE["log" if log_target else "identity"]
    return describe(functor, (input, target), (), reduction, **keywords)
