"""Times a Gaussian process's predictions beside GPyTorch on KeOps, at equal accuracy.

GPyTorch's tolerance is lowered until its means are within a tenth of a deviation and its variances within 5%,
as lossfold's are by default. The reference is dense algebra in double where that fits in memory, and beyond
it lossfold with a hundredth of its default tolerance.
"""

import argparse
from collections.abc import Callable
from functools import partial
from importlib import import_module

import torch
from likelihood import DIMENSION, MOST_DENSE_POINTS, NOISE, TOLERANCE, VARIANCE, matern52, problem
from native import Library
from pairwise import milliseconds, print_head, print_row
from torch import Tensor

NEW_POINTS = 16
MOST_MEAN_ERROR, MOST_VARIANCE_ERROR = 0.1, 0.05

Prediction = tuple[Tensor, Tensor]


def dense(x: Tensor, y: Tensor, new: Tensor) -> Prediction:
    lower = torch.linalg.cholesky(VARIANCE * matern52(x, x) + NOISE * torch.eye(len(x)).to(x))
    cross = VARIANCE * matern52(x, new)
    weights = torch.cholesky_solve(cross, lower)
    return y @ weights, VARIANCE - (cross * weights).sum(0)


def ours(
    library: Library, x: Tensor, y: Tensor, new: Tensor, has_variances: bool, tolerance: float
) -> Prediction:
    settings = torch.tensor([VARIANCE, NOISE, 0, tolerance], dtype=torch.float64)
    means, variances = x.new_empty(len(new)), x.new_empty(len(new) * has_variances)
    library.run("prediction", (x, y, x.new_ones(DIMENSION), settings, new, means, variances))
    return means, variances


def gpytorchs(x: Tensor, y: Tensor, new: Tensor, has_variances: bool, tolerance: float) -> Prediction:
    gpytorch = import_module("gpytorch")
    model = gpytorch.models.ExactGP(x, y, gpytorch.likelihoods.GaussianLikelihood())
    model.kernel = gpytorch.kernels.ScaleKernel(
        gpytorch.kernels.keops.MaternKernel(2.5, ard_num_dims=DIMENSION)
    )
    model.forward = lambda at: gpytorch.distributions.MultivariateNormal(
        at.new_zeros(len(at)), model.kernel(at)
    )
    model.to(x).eval()
    model.kernel.outputscale, model.likelihood.noise, model.kernel.base_kernel.lengthscale = (
        VARIANCE,
        NOISE,
        1.0,
    )
    settings = gpytorch.settings
    with (
        torch.no_grad(),
        settings.eval_cg_tolerance(tolerance),
        settings.max_preconditioner_size(100),
        settings.skip_posterior_variances(not has_variances),
    ):
        posterior = model(new)
        return posterior.mean, posterior.variance if has_variances else new.new_empty(0)


def errors(found: Prediction, exact: Prediction) -> list[float]:
    """The worst of the means, in deviations, and of any variances, relative."""
    misses = [(found[0] - exact[0]) / exact[1].sqrt(), *([found[1] / exact[1] - 1] if len(found[1]) else [])]
    return [miss.abs().max().item() for miss in misses]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="the path of liblossfold_bench.so")
    library = Library(parser.parse_args().library)
    contenders: dict[str, tuple[Callable[..., Prediction], tuple[float, ...]]] = {
        "lossfold": (partial(ours, library), (TOLERANCE,)),
        "GPyTorch": (gpytorchs, (1e-2, 1e-3, 1e-4)),
    }
    print(f"{torch.cuda.get_device_name()}, CUDA {torch.version.cuda}, PyTorch {torch.__version__}")
    print_head("points", "variances", "library", "tolerance", "ms", "the means' error", "the variances'")
    for size in (16_000, 100_000):
        x, y = problem(size)
        new = torch.rand(NEW_POINTS, DIMENSION, device="cuda")
        if size <= MOST_DENSE_POINTS:
            exact = dense(x.double(), y.double(), new.double())
        else:
            exact = ours(library, x, y, new, True, TOLERANCE / 100)
        torch.cuda.empty_cache()
        for has_variances in (False, True):
            for name, (predict, tolerances) in contenders.items():
                for tolerance in tolerances:
                    call = partial(predict, x, y, new, has_variances, tolerance)
                    found = errors(call(), exact)
                    if found[0] <= MOST_MEAN_ERROR and max(found[1:], default=0) <= MOST_VARIANCE_ERROR:
                        break
                texts = [f"{error:.1e}" for error in found] + [""] * (2 - len(found))
                elapsed = f"{milliseconds(call, 1):.0f}"
                print_row(
                    f"{size:,}", "yes" if has_variances else "no", name, f"{tolerance:g}", elapsed, *texts
                )


if __name__ == "__main__":
    main()
