"""Times learning the weekly CO2 record's hyperparameters on the CPU, beside scikit-learn.

Both start from the same values and use SciPy's L-BFGS-B, as scikit-learn's `fit` does. A tenth of the weeks
is held out.
"""

import time
from collections.abc import Callable
from importlib import import_module
from typing import Any

import lossfold
import numpy as np
import torch

START = 100.0, 1.0, 1.0  # The variance, the lengthscale and the noise.
BOUNDS = 1e-5, 1e6

Predictor = Callable[[np.ndarray], np.ndarray]


def weekly_record() -> tuple[np.ndarray, np.ndarray]:
    weeks = import_module("statsmodels.datasets.co2").load().data["co2"].dropna()
    return np.array(weeks.index.year + weeks.index.day_of_year / 365.25), np.array(weeks)


def ours(smoothness: float, years: np.ndarray, ppm: np.ndarray) -> tuple[float, Predictor]:
    kernel = {1.5: lossfold.matern32_kernel, 2.5: lossfold.matern52_kernel}[smoothness]

    def process(logarithms: torch.Tensor) -> lossfold.GaussianProcess:
        variance, lengthscale, noise = logarithms.exp()
        points, targets = torch.tensor(years), torch.tensor(ppm)
        return lossfold.GaussianProcess(kernel(lengthscale), points, targets, variance=variance, noise=noise)

    def surprise(at: np.ndarray) -> tuple[float, np.ndarray]:
        logarithms = torch.tensor(at, requires_grad=True)
        loss = -process(logarithms).log_marginal_likelihood().value
        return loss.item(), torch.autograd.grad(loss, logarithms)[0].numpy()

    minimize = import_module("scipy.optimize").minimize
    found = minimize(surprise, np.log(START), method="L-BFGS-B", jac=True, bounds=[np.log(BOUNDS)] * 3)
    return -found.fun, lambda new: process(torch.tensor(found.x)).mean(torch.tensor(new)).numpy()


def scikit_learns(smoothness: float, years: np.ndarray, ppm: np.ndarray) -> tuple[float, Predictor]:
    module: Any = import_module("sklearn.gaussian_process")
    kernels = module.kernels
    kernel = kernels.ConstantKernel(START[0], BOUNDS) * kernels.Matern(START[1], BOUNDS, smoothness)
    fit = module.GaussianProcessRegressor(kernel + kernels.WhiteKernel(START[2], BOUNDS), alpha=0)
    fit.fit(years[:, None], ppm)
    return fit.log_marginal_likelihood_value_, lambda new: fit.predict(new[:, None])


def main() -> None:
    years, ppm = weekly_record()
    is_test = np.random.default_rng(0).permutation(len(years)) < len(years) // 10
    print(f"{(~is_test).sum()} weeks, on {torch.get_num_threads()} threads")
    print("| Matérn | library | seconds | processor seconds | log likelihood | test RMSE |")
    print("| --- " * 6 + "|")
    for smoothness in (1.5, 2.5):
        for name, learn in (("lossfold", ours), ("scikit-learn", scikit_learns)):
            learn(smoothness, years[:50], ppm[:50])[1](years[:1])  # Compiles and imports.
            start, start_busy = time.perf_counter(), time.process_time()
            likelihood, predict = learn(smoothness, years[~is_test], ppm[~is_test])
            error = np.sqrt(np.mean((predict(years[is_test]) - ppm[is_test]) ** 2))
            times = f"{time.perf_counter() - start:.1f} | {time.process_time() - start_busy:.1f}"
            print(f"| {smoothness} | {name} | {times} | {likelihood:.4f} | {error:.4f} |", flush=True)


if __name__ == "__main__":
    main()
