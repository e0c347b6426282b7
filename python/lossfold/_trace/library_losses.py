"""Builds the graph node for a library loss that a traced function calls."""

import operator
from typing import Any, NamedTuple

from .._compile import graph
from .._compile.call import CLASS_WEIGHTS, INDICES, LABEL, MEAN, NONE, SUM, Call, Functor
from .._compile.describe import describe, with_option_operands
from .._compile.elements import FLOAT64, INT64, is_integer, is_real
from .._compile.graph import Node, Op, Role, node
from .._losses import elementwise as _elementwise
from .._losses import rows as _rows
from . import along_rows, elementwise, short_rows, tape
from .dialect import Dialect, as_node
from .errors import require


class Reduced(NamedTuple):
    """One element's term of a loss that, on real arrays, would be a mean over all elements.

    The outer call's mean makes the two equal, provided that the formula uses the value only linearly.
    """

    value: Node


class _StandIn:
    """Wraps a node with the `shape` and `dtype` that a library loss reads when it describes a call."""

    def __init__(self, value: Node) -> None:
        self.value = value
        self.shape = (2,) if value.role == Role.ROW else ()
        self.dtype = value.element


def _described(name: str, given: list[Any], keywords: dict[str, Any]) -> Call:
    def shown(argument: Any, keyword: str = "") -> Any:
        if not isinstance(argument, Node):
            return argument
        return graph.known(argument) if keyword in ("axis", "dim") else _StandIn(argument)

    operands, named = (
        [shown(each) for each in given],
        {key: shown(each, key) for key, each in keywords.items()},
    )
    if name == tape.TRACED:
        how = named.pop("reduction", "mean"), named.pop("axis", -1)
        return describe(Functor(name, "", ()), tuple(operands), (), *how, **named)
    loss = getattr(_elementwise, name, None) or getattr(_rows, name, None)
    require(
        loss is not None, "a CustomLoss cannot be called in a traced function. Write its formula in Python."
    )
    if isinstance(named.get("ignore_index"), _StandIn):
        named["ignore_index"] = -1  # `_of_rows` compares the labels with the number itself.
    return with_option_operands(loss._describe(*operands, **named))  # type: ignore[union-attr]


def _of_rows(d: Dialect, call: Call, arrays: list[Node], ignored: Any) -> Node:
    functor = call.recipe.functor
    rows = [array for i, array in enumerate(arrays) if functor.is_row(i) and functor.kinds[i] != INDICES]
    element = d.reals(*rows)[0].element
    arguments = []
    for position, (array, kind) in enumerate(zip(arrays, functor.kinds, strict=True)):
        require(
            (array.role == Role.ROW) == functor.is_row(position)
            and (kind != LABEL or is_integer(array.element)),
            f"{functor.name} takes rows, with one integer for a label and one number for an option. "
            "Use `@lossfold.row_loss`, and name labels in its `per_row`.",
        )
        if kind == INDICES:
            arguments.append(short_rows.as_indices(array))
        else:
            arguments.append(graph.convert(array, INT64 if kind == LABEL else element))
    value = node(Op.ROW_LOSS, *arguments, element=element, detail=functor.description)
    if call.recipe.ignore_index is None:
        return value
    require(
        call.recipe.reduction != MEAN or CLASS_WEIGHTS not in functor.kinds,
        f"with class weights, {functor.name} divides its mean by other rows' weights. Pass reduction='none'.",
    )
    is_ignored = graph.compare(operator.eq, arguments[-1], graph.convert(as_node(ignored), INT64))
    # As for one row in PyTorch, the mean of nothing is NaN.
    return elementwise.where(d, is_ignored, float("nan") if call.recipe.reduction == MEAN else 0, value)


def call_loss(d: Dialect, name: str, given: list[Any], keywords: dict[str, Any]) -> Node | Reduced:
    call = _described(name, given, keywords)
    recipe = call.recipe
    require(
        not (recipe.weighted or recipe.masked or recipe.ignore_nan or call.group or call.class_group),
        "inside a traced function a loss takes no weight, mask, ignore_nan or group. Pass them to the outer "
        "call, or multiply by a weight and use `where`.",
    )
    arrays = [array.value if isinstance(array, _StandIn) else as_node(array) for array in call.arrays]
    if name == tape.TRACED:
        (value,) = arrays
    elif recipe.functor.of_rows():
        value = _of_rows(d, call, arrays, keywords.get("ignore_index", recipe.ignore_index))
    else:
        has_long_integers = not any(is_real(array.element) for array in arrays if array.role > Role.NUMBER)
        reals = [graph.convert(array, FLOAT64) for array in arrays] if has_long_integers else d.reals(*arrays)
        value = node(Op.LOSS, *reals, detail=recipe.functor.description)
    require(
        (recipe.axis == -1 or (recipe.axis == 0 and "axis" not in keywords))
        and recipe.dims in ((), (-1,) if value.role == Role.ROW else ()),
        "inside a traced function a loss runs along the row. Write -1 here, and `axis=` in the outer call.",
    )
    if recipe.reduction == NONE:
        return value
    if value.role == Role.ROW:
        value = (along_rows.total if recipe.reduction == SUM else along_rows.mean)(d, value)
        return value if recipe.dims else Reduced(value)
    require(recipe.reduction == MEAN, "the outer call does the summing. Pass reduction='none' here.")
    return Reduced(value)
