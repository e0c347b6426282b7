"""A traced function with several results: their types, what they depend on, and functors made of them.

A kernel differentiates only its functor's first result. So any other gradient comes from a functor that is
derived here, by editing the steps of the function's description.
"""

import functools
from collections.abc import Sequence
from typing import Any

from .call import MEAN, NONE, OPTION, SUM, Functor, Recipe, constant_in_graphs
from .definitions import definition_of, traced_functor
from .elements import BOOL, FLOAT32, FLOAT64, INT64, REALS
from .graph import Step


def result_elements(recipe: Recipe, default_real: str) -> tuple[str, ...]:
    """Each result's element type. Integers and bools are summed as int64; means and weights make reals."""

    def reduced(element: str, reduction: str) -> str:
        if element in REALS:
            return element
        if reduction == MEAN or recipe.weighted:
            return default_real
        return INT64 if reduction == SUM else element

    return tuple([reduced(own, recipe.reductions[i]) for i, own in enumerate(recipe.functor.results)])


def element_of_means(recipe: Recipe, results: Sequence[str]) -> str:
    """The type of the one array in which a kernel writes all the means."""
    is_wide = [results[i] == FLOAT64 for i, each in enumerate(recipe.reductions) if each == MEAN]
    return FLOAT64 if any(is_wide) else FLOAT32


@functools.lru_cache(maxsize=1024)
def _operands_of_each(description: str) -> list[frozenset[int]]:
    steps = definition_of(description).steps
    reached: list[frozenset[int]] = []
    for step in steps:
        if step.element not in REALS or step.op == "detach":
            reached.append(frozenset())
        elif step.op == "array":
            reached.append(frozenset([step.detail]))
        else:
            passing = step.arguments[:1] if step.op in ("with_value", "broadcast") else step.arguments
            reached.append(frozenset().union(*(reached[each] for each in passing)))
    return [reached[each] for each in steps[-1].arguments]


def variables_of(recipe: Recipe, result: int, wanted: Sequence[int]) -> tuple[int, ...]:
    """Those of the `wanted` arrays by which that result has a gradient. A weight reaches every result."""
    operands = _operands_of_each(recipe.functor.description)[result]
    return tuple([each for each in wanted if each in operands or each == len(recipe.functor.kinds)])


def likely_loss(recipe: Recipe, wanted: Sequence[int], among: Sequence[int]) -> int | None:
    """The first of the results `among` with a gradient by a `wanted` operand, or else by a wanted weight."""
    operands = [each for each in wanted if each < len(recipe.functor.kinds)]
    return next((each for each in among if variables_of(recipe, each, operands or wanted)), None)


def _steps_for(description: str, results: Sequence[int]) -> tuple[list[Step], list[int]]:
    """The steps that those results need, and each result's position among them."""
    steps = definition_of(description).steps
    roots = [steps[-1].arguments[each] for each in results]
    # Every number stays, so that the functor takes the same options.
    needed = {*roots, *(i for i, step in enumerate(steps) if step.op == "number")}
    for i in reversed(range(len(steps))):
        if i in needed:
            needed.update(steps[i].arguments)
    moved = {old: new for new, old in enumerate(sorted(needed))}
    kept = [steps[i]._replace(arguments=tuple(moved[each] for each in steps[i].arguments)) for i in moved]
    return kept, [moved[root] for root in roots]


def _derived(description: str, steps: list[Step], results: Sequence[str] = (), factors: int = 0) -> Functor:
    """Without `results`, the functor has one, of the type that it computes in."""
    original = definition_of(description)
    kinds = (OPTION,) * factors + original.functor.kinds
    result = results or (FLOAT64 if original.in_double else FLOAT32)
    return traced_functor(original.functor.name, kinds, result, original.in_double, steps)


@functools.lru_cache(maxsize=1024)
def reordered(functor: Functor, order: tuple[int, ...]) -> Functor:
    """The functor whose results are those at the positions `order`."""
    steps, roots = _steps_for(functor.description, order)
    root = Step("results", steps[roots[0]].element, tuple(roots))
    return _derived(functor.description, [*steps, root], [functor.results[each] for each in order])


@functools.lru_cache(maxsize=1024)
def _alone(description: str, result: int) -> Functor:
    steps, (root,) = _steps_for(description, [result])
    return _derived(description, [*steps, steps[root]])


@constant_in_graphs
def _fields_of_one(description: str, result: int) -> tuple[Any, ...]:
    return tuple(_alone(description, result))


def of_one(recipe: Recipe, result: int) -> Recipe:
    """The call of that result alone, on the same arrays."""
    functor, reduction = (
        Functor(*_fields_of_one(recipe.functor.description, result)),
        recipe.reductions[result],
    )
    alone = recipe.replace(functor=functor, reduction=reduction, reductions=())
    return alone.unreduced() if reduction == NONE else alone


@functools.lru_cache(maxsize=1024)
def _weighted_sum(description: str, results: tuple[int, ...]) -> Functor:
    steps, roots = _steps_for(description, results)
    steps = [
        step._replace(detail=step.detail + len(roots)) if step.op in ("array", "indices") else step
        for step in steps
    ]
    real = steps[roots[0]].element

    def add(op: str, *arguments: int, element: str = real, detail: Any = None) -> int:
        steps.append(Step(op, element, arguments, detail))
        return len(steps) - 1

    total = zero = add("constant", detail=(0.0).hex())
    for position, root in enumerate(roots):
        factor = add("array", detail=position)
        is_unused = add("compare", factor, zero, element=BOOL, detail="eq")
        total = add("add", total, add("select", is_unused, zero, add("multiply", factor, root)))
    return _derived(description, steps, factors=len(roots))


def weighted_sum(recipe: Recipe, results: tuple[int, ...]) -> Recipe:
    """The total of those results, each times a factor for each element or row. A factor of 0 cancels NaN.

    The factors are the call's first arrays, before those of `recipe`.
    """
    functor = _weighted_sum(recipe.functor.description, results)
    return recipe.replace(functor=functor, reduction=SUM, dims=(), keepdim=False, reductions=())
