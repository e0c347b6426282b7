"""Times the host executor beside the read floor and PyTorch on two threads, and prints a Markdown table."""

import argparse
import ctypes
import itertools
import math
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import torch
import torch.nn.functional as F
import workloads
from bench import table_row, torch_step
from torch import Tensor

THREADS = 2
SIZE = 1 << 26
COUNTS = 1 << 24  # Eager PyTorch keeps some thirty arrays of this size.
POINTS = 20_000
ROUNDS = 15
PATIENCE_MS = 3000
GENES = 2048


def milliseconds(calls: dict[str, Callable[[], object]]) -> dict[str, float]:
    """The least time of each call. They take turns, so that a busy moment hurts them all.

    The first round only warms up. From the fourth on, a call that has used up the patience sits out.
    """
    times: dict[str, list[float]] = {name: [] for name in calls}
    for round_number in range(1 + ROUNDS):
        for name, call in calls.items():
            if round_number > 2 and sum(times[name][1:]) > PATIENCE_MS:
                continue
            start = time.perf_counter()
            call()
            times[name].append((time.perf_counter() - start) * 1e3)
    return {name: min(samples[1:]) for name, samples in times.items()}


def native(library: ctypes.CDLL, name: str, *tensors: Tensor, threads: int = THREADS) -> Callable[..., float]:
    """The library's function on these tensors, which the caller keeps alive, and the first one's length."""
    function = getattr(library, name)
    function.restype = ctypes.c_float
    pointers = [ctypes.c_void_p(tensor.data_ptr()) for tensor in tensors]
    return partial(function, *pointers, ctypes.c_int64(len(tensors[0])), threads)


def report(
    name: str, calls: dict[str, Callable[[], object]], error: float, targets: dict[str, float]
) -> None:
    times = milliseconds(calls)
    ours = times.pop("lossfold")
    peers = [
        f"{peer} {taken:.1f}: {taken / ours:.2f}"
        + (
            f" {'≥' if taken / ours >= targets[peer] else 'MISSES'} {targets[peer]:.2f}"
            if peer in targets
            else ""
        )
        for peer, taken in times.items()
    ]
    print(table_row([name, f"{ours:.1f}", f"{error:.0e}", "; ".join(peers)]), flush=True)


def losses(library: ctypes.CDLL) -> None:
    x, y, dx = torch.randn(SIZE), 10 * torch.rand(SIZE), torch.empty(SIZE)
    cases: dict[str, tuple[str, Callable[..., Tensor], tuple[Tensor, ...]]] = {
        "Poisson mean": ("poisson", workloads.poisson, (x, y)),
        "rate + Stirling": ("stirling", workloads.stirling, (x.exp(), y)),
        "with gradient": ("gradient", workloads.poisson, (x, y, dx)),
    }
    for name, (entry, formula, tensors) in cases.items():
        inputs, differentiated = tensors[:2], range(len(tensors) - 2)
        ours = native(library, entry, *tensors)
        calls: dict[str, Callable[[], object]] = {
            "lossfold": ours,
            "floor": native(library, "read_floor", *inputs),
            "eager": partial(torch_step, formula, differentiated, inputs),
            "compile": partial(torch_step, torch.compile(formula, dynamic=False), differentiated, inputs),
        }
        error = abs(ours() / float(formula(*(tensor.double() for tensor in inputs))) - 1)
        targets = {"poisson": {"floor": 1 / 1.25, "compile": 1.0}, "stirling": {"compile": 2.0}}
        report(name, calls, error, targets.get(entry, {}))


