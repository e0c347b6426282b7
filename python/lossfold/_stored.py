"""Opens what earlier releases stored. No other module knows of their formats.

| Release | Pickles | Exported graphs |
|---|---|---|
| 0.1 | Private modules and attributes | The operators `loss` and `loss_backward`, with numbered losses |
| 0.2 | The same, and kernel functions as C++ | Four operators' default overloads, with C++ types and source |

None of the stored C++ is compiled, except for a `CustomLoss`'s expression. It is parsed into today's
descriptions, so C++ names are free to change. python/tests/stored has files of each release.
"""

import copy
import functools
import inspect
import re
import sys
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

from . import math
from ._arrays.linear import Linear
from ._compile import call, definitions
from ._compile.call import Array, Functor, Recipe
from ._compile.elements import BOOL, FLOAT32, INT64
from ._compile.graph import FUNCTIONS, Step
from ._compile.versions import upgraded, with_record
from ._losses.custom import CustomLoss
from ._losses.loss import HAS_TORCH
from ._matrices.kernels import Kernel
from ._trace.traced import row_loss

if TYPE_CHECKING or HAS_TORCH:
    import torch
    from torch import Tensor

    from ._matrices.kernel_matrix import KernelMatrix
    from ._matrices.process import Likelihood
    from ._torch import fused, launch, ops
    from ._torch.head_autograd import head_results
    from ._torch.head_call import HeadCall
    from ._torch.module import LossModule, ModuleBase

# Functors

_KINDS = {
    "e": call.ELEMENT,
    "p": call.OPTION,
    "r": call.ROW,
    "c": call.CLASS_WEIGHTS,
    "n": call.PER_ROW,
    "i": call.LABEL,
}
_REDUCTIONS = (call.NONE, call.MEAN, call.SUM)
# The options that losses have gained since 0.2, after their others, with the values that they had then.
_ADDED_OPTIONS = {"entropy": (1.0,), "log_probability": (1.0,), "jensen_shannon": (0.5,)}
_LINKS = ("log", "identity", "softplus")
_CONSTANTS = ("none", "stirling", "exact", "deviance")
_COMPARISONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}

# The expressions in 0.2's traced functors, with {} for each variable. Each gives a step's operation, its
# element type or else that of its last argument, and its detail.
_EXPRESSIONS: dict[str, tuple[str, str | None, str | None]] = {
    "{} + {}": ("add", None, None),
    "{} - {}": ("subtract", None, None),
    "{} * {}": ("multiply", None, None),
    "{} / {}": ("divide", None, None),
    "-{}": ("negate", None, None),
    **{f"{{}} {symbol} {{}}": ("compare", BOOL, name) for symbol, name in _COMPARISONS.items()},
    "{} && {}": ("and", BOOL, None),
    "{} || {}": ("or", BOOL, None),
    "!{}": ("invert", BOOL, None),
    "{} ? {} : {}": ("select", None, None),
    "select({}, {}, {})": ("select", None, None),
    "isnan({})": ("is_nan", BOOL, None),
    "abs({})": ("abs", None, None),
    "pow({}, {})": ("power", None, None),
    "max({}, {})": ("maximum", None, None),
    "min({}, {})": ("minimum", None, None),
    "stop_gradient({})": ("detach", None, None),
    "R({})": ("convert", FLOAT32, None),
    "{} * R(1)": ("convert", FLOAT32, None),
    "{}.size()": ("size", INT64, None),
    "index({})": ("index", INT64, None),
    "{}[{}]": ("at", FLOAT32, None),
    "sum({})": ("sum", None, None),
    "max({})": ("first_extreme", None, "max"),
    "min({})": ("first_extreme", None, "min"),
    **{
        f"{name}({arguments})": ("function", None, name)
        for name in FUNCTIONS
        for arguments in ("{}", "{}, {}")
    },
}


def _leaf(expression: str) -> Step | None:
    if match := re.fullmatch(r"a(\d+)|python::as_real<R>\(a(\d+)\)", expression):
        return Step("array", FLOAT32, detail=int(match[1] or match[2]))
    if match := re.fullmatch(r"index_t\((a?)(-?\d+)\)", expression):
        return Step("array" if match[1] else "constant", INT64, detail=int(match[2]))
    if match := re.fullmatch(r"R\((-?0x.*)\)|(-?)detail::scalar::(nan|infinity)<R>\(\)", expression):
        return Step("constant", FLOAT32, detail=match[1] or match[2] + match[3])
    return None


