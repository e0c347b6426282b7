"""A row loss whose classes are split among ranks. python/include/split_classes.hpp explains the three steps.

The kernels give each row's results, which are the same on all ranks. PyTorch's operations weight and reduce
them. Nothing synchronizes a stream.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _C
from .._compile import plans, results
from .._compile.call import CLASS_WEIGHTS, MEAN, NONE, OPTION, Call, Group, Recipe
from .._compile.call_types import ShardTypes, types_of
from .._compile.exchanges import exchanges_of
from . import launch, means, ops
from .launch import Arrays

# The numbers in the largest state of one reduction, and what each captured number adds: see reductions.hpp.
_MOST_STATE = 3
_MOST_STATE_PER_CAPTURE = 2
_OTHER_GRADIENTS = (
    "lossfold: this graph has a class_group, and was recorded with other tensors requiring gradients"
)


@functools.lru_cache(maxsize=1024)
def _launcher(
    recipe: Recipe,
    types: tuple[torch.dtype | None, ...],
    dtype: torch.dtype,
    device: torch.device,
    wanted: tuple[int, ...],
    used: tuple[int, ...],
    written: tuple[str, ...],
) -> tuple[_C.Plan, torch.dtype]:
    """The plan of step 3 if any results are `used`, else of steps 1 and 2; and its compute type."""
    elements = (*map(launch.element_name, types), "int64")
    real = "float64" if types_of(recipe, elements, launch.element_name(dtype)).in_double else "float32"
    shard = ShardTypes(wanted, used)
    plan = plans.make_plan(
        recipe, elements, real, launch.number_of(device), wanted if used else (), shard=shard, written=written
    )
    return plan, getattr(torch, real)


class _Step:
    """One of the two kernels, for a call's arrays."""

    def __init__(
        self,
        recipe: Recipe,
        arrays: Arrays,
        dtype: torch.dtype,
        wanted: Sequence[int],
        used: Sequence[int] = (),
        written: tuple[str, ...] = (),
    ) -> None:
        types = tuple([array.dtype if isinstance(array, Tensor) else None for array in arrays])
        self._device = launch.tensors_of(arrays)[0].device
        self._plan, self.dtype = _launcher(
            recipe, types, dtype, self._device, tuple(wanted), tuple(used), written
        )
        self.shape = ops.element_shape(recipe, arrays)
        self._recipe, self._wanted = recipe, wanted

    def new(self, *shape: int) -> Tensor:
        return torch.zeros(shape, dtype=self.dtype, device=self._device)

    def new_records(self) -> Tensor:
        """A sweep differentiates by at most one captured number for each direction of its duals."""
        functor, slots = self._recipe.functor, self._plan.reductions
        numbers = sum(not functor.is_row(position) for position in self._wanted)
        has_captures = numbers > 0 or (self._wanted and exchanges_of(functor.description) > 1)
        state = _MOST_STATE + (_MOST_STATE_PER_CAPTURE * (slots + numbers) if has_captures else 0)
        element = sum(map(functor.is_row, range(len(functor.kinds))))
        return self.new(math.prod(self.shape), slots * max(state, element))

    def new_results(self) -> Tensor:
        return self.new(max(len(self._recipe.functor.results), 1) + 1, *self.shape)

    def run(
        self,
        arrays: Arrays,
        bounds: Tensor,
        received: Tensor,
        written: Tensor | None = None,
        planes: Tensor | None = None,
        gradients: Sequence[Tensor] = (),
    ) -> None:
        senders, rows, width = received.shape
        received = received.contiguous()
        addresses = [0 if each is None else each.data_ptr() for each in (bounds, received, written, planes)]
        plan = self._plan.on_shard(addresses, rows, senders, width)
        inputs = (*map(launch.readable, arrays), torch.arange(rows, device=self._device).view(self.shape))
        place, allocate = launch.placement(self._device)
        plan.run(inputs, None, tuple(gradients), None, place(), allocate)


