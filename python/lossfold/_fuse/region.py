"""A region: operations that run as one call, with the call's functor, its operands and its results."""

import functools
import operator
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from .._compile import graph
from .._compile.call import ELEMENT, NONE, OPTION, PER_ROW, ROW, SUM
from .._compile.definitions import MAX_RESULTS
from .._compile.graph import Node, Op, Role, node
from .._torch import fused
from .._trace import program
from .._trace.errors import TraceError
from . import quotients
from .axes import Axis, Index, Misfit, Space, axes_in, laid_out
from .code import Code, Extent, Operation, Value
from .lowering import ANY_ROW, OTHER_AXES, Factor, Lowering, Operand, Refusal
from .operators import PRODUCTS, is_view, readers_of
from .windows import Widening, widening_for

_MOST_AXES = 8
TOO_LARGE = "the fused loss would have too many operations, operands or axes with it"


@dataclass
class Result:
    value: Value
    node: Node
    kept: list[Axis] | None  # The axes that its sum keeps. None if it is not summed.
    factors: list[Factor]


@dataclass(eq=False)
class Region:
    members: list[Operation]
    space: Space
    program: program.Program
    inputs: list[Any]  # As `Lowering.inputs`.
    results: list[Result]
    mask: Operand | None  # Every result is zero for the rows where it is, so the kernel skips them.
    is_one_pass: bool  # Whether the forward pass computes the gradients too.
    labels: list[tuple[Operand, Extent]]  # As `Lowering.labels`.
    checks_probabilities: bool  # Whether the kernel has one more result, which counts `Lowering.faults`.
    widening: Widening | None = None

    @property
    def operands(self) -> list[Operand]:
        return [self.inputs[position] for position in self.program.positions]

    @property
    def reductions(self) -> tuple[str, ...]:
        own = tuple(NONE if result.kept is None else SUM for result in self.results)
        return (*own, SUM) if self.checks_probabilities else own

    @property
    def dims(self) -> tuple[int, ...] | None:
        """The call's `dim`. Naming all axes keeps the forward pass from computing gradients in vain."""
        kept = next((result.kept for result in self.results if result.kept is not None), None)
        if kept is None or self.is_one_pass:
            return None
        return tuple(dim for dim, axis in enumerate(self.space.others) if axis not in kept)

    def reads(self) -> list[Value]:
        """The tensors that must exist before it runs."""
        found = [factor.value for result in self.results for factor in result.factors]
        for operand in [each for each in self.inputs if isinstance(each, Operand)]:
            maker = operand.value.maker
            found += maker.inputs if operand.is_product and maker else [operand.value]
        return found

    def parts(self, operand: Operand) -> list[tuple[Value, Index, list[list[Axis]]]]:
        """The operand, or a product's hidden state, weight and bias, each as `laid_out` takes it."""
        space, maker = self.space, operand.value.maker
        each_other = [[axis] for axis in space.others]
        if operand.is_product and maker is not None:
            *bias, hidden, weight = maker.inputs
            features = (Axis(hidden.shape[1]),)
            rows, columns = operand.index
            *leading, last = [*each_other, space.row] if space.row else each_other
            return [
                (hidden, (rows, features), [*leading, [*features]]),
                (weight, (features, columns), [last, [*features]]),
                *[(each, (columns,), [last]) for each in bias],
            ]
        index = operand.index
        if self.widening is not None and self.widening.applies_to(index):
            index = self.widening.widened(index)
            each_other[space.others.index(self.widening.axis)] = [self.widening.whole]
        if operand.node.role != Role.ROW:
            return [(operand.value, index, each_other if axes_in(*index) else [])]
        is_short = space.short and space.short[0] in axes_in(*index)
        return [(operand.value, index, [*each_other, space.short if is_short else space.row])]

    def views(
        self, operand: Operand, tensor_of: Callable[[Value], Any], size: Callable[[Extent], Any]
    ) -> list[Any]:
        return [
            laid_out(tensor_of(value), index, groups, size) for value, index, groups in self.parts(operand)
        ]


