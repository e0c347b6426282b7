"""Whether a region is worth fusing, by the bytes that it moves.

Only ratios count, since one graph serves every batch size. A region launches fewer kernels than its
operations would, so the bytes decide for small tensors too.
"""

import torch

from . import operators
from .axes import axes_in
from .code import Code, Operation, Value, example_of, product
from .growth import Growth
from .region import Region
from .windows import windows_in

_TWO_SWEEPS = ("softmax", "log_softmax", "logsumexp")
_COPIES = ("clone", "to_copy")


def _moved(operation: Operation) -> int:
    """By PyTorch's eager kernels. The backward pass moves about as much again, twice."""
    epoch = operation.statement.epoch
    if operation.name in operators.PRODUCTS:
        own = operation.results[0].bytes  # Either way the factors are read.
    else:
        read = [min(each.bytes, operators.source_of(each, epoch).bytes) for each in operation.inputs]
        own = sum(read[operation.name == "gather" :]) + operation.results[0].bytes
    return own * (3 if operation.results[0].requires_grad else 1)


def _copied(region: Region, code: Code) -> int:
    """The bytes of the operands whose rows are scattered, so that they must be copied first."""

    def stand_in(value: Value) -> torch.Tensor:
        shape, strides = ([*map(example_of, each)] for each in (value.example.shape, value.example.stride()))
        return torch.empty_strided(shape, strides, dtype=value.example.dtype, device="meta")

    copied = 0
    for operand in region.operands:
        tensors = {value: stand_in(value) for value, _, _ in region.parts(operand)}
        for tensor, view in zip(
            tensors.values(), region.views(operand, tensors.__getitem__, code.example), strict=False
        ):
            copied += 0 if view.untyped_storage() is tensor.untyped_storage() else view.nbytes
    return copied


def _own(region: Region, code: Code) -> int:
    """The bytes that the fused call moves, and autograd after it."""
    moved = 2 * _copied(region, code) + sum(result.value.bytes for result in region.results)
    has_gradients = any(operand.is_differentiated for operand in region.operands)
    reads = 2 if has_gradients and not region.is_one_pass else 1
    for operand in region.operands:
        value, index, _ = region.parts(operand)[0]
        if not operand.is_product:
            part = value.example.dtype.itemsize * code.example(
                product(axis.extent for axis in axes_in(*index))
            )
            moved += (reads + operand.is_differentiated) * part
            # The gradient of a slice is copied into zeros.
            moved += value.bytes + 2 * part if operand.is_differentiated and windows_in(index) else 0
    return moved


def saving(region: Region, code: Code) -> int:
    """The bytes that the region moves less than eager PyTorch."""
    return sum(map(_moved, region.members)) - _own(region, code)


def _by_inductor(region: Region) -> int:
    """It reads in both passes, and once more for a softmax. It never stores what is elementwise."""
    has_gradients = any(operand.is_differentiated for operand in region.operands)
    reads = 1 + has_gradients + any(each.name in _TWO_SWEEPS for each in region.members)
    moved = sum(result.value.bytes for result in region.results)
    for value, is_differentiated in {each.value: each.is_differentiated for each in region.operands}.items():
        is_computed = value.maker is not None and value.maker.name in operators.ELEMENTWISE
        is_only_ours = set(operators.readers_of(value, region.members[0].statement.epoch)) <= set(
            region.members
        )
        moved += 0 if is_computed and is_only_ours else (reads + is_differentiated) * value.bytes
    return moved


def objection(region: Region, growth: Growth, code: Code, has_inductor: bool) -> str | None:
    """Why the region would be no faster than PyTorch, if so."""
    if any(operand.is_product for operand in region.operands):
        return None
    large = [
        each
        for each in region.members
        if any(map(growth.is_large, (*each.inputs, *each.results))) and each.name not in _COPIES
    ]
    if len(large) < 2 or saving(region, code) <= 0:
        return "PyTorch's own kernels move no more memory"
    if has_inductor and _own(region, code) >= _by_inductor(region):
        return "Inductor's kernels move no more memory"
    return None
