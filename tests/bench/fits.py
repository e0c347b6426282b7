"""Times linear predictors, a peak fit and segment sums beside their peers, and prints Markdown tables."""

import argparse
import math
import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import timing
import torch
from native import Library
from pairwise import print_head, print_row
from torch import Tensor

EVENTS = 10**8
ELEMENTS = 1 << 28


def milliseconds(call: Callable[[], object]) -> float:
    return timing.microseconds([call]) / 1e3


def floor_of(library: Library, *tensors: Tensor) -> float:
    """The time to read as many bytes, from one search for the best launch."""
    return library.floor(1 << 30, 1) / 1e3 * sum(tensor.nbytes for tensor in tensors) / (1 << 30)


def errors(found: list[Tensor], exact: tuple[Tensor, ...]) -> str:
    """Relative, in the 2-norm."""
    return ", ".join(f"{float((a - b).norm() / b.norm()):.0e}" for a, b in zip(found, exact, strict=False))


def value_and_gradient(x: Tensor, beta: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    eta = x @ beta
    rate = eta.exp()
    return (rate - y * eta).sum(), (rate - y) @ x


def with_hessian(x: Tensor, beta: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    eta = x @ beta
    rate = eta.exp()
    return (rate - y * eta).sum(), (rate - y) @ x, x.T @ (rate[:, None] * x)


def regressions(library: Library) -> None:
    print_head("X", "gradient", "by columns", "floor", "eager", "compile", "Hessian", "cuBLAS", "error")
    for columns in (4, 16, 64, 128, 1024):
        x = torch.randn(ELEMENTS // columns, columns, device="cuda")
        beta, y = torch.randn(columns, device="cuda") / columns, torch.poisson(torch.ones_like(x[:, 0]))
        outputs = [x.new_empty(1), x.new_empty(columns), x.new_empty(columns, columns)]
        torch.compiler.reset()
        calls: list[Callable[[], object]] = [
            partial(library.run, "regression", (x, beta, y, *outputs)),
            partial(library.run, "regression_by_columns", (x.T.contiguous(), beta, y, *outputs)),
            partial(value_and_gradient, x, beta, y),
            partial(torch.compile(value_and_gradient, dynamic=False), x, beta, y),
        ]
        has_hessian = columns <= 128
        if has_hessian:
            calls += [
                partial(library.run, "regression_hessian", (x, beta, y, *outputs)),
                partial(with_hessian, x, beta, y),
            ]
        times = [milliseconds(call) for call in calls]
        times.insert(2, floor_of(library, x, y))
        exact = (with_hessian if has_hessian else value_and_gradient)(x.double(), beta.double(), y.double())
        cells = [f"{taken:.3f}" for taken in times] + [""] * (7 - len(times))
        print_row(f"{len(x)} × {columns}", *cells, errors(outputs, exact))


def peak_nll(xp: Any, p: Any, masses: Any) -> Any:
    """As examples/peak_fit.hpp has it, in the array library `xp`."""
    signal, background, centre, width, decay = p
    peak = xp.exp(-(((masses - centre) / width) ** 2) / 2) / (math.sqrt(2 * math.pi) * width)
    slope = decay * xp.exp(-decay * masses) / -xp.expm1(-decay)
    return signal + background - xp.log(signal * peak + background * slope).sum()


def peak_fit(library: Library) -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    jax = import_module("jax")
    masses = torch.rand(EVENTS, device="cuda")
    p = masses.new_tensor([0.1 * EVENTS, 0.8 * EVENTS, 0.49, 0.03, 2])
    outputs = [p.new_empty(1), p.new_empty(5), p.new_empty(5, 5)]
    ours = milliseconds(partial(library.run, "peak_fit", (p, masses, *outputs)))

    exact = [torch.zeros_like(output, dtype=torch.float64) for output in outputs]
    for chunk in masses.double().chunk(8):
        loss = partial(lambda p, chunk: peak_nll(torch, p, chunk) - (p[0] + p[1]) * 7 / 8, chunk=chunk)
        exact[0] += loss(p.double())
        exact[1] += torch.autograd.functional.jacobian(loss, p.double())
        exact[2] += torch.autograd.functional.hessian(loss, p.double())

    peer = jax.jit(jax.hessian(partial(peak_nll, jax.numpy)))
    arrays = [jax.numpy.from_dlpack(tensor) for tensor in (p, masses)]
    times = []
    for _ in range(12):
        start = time.perf_counter()
        peer(*arrays).block_until_ready()
        times.append((time.perf_counter() - start) * 1e3)
    print_head("work", "lossfold", f"JAX {jax.__version__}, the Hessian alone", "error")
    print_row(
        "5 parameters, 10^8 events",
        f"{ours:.3f}",
        f"{statistics.median(times[1:]):.3f}",
        errors(outputs, tuple(exact)),
    )


def segment_sums(library: Library) -> None:
    print_head("lengths", "lossfold", "floor", "CUB", "error")
    for name, mean, giant in (
        ("mean 5", 5, 0),
        ("mean 1000", 1000, 0),
        ("half in one, the rest of mean 5", 5, ELEMENTS // 8),
    ):
        lengths = torch.randint(2 * mean + 1, ((ELEMENTS // 4 - giant) // mean,), device="cuda")
        lengths[len(lengths) // 3] += giant
        offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)]).int()
        x, sums = torch.rand(int(offsets[-1]), device="cuda"), torch.empty(len(lengths), device="cuda")
        scratch = torch.empty(1 << 20, dtype=torch.uint8, device="cuda")
        cub = milliseconds(partial(library.run, "cub_segment_sums", (x, offsets, sums, scratch)))
        sums.fill_(torch.nan)
        ours = milliseconds(partial(library.run, "segment_sums", (x, offsets, sums)))
        exact = torch.cat([x.new_zeros(1), x]).double().cumsum(0)[offsets.long()].diff()
        print_row(
            name,
            f"{ours:.3f}",
            f"{floor_of(library, x, offsets, sums):.3f}",
            f"{cub:.3f}",
            errors([sums], (exact,)),
        )


def main() -> None:
    parts = {part.__name__: part for part in (regressions, segment_sums, peak_fit)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="the path of liblossfold_bench.so")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts), help="peak_fit needs JAX")
    options = parser.parse_args()
    library = Library(options.library)
    torch.manual_seed(0)
    print(
        f"{torch.cuda.get_device_name()}, CUDA {torch.version.cuda}, PyTorch {torch.__version__}; ms a call"
    )
    for name in options.only:
        parts[name](library)


if __name__ == "__main__":
    main()
