"""Regression with a Gaussian process."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _C
from .._arrays.labels import axis_of, check_paired
from .._C import Operation
from .._compile.call import Array
from .._losses.loss import eagerly
from .arrays import has_tensor
from .autograd import input_gradients, matrix_of, save_matrix, saved_matrix
from .calls import number
from .kernel_matrix import KernelMatrix
from .kernels import Kernel
from .solving import warn_unless_converged


class ByParameter(NamedTuple):
    """One number for each hyperparameter of a process: a derivative, or its standard error."""

    variance: float
    noise: float
    mean: float
    parameters: tuple[float, ...]  # The kernel function's, in the order of `Kernel.parameters`.
    lengthscales: tuple[float, ...]  # Empty unless the kernel has one for each dimension.


class Likelihood(NamedTuple):
    """The log marginal likelihood of a `GaussianProcess`, its gradient, and a report on its solves."""

    value: Array  # A differentiable tensor if any input was a tensor, and otherwise a float.
    standard_error: float  # Of a stochastic estimate of the value; zero if the value is exact.
    iterations: int  # With the next two, describes the worst of the solves.
    residual: float
    converged: bool
    gradient: ByParameter
    gradient_errors: ByParameter  # Standard errors, which are zero if the gradient is exact.


class _Likelihood(torch.autograd.Function):
    """Attaches the gradient that `fit` already holds. `scalars` are the variance, the noise and the mean."""

    @staticmethod
    def forward(ctx: Any, scalars: Tensor, fit: _C.Fit, *inputs: Any) -> Tensor:
        matrix, found = matrix_of(*inputs), fit.gradient
        by_scalars = scalars.new_tensor([found.by_variance, found.by_noise, found.by_mean])
        save_matrix(ctx, inputs, matrix, by_scalars, scalars.new_tensor(found.by_parameters))
        return matrix.rows.new_tensor(fit.value)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        matrix, (by_scalars, by_parameters) = saved_matrix(ctx)
        by_kernel = matrix.split(by_parameters * upstream[0])
        return by_scalars * upstream[0], None, *input_gradients(ctx, by_kernel)


class _Prediction(torch.autograd.Function):
    """Makes differentiating a prediction an error. Otherwise autograd would treat it as a constant."""

    @staticmethod
    def forward(ctx: Any, result: Tensor, *inputs: Any) -> Tensor:
        return result.clone()

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> None:
        raise NotImplementedError(
            "lossfold: predict has no derivatives; write the mean with KernelMatrix.solve and @"
        )


class GaussianProcess:
    """Gaussian process regression.

    The targets have a constant `mean` and the covariance `variance * K + diag(noise + point_noise)`, where
    `K` is the kernel matrix of the points.

    >>> process = GaussianProcess(matern52_kernel(0.5), x, y, noise=0.01)
    >>> means, variances = process.predict(new_x)

    Small problems are factorized in float64, and their results are exact up to rounding to the points' type.
    Larger ones use preconditioned conjugate gradients. A solve that fails raises a `SolveError`. Arrays are
    and the kernel are as for `KernelMatrix`. Predictions are NumPy arrays unless some data are tensors.

    Args:
        noise: The variance of the observation noise. Like `variance` and `mean`, it is a number, or a tensor
            of one element that can be learned.
        point_noise: A further, known noise variance for each target.
        hierarchical: If given, products are those of `KernelMatrix.hierarchical` with this tolerance.
        tolerance: The solves' relative residual, in the norm of the preconditioner's inverse. A mean is then
            within `10 * tolerance` posterior standard deviations, and a variance within a relative
            `5 * tolerance`.
        max_iterations: The limit for each solve.
        rank: The preconditioner's rank. By default it grows until the solves converge quickly.
        probes: The number of random vectors that estimate the likelihood and its gradient.
        seed: Seeds the probes and the preconditioner.
        progress: Called after each iteration with its number and the residual.
        may_stop_short: If a solve fails, take its best estimate with a `ConvergenceWarning`.
        exact_points: Everything is exact up to this many points, and predictions up to three times as many.
            If the iterations are slow, everything is exact up to five times as many.
        trusts_hierarchy: Predictions take the hierarchical products as exact, and so skip a check whose time
            is quadratic in the points.
    """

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
        """The logarithm of the targets' density under the model, with its gradient.

        The result's `value` is differentiable by the variance, the noise, the mean and the kernel's
        parameters, but not by the data.
        """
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
                torch.cat([each.reshape(1) for each in scalars]), fit, *self._matrix.inputs()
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
        """The posterior mean at each of `points`.

        Predictions reuse one solve until a parameter or an array changes. They are not differentiable.
        """
        return self._predict(points, has_variances=False)[0]

    def predict(self, points: Array) -> tuple[Array, Array]:
        """The posterior mean and variance at each of `points`. The variances leave out the noise."""
        return self._predict(points, has_variances=True)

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
        lengthscales, parameters = matrix_of(*self._matrix.inputs()).split(by_kernel)
        scalars = found.by_variance, found.by_noise, found.by_mean
        return ByParameter(*scalars, tuple(parameters.tolist()), tuple(lengthscales.tolist()))

    def _run(self, operation: Operation, *arrays: Tensor) -> _C.Fit:
        variance, noise, mean = map(number, self._scalars, ("the variance", "the noise", "the mean"))
        process = _C.Process(variance, noise, mean, self._posterior)
        fit = matrix_of(*self._matrix.inputs()).run(
            operation, *arrays, options=self._options, process=process
        )
        warn_unless_converged(fit.solves, "a Gaussian process's solve")
        return fit
