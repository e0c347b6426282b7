"""Prints tests/math/reference.txt: textbook formulas, differentiated numerically at 300 digits.

A line "# name" starts a table. A row holds the arguments, which are floats, then a pair of numbers for each
output: the value, each first derivative, each second derivative, and the second derivative along (1, ..., 1),
which covers the mixed ones. A pair is the output and its sensitivity: how far it moves, per unit of relative
error, when the arguments are rounded.
"""

import functools
import itertools
import math
import random
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import mpmath as mp  # type: ignore[import-untyped]

mp.mp.dps = 300

STEP = mp.mpf(2) ** -80
NEGLIGIBLE = mp.mpf("1e-200")

Point = Sequence[float]
Numbers = Sequence[mp.mpf]
Formula = Callable[..., mp.mpf]


def as_float(x: float) -> float:
    """The nearest 32-bit float."""
    return float(struct.unpack("f", struct.pack("f", x))[0])


@dataclass(frozen=True)
class Table:
    """A formula and the points at which it is tabulated."""

    name: str
    # A letter an argument: "r" is rounded relative to itself, "a" relative to the larger of itself and 1.
    # The latter suits a logarithm or logit, whose exponential is rounded.
    rounding: str
    # Given the point, since a formula with cases keeps to the point's case while it is differentiated.
    formula_at: Callable[[Point], Formula]
    points: Iterable[Point]

    def row(self, point: Point) -> str:
        """One line of the table."""
        exact = [mp.mpf(x) for x in point]
        return format_row(point, *self.tabulate(self.formula_at(point), exact, [STEP**1.5] * len(point)))

    def tabulate(self, formula: Formula, point: Numbers, steps: Numbers) -> tuple[Numbers, Numbers]:
        """The outputs and their sensitivities."""
        outputs, mixed = differentiate(formula, point, steps)
        sensitivities = [mp.mpf(0)] * (len(outputs) - 1) + [mixed]
        for i, kind in enumerate(self.rounding):
            unit = max(abs(point[i]), 0 if kind == "r" else 1)
            nearby = [x + STEP * unit * (i == j) for j, x in enumerate(point)]
            moved, _ = differentiate(formula, nearby, steps)
            for k, output in enumerate(outputs):
                sensitivities[k] += abs(moved[k] - output) / STEP
        return outputs, sensitivities


def format_row(point: Point, outputs: Numbers, sensitivities: Numbers, least: mp.mpf = NEGLIGIBLE) -> str:
    """The numbers in as few characters as their digits allow; those below `least` as zero."""

    def short(x: mp.mpf, digits: int) -> str:
        return "0" if abs(x) < least else f"{float(x):.{digits}g}"

    pairs = (f"{short(a, 17)} {short(b, 2)}" for a, b in zip(outputs, sensitivities, strict=True))
    return " ".join([*(f"{x:.9g}" for x in point), *pairs])


def differentiate(formula: Formula, point: Numbers, steps: Numbers) -> tuple[Numbers, mp.mpf]:
    """The outputs by central differences, and the size of the mixed terms in the last one."""
    value = formula(*point)

    def along(*axes: int) -> tuple[mp.mpf, mp.mpf]:
        up, down = (
            formula(*(x + sign * steps[i] * (i in axes) for i, x in enumerate(point))) for sign in (1, -1)
        )
        return (up - down) / 2, up - 2 * value + down

    axes = range(len(point))
    rises, bends = zip(*map(along, axes), strict=True)
    first = [rises[i] / steps[i] for i in axes]
    second = [bends[i] / steps[i] ** 2 for i in axes]
    mixed = [
        (along(i, j)[1] - bends[i] - bends[j]) / (steps[i] * steps[j])
        for i, j in itertools.combinations(axes, 2)
    ]
    return [value, *first, *second, mp.fsum([*second, *mixed])], mp.fsum(mixed, absolute=True)


