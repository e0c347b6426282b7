"""Moves a sum into the sweep of the results that it would otherwise wait for.

A value's *depth* is the number of sweeps that must end before it is known. Within a summed row, the values of
the row's own depth are *late*, and the rest are early. The sum needs no sweep of its own if the row can be
multiplied out into a few `_Term`s, whose late values are only softmaxes, their logarithms and numbers.

Multiplying out must not lose digits, so it has three limits:
- A sum is split only if one side holds a late softmax. Rounding that softmax has already cost as many digits
  as the split does. `z - mean(z)` is exact, and stays whole.
- Two sums are not multiplied together, as in `(p - q) * (log_p - log_q)`: both may be tiny.
- A late number is not taken out of a product of rows, as in `(z / max(z)) ** 2`: that may overflow.
"""

import operator
from typing import NamedTuple

from . import graph
from .graph import Node, Op, Role, argument_of, node
from .shortcuts import is_constant, masking_logits, softmax_logits, source_of, undetached

_MOST_TERMS = 4


class Depths(dict[Node, int]):
    """Each node's depth, which is computed when it is first asked for."""

    def __missing__(self, value: Node) -> int:
        for each in graph.in_order(value, enters=lambda each: each not in self):
            if each not in self:
                self[each] = max((self[part] for part in each.arguments), default=0) + (
                    each.op in graph.SWEPT
                )
        return self[value]


class Summand(NamedTuple):
    """`factor * softmax(weight) * (log_softmax(plus) - log_softmax(minus))`, less what is None.

    There is a `minus` only if `plus` is the `weight`, and there is no factor.
    """

    factor: Node | None = None
    weight: Node | None = None
    plus: Node | None = None
    minus: Node | None = None

    @classmethod
    def of(cls, total: Node) -> "Summand":
        """What an `Op.SOFTMAX_SUM` sums."""
        return cls(**dict(zip(total.detail, total.arguments, strict=True)))

    def softmaxes(self) -> list[Node]:
        return [logits for logits in (self.weight, self.plus, self.minus) if logits is not None]

    def summed(self) -> Node:
        given = {name: part for name, part in self._asdict().items() if part is not None}
        if not self.softmaxes():
            return node(Op.SUM, *given.values())
        return node(Op.SOFTMAX_SUM, *given.values(), detail=tuple(given))


class _Term(NamedTuple):
    """A summand, and what is done to its sum.

    Each of the `scalings` multiplies or divides the sum by a number, or is `Op.SELECT` with the condition of
    a `where`. That makes the sum zero if the condition holds nowhere, even if the softmaxes are NaN.
    """

    summand: Summand
    scalings: tuple[tuple[Op, Node], ...] = ()
    is_negated: bool = False

    def negated(self) -> "_Term":
        return self._replace(is_negated=not self.is_negated)

    def scaled(self, op: Op, by: Node) -> "_Term":
        return self._replace(scalings=(*self.scalings, (op, by)))

    def detached(self) -> "_Term":
        def constant(value: Node) -> Node:
            return node(Op.DETACH, undetached(value))

        summand = Summand(*(part and constant(part) for part in self.summand))
        scalings = tuple((op, by if op == Op.SELECT else constant(by)) for op, by in self.scalings)
        return _Term(summand, scalings, self.is_negated)


def _without_xlogy(factor: Node, logarithm: Node) -> Node:
    """The logarithm, less the guard that `xlogy` has for a factor of zero. A rider has its own."""
    if logarithm.op != Op.SELECT:
        return logarithm
    test, bounded, plain = logarithm.arguments
    is_guard = (
        test.op == Op.COMPARE
        and test.detail is operator.eq
        and test.arguments[0] is factor
        and is_constant(test.arguments[1], 0)
        and bounded.op == Op.MAXIMUM
        and bounded.arguments[0] is plain
        and is_constant(bounded.arguments[1], graph.LEAST_LOGARITHM)
    )
    return plain if is_guard and argument_of(factor, "exp") in (None, plain) else logarithm


def _with_ratios(terms: list[_Term]) -> list[_Term]:
    """Joins `p * log(p)` and `-p * log(q)`."""
    for own in terms:
        p = own.summand.weight
        for other in terms:
            q = other.summand.plus
            is_pair = own.summand == Summand(None, p, p) and other.summand == Summand(None, p, q)
            if is_pair and q not in (None, p) and other.negated()._replace(summand=own.summand) == own:
                rest = list(terms)
                rest[rest.index(own)] = own._replace(summand=Summand(None, p, p, q))
                rest.remove(other)
                return _with_ratios(rest)
    return terms


