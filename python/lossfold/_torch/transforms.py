"""The route for forward mode, torch.func and second derivatives, which the fused node cannot serve.

Kernels write each element's value or one partial derivative, and PyTorch's own operations reduce them.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .._compile.call import MEAN, NONE, Recipe
from . import means, multinomial, ops
from .launch import Arrays, save_arrays, saved_arrays


def with_full_shapes(recipe: Recipe, arrays: Arrays) -> tuple[Recipe, Arrays]:
    """The call with its tensors broadcast, and its axis counted from the last."""
    functor = recipe.functor
    shape = ops.element_shape(recipe, arrays)
    shapes = [shape] * len(arrays)
    if functor.of_rows():
        rows = [i for i in range(len(arrays)) if functor.is_row(i)]
        rank = max([arrays[i].dim() for i in rows])
        axis = recipe.axis % rank - rank
        position = len(shape) + 1 + axis
        for i in rows:
            alike = [arrays[j].shape for j in rows if functor.is_short(j) == functor.is_short(i)]
            shapes[i] = [*shape[:position], torch.broadcast_shapes(*alike)[axis], *shape[position:]]
        recipe = recipe.replace(axis=axis)
    return recipe, tuple(
        array.expand(shapes[i]) if isinstance(array, Tensor) else array for i, array in enumerate(arrays)
    )


def _refusal(ctx: Any) -> str | None:
    """The reason why this derivative cannot be differentiated again, or None if it can."""
    if ctx.recipe.functor.of_rows() and ctx.by:
        return f"lossfold: the row loss {ctx.recipe.functor.name} has no second derivatives"
    return "lossfold: a loss can be differentiated twice, but not three times" if len(ctx.by) == 2 else None


def _next_derivative(ctx: Any, position: int, arrays: Arrays) -> Tensor:
    if why := _refusal(ctx):
        raise NotImplementedError(why)
    found: Tensor = _Derivative.apply(ctx.recipe, ctx.dtype, (*ctx.by, position), *arrays)
    return found


class _Derivative(torch.autograd.Function):
    """Each element's or row's derivative `by` zero, one or two arrays. The arrays have their full shapes."""

    @staticmethod
    def forward(recipe: Recipe, dtype: torch.dtype, by: tuple[int, ...], *arrays: Any) -> Any:
        call = ops.packed(recipe, arrays, dtype)
        if not by:
            return ops.reduce(*call)
        if not recipe.functor.of_rows():
            return ops.partial(list(by), *call)
        ones = arrays[by[0]].new_ones((), dtype=dtype).expand(ops.element_shape(recipe, arrays))
        return ops.gradients(ones, list(by), *call)[0]

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.recipe, ctx.dtype, ctx.by, *arrays = inputs
        ctx.save_for_forward(*save_arrays(ctx, tuple(arrays)))
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        arrays = saved_arrays(ctx)
        gradients: list[Tensor | None] = [None] * len(arrays)
        # torch.compile traces a backward pass that may never run, so there an operator raises the error.
        is_last = not (torch.is_grad_enabled() or torch._C._are_functorch_transforms_active())
        why = _refusal(ctx) if is_last else None
        for position, is_wanted in enumerate(ctx.needs_input_grad[3:]):
            if not is_wanted or upstream is None:
                continue
            if why:
                gradients[position] = ops.refuse(why, arrays[position], upstream)
            else:
                slope = _next_derivative(ctx, position, arrays)
                is_row = ctx.recipe.functor.is_row(position)
                factor = upstream.unsqueeze(ctx.recipe.axis) if is_row else upstream
                # A zero factor cancels even a NaN. A finite slope stays: it is the derivative by the factor.
                gradients[position] = slope.where((factor != 0) | slope.isfinite(), 0) * factor
        return None, None, None, *gradients

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Any:
        # PyTorch turns forward mode off here, which would make the jvp of this jvp zero.
        with forward_ad._set_fwd_grad_enabled(True):
            # There is only level 0, and a compiled graph enters it without telling forward_ad.
            arrays = tuple(
                forward_ad.unpack_dual(a, level=0).primal if isinstance(a, Tensor) else a
                for a in saved_arrays(ctx)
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


def _elements(recipe: Recipe, arrays: Arrays, dtype: torch.dtype) -> Tensor:
    recipe, arrays = with_full_shapes(recipe.unreduced(), arrays)
    if link := multinomial.link_of(recipe.functor):
        weights = _elements(*means.divisor_call(recipe, arrays), dtype) if recipe.filters() else None
        return multinomial.of_each_row(link, recipe, arrays, weights, dtype)
    values: Tensor = _Derivative.apply(recipe, dtype, (), *arrays)
    return values


def reduce_elements(recipe: Recipe, values: Tensor, weights: Tensor | None) -> Tensor:
    """Reduces each element's value as the recipe says. `weights` is given if the mean divides by them."""
    if recipe.reduction == NONE:
        return values
    dims = recipe.dims or None
    if recipe.reduction == MEAN and weights is None:
        return values.mean(dims, recipe.keepdim)
    return means.finish(
        values.sum(dims, recipe.keepdim), None if weights is None else weights.sum(dims, recipe.keepdim), None
    )


def composed(recipe: Recipe, arrays: Arrays, dtype: torch.dtype) -> Tensor:
    """The call's result, composed of operations that every transform supports."""
    wide = means.widened(dtype)
    weights = _elements(*means.divisor_call(recipe, arrays), wide) if recipe.divides_by_weight() else None
    return reduce_elements(recipe, _elements(recipe, arrays, wide), weights).to(dtype)
