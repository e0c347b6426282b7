"""The modules that replace PyTorch's own, and those of the count losses."""

from typing import Any

import torch
from torch import Tensor

from .._compile.call import Array, Constant, Dim, Group, Link
from .._compile.describe import Option
from .._torch.module import ModuleBase
from .elementwise import legacy_reduction, negative_binomial_nll_loss, poisson_nll_loss, zinb_nll_loss
from .rows import cross_entropy, poisson_multinomial_loss


class _Loss(ModuleBase):
    """Holds the keywords that every loss takes. A weight given to `forward` overrides the module's own."""

    weight: Array

    def __init__(
        self,
        reduction: str = "mean",
        *,
        weight: Tensor | float | None = None,
        ignore_nan: bool = False,
        dim: Dim = None,
        keepdim: bool = False,
        group: Group = None,
    ) -> None:
        torch.nn.Module.__init__(self)
        if weight is None:
            self.register_buffer("weight", None)  # So that a tensor assigned later is a buffer too.
        else:
            self._hold(weight=weight)
        self.reduction = reduction
        self.ignore_nan = ignore_nan
        self.dim = dim
        self.keepdim = keepdim
        self.group = group

    def _keywords(self, weight: Array | None, mask: Array | None) -> dict[str, Any]:
        """The call's keywords, without those that are defaults, since a call with none is faster."""
        keywords = {
            "reduction": self.reduction,
            "weight": self.weight if weight is None else weight,
            "mask": mask,
            "ignore_nan": self.ignore_nan or None,
            "dim": self.dim,
            "keepdim": self.keepdim or None,
            "group": self.group,
        }
        return {name: keyword for name, keyword in keywords.items() if keyword is not None}


class PoissonNLLLoss(_Loss, torch.nn.PoissonNLLLoss):
    """`torch.nn.PoissonNLLLoss`, with the keyword arguments of `lossfold.poisson_nll_loss`."""

    def __init__(
        self,
        log_input: bool = True,
        full: bool = False,
        size_average: bool | None = None,
        eps: Option = 1e-8,
        reduce: bool | None = None,
        reduction: str = "mean",
        *,
        weight: Tensor | float | None = None,
        ignore_nan: bool = False,
        dim: Dim = None,
        keepdim: bool = False,
        link: Link | None = None,
        constant: Constant | None = None,
        group: Group = None,
    ) -> None:
        reduction = legacy_reduction(size_average, reduce, reduction)
        super().__init__(
            reduction, weight=weight, ignore_nan=ignore_nan, dim=dim, keepdim=keepdim, group=group
        )
        self.log_input = log_input
        self.full = full
        self._hold(eps=eps)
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
    """`negative_binomial_nll_loss` as a module. The constructor takes that function's keywords but `mask`."""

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
    """`zinb_nll_loss` as a module. The constructor takes that function's keywords but `mask`."""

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
    """`poisson_multinomial_loss` as a module. Its arguments mean what they do in that function."""

    def __init__(
        self,
        axis: int = -1,
        total_weight: Option = 1.0,
        eps: Option = 1e-8,
        reduction: str = "mean",
        *,
        link: Link = "log",
        weight: Tensor | float | None = None,
        ignore_nan: bool = False,
        dim: Dim = None,
        keepdim: bool = False,
        group: Group = None,
    ) -> None:
        super().__init__(
            reduction, weight=weight, ignore_nan=ignore_nan, dim=dim, keepdim=keepdim, group=group
        )
        self.axis = axis
        self._hold(total_weight=total_weight, eps=eps)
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


class CrossEntropyLoss(ModuleBase, torch.nn.CrossEntropyLoss):
    """`torch.nn.CrossEntropyLoss`, with the keyword arguments of `lossfold.cross_entropy`."""

    def __init__(
        self,
        weight: Tensor | None = None,
        size_average: bool | None = None,
        ignore_index: int = -100,
        reduce: bool | None = None,
        reduction: str = "mean",
        label_smoothing: Option = 0.0,
        **keywords: Any,
    ) -> None:
        super().__init__(weight, size_average, ignore_index, reduce, reduction)
        self._names = tuple(keywords)
        self._hold(label_smoothing=label_smoothing, **keywords)

    def forward(self, input: Array, target: Array, **keywords: Any) -> Tensor:
        return cross_entropy(
            input,
            target,
            self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
            **{**self._held_keywords(), **keywords},
        )