def _steps_of(source: str) -> list[Step]:
    """The graph of a functor that 0.2 traced. Its reals are labelled float32, but follow the call's type."""
    steps: list[Step] = []
    positions: dict[str, int] = {}  # Of each variable's step.

    def add(op: str, element: str | None, *arguments: int, detail: Any = None) -> int:
        steps.append(Step(op, element or steps[arguments[-1]].element, arguments, detail))
        return len(steps) - 1

    def translate(shape: str, arguments: list[int]) -> int:
        first = arguments[0]
        match shape, steps[first].element:
            case ("split_logsumexp({})", _) | ("stop_gradient({})", "int64"):
                return first  # So the steps that use a split logsumexp get its row.
            case "{}.excess + {}.largest", _:
                return add("logsumexp", None, first)
            case "log_softmax({}, {})", _:
                return add("log_softmax", None, first)
            case "mean({})", _:
                total, size = add("sum", None, first), add("size", INT64, first)
                return add("divide", None, total, add("convert", FLOAT32, size))
            case "-{}", "int64":
                return add("subtract", None, add("constant", INT64, detail=0), first)
            case "{} != {}", "bool":
                return add("xor", BOOL, *arguments)
        if shape not in _EXPRESSIONS:
            raise ValueError(f"lossfold 0.2 did not write the expression {shape!r} in this stored function")
        op, element, detail = _EXPRESSIONS[shape]
        return add(op, element, *arguments, detail=detail)

    for variable, text in re.findall(r"^    auto (v\d+) = (.*);$", source, re.MULTILINE):
        expression = text.replace("lossfold::", "")
        if leaf := _leaf(expression):
            positions[variable] = add(leaf.op, leaf.element, detail=leaf.detail)
        else:
            arguments = [positions[name] for name in re.findall(r"\bv\d+", expression)]
            positions[variable] = translate(re.sub(r"\bv\d+", "{}", expression), arguments)
    return steps


@functools.cache
def _library_functor(name: str, kinds: tuple[str, ...], **variant: Any) -> Functor:
    """The library's functor with that name and those operands, whose variant agrees with the one given."""
    for each in definitions.library_definitions():
        is_named = (each.functor.name, each.functor.kinds) == (name, kinds)
        if is_named and all(variant.get(key, own) == own for key, own in each.variant.items()):
            return each.functor
    raise ValueError(f"no earlier release of lossfold had the stored loss {name!r}")


def _expression_of(name: str) -> tuple[str, list[str]]:
    """The expression and the arguments in a `CustomLoss`'s name."""
    arguments, _, expression = name[1:].partition(") ")
    return expression, arguments.split(", ")


@functools.lru_cache(maxsize=1024)
def _functor(name: str, cpp_type: str, letters: str, source: str) -> Functor:
    """From the fields of 0.2's `Functor`."""
    kinds = tuple(_KINDS[letter] for letter in letters)
    if cpp_type == "lossfold::expression::custom_loss":
        return definitions.expression_functor(*_expression_of(name))
    if cpp_type == "traced_loss" and not source.startswith("#include"):  # The library's kernel functions do.
        return definitions.traced_functor(name, kinds, FLOAT32, False, _steps_of(source))
    variant = dict(re.findall(r"(link|constant)::(\w+)", cpp_type))
    return _library_functor(name, kinds, **variant, has_options=cpp_type.endswith("<true>"))


# Pickles


# The next three classes stand for 0.2's named tuples, and their `__new__` returns today's object. Pickle's
# protocols 0 and 1 call `tuple.__new__` instead, and so leave an instance of the class itself.


class _Functor(tuple[str, ...]):
    def __new__(cls, *fields: str) -> Any:
        return _functor(*fields)


class _Kernel(Kernel, tuple[Any, ...]):  # type: ignore[misc]
    def __new__(cls, *fields: Any) -> Any:
        return Kernel(*fields)

    def __getattribute__(self, name: str) -> Any:
        if name not in Kernel.__annotations__:
            return super().__getattribute__(name)
        functor, *others = self
        return getattr(Kernel(_functor(*functor), *others), name)

    def __reduce__(self) -> tuple[Any, ...]:
        return copy.copy, (self.replace(),)


if TYPE_CHECKING or HAS_TORCH:

    class _Likelihood(Likelihood):
        gradient = gradient_errors = None  # type: ignore[assignment]

        def __new__(cls, *fields: Any) -> Any:
            return Likelihood._make((*fields, None, None))

        def __repr__(self) -> str:
            return repr(_Likelihood(*self))

        def __reduce__(self) -> tuple[Any, ...]:
            return Likelihood, (*self, None, None)


class _Hierarchy:
    tolerance: float


def _open_custom_loss(loss: CustomLoss, state: dict[str, Any]) -> None:
    """Only 0.1 pickled a `CustomLoss` with a state."""
    vars(loss).update({name: item for name, item in state.items() if name not in ("_loss", "_arguments")})
    CustomLoss.__init__(loss, *_expression_of(state["_loss"][0]))


