"""Times hierarchical products in three dimensions beside the exact one and a multipole code."""

import argparse
import ctypes
import itertools
import json
import math
import os
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from importlib import import_module
from pathlib import Path

import torch
from pairwise import print_head, print_row
from torch import Tensor

LENGTHSCALE = 0.1
CLUSTERS = 32
CHECKED_ROWS = 128
EXACT_ENTRIES = {"cuda": 2 * 10**11, "cpu": 2 * 10**9}
KERNELS: dict[str, Callable[[Tensor], Tensor]] = {
    "Gaussian": lambda r: (-((r / LENGTHSCALE) ** 2) / 2).exp(),
    "Matérn 3/2": lambda r: (1 + 3**0.5 * r / LENGTHSCALE) * (-(3**0.5) * r / LENGTHSCALE).exp(),
    "1 / r": lambda r: torch.where(r == 0, 0, 1 / r),
}


@dataclass
class Result:
    cloud: str
    kernel: str
    size: int
    tolerance: float
    order: int
    build: float
    product: float
    exact: float
    signed: float
    positive: float
    bytes: float


def draw(cloud: str, size: int, device: str) -> tuple[Tensor, Tensor]:
    """Points, and a signed vector. Clusters are normal, with deviations from 0.003 to 0.06."""
    torch.manual_seed(0)
    centres, widths = torch.rand(CLUSTERS, 3).to(device), 0.003 * 20 ** torch.rand(CLUSTERS, 1).to(device)
    x = torch.rand(size, 3, device=device)
    if cloud == "clustered":
        own = torch.randint(CLUSTERS, (size,), device=device)
        x = centres[own] + widths[own] * torch.randn_like(x)
    return x, torch.randn(size, device=device)


def milliseconds(call: Callable[[], object], device: str, repeats: int = 1) -> float:
    """The least wall time."""
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    times = []
    for _ in range(repeats):
        wait()
        start = time.perf_counter()
        call()
        wait()
        times.append(1e3 * (time.perf_counter() - start))
    return min(times)


def exact_rows(kernel: str, x: Tensor, v: Tensor) -> Tensor:
    """The first rows of the product, in float64. The points are in no order."""
    rows = x[:CHECKED_ROWS, None].double()
    parts = zip(x.split(1 << 16), v.split(1 << 16), strict=True)
    return torch.stack(
        [KERNELS[kernel]((rows - y).square().sum(2).sqrt()) @ w.double() for y, w in parts]
    ).sum(0)


def error_of(product: Tensor, exact: Tensor) -> float:
    return float((product[:CHECKED_ROWS] - exact).norm() / exact.norm())


def measure(
    library: ctypes.CDLL, device: str, cloud: str, kernel: str, size: int, tolerance: float
) -> Result:
    x, v = draw(cloud, size, device)
    settings = torch.tensor(
        [list(KERNELS).index(kernel), LENGTHSCALE, tolerance, 0, 0, 0], dtype=torch.float64
    )
    out, positive = torch.empty_like(v), v.abs()
    pointer, count = ctypes.c_void_p, ctypes.c_int64

    def multiply(vector: Tensor, rows: int = 0) -> int:
        return int(
            library.multiply_hierarchical(pointer(out.data_ptr()), pointer(vector.data_ptr()), count(rows))
        )

    repeats = 3 if device == "cuda" and size < 10**7 else 1
    build = partial(
        library.build_hierarchical, pointer(x.data_ptr()), count(size), pointer(settings.data_ptr())
    )
    building = milliseconds(build, device, repeats)
    exact = exact_rows(kernel, x, torch.stack([v, positive], 1))
    held = float(settings[5]) + multiply(positive)
    positive_error = error_of(out, exact[:, 1])
    product = milliseconds(partial(multiply, v), device, repeats)
    errors = error_of(out, exact[:, 0]), positive_error
    rows = min(size, EXACT_ENTRIES[device] // size)
    whole = milliseconds(partial(multiply, v, rows), device, 2) * size / rows
    return Result(
        cloud, kernel, size, tolerance, int(settings[3]), building, product, whole, *errors, held / size
    )


def multipole(device: str, cloud: str, size: int) -> None:
    """Its kernel is 1 / (4πr)."""
    x, v = draw(cloud, size, device)
    if device == "cuda":
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        jax, kifmm = import_module("jax"), import_module("jaxfmm.kifmm")
        evaluate = kifmm.compile_evaluator(kifmm.setup(jax.numpy.from_dlpack(x), p=4))
        charges = jax.numpy.from_dlpack(v)
        product = torch.from_dlpack(evaluate(charges))
        name, elapsed = (
            "jaxfmm, order 4",
            milliseconds(lambda: evaluate(charges).block_until_ready(), device, 3),
        )
    else:
        solve = partial(
            import_module("fmm3dpy").lfmm3d, eps=1e-4, sources=x.T.numpy(), charges=v.numpy(), pg=1
        )
        product = torch.from_numpy(solve().pot)
        name, elapsed = "fmm3dpy, 1e-4", milliseconds(solve, device)
    error = error_of(4 * math.pi * product, exact_rows("1 / r", x, v))
    print_row(name, cloud, f"{size:.0e}", f"{elapsed:.1f}", f"{error:.0e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="the path of liblossfold_bench.so, or of liblossfold_host_bench.so")
    parser.add_argument("--sizes", nargs="*", type=float, default=[1e6])
    parser.add_argument("--tolerances", nargs="+", type=float, default=[1e-4])
    parser.add_argument("--kernels", nargs="+", choices=KERNELS, default=list(KERNELS))
    parser.add_argument(
        "--clouds", nargs="+", choices=["uniform", "clustered"], default=["uniform", "clustered"]
    )
    parser.add_argument("--peer", nargs="*", type=float, default=[1e6], help="sizes for jaxfmm or fmm3dpy")
    parser.add_argument("--json", type=Path, help="also save the results, for plot.py")
    options = parser.parse_args()
    library = ctypes.CDLL(options.library)
    library.multiply_hierarchical.restype = ctypes.c_int64
    device = "cpu" if hasattr(library, "scalar_product") else "cuda"
    name = torch.cuda.get_device_name() if device == "cuda" else f"{torch.get_num_threads()} threads"

    print(f"{name}; ms a call")
    print_head(
        "points",
        "kernel",
        "tolerance",
        "order",
        "product",
        "exact / product",
        "build / product",
        "error: signed, positive",
        "bytes a point",
    )
    results = []
    for size, cloud, kernel, tolerance in itertools.product(
        options.sizes, options.clouds, options.kernels, options.tolerances
    ):
        r = measure(library, device, cloud, kernel, int(size), tolerance)
        results.append(asdict(r))
        ratios = f"{r.exact / r.product:.1f}", f"{r.build / r.product:.1f}"
        errors = f"{r.signed:.0e}, {r.positive:.0e}"
        print_row(
            f"{size:.0e} {cloud}",
            kernel,
            f"{tolerance:.0e}",
            r.order,
            f"{r.product:.1f}",
            *ratios,
            errors,
            f"{r.bytes:.0f}",
        )
    if options.json:
        options.json.write_text(json.dumps({"device": name, "results": results}))
    print_head("peer", "cloud", "points", "product", "error")
    for size, cloud in itertools.product(options.peer, options.clouds):
        multipole(device, cloud, int(size))


if __name__ == "__main__":
    main()
