"""Puts regions and the code around them in an order in which they can run."""

from collections.abc import Sequence
from typing import TypeAlias

from .code import Code, Operation, Statement, Value
from .region import Region

Unit: TypeAlias = Statement | Operation | Region


def reads_of(unit: Unit) -> list[Value]:
    return unit.reads() if isinstance(unit, Region) else unit.inputs


def results_of(unit: Unit) -> list[Value]:
    return [result.value for result in unit.results] if isinstance(unit, Region) else unit.results


def _is_intact(statement: Statement, needed: set[Value], fused: set[Operation]) -> bool:
    """Whether it can run as the user wrote it, which is faster than operation by operation."""
    operations = statement.operations
    made = {result for operation in operations for result in operation.results}
    read = {value for operation in operations for value in operation.inputs}
    return (
        not statement.is_in_place
        and fused.isdisjoint(operations)
        and bool(made & needed)
        and made & needed <= set(statement.results) <= made
        and set(statement.inputs) <= read
    )


def _rank(unit: Unit) -> int:
    """The inputs come first, since a region may need a number that the user's code reads later."""
    return (0 if unit.node.op == "placeholder" else 1) if isinstance(unit, Statement) and unit.is_input else 2


def _needed(code: Code, regions: Sequence[Region]) -> list[Unit]:
    """What has to run, in the user's order. A region stands where its first operation did."""
    firsts = {region.members[0]: region for region in regions}
    fused = {operation for region in regions for operation in region.members}
    needed = {value for region in regions for value in region.reads()}
    units: list[Unit] = []
    for statement in reversed(code.statements):
        if statement.is_pinned or _is_intact(statement, needed, fused):
            units.append(statement)
            needed.update(statement.inputs)
            continue
        for operation in reversed(statement.operations):
            if operation in firsts:
                units.append(firsts[operation])
            elif operation not in fused and not needed.isdisjoint(operation.results):
                units.append(operation)
                needed.update(operation.inputs)
    units.reverse()
    return sorted(units, key=_rank)


def in_order(code: Code, regions: Sequence[Region]) -> list[Unit] | None:
    """Each unit runs as soon as it can. None if a pinned statement could not run in its turn."""
    made: set[Value] = set()
    ordered: list[Unit] = []
    waiting: list[Unit] = []
    for unit in _needed(code, regions):
        if isinstance(unit, Statement) and unit.is_pinned:
            if not made.issuperset(unit.inputs) or (unit.ends_epoch and waiting):
                return None
            waiting.insert(0, unit)
        else:
            waiting.append(unit)
        while ready := next((each for each in waiting if made.issuperset(reads_of(each))), None):
            waiting.remove(ready)
            ordered.append(ready)
            made.update(results_of(ready))
    return ordered
