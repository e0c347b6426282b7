"""A loss as a `torch.nn.Module`."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._compile.call import Array
from .._compile.versions import split_state, with_record


class ModuleBase(torch.nn.Module):
    """How the package's modules hold their options, and how they are copied and pickled."""

    _loss: Callable[..., Tensor]  # Only a `LossModule` has one.
    _names: tuple[str, ...] = ()  # The attributes that `_held_keywords` returns.

    def _hold(self, **attributes: Any) -> None:
        """A `Parameter` is learned, and any other tensor is a buffer, so both move with the module."""
        for name, value in attributes.items():
            if isinstance(value, Tensor) and not isinstance(value, torch.nn.Parameter):
                self.__dict__.pop(name, None)  # PyTorch's base class may have set it.
                self.register_buffer(name, value)
            else:
                setattr(self, name, value)

    def _held_keywords(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._names}

    def __getstate__(self) -> dict[str, Any]:
        attributes = super().__getstate__()
        loss, keywords = attributes.pop("_loss", None), attributes.pop("_names", ())
        return with_record(attributes, loss=loss, keywords=keywords)

    def __setstate__(self, state: dict[str, Any]) -> None:
        attributes, record = split_state(self, state)
        super().__setstate__(attributes)
        if record["keywords"]:
            self._names = record["keywords"]
        if record["loss"] is not None:
            self._loss = record["loss"]

    def __deepcopy__(self, memo: dict[int, Any]) -> "ModuleBase":
        """A process group cannot be copied, so a deep copy shares it."""
        state = self.__getstate__()
        for name in ("group", "class_group"):
            memo[id(state.get(name))] = state.get(name)
        twin = memo[id(self)] = type(self).__new__(type(self))
        twin.__setstate__(copy.deepcopy(state, memo))
        return twin


class LossModule(ModuleBase):
    """Any of lossfold's losses as a module. `loss.module(**keywords)` makes one.

    The keywords become attributes: a `Parameter` is learned, and any other tensor is a buffer. `forward`
    takes the loss's operands, and keywords that override the module's own.
    """

    def __init__(self, loss: Callable[..., Tensor], /, **keywords: Any) -> None:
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
        return self._loss(*operands, **{**self._held_keywords(), **keywords})
