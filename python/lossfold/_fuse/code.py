"""Captured code as data: the user's calls, the ATen operations that they run, and the tensors between."""

import functools
import math
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

import sympy
import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves

Extent: TypeAlias = Any  # A SymPy expression, whose symbols are the sizes that may change between calls.

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def expression_of(number: Any) -> Extent:
    return sympy.expand(number.node.expr) if isinstance(number, SYMBOLIC) else sympy.sympify(number)


def example_of(number: Any) -> int:
    """A size in the call that was captured, or 0 if it depends on a tensor's contents."""
    return int((number.node.hint or 0) if isinstance(number, torch.SymInt) else number)


def product(extents: Any) -> Extent:
    return sympy.expand(sympy.Mul(*extents))


def with_order_of(tensor: Any, model: Tensor) -> Any:
    """The tensor, dense, with its axes in the same order in memory as the model's."""
    order = sorted(range(model.dim()), key=lambda dim: -example_of(model.stride(dim)))
    if order == sorted(order):
        return tensor.contiguous()
    return tensor.permute(order).contiguous().permute([order.index(dim) for dim in range(len(order))])


def by_name(target: Any, arguments: Any, keywords: dict[str, Any]) -> dict[str, Any]:
    """An operator's arguments, by their names in its schema."""
    return dict(zip((each.name for each in target._schema.arguments), arguments, strict=False)) | keywords


def values_in(structure: Any) -> list["Value"]:
    return [each for each in tree_leaves(structure) if isinstance(each, Value)]


@dataclass(eq=False, repr=False)
class Value:
    """A tensor at one moment. An operation in place makes a new value."""

    example: Tensor  # A fake tensor, which has no elements.
    requires_grad: bool
    maker: "Operation | None" = None  # None for an input, or a result of a pinned statement.
    users: list["Operation | Statement"] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.shape = tuple(map(expression_of, self.example.shape))
        self.count = math.prod(map(example_of, self.example.shape))
        self.bytes = self.count * self.example.dtype.itemsize
        self.element = str(self.example.dtype).removeprefix("torch.")
        self.is_real = self.example.dtype.is_floating_point

    @property
    def is_exposed(self) -> bool:
        """Whether the user can ask for its gradient, or hook it, as when it is returned."""
        return self.requires_grad and any(
            isinstance(each, Statement) and each.ends_epoch for each in self.users
        )


@dataclass(eq=False, repr=False)
class Operation:
    """A call of an ATen operator. It has no effect but its results."""

    target: Any
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    has_gradients: bool
    statement: "Statement"
    results: list[Value] = field(default_factory=list)
    order: int = 0

    def __post_init__(self) -> None:
        self.name: str = self.target.overloadpacket.__name__.strip("_")
        self.inputs = values_in((self.arguments, self.keywords))

    @functools.cached_property
    def given(self) -> dict[str, Any]:
        return by_name(self.target, self.arguments, self.keywords)

    @functools.cached_property
    def named(self) -> dict[str, Any]:
        """As `given`, with the defaults."""
        return {each.name: each.default_value for each in self.target._schema.arguments} | self.given

    @functools.cached_property
    def waits_for_a_number(self) -> bool:
        """Whether an argument comes from a tensor's `item()`."""
        given = tree_leaves((self.arguments, self.keywords))
        return any(isinstance(each, SYMBOLIC) and each.node.hint is None for each in given)

    @property
    def is_in_place(self) -> bool:
        return bool(self.target._schema.is_mutable)


@dataclass(eq=False, repr=False)
class Statement:
    """A node of Dynamo's graph.

    A pinned statement does something that lossfold does not model, so it runs as it is and in its turn. Any
    other stands for its operations. Nothing moves from one epoch to another: a statement that writes to a
    tensor, or that may change how operators behave, ends one.
    """

    node: fx.Node
    position: int
    epoch: int
    has_gradients: bool
    arguments: Any = ((), {})  # The node's, with a `Value` for each tensor.
    result: Any = None  # Likewise.
    operations: list[Operation] = field(default_factory=list)
    is_pinned: bool = True
    ends_epoch: bool = False
    is_in_place: bool = False  # Whether it writes to one of its inputs.

    @property
    def is_input(self) -> bool:
        """Dynamo passes a float that changes as a tensor, and takes its `item()` where it is first used."""
        is_float = isinstance(self.result, torch.SymFloat) and self.result.node.hint is not None
        return self.node.op == "placeholder" or (is_float and self.node.target == "item")

    @property
    def inputs(self) -> list[Value]:
        return values_in(self.arguments)

    @property
    def results(self) -> list[Value]:
        return values_in(self.result)


@dataclass
class Code:
    """Captured code. It has only the operations whose results are used."""

    statements: list[Statement]
    operations: list[Operation]
    examples: dict[Any, Any]  # The value of each symbol in the call that was captured.
    written: dict[int, int]  # By `storage_of`, the position of the last statement that may write there.
    default_real: str

    def example(self, extent: Extent) -> int:
        return int(sympy.sympify(extent).xreplace(self.examples))


class Maker(Protocol):
    """Tells a formula where its fake tensors came from."""

    def value_of(self, tensor: Tensor) -> Value | None: ...
    def tensor_of(self, value: Value) -> Tensor: ...
    def operation_of(self, tensor: Tensor) -> Operation | None: ...

    def hidden_maker_of(self, value: Value | None) -> Operation | None:
        """The value's operation, if a formula may read its inputs instead and no gradient would change."""


def storage_of(tensor: Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)
