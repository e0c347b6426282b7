"""Times calls inside a user's kernel and on iterators, beside hand-written kernels and CUB.

Usage: python tests/bench/scopes.py LIBRARY, where LIBRARY has the workloads of scopes.cu.
"""

import argparse
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import native
import timing
import torch

GRAPH_BYTES = 400_000_000
MOST_REPEATS = 200


class Case(NamedTuple):
    title: str
    workload: str
    peer: str
    inputs: Sequence[torch.Tensor]
    expected: Sequence[torch.Tensor]
    scratch: Sequence[torch.Tensor] = ()


def cross_entropy(rows: int, classes: int) -> Case:
    logits = 3 * torch.randn(rows, classes, device="cuda")
    labels = torch.randint(classes, (rows,), device="cuda")
    wide = logits.double().requires_grad_()
    losses = torch.nn.functional.cross_entropy(wide, labels, reduction="none")
    expected = losses.detach(), *torch.autograd.grad(losses.mean(), wide)
    title = f"Block scope: cross-entropy and gradient, {rows} x {classes}"
    return Case(title, "block_cross_entropy", "by hand", (logits, labels.int()), expected)


def poisson(size: int) -> Case:
    x = torch.randn(size, device="cuda")
    y = torch.poisson(x.exp())
    rate = x.double().exp()
    title = f"Thread scope: Poisson loss and gradient, {size}"
    return Case(title, "thread_poisson", "by hand", (x, y), (rate - y * x, rate - y))


def iterators(size: int) -> Iterator[Case]:
    x = torch.randn(size, device="cuda")
    order = torch.randperm(size, device="cuda", dtype=torch.int32)
    scratch = torch.zeros(1 << 20, device="cuda", dtype=torch.uint8)
    counts = torch.arange(size, device="cuda")
    for name, items in ("counted", counts / 2), ("transformed", x / 2), ("permuted", x):
        total = items.double().square().sum()[None]
        yield Case(
            f"Iterator: sum of {name} squares, {size}", f"{name}_sum", "CUB", (x, order), (total,), (scratch,)
        )


def cases() -> Iterator[Case]:
    for rows, classes in (1 << 18, 10), (1 << 16, 1000), (1 << 13, 8192):
        yield cross_entropy(rows, classes)
    yield poisson(1 << 26)
    for size in 1 << 16, 1 << 26:
        yield from iterators(size)


def microseconds(library: native.Library, name: str, case: Case) -> float:
    """The time of one workload, whose results must be right."""
    outputs = [torch.full_like(expected, torch.nan, dtype=torch.float32) for expected in case.expected]
    # Small calls are repeated within the graph, or its launch would be most of their time.
    repeats = max(1, min(MOST_REPEATS, GRAPH_BYTES // case.inputs[0].nbytes))
    call = partial(library.run, name, [*case.inputs, *outputs, *case.scratch])
    time = timing.microseconds([call] * repeats)
    for output, expected in zip(outputs, case.expected, strict=True):
        error = float((output - expected).norm() / expected.norm())
        if not error < 1e-4:
            raise RuntimeError(f"{name} has a relative error of {error}")
    return time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library")
    library = native.Library(parser.parse_args().library)
    torch.manual_seed(0)
    print("| Call | lossfold, µs | Peer | Peer, µs | Ratio |\n|---|---|---|---|---|")
    for case in cases():
        ours, theirs = (microseconds(library, case.workload + suffix, case) for suffix in ("", "_peer"))
        print(f"| {case.title} | {ours:.2f} | {case.peer} | {theirs:.2f} | {ours / theirs:.3f} |")


if __name__ == "__main__":
    main()
