"""Whether a region is worth fusing, by the bytes that it moves.

Ratios decide, since one graph may serve every batch size.
"""

import torch

from .._compile.graph import Role
from . import operators
from .axes import axes_in
from .code import Code, Operation, Value, example_of, product
from .growth import Growth
from .lowering import Operand
from .region import Region
from .windows import windows_in

_TWO_SWEEPS = ("softmax", "log_softmax", "logsumexp")
_COPIES = ("clone", "to_copy")
_LOGSUMEXP_PASSES = 4  # PyTorch composes it of a maximum, a difference, exponentials and a sum.
_LONGEST_HELD_ROW = 1024  # Inductor keeps such a row in registers, and reads a longer one twice.
_MARGIN = 1.1  # A fused call also cuts Inductor's graph in two.
# A CPU takes as long to start a row as to move this many bytes. A few rows take less than the call itself.
_CPU_ROW, _FEW_CPU_ROWS = 4096, 1024


def _moved(operation: Operation) -> int:
    """By PyTorch's eager kernels. The backward pass moves about as much again, twice."""
    result, epoch = operation.results[0], operation.statement.epoch
    read = [min(each.bytes, operators.source_of(each, epoch).bytes) for each in operation.inputs]
    if operation.name in operators.PRODUCTS:
        read = []  # Either way the factors are read.
    elif operation.name == "gather":
        read[0] = read[0] // 3 if result.requires_grad else 0  # Only its gradient, of zeros, is whole.
    elif operation.name == "logsumexp":
        read[0] *= _LOGSUMEXP_PASSES
    return (sum(read) + result.bytes) * (3 if result.requires_grad else 1)


def _helpers(region: Region) -> list[Operation]:
    """The operations that run only to give the region a mask, labels or a count."""
    epoch, found = region.members[0].statement.epoch, list(region.members)
    pending = region.reads()
    while pending:
        maker = operators.source_of(pending.pop(), epoch).maker
        if maker is None or maker in found or maker.name in operators.PRODUCTS | operators.GENERATORS:
            continue
        if set(found).issuperset(operators.readers_of(maker.results[0], epoch)):
            found.append(maker)
            pending += maker.inputs
    return found[len(region.members) :]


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


def _part(operand: Operand, code: Code) -> int:
    """The bytes of the operand that the region reads."""
    count = code.example(product(axis.extent for axis in axes_in(*operand.index)))
    return 0 if operand.is_product else operand.value.example.dtype.itemsize * count


def _sliced(region: Region) -> list[Operand]:
    """The operands whose gradient autograd copies into zeros, since they are slices."""
    return [
        each
        for each in region.operands
        if each.is_differentiated and not each.is_product and windows_in(region.parts(each)[0][1])
    ]


def _own(region: Region, code: Code) -> int:
    """The bytes that the fused call moves, and autograd after it."""
    space, moved = region.space, 2 * _copied(region, code) + sum(each.value.bytes for each in region.results)
    differentiated = [each for each in region.operands if each.is_differentiated]
    # Gradients that are summed along different axes cannot share a pass.
    summed = {frozenset(axes_in(*each.index)) for each in differentiated} - {
        frozenset(),
        frozenset(space.axes),
    }
    reads = (not region.is_one_pass and bool(differentiated)) + (1 if space.row else max(len(summed), 1))
    moved += sum((reads + each.is_differentiated) * _part(each, code) for each in region.operands)
    moved += sum(_part(operand, code) for operand, _ in region.labels)
    for operand in differentiated:
        if operand.node.role == Role.ROW and not set(space.others) <= set(axes_in(*operand.index)):
            # A row that others share gets a gradient from each, which a second kernel adds up.
            moved += 2 * torch.float32.itemsize * code.example(product(each.extent for each in space.axes))
    rows = code.example(product(axis.extent for axis in space.others))
    if space.row and rows > _FEW_CPU_ROWS and region.results[0].value.example.is_cpu:
        moved += reads * rows * _CPU_ROW
    for operand in _sliced(region):
        readers = operators.readers_of(operand.value, region.members[0].statement.epoch)
        is_alone = set(readers) <= set(region.members)
        is_first = is_alone and operand is next(
            each for each in differentiated if each.value is operand.value
        )
        moved += operand.value.bytes * (1 if is_first else 4) + 2 * _part(operand, code)
    return moved


def saving(region: Region, code: Code) -> int:
    """The bytes that the region moves less than eager PyTorch."""
    statements = {each.statement for each in region.members}
    added = [each for each in _helpers(region) if each.statement in statements]
    of_slices = sum(value.bytes for value in {each.value for each in _sliced(region)})
    return sum(map(_moved, region.members)) + of_slices - _own(region, code) - sum(map(_moved, added))


def _by_inductor(region: Region, code: Code, helpers: list[Operation]) -> int:
    """It reads in both passes, and once more for a long softmax. It never stores what is elementwise."""
    has_gradients = any(operand.is_differentiated for operand in region.operands)
    is_long = code.example(product(axis.extent for axis in region.space.row)) > _LONGEST_HELD_ROW
    reads = 1 + has_gradients + (is_long and any(each.name in _TWO_SWEEPS for each in region.members))
    read = [(each.value, each.is_differentiated, _part(each, code)) for each in region.operands]
    read += [(each, each.requires_grad, each.bytes) for helper in helpers for each in helper.inputs]
    epoch, moved = region.members[0].statement.epoch, dict[Value, int]()
    for value, is_differentiated, size in read:
        if (source := operators.source_of(value, epoch)).maker not in helpers:
            passes = reads + is_differentiated
            moved[source] = min(moved.get(source, 0) + passes * size, passes * source.bytes)
    return sum(moved.values()) + sum(result.value.bytes for result in region.results)


def repeats_a_product(region: Region) -> bool:
    """Whether it takes four matrix products for Inductor's three, and skips no rows to make up for that."""
    weights = [
        region.parts(each)[1][0] for each in region.operands if each.is_product and each.is_differentiated
    ]
    return not region.is_one_pass and region.mask is None and any(each.requires_grad for each in weights)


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
    helpers = _helpers(region)
    own = _own(region, code) + sum(map(_moved, helpers))
    if has_inductor and _MARGIN * own >= _by_inductor(region, code, helpers):
        return "Inductor's kernels move no more memory"
    return None