def awkward_inputs(library: ctypes.CDLL) -> None:
    """The Poisson mean with its gradient, beside the same on plain input."""
    x, y, dx = torch.randn(SIZE), torch.poisson(torch.randn(SIZE).exp()), torch.empty(SIZE)
    mask, side = torch.rand(SIZE) < 0.5, math.isqrt(SIZE)
    gaps, by_columns, low = y.where(mask, torch.nan), y.view(side, side).T.flatten(), x - 88

    def elements(log_rate: Tensor) -> Tensor:
        return F.poisson_nll_loss(log_rate, y.to(log_rate.dtype), reduction="none")

    def kept_mean(log_rate: Tensor) -> Tensor:
        return (elements(log_rate) * mask).sum() / mask.sum()

    def by_columns_mean(log_rate: Tensor) -> Tensor:
        return F.poisson_nll_loss(log_rate.view(side, side), by_columns.view(side, side).T.to(log_rate.dtype))

    cases: dict[str, tuple[str, tuple[Tensor, ...], Callable[[Tensor], Tensor], float | None]] = {
        "random mask": ("masked", (x, y, mask), kept_mean, 2),
        "NaN targets": ("nan_targets", (x, gaps), kept_mean, 2),
        "log rates near -88": ("gradient", (low, y), lambda log_rate: elements(log_rate).mean(), 1.2),
        "y transposed": ("transposed", (x, by_columns), by_columns_mean, 3),
        "max": ("maximum", (x, y), lambda log_rate: elements(log_rate).max(), None),
    }
    for name, (entry, inputs, formula, slowdown) in cases.items():
        ours = native(library, entry, *inputs, dx)
        calls: dict[str, Callable[[], object]] = {
            "lossfold": ours,
            "plain": native(library, "gradient", x, y, dx),
            "eager": partial(torch_step, formula, [0], inputs[:1]),
        }
        error = abs(ours() / float(formula(inputs[0].double())) - 1)
        report(f"with gradient, {name}", calls, error, {"plain": 1 / slowdown} if slowdown else {})


def count_loss(
    gated: bool, y: Tensor, mask: Tensor | None, weight: Tensor, x: Tensor, log_size: Tensor, *gate: Tensor
) -> Tensor:
    """The mean of the NB or ZINB loss; with a mask, weighted as well."""
    y = y.to(x.dtype)
    elements = workloads.nb_elements(x.view(-1, GENES), log_size, y.view(-1, GENES)).flatten()
    if gated:
        elements = F.softplus(gate[0]) + torch.where(y == 0, -torch.logaddexp(gate[0], -elements), elements)
    if mask is None:
        return elements.mean()
    kept = weight.to(x.dtype) * mask
    return (elements * kept).sum() / kept.sum()


def counts(library: ctypes.CDLL) -> None:
    x, y, gate = torch.randn(COUNTS), torch.poisson(torch.randn(COUNTS).exp()), torch.randn(COUNTS)
    log_size, mask, weight = torch.randn(GENES), torch.rand(COUNTS) < 0.8, torch.rand(COUNTS)
    for gated, adapted in itertools.product((False, True), repeat=2):
        variables = (x, log_size, gate) if gated else (x, log_size)
        gradients = [torch.empty_like(variable) for variable in variables]
        entry = ("zinb" if gated else "nb") + ("_masked_weighted" if adapted else "")
        ours = native(library, entry, *variables, y, *((mask, weight) if adapted else ()), *gradients)
        formula = partial(count_loss, gated, y, mask if adapted else None, weight)
        calls: dict[str, Callable[[], object]] = {
            "lossfold": ours,
            "eager": partial(torch_step, formula, range(len(variables)), variables),
        }
        error = abs(ours() / float(formula(*(variable.double() for variable in variables))) - 1)
        name = ("ZINB" if gated else "NB") + " with gradients" + (", masked and weighted" if adapted else "")
        report(name, calls, error, {"eager": 5})


def hessian(library: ctypes.CDLL) -> None:
    x = torch.randn(200_000, dtype=torch.float64)
    parameters, derivatives = x.new_tensor([3, 0.1, 1.2, 2, 0.1]), x.new_empty(6, 5)

    def formula(p: Tensor) -> Tensor:
        return -(p[0] * (-(((x - p[1]) / p[2]) ** 2) / 2).exp() + p[3] + p[4] * x).log().mean()

    peer = partial(torch.autograd.functional.hessian, formula, parameters)
    calls: dict[str, Callable[[], object]] = {
        "lossfold": native(library, "hessian", x, parameters, derivatives),
        "eager": peer,
    }
    calls["lossfold"]()
    error = float((derivatives[1:] / peer() - 1).abs().max())
    report("Hessian by 5 parameters, 200,000 doubles", calls, error, {})


