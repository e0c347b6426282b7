"""Times the host executor beside the read floor and PyTorch on two threads, and prints a Markdown table."""

import argparse
import ctypes
import statistics
import time
from collections.abc import Callable
from functools import partial

import torch
import workloads
from bench import table_row, torch_step
from torch import Tensor

THREADS = 2
SIZE = 1 << 26
POINTS = 20_000
ROUNDS = 7


def milliseconds(calls: dict[str, Callable[[], object]]) -> dict[str, float]:
    """The median of each call. They take turns, so that a busy moment hurts them all."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(1 + ROUNDS):
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            times[name].append((time.perf_counter() - start) * 1e3)
    return {name: statistics.median(samples[1:]) for name, samples in times.items()}


def native(library: ctypes.CDLL, name: str, *tensors: Tensor, threads: int = THREADS) -> Callable[..., float]:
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
        f"{peer} {taken:.0f}: {taken / ours:.2f}"
        + (
            f" {'≥' if taken / ours >= targets[peer] else 'MISSES'} {targets[peer]}"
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
        report(
            name, calls, error, {"eager": 6, "compile": 1.5} | ({"floor": 0.5} if entry == "poisson" else {})
        )


def cross_entropy(library: ctypes.CDLL) -> None:
    for shape in (2048, 32000), (65536, 1000), (1 << 21, 10):
        x, labels, dx = 2 * torch.randn(shape), torch.randint(shape[1], shape[:1]), torch.empty(shape)
        ours = partial(native(library, "cross_entropy", x, labels, dx), ctypes.c_int64(shape[1]))
        calls: dict[str, Callable[[], object]] = {
            "lossfold": ours,
            "eager": partial(torch_step, torch.nn.functional.cross_entropy, [0], (x, labels)),
        }
        error = abs(ours() / float(torch.nn.functional.cross_entropy(x.double(), labels)) - 1)
        report(f"cross-entropy with gradient, {shape}", calls, error, {"eager": 2})


def product(library: ctypes.CDLL) -> None:
    points, v, out = torch.randn(POINTS, 3) / 3**0.5, torch.randn(POINTS), torch.empty(POINTS)
    calls: dict[str, Callable[[], object]] = {
        "lossfold": native(library, "product", points, v, out),
        "scalar loop": native(library, "scalar_product", points, v, out),
        "one thread": native(library, "product", points, v, out, threads=1),
    }
    calls["lossfold"]()
    exact = (-torch.cdist(points[:500].double(), points.double()).square()).exp() @ v.double()
    error = float((out[:500] - exact).norm() / exact.norm())
    report("Gaussian product", calls, error, {"scalar loop": 4, "one thread": 1.7})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="the path of liblossfold_host_bench.so")
    library = ctypes.CDLL(parser.parse_args().library)
    torch.manual_seed(0)
    torch.set_num_threads(THREADS)
    print(f"PyTorch {torch.__version__}, {THREADS} threads; ms a call\n")
    print(table_row(["work", "lossfold", "error", "peer's time: its ratio to lossfold's"]))
    print(table_row(["---"] * 4))
    losses(library)
    cross_entropy(library)
    product(library)


if __name__ == "__main__":
    main()