def _upgraded_module(module: Any, state: dict[str, Any]) -> dict[str, Any]:
    attributes = dict(state)
    if "ignore_nan" in attributes and "_names" not in attributes:
        attributes.setdefault("keepdim", False)  # 0.1 lacked it.
    loss = attributes.pop("_loss") if isinstance(module, LossModule) else None
    keywords = attributes.pop("_names", ())
    return with_record(attributes, loss=loss, keywords=keywords)


def _upgraded_matrix(matrix: Any, state: dict[str, Any]) -> dict[str, Any]:
    attributes = dict(state)
    hierarchy: _Hierarchy | None = attributes.pop("_hierarchy")
    return with_record(attributes, tolerance=hierarchy and hierarchy.tolerance, takes_tensors=True, labels={})


_OLD_MODULES = (
    *("_call", "_custom", "_elementwise", "_formula", "_functional", "_jit", "_kernels", "_loss", "_modules"),
    *("_multinomial", "_rows", "_toolchain", "_traced"),
    *("_torch.hierarchy", "_torch.kernel_matrix", "_torch.matrix_calls", "_torch.process", "_torch.linear"),
)


def register_old_modules(public: dict[str, Any]) -> None:
    """Lets `pickle` import the private modules of earlier releases. One stand-in has all their names."""
    stand_in = ModuleType("lossfold._earlier_releases")
    vars(stand_in).update(
        public,
        Functor=_Functor,
        Kernel=_Kernel,
        Likelihood=_Likelihood if HAS_TORCH else None,
        Hierarchy=_Hierarchy,
        Linear=Linear,
        TracedLoss=row_loss,
    )
    for name in _OLD_MODULES:
        sys.modules[f"lossfold.{name}"] = stand_in


# Exported graphs

_CALL_OF_0_1 = (
    "Tensor[] operands, Tensor? weight, Tensor? mask, str name, int link, int constant, float eps, "
    "float total_weight, bool ignore_nan, int reduction, int[]? dims, ScalarType dtype"
)
_NAMES_OF_0_1 = {
    "poisson": "poisson_nll_loss",
    "negative_binomial": "negative_binomial_nll_loss",
    "zinb": "zinb_nll_loss",
}
_CALL_OF_0_2 = (
    "Tensor[] tensors, float[] numbers, bool[] is_tensor, ScalarType dtype, "
    "str name, str type, str kinds, str source, float[] parameters, int reduction, int[] dims, bool keepdim, "
    "bool weighted, bool masked, bool ignore_nan, int axis, int? ignored"
)


def _from_0_1(operands: list["Tensor"], weight: Array, mask: Array, *others: Any) -> tuple[Any, ...]:
    """The call's recipe, its arrays and its result's type."""
    name, link, constant, eps, total_weight, ignore_nan, reduction, dims, dtype = others
    arrays = [tensor for tensor in (*operands, weight, mask) if tensor is not None]
    device = next((tensor for tensor in arrays if not tensor.is_cpu), arrays[0]).device
    if name == "poisson_multinomial":
        functor = _library_functor("poisson_multinomial_loss", (call.ROW,) * 2, link=_LINKS[link])
        recipe = Recipe(functor, (total_weight, eps, 0.0), call.NONE, axis=dims[0])
    else:
        if name.startswith("("):
            functor = definitions.expression_functor(*_expression_of(name))
        else:
            variant = {"link": _LINKS[link], "constant": _CONSTANTS[constant]}
            functor = _library_functor(
                _NAMES_OF_0_1.get(name, name), (call.ELEMENT,) * len(operands), **variant
            )
        recipe = Recipe(
            functor,
            (eps,) if name == "poisson" else (),
            _REDUCTIONS[reduction],
            tuple(dims or ()),
            weighted=weight is not None,
            masked=mask is not None,
            ignore_nan=ignore_nan,
        )
    return recipe, tuple(tensor.to(device) for tensor in arrays), dtype


def _final_logits(scale: Any, cap: Any, logits: Any) -> Any:
    scaled = logits.double() * scale
    return math.where(cap != 0, cap * math.tanh(scaled / cap), scaled)


def _shard_logsumexp(scale: Any, cap: Any, logits: Any) -> Any:
    return math.logsumexp(_final_logits(scale, cap, logits))


def _shard_cross_entropy(
    scale: Any,
    cap: Any,
    on_each: Any,
    logits: Any,
    weights: Any,
    total: Any,
    pull: Any,
    on_label: Any,
    penalty: Any,
    label: Any,
) -> Any:
    """One rank's share of the loss. `total` is all ranks' logsumexp, and `pull` the derivative by it."""
    z = _final_logits(scale, cap, logits)
    target = math.where(math.index(z) == label, on_label, 0) + on_each * weights
    power = math.exp(z - total)
    share = math.sum(math.where(target == 0, 0, target * (total - z)) + pull * (power - math.detach(power)))
    return share + math.where((label >= 0) & (label < math.size(z)), penalty, 0)


