"""Writes the graph that runs: the user's own calls, with a `FusedCall` in place of each region."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_flatten_with_path, tree_map
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from .._arrays.linear import linear
from .._compile.describe import describe
from .._compile.graph import Role
from .._torch import fold
from . import operators, schedule, search
from .axes import axes_in
from .capture import SET_GRAD_MODE
from .code import SYMBOLIC, Code, Operation, Statement, Value, example_of
from .lowering import Operand
from .region import Region, Result


class FusedCall:
    """Runs a region, given its `inputs`, with a list of tensors for each operand, and its mask."""

    __name__ = "lossfold_fused"

    def __init__(self, region: Region) -> None:
        self._program, self._dims = region.program, region.dims
        self._reduction = region.reductions if region.program.functor.results else region.reductions[0]

    def __call__(self, inputs: Sequence[Any], mask: Tensor | None) -> tuple[Tensor, ...]:
        functor, positions, readers, _ = self._program
        parts = [inputs[position] for position in positions]
        arrays = tuple([each[0] if len(each) == 1 else linear(*each) for each in parts])
        numbers = tuple([float(read(inputs)) for read in readers])
        found = fold.fold(describe(functor, arrays, numbers, self._reduction, mask=mask, dim=self._dims))
        return found if functor.results else (found,)


def _like(tensor: Any, value: Value, size: Any) -> Any:
    """The tensor with the value's type, shape and order in memory."""
    tensor = tensor.to(value.example.dtype)
    if not value.shape:
        return tensor
    tensor = tensor.reshape([size(extent) for extent in value.shape])
    strides = [example_of(stride) for stride in value.example.stride()]
    order = sorted(range(len(strides)), key=lambda dim: -strides[dim])
    if order == sorted(order):
        return tensor.contiguous()
    return tensor.permute(order).contiguous().permute([order.index(dim) for dim in range(len(order))])


class _Writer:
    def __init__(self, code: Code, regions: Sequence[Region]) -> None:
        self.graph = fx.Graph()
        self._code = code
        self._tracer = fx.proxy.GraphAppendingTracer(self.graph)
        self._nodes: dict[Value | fx.Node, fx.Node] = {}
        self._symbols: dict[Any, Any] = {}
        self._sizes: dict[Any, tuple[fx.Node, int]] = {}  # A tensor and an axis that have the symbol.
        self._has_gradients = code.statements[0].has_gradients
        self._fused = {result.value for region in regions for result in region.results}

    def _proxy(self, value: Value) -> Any:
        return fx.Proxy(self._nodes[value], self._tracer)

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
            if len(before.users) > 1 or before in self._fused or operators.is_view(before.maker):
                self._set_grad_mode(before.requires_grad or self._has_gradients)
                args = (self._proxy(before).clone().node, *args[1:])
        elif operation.name in ("view", "unsafe_view", "reshape_alias"):
            target, args = torch.ops.aten.reshape.default, args[:2]  # Its input's strides may have changed.
        self._set_grad_mode(operation.has_gradients)
        node = self.graph.call_function(target, tuple(args), dict(kwargs))
        self._bind(node, operation.results if len(target._schema.returns) > 1 else operation.results[0])

    def _operand(self, region: Region, operand: Operand, copied: list[Value]) -> list[Any]:
        def tensor_of(value: Value) -> Any:
            tensor = self._proxy(value)
            tensor = tensor.detach() if value.is_real and not operand.is_differentiated else tensor
            return tensor.clone() if value in copied else tensor

        views, widening = region.views(operand, tensor_of, self._number), region.widening
        if widening and widening.axis in axes_in(*operand.index) and not widening.applies_to(operand.index):
            return [self._padded(region, views[0], is_row=operand.node.role == Role.ROW)]
        return views

    def _padded(self, region: Region, tensor: Any, is_row: bool = False) -> Any:
        assert region.widening is not None
        others = region.space.others
        later = len(others) - 1 - others.index(region.widening.axis) + is_row
        margins = [0, 0] * later + [self._number(each) for each in region.widening.margins]
        return self._tracer.create_proxy("call_function", torch.constant_pad_nd, (tensor, margins), {})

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

    def _result(self, region: Region, found: Any, result: Result) -> None:
        axes, widening = region.space.others if result.kept is None else result.kept, region.widening
        if widening and widening.axis in axes:
            found = found.narrow(
                axes.index(widening.axis), *map(self._number, (widening.window.start, widening.axis.extent))
            )
        tensor = _like(found, result.value, self._number)
        for divisor in result.divisors:
            divides = self._proxy(divisor) != 0
            tensor = tensor.where(divides.all() if divisor.shape else divides, math.nan)
        self._nodes[result.value] = tensor.node

    def region(self, region: Region) -> None:
        self._set_grad_mode(
            any(result.value.requires_grad for result in region.results) or self._has_gradients
        )
        copied = search.overwritten(self._code, region)
        views = functools.cache(lambda operand: self._operand(region, operand, copied))
        operands = region.operands
        inputs = [
            (views(each) if each in operands else None)
            if isinstance(each, Operand)
            else each
            if isinstance(each, int | float)
            else self._number(each)
            for each in region.inputs
        ]
        mask = self._mask(region, views)
        found = self._tracer.create_proxy("call_function", FusedCall(region), (inputs, mask), {})
        for position, result in enumerate(region.results):
            self._result(region, found[position], result)


def rewritten(module: fx.GraphModule, code: Code, regions: Sequence[Region]) -> fx.GraphModule:
    writer = _Writer(code, regions)
    for unit in schedule.in_order(code, regions) or ():
        if isinstance(unit, Region):
            writer.region(unit)
        elif isinstance(unit, Operation):
            writer.operation(unit)
        else:
            writer.statement(unit)
    return fx.GraphModule(module, writer.graph)
