"""The operator under every call with heads: one pass over the kept rows, below autograd."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._compile.call import NONE
from . import head_driver, launch, ops, several, split_classes
from .head_call import HEAD_CALL, HeadCall, unpacked
from .launch import Arrays

_CHUNK_OF_SPLIT_CLASSES = 2048  # Ranks must take the same rows at a time, whatever their numbers of classes.


def _in_any_column(array: Tensor) -> Tensor:
    return (array.any(1) if array.dim() == 2 else array) != 0


def _kept_rows(call: HeadCall, wanted: Sequence[int], upstreams: Sequence[Tensor]) -> Tensor | None:
    """Whether each row can reach a result or a gradient, or None if all can."""
    recipe, arity = call.recipe, len(call.recipe.functor.kinds)
    target = call.arrays[arity - 1]
    # A weight of zero still has a gradient.
    filters = [call.arrays[i] for i in range(arity, call.loss_arity()) if i not in wanted]
    if recipe.ignore_index is not None:
        filters.append(target.long() != recipe.ignore_index)
    if recipe.ignore_nan and isinstance(target, Tensor):
        filters.append(~target.isnan())
    keeps = [_in_any_column(each) for each in filters if isinstance(each, Tensor)]
    if upstreams:
        keeps.append(functools.reduce(operator.or_, map(_in_any_column, upstreams)))
    return functools.reduce(operator.and_, keeps) if keeps else None


def _evaluate(
    call: HeadCall, arrays: Arrays, gradients: dict[int, Tensor], upstreams: dict[int, Tensor], result: int
) -> Sequence[Tensor]:
    """Writes a piece's `gradients`. Without `upstreams` they are `result`'s, and it returns the results."""
    recipe, wanted, written = call.recipe, tuple(gradients), tuple(gradients.values())
    if not recipe.reductions:
        dtype = getattr(torch, call.elements[0])
        return [launch.evaluate(recipe, arrays, dtype, wanted, upstreams.get(0), gradients=written)[0]]
    if not upstreams:
        return several.evaluate(recipe, arrays, call.elements, wanted, result, written)[0]
    total, arrays, wanted, upstream = several.gradient_call(recipe, arrays, wanted, upstreams)
    launch.evaluate(total, arrays, upstream.dtype, wanted, upstream, gradients=written)
    return []


def _evaluate_with_ranks(
    group: Any,
    bounds: Tensor,
    call: HeadCall,
    arrays: Arrays,
    gradients: dict[int, Tensor],
    upstreams: dict[int, Tensor],
    result: int,
) -> Sequence[Tensor]:
    """`_evaluate` for classes that are split among ranks. Those kernels take no weight."""
    recipe, arity = call.recipe, len(call.recipe.functor.kinds)
    weight: Any = arrays[arity] if recipe.weighted else None
    wanted = [each for each in gradients if each < arity]
    of_rows = recipe.unreduced().replace(weighted=False, reductions=())
    dtype = torch.float32 if recipe.reductions else getattr(torch, call.elements[0])
    common = of_rows, (*arrays[:arity], *arrays[arity + recipe.weighted :]), dtype, wanted, bounds
    (*values, kept), records = split_classes.results_of_rows(*common, group)

    upstreams = upstreams or {result: kept.new_ones(())}
    if wanted:
        factors = {i: each if weight is None else each * weight for i, each in upstreams.items()}
        split_classes.gradients_of_rows(*common, records, factors, [gradients[each] for each in wanted])
    if arity in gradients:
        # As in the other kernels, a row that is not finite reaches it only through factors that are not zero.
        terms = [
            (values[i] * each).where(values[i].isfinite() | (each * weight != 0), 0)
            for i, each in upstreams.items()
        ]
        gradients[arity].copy_(torch.stack(terms).sum(0).sum_to_size(gradients[arity].shape))
    if weight is not None:
        *values, _ = split_classes.weighted(values, kept, weight)
    return [each if how == NONE else each.sum() for each, how in zip(values, call.reductions(), strict=True)]


def _check_memory(call: HeadCall) -> None:
    for tensor in launch.tensors_of(call.arrays):
        if tensor.numel() > 0 and not tensor._is_zerotensor() and tensor.untyped_storage().nbytes() == 0:
            raise RuntimeError(
                "lossfold: a tensor's memory has been freed, as FSDP does with a weight that it gathered. "
                "Call both linear and the loss inside the model's forward, or both after it."
            )


def _run(call: HeadCall, wanted: list[int], used: list[int], upstreams: list[Tensor]) -> list[Tensor]:
    _check_memory(call)
    call = call._replace(arrays=tuple(map(launch.readable, call.arrays)))
    arity = call.loss_arity()
    results = [] if upstreams else call.new_results()
    gradients = {position: call.new_gradient(position) for position in wanted}
    tensors = [array if isinstance(array, Tensor) else None for array in call.arrays]
    layers = [
        head_driver.Layer(
            position,
            getattr(torch, call.products[head]),
            [tensors[each] for each in call.layer(head)],
            [gradients.get(each) for each in call.layer(head)],
        )
        for head, position in enumerate(call.positions)
    ]
    others = [position for position in wanted if position < arity and position not in call.positions]

    evaluate, chunk, group = _evaluate, call.chunk, None
    if call.class_group is not None:
        group = torch.distributed.distributed_c10d._resolve_process_group(call.class_group)  # type: ignore[arg-type, attr-defined]
        weight = call.arrays[arity]
        bounds = split_classes.bounds_of(weight.shape[0], weight, group)
        evaluate, chunk = (
            functools.partial(_evaluate_with_ranks, group, bounds),
            chunk or _CHUNK_OF_SPLIT_CLASSES,
        )

    def on_piece(inputs: list[Any], outputs: list[Tensor], slopes: list[Any]) -> None:
        arrays = tuple([call.arrays[i] if each is None else each for i, each in enumerate(inputs[:arity])])
        written = dict(zip(others, outputs[len(results) :], strict=True))
        written |= {position: each for position, each in enumerate(slopes) if each is not None}
        given = dict(zip(used, inputs[arity:], strict=False))
        values = evaluate(call, arrays, dict(sorted(written.items())), given, used[0] if used else 0)
        for output, value in zip(outputs[: len(results)], values, strict=False):
            output.copy_(value)

    head_driver.run(
        layers,
        [None if i in call.positions else tensors[i] for i in range(arity)]
        + [*map(launch.readable, upstreams)],
        [*results, *(gradients[position] for position in others)],
        _kept_rows(call, wanted, upstreams),
        chunk,
        on_piece,
    )
    for position in call.positions if group is not None else ():
        if position in gradients:  # Each rank has found its own classes' part.
            torch.distributed.all_reduce(gradients[position], group=group)
    return [*results, *gradients.values()]


def _pass(wanted: list[int], used: list[int], upstreams: list[Tensor], *packed: Any) -> list[Tensor]:
    """The results, and then the `wanted` gradients of the sum of the one result that is `used`.

    Given an upstream gradient for each result that is `used`, it returns only the gradients.
    """
    call = unpacked(*packed)
    with torch.no_grad(), torch.autocast(call.arrays[call.positions[0]].device.type, enabled=False):
        return _run(call, wanted, used, upstreams)


def _fake_pass(wanted: list[int], used: list[int], upstreams: list[Tensor], *packed: Any) -> list[Tensor]:
    call = unpacked(*packed)
    return [*([] if upstreams else call.new_results()), *map(call.new_gradient, wanted)]


head_pass: Any = ops.define(
    "head_pass.v1",
    f"(int[] wanted, int[] used, Tensor[] upstreams, {HEAD_CALL}) -> Tensor[]",
    _pass,
    _fake_pass,
)
