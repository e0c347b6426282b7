"""The elementwise count losses, as functions."""

from torch import Tensor
from torch.nn._reduction import legacy_get_string

from ._fold import fold
from ._options import (
    CONSTANTS,
    LINKS,
    Array,
    Constant,
    Dim,
    Group,
    Link,
    Loss,
    code_of,
    named_loss,
    non_negative,
)

_NEGATIVE_BINOMIAL = named_loss("negative_binomial")
_ZINB = named_loss("zinb")
_POISSON = named_loss("poisson")


def _poisson(log_input: bool, full: bool, eps: float, link: Link | None, constant: Constant | None) -> Loss:
    if link is None:
        link = "log" if log_input else "identity"
    elif link == "log" and not log_input:
        raise ValueError("link='log' contradicts log_input=False")
    if constant is None:
        constant = "stirling" if full else "none"
    elif full and constant != "stirling":
        raise ValueError(f"constant={constant!r} contradicts full=True")
    eps = 0.0 if link == "log" else non_negative(eps, "eps")
    return ("poisson", code_of(link, LINKS, "link"), code_of(constant, CONSTANTS, "constant"), eps, 0.0)


def poisson_nll_loss(
    input: Array,
    target: Array,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
    *,
    weight: Array | None = None,
    mask: Array | None = None,
    ignore_nan: bool = False,
    dim: Dim = None,
    link: Link | None = None,
    constant: Constant | None = None,
    group: Group = None,
) -> Tensor:
    """`torch.nn.functional.poisson_nll_loss`, in one pass over memory.

    Args:
        weight: Multiplies each element's loss. A mean divides by the sum of the kept weights.
        mask: Elements where it is zero are dropped, whatever they hold.
        ignore_nan: Drops the elements whose target is NaN.
        dim: The axes to reduce; by default, all.
        link: How `input` stands for the rate. It takes the place of `log_input`.
        constant: The term in the target alone. It takes the place of `full`.
        group: Reduces over the ranks of this process group too, with gradients scaled for DDP.
    """
    if size_average is not None or reduce is not None:
        reduction = legacy_get_string(size_average, reduce)
    is_default = log_input and not full and link is None and constant is None
    loss = _POISSON if is_default else _poisson(log_input, full, eps, link, constant)
    return fold(loss, (input, target), reduction, weight, mask, ignore_nan, dim, group)


def negative_binomial_nll_loss(
    log_mean: Array,
    log_size: Array,
    target: Array,
    reduction: str = "mean",
    *,
    weight: Array | None = None,
    mask: Array | None = None,
    ignore_nan: bool = False,
    dim: Dim = None,
    group: Group = None,
) -> Tensor:
    """The full negative log-likelihood of counts whose variance is `mean + mean**2 / size`.

    The keyword arguments are those of `poisson_nll_loss`.
    """
    return fold(
        _NEGATIVE_BINOMIAL, (log_mean, log_size, target), reduction, weight, mask, ignore_nan, dim, group
    )


def zinb_nll_loss(
    log_mean: Array,
    log_size: Array,
    gate_logit: Array,
    target: Array,
    reduction: str = "mean",
    *,
    weight: Array | None = None,
    mask: Array | None = None,
    ignore_nan: bool = False,
    dim: Dim = None,
    group: Group = None,
) -> Tensor:
    """As `negative_binomial_nll_loss`, for counts that are zeroed with probability `sigmoid(gate_logit)`."""
    return fold(
        _ZINB, (log_mean, log_size, gate_logit, target), reduction, weight, mask, ignore_nan, dim, group
    )
