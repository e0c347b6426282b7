"""Regression with a Gaussian process."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _C
from .._arrays.labels import axis_of, check_paired
from .._C import Operation
from .._compile.call import Array
from .arrays import has_tensor
from .autograd import as_parameters, matrix_of, recall, remember
from .calls import number
from .kernel_matrix import KernelMatrix, eagerly
from .kernels import Kernel
from .solving import warn_unless_converged


class ByParameter(NamedTuple):
    """A number for each of a process's parameters."""

    variance: float
    noise: float
    mean: float
    parameters: tuple[float, ...]  # The kernel's, in its order.
    lengthscales: tuple[float, ...]  # If there is one for each dimension.


class Likelihood(NamedTuple):
    value: Array  # A tensor if any went into it, and otherwise a float.
    standard_error: float
    iterations: int
    residual: float
    converged: bool
    gradient: ByParameter
    gradient_errors: ByParameter  # Standard errors, which are zero if the gradient is exact.


class _Likelihood(torch.autograd.Function):
    """A value whose derivatives were found with it. `inputs` are those of the matrix."""

    @staticmethod
    def forward(ctx: Any, scalars: Tensor, fit: _C.Fit, _third: None, *inputs: Any) -> Tensor:
        matrix, found = matrix_of(*inputs), fit.gradient
        by_scalars = scalars.new_tensor([found.by_variance, found.by_noise, found.by_mean])
        remember(ctx, matrix, inputs[4:], by_scalars, scalars.new_tensor(found.by_parameters))
        return matrix.rows.new_tensor(fit.value)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        matrix, (by_scalars, by_parameters) = recall(ctx)
        by_kernel = as_parameters(ctx, matrix.split(by_parameters * upstream[0]))
        return by_scalars * upstream[0], None, None, None, None, None, *by_kernel


class _Prediction(torch.autograd.Function):
    """Keeps a result from passing for a constant."""

    @staticmethod
    def forward(ctx: Any, result: Tensor, *inputs: Any) -> Tensor:
        return result.clone()

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> None:
        raise NotImplementedError(
            "lossfold: predict has no derivatives; write the mean with KernelMatrix.solve and @"
        )


