"""Operators as formulas of simpler ones, with PyTorch's values and gradients.

Each function takes the `Maker` of tensors, and then its operator's arguments in their order. It runs on fake
tensors while `capture` records it, and returns None if it has no formula for those arguments.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import loops
from .code import Maker, Operation, expression_of
from .operators import RESHAPES

aten: Any = torch.ops.aten
_NONE, _MEAN = 0, 1  # ATen's numbers for a loss's reduction.
_MOST_PARTS = 8


def _reduced(losses: Tensor, reduction: int, weight: Tensor | None = None) -> Tensor:
    weighted = losses if weight is None else (losses * weight).to(losses.dtype)
    return weighted if reduction == _NONE else weighted.mean() if reduction == _MEAN else weighted.sum()


def _positions(count: Any, like: Tensor) -> Tensor:
    return torch.arange(count, device=like.device)


def _checked(indices: Tensor, count: Any) -> Tensor:
    """The indices, by an operator that raises if one is out of range. A comparison would just not match."""
    return _positions(count, indices).index_select(0, indices.reshape(-1)).view(indices.shape)


def _nll_loss(
    _: Maker, log_p: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignored: int
) -> Any:
    if log_p.dim() < 2:
        return None
    is_kept = target != ignored
    labels = target.long().where(is_kept, 0)
    losses, counts = -log_p.gather(1, labels.unsqueeze(1)).squeeze(1), is_kept
    if weight is not None:
        counts = weight.index_select(0, labels.reshape(-1)).view(labels.shape).where(is_kept, 0)
        losses = losses * counts
    losses = losses.where(is_kept, 0)
    if reduction == _NONE:
        return losses, log_p.new_zeros(())
    wide = torch.promote_types(log_p.dtype, torch.float32)
    count = counts.sum()
    total = losses.sum() if reduction != _MEAN else (losses.sum(dtype=wide) / count).to(log_p.dtype)
    return total, count.to(log_p.dtype)


def _smooth_l1_loss(_: Maker, x: Tensor, y: Tensor, reduction: int = _MEAN, beta: float = 1.0) -> Tensor:
    size = (x - y).abs()
    if beta == 0:
        return _reduced(size, reduction)
    near = size.where(size < beta, 0)  # So that the branch which is not chosen cannot overflow.
    return _reduced(torch.where(size < beta, near * near * (0.5 / beta), size - 0.5 * beta), reduction)


def _huber_loss(_: Maker, x: Tensor, y: Tensor, reduction: int = _MEAN, delta: float = 1.0) -> Tensor:
    size = (x - y).abs()
    near = size.where(size < delta, 0)
    return _reduced(torch.where(size < delta, near * near * 0.5, (size - 0.5 * delta) * delta), reduction)


def _bce(_: Maker, p: Tensor, y: Tensor, weight: Tensor | None = None, reduction: int = _MEAN) -> Any:
    if weight is None and reduction == _NONE:
        return None
    return _reduced(aten.binary_cross_entropy(p, y, None, _NONE), reduction, weight)


def _bce_with_logits(
    _: Maker,
    x: Tensor,
    y: Tensor,
    weight: Tensor | None = None,
    pos_weight: Tensor | None = None,
    reduction: int = _MEAN,
) -> Any:
    if pos_weight is not None:
        losses = pos_weight * y * aten.softplus(-x, 1, 40) + (1 - y) * aten.softplus(x, 1, 40)
        return _reduced(losses.to(y.dtype), reduction, weight)
    if weight is None and reduction == _NONE:
        return None
    return _reduced(aten.binary_cross_entropy_with_logits(x, y, None, None, _NONE), reduction, weight)


def _soft_margin_loss(_: Maker, x: Tensor, y: Tensor, reduction: int = _MEAN) -> Any:
    return None if reduction == _NONE else _reduced(aten.soft_margin_loss(x, y, _NONE), reduction)


def _full(_: Maker, like: Tensor, value: Any, size: Any = None, **options: Any) -> Any:
    """A constant that does not depend on the tensor which it takes its shape from."""
    dtype, device = options.get("dtype") or like.dtype, options.get("device") or like.device
    return aten.full.default(like.shape if size is None else size, value, dtype=dtype, device=device)


def _constant(_: Maker, size: Any, value: Any, dtype: Any = None, device: Any = None, **__: Any) -> Any:
    return aten.full.default(size, value, dtype=dtype or torch.get_default_dtype(), device=device)


def _literal(_: Maker, tensor: Tensor) -> Any:
    """`torch.tensor` of a number or of `range(n)`, whose argument is not fake."""
    if type(tensor) is not Tensor or tensor.dim() > 1 or not tensor.is_cpu or tensor.is_complex():
        return None
    with torch.utils._python_dispatch._disable_current_modes():
        found: Any = tensor.tolist()
    if tensor.dim() == 0:
        return aten.full.default((), found, dtype=tensor.dtype, device=tensor.device)
    is_range = tensor.dtype == torch.int64 and found == list(range(len(found)))
    return torch.arange(len(found), device=tensor.device) if is_range else None


def _eye(_: Maker, rows: Any, columns: Any = None, dtype: Any = None, device: Any = None, **__: Any) -> Any:
    down, across = (
        torch.arange(each, device=device) for each in (rows, rows if columns is None else columns)
    )
    return (down[:, None] == across).to(dtype or torch.get_default_dtype())


def _triangle(test: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Any]:
    def formula(_: Maker, x: Tensor, diagonal: int = 0) -> Any:
        return x.masked_fill(test(_along(x, -1), _along(x, -2) + diagonal), 0)

    return formula


def _same_shape(a: Sequence[Any], b: Sequence[Any]) -> bool:
    return list(map(expression_of, a)) == list(map(expression_of, b))


def _is_one_each(x: Tensor, dim: int, index: Tensor) -> bool:
    """Whether there is one index for each row along that axis."""
    return _same_shape(
        index.shape, [1 if axis == dim % x.dim() else each for axis, each in enumerate(x.shape)]
    )


def _along(x: Tensor, dim: int) -> Tensor:
    """The positions along that axis, to broadcast with the tensor."""
    return _positions(x.shape[dim], x).view(-1, *[1] * (x.dim() - 1 - dim % x.dim()))


def _scatter(_: Maker, x: Tensor, dim: int, index: Tensor, value: Any, **others: Any) -> Any:
    """One number into each row, as in a one-hot target."""
    if others or x.dim() == 0 or (isinstance(value, Tensor) and not _same_shape(value.shape, index.shape)):
        return None
    if not _is_one_each(x, dim, index):
        return None
    is_chosen = _along(x, dim) == _checked(index, x.shape[dim])
    return value.where(is_chosen, x) if isinstance(value, Tensor) else x.masked_fill(is_chosen, value)


def _one_hot(tensor: Tensor, num_classes: Any = -1) -> Any:
    if (isinstance(num_classes, int) and num_classes < 1) or tensor.dtype != torch.int64:
        return torch.nn.functional.one_hot(tensor, num_classes)
    return (_checked(tensor, num_classes).unsqueeze(-1) == _positions(num_classes, tensor)).long()


def _fill_diagonal(x: Tensor, fill_value: Any, wrap: bool = False) -> Tensor:
    if x.dim() != 2 or wrap or isinstance(fill_value, Tensor):
        return x.fill_diagonal_(fill_value, wrap)
    return x.masked_fill_(_along(x, 0) == _along(x, 1), fill_value)


def _gather(maker: Maker, x: Tensor, dim: int, index: Tensor, **_: Any) -> Any:
    """One of each row's running sums."""
    running = maker.hidden_maker_of(maker.value_of(x))
    if running is None or running.name != "cumsum" or running.is_in_place or x.dim() == 0:
        return None
    terms = maker.tensor_of(running.inputs[0])
    if (running.named["dim"] - dim) % x.dim() or terms.dtype != x.dtype or not _is_one_each(x, dim, index):
        return None
    return terms.masked_fill(_along(x, dim) > _checked(index, x.shape[dim]), 0).sum(dim, keepdim=True)


