"""Writes the graph that runs: the user's own calls, with a `FusedCall` in place of each region."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import sympy
import torch
from torch import fx
from torch.utils._pytree import tree_flatten_with_path, tree_leaves, tree_map
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from .._compile.graph import Role
from . import operators, schedule, search
from .axes import axes_in
from .calls import FusedCall, WithSecondDerivatives
from .capture import SET_GRAD_MODE
from .code import SYMBOLIC, Code, Operation, Statement, Value, with_order_of
from .lowering import Factor, Operand
from .region import Region, Result


def _like(tensor: Any, value: Value, size: Any) -> Any:
    """The tensor with the value's type, shape and order in memory."""
    tensor = tensor.to(value.example.dtype)
    if not value.shape:
        return tensor
    return with_order_of(tensor.reshape([size(extent) for extent in value.shape]), value.example)


def _behind(region: Region) -> tuple[list[Operation], dict[Value, bool]]:
    """The operations that lead to its results, and whether each tensor that they read gets a gradient."""
    reads, found = set(region.reads()), set[Operation]()
    seen: dict[Value, bool] = {}
    pending = [(result.value, True) for result in region.results if result.value.requires_grad]
    while pending:
        value, is_differentiated = pending.pop()
        is_differentiated &= value.requires_grad
        if value not in seen or is_differentiated > seen[value]:
            seen[value] = is_differentiated
            if value not in reads and value.maker is not None:
                found.add(value.maker)
                pending += [(each, is_differentiated) for each in value.maker.inputs]
    return sorted(found, key=lambda each: each.order), {each: seen[each] for each in seen if each in reads}


