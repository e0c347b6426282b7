"""A loss with several results, as one kernel and one node of the autograd graph.

The forward pass computes every result, and with them the gradients of the one that is likely to be the loss.
If the backward pass reaches that result alone, it only scales those. Otherwise it takes one more pass,
however many results it reaches.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._compile import plans, results
from .._compile.call import MEAN, NONE, Recipe, main_reduction
from .._compile.describe import reductions_for
from .._compile.elements import REALS
from . import fused, launch, means, ops
from .launch import Arrays

Elements = tuple[str, ...]  # The name of each result's dtype.


@functools.lru_cache(maxsize=1024)
def _launcher(
    recipe: Recipe,
    types: tuple[torch.dtype | None, ...],
    elements: Elements,
    device: torch.device,
    wanted: tuple[int, ...],
    differentiated: int,
    written: Elements,
) -> launch.Launcher:
    of_means = results.element_of_means(recipe, elements)
    names, number = tuple(map(launch.element_name, types)), launch.number_of(device)
    plan = plans.make_plan(
        recipe,
        names,
        of_means,
        number,
        wanted,
        results=elements,
        differentiated=differentiated,
        written=written,
    )
    return launch.Launcher(plan, device, getattr(torch, of_means))


def evaluate(
    recipe: Recipe,
    arrays: Arrays,
    elements: Elements,
    wanted: tuple[int, ...] = (),
    differentiated: int = 0,
    gradients: tuple[Tensor, ...] | None = None,
) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
    """Every result, and the `wanted` gradients of one's sum, from one pass below autograd.

    The means may share a storage. `gradients` are the tensors to write to, which are otherwise allocated.
    """
    types = tuple([None if type(array) is float else array.dtype for array in arrays])
    device, written = launch.tensors_of(arrays)[0].device, launch.elements_of(gradients)
    launcher = _launcher(recipe, types, elements, device, wanted, differentiated, written)
    if gradients is None:
        gradients = tuple([torch.empty_like(arrays[position]) for position in wanted])
    reduced = launcher.result_shape(arrays)
    mean_count = recipe.reductions.count(MEAN)
    planes = launcher.new((mean_count, *reduced)).unbind() if mean_count else ()
    others = [
        launch.new_elements(arrays, launcher.element_shape(arrays), getattr(torch, element))
        if reduction == NONE
        else launcher.new(reduced, dtype=getattr(torch, element))
        for reduction, element in zip(recipe.reductions, elements, strict=True)
        if reduction != MEAN
    ]
    value = planes[0] if planes else None
    launcher.run(arrays, value, (*gradients, *others), None, launcher.place(), launcher.allocate)

    # `data` is no view to autograd, which would refuse `loss /= count` on one.
    next_mean, next_other = iter(planes).__next__, iter(others).__next__
    found = [
        next_mean().data.to(getattr(torch, element)) if reduction == MEAN else next_other()
        for reduction, element in zip(recipe.reductions, elements, strict=True)
    ]
    return tuple(found), gradients


def _factors(
    recipe: Recipe, arrays: Arrays, upstreams: dict[int, Tensor], dtype: torch.dtype
) -> list[Tensor]:
    """For each upstream gradient, what it multiplies each element's or row's result by."""
    shape = ops.element_shape(recipe, arrays)
    reduced = sorted({axis % max(len(shape), 1) for axis in recipe.dims})
    divisor: Any = 1
    if any(recipe.reductions[result] == MEAN for result in upstreams):
        if recipe.filters():
            divisor = fused.reduce(*means.divisor_call(recipe, arrays), dtype)
            divisor = divisor.masked_fill(divisor == 0, math.inf)
        else:
            divisor = math.prod(
                [extent for axis, extent in enumerate(shape) if axis in reduced or not reduced]
            )

    def factor(upstream: Tensor, reduction: str) -> Tensor:
        found = upstream.to(dtype) / divisor if reduction == MEAN else upstream
        for axis in reduced if shape and reduction != NONE and not recipe.keepdim else ():
            found = found.unsqueeze(axis)
        return found.expand(shape)

    return [factor(upstream, recipe.reductions[result]) for result, upstream in upstreams.items()]


def gradient_call(
    recipe: Recipe, arrays: Arrays, wanted: tuple[int, ...], upstreams: dict[int, Tensor]
) -> tuple[Recipe, Arrays, tuple[int, ...], Tensor]:
    """The same four for a call of one result, whose gradients are those that the `upstreams` give."""
    if len(upstreams) == 1:
        ((result, upstream),) = upstreams.items()
        return results.of_one(recipe, result), arrays, wanted, upstream
    total = results.weighted_sum(recipe, tuple(upstreams))
    upstream = launch.tensors_of(arrays)[0].new_ones((), dtype=getattr(torch, total.functor.result))
    arrays = (*_factors(recipe, arrays, upstreams, upstream.dtype), *arrays)
    return total, arrays, tuple([len(upstreams) + position for position in wanted]), upstream


def gradients_of(
    recipe: Recipe, arrays: Arrays, wanted: tuple[int, ...], upstreams: dict[int, Tensor]
) -> list[Tensor]:
    """The `wanted` gradients from one pass, given the upstream gradients of some results, by position."""
    total, arrays, wanted, upstream = gradient_call(recipe, arrays, wanted, upstreams)
    found: list[Tensor] = ops.gradients(upstream, list(wanted), *ops.packed(total, arrays, upstream.dtype))
    return found


def _early_loss(recipe: Recipe, arrays: Arrays, wanted: tuple[int, ...]) -> int | None:
    """The result whose gradients the forward pass should compute, if any."""
    if not fused.may_be_early(recipe, arrays, wanted):
        return None
    reduced = [result for result, reduction in enumerate(recipe.reductions) if reduction != NONE]
    return results.likely_loss(recipe, wanted, reduced)


class _Several(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, recipe: Recipe, elements: Elements, is_direct: bool, *arrays: Any) -> Any:
        wanted = tuple([position for position, is_wanted in enumerate(ctx.needs_input_grad[3:]) if is_wanted])
        variables = [
            results.variables_of(recipe, result, wanted) if element in REALS else ()
            for result, element in enumerate(elements)
        ]
        loss = _early_loss(recipe, arrays, wanted) if is_direct else None
        ctx.recipe, ctx.elements, ctx.variables, ctx.loss = recipe, elements, variables, loss
        launch.save_arrays(ctx, arrays)
        ctx.set_materialize_grads(False)
        if not is_direct:
            with torch._C._AutoDispatchBelowAutograd():
                found = tuple(reduce_each(*_packed(recipe, arrays, elements)))
        elif loss is None:
            found = evaluate(recipe, arrays, elements)[0]
        else:
            found, ctx.early = evaluate(recipe, arrays, elements, variables[loss], loss)
        ctx.mark_non_differentiable(*[each for each, own in zip(found, variables, strict=True) if not own])
        return found

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        recipe, loss = ctx.recipe, ctx.loss
        upstreams = {i: each for i, each in enumerate(given) if each is not None and ctx.variables[i]}
        wanted = tuple(sorted({position for result in upstreams for position in ctx.variables[result]}))
        # Autograd takes ownership of the early gradients, so a second backward pass recomputes the same bits.
        early, ctx.early = getattr(ctx, "early", ()), ()
        gradients: Sequence[Tensor] = ()
        is_plain = all(map(fused.is_plain_backward, upstreams.values()))
        is_of_loss = list(upstreams) == [loss] and fused.is_unwatched() and fused.is_ordinary(upstreams[loss])
        uses_early = is_plain and is_of_loss and bool(early)
        arrays = launch.saved_arrays(ctx) if fused.needs_operands(recipe, uses_early) else ()
        if not is_plain:
            terms = [(results.of_one(recipe, result), upstream) for result, upstream in upstreams.items()]
            gradients = fused.differentiable_gradients(terms, arrays, wanted)
        elif is_of_loss:
            gradients = early or evaluate(recipe, arrays, ctx.elements, wanted, loss)[1]
            for gradient in gradients:
                launch.rescale(gradient, upstreams[loss])
        elif upstreams:
            del early  # Its memory can serve the new gradients.
            gradients = gradients_of(recipe, arrays, wanted, upstreams)
        found = dict(zip(wanted, gradients, strict=True))
        return None, None, None, *[found.get(position) for position in range(len(ctx.numbers))]


def _packed(recipe: Recipe, arrays: Arrays, elements: Elements) -> tuple[Any, ...]:
    """The arguments of `reduce_each`, which ignores the call's one dtype."""
    return list(recipe.reductions), list(elements), *ops.packed(recipe, arrays, torch.float32)


