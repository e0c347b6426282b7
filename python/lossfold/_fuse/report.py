"""Tells what was fused and what was not, by the user's own lines."""

import linecache
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import torch

from . import operators, schedule
from .code import Code, Operation, Statement, product
from .growth import COUNT
from .region import Region
from .search import Plan

_FRAME = re.compile(r'File "(.*)", line (\d+)')
_LIBRARIES = f"{Path(torch.__file__).parent}/", f"{Path(__file__).parent}/"


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        return f"{Path(self.file).name}:{self.number}: {linecache.getline(self.file, self.number).strip()}"


class Fused(NamedTuple):
    summary: str
    lines: list[Line]
    has_product: bool
    is_one_pass: bool


class Left(NamedTuple):
    """A call on large tensors that stays PyTorch's."""

    name: str
    reason: str
    line: Line | None


@dataclass
class Explanation:
    """What `lossfold.explain` prints."""

    fused: list[Fused] = field(default_factory=list)
    left: list[Left] = field(default_factory=list)
    graphs: int = 0

    @property
    def is_whole(self) -> bool:
        """Whether something was fused, and PyTorch does nothing large but matrix products and counts."""
        others = [each for each in self.left if each.name not in operators.PRODUCTS and each.reason != COUNT]
        return bool(self.fused) and not others

    def __str__(self) -> str:
        lines = [] if self.fused else ["Nothing was fused."]
        for each in self.fused:
            lines += [f"Fused {each.summary}:", *(f"  {line}" for line in each.lines)]
        for name, reason, line in self.left:
            lines += [
                f"Left {name} to PyTorch, since {reason}{':' if line else '.'}",
                *([f"  {line}"] if line else []),
            ]
        if self.graphs > 1:
            lines.append(
                f"Dynamo cut the code into {self.graphs} graphs, and no loss spans two. "
                "TORCH_LOGS=graph_breaks says why."
            )
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<{len(self.fused)} fused, {len(self.left)} left to PyTorch>"

    def add(self, code: Code, plan: Plan) -> None:
        self.fused += [_fused(code, region) for region in plan.regions]
        units = [each for each in schedule.in_order(code, plan.regions) or () if not isinstance(each, Region)]
        counts = [value.count for unit in units if _computes(unit) for value in unit.results]
        looped = [code.example(product(axis.extent for axis in each.space.axes)) for each in plan.regions]
        threshold = max(looped or counts, default=0) / 2
        left = [
            _left(each, plan)
            for unit in units
            for each in (unit.operations if isinstance(unit, Statement) and not unit.is_pinned else [unit])
            if _computes(each) and any(value.count > threshold for value in (*each.results, *each.inputs))
        ]
        by_line = {(each.line, each.reason): each for each in left}
        self.left += by_line.values()


def _computes(unit: Operation | Statement) -> bool:
    if isinstance(unit, Operation):
        return not operators.is_view(unit)
    return unit.node.op not in ("placeholder", "get_attr", "output")


def _line_of(statement: Statement) -> Line | None:
    frames = _FRAME.findall(statement.node.meta.get("stack_trace") or "")
    own = [Line(file, int(number)) for file, number in frames if not file.startswith(_LIBRARIES)]
    return own[-1] if own else None


def _left(unit: Operation | Statement, plan: Plan) -> Left:
    if isinstance(unit, Operation):
        usual = (
            "it is not part of a reduction that lossfold can run"
            if unit.name not in operators.PRODUCTS
            else "no fused loss takes it as its head"
        )
        return Left(unit.name, plan.reasons.get(unit, usual), _line_of(unit.statement))
    name = getattr(unit.node.target, "__name__", str(unit.node.target))
    reason = (
        "it may change a tensor that other code sees" if unit.ends_epoch else "lossfold has no kernel for it"
    )
    return Left(name, reason, _line_of(unit))


def _fused(code: Code, region: Region) -> Fused:
    space = region.space
    shape = " x ".join(str(code.example(axis.extent)) for axis in space.others)
    length = " x ".join(str(code.example(axis.extent)) for axis in space.row)
    has_product = any(operand.is_product for operand in region.operands)
    has_gradients = any(result.value.requires_grad for result in region.results)
    facts = [
        f"{shape} rows of {length}" if space.row else f"{shape} elements",
        *(["with the matrix product, which is never stored"] if has_product else []),
        *([f"{len(region.results)} results"] if len(region.results) > 1 else []),
        *(["skipping masked rows"] if region.mask else []),
        *([f"gradients in {'the same' if region.is_one_pass else 'a second'} pass"] if has_gradients else []),
    ]
    lines = {line: None for each in region.members if (line := _line_of(each.statement))}
    return Fused(", ".join(facts), list(lines), has_product, region.is_one_pass)
