"""The template arguments of a call's kernels, and which compiled CPU kernel serves a call.

A GPU kernel is compiled for the exact types of its call. CPU kernels compile slowly, so a functor has a few
general ones: they convert blocks of any element type, and take a weight and a mask even if the call has none.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from .call import ELEMENT, INTEGER_KINDS, ROW, Functor, Recipe, constant_in_graphs
from .definitions import EXPRESSION, TRACED, definition_of, library_definitions

# These stand in place of an element type.
NUMBER = "number"  # A Python float, which is passed by value.
ANY = "any"  # An array whose element type is read at run time, on the CPU.

_LONG_INTEGERS = ("int32", "int64", "uint32", "uint64")


class LinearTypes(NamedTuple):
    """A `linear` operand. Its entry in `CallTypes.elements` is the type of its matrix."""

    position: int
    coefficients: str  # Their element type.
    has_offset: bool = False  # The offset is one more operand, after the mask.


class OtherResult(NamedTuple):
    """A result that is no mean, and so has a channel of its own: see python/include/results.hpp."""

    position: int  # Among the functor's results.
    element: str
    is_sum: bool


class ShardTypes(NamedTuple):
    """A kernel for rows that are split among ranks: see python/include/split_classes.hpp.

    The row's number is one more operand, after the mask.
    """

    variables: tuple[int, ...]  # The operands whose gradients this kernel or a later one writes.
    used: tuple[int, ...] = ()  # The results that it differentiates. Without any, it writes records.


class CallTypes(NamedTuple):
    """Everything about a call that its kernels are compiled for."""

    functor: Functor
    elements: tuple[str, ...]  # The types of the operands, the weight and the mask.
    result: str
    in_double: bool
    variables: tuple[int, ...] = ()  # The operands whose gradients are written.
    takes_upstream: bool = False  # Whether the gradients are multiplied by an upstream gradient.
    weighted: bool = False
    masked: bool = False
    ignores_nan: bool = False
    ignores_label: bool = False
    divides_by_weight: bool = False  # Whether the call is a mean over the weight that is kept.
    is_partial: bool = False  # Whether the value is a partial derivative, by operands chosen at run time.
    linear: LinearTypes | None = None
    # The operand whose rows of the Hessian are computed, in double. A linear operand's rows are an output
    # after its gradient. For a single number the value is the derivative by it, so the gradients are its row.
    hessian_rows: int | None = None
    # For a functor with several results: the positions of the means, whose type is `result`, and the rest.
    means: tuple[int, ...] = ()
    others: tuple[OtherResult, ...] = ()
    shard: ShardTypes | None = None
    written: tuple[str, ...] = ()  # The type of each of the variables' gradients, if not its operand's.
    specialized: str = ""  # The C++ type that stands for the functor's own: see `library_functor`.

    def has_offset(self) -> bool:
        return self.linear is not None and self.linear.has_offset

    def has_linear_hessian(self) -> bool:
        return self.linear is not None and self.hessian_rows == self.linear.position

    def value_is_derivative(self) -> bool:
        """Whether `hessian_rows` names a single number."""
        return self.hessian_rows is not None and not self.has_linear_hessian()

    def is_per_row(self, position: int) -> bool:
        return self.functor.of_rows() and not self.functor.is_row(position)

    def is_integer(self, position: int) -> bool:
        """Whether the functor takes that array's elements as integers."""
        if self.shard is not None and position == len(self.elements) - 1:
            return True
        return position < len(self.functor.kinds) and self.functor.kinds[position] in INTEGER_KINDS


def _needs_double(functor: Functor, elements: tuple[str, ...]) -> bool:
    """Whether a float result too is computed in double, as for integers that a float would round."""
    definition = definition_of(functor.description)
    if definition.origin == TRACED:
        return definition.in_double
    predictions = functor.predictions()
    return any(
        element in _LONG_INTEGERS and (position in predictions or definition.subtracts)
        for position, (element, kind) in enumerate(zip(elements, functor.kinds, strict=False))
        if kind in (ELEMENT, ROW)
    )


