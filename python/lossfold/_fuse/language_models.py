"""Fuses the head and the loss of a transformers language model, whatever its architecture.

The model runs as it is, except that its head returns `DeferredLogits`. Those remember what the model does to
them, such as a soft cap. The model's own loss function then runs under `fuse`, together with the product.
"""

import contextvars
import functools
import operator
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from .entry import fuse
from .frames import with_own_code

_Model = TypeVar("_Model", bound=nn.Module)
_Steps: TypeAlias = tuple[tuple[Callable[..., Tensor], tuple[Any, ...]], ...]

# The head of the model whose training step is running on this thread.
_DEFERRING: contextvars.ContextVar[nn.Module | None] = contextvars.ContextVar("deferring", default=None)
_ELEMENTWISE = (torch.tanh, torch.sigmoid, torch.mul, torch.div, F.tanh)


def _logits(steps: _Steps, hidden: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    logits = F.linear(hidden, weight, bias)
    for function, arguments in steps:
        logits = function(logits, *arguments)
    return logits


def _are_plain(arguments: tuple[Any, ...]) -> bool:
    return all(isinstance(each, int | float | torch.dtype | torch.device) for each in arguments)


def _deferred(function: Callable[..., Tensor]) -> Callable[..., Any]:
    def method(self: "DeferredLogits", *arguments: Any, **keywords: Any) -> Any:
        if self.whole is not None or keywords or not _are_plain(arguments):
            return function(self.computed(), *_computed(arguments), **keywords)
        return DeferredLogits(self.layer, (*self.steps, (function, arguments)))

    return method


def _computed(structure: Any) -> Any:
    return tree_map_only(DeferredLogits, DeferredLogits.computed, structure)


class DeferredLogits:
    """Elementwise `steps` of a product. Any other use computes it, and so behaves as the tensor would."""

    def __init__(self, layer: tuple[Tensor, Tensor, Tensor | None], steps: _Steps = ()) -> None:
        self.layer, self.steps = layer, steps
        self.whole: Tensor | None = None

    def computed(self) -> Tensor:
        if self.whole is None:
            self.whole = _logits(self.steps, *self.layer)
        return self.whole

    __mul__ = __rmul__ = _deferred(operator.mul)
    __truediv__ = _deferred(operator.truediv)
    contiguous = _deferred(Tensor.contiguous)
    float = _deferred(Tensor.float)
    tanh = _deferred(Tensor.tanh)
    to = _deferred(Tensor.to)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if self.whole is None and name in ("shape", "size", "ndim", "dim"):
            hidden, weight, _ = self.layer
            return getattr(hidden.new_empty(()).expand(*hidden.shape[:-1], len(weight)), name)
        if self.whole is None and name in ("dtype", "device"):
            hidden, weight, bias = self.layer
            with torch.no_grad():
                return getattr(_logits(self.steps, hidden.flatten(0, -2)[:0], weight, bias), name)
        return getattr(self.computed(), name)

    @classmethod
    def __torch_function__(cls, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in _ELEMENTWISE and args and isinstance(args[0], cls):
            return _deferred(function)(*args, **kwargs or {})
        return function(*_computed(args), **_computed(kwargs or {}))


def _forwarded(name: str) -> Callable[..., Any]:
    return lambda self, *arguments: getattr(self.computed(), name)(*_computed(arguments))


for _name in (
    "add",
    "radd",
    "sub",
    "rsub",
    "rtruediv",
    "neg",
    "pow",
    "matmul",
    "getitem",
    "setitem",
    "len",
    "iter",
    "lt",
    "le",
    "gt",
    "ge",
    "eq",
    "ne",
):
    setattr(DeferredLogits, f"__{_name}__", _forwarded(f"__{_name}__"))


@functools.lru_cache(maxsize=64)
def _fused_loss(
    loss_function: Callable[..., Any], steps: _Steps, _weight_shape: torch.Size
) -> Callable[..., Any]:
    def head_and_loss(layer: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return loss_function(_logits(steps, *layer), *args, **kwargs)

    return fuse(with_own_code(head_and_loss))


def _without_logits(each: Any) -> Any:
    return each.whole if isinstance(each, DeferredLogits) else each


class FusedHead(nn.Linear):
    """The output layer of a model after `fuse_head`."""

    def forward(self, input: Tensor) -> Any:
        is_watched = self._forward_hooks or self._backward_hooks or self._backward_pre_hooks
        if torch.compiler.is_compiling() or _DEFERRING.get() is not self or is_watched:
            return super().forward(input)
        return DeferredLogits((input, self.weight, self.bias))

    # The model holds these, so a pickle of it names them.

    @classmethod
    def before_model(cls, model: Any, _args: Any, kwargs: dict[str, Any]) -> None:
        if not torch.compiler.is_compiling():
            is_training_step = model.training and kwargs.get("labels") is not None
            _DEFERRING.set(model.get_output_embeddings() if is_training_step else None)

    @classmethod
    def model_loss(cls, loss_function: Callable[..., Any], /, logits: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(logits, DeferredLogits) or logits.whole is not None:
            return loss_function(*_computed((logits, *args)), **kwargs)
        return _fused_loss(loss_function, logits.steps, logits.layer[1].shape)(logits.layer, args, kwargs)

    @classmethod
    def after_model(cls, _model: Any, _args: Any, output: Any) -> Any:
        """Takes the logits out of the model's output, unless something has computed them."""
        if torch.compiler.is_compiling():
            return output
        _DEFERRING.set(None)
        if isinstance(output, tuple):
            return tuple(map(_without_logits, output))
        if isinstance(output, dict) and any(isinstance(each, DeferredLogits) for each in output.values()):
            found = _without_logits if "loss" in output else _computed
            return type(output)(
                **{
                    key: found(each) if isinstance(each, DeferredLogits) else each
                    for key, each in output.items()
                }
            )
        return output


def fuse_head(model: _Model) -> _Model:
    """Fuses the output layer of a transformers language model with its loss, and returns the model.

    >>> model = lossfold.fuse_head(AutoModelForCausalLM.from_pretrained(name))

    A call in training mode with `labels` then never holds all the logits, and its output has None for them.
    Other calls are unchanged, and so are the model's parameters and its state dict.

    Raises:
        TypeError: If the model's output layer is not a plain `torch.nn.Linear`.
    """
    own: Any = model.get_base_model() if hasattr(model, "get_base_model") else model  # type: ignore[operator]
    head = own.get_output_embeddings() if hasattr(own, "get_output_embeddings") else None
    if type(head) not in (nn.Linear, FusedHead):
        raise TypeError(
            "fuse_head needs a transformers model whose get_output_embeddings() is a plain torch.nn.Linear, "
            f"not {type(head).__name__}"
        )
    head.__class__ = FusedHead
    if getattr(own.loss_function, "func", None) != FusedHead.model_loss:
        own.loss_function = functools.partial(FusedHead.model_loss, own.loss_function)
        model.register_forward_pre_hook(FusedHead.before_model, with_kwargs=True)
        model.register_forward_hook(FusedHead.after_model, always_call=True)
    return model
