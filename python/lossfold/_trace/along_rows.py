"""Builds the graph nodes of reductions and indexing along a row; see `elementwise` for the conventions.

`keepdim` is ignored, since a reduction's result broadcasts along the row either way.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from .._compile import graph
from .._compile.elements import BOOL, INT64, is_integer, is_real
from .._compile.graph import Node, Op, Role, known, node
from . import elementwise, short_rows
from .dialect import Dialect, as_node, cast
from .elementwise import Meaning, call, div, power, sub
from .errors import require

HOW_TO_INDEX = (
    "only a row can be indexed, by an integer or an operand of integers, as in `row[label]`. "
    "For a slice write `where(lossfold.math.index(row) < n, row, 0)`."
)


class Extreme(NamedTuple):
    """The result of `max` or `min` with a `dim`."""

    values: Node
    indices: Node


def is_last_axis(dim: Any) -> bool:
    return dim is None or [known(each) for each in (dim if isinstance(dim, tuple) else (dim,))] == [-1]


def row_of(input: Any, dim: Any, what: str, dtype: Any = None) -> Node:
    """`input`, cast to any `dtype`. Raises, naming the function `what`, unless it is a row along `dim`."""
    row = as_node(input)
    require(
        row.role == Role.ROW,
        f"{what} needs a row, and this is one number. A `lossfold.loss` returns one element's loss, "
        "which the call reduces; for a formula over a row write `@lossfold.row_loss`.",
    )
    require(
        is_last_axis(dim),
        f"{what} runs along the row, not dim={known(dim)}. Write -1 here, and `axis=` in the call.",
    )
    return row if dtype is None else cast(row, str(dtype))


def size(_: Dialect, input: Any, dim: Any = None) -> Node:
    return node(Op.SIZE, row_of(input, dim, "size"), element=INT64, role=Role.NUMBER)


def total(_: Dialect, input: Any, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Node:
    row = row_of(input, dim, "sum", dtype)
    found = node(Op.SUM, row if is_real(row.element) else graph.convert(row, INT64))
    return found if dtype is None else cast(found, row.element)


def mean(d: Dialect, input: Any, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Node:
    row = d.real(row_of(input, dim, "mean", dtype))
    return div(d, node(Op.SUM, row), size(d, row))


def _extreme(op: Op, which: str, input: Any, dim: Any) -> Node:
    row = row_of(input, dim, which)
    if row.element == BOOL:
        return cast(_extreme(op, which, graph.convert(row, "uint8"), dim), BOOL)
    return node(op if is_real(row.element) else Op.FIRST_EXTREME, row, detail=which)


def _shared_extreme(which: str) -> Meaning:
    return lambda _, input, dim=None, keepdim=False: _extreme(Op.SHARED_EXTREME, which, input, dim)


def _index_of_extreme(which: str) -> Meaning:
    def meaning(_: Dialect, input: Any, dim: Any = None, keepdim: bool = False) -> Node:
        row = row_of(input, dim, f"arg{which}")
        row = graph.convert(row, "uint8") if row.element == BOOL else row
        return node(Op.ARG_EXTREME, row, element=INT64, detail=which)

    return meaning


def _max_or_min(which: str, of_two: Meaning) -> Callable[..., Any]:
    def meaning(d: Dialect, input: Any, other: Any = None, keepdim: bool = False, *, dim: Any = None) -> Any:
        if other is None and dim is None:
            return _extreme(Op.SHARED_EXTREME, which, input, None)
        if dim is None and not (as_node(other).role == Role.NUMBER and is_integer(as_node(other).element)):
            return of_two(d, input, other)
        dim = other if dim is None else dim
        return Extreme(_extreme(Op.FIRST_EXTREME, which, input, dim), _index_of_extreme(which)(d, input, dim))

    return meaning


def logsumexp(d: Dialect, input: Any, dim: Any = None, keepdim: bool = False) -> Node:
    return node(Op.LOGSUMEXP, d.real(row_of(input, dim, "logsumexp")))


def log_softmax(d: Dialect, input: Any, dim: Any = None, dtype: Any = None) -> Node:
    return node(Op.LOG_SOFTMAX, d.real(row_of(input, dim, "softmax", dtype)))


def _root(d: Dialect, square: Node) -> Node:
    """The square root, with a gradient of zero at zero, as in PyTorch's `norm` and `std`."""
    zero = graph.constant(0, square.element)
    return node(Op.SELECT, graph.compare(operator.eq, square, zero), zero, call(d, "sqrt", square))


def norm(
    d: Dialect,
    input: Any,
    p: Any = 2,
    dim: Any = None,
    keepdim: bool = False,
    *,
    ord: Any = None,
    dtype: Any = None,
) -> Node:
    require(
        all(order in (None, "fro") or known(order) == 2 for order in (p, ord)),
        "only the Euclidean norm is supported. Write others as sums.",
    )
    return _root(d, node(Op.SUM, power(d, d.real(row_of(input, dim, "norm", dtype)), 2)))


