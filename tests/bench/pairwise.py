"""Times Gaussian kernel products beside KeOps and blocked dense PyTorch, and prints Markdown tables."""

import argparse
import math
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from native import Library
from torch import Tensor

DENSE_BLOCK_ENTRIES = 1 << 28
CHECKED_ROWS = 64
MOST_ERROR = 2e-6
MOST_WORKSPACE_MB = 256
TABLE_POINTS = 100_000
TABLE_JITTER = 0.05
MOST_TIME_OVER_NORMAL = 1.15


@dataclass(frozen=True)
class Case:
    rows: int
    columns: int
    dimension: int
    sides: int = 1
    target: float = 0
    """The least that KeOps' time over lossfold's should be."""
    apart: float = 0
    """Every other point is moved by this much, which makes expanded distances cancel."""

    def __str__(self) -> str:
        return f"{self.rows:,} × {self.columns:,}, {self.dimension}, {self.sides}" + ", clusters" * (
            self.apart > 0
        )

    def draw(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Row points, column points, right-hand sides, and a product that is not yet written."""
        torch.manual_seed(0)
        scale = self.dimension**-0.5
        x, y = (
            torch.randn(count, self.dimension, device="cuda") * scale for count in (self.rows, self.columns)
        )
        x[::2, 0] += self.apart
        y[::2, 0] += self.apart
        return (
            x,
            y,
            torch.randn(self.columns, self.sides, device="cuda"),
            torch.full((self.rows, self.sides), torch.nan, device="cuda"),
        )


CASES = (
    Case(100_000, 100_000, 3, target=1.4),
    Case(100_000, 100_000, 3, 16, target=2.5),
    Case(100_000, 100_000, 16, target=4),
    Case(100_000, 100_000, 64, target=10),
    Case(100_000, 100_000, 16, target=1.6, apart=60),
    Case(100_000, 100_000, 64, target=1.9, apart=60),
    Case(100, 1_000_000, 3, target=100),
)


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_head(*headings: str) -> None:
    print()
    print_row(*headings)
    print_row(*["---"] * len(headings))


def milliseconds(call: Callable[[], object], repeats: int) -> float:
    """The median wall time after one warm-up. KeOps cannot be captured in a graph, so nothing here is."""
    times = []
    for _ in range(1 + repeats):
        torch.cuda.synchronize()
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) * 1e3)
    return statistics.median(times[1:])


def keops_product(x: Tensor, y: Tensor, v: Tensor) -> Tensor:
    from pykeops.torch import LazyTensor

    return (-((LazyTensor(x[:, None]) - LazyTensor(y[None])) ** 2).sum(-1)).exp() @ v


def dense_product(x: Tensor, y: Tensor, v: Tensor) -> Tensor:
    """The usual way: expanded distances by matrix product, a block of rows at a time."""
    norms = y.square().sum(1)
    blocks = x.split(max(1, DENSE_BLOCK_ENTRIES // len(y)))
    return torch.cat(
        [
            torch.addmm(norms, b, y.T, beta=-1, alpha=2).sub_(b.square().sum(1, True)).exp_() @ v
            for b in blocks
        ]
    )


def exact_rows(x: Tensor, y: Tensor, v: Tensor, rows: list[int]) -> Tensor:
    y, v = y.double(), v.double()
    return torch.stack([(-(x[row].double() - y).square().sum(1)).exp() @ v for row in rows])


def relative_error(x: Tensor, y: Tensor, v: Tensor, product: Tensor) -> float:
    """In the 2-norm, against float64, over rows from the first to the last."""
    rows = torch.linspace(0, len(x) - 1, min(len(x), CHECKED_ROWS), dtype=torch.float64).long().tolist()
    exact = exact_rows(x, y, v, rows)
    return float((product[rows] - exact).norm() / exact.norm())


def verdict(text: str, *, met: bool) -> str:
    return text if met else f"{text} MISSES"


def time_lossfold(library: Library, tensors: tuple[Tensor, ...]) -> tuple[float, str]:
    elapsed = milliseconds(partial(library.run, "gaussian_product", tensors), 5)
    error = relative_error(*tensors)
    return elapsed, verdict(f"{error:.0e}", met=error <= MOST_ERROR)


def compare(library: Library) -> None:
    print_head(
        "rows × columns, D, sides", "lossfold", "KeOps", "dense", "KeOps / lossfold", "error", "KeOps'"
    )
    for case in CASES:
        tensors = case.draw()
        inputs = tensors[:3]
        ours, error = time_lossfold(library, tensors)
        keops = milliseconds(partial(keops_product, *inputs), 5)
        dense = milliseconds(partial(dense_product, *inputs), 3)
        ratio = verdict(f"{keops / ours:.2f} (target {case.target:g})", met=keops / ours >= case.target)
        keops_error = relative_error(*inputs, keops_product(*inputs))
        print_row(case, f"{ours:.3f}", f"{keops:.2f}", f"{dense:.1f}", ratio, error, f"{keops_error:.0e}")


def real_tables() -> Iterator[tuple[str, Tensor]]:
    from sklearn import datasets

    for name in ("digits", "breast_cancer", "wine", "diabetes"):
        yield name.replace("_", " "), torch.tensor(getattr(datasets, f"load_{name}")().data)
    if folder := os.environ.get("LOSSFOLD_DATA_DIR"):
        yield "randhie", torch.tensor(np.loadtxt(Path(folder, "randhie.csv"), delimiter=",", skiprows=1))
    else:
        print("randhie is skipped: LOSSFOLD_DATA_DIR does not name its folder", file=sys.stderr)


def point_sets() -> Iterator[tuple[str, Tensor]]:
    """Real tables, standardised and drawn many times with a jitter, and uniform points."""
    torch.manual_seed(0)
    for name, table in real_tables():
        standard = ((table - table.mean(0)) / table.std(0, correction=0)).nan_to_num().float()
        drawn = standard[torch.randint(len(table), (TABLE_POINTS,))]
        yield name, drawn + TABLE_JITTER * torch.randn_like(drawn)
    for dimension in (9, 12, 15):
        yield "uniform", torch.rand(TABLE_POINTS, dimension)


def product_on(points: Tensor, share_of_median: float = 0.5) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """As `Case.draw`, with the points scaled so the lengthscale is this share of their median distance."""
    lengthscale = share_of_median * torch.pdist(points[:2000]).median()
    x = (points / (2**0.5 * lengthscale)).cuda()
    return x, x, torch.randn(len(x), 1, device="cuda"), torch.full((len(x), 1), torch.nan, device="cuda")


def worst_row_error(library: Library, x: Tensor) -> float:
    """With positive weights, among the first points and the outermost, whose distances lose most."""
    v = torch.rand(len(x), 1, device="cuda") + 0.5
    product = torch.full_like(v, torch.nan)
    torch.cuda.synchronize()
    library.run("gaussian_product", (x, x, v, product))
    torch.cuda.synchronize()
    by_norm = (x - x.mean(0)).norm(dim=1).argsort(descending=True)
    rows = [*by_norm[: len(x) // 20 : len(x) // 20 // CHECKED_ROWS].tolist(), *range(CHECKED_ROWS)]
    return float((product[rows] / exact_rows(x, x, v, rows) - 1).abs().max())


def tables(library: Library) -> None:
    print_head(
        "points, D",
        "lossfold",
        "normal points",
        "ratio",
        "KeOps",
        "KeOps / lossfold",
        "error",
        "worst row",
        "KeOps'",
    )
    for name, points in point_sets():
        dimension = points.shape[1]
        padded = 16 if dimension <= 16 else 32 * math.ceil(dimension / 32)
        normal, _ = time_lossfold(library, product_on(torch.randn(TABLE_POINTS, padded)))
        tensors = product_on(points)
        inputs = tensors[:3]
        ours, error = time_lossfold(library, tensors)
        worst = worst_row_error(library, tensors[0])
        keops = milliseconds(partial(keops_product, *inputs), 5)
        print_row(
            f"{name}, {dimension}",
            f"{ours:.2f}",
            f"{normal:.2f}",
            verdict(f"{ours / normal:.2f}", met=ours / normal <= MOST_TIME_OVER_NORMAL),
            f"{keops:.1f}",
            f"{keops / ours:.1f}",
            error,
            verdict(f"{worst:.0e}", met=worst <= MOST_ERROR),
            f"{relative_error(*inputs, keops_product(*inputs)):.0e}",
        )


def alone(library: Library, cases: list[Case]) -> None:
    print_head("rows × columns, D, sides", "lossfold", "error")
    for case in cases:
        elapsed, error = time_lossfold(library, case.draw())
        print_row(case, f"{elapsed:.3f}", error)


def shapes(library: Library) -> None:
    dimensions = (1, 3, 4, 5, 8, 9, 16, 17, 32, 64, 65, 112, 1000)
    alone(
        library,
        [Case(30_000, 30_000, dimension) for dimension in dimensions]
        + [Case(30_000, 30_000, dimension, 16) for dimension in (3, 8, 16, 64)]
        + [Case(1, 1 << 24, 3)],
    )


def workspace(library: Library) -> None:
    case = Case(1_000_000, 1_000_000, 3)
    tensors = case.draw()
    call = partial(library.run, "gaussian_product_alone", tensors)
    elapsed = milliseconds(call, 1)
    megabytes = call() / 1e6
    torch.cuda.synchronize()
    held = verdict(f"{megabytes:.1f}", met=megabytes < MOST_WORKSPACE_MB)
    print_head("rows × columns, D, sides", "lossfold", "error", "workspace MB")
    print_row(case, f"{elapsed:.0f}", f"{relative_error(*tensors):.0e}", held)


def factors(library: Library) -> None:
    print_head("rank (100,000 points)", "factoring", "unexplained share of the trace")
    x = Case(100_000, 1, 3).draw()[0]
    for rank in (100, 400):
        factor = torch.empty(rank, len(x), device="cuda")
        elapsed = milliseconds(partial(library.run, "gaussian_factor", (x, factor)), 5)
        print_row(rank, f"{elapsed:.2f}", f"{1 - float(factor.double().square().sum()) / len(x):.1e}")


def solves(library: Library) -> None:
    size, ridge, tolerance = 100_000, 0.1, 1e-3
    x, _, noise, solution = Case(size, size, 3).draw()
    targets = (3 * x).sin().prod(1, True) + 0.1 * noise
    settings = torch.tensor([ridge, tolerance], dtype=torch.float64)
    report = torch.zeros(2, dtype=torch.float64)
    print_head(
        f"rank ({size:,} points, λ {ridge}, to {tolerance})", "iterations", "residual", "with factoring"
    )
    for rank in (0, 100, 200, 400):
        tensors = x, targets, solution, torch.empty(rank, size, device="cuda"), settings, report
        elapsed = milliseconds(partial(library.run, "gaussian_solve", tensors), 1)
        print_row(rank, int(report[0]), f"{float(report[1]):.1e}", f"{elapsed:.0f}")


PARTS: dict[str, Callable[[Library], None]] = {
    "peers": compare,
    "tables": tables,
    "shapes": shapes,
    "workspace": workspace,
    "factor": factors,
    "solve": solves,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="the path of liblossfold_bench.so")
    parser.add_argument(
        "--only", nargs="+", choices=PARTS, default=list(PARTS), help="peers and tables need pykeops"
    )
    options = parser.parse_args()

    library = Library(options.library)
    device = f"{torch.cuda.get_device_name()}, CUDA {torch.version.cuda}, PyTorch {torch.__version__}"
    print(f"{device}; ms a call, from the host's call to the GPU's finish")
    for name in options.only:
        PARTS[name](library)


if __name__ == "__main__":
    main()
