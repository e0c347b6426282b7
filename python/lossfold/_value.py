"""What a traced function sees in place of a tensor."""

import functools
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, NoReturn, TypeAlias

from ._formula import SELECT, Domain, Node, TraceError, as_integer, constant

Operand: TypeAlias = "Value | float"

INDEX = "lossfold::index({})"

# By torch's and NumPy's names. `_vocabulary` fills it.
FUNCTIONS: dict[str, Callable[..., Any]] = {}


def node_of(given: Any) -> Node:
    if isinstance(given, Value):
        return given.node
    if isinstance(given, Real) or (
        getattr(given, "shape", None) == () and not getattr(given, "requires_grad", False)
    ):
        return constant(float(given))
    raise TraceError(
        f"a formula takes its operands and numbers, not a {type(given).__name__}. "
        "Pass an array or a learned number as an operand or a keyword."
    )


def real(given: Any) -> Node:
    node = node_of(given)
    if node.domain == Domain.CONDITION:
        return Node(SELECT, (node, constant(1), constant(0)), is_row=node.is_row)
    return node


def condition(given: Any) -> Node:
    node = node_of(given)
    if node.domain == Domain.CONDITION:
        return node
    return Node("{} != {}", (node, constant(0)), Domain.CONDITION, node.is_row)


def combine(text: str, nodes: Sequence[Node], domain: Domain = Domain.REAL) -> "Value":
    return Value(Node(text, nodes, domain, any(node.is_row for node in nodes)))


def arithmetic(text: str, *operands: Any) -> "Value":
    return combine(text, [real(operand) for operand in operands])


def compare(symbol: str, *operands: Any) -> "Value":
    nodes = [real(operand) for operand in operands]
    if any(node.integer is not None and node.integer.text == INDEX for node in nodes):
        # A float cannot tell apart the indices of a long row.
        whole = [found for node in nodes if (found := as_integer(node)) is not None]
        nodes = whole if len(whole) == len(nodes) else nodes
    return combine(f"{{}} {symbol} {{}}", nodes, Domain.CONDITION)


def power(base: Any, exponent: Any) -> "Value":
    if isinstance(exponent, int | float) and exponent in (2, 3):
        square = arithmetic("{} * {}", base, base)
        return square if exponent == 2 else square * base
    return arithmetic("lossfold::pow({}, {})", base, exponent)


def _call_named(name: str, spelled: str, /, *operands: Any, **keywords: Any) -> Any:
    function = FUNCTIONS.get(name.removeprefix("special_").removeprefix("linalg_").strip("_"))
    if name.endswith("_") and not name.endswith("__"):
        raise TraceError(f"{spelled} changes a value in place. Write `x = x.{name[:-1]}(...)`.")
    if function is None:
        raise TraceError(
            f"{spelled} is not supported in a loss. Write it with the functions of lossfold.math, "
            "or compute it beforehand and pass it as an operand."
        )
    try:
        return function(*operands, **keywords)
    except TraceError:
        raise
    except TypeError as error:
        raise TraceError(
            f"{spelled} is not supported with these arguments ({error}). Leave them out."
        ) from None


def _operator(
    text: str,
) -> tuple[Callable[["Value", Operand], "Value"], Callable[["Value", Operand], "Value"]]:
    return (lambda a, b: arithmetic(text, a, b)), (lambda a, b: arithmetic(text, b, a))


def _comparison(symbol: str) -> Callable[[Any, Any], Any]:
    return lambda a, b: compare(symbol, a, b)


def _logic(symbol: str) -> Callable[["Value", Operand], "Value"]:
    return lambda a, b: combine(f"{{}} {symbol} {{}}", (condition(a), condition(b)), Domain.CONDITION)


def _refusal(problem: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any) -> NoReturn:
        raise TraceError(problem)

    return refuse


