"""The class of every loss. It wraps a function that describes a call, and runs that call."""

import difflib
import functools
import importlib.util
import inspect
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeAlias, TypeVar, cast

from .._arrays import evaluate, hessian
from .._arrays.head import Head
from .._arrays.labels import LabelMismatch
from .._arrays.linear import Linear
from .._compile.call import CLASS_WEIGHTS, OPTION_KINDS, Array, Call
from .._compile.describe import describe, option_position

HAS_TORCH = importlib.util.find_spec("torch") is not None
if TYPE_CHECKING or HAS_TORCH:
    from torch import Tensor, enable_grad
    from torch.compiler import is_dynamo_compiling
    from torch.overrides import handle_torch_function, has_torch_function

    from .._torch import fold, usual
    from .._torch.module import LossModule
else:
    from contextlib import nullcontext as enable_grad

_P = ParamSpec("_P")
_Result = TypeVar("_Result")
_Wrt: TypeAlias = int | str | Sequence[int | str] | None
_PLAIN = frozenset([str, bool, int, float, type(None)])  # The types of keywords that hold no array or state.


def needs_torch(what: str) -> ImportError:
    return ImportError(f"{what} needs PyTorch, which is not installed; a loss's value_and_grad does not")


def eagerly(method: Callable[_P, _Result]) -> Callable[_P, _Result]:
    """Makes torch.compile break its graph at this method, and run it eagerly."""

    @functools.wraps(method)
    def call(*arguments: _P.args, **keywords: _P.kwargs) -> _Result:
        if not is_dynamo_compiling():
            return method(*arguments, **keywords)
        from .._torch.compiling import outside_the_graph

        return cast("_Result", outside_the_graph(method, *arguments, **keywords))

    return call if HAS_TORCH else method


def _with_shared_keywords(function: Callable[..., Call]) -> inspect.Signature:
    """The function's signature as callers see it: with `**keywords` spelled out, and returning a tensor."""
    own = inspect.signature(function).parameters
    shared = inspect.signature(describe).parameters.values()
    return inspect.Signature(
        [each for each in own.values() if each.kind != each.VAR_KEYWORD]
        + [each for each in shared if each.kind == each.KEYWORD_ONLY and each.name not in own],
        return_annotation="Tensor",
    )


def _variables(call: Call, wrt: _Wrt, keywords: dict[str, Any]) -> tuple[int, ...]:
    """The positions among the call's arrays of the operands and options that `wrt` gives."""
    functor = call.recipe.functor
    if wrt is None:
        return functor.predictions()
    given = [i for i, kind in enumerate(functor.kinds) if kind not in (*OPTION_KINDS, CLASS_WEIGHTS)]
    asked = wrt if isinstance(wrt, Sequence) and not isinstance(wrt, str) else [wrt]
    items = [each if isinstance(each, str) else operator.index(each) for each in asked]
    positions = {each for each in items if isinstance(each, int)}
    if not positions <= set(range(len(given))) or len(set(items)) < len(items):
        raise ValueError(f"wrt must be distinct positions from 0 to {len(given) - 1}, not {wrt}")
    return tuple(
        option_position(call, each, keywords.get(each)) if isinstance(each, str) else given[each]
        for each in items
    )


