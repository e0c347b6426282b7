"""Chooses the operations that may join a region, from their sizes and their users alone."""

import math
from collections.abc import Collection
from typing import Any

from .._compile import elements
from . import operators
from .code import Code, Operation, Statement, Value, product
from .operators import readers_of, reduced_dims, source_of

_COMPUTED = operators.ELEMENTWISE | operators.REDUCTIONS | operators.SOFTMAXES
_CHOICES = ("where", "masked_fill", "to_copy")
_DEVICES = ("cpu", "cuda")

STORED = "its result is needed whole by code that is not fused"
COUNT = "it scales the terms of a fused sum, so it is counted first"
EARLIER = "a fused loss needs its result before it starts"
LATE = "it needs a result of the fused loss, such as a mean over all elements"
EXPOSED = "it reads a returned tensor, by which its result can be differentiated"


class Growth:
    """The operations around a seed, whose region loops over the elements of `anchor`.

    Args:
        row_dims: The anchor's axes along which the region reduces; none for an elementwise one.
        taken: The operations of other regions.

    Attributes:
        excluded: The reason for each operation that may not join.
    """

    def __init__(
        self, code: Code, seed: Operation, anchor: Value, row_dims: list[int], taken: Collection[Operation]
    ) -> None:
        self.seed, self.epoch = seed, seed.statement.epoch
        self.excluded: dict[Operation, str] = {}
        self._code, self._taken, self._anchor = code, taken, anchor
        self._length = product(anchor.shape[dim] for dim in row_dims)
        # Halfway, on a logarithmic scale, between one number for each element and one for each row.
        self.threshold = anchor.count / (math.sqrt(code.example(self._length)) if row_dims else 2)

    def is_large(self, value: Value) -> bool:
        return value.count > self.threshold

    def _may_join(self, operation: Any) -> bool:
        if not isinstance(operation, Operation) or operation.statement.epoch != self.epoch:
            return False
        if operation in self.excluded or operation in self._taken or operation.waits_for_a_number:
            return False
        device = self._anchor.example.device
        for value in (*operation.inputs, operation.results[0]):
            is_near = value.example.device == device or (value.example.is_cpu and not value.shape)
            if not (is_near and value.count and value.element in elements.BITS and device.type in _DEVICES):
                return False
        return operation.results[0].example.device == device and (
            operation.name in _COMPUTED or _is_layer(operation)
        )

    def exclude_stored(self, members: Collection[Operation] | None = None) -> bool:
        """Excludes what makes a large tensor that others need, and returns whether there was any.

        Without `members`, the others are the operations that can join no region at all.
        """
        count = len(self.excluded)
        for operation in reversed(self._code.operations if members is None else sorted(members, key=_order)):
            if not self._may_join(operation) or (
                operation is self.seed and operation.name in operators.ELEMENTWISE
            ):
                continue
            for result in operation.results:
                others = [
                    reader
                    for reader in readers_of(result, self.epoch)
                    if not self._may_join(reader)
                    or reader.name in operators.PRODUCTS
                    or (members is not None and reader not in members)
                ]
                if others and self.is_large(result):
                    is_returned = any(
                        isinstance(each, Statement) and each.node.op == "output" for each in others
                    )
                    self.excluded[operation] = "its result is returned whole" if is_returned else STORED
                elif any(self._spreads(reader) for reader in others):
                    self.excluded[operation] = STORED
        return len(self.excluded) > count

    def _spreads(self, reader: Any) -> bool:
        """Whether it leads to a large tensor, as a layer's norm does of its variance. That is no loss."""
        pending, seen = [reader], set()
        while pending:
            if (
                isinstance(each := pending.pop(), Operation)
                and each.name in operators.ELEMENTWISE
                and each not in seen
            ):
                if self.is_large(each.results[0]):
                    return True
                seen.add(each)
                pending += readers_of(each.results[0], self.epoch)
        return False

    def _connected(self) -> set[Operation]:
        found: set[Operation] = set()
        pending: list[Any] = [self.seed]
        while pending:
            operation = pending.pop()
            if operation in found or not self._may_join(operation):
                continue
            found.add(operation)
            near = [reader for result in operation.results for reader in readers_of(result, self.epoch)]
            for value in () if operation.name in operators.PRODUCTS else operation.inputs:
                source = source_of(value, self.epoch)
                if self.is_large(source):
                    pending.append(source.maker)
                    near += readers_of(source, self.epoch) if source.is_real else []
            pending += [each for each in near if getattr(each, "name", "") not in operators.PRODUCTS]
        return found

    def _choices_of_operands(self, connected: set[Operation]) -> set[Operation]:
        """What only picks or converts a per-row operand. For short rows, storing that would take long."""
        makers = {source_of(value, self.epoch).maker for each in connected for value in each.inputs}
        return {
            maker
            for maker in makers - connected
            if maker is not None and maker.name in _CHOICES and self._may_join(maker) and self._length != 1
            if maker.results[0].count * self._code.example(self._length) == self._anchor.count
            if connected.issuperset(readers_of(maker.results[0], self.epoch))
        }

    def _is_sum_over_rows(self, operation: Operation, short: Any) -> bool:
        """Whether it adds up positions or rows, and is not a sum along a row."""
        if operation.name not in operators.SUMS:
            return False
        source = operation.inputs[0]
        reduced = product(source.shape[dim] for dim in reduced_dims(operation))
        if self._length == 1:
            return True
        rows = self._anchor.count // self._code.example(self._length)
        return not (source.count > rows and reduced in (self._length, short))

    def _needs_the_loss(self, count: Operation, connected: set[Operation]) -> bool:
        """Whether it counts the loss's own terms, as `nanmean` does. Those would have to be stored."""
        pending, seen = [count], set()
        while pending:
            if (each := pending.pop()) in connected and each not in seen:
                if each.results[0].requires_grad:
                    return True
                seen.add(each)
                pending += filter(None, [source_of(value, self.epoch).maker for value in each.inputs])
        return False

    def short_length(self, members: Collection[Operation]) -> Any:
        """How many elements the members' gathers take from a row, if that is more than one."""
        gathers = sorted((each for each in members if each.name == "gather"), key=_order)
        lengths = [each.results[0].shape[dim] for each in gathers for dim in reduced_dims(each)]
        return next((length for length in lengths if length not in (1, self._length)), None)

    def grown(self) -> tuple[list[Operation], set[Operation], dict[Operation, str]]:
        """The members in order, those of them that are linear in sums over rows, and why others are left."""
        connected = self._connected()
        short = self.short_length(connected)
        inputs = [value for each in connected for value in each.inputs]
        has_gradients = any(value.requires_grad and self.is_large(value) for value in inputs)
        # A count of a mask must be known beforehand if it is to divide the terms of a sum.
        counts = {
            each
            for each in connected
            if has_gradients and self._is_sum_over_rows(each, short) and _is_count(each, self.epoch)
            if not self._needs_the_loss(each, connected)
        }
        members, sums, left = self._ordered(connected - counts, short)
        members = sorted({*members, *self._choices_of_operands(set(members))}, key=_order)
        return members, sums, dict.fromkeys(counts, COUNT) | left

    def _ordered(
        self, connected: set[Operation], short: Any
    ) -> tuple[list[Operation], set[Operation], dict[Operation, str]]:
        members: dict[Operation, None] = {}
        sums: set[Operation] = set()
        left: dict[Operation, str] = {}
        late: set[Value] = set()  # What can be computed only after the region.
        is_due = False
        for statement in self._code.statements:
            if statement.epoch != self.epoch:
                continue
            if statement.is_pinned:
                # Pinned statements keep their order, so all after one that needs the region are late too.
                makers = [source_of(value, self.epoch).maker for value in statement.inputs]
                is_due |= any(maker in members for maker in makers) or not late.isdisjoint(statement.inputs)
                late.update(statement.results if is_due else ())
            for operation in statement.operations:
                makers = [source_of(value, self.epoch).maker for value in operation.inputs]
                of_sums = [maker in sums for maker in makers]
                is_late = not late.isdisjoint(operation.inputs)
                if operators.is_view(operation):
                    late.update(operation.results if is_late else ())
                elif operation.results[0].requires_grad and any(
                    maker in members and operators.is_exposed_on_the_way(value, self.epoch)
                    for value, maker in zip(operation.inputs, makers, strict=True)
                ):
                    late.update(operation.results)
                    left[operation] = EXPOSED
                elif (
                    operation in connected
                    and not is_late
                    and (not any(of_sums) or _is_linear(operation, of_sums))
                ):
                    members[operation] = None
                    if any(of_sums) or self._is_sum_over_rows(operation, short):
                        sums.add(operation)
                elif is_late or any(maker in members for maker in makers):
                    late.update(operation.results)
                    left[operation] = LATE
        return list(members), sums, left