class GaussianProcess:
    """Targets with a constant `mean` and covariance `variance * K + diag(noise + point_noise)`.

    Up to `exact_points` its results are exact: they are found in double and rounded to the points' type.
    A solve that fails raises a `SolveError`.

    Arrays are as for `KernelMatrix`. Predictions are NumPy arrays unless some of the data are tensors.

    Args:
        variance, noise, mean: Numbers, or tensors of one. The noise is a variance too.
        point_noise: A known variance for each target.
        hierarchical: A tolerance, with which the products are those of `KernelMatrix.hierarchical`.
        tolerance: Of the solves' residuals, relative, in the norm of the preconditioner's inverse. A mean
            is within `10 * tolerance` of the posterior's deviation, and a variance within `5 * tolerance`.
        rank: Of the preconditioner. By default it grows until the solves are quick.
        probes: The random vectors that the likelihood is estimated with. They follow `seed`.
        progress: Called after each iteration with its number and the residual.
        may_stop_short: Take a failed solve's best estimate, with a `ConvergenceWarning`.
        exact_points: Predictions are exact from three times as many, and so is all else for five times
            as many where iterations are slow.
        trusts_hierarchy: Has predictions take the hierarchical products as exact, which spares them the
            quadratic time of their check.
    """

    _takes_tensors = True  # Whether any of its data was given as one.

    def __init__(
        self,
        kernel: Kernel,
        points: Array,
        targets: Array,
        *,
        noise: Tensor | float,
        variance: Tensor | float = 1.0,
        mean: Tensor | float = 0.0,
        point_noise: Array = None,
        hierarchical: float | None = None,
        tolerance: float = 1e-2,
        max_iterations: int = 1000,
        rank: int | None = None,
        probes: int = 15,
        seed: int = 0,
        progress: Callable[[int, float], object] | None = None,
        may_stop_short: bool = False,
        exact_points: int = 4096,
        trusts_hierarchy: bool = False,
    ) -> None:
        data = {"the points": points, "the targets": targets, "point_noise": point_noise}
        check_paired(*[axis_of(array, 0, name) for name, array in data.items()])
        matrix = KernelMatrix(kernel, points)
        self._matrix = matrix if hierarchical is None else matrix.hierarchical(hierarchical)
        self._takes_tensors = has_tensor(points, targets, point_noise)
        count = len(matrix.rows)
        self._targets = matrix.check(targets, "the targets", count)
        if point_noise is None:
            point_noise = self._targets.new_zeros(()).expand(count)
        self._point_noise = matrix.check(point_noise, "point_noise", count)
        self._scalars = variance, noise, mean
        self._posterior = _C.Posterior()
        self._options = _C.Options(tolerance, max_iterations, rank, probes, seed, progress)
        self._options.may_stop_short = may_stop_short
        self._options.exact_points = exact_points
        self._options.trusts_hierarchy = trusts_hierarchy

    @eagerly
    def log_marginal_likelihood(self) -> Likelihood:
        """Its `value` is differentiable by the variance, the noise, the mean and the kernel's parameters."""
        fixed = self._matrix.rows, self._targets, self._point_noise
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in fixed):
            raise NotImplementedError(
                "lossfold: the likelihood has no derivatives by the points, the targets or point_noise; "
                "detach them"
            )
        fit = self._run(Operation.likelihood, self._targets, self._point_noise)
        value, solves, device = fit.value, fit.solves, self._targets.device
        if self._takes_tensors or self._matrix.takes_tensors or has_tensor(*self._scalars):
            scalars = [torch.as_tensor(each, dtype=torch.float64, device=device) for each in self._scalars]
            value = _Likelihood.apply(
                torch.cat([each.reshape(1) for each in scalars]), fit, None, *self._matrix.inputs()
            )
        return Likelihood(
            value,
            fit.standard_error,
            solves.iterations,
            solves.residual,
            solves.converged,
            self._by_parameter(fit.gradient),
            self._by_parameter(fit.gradient_errors),
        )

    def mean(self, points: Array) -> Array:
        """The posterior's. Predictions share one solve, until a parameter or an array changes."""
        return self._predict(points, False)[0]

    def predict(self, points: Array) -> tuple[Array, Array]:
        """The posterior's means, and its variances without the noise."""
        return self._predict(points, True)

    @eagerly
    def _predict(self, given: Array, has_variances: bool) -> tuple[Array, Array]:
        points = self._matrix.points(given, "the new points")
        means, variances = points.new_empty(len(points)), points.new_empty(len(points) * has_variances)
        arrays = self._targets, self._point_noise, points
        self._run(Operation.predict, means, variances, *arrays)
        if not self._takes_tensors and not has_tensor(given):
            return means.numpy(), variances.numpy()
        inputs = *arrays, *self._scalars, *self._matrix.inputs()
        return _Prediction.apply(means, *inputs), _Prediction.apply(variances, *inputs)

    def _by_parameter(self, found: _C.Gradient) -> ByParameter:
        by_kernel = torch.tensor(found.by_parameters, dtype=torch.float64)
        lengthscales, *parameters = matrix_of(*self._matrix.inputs()).split(by_kernel)
        return ByParameter(
            found.by_variance,
            found.by_noise,
            found.by_mean,
            tuple(map(float, parameters)),
            tuple(lengthscales.tolist()),
        )

    def _run(self, operation: Operation, *arrays: Tensor) -> _C.Fit:
        variance, noise, mean = map(number, self._scalars, ("the variance", "the noise", "the mean"))
        process = _C.Process(variance, noise, mean, self._posterior)
        fit = matrix_of(*self._matrix.inputs()).run(
            operation, *arrays, options=self._options, process=process
        )
        warn_unless_converged(fit.solves, "a Gaussian process's solve")
        return fit