def smooth(formula: Formula) -> Callable[[Point], Formula]:
    """A formula without cases."""
    return lambda _: formula


# Formulas.


@functools.lru_cache(maxsize=65536)
def cached_lgamma(x: mp.mpf, _precision: int) -> mp.mpf:
    """The precision is part of the key."""
    return mp.re(mp.loggamma(x))


def lgamma(x: mp.mpf) -> mp.mpf:
    """log |gamma(x)|."""
    return cached_lgamma(x, mp.mp.prec)


def polygamma(order: int) -> Formula:
    """Derivative number order + 1 of lgamma; mpmath's own is slow at this precision."""
    return lambda x: mp.diff(lambda t: mp.re(mp.loggamma(t)), x, order + 1)


def softplus(x: mp.mpf) -> mp.mpf:
    """log(1 + exp(x))."""
    return mp.log(1 + mp.exp(x))


def sigmoid(x: mp.mpf) -> mp.mpf:
    """1 / (1 + exp(-x))."""
    return 1 / (1 + mp.exp(-x))


def log_ndtr(x: mp.mpf) -> mp.mpf:
    """The logarithm of the standard normal distribution function."""
    return mp.log(mp.ncdf(x))


def logaddexp(x: mp.mpf, y: mp.mpf) -> mp.mpf:
    """log(exp(x) + exp(y))."""
    return mp.log(mp.exp(x) + mp.exp(y))


MEANS: dict[str, Formula] = {"log": mp.exp, "identity": lambda x: x, "softplus": softplus}


def poisson(link: str, constant: str, eps: float = 1e-8) -> Callable[[Point], Formula]:
    """PyTorch's Poisson loss, with more links and constants."""

    def formula(at: Point, x: mp.mpf, y: mp.mpf) -> mp.mpf:
        rate = MEANS[link](x)
        loss = rate - y * mp.log(rate + (0 if link == "log" else mp.mpf(eps)))
        if constant == "stirling" and at[1] > 1:
            return loss + y * mp.log(y) - y + mp.log(2 * mp.pi * y) / 2
        if constant == "deviance" and at[1] > 0:
            return loss + y * mp.log(y) - y
        return loss + lgamma(y + 1) if constant == "exact" else loss

    return lambda at: functools.partial(formula, at)


def negative_binomial(log_mean: mp.mpf, log_size: mp.mpf, y: mp.mpf) -> mp.mpf:
    """Minus the logarithm of the probability mass function."""
    mean, size = mp.exp(log_mean), mp.exp(log_size)
    coefficient = lgamma(y + size) - lgamma(size) - lgamma(y + 1)
    return -coefficient - size * mp.log(size / (size + mean)) - y * mp.log(mean / (size + mean))


def zero_inflated(component: Formula) -> Callable[[Point], Formula]:
    """The mixture of a count loss with a point mass at zero."""

    def formula(at: Point, *arguments: mp.mpf) -> mp.mpf:
        *parameters, gate, y = arguments
        from_gate = sigmoid(gate) if at[-1] == 0 else 0
        return -mp.log(from_gate + sigmoid(-gate) * mp.exp(-component(*parameters, y)))

    return lambda at: functools.partial(formula, at)


def tweedie(link: str, power: float) -> Formula:
    """The unit deviance."""
    p = mp.mpf(power)

    def formula(x: mp.mpf, y: mp.mpf) -> mp.mpf:
        mean = MEANS[link](x)
        if p == 1:
            return 2 * (y * mp.log(y / mean) - y + mean)
        if p == 2:
            return 2 * (mp.log(mean / y) + y / mean - 1)
        return 2 * (
            y ** (2 - p) / ((1 - p) * (2 - p)) - y * mean ** (1 - p) / (1 - p) + mean ** (2 - p) / (2 - p)
        )

    return formula


