"""The error and the warning for a solve that fails."""

import warnings

from .. import _C


class SolveError(RuntimeError):
    """A solve with a kernel matrix did not reach its tolerance.

    `KernelMatrix.solve` and `GaussianProcess` raise it, unless `may_stop_short` allows an estimate.

    Attributes:
        cause: "out_of_iterations", "out_of_precision", "not_finite" or "not_positive_definite".
        iterations: How many the worst right-hand side took, or 0 if the solve failed before iterating.
        residual: That side's relative residual, or 0 if the solve failed before iterating.
    """

    def __init__(self, message: str, cause: str, iterations: int, residual: float) -> None:
        super().__init__(message, cause, iterations, residual)  # Pickling passes these back.
        self.cause, self.iterations, self.residual = cause, iterations, residual

    def __str__(self) -> str:
        return str(self.args[0])


class ConvergenceWarning(RuntimeWarning):
    """A solve with `may_stop_short=True` missed its tolerance. The results use its best estimate."""


def warn_unless_converged(report: _C.Report, what: str) -> None:
    if not report.converged:
        warnings.warn(
            f"{what} stopped short ({report.cause.name.replace('_', ' ')}): the residual is "
            f"{report.residual:.1e} after {report.iterations} iterations.",
            ConvergenceWarning,
            stacklevel=2,
        )