def _counts_along(maker: Maker, index: Tensor | None, extent: Any, later_axes: int) -> bool:
    """Whether the index is `arange(extent)`, with that many axes of extent 1 after its own."""
    if index is None or index.dim() <= later_axes:
        return False
    shape = [*[1] * (index.dim() - 1 - later_axes), extent, *[1] * later_axes]
    operation = maker.operation_of(index)
    while operation is not None and (operation.name in RESHAPES or operation.name in ("slice", "to_copy")):
        if operation.inputs[0].element != "int64" or operation.named.get("step", 1) != 1:
            return False
        operation = operation.inputs[0].maker
    if operation is None or operation.name != "arange" or not _same_shape(index.shape, shape):
        return False
    return is_count(operation) and operation.results[0].shape == (expression_of(extent),)


def is_count(arange: Operation) -> bool:
    """Whether it gives 0, 1, 2 and so on."""
    return all(
        expression_of(arange.named.get(name, usual)) == usual for name, usual in (("start", 0), ("step", 1))
    )


def _labels_of(maker: Maker, x: Tensor, indices: list[Any]) -> Tensor | None:
    """For `x[arange(n), labels]`, with an `arange` for each axis but the last, the labels for a `gather`."""
    *leading, labels = indices
    if len(indices) != x.dim() or labels is None or labels.dtype != torch.int64 or not leading:
        return None
    if not _same_shape(labels.shape, x.shape[:-1]) or not all(
        _counts_along(maker, index, x.shape[axis], len(leading) - 1 - axis) and index.dim() <= len(leading)
        for axis, index in enumerate(leading)
    ):
        return None
    wrapped: Tensor = labels.where(labels >= 0, labels + x.shape[-1])
    return wrapped.to(x.device).unsqueeze(-1)