def variance(
    d: Dialect,
    input: Any,
    dim: Any = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: Any = None,
) -> Node:
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    row = d.real(row_of(input, dim, "var"))
    # Subtracting the first element makes a constant row's variance exactly zero, and removes a large offset.
    offsets = node(Op.OFFSET, row, node(Op.DETACH, node(Op.AT, row, graph.constant(0), element=row.element)))
    squares = node(Op.SUM, power(d, sub(d, offsets, mean(d, offsets)), 2))
    freedom = sub(d, size(d, row), int(unbiased) if correction is None else correction)
    return div(d, squares, elementwise.maximum(d, freedom, 0))


def _numpy_variance(
    d: Dialect,
    input: Any,
    dim: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    correction: Any = None,
    keepdim: bool = False,
) -> Node:
    return variance(
        d, row_of(input, dim, "var", dtype), correction=ddof if correction is None else correction
    )


def _root_of(meaning: Meaning) -> Meaning:
    return lambda d, *given, **keywords: _root(d, meaning(d, *given, **keywords))


def _as_in_numpy(meaning: Meaning) -> Meaning:
    return lambda d, input, dim=None, dtype=None, *, keepdim=False: meaning(d, input, dim, dtype=dtype)


def _at(row: Node, index: Any) -> Node:
    require(row.role == Role.ROW and isinstance(index, Node | int), HOW_TO_INDEX)
    position = as_node(index)
    require(position.role != Role.ROW and position.element != BOOL, HOW_TO_INDEX)
    require(
        is_integer(position.element),
        f"this indexes a row, so it must hold integers, not {position.element}. Convert it with `.long()`.",
    )
    return node(Op.AT, row, graph.convert(position, INT64), element=row.element)


def _gathered(row: Node, index: Node, wraps: bool) -> Node:
    require(row.role == Role.ROW, HOW_TO_INDEX)
    return node(Op.GATHER, row, short_rows.as_indices(index), element=row.element, detail=wraps)


def gather(_: Dialect, input: Node, dim: Any, index: Any) -> Node:
    require(known(dim) == -1, f"gather runs along the row, not dim={known(dim)}. Write `row[label]`.")
    return _gathered(input, index, wraps=False) if _is_row(index) else _at(input, index)


def _is_row(index: Any) -> bool:
    return isinstance(index, Node) and index.role == Role.ROW


def _taken(d: Dialect, row: Node, index: Any) -> Node:
    """`row[index]`, where a negative index counts from the end."""
    if _is_row(index):
        return _gathered(row, index, wraps=True)
    position = _at(row, index).arguments[1]
    if position.op == Op.CONSTANT:
        return _at(row, node(Op.ADD, position, size(d, row)) if position.detail < 0 else position)
    # Adds the row's length to a negative index, without a branch.
    if_negative = node(Op.AND, node(Op.SHIFT_RIGHT, position, graph.constant(63)), size(d, row))
    return _at(row, node(Op.ADD, position, if_negative))


def take_along_dim(d: Dialect, input: Any, indices: Any, dim: Any = None) -> Node:
    return _taken(d, row_of(input, dim, "taking along an axis"), indices)


def getitem(d: Dialect, input: Node, index: Any) -> Node:
    parts = [part for part in (index if isinstance(index, tuple) else (index,)) if part is not Ellipsis]
    if input.role != Role.ROW and all(part is None for part in parts):
        return input  # `x[..., None]` changes nothing: a number already broadcasts along a row.
    require(len(parts) == 1, HOW_TO_INDEX)
    picked = input.arguments[0] if input.op == Op.DETACH else input
    if (
        picked.op == Op.AT
        and isinstance(index, tuple)
        and index[0] is Ellipsis
        and known(parts[0]) in (0, -1)
    ):
        return input  # `[..., 0]` drops the axis of extent 1 that `gather` leaves.
    return _taken(d, input, parts[0])


MEANINGS: dict[str, Meaning] = {
    "size": size,
    "index": lambda _, input: node(Op.INDEX, row_of(input, None, "index"), element=INT64),
    "getitem __getitem__": getitem,
    "gather": gather,
    "take_along_dim take_along_axis": take_along_dim,
    "sum": total,
    "numpy.sum": _as_in_numpy(total),
    "mean": mean,
    "numpy.mean": _as_in_numpy(mean),
    "amax numpy.max": _shared_extreme("max"),
    "amin numpy.min": _shared_extreme("min"),
    "max": _max_or_min("max", elementwise.maximum),
    "min": _max_or_min("min", elementwise.minimum),
    "argmax": _index_of_extreme("max"),
    "argmin": _index_of_extreme("min"),
    "logsumexp": logsumexp,
    "log_softmax": log_softmax,
    "softmax": lambda d, *given, **keywords: call(d, "exp", log_softmax(d, *given, **keywords)),
    "norm vector_norm": norm,
    "var": variance,
    "numpy.var": _numpy_variance,
    "std": _root_of(variance),
    "numpy.std": _root_of(_numpy_variance),
}