def _order(operation: Operation) -> int:
    return operation.order


def _is_layer(operation: Operation) -> bool:
    """Whether it is a matrix product with at most a bias, and wide enough to be worth not storing."""
    if operation.name not in operators.PRODUCTS or operation.is_in_place or not operation.results[0].is_real:
        return False
    *bias, hidden, _ = operation.inputs
    result, named = operation.results[0], operation.named
    if bias and (
        bias[0].shape != result.shape[1:]
        or not all(type(named[key]) is int and named[key] == 1 for key in ("alpha", "beta"))
    ):
        return False
    return hidden.element == result.element and 2 * result.count >= hidden.count


def _is_count(total: Operation, epoch: int) -> bool:
    """Whether it has no gradient, and goes on to scale something that has one."""
    pending, seen = [] if total.results[0].requires_grad else list(total.results), set()
    while pending:
        for reader in readers_of(pending.pop(), epoch):
            if isinstance(reader, Operation) and reader not in seen:
                seen.add(reader)
                if not reader.results[0].requires_grad:
                    pending += reader.results
                elif reader.name in ("mul", "div") and reader.results[0].count <= total.results[0].count:
                    return True
    return False


def _is_linear(operation: Operation, of_sums: list[bool]) -> bool:
    """Whether it is linear in those of its inputs that are sums, so that it can apply to each term."""
    if not all(value.is_real for value, flag in zip(operation.inputs, of_sums, strict=True) if flag):
        return False
    if not operation.results[0].is_real or operation.results[0].requires_grad > operation.has_gradients:
        return False
    match operation.name:
        case "add" | "sub" | "rsub":
            return all(of_sums)
        case "mul":
            return sum(of_sums) == 1
        case "div":
            is_exact = of_sums[0] and sum(of_sums) == 1 and operation.named.get("rounding_mode") is None
            # If the number may change, Dynamo guards on this test.
            return is_exact and (
                isinstance(operation.arguments[1], Value) or bool(operation.arguments[1] != 0)
            )
    return operation.name in ("neg", "clone", "to_copy", "sum", "mean")