def huber(delta: float, divisor: float) -> Formula:
    """Huber's loss; divided by delta it is the smooth L1 loss."""
    return lambda x, y: (
        ((x - y) ** 2 / 2 if abs(x - y) < delta else delta * (abs(x - y) - delta / 2)) / divisor
    )


def bce(p: mp.mpf, y: mp.mpf, pos_weight: float = 1) -> mp.mpf:
    """Binary cross-entropy."""
    return -pos_weight * y * mp.log(p) - (1 - y) * mp.log(1 - p)


def gaussian(mean: mp.mpf, variance: mp.mpf, y: mp.mpf) -> mp.mpf:
    """The Gaussian loss without its constant."""
    return (mp.log(variance) + (mean - y) ** 2 / variance) / 2


# Points.

RANDOM = random.Random(1)


def decades(low: float, high: float) -> float:
    """A number between 10^low and 10^high, uniform in its logarithm."""
    return math.pow(10, RANDOM.uniform(low, high))


def signed(low: float, high: float) -> float:
    """The same with either sign."""
    return RANDOM.choice((-1, 1)) * decades(low, high)


def draw(rows: int, point: Callable[[], Point]) -> list[Point]:
    """Random points."""
    return [point() for _ in range(rows)]


def line(low: float, high: float, rows: int, signs: Sequence[int] = (1,)) -> list[Point]:
    """Points of one argument, evenly spaced in the logarithm from 10^low to 10^high."""
    return [(sign * 10 ** (low + (high - low) * i / (rows - 1)),) for sign in signs for i in range(rows)]


def count(high: float) -> float:
    """Zero, a small count, a large one up to 10^high, or a fractional one above 1."""
    return RANDOM.choice((0, RANDOM.randint(1, 5), round(decades(0, high)), decades(0, high)))


def mean_for(y: float) -> float:
    """A mean within the count's noise, within a small factor of it, or unrelated."""
    spread = RANDOM.choice((2 / math.sqrt(y + 1), 0.5, 0))
    return max(y, 0.5) * math.exp(RANDOM.uniform(-1.5, 1.5) * spread) if spread else decades(-9, 9)


def prediction(link: str, mean: float) -> float:
    """The argument that the link turns into this mean."""
    if link == "identity":
        return mean
    return math.log(mean) if link == "log" else mean + math.log(-math.expm1(-mean))


def poisson_points(link: str) -> list[Point]:
    """Counts up to 1e9, the rates around them, and both tails."""
    counts = [count(9) for _ in range(44)] + [decades(-6, 0) for _ in range(8)] + [1, 1024, 1025, 1e7]
    tails = {"log": (-200, -95, 80), "identity": (0, 1e-30, 1e30), "softplus": (-200, -25, 1e30)}[link]
    return [*((prediction(link, mean_for(y)), y) for y in counts), *itertools.product(tails, (0, 0.5, 3))]


def negative_binomial_point(y: float) -> Point:
    """A mean for the count, and a size from 1e-3 to 1e8."""
    return math.log(mean_for(y)), math.log(decades(-3, 8)), y


def with_gate(point: Point) -> Point:
    """The point with a gate logit before its count."""
    return *point[:-1], signed(-1, 1.6), point[-1]


def mostly_zero() -> float:
    """A count for the zero-inflated losses, whose hard case is zero."""
    return RANDOM.choice((0, count(6)))


def amounts(link: str) -> list[Point]:
    """Positive targets and means near and far."""
    targets = [decades(-4, 6) for _ in range(20)]
    return [(prediction(link, y * math.exp(signed(-3, 1))), y) for y in targets]


def distances() -> list[Point]:
    """Predictions and targets, near and far."""
    targets = [signed(-2, 1) for _ in range(24)]
    return [(y + signed(-4, 3), y) for y in targets]


def label() -> float:
    """A hard or a soft label."""
    return RANDOM.choice((0, 1, RANDOM.random()))