class Loss(Generic[_P]):
    """A loss. Calling it returns a tensor that PyTorch can differentiate.

    Operands are tensors, other libraries' arrays or numbers, and broadcast together. A numeric option, such
    as `delta`, may be an array too, and then has a gradient. Every loss takes the keywords below. For a row
    loss they refer to the shape without its `axis`, and so apply to whole rows.

    Args:
        reduction: "mean", "sum", or "none" for each element's loss. A traced function that returns a tuple
            gives a tuple, and may have a reduction for each of its results.
        weight: Multiplies each element's loss. A mean divides by the sum of the kept weights.
        mask: Elements where it is zero are dropped, whatever they hold.
        ignore_nan: Drops the elements whose target is NaN.
        dim: The axes to reduce; by default, all.
        keepdim: Keeps those axes, with extent 1.
        group: Reduces over the ranks of this process group too, with gradients scaled for DDP.
        class_group: For a row loss, a process group whose ranks each hold a part of every row, in the ranks'
            order. Labels index the whole row.
    """

    __name__: str
    __qualname__: str
    _has_fixed_recipe = False

    def __init__(self, describe_call: Callable[_P, Call]) -> None:
        functools.update_wrapper(self, describe_call)
        self.__signature__ = _with_shared_keywords(describe_call)
        self._describe = describe_call

    def __repr__(self) -> str:
        return f"<lossfold loss {self.__name__}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        return self.__qualname__  # Pickled by name, as a function is.

    def __call__(self, /, *operands: _P.args, **keywords: _P.kwargs) -> "Tensor":
        given = (*operands, *keywords.values()) if keywords else operands
        if not HAS_TORCH:
            # Inside a traced function, the traced values record the call, as they do below with PyTorch.
            for override in (getattr(type(each), "__torch_function__", None) for each in given):
                if override is not None:
                    return cast("Tensor", override(self, (), operands, keywords))
            raise needs_torch("calling a loss")
        if has_torch_function(given):
            overridden: Tensor = handle_torch_function(self, given, *operands, **keywords)
            return overridden
        if is_dynamo_compiling():
            from .._torch.compiling import unbroken_under_transforms

            with unbroken_under_transforms():
                in_graph: Tensor = fold.fold_any(self._describe(*operands, **keywords))
            return in_graph
        try:
            if self._has_fixed_recipe and (not keywords or _PLAIN.issuperset(map(type, keywords.values()))):
                repeated = usual.try_usual(self._describe, operands, (*keywords.items(),) if keywords else ())
                if repeated is not None:
                    return repeated
            call = self._describe(*operands, **keywords)
        except TypeError as error:
            self._blame_keyword(error, keywords)
            raise
        try:
            found: Tensor = fold.fold(call)
        except LabelMismatch as error:
            raise self._naming_arguments(error, operands, keywords) from None
        return found

    def _naming_arguments(
        self, error: LabelMismatch, operands: Sequence[Any], keywords: dict[str, Any]
    ) -> ValueError:
        """The error, with its arrays called by the names of this call's parameters."""
        parameters = inspect.signature(getattr(self, "__wrapped__", self._describe)).parameters.values()
        names = [each.name for each in parameters if each.kind < each.VAR_POSITIONAL]
        positional = {names[i] if i < len(names) else f"operand {i}": each for i, each in enumerate(operands)}
        return ValueError(f"{self.__name__}: {error.message(positional | keywords)}")

    def _blame_keyword(self, error: TypeError, given: Iterable[str], *also: str) -> None:
        """Raises a clearer error if a keyword `given` is neither the loss's nor among `also`."""
        parameters = _with_shared_keywords(getattr(self, "__wrapped__", self._describe)).parameters.values()
        named = [each.name for each in parameters if each.kind != each.VAR_POSITIONAL]
        known = list(dict.fromkeys([*named, "reduction", *also]))
        for name in given:
            # A traced row loss takes an axis that its function does not name.
            if name not in known and (name != "axis" or "'axis'" in str(error)):
                near = ["dim"] if name == "axis" else difflib.get_close_matches(name, known, 1)
                advice = f"Did you mean {near[0]!r}?" if near else f"It takes {', '.join(known)}."
                if name == "offset":
                    advice = "Write lossfold.linear(X, beta, offset)."
                raise TypeError(f"{self.__name__} has no keyword {name!r}. {advice}") from None

    @eagerly
    def value_and_grad(
        self, /, *operands: Any, wrt: _Wrt = None, **keywords: Any
    ) -> tuple[Array, tuple[Array, ...]]:
        """The loss and its gradients, from one pass, in arrays of the operands' library.

        Args:
            operands, keywords: As for calling the loss. One operand may be a `linear`.
            wrt: The positions of the operands to differentiate by; by default all but the target. A name
                stands for a library loss's option that is given as an array.

        Returns:
            The value, and a tuple of gradients. If the value has axes, the gradients are those of its sum.
            Several results come as a tuple, and the gradients are those of the first that has any.
        """
        call = self._describe_for_derivatives(operands, keywords)
        wanted = _variables(call, wrt, keywords)
        in_order = tuple(sorted(wanted))
        has_tensors = HAS_TORCH and any(isinstance(array, Tensor) for array in call.arrays)
        has_linear = any(isinstance(array, Linear) for array in call.arrays)
        runner = fold if has_tensors and not has_linear else evaluate
        try:
            value, gradients = runner.value_and_grad(call, in_order)
        except LabelMismatch as error:
            raise self._naming_arguments(error, operands, keywords) from None
        return value, tuple(gradients[in_order.index(position)] for position in wanted)

    @eagerly
    def value_grad_and_hessian(
        self, /, *operands: Any, wrt: _Wrt = None, **keywords: Any
    ) -> tuple[Array, Array, Array]:
        """What a fit needs: an elementwise loss, its gradient and its whole Hessian, computed in float64.

        The variables are one vector: the coefficients of a `linear` operand, and operands that are single
        numbers, such as a dispersion. Standard errors need `reduction="sum"`.

        Args:
            wrt: The positions of those operands, in the vector's order. By default they are all the
                predictions that are `linear` or single numbers.

        Returns:
            The value, the gradient as one vector, and the Hessian as a square matrix.
        """
        call = self._describe_for_derivatives(*self._with_variable_numbers(operands, keywords))
        wanted = _variables(call, wrt, keywords)
        try:
            return hessian.value_grad_and_hessian(call, wanted, is_chosen=wrt is not None)
        except LabelMismatch as error:
            raise self._naming_arguments(error, operands, keywords) from None

    def _with_variable_numbers(
        self, operands: Sequence[Any], keywords: dict[str, Any]
    ) -> tuple[Sequence[Any], dict[str, Any]]:
        """A hook for traced losses, which would otherwise treat an operand that is a number as a constant."""
        return operands, keywords

    def _describe_for_derivatives(self, operands: Sequence[Any], keywords: dict[str, Any]) -> Call:
        describe_call: Callable[..., Call] = self._describe
        try:
            with enable_grad():  # A traced function must see where it switches gradients off itself.
                call = describe_call(*operands, **keywords)
        except TypeError as error:
            self._blame_keyword(error, keywords, "wrt")
            raise
        if any(isinstance(array, Head) for array in call.arrays):
            raise TypeError(f"for linear of a matrix of weights, call {self.__name__} and then backward")
        return call

    def module(self, **keywords: Any) -> Any:
        """The loss as a `torch.nn.Module` that holds these keywords. See `LossModule`."""
        if not HAS_TORCH:
            raise needs_torch("a module")
        return LossModule(self, **keywords)


class FixedLoss(Loss[_P]):
    """A loss whose recipe depends on its options alone, so a repeated call need not be described."""

    _has_fixed_recipe = True
