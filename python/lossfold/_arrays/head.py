"""The operand `F.linear(hidden, weight, bias)`, which is never whole in memory."""

import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

_REALS = ("torch.float16", "torch.bfloat16", "torch.float32", "torch.float64")


_NEVER_STORED = (
    "the logits of lossfold.linear are never stored, so they can only be an operand of one of lossfold's "
    "losses. Slice or reshape the hidden state first, and do any arithmetic in a function under row_loss."
)


@dataclass(eq=False, repr=False)
class Head:
    """What `linear` returns for a matrix of weights. It has the product's `shape`, `dtype` and `device`."""

    hidden: Any
    weight: Any
    bias: Any
    product: Any  # The dtype to which the hidden state and the weight are rounded.
    chunk_size: int  # 0 leaves it to the driver.

    def __post_init__(self) -> None:
        self._versions = self._versions_now()

    def _versions_now(self) -> list[int] | None:
        if sys.modules["torch"].compiler.is_compiling():
            return None
        tensors = (self.hidden, self.weight, self.bias)
        return [each._version for each in tensors if is_tensor(each) and not each.is_inference()]

    def check_unchanged(self) -> None:
        """The product is computed late, so its tensors must still hold what `linear` saw."""
        if (now := self._versions_now()) is not None and self._versions is not None and now != self._versions:
            raise RuntimeError("a tensor of lossfold.linear has changed in place since; call linear again")

    def with_parts(self, of_hidden: Callable[[Any], Any], of_classes: Callable[[Any], Any]) -> "Head":
        """The head with the first function applied to its hidden state, and the second to the rest."""
        self.check_unchanged()
        bias = None if self.bias is None else of_classes(self.bias)
        return Head(of_hidden(self.hidden), of_classes(self.weight), bias, self.product, self.chunk_size)

    def detach(self) -> "Head":
        return self.with_parts(lambda tensor: tensor.detach(), lambda tensor: tensor.detach())

    @property
    def shape(self) -> Any:
        return sys.modules["torch"].Size((*self.hidden.shape[:-1], self.weight.shape[0]))

    @property
    def ndim(self) -> int:
        return len(self.hidden.shape)

    @property
    def dtype(self) -> Any:
        torch = sys.modules["torch"]
        return torch.float64 if self.product == torch.float64 else torch.float32

    @property
    def device(self) -> Any:
        return self.hidden.device

    def __repr__(self) -> str:
        return f"<lossfold.linear of shape {list(self.shape)}>"

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError(_NEVER_STORED)

    __getitem__ = __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = _refuse
    view = reshape = flatten = transpose = float = log_softmax = softmax = argmax = _refuse


def is_tensor(given: object) -> bool:
    return "torch" in sys.modules and isinstance(given, getattr(sys.modules["torch"], "Tensor", ()))


def is_dtensor(array: object) -> bool:
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(array, module.DTensor)


def _check_layer(hidden: Any, weight: Any, bias: Any) -> None:
    for name, tensor in (("hidden", hidden), ("weight", weight), ("bias", weight if bias is None else bias)):
        if not is_tensor(tensor) or str(tensor.dtype) not in _REALS:
            found = tensor.dtype if is_tensor(tensor) else type(tensor).__name__
            raise TypeError(f"linear: {name} must be a tensor of 16 to 64-bit floats, not {found}")
        if tensor.device != hidden.device:
            raise RuntimeError(f"linear: hidden is on {hidden.device}, but {name} is on {tensor.device}")
        if tensor.layout != sys.modules["torch"].strided or tensor.is_nested:
            raise NotImplementedError(f"linear: {name} must be dense, not sparse or nested")
    if (
        weight.dim() != 2
        or hidden.shape[-1:] != weight.shape[1:]
        or (bias is not None and bias.shape != weight.shape[:1])
    ):
        shapes = [list(tensor.shape) for tensor in (hidden, weight, bias) if tensor is not None]
        raise ValueError(
            f"hidden, weight and bias must have shapes [..., h], [classes, h] and [classes], not {shapes}"
        )


def _product_type(hidden: Any, weight: Any) -> Any:
    """The type to which `F.linear` would round its operands."""
    torch, side = sys.modules["torch"], "cuda" if hidden.is_cuda else "cpu"
    if torch.is_autocast_enabled(side) and torch.float64 not in (hidden.dtype, weight.dtype):
        return torch.get_autocast_dtype(side)
    # Under FSDP2's mixed precision, the sharded weight is wider than the model's activations.
    if weight.dtype != hidden.dtype and not is_dtensor(weight):
        raise TypeError(f"hidden is {hidden.dtype} but weight is {weight.dtype}; convert one")
    return hidden.dtype


def head(hidden: Any, weight: Any, bias: Any, chunk_size: int | None) -> Head:
    _check_layer(hidden, weight, bias)
    if chunk_size is not None and operator.index(chunk_size) < 1:
        raise ValueError(f"chunk_size must be at least 1, not {chunk_size}")
    chunk = 0 if chunk_size is None else operator.index(chunk_size)
    made = Head(hidden, weight, bias, _product_type(hidden, weight), chunk)
    if not sys.modules["torch"].is_grad_enabled():
        return made.detach()
    # DDP takes a parameter that a model returns, as it may in a head, for one that is unused.
    return made.with_parts(lambda own: own, lambda own: own if is_dtensor(own) else own.view_as(own))
