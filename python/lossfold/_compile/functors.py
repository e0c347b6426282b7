"""The library's functors that the wheel has CPU kernels for."""

from .call import CONSTANTS, LINKS, ONE, Functor

POISSON = {
    (link, constant): Functor("poisson_nll_loss", f"poisson_nll<link::{link}, constant::{constant}>", "ee")
    for link in LINKS
    for constant in CONSTANTS
}
NEGATIVE_BINOMIAL = Functor("negative_binomial_nll_loss", "negative_binomial_nll", "eee")
ZINB = Functor("zinb_nll_loss", "zero_inflated_negative_binomial_nll", "eeee")
MULTINOMIAL = {
    link: Functor("poisson_multinomial_loss", f"detail::profile_loss<link::{link}>", "rr") for link in LINKS
}

# These have kernels in float for a mean that drops elements. The others' is the quotient of two sums.
WITH_MEANS = frozenset(POISSON["log", constant] for constant in CONSTANTS)

# Those that are compiled together, the slowest first.
READY = (
    (*POISSON.values(), ONE),
    (NEGATIVE_BINOMIAL, ZINB),
    tuple(MULTINOMIAL.values()),
)

EXPRESSION = "lossfold::expression::custom_loss"  # The type of every CustomLoss's functor.
