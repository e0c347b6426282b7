"""Scales each term of a sum in place of the sum, and yet divides by zero as PyTorch does.

There a total over zero is infinite, or NaN if the total is zero. The sum of the terms over zero is NaN as
soon as two differ in sign.
"""

import functools
import math
import operator
from collections.abc import Collection

from .._compile import graph
from .._compile.graph import Node, Op, node


def _is_infinite(factor: Node) -> Node:
    return graph.compare(operator.eq, node(Op.ABS, factor), graph.constant(math.inf, factor.element))


def _or_else(test: Node, number: float, value: Node) -> Node:
    return node(Op.SELECT, test, graph.constant(number, value.element), value)


def scaled(term: Node, factor: Node) -> Node:
    """A term of zero, such as an ignored label's, stays zero with its derivatives, whatever the factor."""
    is_zero = graph.compare(operator.eq, term, graph.constant(0, term.element))
    return node(Op.MULTIPLY, term, _or_else(node(Op.AND, is_zero, _is_infinite(factor)), 0, factor))


def with_numerator(term: Node, factors: Collection[Node]) -> Node:
    """The term, but if one of its factors is infinite, its value is just what that factor multiplies."""

    def with_infinity_as(number: float) -> Node:
        def rule(each: Node) -> Node:  # Replaces the choice that `scaled` makes.
            if each.op != Op.SELECT or (factor := each.arguments[2]) not in factors:
                return each
            test = _is_infinite(factor)
            return _or_else(test, number, factor) if test in each.arguments[0].arguments else each

        return graph.rewritten(term, rule)

    if not factors:
        return term
    is_infinite = functools.reduce(functools.partial(node, Op.OR), map(_is_infinite, factors))
    numerator = node(Op.SUBTRACT, with_infinity_as(1), with_infinity_as(0))
    return node(Op.WITH_VALUE, term, node(Op.SELECT, is_infinite, numerator, term))
