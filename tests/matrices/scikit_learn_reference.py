"""Prints what scikit-learn finds for the problem in process_test.cpp."""

from importlib import import_module

import numpy as np

process = import_module("sklearn.gaussian_process")
kernels = process.kernels


def points(first: int, count: int) -> np.ndarray:
    return np.outer(np.arange(first, first + count), np.sqrt([2.0, 3.0])) % 1


x = points(1, 200)
y = np.sin(5 * x[:, 0]) + x[:, 1] + 0.3 * np.sin(1000.0 * np.arange(200) ** 2)
kernel = kernels.ConstantKernel(1.5) * kernels.Matern([0.3, 0.8], nu=2.5) + kernels.WhiteKernel(0.05)
fit = process.GaussianProcessRegressor(kernel, alpha=0, optimizer=None).fit(x, y)
value, by_logarithms = fit.log_marginal_likelihood(kernel.theta, eval_gradient=True)
means, deviations = fit.predict(points(201, 3), return_std=True)
np.set_printoptions(precision=9)
print("likelihood", value)
print("by the variance, lengthscales and noise", by_logarithms / np.exp(kernel.theta))
print("means", means)
print("variances without the noise", deviations**2 - 0.05)
