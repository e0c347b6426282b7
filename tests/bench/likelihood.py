"""Times a Gaussian process's marginal likelihood and gradient beside GPyTorch on KeOps."""

import argparse
import math
from collections.abc import Callable
from functools import partial
from importlib import import_module

import torch
from native import Library
from pairwise import milliseconds, print_head, print_row
from torch import Tensor

DIMENSION = 8
VARIANCE, NOISE = 1.0, 0.1
TOLERANCE = 1e-2  # lossfold's default.
SEEDS = 20
MOST_DENSE_POINTS = 20_000


def problem(size: int) -> tuple[Tensor, Tensor]:
    torch.manual_seed(0)
    x = torch.rand(size, DIMENSION, device="cuda")
    y = (3 * x).sin().sum(1) + math.sqrt(NOISE) * torch.randn(size, device="cuda")
    return x, y - y.mean()


def matern52(a: Tensor, b: Tensor) -> Tensor:
    s = (5 * (a.square().sum(1)[:, None] + b.square().sum(1) - 2 * a @ b.T).clamp(min=1e-30)).sqrt()
    return (1 + s + s * s / 3) * (-s).exp()


def parameters_of(x: Tensor) -> Tensor:
    """The variance, the noise and the lengthscales."""
    return x.new_tensor([VARIANCE, NOISE, *[1.0] * DIMENSION], requires_grad=True)


def dense(x: Tensor, y: Tensor) -> tuple[float, Tensor]:
    parameters = parameters_of(x)
    z = x / parameters[2:]
    covariance = parameters[0] * matern52(z, z) + torch.diag(parameters[1].expand(len(x)))
    lower = torch.linalg.cholesky(covariance)
    misfit = y @ torch.cholesky_solve(y[:, None], lower)[:, 0]
    value = -misfit / 2 - lower.diagonal().log().sum() - len(x) * math.log(2 * math.pi) / 2
    return value.item(), torch.autograd.grad(value, parameters)[0].cpu()


def ours(library: Library, x: Tensor, y: Tensor, seed: int) -> tuple[float, Tensor, str]:
    settings = torch.tensor([VARIANCE, NOISE, seed, TOLERANCE], dtype=torch.float64)
    results = settings.new_empty(6 + DIMENSION)
    library.run("marginal_likelihood", (x, y, x.new_ones(DIMENSION), settings, results))
    value, error, iterations, residual = results[:4].tolist()
    return value, results[4:], f"± {error / len(x):.0e}; {iterations:.0f} iterations to {residual:.0e}"


def gpytorchs(x: Tensor, y: Tensor, seed: int) -> tuple[float, Tensor, str]:
    gpytorch = import_module("gpytorch")
    torch.manual_seed(seed)
    radial = gpytorch.kernels.keops.MaternKernel(2.5, ard_num_dims=DIMENSION)
    kernel = gpytorch.kernels.ScaleKernel(radial).cuda()
    likelihood = gpytorch.likelihoods.GaussianLikelihood().cuda()
    kernel.outputscale, likelihood.noise, radial.lengthscale = VARIANCE, NOISE, 1.0
    with gpytorch.settings.cg_tolerance(0.01), gpytorch.settings.max_preconditioner_size(100):
        prior = gpytorch.distributions.MultivariateNormal(torch.zeros_like(y), kernel(x))
        value = likelihood(prior).log_prob(y)
        raw = kernel.raw_outputscale, likelihood.raw_noise, radial.raw_lengthscale
        slopes = torch.autograd.grad(value, raw)
    # Each parameter is the softplus of a raw one.
    gradient = [(slope / own.detach().sigmoid()).flatten() for slope, own in zip(slopes, raw, strict=True)]
    return value.item(), torch.cat(gradient).cpu(), ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="the path of liblossfold_bench.so")
    contenders: dict[str, Callable[[Tensor, Tensor, int], tuple[float, Tensor, str]]] = {
        "lossfold": partial(ours, Library(parser.parse_args().library)),
        "GPyTorch": gpytorchs,
    }
    print(f"{torch.cuda.get_device_name()}, CUDA {torch.version.cuda}, PyTorch {torch.__version__}")
    print_head("points", "library", "ms", "likelihood a point", "its error", "the gradient's")
    for size in (4096, 16_000, 100_000):
        x, y = problem(size)
        exact = dense(x.double(), y.double()) if size <= MOST_DENSE_POINTS else None
        torch.cuda.empty_cache()
        for name, estimate in contenders.items():
            elapsed = milliseconds(partial(estimate, x, y, 0), 1)
            runs = [estimate(x, y, seed) for seed in range(SEEDS if exact else 1)]
            errors = ["", ""]
            if exact:
                misses = [
                    ((run[0] - exact[0]) / size, (run[1] - exact[1]).norm() / exact[1].norm()) for run in runs
                ]
                errors = [f"{error:.1e}" for error in torch.tensor(misses).square().mean(0).sqrt()]
            print_row(f"{size:,}", name, f"{elapsed:.0f}", f"{runs[0][0] / size:.5f} {runs[0][2]}", *errors)


if __name__ == "__main__":
    main()