class _Expansion:
    """Multiplies out one summed row."""

    def __init__(self, row: Node, depths: Depths) -> None:
        self._row, self._depths = row, depths
        self._zero, self._one = (graph.constant(number, row.element) for number in (0, 1))
        self._terms: dict[Node, list[_Term]] = {}  # Of each value that can be multiplied out.
        for each in graph.in_order(row, enters=lambda each: each.role == Role.ROW and self._is_late(each)):
            terms = self._expanded(each)
            if terms is not None and len(terms) <= _MOST_TERMS:
                self._terms[each] = terms

    def total(self) -> Node | None:
        """The row's sum, or None if that has to wait."""
        if self._row not in self._terms:
            return None
        first, *others = _with_ratios(self._terms[self._row])
        total = node(Op.NEGATE, self._sum_of(first)) if first.is_negated else self._sum_of(first)
        for term in others:
            total = node(Op.SUBTRACT if term.is_negated else Op.ADD, total, self._sum_of(term))
        return total

    def _is_late(self, value: Node) -> bool:
        return self._depths[value] == self._depths[self._row]

    def _as_row(self, value: Node) -> Node:
        if value.role == Role.ROW:
            return value
        return node(Op.BROADCAST, value, source_of(self._row), element=value.element)

    def _sum_of(self, term: _Term) -> Node:
        summand = term.summand
        if summand == Summand():
            size = node(Op.SIZE, source_of(self._row), element="int64", role=Role.NUMBER)
            total = graph.convert(size, self._row.element)
        elif summand.factor is not None or summand.plus is None:
            total = summand._replace(factor=self._as_row(summand.factor or self._one)).summed()
        else:
            total = summand.summed()
        for op, by in term.scalings:
            if op == Op.SELECT:
                count = node(Op.SUM, self._as_row(node(Op.SELECT, by, self._one, self._zero)))
                total = node(Op.SELECT, graph.compare(operator.eq, count, self._zero), self._zero, total)
            else:
                total = node(op, total, by)
        return total

    def _expanded(self, value: Node) -> list[_Term] | None:
        parts = value.arguments
        if value.role != Role.ROW:
            return [_Term(Summand(), ((Op.MULTIPLY, value),))]
        if not self._is_late(value):
            return [_Term(Summand(factor=value))]
        if value.op == Op.LOG_SOFTMAX:
            return [_Term(Summand(plus=parts[0]))]
        if (logits := softmax_logits(value)) is not None:
            return [_Term(Summand(weight=logits))]
        if value.op == Op.SELECT:
            return self._selected(value)
        if value.op == Op.MULTIPLY:
            parts = parts[0], _without_xlogy(*parts)
        if not all(part in self._terms for part in parts):
            return None
        first, last = self._terms[parts[0]], self._terms[parts[-1]]
        match value.op:
            case Op.NEGATE:
                return [term.negated() for term in first]
            case Op.DETACH:
                return [term.detached() for term in first]
            case Op.DIVIDE if parts[1].role != Role.ROW:
                return [term.scaled(Op.DIVIDE, parts[1]) for term in first]
            case Op.ADD | Op.SUBTRACT if any(term.summand.softmaxes() for term in first + last):
                return first + [term.negated() if value.op == Op.SUBTRACT else term for term in last]
            case Op.MULTIPLY if len(first) == 1 or len(last) == 1:
                products = [product for a in first for b in last if (product := self._product(a, b))]
                return products if len(products) == len(first) * len(last) else None
        return None

    def _product(self, a: _Term, b: _Term) -> _Term | None:
        x, y = a.summand, b.summand
        scalings = a.scalings + b.scalings
        if (x.weight and y.weight) or (x.plus and y.plus):
            return None
        factor = x.factor or y.factor
        if x.factor and y.factor:
            if any(self._is_late(by) for _, by in scalings):
                return None
            factor = node(Op.MULTIPLY, x.factor, y.factor)
        summand = Summand(factor, x.weight or y.weight, x.plus or y.plus)
        return _Term(summand, scalings, a.is_negated != b.is_negated)

    def _selected(self, value: Node) -> list[_Term] | None:
        condition, chosen, other = value.arguments
        if not self._is_late(condition):
            sides = self._where(condition, chosen), self._where(node(Op.INVERT, condition), other)
            return None if sides[0] is None or sides[1] is None else sides[0] + sides[1]
        # A rider leaves out the classes that its own softmax masks.
        logits, terms = masking_logits(value), self._terms.get(other)
        if logits is None or terms is None:
            return None
        weights = [term.summand.weight for term in terms]
        return terms if all(each and undetached(each) is undetached(logits) for each in weights) else None

    def _where(self, condition: Node, value: Node) -> list[_Term] | None:
        """The terms of `where(condition, value, 0)`."""

        def kept(factor: Node | None) -> Node:
            return node(Op.SELECT, condition, factor or self._one, self._zero)

        if not self._is_late(value):
            return [] if is_constant(value, 0) else [_Term(Summand(factor=kept(value)))]
        if value not in self._terms:
            return None
        return [
            term._replace(summand=term.summand._replace(factor=kept(term.summand.factor))).scaled(
                Op.SELECT, condition
            )
            for term in self._terms[value]
        ]


def _of_label(row: Node, label: Node, depths: Depths) -> Node | None:
    """`row[label]`, if the row is a function of a softmax alone, and the label is known before its sweep."""
    if row.op == Op.LOG_SOFTMAX and depths[label] < depths[row]:
        return node(Op.LOG_P_AT, *row.arguments, label, element=row.element)
    if row.op in (Op.NEGATE, Op.DETACH) or softmax_logits(row) is not None:
        inner = _of_label(row.arguments[0], label, depths)
        return inner and node(row.op, inner, detail=row.detail)
    return None


def with_riders(result: Node) -> Node:
    depths = Depths()

    def rule(value: Node) -> Node:
        if value.op == Op.SUM and depths[value] > 1:
            return _Expansion(value.arguments[0], depths).total() or value
        if value.op == Op.AT:
            return _of_label(value.arguments[0], value.arguments[1], depths) or value
        return value

    return graph.rewritten(result, rule)