def _gates(value: Node, known: dict[Node, list[Node]]) -> list[Node]:
    """The per-row arrays whose zeros make the value zero, the outermost factor first."""
    if value not in known:
        parts, found = value.arguments, []
        if value.op == Op.ARRAY and value.role == Role.SCALAR:
            found = [value]
        elif (
            value.op == Op.COMPARE
            and value.detail is operator.ne
            and graph.known(parts[1]) == 0
            and parts[1].op == Op.CONSTANT
        ):
            found = _gates(parts[0], known)
        elif value.op in (Op.MULTIPLY, Op.AND):
            found = _gates(parts[1], known) + _gates(parts[0], known)
        elif value.op in (Op.ADD, Op.SUBTRACT, Op.RESULTS):
            found = [
                each for each in _gates(parts[0], known) if all(each in _gates(part, known) for part in parts)
            ]
        elif value.op == Op.SELECT and parts[2].op == Op.CONSTANT and parts[2].detail == 0:
            found = _gates(parts[0], known) + _gates(parts[1], known)
        elif value.op == Op.SELECT and parts[1].op == Op.CONSTANT and parts[1].detail == 0:
            found = _gates(parts[2], known)
        elif value.op in (Op.NEGATE, Op.CONVERT, Op.ROUND, Op.DETACH, Op.DIVIDE, Op.SUM):
            found = _gates(parts[0], known)
        known[value] = list(dict.fromkeys(found))
    return known[value]


def _test_of(operand: Operand, lowering: Lowering) -> Any:
    """The same for two operands that are zero in the same rows, such as `labels != -100` written twice."""
    value, index, tests = operand.value, operand.index, []
    while (
        (maker := value.maker) is not None
        and maker.statement.epoch == lowering.epoch
        and len(maker.inputs) == 1
    ):
        source = maker.inputs[0]
        if is_view(maker):
            try:
                index = lowering.space.through(maker, index)
            except Misfit:
                break
        elif maker.name in ("ne", "ge", "gt") and isinstance(maker.arguments[1], int):
            tests.append((maker.name, maker.arguments[1]))
        elif not (
            maker.name == "clone" or (maker.name == "to_copy" and source.element == "bool" and not tests)
        ):
            break
        value = source
    return value, index, *tests


def _mask_of(root: Node, lowering: Lowering) -> Operand | None:
    operands = [
        each for each in lowering.inputs if isinstance(each, Operand) and each.node.role == Role.SCALAR
    ]
    firsts: dict[Any, Node] = {}
    known = {
        each.node: [] if each.is_differentiated else [firsts.setdefault(_test_of(each, lowering), each.node)]
        for each in operands
    }
    gates: list[Operand] = [lowering.inputs[each.detail] for each in _gates(root, known)]
    usable = [each for each in gates if axes_in(*each.index)]
    return min(usable, key=lambda each: each.value.is_real, default=None) if lowering.space.row else None


def _results(
    lowering: Lowering,
    members: list[Operation],
    sums: Collection[Operation],
    is_large: Callable[[Value], bool],
) -> list[Result]:
    """Lowers the small values in their order, so that the first one which fails gets the blame."""
    found: list[Result] = []
    space = lowering.space
    for operation, value in [(each, result) for each in members for result in each.results if result.users]:
        is_result = any(reader not in lowering.members for reader in readers_of(value, lowering.epoch))
        try:
            if operation in sums:
                index, term = lowering.term(value, sums, is_result)
                kept = axes_in(*index)
                others = [each.kept for each in found if each.kept is not None]
                if is_result and ((space.row and kept) or any(each != kept for each in others)):
                    raise Refusal("it sums along other axes than the fused loss")
                factors = list(dict.fromkeys(lowering.factors[value]))
                if is_result and kept and factors:
                    raise Refusal("it scales only the sums of a fused loss, which are small")
                found += [Result(value, term, kept, factors)] if is_result else []
            elif is_result or not is_large(value):
                each = lowering.at(value, index := lowering.index_of(value), is_result)
                if is_result and set(axes_in(*index)) != set(space.others):
                    raise Misfit
                found += [Result(value, each, None, [])] if is_result else []
        except Misfit:
            raise Refusal(OTHER_AXES, operation) from None
        except Refusal as refusal:
            raise Refusal(refusal.reason, refusal.operation or operation) from None
    return found


def _later_uses(result: Result, members: Collection[Operation], epoch: int) -> list[Operation]:
    """The operations outside the region that pass a gradient to the result."""
    readers = readers_of(result.value, epoch)
    outside = [each for each in readers if isinstance(each, Operation) and each not in members]
    return [each for each in outside if result.value.requires_grad and each.results[0].requires_grad]