def _unpacked(reductions: list[str], elements: list[str], *call: Any) -> tuple[Recipe, Arrays, Elements]:
    recipe, arrays, _ = ops.unpacked(*call)
    each = reductions_for(recipe.functor.name, len(recipe.functor.results), list(reductions))
    return recipe.replace(reduction=main_reduction(each), reductions=each), arrays, tuple(elements)


def _reduce_each(*call: Any) -> list[Tensor]:
    recipe, arrays, elements = _unpacked(*call)
    found = evaluate(recipe, tuple(map(launch.readable, arrays)), elements)[0]
    # An operator's outputs may not share a storage.
    is_shared = recipe.reductions.count(MEAN) > 1
    pairs = zip(found, recipe.reductions, strict=True)
    return [each.clone() if is_shared and reduction == MEAN else each for each, reduction in pairs]


def _fake_results(*call: Any) -> list[Tensor]:
    recipe, arrays, elements = _unpacked(*call)
    return [
        ops.empty_value(recipe.replace(reduction=reduction), arrays, getattr(torch, element))
        for reduction, element in zip(recipe.reductions, elements, strict=True)
    ]


def _through_autograd(*call: Any) -> list[Tensor]:
    recipe, arrays, elements = _unpacked(*call)
    return list(_Several.apply(recipe, elements, False, *arrays))


reduce_each: Any = ops.define(
    "reduce_each.v1",
    f"(str[] reductions, str[] elements, {ops.CALL}) -> Tensor[]",
    _reduce_each,
    _fake_results,
)
ops.LIBRARY.impl(reduce_each, _through_autograd, "Autograd")


def reduce(recipe: Recipe, arrays: Arrays, elements: Elements) -> tuple[Tensor, ...]:
    """As `fused.reduce`, but not under a transform, nor for a mean whose weights require a gradient."""
    tensors = launch.tensors_of(arrays)
    if not (fused.is_unwatched() and all(map(fused.is_ordinary, tensors))):
        return tuple(reduce_each(*_packed(recipe, arrays, elements)))
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return tuple(_Several.apply(recipe, elements, True, *arrays))
    return evaluate(recipe, arrays, elements)[0]