def _index(maker: Maker, x: Tensor, indices: list[Any]) -> Any:
    return None if (labels := _labels_of(maker, x, indices)) is None else x.gather(-1, labels).squeeze(-1)


def _index_put(maker: Maker, x: Tensor, indices: list[Any], value: Tensor, accumulate: bool = False) -> Any:
    """`x[mask] = number`, or `x[arange(n), labels] = values`."""
    mask = indices[0]
    if accumulate or mask is None or value.dim() >= max(x.dim(), 1):
        return None
    if (labels := _labels_of(maker, x, indices)) is not None:
        return _scatter(maker, x, -1, labels, value.to(x.device).expand(x.shape[:-1]).unsqueeze(-1))
    if len(indices) > 1 or mask.dtype != torch.bool or value.dim() > 0:
        return None
    return x.masked_fill(mask[(..., *[None] * (x.dim() - mask.dim()))].to(x.device), value)


def _fill(maker: Maker, x: Tensor, value: Any) -> Any:
    """The old elements get a gradient of zero, which a constant would not give them."""
    if isinstance(value, Tensor):
        return None
    return (
        x.masked_fill(x.new_ones((), dtype=torch.bool), value) if x.requires_grad else _full(maker, x, value)
    )


def _dot_products(a: Tensor, b: Tensor) -> Tensor:
    return (a * b.mT).sum(-1, keepdim=True)


def _bmm(maker: Maker, a: Tensor, b: Tensor) -> Any:
    """How `einsum` computes one matrix product, or a dot product for each row."""
    if _same_shape(a.shape[:1], [1]):
        return aten.mm(a.squeeze(0), b.squeeze(0)).unsqueeze(0)
    are_vectors = _same_shape([a.shape[1], b.shape[2]], [1, 1])
    return _in_float(_dot_products)(maker, a, b) if are_vectors else None


def _logit(p: Tensor, eps: float | None = None) -> Tensor:
    p = p if eps is None else p.clamp(eps, 1 - eps)
    return (p / (1 - p)).log()


def _cosine_to_sine(x: Tensor) -> Any:
    return ((1 - x) * (1 + x)).sqrt()


def _gelu(x: Tensor, approximate: str = "none") -> Tensor:
    if approximate == "none":
        return x * (x * -math.sqrt(0.5)).erfc() / 2
    return x * (math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)).sigmoid()