def math_tables() -> Iterator[Table]:
    """A table for each math function."""
    both = (-1, 1)
    logits = [(0.0,), *line(-8, -1, 4, both), *line(-0.5, 1.9, 14, both), (-200.0,), (200.0,)]
    gammas = [*line(-6, 9, 16), *line(-0.4, 1.1, 16), *draw(16, lambda: (-decades(-3, 2),))]
    yield Table("exp", "r", smooth(mp.exp), logits)
    yield Table("expm1", "r", smooth(mp.expm1), logits)
    yield Table("log", "r", smooth(mp.log), [*line(-18, 18, 25), (0.9999,), (1.0001,)])
    yield Table("log1p", "r", smooth(mp.log1p), [*line(-18, 18, 25), *line(-9, -0.001, 8, (-1,))])
    yield Table("sqrt", "r", smooth(mp.sqrt), line(-18, 18, 20))
    yield Table("tanh", "r", smooth(mp.tanh), logits)
    yield Table("sigmoid", "r", smooth(sigmoid), logits)
    yield Table("softplus", "r", smooth(softplus), logits)
    yield Table("lgamma", "r", smooth(lgamma), gammas)
    yield Table("digamma", "r", smooth(polygamma(0)), gammas)
    yield Table("trigamma", "r", smooth(polygamma(1)), gammas)
    yield Table("abs", "r", smooth(abs), line(-18, 18, 4, both))
    yield Table("min", "rr", smooth(min), draw(8, lambda: (signed(-9, 9), signed(-9, 9))))
    yield Table("max", "rr", smooth(max), draw(8, lambda: (signed(-9, 9), signed(-9, 9))))
    powers = [*draw(24, lambda: (decades(-4, 4), signed(-2, 0.7))), *((1.7, y) for y in range(5))]
    yield Table("pow", "rr", smooth(mp.power), powers)
    yield Table(
        "xlogy", "rr", smooth(lambda x, y: x * mp.log(y)), draw(20, lambda: (signed(-9, 9), decades(-9, 9)))
    )


def count_tables() -> Iterator[Table]:
    """Tables for the losses on counts."""
    for link, constant in itertools.product(MEANS, ("none", "stirling", "exact", "deviance")):
        rounding = "rr" if link == "identity" else "ar"
        yield Table(f"poisson {link} {constant}", rounding, poisson(link, constant), poisson_points(link))

    corners: list[Point] = [
        *itertools.product((-200, -70, 0.5, 70, 200), map(math.log, (1e-3, 1, 1e8)), (0, 1, 1e6))
    ]
    points = corners + draw(320, lambda: negative_binomial_point(count(6)))
    yield Table("negative_binomial", "aar", smooth(negative_binomial), points)
    # The loss forms count + 1, so a count below 1 is rounded relative to 1.
    points = draw(40, lambda: negative_binomial_point(decades(-3, 0)))
    yield Table("negative_binomial below 1", "aaa", smooth(negative_binomial), points)

    points = [with_gate((math.log(mean_for(y)), y)) for y in (mostly_zero() for _ in range(120))]
    points += itertools.product((-200, 4.5, 70), (-200, -70, 200), (0, 2))
    yield Table("zero_inflated_poisson", "aar", zero_inflated(poisson("log", "exact")((0, 0))), points)
    points = [
        with_gate(point) for point in corners + draw(150, lambda: negative_binomial_point(mostly_zero()))
    ]
    yield Table("zero_inflated_negative_binomial", "aaar", zero_inflated(negative_binomial), points)


