"""Makes the typed graph of a region's operations, and finds the operands that it reads."""

import functools
import math
import operator
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from .._compile import elements, graph
from .._compile.elements import INT64, is_integer, is_real
from .._compile.graph import Node, Op, Role, Slot, node
from .._trace import along_rows, elementwise
from .._trace.dialect import Dialect, cast
from .._trace.errors import TraceError
from . import composites, operators, quotients
from .axes import Axis, Index, Misfit, Space, Window, axes_in, broadcast
from .code import SYMBOLIC, Code, Extent, Operation, Value, expression_of, product
from .operators import reduced_dims

# Stands for any of the region's rows, where only their length matters.
ANY_ROW = node(Op.ARRAY, element=elements.FLOAT32, role=Role.ROW, detail=-1)

OTHER_AXES = "its axes do not line up with those of the fused loss"
_SMALL = 8  # The graph's rewrites may rely on the value of a whole number up to this.
_EXACT_COUNT = 2**24  # A row's sum is a float, which counts exactly up to here.


class Refusal(Exception):
    """An operation cannot be part of the region. Without one, the blame is on the result being lowered."""

    def __init__(self, reason: str, operation: Operation | None = None) -> None:
        super().__init__(reason)
        self.reason, self.operation = reason, operation


@dataclass(eq=False)
class Operand:
    """A tensor that the kernel reads, or a matrix product that it never stores."""

    value: Value
    index: Index
    node: Node
    is_product: bool
    is_differentiated: bool = False


class Factor(NamedTuple):
    """A tensor that scales a sum in the user's code, and each of its terms in the kernel."""

    value: Value
    divides: bool
    node: Node  # What the terms are multiplied by.


def _is_position(label: Node) -> bool:
    """Whether it lies in the row, whatever the row holds."""
    if label.op in (Op.CONVERT, Op.SELECT) and label.element == INT64:
        return all(map(_is_position, label.arguments[label.op == Op.SELECT :]))
    return label.op == Op.ARG_EXTREME or (label.op == Op.CONSTANT and label.detail == 0)


