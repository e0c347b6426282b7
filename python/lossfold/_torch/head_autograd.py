"""A call with heads as one node of the autograd graph.

If it can, the forward pass computes the gradients with the results, and the backward pass only scales them.
Otherwise the backward pass computes the logits again. Either way a sum over the rows is rounded to its
tensor's type only at the end, after any loss scale.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._compile.call import NONE
from . import fused, head_driver, launch, ops
from .head_call import HEAD_CALL, HeadCall, unpacked
from .head_pass import head_pass


def _early_result(call: HeadCall, variables: Sequence[tuple[int, ...]]) -> int | None:
    """The result whose gradients the forward pass should compute, if any: the first that has any.

    Its upstream gradient must be one number, or one for each row if every gradient has rows of its own.
    """
    result = next((i for i, own in enumerate(variables) if own), None)
    if result is None or fused.has_saved_tensor_hooks():
        return None
    recipe, is_reduced = call.recipe, call.reductions()[result] != NONE
    if is_reduced and not recipe.dims:
        return result
    is_per_row = recipe.functor.of_rows() or (is_reduced and recipe.dims == (1,))
    return result if is_per_row and all(map(call.has_rows, variables[result])) else None


def _scaled(gradient: Tensor, upstream: Tensor, dtype: torch.dtype) -> Tensor:
    if upstream.dim() > 0:
        upstream = upstream.reshape(-1, *[1] * (gradient.dim() - 1))
    return (gradient * upstream).where(upstream != 0, 0).to(dtype)


class _Heads(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: HeadCall, wanted: tuple[int, ...], *arrays: Any) -> Any:
        count = len(call.elements)
        ctx.variables = variables = [call.variables_of(result, wanted) for result in range(count)]
        ctx.call, ctx.loss = call._replace(arrays=()), _early_result(call, variables)
        ctx.dtypes = {position: arrays[position].dtype for position in wanted}
        launch.save_arrays(ctx, arrays)
        ctx.set_materialize_grads(False)
        early = ([], []) if ctx.loss is None else (list(variables[ctx.loss]), [ctx.loss])
        found = head_pass(*early, [], *call.packed())
        ctx.early = found[count:]
        ctx.mark_non_differentiable(*[found[result] for result in range(count) if not variables[result]])
        return tuple(found[:count])

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        upstreams = {i: each for i, each in enumerate(given) if each is not None and ctx.variables[i]}
        if not all(map(fused.is_plain_backward, upstreams.values())):
            raise NotImplementedError(
                "lossfold: a loss of linear has no second derivatives, nor batched ones"
            )
        call = ctx.call
        if fused.needs_operands(call.recipe, list(upstreams) == [ctx.loss] and bool(ctx.early)):
            call = call._replace(arrays=launch.saved_arrays(ctx))
        is_direct = fused.is_unwatched() and all(map(fused.is_ordinary, upstreams.values()))
        found: dict[int, Tensor] = {}

        # A compiled graph passes zeros for the results that nobody differentiates. They cost no products.
        if ctx.loss in upstreams and (len(upstreams) == 1 or not is_direct):
            upstream, own = upstreams.pop(ctx.loss), ctx.variables[ctx.loss]
            early = ctx.early or head_pass(list(own), [ctx.loss], [], *call.packed())[len(given) :]
            scale = head_driver.scaled if is_direct and upstream.dtype == torch.float32 else _scaled
            ctx.early = ()  # Autograd takes ownership of them, so a second backward pass recomputes them.
            for position in own:
                found[position] = scale(early.pop(0), upstream, ctx.dtypes[position])
        ctx.early = ()
        if upstreams:
            wanted = sorted({position for result in upstreams for position in ctx.variables[result]})
            gradients = head_pass(wanted, list(upstreams), list(upstreams.values()), *call.packed())
            for position, gradient in zip(wanted, gradients, strict=True):
                found[position] = found[position] + gradient if position in found else gradient
        return None, None, *[found.get(position) for position in range(len(ctx.numbers))]


def _through_autograd(*packed: Any) -> list[Tensor]:
    call = unpacked(*packed)
    needs = [torch.is_grad_enabled() and getattr(array, "requires_grad", False) for array in call.arrays]
    wanted = tuple(position for position, is_needed in enumerate(needs) if is_needed)
    return list(_Heads.apply(call, wanted, *call.arrays))


head_results: Any = ops.define(
    "head_results.v1",
    f"({HEAD_CALL}) -> Tensor[]",
    lambda *packed: head_pass([], [], [], *packed),
    lambda *packed: unpacked(*packed).new_results(),
)
ops.LIBRARY.impl(head_results, _through_autograd, "Autograd")
