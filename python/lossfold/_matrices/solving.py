"""What a solve that fails raises, or warns of."""

import warnings

from .. import _C


class SolveError(RuntimeError):
    """A solve failed.

    Attributes:
        cause: "out_of_iterations", "out_of_precision", "not_finite" or "not_positive_definite".
        iterations, residual: Of the worst right-hand side. Both are 0 if the failure took no iteration.
    """

    def __init__(self, message: str, cause: str, iterations: int, residual: float) -> None:
        super().__init__(message, cause, iterations, residual)  # Pickling passes these back.
        self.cause, self.iterations, self.residual = cause, iterations, residual

    def __str__(self) -> str:
        return str(self.args[0])


class ConvergenceWarning(RuntimeWarning):
    """A solve with `may_stop_short` did so. The results are from the best estimate that it found."""


def warn_unless_converged(report: _C.Report, what: str) -> None:
    if not report.converged:
        warnings.warn(
            f"{what} stopped short ({report.cause.name.replace('_', ' ')}): the residual is "
            f"{report.residual:.1e} after {report.iterations} iterations.",
            ConvergenceWarning,
            stacklevel=2,
        )
