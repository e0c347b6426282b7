"""Prints the estimates and errors that published_fits_test.cpp expects of the peak fit. It needs iminuit."""

import math
from importlib import import_module


def draw_masses() -> list[float]:
    """As examples/peak_fit.hpp does."""
    masses, state, modulus = [], 1, 2**31 - 1
    for i in range(20000):
        first = state * 48271 % modulus
        state = first * 48271 % modulus
        u, angle = first / modulus, 2 * math.pi * state / modulus
        in_peak = 0.5 + 0.03 * math.sqrt(-2 * math.log(u)) * math.cos(angle)
        masses.append(in_peak if i < 2000 else -math.log1p(u * math.expm1(-2)) / 2)
    return masses


def main() -> None:
    iminuit, cost, stats = (import_module(name) for name in ("iminuit", "iminuit.cost", "scipy.stats"))

    def density(
        mass: object, signal: float, background: float, centre: float, width: float, decay: float
    ) -> tuple[float, object]:
        peak, slope = stats.norm.pdf(mass, centre, width), stats.truncexpon.pdf(mass, decay, 0, 1 / decay)
        return signal + background, signal * peak + background * slope

    fit = iminuit.Minuit(cost.ExtendedUnbinnedNLL(draw_masses(), density), 1500, 17000, 0.49, 0.025, 1.5)
    fit.strategy, fit.tol = 2, 1e-6
    fit.migrad().hesse()
    print(f"iminuit {iminuit.__version__}, valid: {fit.valid}, minimum {fit.fval / 2:.12g}")
    for numbers in fit.values, fit.errors:
        print(", ".join(f"{number:.9g}" for number in numbers))


if __name__ == "__main__":
    main()
