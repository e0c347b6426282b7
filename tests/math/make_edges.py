"""Prints tests/math/edges.txt: the formulas of make_reference.py at the ends of each argument's range.

The format is that of reference.txt. An argument beyond float's range is a double, and its row is for double
alone. At an infinity, or at a zero that ends the domain, the outputs are limits. "nan" marks an output that
is not defined. Arguments choose tables by the start of their names. Install gmpy2 for speed.
"""

import itertools
import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import make_reference as ref
import mpmath as mp  # type: ignore[import-untyped]
from make_reference import Formula, Numbers, Point, smooth

INF = math.inf
UNDERFLOW = mp.mpf("1e-330")

LOGS = (-INF, -750, -720, -120, -100, -90, -60, 0.5, 60, 89, 120, 711, 750, INF)
AMOUNTS = (0, 1e-310, 1e-42, 1e-30, 0.5, 1e30, 3e38, 1e300, INF)
REALS = (*AMOUNTS, *(-x for x in AMOUNTS[1:]))
PREDICTIONS = {"log": LOGS, "identity": AMOUNTS, "softplus": (*LOGS[:8], 120, 1e30, INF)}
SCALES = {"log": "a", "identity": "p", "softplus": "s"}


@dataclass(frozen=True)
class Edges(ref.Table):
    """A table whose arguments are of these scales, of which `rounding` follows.

    "r" is any real number, "p" a positive one, "a" a logarithm or logit, and "s" the argument of a softplus:
    a logarithm below zero and a real number above.
    """

    scales: str = ""
    # Whether the formula has no derivative by its last argument where that is zero.
    ends_at_zero: bool = False

    def is_limit(self, axis: int, x: float) -> bool:
        """Whether the formula can only approach this argument."""
        return math.isinf(x) or (x == 0 and self.scales[axis] == "p")

    def is_logarithm(self, axis: int, x: mp.mpf) -> bool:
        """Whether the formula takes the exponential of this argument."""
        return bool(self.scales[axis] == "a" or (self.scales[axis] == "s" and x < 0))

    def stand_in(self, axis: int, x: float, far: bool) -> mp.mpf:
        """The argument, or one of two numbers on the way to it."""
        if not self.is_limit(axis, x):
            return mp.mpf(x)
        if self.is_logarithm(axis, x):
            return mp.sign(x) * (1200 if far else 900)
        large = mp.mpf(2) ** (1700 if far else 1400)
        return mp.sign(x) * large if x else 1 / large

    def tabulate_near(self, point: Point, far: bool) -> tuple[Numbers, Numbers]:
        """The outputs at the stand-ins, with digits enough for whatever cancels there."""
        exact = [self.stand_in(i, x, far) for i, x in enumerate(point)]
        extra = sum(
            2 * abs(x) if self.is_logarithm(i, x) else 4 * abs(mp.log10(abs(x) or 1))
            for i, x in enumerate(exact)
        )
        steps = [ref.STEP**1.5 * (min(abs(x), 1) or mp.mpf(2) ** -int(extra * 0.85)) for x in exact]
        with mp.workdps(500 * (2 + int(extra) // 500)):
            return self.tabulate(self.formula_at(point), exact, steps)

    def row(self, point: Point) -> str:
        """One line of the table."""
        outputs, sensitivities = self.tabulate_near(point, far=True)
        if any(itertools.starmap(self.is_limit, enumerate(point))):
            near_outputs, near_sensitivities = self.tabulate_near(point, far=False)
            outputs = list(map(limit, near_outputs, outputs))
            sensitivities = list(map(min, near_sensitivities, sensitivities))
            sensitivities = [0 if mp.isinf(x) else s for x, s in zip(outputs, sensitivities, strict=True)]
        if self.ends_at_zero and point[-1] == 0:
            undefined = (len(point), 2 * len(point), 2 * len(point) + 1)
            outputs = [mp.nan if k in undefined else x for k, x in enumerate(outputs)]
        return ref.format_row(point, outputs, sensitivities, UNDERFLOW)


def limit(near: mp.mpf, far: mp.mpf) -> mp.mpf:
    """Where two terms of a sequence are heading."""
    if abs(far) < UNDERFLOW or abs(far - near) <= 1e-20 * abs(far):
        return far
    return mp.sign(far) * mp.inf if abs(far) > abs(near) else mp.mpf(0)


def narrowed(x: float) -> float:
    """The nearest float, if the number is within float's range."""
    return ref.as_float(x) if 1e-45 < abs(x) < 3.4e38 else x


def cross(*axes: Sequence[float]) -> list[Point]:
    """Every combination of the arguments."""
    return list(itertools.product(*axes))


def edges(name: str, scales: str, formula: Formula, *axes: Sequence[float]) -> Edges:
    """A formula without cases at every combination of the arguments."""
    return Edges(name, rounding_of(scales), smooth(formula), cross(*axes), scales)


def rounding_of(scales: str) -> str:
    """How arguments of these scales are rounded."""
    return scales.replace("p", "r").replace("s", "a")


def tweedie(name: str, link: str, power: float, targets: Sequence[float]) -> Edges:
    """The unit deviance, which at a zero target is its last term."""

    def of_zero(x: mp.mpf, _: mp.mpf) -> mp.mpf:
        return 2 * ref.MEANS[link](x) ** (2 - mp.mpf(power)) / (2 - mp.mpf(power))

    scales = SCALES[link] + "r"
    return Edges(
        name,
        rounding_of(scales),
        lambda at: ref.tweedie(link, power) if at[1] else of_zero,
        cross(PREDICTIONS[link], targets),
        scales,
        ends_at_zero=True,
    )


def math_tables() -> Iterator[Edges]:
    """The math functions."""
    logits = (*LOGS, -1e-42, 1e-42, 1e-310)
    for name, formula in (("exp", mp.exp), ("expm1", mp.expm1), ("tanh", mp.tanh), ("sigmoid", ref.sigmoid)):
        yield Edges(name, "r", smooth(formula), cross(logits), "a")
    yield Edges("softplus", "r", smooth(ref.softplus), cross(logits), "a")
    for name, formula in (("log", mp.log), ("log1p", mp.log1p), ("sqrt", mp.sqrt)):
        yield edges(name, "p", formula, AMOUNTS)
    yield edges("lgamma", "p", ref.lgamma, (0, 1e-42, 1e-30, 1e30, INF))
    yield edges("pow", "pr", mp.power, AMOUNTS, (-2.5, -0.5, 0.5, 1.5, 3))
    yield edges("xlogy", "rp", lambda x, y: x * mp.log(y), (-2, 1e-42, 1e30), AMOUNTS)
    yield edges("sin", "r", mp.sin, (1e-310, -1e-42, 1e30))
    yield edges("cos", "r", mp.cos, (1e-310, -1e-42, 1e30))
    yield edges("atan", "r", mp.atan, REALS)
    yield edges("atan2", "rr", mp.atan2, (-1e30, 1e-42, 1e-25, 2, 1e300, INF), (-INF, -1e-25, 0, 1e-42, 1e30))
    scores = (-120, -38, -27, -1e-42, 1e-310, 10, 14, 26.5, 38, 120)
    yield edges("erf", "r", mp.erf, scores)
    yield edges("erfc", "r", mp.erfc, scores)
    yield edges("log_ndtr", "r", ref.log_ndtr, (*scores, -750, -2.5e19, -1e30))
    yield edges("logaddexp", "aa", ref.logaddexp, (-INF, -750, -120, 0, 120, 750, INF), (-750, -120, 1, 120))


def count_tables() -> Iterator[Edges]:
    """The losses on counts."""
    for link, constant in itertools.product(ref.MEANS, ("none", "stirling", "exact", "deviance")):
        name, scales = f"poisson {link} {constant}", SCALES[link] + "r"
        points = cross(PREDICTIONS[link], (0, 1e-42, 3, 1e9))
        points += cross(() if link == "identity" else (-100, -740), (1e-13,))
        formula = ref.poisson(link, constant, eps=0)
        yield Edges(name if link == "log" else name + " eps 0", rounding_of(scales), formula, points, scales)

    sizes = (-INF, -750, -120, -90, -61, -50, 0.5, 50, 61, 89, 120, 410, 750, INF)
    means = (-120, 1, 45, 87, 120)
    # An infinity is paired only with arguments that its stand-ins outweigh.
    points = cross(means, sizes, (0, 3)) + cross((-750, 390, 750), (-120, 0.5, 89, 410), (0, 3))
    points += cross((-INF, INF), (0.5, 89, 410), (0, 3))
    points += cross((-90, 14), (-100, -59, 59, 100), (1e6,))
    yield Edges("negative_binomial", "aar", smooth(ref.negative_binomial), points, "aar")

    points = cross((-INF, -750, -120, 1, 85, 89, 120, 750, INF), (-120, 0.5, 120), (0, 3))
    points += cross((-750, -120, 1), (-INF, INF), (0, 3))
    formula = ref.zero_inflated(ref.poisson("log", "exact")((0, 0)))
    yield Edges("zero_inflated_poisson", "aar", formula, points, "aar", ends_at_zero=True)
    points = cross((-120, 1, 120), (-120, 0.5, 120), (-120, 0.5), (0, 3))
    points += cross((-INF, INF), (0.5, 120), (-120, 0.5), (0, 3)) + cross(
        (-120, 1), (-120, 120), (INF,), (0, 3)
    )
    formula = ref.zero_inflated(ref.negative_binomial)
    yield Edges("zero_inflated_negative_binomial", "aaar", formula, points, "aaar", ends_at_zero=True)


def continuous_tables() -> Iterator[Edges]:
    """The losses on real targets."""
    for link in ref.MEANS:
        targets = (1e-42, 3, 1e20 if link == "softplus" else 1e30)
        yield tweedie(f"gamma {link}", link, 2, targets)
        for power in (1, 1.1, 1.5, 3):
            yield tweedie(f"tweedie {link} {power}", link, power, (0, *targets) if power < 2 else targets)
    errors = ((-INF, -1e30, 1e-42, 1e19, 1e300, INF), (0, -3))
    yield edges("mse", "rr", lambda x, y: (x - y) ** 2, *errors)
    yield edges("l1", "rr", lambda x, y: abs(x - y), *errors)
    for width in (2**-140, 2**100):
        yield edges(
            f"smooth_l1 2^{math.log2(width):.0f}", "rr", ref.huber(width, width), errors[0], (-3e-43,)
        )
        yield edges(f"huber 2^{math.log2(width):.0f}", "rr", ref.huber(width, 1), errors[0], (-3e-43,))
    for q in (0, 0.9, 1):
        yield edges(f"quantile {q}", "rr", lambda x, y, q=q: (y - x) * (mp.mpf(q) - (y < x)), *errors)
    yield edges("log_cosh", "rr", lambda x, y: mp.log(mp.cosh(x - y)), (*errors[0], -120, 750), (0, -3))
    yield edges("gaussian eps 0", "rpr", ref.gaussian, (0, 1e-25, 0.005, 2, 1e25, 1e170, INF), AMOUNTS, (0,))


def classification_tables() -> Iterator[Edges]:
    """The losses on labels and probabilities."""
    for name, weight in (("bce_with_logits", 1), ("bce_with_logits 3", 3), ("bce_with_logits 0", 0)):
        yield edges(name, "ar", lambda x, y, w=weight: ref.bce(ref.sigmoid(x), y, w), LOGS, (0, 0.25, 1))
    log_probabilities = (-INF, -750, -120, 0)
    yield edges("kl_divergence", "ar", lambda x, y: y * (mp.log(y) - x), log_probabilities, (1e-42, 1e-30, 1))
    yield edges("kl_divergence log", "aa", lambda x, y: mp.exp(y) * (y - x), log_probabilities, LOGS[3:8])
    yield edges("kl_divergence log", "ra", lambda x, y: mp.exp(y) * (y - x), (-1e38, -2), LOGS[:5])
    yield Edges("soft_margin", "rr", smooth(lambda x, y: ref.softplus(-y * x)), cross(LOGS, (-1, 1)), "ar")


def kernel_tables() -> Iterator[Edges]:
    """The kernels, of the squared distance and their parameters."""
    squares = (1e-30, 1e-15, 1e-6, 0.3, 7, 1e6, 1e38, INF)
    lengthscales = (1e-12, 0.1, 2, 1e15)

    def matern(halves: int, polynomial: Formula) -> Formula:
        return lambda d2, scale: polynomial(s := mp.sqrt(halves * d2) / scale) * mp.exp(-s)

    formulas: dict[str, Formula] = {
        "gaussian": lambda d2, scale: mp.exp(-d2 / (2 * scale**2)),
        "laplacian": matern(1, lambda _: 1),
        "matern32": matern(3, lambda s: 1 + s),
        "matern52": matern(5, lambda s: 1 + s + s**2 / 3),
    }
    for name, formula in formulas.items():
        yield edges(f"{name} kernel", "pr", formula, (0, *squares), lengthscales)
    yield edges(
        "rational_quadratic kernel",
        "prr",
        lambda d2, scale, alpha: (1 + d2 / (2 * alpha * scale**2)) ** -alpha,
        (0, 1e-6, 0.3, 7, 1e38),
        (1e-6, 0.1, 2),
        (0.01, 1, 1e6),
    )


def tables() -> Iterator[Edges]:
    """Every table."""
    for group in (math_tables, continuous_tables, classification_tables, count_tables, kernel_tables):
        yield from group()


def main() -> None:
    """Prints the tables, without the points that are limits in two arguments: their order would matter."""
    for table in tables():
        if not table.name.startswith(tuple(sys.argv[1:]) or ""):
            continue
        print("#", table.name)
        for point in table.points:
            if sum(itertools.starmap(table.is_limit, enumerate(point))) <= 1:
                print(table.row([narrowed(x) for x in point]))


if __name__ == "__main__":
    main()