def _records(
    bounds: Tensor, received: Tensor | None, wanted: list[int], *call: Any, runs: bool = True
) -> Tensor:
    """Step 1."""
    recipe, arrays, dtype = ops.unpacked(*call)
    step = _Step(recipe, arrays, dtype, wanted)
    own = step.new_records()
    if runs:
        step.run(arrays, bounds, own[None][:0] if received is None else received, own)
    return own


def _merged(
    bounds: Tensor, received: Tensor, wanted: list[int], *call: Any, runs: bool = True
) -> list[Tensor]:
    """Step 2: each row's results, its weight in a mean, and its merged record."""
    recipe, arrays, dtype = ops.unpacked(*call)
    step = _Step(recipe, arrays, dtype, wanted)
    merged, planes = step.new_records(), step.new_results()
    if merged.shape != received.shape[1:]:
        raise RuntimeError(_OTHER_GRADIENTS)
    if runs:
        empty = [
            array if axis is None else array.narrow(axis, 0, 0)
            for array, axis in zip(arrays, _class_axes(recipe, arrays), strict=True)
        ]
        step.run(tuple(empty), bounds, received, merged, planes)
    # An operator's outputs may not share a storage.
    return [*[each.clone() for each in planes.unbind()], merged]


def gradients_of_rows(
    recipe: Recipe,
    arrays: Arrays,
    dtype: torch.dtype,
    wanted: Sequence[int],
    bounds: Tensor,
    records: Tensor,
    upstreams: dict[int, Tensor],
    gradients: Sequence[Tensor] | None = None,
) -> list[Tensor]:
    """Step 3, after `results_of_rows` with the same first five arguments. It needs no other rank.

    Args:
        upstreams: For some positions in the list that it returned, an upstream gradient for each row.
        gradients: The tensors to write to, which are otherwise allocated.
    """
    used = sorted(upstreams)
    step = _Step(recipe, arrays, dtype, wanted, used, launch.elements_of(gradients))
    planes = torch.stack([upstreams[each].expand(step.shape) for each in used]).to(step.dtype).contiguous()
    gradients = [torch.empty_like(arrays[each]) for each in wanted] if gradients is None else gradients
    step.run(arrays, bounds, records[None], None, planes, gradients)
    return list(gradients)


def _gradients(
    bounds: Tensor, records: Tensor, upstreams: list[Tensor], used: list[int], wanted: list[int], *call: Any
) -> list[Tensor]:
    return gradients_of_rows(
        *ops.unpacked(*call), wanted, bounds, records, dict(zip(used, upstreams, strict=True))
    )


def _fake_gradients(
    bounds: Tensor, records: Tensor, upstreams: list[Tensor], used: list[int], wanted: list[int], *call: Any
) -> list[Tensor]:
    arrays = ops.unpacked(*call)[1]
    return [torch.empty_like(arrays[position]) for position in wanted]


shard_records: Any = ops.define(
    "shard_records.v1",
    f"(Tensor bounds, Tensor? received, int[] wanted, {ops.CALL}) -> Tensor",
    _records,
    functools.partial(_records, runs=False),
)
shard_results: Any = ops.define(
    "shard_results.v1",
    f"(Tensor bounds, Tensor received, int[] wanted, {ops.CALL}) -> Tensor[]",
    _merged,
    functools.partial(_merged, runs=False),
)
shard_gradients: Any = ops.define(
    "shard_gradients.v1",
    f"(Tensor bounds, Tensor records, Tensor[] upstreams, int[] used, int[] wanted, {ops.CALL}) -> Tensor[]",
    _gradients,
    _fake_gradients,
)