def _is_only_added(uses: list[Operation], epoch: int) -> bool:
    """Whether the gradient that those operations pass on is 1, so that nothing has to be scaled by it."""
    later = [
        each
        for use in uses
        for each in readers_of(use.results[0], epoch)
        if isinstance(each, Operation) and each.results[0].requires_grad
    ]
    return all(use.name in ("add", "to_copy", "clone") for use in uses) and (
        not later or _is_only_added(later, epoch)
    )


def _in_order_of_use(
    results: list[Result], members: Collection[Operation], epoch: int
) -> tuple[list[Result], bool]:
    """The likely loss first, and whether its gradient alone will probably be asked for."""
    losses = [each for each in results if each.kept == [] and each.value.requires_grad]
    if not losses:
        return results, False

    def rank(result: Result) -> tuple[bool, int]:
        return bool(_later_uses(result, members, epoch)), len(graph.in_order(result.node))

    loss = max(losses, key=rank)
    others = [each for each in results if each is not loss]
    is_alone = not any(_later_uses(each, members, epoch) for each in others)
    # Scaling the gradients afterwards moves as much as a second pass, but that would repeat a product.
    has_product = any(each.name in PRODUCTS for each in members)
    return [loss, *others], is_alone and (
        has_product or _is_only_added(_later_uses(loss, members, epoch), epoch)
    )


def _kinds(root: Node, lowering: Lowering) -> dict[int, str]:
    arrays = {each.detail for each in graph.in_order(root) if each.op in (Op.ARRAY, Op.INDICES)}
    operands: dict[int, Operand] = {position: lowering.inputs[position] for position in sorted(arrays)}
    spanned = {axis for operand in operands.values() for axis in axes_in(*operand.index)}
    if not spanned.issuperset(lowering.space.axes):
        raise Refusal("it repeats the same work along an axis")
    plain = PER_ROW if lowering.space.row else ELEMENT
    kinds = {
        position: ROW if operand.node.role == Role.ROW else plain if axes_in(*operand.index) else OPTION
        for position, operand in operands.items()
    }
    return dict(sorted(kinds.items(), key=lambda item: item[1] != OPTION))


def _returned(result: Result) -> Node:
    found = quotients.with_numerator(
        result.node, [each.node for each in result.factors if each.value.count == 1]
    )
    # A result has its tensor's type, and axes or none, even where it is a constant.
    return node(Op.CONVERT, found, role=Role.SCALAR) if found.role == Role.NUMBER else found


def region_of(
    code: Code,
    lowering: Lowering,
    members: list[Operation],
    sums: Collection[Operation],
    is_large: Callable[[Value], bool],
) -> Region:
    """Raises a `Refusal` that names an operation to leave out, or `Refined`."""
    results = _results(lowering, members, sums, is_large)
    last = max(results, key=lambda each: each.value.maker.order).value.maker  # type: ignore[union-attr]
    if len(results) + bool(lowering.faults) > MAX_RESULTS or len(lowering.space.axes) > _MOST_AXES:
        raise Refusal(TOO_LARGE, last)
    results, is_one_pass = _in_order_of_use(results, lowering.members, lowering.epoch)

    nodes = [_returned(each) for each in results]
    if lowering.faults:
        nodes.append(functools.reduce(functools.partial(node, Op.OR), lowering.faults))
    root = nodes[0] if len(nodes) == 1 and results[0].value.is_real else node(Op.RESULTS, *nodes)
    whole = [
        each
        for each in lowering.inputs
        if isinstance(each, Operand) and set(lowering.space.row) & set(axes_in(*each.index))
    ]
    if whole:
        root = graph.rewritten(root, lambda each: whole[0].node if each is ANY_ROW else each)
    try:
        if ANY_ROW in graph.in_order(root):
            raise Refusal("it reads no tensor along the row")
        found = program.program_for(fused.PASTED, root, _kinds(root, lowering), code.default_real)
    except (TraceError, program.TooManyNumbers):
        raise Refusal(TOO_LARGE, last) from None
    except Refusal as refusal:
        raise Refusal(refusal.reason, last) from None
    mask = _mask_of(node(Op.RESULTS, *[each.node for each in results]), lowering)
    checks = [*lowering.labels], bool(lowering.faults)
    region = Region(members, lowering.space, found, lowering.inputs, results, mask, is_one_pass, *checks)
    region.widening = widening_for(code, region.operands, lowering.space.others, is_large)
    return region