class Lowering:
    """Lowers the values of one region.

    Attributes:
        inputs: By position, an `Operand` for each array and a number for each `Op.NUMBER`.
        factors: Those of each value that is linear in sums.
        labels: The operands that gathers read, with the length of their rows.
        faults: For each `binary_cross_entropy`, whether PyTorch would refuse an element or a row.
    """

    def __init__(self, code: Code, space: Space, members: Collection[Operation], epoch: int) -> None:
        self.space, self.members, self.epoch = space, members, epoch
        self.inputs: list[Any] = []
        self.factors: dict[Value, list[Factor]] = {}
        self.labels: dict[tuple[Operand, Extent], None] = {}
        self.faults: list[Node] = []
        self._code = code
        self._dialect = Dialect(is_numpy=False, default_real=code.default_real)
        self._operands: dict[tuple[Value, Index], Operand] = {}
        self._nodes: dict[tuple[Value, Index, bool], Node] = {}
        self._lowered: set[Operation] = set()
        self._numbers: dict[Any, int] = {}  # The position of the first number with each value.
        self._row_dims: dict[Value, list[int]] = {}
        self._terms: dict[tuple[Value, bool], tuple[Index, Node]] = {}

    def index_of(self, value: Value) -> Index:
        """The index of a value that has one element for each position, or else for each row."""
        space = self.space
        for axes in (space.axes, space.others, space.others + space.short):
            if product(value.shape) == product(axis.extent for axis in axes):
                return space.reshaped([axes], value.shape)
        raise Misfit

    def at(self, value: Value, index: Index, is_differentiated: bool) -> Node:
        key = value, index, is_differentiated and value.requires_grad
        if key not in self._nodes:
            self._nodes[key] = self._lower(*key)
        return self._nodes[key]

    def _lower(self, value: Value, index: Index, is_differentiated: bool) -> Node:
        operation = value.maker
        if operation is None or operation.statement.epoch != self.epoch or operation.waits_for_a_number:
            return self._operand(value, index, is_differentiated)
        if operators.is_view(operation):
            maker = operators.source_of(value, self.epoch).maker
            if value.is_exposed and maker not in self.members:
                return self._operand(value, index, is_differentiated)
            try:
                inner = self.space.through(operation, index)
            except Misfit:
                if maker in self.members:
                    raise Refusal(OTHER_AXES, None if maker in self._lowered else maker) from None
                return self._operand(value, index, is_differentiated)
            return self._detached(operation, value, self.at(operation.inputs[0], inner, is_differentiated))
        if (generated := self._generated(operation, index)) is not None:
            return generated
        if operation not in self.members:
            return self._operand(value, index, is_differentiated)
        try:
            found = self._computed(operation, value, index, is_differentiated)
        except (Misfit, TraceError, TypeError) as error:
            reason = OTHER_AXES if isinstance(error, Misfit) else "lossfold has no kernel for this form of it"
            raise Refusal(reason, None if operation in self._lowered else operation) from None
        self._lowered.add(operation)
        return self._detached(operation, value, found)

    @staticmethod
    def _detached(operation: Operation, value: Value, found: Node) -> Node:
        is_cut = (
            value.is_real and not value.requires_grad and any(each.requires_grad for each in operation.inputs)
        )
        return node(Op.DETACH, found) if is_cut else found

    def _role(self, value: Value, index: Index) -> Role:
        axes = axes_in(*index)
        is_row = any(axis in self.space.row or axis in self.space.short for axis in axes)
        return Role.ROW if is_row else Role.SCALAR if value.shape else Role.SHARED

    def _operand(self, value: Value, index: Index, is_differentiated: bool, is_product: bool = False) -> Node:
        if (value, index) not in self._operands:
            role = self._role(value, index)
            dims = [dim for dim, each in enumerate(index) if set(axes_in(each)) & set(self.space.row)]
            if dims and self._row_dims.setdefault(value, dims) != dims:
                raise Refusal("it reduces the same tensor as the fused loss, but along another axis")
            array = node(Op.ARRAY, element=value.element, role=role, detail=len(self.inputs))
            self._operands[value, index] = Operand(value, index, array, is_product)
            self.inputs.append(self._operands[value, index])
        operand = self._operands[value, index]
        operand.is_differentiated |= is_differentiated
        return operand.node

    def number(self, number: Any, is_constant: bool = False) -> Any:
        """A number that is an input, so that another value needs no new kernel, unless it is structural."""
        position, small = len(self.inputs), None
        is_whole = isinstance(number, int | torch.SymInt)
        if isinstance(number, int | float):
            if is_constant or not math.isfinite(number) or (is_whole and number in (0, 1)):
                return number
            small = int(number) if abs(number) <= _SMALL and number == int(number) else None
        else:
            number = expression_of(number)
        self.inputs.append(number)
        slot = Slot(position, small, self._numbers.setdefault(repr(number), position))
        return node(Op.NUMBER, element=INT64 if is_whole else elements.FLOAT64, role=Role.NUMBER, detail=slot)

    def _generated(self, operation: Operation, index: Index) -> Node | None:
        """A constant or a count along the row, which the kernel needs no memory for."""
        value = operation.results[0]
        if operation.name == "full" and value.element in elements.BITS:
            number, role = operation.named["fill_value"], Role.SCALAR if value.shape else Role.SHARED
            if isinstance(number, int | float) and (number in (0, 1) or not math.isfinite(number)):
                return graph.constant(number, value.element, role)
            filled = cast(self.number(number), value.element)
            return (
                node(Op.DETACH, filled, role=role) if value.is_real else node(Op.CONVERT, filled, role=role)
            )
        is_along_row = operation.name == "arange" and self.space.row and index == (tuple(self.space.row),)
        if is_along_row and composites.is_count(operation) and value.element in (INT64, "int32", "float32"):
            return cast(node(Op.INDEX, ANY_ROW, element=INT64), value.element)
        return None

    def _computed(self, operation: Operation, value: Value, index: Index, is_differentiated: bool) -> Node:
        if operation.name in operators.PRODUCTS:
            return self._product(operation, index, is_differentiated)
        passes = is_differentiated and operation.has_gradients
        if operation.name in operators.ELEMENTWISE:
            given = {each: self.at(each, broadcast(index, each.shape), passes) for each in operation.inputs}
            found = self._elementwise(operation, given)
            if (
                value.requires_grad and not operation.has_gradients
            ):  # It was changed in place under `no_grad`.
                before = self.at(operation.inputs[0], index, is_differentiated)
                found = node(Op.WITH_VALUE, before, graph.convert(found, before.element))
        elif operation.name in operators.SOFTMAXES:
            found = self._softmax(operation, index, passes)
        else:
            found = self._reduction(operation, value, index, passes)
        if found.element != value.element and not (is_real(found.element) and value.is_real):
            raise Refusal("its type is not the one that lossfold would give it", operation)
        return graph.convert(found, value.element)

    def _elementwise(self, operation: Operation, given: dict[Value, Node]) -> Node:
        # Promotion goes by whether a tensor has axes, which a view or a reduction may have changed.
        is_mistaken = any((own.role <= Role.SHARED) == bool(each.shape) for each, own in given.items())
        types = {each.element for each in given}
        if is_mistaken and len(types) > len(set(map(elements.category, types))):
            raise Refusal("its operands' types promote by their numbers of axes", operation)
        of_integers = all(own.role == Role.ROW and not each.is_real for each, own in given.items())

        def argument(each: Any, position: int) -> Any:
            if isinstance(each, Value):
                return given[each]
            if isinstance(each, SYMBOLIC):
                return self.number(each)
            if not isinstance(each, int | float):
                return each
            is_bound = of_integers and isinstance(each, int)
            return self.number(each, is_bound or operators.is_structural(operation.name, position, each))

        arguments = [argument(each, position) for position, each in enumerate(operation.arguments)]
        keywords = {name: argument(each, -1) for name, each in operation.keywords.items()}
        found: Node = operators.meaning_of(operation.name)(self._dialect, *arguments, **keywords)
        is_bounded = found.op == Op.COMPARE and any(
            each.op == Op.CONSTANT and abs(each.detail) < _EXACT_COUNT / 2 for each in found.arguments
        )
        if not is_real(found.element) and not is_bounded:
            self._refuse_long_integers(operation, *given.values())
        if operation.name == "binary_cross_entropy":
            self.faults.append(self._is_no_probability(*arguments[:2]))
        return found

    def _is_no_probability(self, *values: Node) -> Node:
        at_most = functools.partial(operators.meaning_of("le"), self._dialect)
        tests = [test for each in values for test in (at_most(0, each), at_most(each, 1))]
        fault = node(Op.INVERT, functools.reduce(functools.partial(node, Op.AND), tests))
        if fault.role != Role.ROW:
            return fault
        count = along_rows.total(self._dialect, graph.convert(fault, elements.FLOAT32))
        return graph.compare(operator.gt, count, graph.constant(0, count.element))

    @staticmethod
    def _refuse_long_integers(operation: Operation, *rows: Node) -> None:
        """A kernel loads a row as reals, which cannot hold every integer of 32 bits or more."""
        for each in graph.in_order(
            *rows, enters=lambda each: each.role == Role.ROW and is_integer(each.element)
        ):
            if (
                each.op == Op.ARRAY
                and each.role == Role.ROW
                and is_integer(each.element)
                and elements.BITS[each.element] > 16
            ):
                raise Refusal("it computes with whole rows of long integers", operation)

    def _row(self, value: Value, index: Index, is_differentiated: bool) -> Node:
        found = self.at(value, index, is_differentiated)
        if found.role == Role.ROW:
            return found
        if not set(self.space.row) <= set(axes_in(*index)):
            raise Misfit
        return node(Op.BROADCAST, found, ANY_ROW, element=found.element, role=Role.ROW)

    def _along(self, operation: Operation, kept: Index) -> Index:
        """The index of a reduction's input, given that of the axes which it keeps."""
        shape, dims, space = operation.inputs[0].shape, reduced_dims(operation), self.space
        extents = [shape[dim] for dim in dims]
        if not space.row or set(axes_in(*kept)) & {*space.row, *space.short}:
            raise Misfit
        is_short = space.short and product(extents) == space.short[0].extent
        along, others = iter(space.reshaped([space.short if is_short else space.row], extents)), iter(kept)
        return tuple(next(along if dim in dims else others) for dim in range(len(shape)))

    def _softmax(self, operation: Operation, index: Index, is_differentiated: bool) -> Node:
        (dim,) = reduced_dims(operation)
        inner = self._along(operation, index[:dim] + index[dim + 1 :])
        found = along_rows.log_softmax(
            self._dialect, self._row(operation.inputs[0], inner, is_differentiated)
        )
        if index != inner:
            picked = index[dim][0] if len(index[dim]) == 1 else None
            if not isinstance(picked, Window) or picked.inner or not picked.start.is_Integer:
                raise Misfit
            found = along_rows.gather(self._dialect, found, -1, int(picked.start))
        return graph.function("exp", found) if operation.name == "softmax" else found

    def _reduction(self, operation: Operation, value: Value, index: Index, is_differentiated: bool) -> Node:
        source, dims, named, d = operation.inputs[0], reduced_dims(operation), operation.named, self._dialect
        has_all = len(index) == len(source.shape)
        inner = self._along(
            operation, tuple(each for dim, each in enumerate(index) if not (has_all and dim in dims))
        )
        row = self._row(source, inner, is_differentiated)
        if named.get("dtype") is not None:
            row = cast(row, str(named["dtype"]).removeprefix("torch."))
        if not is_real(row.element):
            self._refuse_long_integers(operation, row)
            if (
                operation.name == "sum"
                and self._code.example(product(source.shape[dim] for dim in dims)) >= _EXACT_COUNT
            ):
                raise Refusal("it counts along a row that is too long", operation)
        match operation.name:
            case "gather":
                return along_rows.gather(d, row, -1, self._labels(operation, index))
            case "max" | "min":
                name = operation.name if value is operation.results[0] else f"arg{operation.name}"
                found = operators.meaning_of(name)(d, row, dim=-1)
                return found.values if isinstance(found, along_rows.Extreme) else found
            case "linalg_vector_norm":
                return along_rows.norm(d, row, named["ord"])
            case "var" | "std":
                correction = 1 if named["correction"] is None else named["correction"]
                return operators.meaning_of(operation.name)(d, row, correction=self.number(correction, True))  # type: ignore[no-any-return]
        return operators.meaning_of(operation.name)(d, row)  # type: ignore[no-any-return]

    def _labels(self, gather: Operation, index: Index) -> Node:
        """An operand, whose range is checked before the call, or else the position of a row's extreme."""
        source, labels = gather.inputs
        (dim,) = reduced_dims(gather)
        pairs = enumerate(zip(source.shape, labels.shape, strict=True))
        if any(a != b for axis, (a, b) in pairs if axis != dim) or index[dim] not in (
            (),
            tuple(self.space.short),
        ):
            raise Misfit
        found, maker = self.at(labels, index, False), operators.source_of(labels, self.epoch).maker
        if maker is not None and maker in self.members:
            if self.space.short or not _is_position(found):
                raise Refusal("its result is a gather's indices, whose range is checked beforehand", maker)
            return found
        found = found if found.op == Op.ARRAY else self._operand(labels, index, False)
        self.labels[self.inputs[found.detail], source.shape[dim]] = None
        return found

    def _product(self, operation: Operation, index: Index, is_differentiated: bool) -> Node:
        """Its columns must be the last axes, and its rows all the others."""
        last = self.space.row or self.space.axes[-1:]
        rows = [axis for axis in self.space.axes if axis not in last]
        if axes_in(index[1]) != last or set(axes_in(index[0])) != set(rows):
            raise Refusal("the loss does not run along the product's last axis", operation)
        return self._operand(operation.results[0], index, is_differentiated, is_product=True)

    def term(self, value: Value, sums: Collection[Operation], is_differentiated: bool) -> tuple[Index, Node]:
        """For a value that is linear in the region's sums: its index, and its term at each position."""
        key = value, is_differentiated and value.requires_grad
        if key not in self._terms:
            operation = value.maker
            assert operation is not None
            try:
                index, found = self._term(operation, sums, key[1])
            except (Misfit, TraceError, TypeError):
                raise Refusal(OTHER_AXES, operation if operation in sums else None) from None
            found = graph.convert(found, value.element) if value.is_real else found
            self._terms[key] = index, self._detached(operation, value, found)
        return self._terms[key]

    def _term(
        self, operation: Operation, sums: Collection[Operation], is_differentiated: bool
    ) -> tuple[Index, Node]:
        value, d = operation.results[0], self._dialect
        summed = {
            each: self.term(each, sums, is_differentiated)
            for each in operation.inputs
            if operators.source_of(each, self.epoch).maker in sums
        }
        self.factors[value] = [factor for each in summed for factor in self.factors[each]]
        if operation.name in operators.SUMS:
            return self._summed(operation, summed.get(operation.inputs[0]), is_differentiated)
        index, first = next(iter(summed.values()))
        if operation.name in operators.RESHAPES:
            return self.space.reshaped(index, value.shape), first
        if operation.name in ("clone", "to_copy"):
            return index, first
        if operators.is_view(operation) or any(
            each.shape != value.shape or own != index for each, (own, _) in summed.items()
        ):
            raise Misfit

        def argument(each: Any) -> Any:
            if not isinstance(each, Value):
                return self.number(each)
            if each in summed:
                return graph.convert(summed[each][1], value.element)
            return graph.convert(
                self.at(each, broadcast(index, each.shape), is_differentiated), value.element
            )

        arguments = [argument(each) for each in operation.arguments]
        scale = next((each for each in operation.inputs if each not in summed), None)
        divides = operation.name == "div"
        if scale is not None and (divides or scale.count == 1):
            factor = elementwise.div(d, 1, argument(scale)) if divides else argument(scale)
            self.factors[value].append(Factor(scale, divides, factor))
            return index, quotients.scaled(graph.convert(first, value.element), factor)
        if divides:
            return index, elementwise.mul(d, first, elementwise.div(d, 1, arguments[1]))
        if operation.name in ("add", "sub", "rsub") and len(operation.inputs) == 1:
            if graph.known(arguments[1]) == 0 and operation.name != "rsub":
                return index, first
            # Each term gets an equal share of the number that is added to their sum.
            arguments[1] = elementwise.div(d, arguments[1], self._count(self.space.others, index))
        keywords = {name: self.number(each) for name, each in operation.keywords.items()}
        return index, operators.meaning_of(operation.name)(d, *arguments, **keywords)

    def _count(self, axes: list[Axis], without: Index = ()) -> Node:
        count = product(axis.extent for axis in axes if axis not in axes_in(*without))
        self.inputs.append(count)
        slot = Slot(len(self.inputs) - 1, None, len(self.inputs) - 1)
        return node(Op.NUMBER, element=elements.FLOAT64, role=Role.NUMBER, detail=slot)

    def _summed(
        self, operation: Operation, inner: tuple[Index, Node] | None, is_differentiated: bool
    ) -> tuple[Index, Node]:
        source, dims, d = operation.inputs[0], reduced_dims(operation), self._dialect
        index = self.index_of(source) if inner is None else inner[0]
        reduced = axes_in(*(index[dim] for dim in dims))
        if inner is not None:
            found = inner[1]
        elif not (along := set(axes_in(*index)) - set(self.space.others)):
            found = self.at(source, index, is_differentiated)
        elif along <= set(reduced) and operation.results[0].is_real:
            found = along_rows.total(d, d.real(self._row(source, index, is_differentiated)))
        else:
            raise Misfit
        if operation.named.get("dtype") is not None and not operation.results[0].is_real:
            raise Misfit
        if not operation.results[0].is_real and source.element != elements.BOOL:
            raise Misfit  # A kernel adds reals, so it could round a sum of integers.
        if operation.name == "mean":
            found = elementwise.mul(
                d,
                graph.convert(found, operation.results[0].element),
                elementwise.div(d, 1, self._count(reduced)),
            )
        kept = [() if dim in dims else each for dim, each in enumerate(index)]
        return self.space.reshaped(kept, operation.results[0].shape), found