# The two functors of 0.2's cross-entropy with `class_group`, which today has others.
_SHARD_FORMULAS: dict[str, Callable[..., Any]] = {
    "python::shard_logsumexp": _shard_logsumexp,
    "python::shard_cross_entropy": _shard_cross_entropy,
}


@functools.cache
def _shard_loss(cpp_type: str, letters: str) -> Any:
    formula = _SHARD_FORMULAS[cpp_type]
    names = zip(inspect.signature(formula).parameters, letters, strict=True)
    return row_loss(formula, per_row=[name for name, letter in names if letter != "r"])


def _from_0_2(
    tensors: list["Tensor"], numbers: list[float], is_tensor: list[bool], dtype: "torch.dtype", *others: Any
) -> tuple[Any, ...]:
    """The arguments of today's operators."""
    name, cpp_type, letters, source, options, reduction, dims, *other_fields = others
    arrays = ops.interleaved(tensors, numbers, is_tensor)
    if cpp_type in _SHARD_FORMULAS:
        traced = _shard_loss(cpp_type, letters)._describe(*arrays[: len(letters)]).recipe
        functor, options = traced.functor, traced.options
    else:
        functor = _functor(name, cpp_type, letters, source)
        options = () if cpp_type == "cross_entropy<false>" else (*options, *_ADDED_OPTIONS.get(cpp_type, ()))
    return ops.packed(
        Recipe(functor, tuple(options), _REDUCTIONS[reduction], tuple(dims), *other_fields), arrays, dtype
    )


def _loss_backward(upstream: "Tensor", wanted: list[bool], *old: Any) -> Any:
    positions = [position for position, is_wanted in enumerate(wanted) if is_wanted]
    return ops.gradients(upstream, positions, *ops.packed(*_from_0_1(*old)))


_LAYER = (
    "Tensor hidden, Tensor weight, Tensor? bias, Tensor? upstream, bool[] wanted, int chunk, "
    "ScalarType product"
)


def _linear_sweep(
    hidden: "Tensor",
    weight: "Tensor",
    bias: Array,
    upstream: Array,
    wanted: list[bool],
    chunk: int,
    product: "torch.dtype",
    position: int,
    *packed: Any,
) -> list["Tensor"]:
    """Each row's loss, and a place for each gradient. An exported graph is a forward pass, and reads none."""
    if upstream is not None:
        raise NotImplementedError("lossfold: a stored graph of linear_loss must be a forward pass")
    recipe, others, dtype = ops.unpacked(*packed)
    arrays = (*others[:position], hidden, *others[position:], weight, 0.0 if bias is None else bias)
    names = (launch.element_name(product),), (launch.element_name(dtype),)
    (losses,) = head_results(*HeadCall(recipe, arrays, (position,), *names, chunk).packed())
    return [losses, *(hidden.new_empty(0) for _ in wanted)]


def _linear_sweep_of_0_2(*arguments: Any) -> list["Tensor"]:
    """Its logits were the loss's first row."""
    *layer, packed = *arguments[:7], _from_0_2(*arguments[7:])
    return _linear_sweep(*layer, ops.unpacked(*packed)[0].functor.kinds.index(call.ROW), *packed)


def _define(name: str, schema: str, translation: Callable[..., Any]) -> None:
    ops.LIBRARY.define(name + schema)
    ops.LIBRARY.impl(name, translation, "CompositeImplicitAutograd")


CustomLoss.__setstate__ = _open_custom_loss  # type: ignore[attr-defined]
if HAS_TORCH:
    upgraded.register(ModuleBase, _upgraded_module)
    upgraded.register(KernelMatrix, _upgraded_matrix)
    _define("loss", f"({_CALL_OF_0_1}) -> Tensor", lambda *old: fused.reduce(*_from_0_1(*old)))
    _define("loss_backward", f"(Tensor upstream, bool[] wanted, {_CALL_OF_0_1}) -> Tensor[]", _loss_backward)
    _define("reduce", f"({_CALL_OF_0_2}) -> Tensor", lambda *old: ops.reduce(*_from_0_2(*old)))
    _define(
        "gradients",
        f"(Tensor upstream, int[] wanted, {_CALL_OF_0_2}) -> Tensor[]",
        lambda upstream, wanted, *old: ops.gradients(upstream, wanted, *_from_0_2(*old)),
    )
    _define(
        "partial", f"(int[] by, {_CALL_OF_0_2}) -> Tensor", lambda by, *old: ops.partial(by, *_from_0_2(*old))
    )
    _define("linear_sweep", f"({_LAYER}, {_CALL_OF_0_2}) -> Tensor[]", _linear_sweep_of_0_2)
    _define("linear_sweep.v1", f"({_LAYER}, int position, {ops.CALL}) -> Tensor[]", _linear_sweep)