def regression(library: ctypes.CDLL) -> None:
    def by_numpy(x: Any, beta: Any, y: Any) -> tuple[Any, Any]:
        eta = x @ beta
        rate = numpy.exp(eta)
        return (rate - y * eta).sum(), (rate - y) @ x

    numpy = import_module("numpy")
    for columns in (16, 64, 1024):
        x, beta = torch.randn(SIZE // columns, columns), torch.randn(columns) / columns
        y, gradient = torch.poisson(torch.ones(len(x))), torch.empty(columns)
        arrays = x.numpy(), beta.numpy(), y.numpy()
        calls: dict[str, Callable[[], object]] = {
            "lossfold": partial(native(library, "regression", x, beta, y, gradient), ctypes.c_int64(columns)),
            "NumPy": partial(by_numpy, *arrays),
            "its two products": partial(lambda x, beta, y: (x @ beta, y @ x), *arrays),
        }
        calls["lossfold"]()
        exact = torch.from_numpy(by_numpy(*(array.astype(float) for array in arrays))[1])
        error = float((gradient - exact).norm() / exact.norm())
        report(f"Poisson regression with gradient, {tuple(x.shape)}", calls, error, {"its two products": 1})


def cross_entropy(library: ctypes.CDLL) -> None:
    short = (1 << 21, 30), (1 << 21, 16), (1 << 21, 10), (1 << 21, 2), (128, 10, 1 << 14)
    for shape in (2048, 32000), (65536, 1000), *short:
        x, dx = 2 * torch.randn(shape), torch.empty(shape)
        labels = torch.randint(shape[1], (shape[0], *shape[2:]))
        extents = map(ctypes.c_int64, (shape[1], math.prod(shape[2:])))
        ours = partial(native(library, "cross_entropy", x, labels, dx), *extents)
        calls: dict[str, Callable[[], object]] = {
            "lossfold": ours,
            "eager": partial(torch_step, F.cross_entropy, [0], (x, labels)),
        }
        error = abs(ours() / float(F.cross_entropy(x.double(), labels)) - 1)
        report(f"cross-entropy with gradient, {shape}", calls, error, {"eager": 2})


def from_python(_: ctypes.CDLL) -> None:
    """Needs the Python package."""
    ours = import_module("lossfold").cross_entropy
    x, labels = 2 * torch.randn(1 << 21, 10), torch.randint(10, (1 << 21,))
    calls: dict[str, Callable[[], object]] = {
        "lossfold": partial(torch_step, ours, [0], (x, labels)),
        "eager": partial(torch_step, F.cross_entropy, [0], (x, labels)),
    }
    error = abs(float(ours(x, labels)) / float(F.cross_entropy(x.double(), labels)) - 1)
    report(f"cross-entropy with gradient from Python, {tuple(x.shape)}", calls, error, {"eager": 2})


def product(library: ctypes.CDLL) -> None:
    points, v, out = torch.randn(POINTS, 3) / 3**0.5, torch.randn(POINTS), torch.empty(POINTS)

    def error_at(cloud: Tensor) -> float:
        native(library, "product", cloud, v, out)()
        exact = (-torch.cdist(cloud[:500].double(), cloud.double()).square()).exp() @ v.double()
        return float((out[:500] - exact).norm() / exact.norm())

    calls: dict[str, Callable[[], object]] = {
        "lossfold": native(library, "product", points, v, out),
        "scalar loop": native(library, "scalar_product", points, v, out),
        "one thread": native(library, "product", points, v, out, threads=1),
    }
    report("Gaussian product", calls, error_at(points), {"scalar loop": 4, "one thread": 1.7})
    spread = 10 * points
    calls = {"lossfold": native(library, "product", spread, v, out), "plain": calls["lossfold"]}
    report("Gaussian product, a tenth of the lengthscale", calls, error_at(spread), {"plain": 1 / 1.2})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="the path of liblossfold_host_bench.so")
    groups = {
        group.__name__: group
        for group in (
            losses,
            awkward_inputs,
            counts,
            hessian,
            regression,
            cross_entropy,
            from_python,
            product,
        )
    }
    parser.add_argument("--only", nargs="+", choices=groups, default=list(groups), help="the groups to run")
    arguments = parser.parse_args()
    library = ctypes.CDLL(arguments.library)
    torch.manual_seed(0)
    torch.set_num_threads(THREADS)
    print(f"PyTorch {torch.__version__}, {THREADS} threads; ms a call\n")
    print(table_row(["work", "lossfold", "error", "peer's time: its ratio to lossfold's"]))
    print(table_row(["---"] * 4))
    for name in arguments.only:
        groups[name](library)


if __name__ == "__main__":
    main()