class _Results(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        recipe: Recipe,
        dtype: torch.dtype,
        wanted: list[int],
        bounds: Tensor,
        received: Tensor,
        *arrays: Any,
    ) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            *found, records = shard_results(bounds, received, wanted, *ops.packed(recipe, arrays, dtype))
        ctx.recipe, ctx.dtype, ctx.wanted = recipe, dtype, wanted
        launch.save_arrays(ctx, (bounds, records, *arrays))
        ctx.set_materialize_grads(False)
        functor = recipe.functor
        varies = [bool(results.variables_of(recipe, i, wanted)) for i in range(len(functor.results))] or [
            True
        ]
        varies.append(any(functor.kinds[position] == CLASS_WEIGHTS for position in wanted))
        ctx.mark_non_differentiable(records, *[each for i, each in enumerate(found) if not varies[i]])
        ctx.varies = [*varies, False]
        return (*found, records)

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise NotImplementedError(
                f"lossfold: the row loss {ctx.recipe.functor.name} has no second derivatives"
            )
        bounds, records, *arrays = launch.saved_arrays(ctx)
        used = [i for i, each in enumerate(given) if each is not None and ctx.varies[i]]
        call = ops.packed(ctx.recipe, tuple(arrays), ctx.dtype)
        upstreams = [given[i] for i in used]
        gradients = shard_gradients(bounds, records, upstreams, used, ctx.wanted, *call) if used else ()
        found = dict(zip(ctx.wanted, gradients, strict=False))
        return *[None] * 5, *[found.get(position) for position in range(len(arrays))]


def _variables(arrays: Arrays) -> list[int]:
    found = [i for i, array in enumerate(arrays) if isinstance(array, Tensor) and array.requires_grad]
    return found if torch.is_grad_enabled() else []


def _through_autograd(bounds: Tensor, received: Tensor, wanted: list[int], *call: Any) -> list[Tensor]:
    recipe, arrays, dtype = ops.unpacked(*call)
    if not set(_variables(arrays)) <= set(wanted):
        raise RuntimeError(_OTHER_GRADIENTS)
    return list(_Results.apply(recipe, dtype, list(wanted), bounds, received, *arrays))


ops.LIBRARY.impl(shard_results, _through_autograd, "Autograd")


def _of_each_rank(own: Tensor, classes: Group) -> Tensor:
    """Every rank's tensor, along a new first axis."""
    ranks = torch.distributed.get_world_size(classes)
    gathered = own.new_empty(ranks * own.numel())
    torch.distributed.all_gather_into_tensor(gathered, own.flatten(), group=classes)
    return gathered.view(ranks, *own.shape)


def bounds_of(count: int, like: Tensor, classes: Group) -> Tensor:
    """The index of the first of this rank's `count` classes, and the total, on the device of `like`."""
    counts = _of_each_rank(like.new_full((), count, dtype=torch.int64), classes)
    return torch.stack([counts[: torch.distributed.get_rank(classes)].sum(), counts.sum()])


def results_of_rows(
    recipe: Recipe, arrays: Arrays, dtype: torch.dtype, wanted: Sequence[int], bounds: Tensor, classes: Group
) -> tuple[list[Tensor], Tensor]:
    """Steps 1 and 2, for a recipe that is neither reduced nor weighted. Autograd can differentiate them.

    Args:
        dtype: The type of the loss, which may ask for float64.
        wanted: The positions, in order, of the arrays whose gradients may be needed.

    Returns:
        A list of each row's results and then its weight in a mean, and the merged records. All have the type
        that the loss computes in. A row that is dropped has zeros.
    """
    constants = tuple([array.detach() if isinstance(array, Tensor) else array for array in arrays])
    received = None
    for _ in range(exchanges_of(recipe.functor.description)):
        own = shard_records(bounds, received, list(wanted), *ops.packed(recipe, constants, dtype))
        received = _of_each_rank(own, classes)
    *found, records = shard_results(bounds, received, list(wanted), *ops.packed(recipe, arrays, dtype))
    return found, records


def _class_axes(recipe: Recipe, arrays: Arrays) -> list[int | None]:
    """The axis of the classes in each array, if it is a row and has that axis."""
    ranks = [array.dim() if recipe.functor.is_row(i) else 0 for i, array in enumerate(arrays)]
    axis = recipe.axis % max(ranks) - max(ranks)
    return [axis if rank >= -axis else None for rank in ranks]


