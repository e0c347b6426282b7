"""Runs Dynamo's graph on fake tensors, and records the ATen operations of each of its calls.

The recorder sits below autograd and autocast. So PyTorch's composite functions, such as `cross_entropy` and
`normalize`, come apart by their own definitions, and autocast's conversions are operations like any other.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import sympy
import torch
from torch import Tensor, fx
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from .._torch import fused
from . import composites, operators
from .code import (
    SYMBOLIC,
    Code,
    Operation,
    Statement,
    Value,
    by_name,
    expression_of,
    storage_of,
    with_order_of,
)

SET_GRAD_MODE = torch._C._set_grad_enabled
AUTOCAST_DEPTHS: dict[Any, int] = {
    torch.amp.autocast_mode._enter_autocast: 1,
    torch.amp.autocast_mode._exit_autocast: -1,
}
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd

# Where the functions are from that do nothing but call ATen's operators.
_PLAIN_MODULES = (
    *("torch", "torch._C._linalg", "torch._C._nn", "torch._C._special", "torch._tensor", "torch.functional"),
    *("torch.nn.functional", "torch._refs", "torch._ops.aten", "_operator", "builtins", "math"),
)
_TRANSFORMS = ("functorch", "forward_ad", "inference_mode", "dual_level")
# Methods that change or hand out a tensor without any operator.
_UNSEEN_EFFECTS = ("backward", "register_hook", "retain_grad", "as_subclass", "untyped_storage")


class NotCaptured(Exception):
    """The whole graph stays PyTorch's. The message says why."""


def _tensors_in(structure: Any) -> list[Tensor]:
    return [each for each in tree_leaves(structure) if isinstance(each, Tensor)]


