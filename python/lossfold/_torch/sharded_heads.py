"""Calls with heads whose tensors are DTensors.

- A plain hidden state is this rank's own batch, as under FSDP2. The weight is gathered, and its gradient is
  averaged over the ranks. That is right too if all ranks have the same batch.
- A hidden state that is a DTensor is one batch for all ranks. A weight that is sharded by classes stays so
  if the loss can take a `class_group`, and all else is gathered. The results are replicated DTensors.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from .._arrays.head import Head, is_dtensor
from .._compile.call import Call


def has_dtensor(array: Any) -> bool:
    parts = (array.hidden, array.weight, array.bias) if isinstance(array, Head) else (array,)
    return any(is_dtensor(each) for each in parts)


def _for_own_batch(call: Call) -> Call:
    from torch.distributed.tensor import Partial

    def local(tensor: Any) -> Any:
        if not is_dtensor(tensor):
            return tensor
        if call.class_group is not None:
            raise ValueError("a DTensor knows its ranks, so it takes no class_group; pass its to_local()")
        return tensor.full_tensor(grad_placements=[Partial("avg")] * tensor.device_mesh.ndim)

    arrays = [
        each.with_parts(local, local) if isinstance(each, Head) else local(each) for each in call.arrays
    ]
    return Call(call.recipe, tuple(arrays), call.group, call.class_group)


def on_local_tensors(fold: Callable[[Call], Any], call: Call) -> Any:
    """`fold(call)`, for a `fold` that takes no DTensor."""
    from torch.distributed.tensor import DTensor, Replicate, Shard

    first = next(array for array in call.arrays if isinstance(array, Head))
    if not is_dtensor(first.hidden):
        return fold(_for_own_batch(call))
    if call.group is not None or call.class_group is not None:
        raise ValueError("a DTensor knows its ranks, so it takes no process group")
    mesh, functor, classes = first.hidden.device_mesh, call.recipe.functor, first.weight.shape[0]
    has_mesh = is_dtensor(first.weight) and first.weight.device_mesh == mesh
    sharded = [i for i in range(mesh.ndim) if has_mesh and first.weight.placements[i] == Shard(0)]
    split = sharded[-1] if sharded and functor.of_rows() and not functor.has_short_rows() else None

    def local(tensor: Any, axis: int | None = None) -> Any:
        """This rank's classes along that axis, if the tensor has them, and otherwise all of it."""
        if not isinstance(tensor, Tensor):
            return tensor
        is_split = (
            split is not None and axis is not None and tensor.dim() > 0 and tensor.shape[axis] == classes
        )
        if not isinstance(tensor, DTensor):
            if not is_split:
                return tensor
            tensor = DTensor.from_local(tensor, mesh, [Replicate()] * mesh.ndim)
        if not is_split:
            return tensor.full_tensor()
        placements = [Shard(axis % tensor.dim()) if i == split else Replicate() for i in range(mesh.ndim)]
        return tensor.redistribute(mesh, placements).to_local()

    arrays = [
        array.with_parts(local, lambda tensor: local(tensor, 0))
        if isinstance(array, Head)
        else local(array, -1 if functor.is_row(position) else None)
        for position, array in enumerate(call.arrays)
    ]
    found = fold(Call(call.recipe, tuple(arrays), None, None if split is None else mesh.get_group(split)))
    whole = [Replicate()] * mesh.ndim
    if isinstance(found, tuple):
        return tuple([DTensor.from_local(each, mesh, whole) for each in found])
    return DTensor.from_local(found, mesh, whole)
