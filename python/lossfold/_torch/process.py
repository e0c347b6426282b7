"""Regression with a Gaussian process."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _C
from .._C import Operation
from .._call import Array
from .._kernels import Kernel
from .kernel_matrix import KernelMatrix, eagerly
from .matrix_arrays import has_tensor
from .matrix_autograd import as_parameters, matrix_of, recall, remember
from .matrix_calls import number, warn_unless_converged


class Likelihood(NamedTuple):
    value: Array  # A tensor if any went into it, and otherwise a float.
    standard_error: float
    iterations: int
    residual: float
    converged: bool


class _Likelihood(torch.autograd.Function):
    """A value whose derivatives were found with it. Its inputs are as in `matrix_autograd`."""

    @staticmethod
    def forward(ctx: Any, variance: Tensor, noise: Tensor, fit: _C.Fit, *inputs: Any) -> Tensor:
        matrix = matrix_of(*inputs)
        remember(
            ctx,
            matrix,
            inputs[4:],
            matrix.rows.new_tensor([fit.by_variance, fit.by_noise, *fit.by_parameters]),
        )
        return matrix.rows.new_tensor(fit.value)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        matrix, (slopes,) = recall(ctx)
        slopes = slopes * upstream[0]
        return slopes[0], slopes[1], None, None, None, None, *as_parameters(ctx, matrix.split(slopes[2:]))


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
    """Targets with mean zero and covariance `variance * K + diag(noise + point_noise)`.

    Arrays are as for `KernelMatrix`. Predictions are NumPy arrays unless some of the data are tensors.

    Args:
        variance, noise: Numbers, or tensors of one. The noise is a variance too.
        point_noise: A known variance for each target.
        hierarchical: A tolerance, with which the products are those of `KernelMatrix.hierarchical`.
        tolerance: Of the solves' residuals, relative, in the norm of the preconditioner's inverse. A solve
            that stops above it gives a `ConvergenceWarning`.
        rank: Of the preconditioner.
        probes: The random vectors that the likelihood is estimated with. They follow `seed`.
        progress: Called after each iteration with its number and the residual.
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
        point_noise: Array = None,
        hierarchical: float | None = None,
        tolerance: float = 1e-2,
        max_iterations: int = 1000,
        rank: int = 400,
        probes: int = 15,
        seed: int = 0,
        progress: Callable[[int, float], object] | None = None,
    ) -> None:
        matrix = KernelMatrix(kernel, points)
        self._matrix = matrix if hierarchical is None else matrix.hierarchical(hierarchical)
        self._takes_tensors = has_tensor(points, targets, point_noise)
        count = len(matrix.rows)
        self._targets = matrix.check(targets, "the targets", count)
        if point_noise is None:
            point_noise = self._targets.new_zeros(()).expand(count)
        self._point_noise = matrix.check(point_noise, "point_noise", count)
        self._scalars = variance, noise
        self._options = _C.Options(tolerance, max_iterations, rank, probes, seed, progress)

    @eagerly
    def log_marginal_likelihood(self) -> Likelihood:
        """Its `value` is differentiable by the variance, the noise and the kernel's parameters."""
        fixed = self._matrix.rows, self._targets, self._point_noise
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in fixed):
            raise NotImplementedError(
                "lossfold: the likelihood has no derivatives by the points, the targets or point_noise; "
                "detach them"
            )
        fit = self._run(Operation.likelihood, self._targets, self._point_noise)
        value = fit.value
        if self._takes_tensors or self._matrix.takes_tensors or has_tensor(*self._scalars):
            scalars = (torch.as_tensor(each).to(self._targets).reshape(()) for each in self._scalars)
            value = _Likelihood.apply(*scalars, fit, *self._matrix.inputs())
        return Likelihood(
            value, fit.standard_error, fit.solves.iterations, fit.solves.residual, fit.solves.converged
        )

    def mean(self, points: Array) -> Array:
        """The posterior's, from one solve."""
        return self._predict(points, False)[0]

    def predict(self, points: Array) -> tuple[Array, Array]:
        """The posterior's means, and its variances without the noise, which take a solve per 16 points."""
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

    def _run(self, operation: Operation, *arrays: Tensor) -> _C.Fit:
        variance, noise = map(number, self._scalars, ("the variance", "the noise"))
        fit = matrix_of(*self._matrix.inputs()).run(
            operation, *arrays, options=self._options, variance=variance, noise=noise
        )
        warn_unless_converged(fit.solves, "a Gaussian process's solve")
        return fit