def continuous_tables() -> Iterator[Table]:
    """Tables for the losses on real targets."""
    for link in MEANS:
        rounding = "rr" if link == "identity" else "ar"
        yield Table(f"gamma {link}", rounding, smooth(tweedie(link, 2)), amounts(link))
    for power in (1, 1.001, 1.5, 1.999, 2, 3):
        yield Table(f"tweedie log {power}", "ar", smooth(tweedie("log", power)), amounts("log"))
    yield Table("tweedie identity 1.5", "rr", smooth(tweedie("identity", 1.5)), amounts("identity"))
    yield Table("mse", "rr", smooth(lambda x, y: (x - y) ** 2), distances())
    yield Table("l1", "rr", smooth(lambda x, y: abs(x - y)), distances())
    yield Table("smooth_l1 0.3", "rr", smooth(huber(0.3, 0.3)), distances())
    yield Table("huber 2.5", "rr", smooth(huber(2.5, 1)), distances())
    yield Table("quantile 0.9", "rr", smooth(lambda x, y: (y - x) * (mp.mpf(0.9) - (y < x))), distances())
    yield Table("log_cosh", "rr", smooth(lambda x, y: mp.log(mp.cosh(x - y))), distances())
    points: list[Point] = [(x, decades(-5, 6), y) for x, y in distances()]
    yield Table("gaussian", "rrr", smooth(gaussian), points)
    yield Table("gaussian full", "rrr", smooth(lambda *a: gaussian(*a) + mp.log(2 * mp.pi) / 2), points[:8])


def classification_tables() -> Iterator[Table]:
    """Tables for the losses on labels and probabilities."""
    points = draw(30, lambda: (RANDOM.choice((decades(-11, 0), 1 - decades(-7, 0))), label()))
    yield Table("bce", "rr", smooth(bce), points)
    points = draw(30, lambda: (signed(-2, 2.2), label()))
    yield Table("bce_with_logits", "ar", smooth(lambda x, y: bce(sigmoid(x), y)), points)
    yield Table("bce_with_logits 3", "ar", smooth(lambda x, y: bce(sigmoid(x), y, 3)), points[:12])
    points = draw(20, lambda: (-decades(-3, 2), decades(-12, 0)))
    yield Table("kl_divergence", "ar", smooth(lambda x, y: y * (mp.log(y) - x)), points)
    points = draw(20, lambda: (-decades(-3, 2), -decades(-3, 1.5)))
    yield Table("kl_divergence log", "aa", smooth(lambda x, y: mp.exp(y) * (y - x)), points)
    points = draw(24, lambda: (signed(-2, 2.2), RANDOM.choice((-1, 1))))
    yield Table("soft_margin", "rr", smooth(lambda x, y: softplus(-y * x)), points)


def special_tables() -> Iterator[Table]:
    """Tables for the trigonometric functions, those of the normal distribution, logaddexp and clamp."""
    both = (-1, 1)
    angles = [(0.0,), *line(-8, 6, 12, both), (math.pi,), (math.pi / 2,)]
    yield Table("sin", "r", smooth(mp.sin), angles)
    yield Table("cos", "r", smooth(mp.cos), angles)
    yield Table("atan", "r", smooth(mp.atan), [(0.0,), *line(-12, 12, 13, both)])
    yield Table("atan2", "rr", smooth(mp.atan2), draw(24, lambda: (signed(-3, 3), signed(-3, 3))))
    scores = [(0.0,), *line(-8, -1, 4, both), *line(-0.6, 1.3, 14, both)]
    yield Table("erf", "r", smooth(mp.erf), scores)
    yield Table("erfc", "r", smooth(mp.erfc), scores)
    yield Table("log_ndtr", "r", smooth(log_ndtr), [*scores, *line(-0.2, 9, 24, (-1,))])
    yield Table("logaddexp", "aa", smooth(logaddexp), draw(24, lambda: (signed(-2, 2), signed(-2, 2))))
    points = draw(16, lambda: (signed(-1, 1), -decades(-1, 1), decades(-1, 1)))
    yield Table("clamp", "rrr", smooth(lambda x, low, high: min(max(x, low), high)), points)


if __name__ == "__main__":
    groups = (math_tables, count_tables, continuous_tables, classification_tables, special_tables)
    for table in [table for group in groups for table in group()]:
        print("#", table.name)
        for arguments in table.points:
            print(table.row([as_float(x) for x in arguments]))
