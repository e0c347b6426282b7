"""The functors that the package uses for parts of a call, and that are no public losses."""

from .call import ELEMENT, ROW
from .definitions import library_functor

# 1 for each element. Its weighted sum is the divisor of a mean.
ONE = library_functor("kept_weight", "detail::unit_loss", (ELEMENT,), precompiled="poisson")

# 1 for a row without NaN, and otherwise 0.
IS_COMPLETE = library_functor("ignore_nan", "python::is_complete", (ROW,))