def types_of(
    recipe: Recipe, elements: tuple[str, ...], result: str, variables: tuple[int, ...] = (), **fields: Any
) -> CallTypes:
    """`fields` are the ones that a recipe does not decide, such as `is_partial`."""
    is_wide = result == "float64" and not recipe.reductions  # A mean of bools may be a double, too.
    return CallTypes(
        recipe.functor,
        elements,
        result,
        in_double=fields.get("is_partial") or is_wide or _needs_double(recipe.functor, elements),
        variables=variables,
        weighted=recipe.weighted,
        masked=recipe.masked,
        ignores_nan=recipe.ignore_nan,
        ignores_label=recipe.ignore_index is not None,
        divides_by_weight=recipe.divides_by_weight(),
        **fields,
    )


def _general_kernels(functor: Functor) -> list[CallTypes]:
    """The functor's general CPU kernels. There are none with integers, several results, or most rows."""
    definition = definition_of(functor.description)
    if (functor.of_rows() and not definition.precompiled) or set(functor.kinds) & set(INTEGER_KINDS):
        return []
    if functor.results:
        return []
    arity = len(functor.kinds)
    value = CallTypes(
        functor,
        (ANY,) * (arity + 2),
        ANY,
        in_double=False,
        weighted=True,
        masked=True,
        ignores_nan=not functor.of_rows(),
    )
    in_float = [value, value._replace(variables=functor.predictions(), takes_upstream=True)]
    means = [
        kernel._replace(elements=(ANY,) * (arity + 1), weighted=False, divides_by_weight=True)
        for kernel in in_float
        if definition.precompiles_mean
    ]
    in_double = value._replace(in_double=True)
    every_gradient = in_double._replace(variables=tuple(range(arity + 1)), takes_upstream=True)
    partials = [] if functor.of_rows() else [in_double._replace(is_partial=True)]
    return [*in_float, *means, in_double, every_gradient, *partials]


def precompiled_kernels(group: str, in_double: bool) -> list[CallTypes]:
    """The kernels in one of the wheel's shared libraries."""
    functors = [each.functor for each in library_definitions() if each.precompiled == group]
    return [each for functor in functors for each in _general_kernels(functor) if each.in_double == in_double]


def _first_serving(wanted: CallTypes, kernels: Sequence[CallTypes]) -> CallTypes | None:
    for kernel in kernels:
        if (
            kernel.is_partial == wanted.is_partial
            and kernel.divides_by_weight == wanted.divides_by_weight
            and wanted.linear is None
            and wanted.hessian_rows is None
            and wanted.shard is None
            and kernel.in_double >= wanted.in_double
            and kernel.weighted >= wanted.weighted
            and set(kernel.variables) >= set(wanted.variables)
        ):
            return kernel
    return None


def host_kernel(wanted: CallTypes) -> tuple[CallTypes, list[CallTypes]]:
    """The CPU kernel that does the work of `wanted`, and all the kernels in its shared library."""
    general = _general_kernels(wanted.functor)
    if (kernel := _first_serving(wanted, general)) is not None:
        definition = definition_of(wanted.functor.description)
        if definition.precompiled:
            return kernel, precompiled_kernels(definition.precompiled, kernel.in_double)
        # A CustomLoss is compiled once, for all its calls.
        return kernel, general if definition.origin == EXPRESSION else [kernel]
    kernel = wanted._replace(
        elements=tuple(own if wanted.is_integer(i) else ANY for i, own in enumerate(wanted.elements)),
        result=wanted.result if wanted.functor.results else ANY,
        others=tuple(each._replace(element=ANY, is_sum=False) for each in wanted.others),
        takes_upstream=bool(wanted.variables) and not (wanted.functor.results or wanted.shard),
        linear=wanted.linear and wanted.linear._replace(coefficients=ANY),
        written=(),
    )
    return kernel, [kernel]


@functools.lru_cache(maxsize=1024)
def _lacks_general_mean(
    description: str, in_double: bool, weighted: bool, variables: tuple[int, ...]
) -> bool:
    functor = definition_of(description).functor
    mean = CallTypes(functor, (), ANY, in_double, variables, weighted=weighted, divides_by_weight=True)
    kernels = _general_kernels(functor)
    return len(kernels) > 0 and _first_serving(mean, kernels) is None


@constant_in_graphs
def needs_two_sums(description: str, in_double: bool, weighted: bool, variables: tuple[int, ...]) -> bool:
    """Whether a CPU mean over the kept weight should be a quotient of two sums, to avoid a compile."""
    return _lacks_general_mean(description, in_double, weighted, variables)
