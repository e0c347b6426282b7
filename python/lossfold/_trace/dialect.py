"""Type promotion and casts, by the rules of PyTorch or of NumPy."""

import functools
import operator
from typing import Any, NamedTuple

from .._compile import elements, graph
from .._compile.elements import BOOL, FLOAT64, INT64, category, is_real
from .._compile.graph import Node, Op, Role
from .errors import TraceError


def as_node(given: Any) -> Node:
    if isinstance(given, Node):
        return given
    if isinstance(given, int | float):
        return graph.constant(given)
    kind = "list" if isinstance(given, tuple) else type(given).__name__
    raise TraceError(f"a formula takes arrays and numbers, not a {kind}.")


def as_bool(given: Any) -> Node:
    value = as_node(given)
    return (
        value
        if value.element == BOOL
        else graph.compare(operator.ne, value, graph.constant(0, value.element))
    )


def _rounded(value: Node, element: str) -> Node:
    return graph.node(Op.ROUND, graph.convert(value, element), detail=element)


def cast(given: Any, element: str) -> Node:
    """A conversion that the user wrote. Unlike a promotion, it rounds to a narrower float."""
    value = as_node(given)
    if element not in elements.BITS:
        raise TraceError(f"a loss cannot compute in {element}. Convert to it beforehand.")
    if element == BOOL:
        return as_bool(value)
    if (
        is_real(element)
        and value.element != BOOL
        and elements.numpy_promoted(value.element, element) != element
    ):
        return _rounded(value, element)
    return graph.convert(value, element)


def as_stored(value: Node, element: str) -> Node:
    """The value rounded as an array of `element` would store it.

    Kernels keep more digits in intermediate results, which could change the outcome of a comparison.
    """
    if not is_real(element) or value.op in (Op.ARRAY, Op.ROUND):
        return cast(value, element)
    return _rounded(value, element)


class Dialect(NamedTuple):
    """One library's promotion rules. A category is bool, integer or real, in rising order."""

    is_numpy: bool
    default_real: str  # The result's type when an integer array meets a Python float.

    def common(self, values: list[Node], is_array: bool = False) -> str:
        """The promoted type. Python's numbers, and PyTorch's 0-d tensors, count only by their category.

        Args:
            is_array: Whether the result is an array even if all `values` are Python's numbers.
        """
        top = Role.SHARED if self.is_numpy else Role.SCALAR
        promoted = elements.numpy_promoted if self.is_numpy else elements.promoted
        found: str | None = None
        for rank in range(top, -1, -1):
            if tier := [value.element for value in values if min(value.role, top) == rank]:
                element = functools.reduce(promoted, tier)
                if rank == Role.NUMBER and is_real(element) and (found is not None or is_array):
                    element = self.default_real
                if found is None or category(element) > category(found):
                    found = element
        assert found is not None
        return found

    def promoted(self, *given: Any, is_array: bool = False) -> list[Node]:
        values = [as_node(each) for each in given]
        element = self.common(values, is_array)
        return [graph.convert(value, element) for value in values]

    def numeric(self, *given: Any) -> list[Node]:
        """Promoted for arithmetic: bools become the integers 0 and 1."""
        values = self.promoted(*given)
        return [graph.convert(value, INT64) for value in values] if values[0].element == BOOL else values

    def reals(self, *given: Any) -> list[Node]:
        """Promoted to a floating-point type."""
        values = [as_node(each) for each in given]
        element = self.common(values)
        if not is_real(element):
            element = FLOAT64 if all(value.role == Role.NUMBER for value in values) else self.default_real
        return [graph.convert(value, element) for value in values]

    def real(self, given: Any) -> Node:
        return self.reals(given)[0]
