"""The losses as modules. A weight given to `forward` takes the place of the module's own."""

from typing import Any

import torch
from torch import Tensor

from ._functional import negative_binomial_nll_loss, poisson_nll_loss, zinb_nll_loss
from ._multinomial import poisson_multinomial_loss
from ._options import Array, Constant, Dim, Group, Link


class _Loss(torch.nn.Module):
    weight: Tensor | None

    def __init__(
        self,
        reduction: str = "mean",
        *,
        weight: Tensor | None = None,
        ignore_nan: bool = False,
        dim: Dim = None,
        group: Group = None,
    ) -> None:
        torch.nn.Module.__init__(self)
        self.register_buffer("weight", weight)
        self.reduction = reduction
        self.ignore_nan = ignore_nan
        self.dim = dim
        self.group = group

    def _keywords(self, weight: Array | None, mask: Array | None) -> dict[str, Any]:
        return {
            "reduction": self.reduction,
            "weight": self.weight if weight is None else weight,
            "mask": mask,
            "ignore_nan": self.ignore_nan,
            "dim": self.dim,
            "group": self.group,
        }


class PoissonNLLLoss(_Loss, torch.nn.PoissonNLLLoss):
    """`torch.nn.PoissonNLLLoss`, with the keyword arguments of `lossfold.poisson_nll_loss`."""

    def __init__(
        self,
        log_input: bool = True,
        full: bool = False,
        size_average: bool | None = None,
        eps: float = 1e-8,
        reduce: bool | None = None,
        reduction: str = "mean",
        *,
        weight: Tensor | None = None,
        ignore_nan: bool = False,
        dim: Dim = None,
        link: Link | None = None,
        constant: Constant | None = None,
        group: Group = None,
    ) -> None:
        if size_average is not None or reduce is not None:
            reduction = torch.nn._reduction.legacy_get_string(size_average, reduce)
        super().__init__(reduction, weight=weight, ignore_nan=ignore_nan, dim=dim, group=group)
        self.log_input = log_input
        self.full = full
        self.eps = eps
        self.link = link
        self.constant = constant

    # The first parameter is named as in PyTorch.
    def forward(
        self, log_input: Array, target: Array, *, weight: Array | None = None, mask: Array | None = None
    ) -> Tensor:
        return poisson_nll_loss(
            log_input,
            target,
            self.log_input,
            self.full,
            eps=self.eps,
            link=self.link,
            constant=self.constant,
            **self._keywords(weight, mask),
        )


class NegativeBinomialNLLLoss(_Loss):
    """See `negative_binomial_nll_loss`."""

    def forward(
        self,
        log_mean: Array,
        log_size: Array,
        target: Array,
        *,
        weight: Array | None = None,
        mask: Array | None = None,
    ) -> Tensor:
        return negative_binomial_nll_loss(log_mean, log_size, target, **self._keywords(weight, mask))


class ZINBNLLLoss(_Loss):
    """See `zinb_nll_loss`."""

    def forward(
        self,
        log_mean: Array,
        log_size: Array,
        gate_logit: Array,
        target: Array,
        *,
        weight: Array | None = None,
        mask: Array | None = None,
    ) -> Tensor:
        return zinb_nll_loss(log_mean, log_size, gate_logit, target, **self._keywords(weight, mask))


class PoissonMultinomialLoss(_Loss):
    """See `poisson_multinomial_loss`."""

    def __init__(
        self,
        axis: int = -1,
        total_weight: float = 1.0,
        eps: float = 1e-8,
        reduction: str = "mean",
        *,
        link: Link = "log",
        weight: Tensor | None = None,
        ignore_nan: bool = False,
        dim: Dim = None,
        group: Group = None,
    ) -> None:
        super().__init__(reduction, weight=weight, ignore_nan=ignore_nan, dim=dim, group=group)
        self.axis = axis
        self.total_weight = total_weight
        self.eps = eps
        self.link = link

    def forward(
        self, input: Array, target: Array, *, weight: Array | None = None, mask: Array | None = None
    ) -> Tensor:
        return poisson_multinomial_loss(
            input,
            target,
            self.axis,
            self.total_weight,
            self.eps,
            link=self.link,
            **self._keywords(weight, mask),
        )