def _layout(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.dtype, tensor.device, *map(expression_of, tensor.shape)


def _strides(tensor: Tensor) -> list[Any]:
    pairs = zip(tensor.shape, tensor.stride(), strict=True)
    return [expression_of(stride) for extent, stride in pairs if expression_of(extent) != 1]


def _restrided(found: Tensor, model: Tensor) -> Tensor | None:
    """A formula's result with the strides of its operator's, on which a later `view` may rely."""
    if _strides(found) == _strides(model):
        return found
    found = with_order_of(found, model)
    return found if _strides(found) == _strides(model) else None


class _Recorder(TorchDispatchMode):
    """Records the operations of one statement. `values` has each tensor's current value, by its id."""

    def __init__(self, capture: "_Capture", statement: Statement) -> None:
        super().__init__()
        self.capture, self.statement = capture, statement
        self.values: dict[int, Value] = {}
        self.operations: list[Operation] = []
        self.written: list[Tensor] = []
        self.is_understood = True
        self.in_formula = False

    def value_of(self, tensor: Tensor) -> Value | None:
        return self.values.get(id(tensor)) or self.capture.values.get(id(tensor))

    def bind(self, tensor: Tensor, value: Value) -> None:
        self.capture.kept.append(tensor)
        self.values[id(tensor)] = value

    def operation_of(self, tensor: Tensor) -> Operation | None:
        maker = None if (value := self.value_of(tensor)) is None else value.maker
        return maker if maker is not None and maker.statement.epoch == self.statement.epoch else None

    def hidden_maker_of(self, value: Value | None) -> Operation | None:
        if value is None or (maker := value.maker) is None or maker.statement.epoch != self.statement.epoch:
            return None
        is_returned = any(user.op == "output" for user in maker.statement.node.users)
        return maker if maker.has_gradients == torch.is_grad_enabled() and not is_returned else None

    def tensor_of(self, value: Value) -> Tensor:
        tensor = value.example.detach()
        self.bind(tensor, value)
        return tensor

    @contextlib.contextmanager
    def recording_formula(self) -> Iterator[None]:
        before, self.in_formula = self.in_formula, True
        try:
            with self:
                yield
        finally:
            self.in_formula = before

    def __torch_dispatch__(self, target: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if target.namespace == "prim" or target.overloadpacket.__name__.startswith(("sym_", "is_")):
            return target(*args, **kwargs)
        with self:  # Without autograd, as in inference mode, composite operators arrive whole.
            is_composite = torch._C._dispatch_has_kernel_for_dispatch_key(target.name(), _COMPOSITE)
            if is_composite and (found := target.decompose(*args, **kwargs)) is not NotImplemented:
                return found
        found = target(*args, **kwargs)
        given = by_name(target, args, kwargs)
        written = [
            each.name for each in target._schema.arguments if each.alias_info and each.alias_info.is_write
        ]
        if "batch_norm" in target.name():  # Its schema does not say that it updates the running statistics.
            written += ["running_mean", "running_var"]
        changed = _tensors_in([given.get(name) for name in written])
        self.written += changed
        if self.is_understood:
            is_private = not changed or (written == ["self"] and self.capture.is_private(args[0], self))
            self.is_understood = is_private and self._record(target, args, kwargs, found)
        return found

    def _record(self, target: Any, args: Any, kwargs: dict[str, Any], found: Any) -> bool:
        name, results = target.overloadpacket.__name__.strip("_"), _tensors_in(found)
        if target.namespace != "aten" or not results or torch.Tag.inplace_view in target.tags:
            return False
        if name in operators.VIEWS and results[0].dtype != args[0].dtype:
            return False
        if name != "lift_fresh" and any(self.value_of(each) is None for each in _tensors_in((args, kwargs))):
            return False
        if name in composites.FORMULAS and (
            parts := self._by_formula(name, args, kwargs, results, target._schema.is_mutable)
        ):
            for result, value in zip(results, parts, strict=True):
                self.bind(result, value)
            return True
        if name not in operators.KNOWN and not (self.in_formula and name != "lift_fresh"):
            return False
        arguments, keywords = tree_map_only(Tensor, self.value_of, (tuple(args), kwargs))
        operation = Operation(target, arguments, keywords, torch.is_grad_enabled(), self.statement)
        passes = operation.has_gradients or operation.is_in_place
        sources = operation.inputs if operation.has_gradients else operation.inputs[:1]
        has_gradient = passes and name != "detach" and any(each.requires_grad for each in sources)
        for result in results:
            operation.results.append(Value(result, has_gradient and result.is_floating_point(), operation))
            self.bind(result, operation.results[-1])
        self.operations.append(operation)
        return True

    def _by_formula(
        self, name: str, args: Any, kwargs: dict[str, Any], results: list[Tensor], is_in_place: bool
    ) -> list[Value]:
        """The values of the operator's results by its formula, or none."""
        if is_in_place and not torch.is_grad_enabled() and args[0].requires_grad:
            return []
        with self.recording_formula():
            found = _tensors_in(composites.FORMULAS[name](self, *args, **kwargs))
            if list(map(_layout, found)) != list(map(_layout, results)):
                return []
            laid_out = list(map(_restrided, found, results))
        values = [None if each is None else self.value_of(each) for each in laid_out]
        return [] if None in values or not self.is_understood else values  # type: ignore[return-value]


class _Capture:
    def __init__(self, nodes: list[fx.Node]) -> None:
        self.values: dict[int, Value] = {}
        self.kept: list[Tensor] = []  # So that no id is used twice.
        self.statements: list[Statement] = []
        self.examples: dict[Any, Any] = {}
        self.written: dict[int, int] = {}
        self._found: dict[fx.Node, Any] = {}  # Each node's fake result, or the node if it has none.
        self._positions = {node: position for position, node in enumerate(nodes)}
        self._shared: set[int] = set()  # The storages that a pinned statement has seen.
        self._last_uses: dict[int, dict[int, int]] = {}  # By storage, then by the id of a tensor in it.
        self._epoch = 0

    def is_private(self, tensor: Tensor, recorder: _Recorder) -> bool:
        """Whether only later uses of this very tensor can see a write to it."""
        storage, now = storage_of(tensor), recorder.statement.position
        uses = self._last_uses.get(storage, {})
        return (
            storage not in self._shared
            and recorder.operation_of(tensor) is not None
            and all(last < now or other == id(tensor) for other, last in uses.items())
            # A view that the statement made itself would hide the write from its base.
            and (id(tensor) in uses or not operators.is_view(recorder.operation_of(tensor)))
        )

    def _described(self, structure: Any) -> Any:
        return tree_map_only(Tensor, lambda tensor: self.values[id(tensor)], structure)

    def add(self, node: fx.Node, real: Any) -> None:
        statement = Statement(node, self._positions[node], self._epoch, torch.is_grad_enabled())
        args, kwargs = fx.map_arg((node.args, node.kwargs), self._found.__getitem__)
        statement.arguments = self._described((args, kwargs))
        if node.target is SET_GRAD_MODE:
            SET_GRAD_MODE(*args)
            return
        if node.op == "placeholder":
            found = _fresh(node.meta["example_value"], real)
        elif node.op == "call_function" and node.target in AUTOCAST_DEPTHS:
            found, statement.ends_epoch = node.target(*args, **kwargs), True  # type: ignore[operator]
            statement.arguments = (node.args, node.kwargs)
        elif _is_plain(node):
            found = self._run(statement, args, kwargs)
        else:
            found = tree_map_only(Tensor, _fresh, node.meta.get("example_value"))
            found = found if _is_data(found) and found is not None else node
            statement.ends_epoch = node.op != "get_attr"
            if node.op != "output":
                self._note_writes(statement, _tensors_in((args, kwargs)))
        if statement.is_pinned:
            self._pin(statement, _tensors_in((args, kwargs)), found)
        statement.result = self._described(found)
        self._found[node] = found
        last = max((self._positions[user] for user in node.users), default=0)
        for tensor in _tensors_in(found):
            uses = self._last_uses.setdefault(storage_of(tensor), {})
            uses[id(tensor)] = max(last, uses.get(id(tensor), 0))
        self.statements.append(statement)
        self._epoch += statement.ends_epoch

    def _note_writes(self, statement: Statement, tensors: list[Tensor]) -> None:
        self.written.update({storage_of(tensor): statement.position for tensor in tensors})

    def _pin(self, statement: Statement, given: list[Tensor], found: Any) -> None:
        for tensor in _tensors_in(found):
            if type(tensor) is not FakeTensor or tensor.layout != torch.strided or tensor.is_nested:
                raise NotCaptured("it has a tensor that is sparse, nested or of a subclass")
            self.kept.append(tensor)
            self.values[id(tensor)] = Value(tensor, tensor.requires_grad)
        self._shared.update(map(storage_of, given + _tensors_in(found)))
        sizes = [extent for tensor in _tensors_in(found) for extent in tensor.shape]
        for number in (*tree_leaves(found), *sizes):
            if isinstance(number, SYMBOLIC) and isinstance(number.node.expr, sympy.Symbol):
                self.examples.setdefault(number.node.expr, number.node.hint or 0)

    def _run(self, statement: Statement, args: Any, kwargs: dict[str, Any]) -> Any:
        node, recorder = statement.node, _Recorder(self, statement)
        name = node.target if isinstance(node.target, str) else node.target.__name__
        if name in composites.CALLS:
            with recorder.recording_formula():
                found = composites.CALLS[name](*args, **kwargs)
        elif node.op == "call_method":
            with recorder:
                found = getattr(args[0], name)(*args[1:], **kwargs)
        else:
            with recorder:
                found = node.target(*args, **kwargs)  # type: ignore[operator]
        changes_flags = name in ("requires_grad_", "detach_", "setattr") or "autocast" in name
        is_effect = (found is None and name != "setitem") or changes_flags or not _is_data(found)
        numbers = [each for each in tree_leaves(found) if isinstance(each, SYMBOLIC)]
        statement.is_pinned = (
            is_effect
            or not recorder.is_understood
            or any(not each.node.expr.free_symbols <= set(self.examples) for each in numbers)
            or not all(_agrees(each, recorder.value_of(each)) for each in _tensors_in(found))
        )
        if statement.is_pinned:
            statement.ends_epoch = changes_flags or bool(recorder.written)
            self._note_writes(statement, recorder.written)
            if numbers:  # This run made new symbols for them, but later shapes have Dynamo's.
                return node.meta["example_value"]
            return found if _is_data(found) else node
        statement.operations = recorder.operations
        given = set(map(storage_of, _tensors_in((args, kwargs))))
        statement.is_in_place = not given.isdisjoint(map(storage_of, recorder.written))
        self.values.update(recorder.values)
        return found


def _agrees(tensor: Tensor, value: Value | None) -> bool:
    """Under `no_grad` a view claims to require a gradient, but passes none on."""
    return value is not None and (
        tensor.requires_grad == value.requires_grad or operators.is_view(value.maker)
    )


def _is_data(found: Any) -> bool:
    plain = (Tensor, *SYMBOLIC, bool, int, float, torch.dtype, torch.device, torch.Size, type(None))
    return all(isinstance(each, plain) for each in tree_leaves(found))


def _is_plain(node: fx.Node) -> bool:
    if node.op == "call_method":
        return node.target not in _UNSEEN_EFFECTS and "example_value" in node.args[0].meta  # type: ignore[union-attr]
    module = getattr(node.target, "__module__", None)
    return node.op == "call_function" and module in _PLAIN_MODULES and hasattr(node.target, "__name__")


def _fresh(fake: Any, real: Any = None) -> Any:
    """An example that Dynamo's own run has not changed, and that this run may change."""
    if not isinstance(fake, Tensor):
        return fake
    if isinstance(real, Tensor) and type(real) not in (Tensor, torch.nn.Parameter, FakeTensor):
        raise NotCaptured(f"it has a tensor of the subclass {type(real).__name__}")
    if not fake.requires_grad:
        return fake if real is not None else fake.detach()
    found = fake.detach().requires_grad_((fake if real is None else real).requires_grad)
    if real is not None and real.is_leaf:
        return found
    with torch.enable_grad():  # A leaf could not be changed in place.
        return _Computed.apply(found)


class _Computed(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, tensor: Tensor) -> Tensor:
        return tensor.new_empty_strided(tensor.shape, tensor.stride())


def _used_operations(statements: list[Statement]) -> list[Operation]:
    """Links each value to its users, and drops the operations that have none."""
    used: list[Operation] = []
    for statement in reversed(statements):
        for value in statement.inputs if statement.is_pinned else ():
            value.users.append(statement)
        for operation in reversed(statement.operations):
            if any(result.users for result in operation.results):
                used.append(operation)
                for value in operation.inputs:
                    value.users.append(operation)
        statement.operations = [each for each in statement.operations if any(r.users for r in each.results)]
    used.reverse()
    for order, operation in enumerate(used):
        operation.order = order
    return used


@contextlib.contextmanager
def _modes_restored() -> Iterator[None]:
    """The graph may switch modes for good. And neither autocast's cache nor a checkpoint may keep fakes."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.autograd.graph.saved_tensors_hooks(Tensor.detach, Tensor.detach))
        stack.enter_context(torch.set_grad_enabled(torch.is_grad_enabled()))
        for side in ("cpu", "cuda"):
            stack.callback(torch.set_autocast_enabled, side, torch.is_autocast_enabled(side))
            stack.callback(torch.set_autocast_dtype, side, torch.get_autocast_dtype(side))
        stack.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        yield


def _equate_sizes(examples: list[Any]) -> None:
    """Takes sizes that are equal now for one size. Dynamo guards on that, and captures again if it fails.

    It gives each tensor's axes symbols of their own, and neither `gather` nor `view` ties them together.
    """
    sizes = [extent for tensor in _tensors_in(examples) for extent in tensor.shape]
    firsts: dict[int, Any] = {}
    for size in sizes:
        if isinstance(size, torch.SymInt) and size.node.hint is not None:
            bool(size == firsts.setdefault(size.node.hint, size))
    # An integer such as `vocab_size` may stand for a size too.
    symbols = set(map(expression_of, sizes))
    firsts |= {size: size for size in sizes if isinstance(size, int) and size > 1}
    for number in examples:
        if isinstance(number, torch.SymInt) and expression_of(number) not in symbols:
            bool(number == firsts.get(number.node.hint, number))


def _fixes_sizes(code: Code, examples: list[Any]) -> bool:
    """Fixes each size of a gather's tensor that is fixed in its indices, or the reverse, if there is any."""
    symbols = set()
    for gather in [each for each in code.operations if each.name == "gather"]:
        pairs = enumerate(zip(gather.inputs[0].shape, gather.inputs[1].shape, strict=False))
        for a, b in [pair for dim, pair in pairs if dim not in operators.reduced_dims(gather)]:
            if (a.is_Integer or b.is_Integer) and code.example(a) == code.example(b):
                symbols |= (a - b).free_symbols
    sizes = [extent for tensor in _tensors_in(examples) for extent in tensor.shape]
    return bool([int(size) for size in sizes if expression_of(size) in symbols])


def _run(nodes: list[fx.Node], inputs: Sequence[Any], fake_mode: Any) -> Code:
    found = _Capture(nodes)
    real = dict(zip([node for node in nodes if node.op == "placeholder"], inputs, strict=True))
    new_symbols = fake_mode.shape_env.ignore_fresh_unbacked_symbols()
    with _modes_restored(), fake_mode, enable_python_dispatcher(), new_symbols:
        for node in nodes:
            torch.set_autocast_cache_enabled(False)  # It would hide conversions.
            try:
                found.add(node, real.get(node))
            except NotCaptured:
                raise
            except Exception as error:
                raise NotCaptured(f"{node.name} does not run on fake tensors ({error!r:.200})") from error
    default_real = str(torch.get_default_dtype()).removeprefix("torch.")
    operations = _used_operations(found.statements)
    return Code(found.statements, operations, found.examples, found.written, default_real)


def capture(module: fx.GraphModule, inputs: Sequence[Any]) -> Code:
    """Raises `NotCaptured` for a graph that cannot be run here, or whose tensors are not ordinary."""
    nodes = list(module.graph.nodes)
    called = [node.target for node in nodes if node.op == "call_function"]
    names = " ".join(f"{getattr(target, '__module__', '')}.{target}" for target in called)
    if fused.is_transformed() or any(word in names for word in _TRANSFORMS):
        raise NotCaptured("it uses torch.func or forward mode, or it enters inference mode")
    examples = [node.meta.get("example_value") for node in nodes if node.op == "placeholder"]
    fake_mode = next((each.fake_mode for each in examples if isinstance(each, FakeTensor)), None)
    if fake_mode is None or fake_mode.shape_env is None:
        raise NotCaptured("it takes no ordinary tensors")
    _equate_sizes(examples)
    code = _run(nodes, inputs, fake_mode)
    return _run(nodes, inputs, fake_mode) if _fixes_sizes(code, examples) else code
