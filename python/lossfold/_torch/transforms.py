"""A loss in steps that every transform understands: forward mode, torch.func and higher derivatives.

The kernels give each element's value or derivative, and PyTorch reduces them.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .._compile.call import MEAN, NONE, Call, Recipe
from .._compile.functors import MULTINOMIAL
from .._compile.options import options_first, with_option_operands
from . import means, ops
from .launch import Arrays

# The link of each form of the Poisson-multinomial loss.
_PROFILE_LINKS = {
    form: link for link, functor in MULTINOMIAL.items() for form in (functor, options_first(functor, 3))
}


def with_full_shapes(recipe: Recipe, arrays: Arrays) -> tuple[Recipe, Arrays]:
    """The call with its tensors broadcast, and its axis counted from the last."""
    functor = recipe.functor
    shape = ops.element_shape(recipe, arrays)
    of_rows = shape
    if functor.of_rows():
        space = torch.broadcast_shapes(*(array.shape for i, array in enumerate(arrays) if functor.is_row(i)))
        axis = recipe.axis % len(space) - len(space)
        position = len(shape) + 1 + axis
        of_rows = [*shape[:position], space[axis], *shape[position:]]
        recipe = Recipe(*recipe[:8], axis, recipe.ignored)
    return recipe, tuple(
        array.expand(of_rows if functor.is_row(i) else shape) if isinstance(array, Tensor) else array
        for i, array in enumerate(arrays)
    )


def _refusal(ctx: Any) -> str | None:
    """Why this derivative has no next one, if it has none."""
    if ctx.recipe.functor.of_rows() and ctx.by:
        return f"lossfold: the row loss {ctx.recipe.functor.name} has no second derivatives"
    return "lossfold: a loss can be differentiated twice, but not three times" if len(ctx.by) == 2 else None


def _next_derivative(ctx: Any, position: int, arrays: Arrays) -> Tensor:
    if why := _refusal(ctx):
        raise NotImplementedError(why)
    found: Tensor = _Derivative.apply(ctx.recipe, ctx.dtype, (*ctx.by, position), *arrays)
    return found


def _saved(ctx: Any) -> Arrays:
    return tuple(
        number if tensor is None else tensor
        for tensor, number in zip(ctx.saved_tensors, ctx.numbers, strict=True)
    )


class _Derivative(torch.autograd.Function):
    """Each element's or row's derivative `by` some arrays; by none, its value. No array is broadcast."""

    @staticmethod
    def forward(recipe: Recipe, dtype: torch.dtype, by: tuple[int, ...], *arrays: Any) -> Any:
        call = ops.packed(recipe, arrays, dtype)
        if not by:
            return torch.ops.lossfold.reduce(*call)
        if not recipe.functor.of_rows():
            return torch.ops.lossfold.partial(list(by), *call)
        ones = arrays[by[0]].new_ones((), dtype=dtype).expand(ops.element_shape(recipe, arrays))
        return torch.ops.lossfold.gradients(ones, list(by), *call)[0]

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.recipe, ctx.dtype, ctx.by, *arrays = inputs
        ctx.numbers = [None if isinstance(array, Tensor) else array for array in arrays]
        tensors = [array if isinstance(array, Tensor) else None for array in arrays]
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        arrays = _saved(ctx)
        gradients: list[Tensor | None] = [None] * len(arrays)
        # The compiler traces a last backward pass that may never run, so its refusal is an operator.
        is_last = not (torch.is_grad_enabled() or torch._C._are_functorch_transforms_active())
        why = _refusal(ctx) if is_last else None
        for position, is_wanted in enumerate(ctx.needs_input_grad[3:]):
            if not is_wanted or upstream is None:
                continue
            if why:
                gradients[position] = torch.ops.lossfold.refuse(why, arrays[position], upstream)
            else:
                slope = _next_derivative(ctx, position, arrays)
                is_row = ctx.recipe.functor.is_row(position)
                factor = upstream.unsqueeze(ctx.recipe.axis) if is_row else upstream
                # Zero gives zero, even for a NaN. A finite slope stays, as the derivative by that zero.
                gradients[position] = slope.where((factor != 0) | slope.isfinite(), 0) * factor
        return None, None, None, *gradients

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Any:
        # PyTorch turns forward mode off here, which would make an outer jvp of this one zero.
        with forward_ad._set_fwd_grad_enabled(True):
            # There is only level 0, and a compiled graph enters it without telling forward_ad.
            arrays = tuple(
                forward_ad.unpack_dual(a, level=0).primal if isinstance(a, Tensor) else a for a in _saved(ctx)
            )
            total: Any = 0
            for position, tangent in enumerate(tangents[3:]):
                if tangent is not None:
                    term = _next_derivative(ctx, position, arrays).to(ctx.dtype) * tangent
                    total = total + (
                        term.sum(ctx.recipe.axis) if ctx.recipe.functor.is_row(position) else term
                    )
            return total.to(ctx.dtype)

    @staticmethod
    def vmap(
        info: Any,
        in_dims: tuple[Any, ...],
        recipe: Recipe,
        dtype: torch.dtype,
        by: tuple[int, ...],
        *arrays: Any,
    ) -> tuple[Tensor, int]:
        def batch_first(array: Any, dim: int | None) -> Any:
            if not isinstance(array, Tensor):
                return array
            return array.expand(info.batch_size, *array.shape) if dim is None else array.movedim(dim, 0)

        return _Derivative.apply(recipe, dtype, by, *map(batch_first, arrays, in_dims[3:])), 0


def _profiles(recipe: Recipe, arrays: Arrays, dtype: torch.dtype) -> Tensor:
    """The Poisson-multinomial loss in PyTorch's operations, as row kernels have no second derivatives."""
    link, axis = _PROFILE_LINKS[recipe.functor], recipe.axis
    total_weight, eps, per_position, x, y = with_option_operands(Call(recipe, arrays)).arrays[:5]
    x, y = x.to(dtype), y.to(dtype)
    total_weight, eps = (
        option.to(dtype)
        if isinstance(option, Tensor)
        else x.new_full(ops.element_shape(recipe, arrays), option)
        for option in (total_weight, eps)
    )

    def formula(x: Tensor, y: Tensor, total_weight: Tensor, eps: Tensor) -> Tensor:
        if link != "log":
            x = (
                (x if link == "identity" else torch.logaddexp(x, x.new_zeros(()))) + eps.unsqueeze(axis)
            ).log()
        loss = -(y * x.log_softmax(axis).masked_fill((y == 0) & x.isneginf(), 0)).sum(axis)

        def poisson(x: Tensor) -> Tensor:
            return x.exp().sum(axis) - y.sum(axis) * x.logsumexp(axis)

        # A weight of zero drops the Poisson term even if the rates overflow.
        counts = (total_weight != 0) | poisson(x.detach()).isfinite()
        loss = loss + total_weight * poisson(x.where(counts.unsqueeze(axis), 0))
        least, most = torch.minimum(total_weight, eps), torch.maximum(total_weight, eps)
        loss = loss * torch.where((least >= 0) & most.isfinite(), 1.0, math.nan).to(dtype)
        return loss / x.shape[axis] if per_position else loss

    if not recipe.filters():
        return formula(x, y, total_weight, eps)
    weights = _elements(*means.divisor_call(recipe, arrays), dtype)
    # A dropped profile may hold NaN, which a weight of zero would not hide.
    live = (weights != 0) | formula(x.detach(), y.detach(), total_weight.detach(), eps.detach()).isfinite()
    rows = (x.where(live.unsqueeze(axis), 1), y.where(live.unsqueeze(axis), 0))
    return formula(*rows, total_weight.where(live, 1), eps.where(live, 1)).where(live, 0) * weights


def _elements(recipe: Recipe, arrays: Arrays, dtype: torch.dtype) -> Tensor:
    recipe, arrays = with_full_shapes(recipe.unreduced(), arrays)
    if recipe.functor in _PROFILE_LINKS:
        return _profiles(recipe, arrays, dtype)
    values: Tensor = _Derivative.apply(recipe, dtype, (), *arrays)
    return values


def reduce_elements(recipe: Recipe, values: Tensor, weights: Tensor | None) -> Tensor:
    """Given `weights` if it is a mean that filters."""
    if recipe.reduction == NONE:
        return values
    dims = recipe.dims or None
    if recipe.reduction == MEAN and weights is None:
        return values.mean(dims, recipe.keepdim)
    return means.finish(
        values.sum(dims, recipe.keepdim), None if weights is None else weights.sum(dims, recipe.keepdim), None
    )


def composed(recipe: Recipe, arrays: Arrays, dtype: torch.dtype) -> Tensor:
    wide = means.widened(dtype)
    divides = recipe.reduction == MEAN and recipe.filters()
    weights = _elements(*means.divisor_call(recipe, arrays), wide) if divides else None
    return reduce_elements(recipe, _elements(recipe, arrays, wide), weights).to(dtype)
