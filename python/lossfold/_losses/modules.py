"""The losses as modules. A weight given to `forward` takes the place of the module's own."""

import copy
from typing import Any

import torch
from torch import Tensor

from .._compile.call import Array, Constant, Dim, Group, Link
from .._compile.options import Option
from .elementwise import legacy_reduction, negative_binomial_nll_loss, poisson_nll_loss, zinb_nll_loss
from .loss import Loss
from .rows import cross_entropy, poisson_multinomial_loss


class _Module(torch.nn.Module):
    def _hold(self, **attributes: Any) -> None:
        """A `Parameter` is learned, and another tensor is a buffer, so both move with the module."""
        for name, value in attributes.items():
            if isinstance(value, Tensor) and not isinstance(value, torch.nn.Parameter):
                self.__dict__.pop(name, None)  # PyTorch's base class may have set it.
                self.register_buffer(name, value)
            else:
                setattr(self, name, value)

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Module":
        """A process group cannot be copied, so a deep copy has the same one."""
        state: Any = self.__getstate__()
        for name in ("group", "class_group"):
            memo[id(state.get(name))] = state.get(name)
        twin = memo[id(self)] = type(self).__new__(type(self))
        twin.__setstate__(copy.deepcopy(state, memo))
        return twin


class LossModule(_Module):
    """Any loss, with keywords that are attributes: a `Parameter` is learned, and another tensor is a buffer.

    `forward` takes the loss's operands, and keywords that take the place of those.
    """

    def __init__(self, loss: Loss[...], /, **keywords: Any) -> None:
        super().__init__()
        self._loss = loss
        self._names = tuple(keywords)
        for name in keywords:
            if hasattr(self, name):
                raise ValueError(f"a module has its own {name!r}; pass that keyword to each call")
        self._hold(**keywords)

    def extra_repr(self) -> str:
        return self._loss.__name__

    def forward(self, /, *operands: Array, **keywords: Any) -> Tensor:
        return self._loss(*operands, **{**{name: getattr(self, name) for name in self._names}, **keywords})


class _Loss(_Module):
    weight: Array
    keepdim = False  # For a pickle that has none.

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
        """Those that are not defaults, since a call without any is quicker."""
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


class CrossEntropyLoss(_Module, torch.nn.CrossEntropyLoss):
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
            **{**{name: getattr(self, name) for name in self._names}, **keywords},
        )