def _over_stack(combine: Callable[[Tensor, Tensor], Tensor], is_mean: bool = False) -> Callable[..., Any]:
    """A reduction along the axis that `stack` has just made."""

    def formula(maker: Maker, x: Tensor, dims: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
        stack = maker.hidden_maker_of(maker.value_of(x))
        if stack is None or stack.name != "stack" or keepdim or dtype or not x.is_floating_point():
            return None
        if [dim % x.dim() for dim in dims or range(x.dim())] != [stack.named["dim"] % x.dim()]:
            return None
        parts = list(map(maker.tensor_of, stack.inputs))
        if not 2 <= len(parts) <= _MOST_PARTS or any(part.dtype != x.dtype for part in parts):
            return None
        if x.dtype.itemsize < 4 and combine is torch.add:
            return None  # PyTorch adds them in float32.
        found = functools.reduce(combine, parts)
        return found / len(parts) if is_mean else found

    return formula


def _total(is_mean: bool) -> Callable[..., Any]:
    """A sum or a mean of a stack, or of all the elements of a concatenation, from those of its parts."""
    over_stack = _over_stack(torch.add, is_mean)

    def formula(maker: Maker, x: Tensor, dims: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
        joined = maker.hidden_maker_of(maker.value_of(x))
        if joined is None or joined.name not in ("cat", "stack") or dims or keepdim or dtype:
            return over_stack(maker, x, dims, keepdim, dtype)
        parts = list(map(maker.tensor_of, joined.inputs))
        if not (x.is_floating_point() and len(parts) <= _MOST_PARTS and x.dim() > 1):
            return None
        wide = torch.promote_types(x.dtype, torch.float32)
        total = functools.reduce(torch.add, [part.to(x.dtype).sum(dtype=wide) for part in parts])
        return (total / x.numel() if is_mean else total).to(x.dtype)

    return formula


def _norm(_: Maker, x: Tensor, order: Any = 2, dim: Any = None, keepdim: bool = False, **own: Any) -> Any:
    return torch.linalg.vector_norm(x, order, dim or None, keepdim, **own) if order in (1, 2) else None


def _vector_norm(
    _: Maker, x: Tensor, order: Any = 2, dim: Any = None, keepdim: bool = False, **own: Any
) -> Any:
    if not x.is_floating_point():
        return None
    if order == 1:
        return x.abs().sum(dim, keepdim, **own)
    if order != 2 or (dim and len(dim) < x.dim()):
        return None
    dtype = own.get("dtype") or x.dtype
    total = x.to(torch.promote_types(dtype, torch.float32)).square().sum(dim, keepdim)
    return total.masked_fill(total == 0, 0).sqrt().to(dtype)  # At zero the gradient is zero.


def _nansum(_: Maker, x: Tensor, dim: Any = None, keepdim: bool = False, **own: Any) -> Any:
    return x.masked_fill(x.isnan(), 0).sum(dim, keepdim, **own) if x.is_floating_point() else None


def _nan_to_num(_: Maker, x: Tensor, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Any:
    if not x.is_floating_point():
        return None
    most = torch.finfo(x.dtype).max
    x = x.masked_fill(x == math.inf, most if posinf is None else posinf)
    return x.masked_fill(x == -math.inf, -most if neginf is None else neginf).masked_fill(x.isnan(), nan or 0)


def _truth(test: Callable[[Tensor], Tensor], inverts: bool) -> Callable[..., Any]:
    """`any` and `all` along an axis."""

    def formula(_: Maker, x: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
        if x.dtype != torch.bool or not isinstance(dim, int):
            return None
        return test((~x if inverts else x).sum(dim, keepdim, dtype=torch.float32))

    return formula


def _pieces(x: Tensor, lengths: Sequence[Any], dim: int) -> list[Tensor]:
    starts = [sum(lengths[:i]) for i in range(len(lengths))]
    return [
        aten.slice.Tensor(x, dim, start, start + length)
        for start, length in zip(starts, lengths, strict=True)
    ]


def _split(_: Maker, x: Tensor, length: Any, dim: int = 0) -> list[Tensor]:
    count = int((x.shape[dim] + length - 1) // length) if length else 1
    return _pieces(x, [*[length] * (count - 1), x.shape[dim] - length * (count - 1)], dim)


def _in_float(formula: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """PyTorch's own kernel for the operator rounds to 16 bits only once."""

    def widened(_: Maker, x: Tensor, *others: Any, **keywords: Any) -> Any:
        found = formula(x.to(torch.promote_types(x.dtype, torch.float32)), *others, **keywords)
        return found.to(x.dtype) if x.is_floating_point() else None

    return widened


def _elu(x: Tensor, alpha: Any = 1, scale: Any = 1, input_scale: Any = 1) -> Any:
    return torch.where(x > 0, x, (x.masked_fill(x > 0, 0) * input_scale).expm1() * alpha) * scale


FORMULAS: dict[str, Callable[..., Any]] = {
    "nll_loss_forward": _nll_loss,
    "nll_loss2d_forward": _nll_loss,
    "mse_loss": lambda _, x, y, reduction=_MEAN: _reduced((x - y) ** 2, reduction),
    "smooth_l1_loss": _smooth_l1_loss,
    "huber_loss": _huber_loss,
    "binary_cross_entropy": _bce,
    "binary_cross_entropy_with_logits": _bce_with_logits,
    "soft_margin_loss": _soft_margin_loss,
    "zeros_like": lambda maker, like, **options: _full(maker, like, 0, **options),
    "ones_like": lambda maker, like, **options: _full(maker, like, 1, **options),
    "full_like": _full,
    "new_zeros": lambda maker, like, size, **options: _full(maker, like, 0, size, **options),
    "new_ones": lambda maker, like, size, **options: _full(maker, like, 1, size, **options),
    "new_full": lambda maker, like, size, value, **options: _full(maker, like, value, size, **options),
    "zeros": lambda maker, size, **options: _constant(maker, size, 0, **options),
    "ones": lambda maker, size, **options: _constant(maker, size, 1, **options),
    "scalar_tensor": lambda maker, value, **options: _constant(maker, (), value, **options),
    "lift_fresh": _literal,
    "eye": _eye,
    "triu": _triangle(torch.lt),
    "tril": _triangle(torch.gt),
    "scatter": _scatter,
    "gather": _gather,
    "stack": functools.partial(loops.joined, is_stacked=True),
    "cat": functools.partial(loops.joined, is_stacked=False),
    "nansum": _nansum,
    "index": _index,
    "index_put": _index_put,
    "logsumexp": _over_stack(torch.logaddexp),
    "sum": _total(is_mean=False),
    "mean": _total(is_mean=True),
    "norm": _norm,
    "linalg_vector_norm": _vector_norm,
    "nan_to_num": _nan_to_num,
    "any": _truth(lambda count: count > 0, inverts=False),
    "all": _truth(lambda count: count == 0, inverts=True),
    "split": _split,
    "split_with_sizes": lambda _, x, lengths, dim=0: _pieces(x, lengths, dim),
    "unbind": lambda _, x, dim=0: [x.select(dim, i) for i in range(int(x.shape[dim]))],
    "addcmul": _in_float(lambda x, a, b, value=1: x + a.to(x.dtype) * b * value),
    "lerp": _in_float(lambda x, end, weight: x + (end - x) * weight),
    "addcdiv": _in_float(lambda x, a, b, value=1: x + a.to(x.dtype) / b * value),
    "acos": _in_float(lambda x: _cosine_to_sine(x).atan2(x)),
    "asin": _in_float(lambda x: x.atan2(_cosine_to_sine(x))),
    "atanh": _in_float(lambda x: (x.log1p() - (-x).log1p()) / 2),
    "logit": _in_float(_logit),
    "mish": _in_float(lambda x: x * aten.softplus(x).tanh()),
    "gelu": _in_float(_gelu),
    "bmm": _bmm,
    "fill": _fill,
    "zero": lambda maker, x: _fill(maker, x, 0),
    "empty_like": lambda maker, like, **options: _full(maker, like, 0, **options),
    "silu": _in_float(lambda x: x * x.sigmoid()),
    "elu": _in_float(_elu),
    "leaky_relu": _in_float(lambda x, slope=0.01: x.where(x > 0, x * slope)),
    "hardtanh": lambda _, x, low=-1, high=1: x.masked_fill(x <= low, low).masked_fill(x >= high, high),
    "threshold": lambda _, x, bound, value: x.masked_fill(x <= bound, value),
}

# These come apart into operators that cannot be fused, so their formulas replace the user's whole call.
CALLS: dict[str, Callable[..., Any]] = {"one_hot": _one_hot, "fill_diagonal_": _fill_diagonal}
