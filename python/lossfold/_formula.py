"""The symbolic values that a user's function is run on, and the C++ functor that they become.

No text of the user's gets into that source: its names are numbered, and its numbers are hexadecimal.
"""

import linecache
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum

from ._call import LABEL, PARAMETER, ROW, Functor

MAX_OPERATIONS = 500
MAX_ROW_OPERATIONS = 200  # A row is computed anew wherever it is used, so each use counts.
MAX_REDUCTIONS = 16

_LIBRARIES = ("lossfold", "torch", "numpy")


class TraceError(TypeError):
    """A function does what cannot become a fused loss. The message says where, and what to write."""

    def __init__(self, problem: str) -> None:
        frame = sys._getframe(1)
        while (
            frame.f_back is not None and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES
        ):
            frame = frame.f_back
        file, line = frame.f_code.co_filename, frame.f_lineno
        super().__init__(
            f'{problem}\n  File "{file}", line {line}\n    {linecache.getline(file, line).strip()}'
        )


class Domain(Enum):
    REAL = "real"
    CONDITION = "condition"
    INTEGER = "integer"
    TOTAL = "total"  # A split logsumexp.


@dataclass(eq=False)
class Node:
    text: str  # C++, with {} for each argument.
    arguments: Sequence["Node"] = ()
    domain: Domain = Domain.REAL
    is_row: bool = False
    operand: int | None = None
    reduces: bool = False
    integer: "Node | None" = None  # The same number, where it is an integer exactly.
    depth: int = field(init=False)
    copies: int = field(init=False)

    def __post_init__(self) -> None:
        self.depth = 1 + max((argument.depth for argument in self.arguments), default=0)
        self.copies = 1 + sum(argument.copies for argument in self.arguments) if self.is_row else 0
        if self.depth > MAX_OPERATIONS:
            raise _too_large(f"{MAX_OPERATIONS} operations")
        if self.copies > MAX_ROW_OPERATIONS:
            raise _too_large(f"{MAX_ROW_OPERATIONS} operations in one row, counting each use of another")


def _too_large(limit: str) -> TraceError:
    return TraceError(f"the formula is too large: a loss may have {limit}. Compute part of it beforehand.")


def constant(number: float) -> Node:
    if not math.isfinite(number):
        name = "nan" if math.isnan(number) else "infinity"
        return Node(f"{'-' if number < 0 else ''}detail::scalar::{name}<R>()")
    whole = (
        Node(f"index_t({int(number)})", domain=Domain.INTEGER)
        if number == int(number) and abs(number) < 2**62
        else None
    )
    return Node(f"R({float(number).hex()})", integer=whole)


def operand(position: int, kind: str, of_rows: bool) -> Node:
    name = f"a{position}"
    if not of_rows or kind == ROW:
        return Node(name, is_row=of_rows)
    return Node(f"python::as_real<R>({name})", operand=None if kind == PARAMETER else position)


# These mean the same on integers.
_EXACT = ("{} + {}", "{} - {}", "{} * {}", "-{}", "lossfold::stop_gradient({})")
SELECT = "lossfold::select({}, {}, {})"


def as_integer(node: Node) -> Node | None:
    """The node in integer arithmetic, if it has such a form. The operands in it must then be integers."""
    if node.integer is not None:
        return node.integer
    if node.operand is not None:
        node.integer = Node(f"index_t(a{node.operand})", domain=Domain.INTEGER, operand=node.operand)
    elif not node.is_row and (node.text in _EXACT or node.text == SELECT):
        given = [part if part.domain == Domain.CONDITION else as_integer(part) for part in node.arguments]
        parts = [part for part in given if part is not None]
        if len(parts) == len(given):
            node.integer = Node("{} ? {} : {}" if node.text == SELECT else node.text, parts, Domain.INTEGER)
    return node.integer


def _in_order(result: Node) -> list[Node]:
    """The nodes that `result` needs, each after its arguments."""
    found = [result]
    seen = {result}
    for node in found:
        fresh = [argument for argument in dict.fromkeys(node.arguments) if argument not in seen]
        seen.update(fresh)
        found += fresh
    return sorted(found, key=lambda node: node.depth)


def functor_of(result: Node, name: str, kinds: str) -> Functor:
    variables: dict[str, str] = {}  # By their text, so that what is written twice is computed once.
    names: dict[Node, str] = {}
    reductions = 0
    for node in _in_order(result):
        text = node.text.format(*(names[argument] for argument in node.arguments))
        reductions += node.reduces and text not in variables
        names[node] = variables.setdefault(text, f"v{len(variables)}")
        if node.domain == Domain.INTEGER and node.operand is not None:
            kinds = kinds[: node.operand] + LABEL + kinds[node.operand + 1 :]
    if len(variables) > MAX_OPERATIONS:
        raise _too_large(f"{MAX_OPERATIONS} operations")
    if reductions > MAX_REDUCTIONS:
        raise _too_large(f"{MAX_REDUCTIONS} reductions and indexings of rows")

    positions = range(len(kinds))
    if ROW in kinds:
        members = f"  static constexpr int reductions = {max(reductions, 1)};\n"
        templates = ", ".join(f"class A{i}" for i in positions)
        parameters = ", ".join(f"A{i} a{i}" for i in positions)
        real, returned = f"typename A{kinds.index(ROW)}::context_type::compute_type", "auto"
    else:
        members, templates = "", "class T"
        parameters = ", ".join(f"T a{i}" for i in positions)
        real, returned = "detail::value_t<T>", "T"
    body = "".join(f"    auto {variable} = {text};\n" for text, variable in variables.items())
    source = f"""\
namespace lossfold {{
struct traced_loss {{
{members}  template <{templates}>
  LOSSFOLD_HD {returned} operator()({parameters}) const {{
    using R = {real};
{body}    return {names[result]};
  }}
}};
}}"""
    return Functor(name, "traced_loss", kinds, source)