class Value:
    """One element, one row, or one number for a row. It has a tensor's arithmetic and methods."""

    def __init__(self, node: Node) -> None:
        self.node = node

    __add__, __radd__ = _operator("{} + {}")
    __sub__, __rsub__ = _operator("{} - {}")
    __mul__, __rmul__ = _operator("{} * {}")
    __truediv__, __rtruediv__ = _operator("{} / {}")
    __eq__ = _comparison("==")
    __ne__ = _comparison("!=")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    __and__ = __rand__ = _logic("&&")
    __or__ = __ror__ = _logic("||")
    __xor__ = __rxor__ = _logic("!=")
    __pow__ = power
    __hash__ = object.__hash__

    def __rpow__(self, base: float) -> "Value":
        return power(base, self)

    def __neg__(self) -> "Value":
        return arithmetic("-{}", self)

    def __pos__(self) -> "Value":
        return self

    def __abs__(self) -> "Value":
        return arithmetic("lossfold::abs({})", self)

    def __invert__(self) -> "Value":
        return combine("!{}", (condition(self),), Domain.CONDITION)

    def __getitem__(self, index: Any) -> "Value":
        parts = [part for part in (index if isinstance(index, tuple) else (index,)) if part is not Ellipsis]
        if not self.node.is_row and all(part is None for part in parts):
            return self  # As `x[..., None]`: a number broadcasts along a row as it is.
        position = None
        if self.node.is_row and len(parts) == 1 and isinstance(parts[0], Value | int):
            from_end = isinstance(parts[0], int) and parts[0] < 0
            position = as_integer(real(FUNCTIONS["size"](self) + parts[0] if from_end else parts[0]))
        if position is None or position.is_row:
            raise TraceError(
                "only a row can be indexed, by an integer or a per_row operand, as in `row[label]`. "
                "For a slice write `where(lossfold.math.index(row) < n, row, 0)`."
            )
        return Value(Node("{}[{}]", (self.node, position), reduces=True))

    __bool__ = _refusal(
        "`if`, `while`, `and`, `or`, `not`, `min` and `max` need a value that is not known while a loss is "
        "traced. Write `torch.where(condition, a, b)` or `lossfold.math.where`, with &, |, ~, `minimum` and "
        "`maximum`."
    )
    __float__ = __int__ = __index__ = __round__ = _refusal(
        "Python's `math` functions, `float`, `int` and `range` need a number that is not known while a "
        "loss is traced. Write `torch.exp` or `lossfold.math.exp` for `math.exp`, and take a loop's length "
        "from a closure."
    )
    __iter__ = __len__ = _refusal(
        "a row has no `len` and cannot be looped over. Write `row.size(-1)`, or `row.sum(-1)`."
    )
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _refusal(
        "// and % are not supported in a loss. Compute them beforehand, and pass the result as an operand."
    )
    __matmul__ = __rmatmul__ = _refusal("@ is not supported in a loss. For two rows write `(a * b).sum(-1)`.")
    __setitem__ = _refusal("a value cannot be changed in place. Write `x = where(condition, new, x)`.")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("dtype", "device"):
            return self  # For `other.to(x.dtype)`.
        if name == "shape":
            return _Shape(self)
        if name not in FUNCTIONS:
            _call_named(name, f"the method {name}")
        method = FUNCTIONS.get(f"Tensor.{name}")
        return functools.partial(
            _call_named, name if method is None else f"Tensor.{name}", f"the method {name}", self
        )

    @classmethod
    def __torch_function__(cls, function: Any, _types: Any, operands: Any = (), keywords: Any = None) -> Any:
        return _call_named(
            function.__name__, f"the function {function.__name__}", *operands, **(keywords or {})
        )

    def __array_ufunc__(self, function: Any, method: str, *operands: Any, **keywords: Any) -> Any:
        name = function.__name__ if method == "__call__" else f"{function.__name__}.{method}"
        return _call_named(name, f"numpy.{name}", *operands, **keywords)

    def __array_function__(self, function: Any, _types: Any, operands: Any, keywords: Any) -> Any:
        return _call_named(function.__name__, f"numpy.{function.__name__}", *operands, **keywords)


class _Shape:
    def __init__(self, row: Value) -> None:
        self._row = row

    def __getitem__(self, axis: int) -> Any:
        return FUNCTIONS["size"](self._row, axis)
