"""The functors that the package uses for parts of a call, and that are no public losses."""

from .call import ELEMENT, LABEL, OPTION, PER_ROW, ROW
from .definitions import library_functor

# 1 for each element. Its weighted sum is the divisor of a mean.
ONE = library_functor("kept_weight", "detail::unit_loss", (ELEMENT,), precompiled="poisson")

# 1 for a row without NaN, and otherwise 0.
IS_COMPLETE = library_functor("ignore_nan", "python::is_complete", (ROW,))

# The two stages of a cross-entropy whose classes are split among ranks: see python/include/split_classes.hpp.
FACTOR_NAMES = ("of_largest", "of_others", "of_logit", "of_spread")
STATISTICS_OPERANDS = {
    **dict.fromkeys(("scale", "cap", "smooths"), OPTION),
    **dict.fromkeys(("logits", "weights"), ROW),
    "label": LABEL,
    **dict.fromkeys(FACTOR_NAMES, PER_ROW),
}
_LOSS_OPERANDS = {
    **dict.fromkeys(("smoothing", "scale", "cap", "z_loss"), OPTION),
    **dict.fromkeys(("largest", "others", "spread", "weights"), ROW),
    **dict.fromkeys(("logit", "weight", "classes"), PER_ROW),
}
RANK_STATISTICS = library_functor(
    "cross_entropy",
    "python::rank_statistics",
    tuple(STATISTICS_OPERANDS.values()),
    variant={"stage": "one rank"},
)
CROSS_ENTROPY_OF_RANKS = library_functor(
    "cross_entropy",
    "detail::options_first<python::cross_entropy_of_ranks>",
    tuple(_LOSS_OPERANDS.values()),
    variant={"stage": "all ranks"},
)