def _class_count(recipe: Recipe, arrays: Arrays, wanted: Sequence[int]) -> int:
    """How many classes this rank has. Refuses arrays that may be either a shard or the same on all ranks."""
    functor, axes = recipe.functor, _class_axes(recipe, arrays)
    rows = [i for i in range(len(arrays)) if functor.is_row(i)]
    extents = {i: 1 if axes[i] is None else arrays[i].shape[axes[i]] for i in rows}
    count: int = ([extent for extent in extents.values() if extent != 1] or [1])[0]
    if any(extents[i] != count for i in rows if i in wanted):
        raise ValueError(
            f"{functor.name}: with a class_group, a row that requires a gradient must have all of "
            f"this rank's {count} classes. For one number a row, use per_row."
        )
    options = [
        arrays[i] for i, kind in enumerate(functor.kinds) if kind == OPTION and isinstance(arrays[i], Tensor)
    ]
    is_traced = bool(functor.result or functor.results)
    if is_traced and count == 1 and any(each.dim() > 0 and each.numel() == 1 for each in options):
        raise ValueError(
            f"{functor.name}: this rank has one class, so a keyword with one element may be a number or a "
            "row. Give a number no axes, or each rank more classes."
        )
    return count


def weighted(values: Sequence[Tensor], kept: Tensor, weight: Any) -> list[Tensor]:
    """Each row's results and then its weight in a mean, times `weight`. A dropped row's are always zero."""
    factor = torch.as_tensor(weight, device=kept.device, dtype=kept.dtype)
    factor = factor.where((kept != 0) | factor.isfinite(), 0)
    return [each.where((factor != 0) | each.isfinite(), 0) * factor for each in (*values, kept)]


def weights_of_labels(class_weights: Tensor, labels: Tensor, classes: Group) -> Tensor:
    """Each label's class weight, whichever rank has it. Only this rank's have a gradient."""
    count = class_weights.numel()
    local = labels.long() - bounds_of(count, labels, classes)[0]
    own = torch.nn.functional.pad(class_weights.reshape(-1), (1, 1))[local.clamp(-1, count) + 1]
    return means.sum_over_ranks(own.detach(), classes) + (own - own.detach())


def reduce(call: Call, dtypes: Sequence[torch.dtype]) -> tuple[Tensor, ...]:
    """The call's results, with those types. Each rank gets them whole, and its own arrays' gradients."""
    recipe, arrays, group, classes = call
    exchanges_of(recipe.functor.description)  # Refuses a loss that cannot be split.
    shape, arity = ops.element_shape(recipe, arrays), len(recipe.functor.kinds)
    weight = arrays[arity] if recipe.weighted else None
    arrays = (*arrays[:arity], *arrays[arity + recipe.weighted :])
    wanted = _variables(arrays)
    of_rows = recipe.unreduced().replace(weighted=False, reductions=())
    bounds = bounds_of(_class_count(recipe, arrays, wanted), launch.tensors_of(arrays)[0], classes)
    dtype = torch.float32 if recipe.reductions else dtypes[0]
    each_row = results_of_rows(of_rows, arrays, dtype, wanted, bounds, classes)[0]

    *values, kept = [each.expand(shape) for each in each_row]
    if weight is not None:
        *values, kept = weighted(values, kept, weight)

    def total(each: Tensor) -> Tensor:
        return each.sum(recipe.dims or None, recipe.keepdim, dtype=torch.float64)

    divisor = total(kept) if recipe.reduction == MEAN else None
    found = [
        values[i] if how == NONE else means.finish(total(values[i]), divisor if how == MEAN else None, group)
        for i, how in enumerate(recipe.reductions or (recipe.reduction,))
    ]
    return tuple([each.to(dtypes[i]) for i, each in enumerate(found)])