class _Writer:
    """Writes one graph. No operation in it may change one of the `shared` values in place."""

    def __init__(self, code: Code, shared: Collection[Value], has_gradients: bool) -> None:
        self.graph = fx.Graph()
        self._code = code
        self._tracer = fx.proxy.GraphAppendingTracer(self.graph)
        self._nodes: dict[Value | fx.Node, fx.Node] = {}
        self._copies: dict[Value, Any] = {}  # Of the current region's operands.
        self._symbols: dict[Any, Any] = {}
        self._sizes: dict[Any, tuple[fx.Node, int]] = {}  # A tensor and an axis that have the symbol.
        self._shared, self._has_gradients = shared, has_gradients

    def _proxy(self, value: Value) -> Any:
        return fx.Proxy(self._nodes[value], self._tracer)

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._tracer.create_proxy("call_function", function, arguments, {})

    def _number(self, expression: Any) -> Any:
        expression = sympy.sympify(expression)
        if not expression.free_symbols:
            return int(expression) if expression.is_Integer else float(expression)
        for symbol in expression.free_symbols - set(self._symbols):
            tensor, dim = self._sizes[symbol]
            self._symbols[symbol] = fx.Proxy(tensor, self._tracer).size(dim)
        return sympy_interp(PythonReferenceAnalysis, self._symbols, expression)

    def _argument(self, given: Any) -> Any:
        if isinstance(given, Value | fx.Node):
            return self._nodes[given]
        if isinstance(given, slice):
            return slice(*map(self._argument, (given.start, given.stop, given.step)))
        if isinstance(given, torch.Size):
            return tuple(map(self._argument, given))
        if isinstance(given, SYMBOLIC):
            number = self._number(given.node.expr)
            return number.node if isinstance(number, fx.Proxy) else given.node.pytype(number)
        return given

    def _set_grad_mode(self, has_gradients: bool) -> None:
        if has_gradients != self._has_gradients:
            self.graph.call_function(SET_GRAD_MODE, (has_gradients,))
            self._has_gradients = has_gradients

    def _bind(self, node: fx.Node, result: Any) -> None:
        """Names the tensors and the symbols in a node's result."""
        for path, leaf in tree_flatten_with_path(result)[0]:
            is_symbol = isinstance(leaf, SYMBOLIC) and isinstance(leaf.node.expr, sympy.Symbol)
            if not (isinstance(leaf, Value) or is_symbol):
                continue
            part: Any = fx.Proxy(node, self._tracer)
            for key in path:
                part = (
                    getattr(part, key.name)
                    if hasattr(key, "name")
                    else part[getattr(key, "idx", getattr(key, "key", None))]
                )
            if is_symbol:
                self._symbols.setdefault(leaf.node.expr, part)
                continue
            self._nodes[leaf] = part.node
            part.node.meta["count"] = leaf.count
            for dim, extent in enumerate(leaf.shape):
                self._sizes.setdefault(extent, (part.node, dim))

    def statement(self, statement: Statement) -> None:
        own = statement.node
        args, kwargs = tree_map(self._argument, statement.arguments)
        if own.op != "placeholder":
            self._set_grad_mode(statement.has_gradients)
        node = self._nodes[own] = self.graph.create_node(
            own.op, own.target, tuple(args), dict(kwargs), own.name
        )
        self._bind(node, statement.result)

    def operation(self, operation: Operation) -> None:
        args, kwargs = tree_map(self._argument, (operation.arguments, operation.keywords))
        target = operation.target
        if operation.is_in_place:
            before = operation.inputs[0]
            # The old value may now be read later than it was, by code that waited for a region.
            if len(before.users) > 1 or before in self._shared or operators.is_view(before.maker):
                self._set_grad_mode(before.requires_grad or self._has_gradients)
                args = (self._proxy(before).clone().node, *args[1:])
        elif operation.name in ("view", "unsafe_view", "reshape_alias"):
            target, args = torch.ops.aten.reshape.default, args[:2]  # Its input's strides may have changed.
        self._set_grad_mode(operation.has_gradients)
        node = self.graph.call_function(target, tuple(args), dict(kwargs))
        self._bind(node, operation.results if len(target._schema.returns) > 1 else operation.results[0])

    def _read(self, value: Value, is_differentiated: bool) -> Any:
        tensor = self._copies.get(value, self._proxy(value))
        return tensor.detach() if value.requires_grad and not is_differentiated else tensor

    def _operand(self, region: Region, operand: Operand) -> list[Any]:
        def tensor_of(value: Value) -> Any:
            return self._read(value, operand.is_differentiated)

        views, widening = region.views(operand, tensor_of, self._number), region.widening
        if widening and widening.axis in axes_in(*operand.index) and not widening.applies_to(operand.index):
            return [self._padded(region, views[0], is_row=operand.node.role == Role.ROW)]
        return views

    def _padded(self, region: Region, tensor: Any, is_row: bool = False) -> Any:
        assert region.widening is not None
        others = region.space.others
        later = len(others) - 1 - others.index(region.widening.axis) + is_row
        margins = [0, 0] * later + [self._number(each) for each in region.widening.margins]
        return self._call(torch.constant_pad_nd, tensor, margins)

    def _mask(self, region: Region, views: Callable[[Operand], list[Any]]) -> Any:
        mask, widening = None if region.mask is None else views(region.mask)[0], region.widening
        if widening is None:
            return mask
        if (
            region.mask
            and widening.axis in axes_in(*region.mask.index)
            and not widening.applies_to(region.mask.index)
        ):
            return mask  # It was padded with zeros.
        shape = [self._number(axis.extent) if axis is widening.axis else 1 for axis in region.space.others]
        inside = self._padded(
            region,
            self._proxy(region.operands[-1].value).new_ones(
                shape, dtype=torch.bool, device=region.results[0].value.example.device
            ),
        )
        return inside if mask is None else inside.logical_and(mask)

    def _result(self, region: Region, found: Any, result: Result) -> Any:
        axes, widening = region.space.others if result.kept is None else result.kept, region.widening
        if widening and widening.axis in axes:
            found = found.narrow(
                axes.index(widening.axis), *map(self._number, (widening.window.start, widening.axis.extent))
            )
        return _like(found, result.value, self._number)

    def _divisor(self, factor: Factor) -> Any:
        divisor = self._read(factor.value, is_differentiated=False)
        divisor = divisor if factor.divides else divisor.reciprocal()
        return divisor.reshape(()) if factor.value.shape and factor.value.count == 1 else divisor

    def _input(self, given: Any) -> Any:
        return given if isinstance(given, int | float) else self._number(given)

    def region(self, region: Region) -> None:
        self._set_grad_mode(
            any(result.value.requires_grad for result in region.results) or self._has_gradients
        )
        self._copies = {each: self._proxy(each).clone() for each in search.overwritten(self._code, region)}
        views = functools.cache(lambda operand: self._operand(region, operand))
        read = {operand: views(operand) for operand in region.operands}
        inputs = [
            read.get(each) if isinstance(each, Operand) else self._input(each) for each in region.inputs
        ]
        labels = [(views(operand)[0], self._number(length)) for operand, length in region.labels]
        divisors = [
            (i, self._divisor(each)) for i, result in enumerate(region.results) for each in result.factors
        ]
        found = self._call(FusedCall(region), inputs, self._mask(region, views), labels, divisors)
        for position, result in enumerate(region.results):
            self._nodes[result.value] = self._result(region, found[position], result).node

    def second_derivatives(self, region: Region) -> None:
        """Follows `region`."""
        if not (values := [result.value for result in region.results if result.value.requires_grad]):
            return
        operations, reads = _behind(region)
        arguments = tree_leaves([each.given for each in operations])
        symbols = {
            symbol
            for each in arguments
            if isinstance(each, SYMBOLIC)
            for symbol in each.node.expr.free_symbols
        }
        inner = _Writer(self._code, reads, has_gradients=True)
        for position, symbol in enumerate(symbols):
            inner._symbols[symbol] = fx.Proxy(inner.graph.placeholder(f"number{position}"), inner._tracer)
        for position, value in enumerate(reads):
            inner._nodes[value] = inner.graph.placeholder(f"tensor{position}")
        for operation in operations:
            inner.operation(operation)
        inner.graph.output([inner._nodes[value] for value in values])
        found = self._call(
            WithSecondDerivatives(fx.GraphModule({}, inner.graph).forward),
            [self._proxy(value) for value in values],
            [self._number(symbol) for symbol in symbols],
            [self._read(*each) for each in reads.items()],
        )
        self._nodes.update({value: found[position].node for position, value in enumerate(values)})


def rewritten(
    module: fx.GraphModule, code: Code, regions: Sequence[Region], has_second_derivatives: bool
) -> fx.GraphModule:
    results = {result.value for region in regions for result in region.results}
    writer = _Writer(code, results, code.statements[0].has_gradients)
    for unit in schedule.in_order(code, regions) or ():
        if isinstance(unit, Region):
            writer.region(unit)
            if has_second_derivatives:
                writer.second_derivatives(unit)
        elif isinstance(unit, Operation):
            writer.operation(unit)
        else:
            writer.statement(unit)
    return fx.GraphModule(module, writer.graph)
