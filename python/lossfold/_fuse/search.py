"""Finds the regions of captured code, from the largest reduction down."""

from dataclasses import dataclass, field

from . import costs, operators, schedule
from .axes import Axis, Refined, Space, axes_in
from .code import Code, Operation, Statement, Value, storage_of
from .growth import EARLIER, LATE, Growth
from .lowering import Lowering, Refusal
from .region import Region, region_of

_MOST_GATHERED = 1024
_MOST_COPIED = 2**18  # Copying this many elements takes a GPU no longer than a launch.
# With fewer rows than this, each longer than that, a GPU is busy only if many blocks share a row.
_FEW_ROWS, _LONG_ROW = 64, 2**16


@dataclass
class Plan:
    """The regions, and why other operations are in none."""

    regions: list[Region] = field(default_factory=list)
    reasons: dict[Operation, str] = field(default_factory=dict)
    threshold: float = 0  # Tensors with more elements than this are large beside the largest region's.


def _anchor_of(seed: Operation) -> Value:
    return seed.results[0] if seed.name in operators.ELEMENTWISE else seed.inputs[0]


def _seeds(code: Code, has_inductor: bool) -> list[Operation]:
    """Reductions, and elementwise operations whose result is returned, which Inductor fuses as well."""

    def is_seed(each: Operation) -> bool:
        if each.name not in operators.ELEMENTWISE:
            return each.name in operators.REDUCTIONS or each.name in operators.SOFTMAXES
        readers = operators.readers_of(each.results[0], each.statement.epoch)
        is_returned = all(
            not isinstance(reader, Operation) and reader.node.op == "output" for reader in readers
        )
        return is_returned and each.results[0].is_real and not has_inductor

    def rank(each: Operation) -> tuple[int, bool, bool]:
        return -_anchor_of(each).count, not each.results[0].requires_grad, each.name in operators.ELEMENTWISE

    return sorted(
        (each for each in code.operations if is_seed(each) and _anchor_of(each).count > 1), key=rank
    )


def _choices_of_row(code: Code, seed: Operation) -> list[list[int]]:
    """The axes that the seed's region may take for its rows. None makes it an elementwise loss."""
    if seed.name in operators.ELEMENTWISE:
        return [[]]
    anchor = _anchor_of(seed)
    dims = [dim for dim in operators.reduced_dims(seed) if anchor.shape[dim] != 1]
    length = 1
    for dim in dims:
        length *= code.example(anchor.shape[dim])
    has_rows = 1 < length < anchor.count
    if seed.name not in operators.SUMS:
        return [dims] if has_rows else []
    is_sparse = anchor.count // length < _FEW_ROWS and length > _LONG_ROW
    return [[], dims] if has_rows and not is_sparse else [[]]


def _region(code: Code, growth: Growth, anchor: Value, row_dims: list[int]) -> Region | None:
    """Leaves out operations until the rest can be lowered, or the seed is gone."""
    growth.exclude_stored()
    while True:
        members, sums, left = growth.grown()
        if left.get(growth.seed) == LATE and growth.seed not in growth.excluded and members:
            # It needs a total of the same tensors, so that is computed first, by itself.
            growth.excluded |= dict.fromkeys(sums or members, EARLIER)
            continue
        if growth.seed not in members:
            growth.excluded = left | growth.excluded
            return None
        if growth.exclude_stored(set(members)):
            continue
        space = Space(anchor.shape, row_dims)
        short = growth.short_length(members)
        if row_dims and short is not None and short.is_Integer and short <= _MOST_GATHERED:
            space.short = [Axis(short)]
        try:
            while True:
                try:
                    lowering = Lowering(code, space, set(members), growth.epoch)
                    region = region_of(code, lowering, members, sums, growth.is_large)
                except Refined:
                    continue
                growth.excluded = left | growth.excluded
                return region
        except Refusal as refusal:
            assert refusal.operation in members
            growth.excluded[refusal.operation] = refusal.reason


def overwritten(code: Code, region: Region) -> list[Value]:
    """The operands that later code may write to. The backward pass can read them again, so it needs copies.

    Besides those that this graph writes to, they are the small ones that the caller could change before
    `backward`: what all rows share, such as a running mean, and for a second pass what each row has one of.
    Labels are left out, since PyTorch too needs them unchanged.
    """
    if not any(result.value.requires_grad for result in region.results):
        return []
    last, space = region.members[-1].statement, region.space
    found = [
        each for each in region.reads() if code.written.get(storage_of(each.example), -1) > last.position
    ]
    labels = [operand for operand, _ in region.labels]
    for operand in region.operands:
        value, axes = operand.value, set(axes_in(*operand.index))
        source = operators.source_of(value, last.epoch)
        is_seen = source.maker is None or any(
            isinstance(each, Statement) for each in operators.readers_of(source, last.epoch)
        )
        is_shared = not axes.issuperset(space.others) and value.count <= _MOST_COPIED
        is_per_row = bool(space.row) and axes.isdisjoint(space.row)
        if is_seen and operand not in labels and (is_shared or (is_per_row and not region.is_one_pass)):
            found.append(value)
    return list(dict.fromkeys(found))


def _objection(code: Code, plan: Plan, region: Region, growth: Growth, has_inductor: bool) -> str | None:
    if any(growth.is_large(each) and each.count > _MOST_COPIED for each in overwritten(code, region)):
        return "a large tensor that it reads may be changed in place later"
    if (reason := costs.objection(region, growth, code, has_inductor)) is not None:
        return reason
    if schedule.in_order(code, [*plan.regions, region]) is None:
        return "its results are needed before all its operands exist"
    return None


def plan_for(code: Code, has_inductor: bool) -> Plan:
    plan, taken = Plan(), set[Operation]()
    for seed in _seeds(code, has_inductor):
        anchor = _anchor_of(seed)
        if seed in taken or anchor.count <= plan.threshold:
            continue  # A kernel for the few numbers that a loss ends with is not worth its compilation.
        found: list[tuple[Region, Growth]] = []
        for row_dims in _choices_of_row(code, seed):
            growth = Growth(code, seed, anchor, row_dims, taken)
            region = _region(code, growth, anchor, row_dims)
            if has_inductor and region is not None and costs.repeats_a_product(region):
                growth = Growth(code, seed, anchor, row_dims, taken)
                products = [each for each in region.members if each.name in operators.PRODUCTS]
                growth.excluded = dict.fromkeys(products, "the backward pass would compute it again")
                region = _region(code, growth, anchor, row_dims)
            plan.reasons = growth.excluded | plan.reasons
            if region is None:
                continue
            if (reason := _objection(code, plan, region, growth, has_inductor)) is None:
                found.append((region, growth))
            else:
                plan.reasons |= {
                    each: reason for each in region.members if not plan.regions or each not in plan.reasons
                }
        if found:
            region, growth = max(found, key=lambda pair: _large_saving(code, *pair))
            plan.regions.append(region)
            plan.reasons |= growth.excluded
            plan.threshold = plan.threshold or growth.threshold
            taken.update(region.members)
    return plan


def _large_saving(code: Code, region: Region, growth: Growth) -> int:
    """In units of the seed's tensor, so that a tie goes to the simpler, elementwise region."""
    return round(costs.saving(region, code) / _anchor_of(growth.seed).count)
