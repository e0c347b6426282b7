"""Undoes a Python loop over a tensor's first axis, as in `stack([row.logsumexp(-1) for row in logits])`.

Authors write such loops to save memory. The same operations on the whole tensor can be one fused loss.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from . import operators
from .code import SYMBOLIC, Maker, Operation, Value, expression_of

_ELEMENTWISE = operators.ELEMENTWISE | {"alias", "detach"}
_ALONG_AXES = operators.REDUCTIONS | operators.SOFTMAXES | operators.CUTS | {"squeeze", "unsqueeze"}


class _Unlike(Exception):
    """The turns of the loop differ, or do not cover the tensor."""


def _options(operation: Operation) -> Any:
    return tree_map_only(SYMBOLIC, expression_of, tree_map_only(Value, lambda _: None, operation.given))


class _Loop:
    """Each turn takes one position of the first axis if `is_stacked`, and otherwise a slice of it."""

    def __init__(self, maker: Maker, is_stacked: bool) -> None:
        self._maker, self._is_stacked = maker, is_stacked
        self._wholes: dict[tuple[Value, ...], Tensor] = {}
        self.reduces = False

    def whole(self, parts: tuple[Value, ...]) -> Tensor:
        if parts not in self._wholes:
            turns = [turn for part in parts if (turn := self._maker.hidden_maker_of(part))]
            if len(turns) < len(parts) or len({(turn.target, turn.is_in_place) for turn in turns}) > 1:
                raise _Unlike
            found = self._maker.tensor_of(turns[0].inputs[0]) if self._covers(turns) else self._once(turns)
            (position,) = {turn.results.index(part) for turn, part in zip(turns, parts, strict=True)}
            self._wholes[parts] = found if isinstance(found, Tensor) else found[position]
        return self._wholes[parts]

    def _covers(self, turns: Sequence[Operation]) -> bool:
        """Whether they cut one tensor into its parts, in order."""
        if turns[0].name != ("select" if self._is_stacked else "slice"):
            return False
        source, end = turns[0].inputs[0], 0
        for turn in turns:
            start = turn.named["index"] if self._is_stacked else turn.named["start"] or 0
            is_next = expression_of(start) == end and turn.named.get("step", 1) == 1
            if turn.inputs[0] is not source or turn.named["dim"] != 0 or not is_next:
                return False
            end += 1 if self._is_stacked else turn.results[0].shape[0]
        return bool(end == source.shape[0])

    def _axes(self, turn: Operation) -> Any:
        """Its `dim`, counted from the end, where the whole has the same axes."""
        rank, given = len(turn.inputs[0].shape) + (turn.name == "unsqueeze"), turn.named.get("dim")
        dims = [given] if isinstance(given, int) else given
        if not dims or not rank or (not self._is_stacked and any(dim % rank == 0 for dim in dims)):
            raise _Unlike
        found = [dim % rank - rank for dim in dims]
        return found[0] if isinstance(given, int) else found

    def _operand(self, turns: Sequence[Operation], name: str) -> Tensor:
        parts = tuple(turn.given[name] for turn in turns)
        if turns[0].name in _ELEMENTWISE:
            rank, own = len(turns[0].results[0].shape), len(parts[0].shape)
            if len(set(parts)) == 1 and own < rank + self._is_stacked:
                return self._maker.tensor_of(parts[0])
            if own != rank or rank == 0:
                raise _Unlike
        pairs = zip(parts, turns, strict=True)
        if not self._is_stacked and any(part.shape[:1] != turn.results[0].shape[:1] for part, turn in pairs):
            raise _Unlike
        return self.whole(parts)

    def _once(self, turns: Sequence[Operation]) -> Any:
        first = turns[0]
        if first.name not in _ELEMENTWISE | _ALONG_AXES or first.is_in_place or len(set(turns)) == 1:
            raise _Unlike
        shapes = {
            tuple(each.shape[not self._is_stacked :] for each in (*turn.inputs, *turn.results))
            for turn in turns
        }
        if len(shapes) > 1 or any(_options(turn) != _options(first) for turn in turns):
            raise _Unlike
        self.reduces |= first.name in operators.REDUCTIONS
        given = {
            name: self._operand(turns, name) if isinstance(each, Value) else each
            for name, each in first.given.items()
        }
        if first.name in _ALONG_AXES:
            given["dim"] = self._axes(first)
        return first.target(**given)


def joined(maker: Maker, parts: Sequence[Tensor], dim: int = 0, *, is_stacked: bool) -> Tensor | None:
    """The formula of `stack` or `cat`, if the parts come from such a loop."""
    if dim != 0:
        return None
    if len(parts) == 1:
        return (parts[0].unsqueeze(0) if is_stacked else parts[0]).clone(
            memory_format=torch.contiguous_format
        )
    loop = _Loop(maker, is_stacked)
    try:
        found = loop.whole(tuple(each for each in map(maker.value_of, parts) if each))
    except (_Unlike, ValueError):
        return None
    return found if loop.reduces else None
