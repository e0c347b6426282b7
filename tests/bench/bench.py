"""Times lossfold beside the read floor, CUB and PyTorch on one GPU, and prints one Markdown table."""

import argparse
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import timing
import torch
import workloads
from native import Library
from torch import Tensor
from workloads import Inputs, Workload

ROTATED_BYTES = 400_000_000
MOST_SETS = 200
COLUMNS = ("lossfold", "CUB backend", "floor", "CUB", "eager", "compile", "by hand")


@dataclass
class Result:
    name: str
    times: dict[str, float]
    targets: dict[str, float]
    value_error: float
    gradient_error: float | None
    workspace: int

    def verdicts(self) -> list[str]:
        """Each target's ratio, taken against the slower backend."""
        ours = max(self.times["lossfold"], self.times.get("CUB backend", 0))
        ratios = {peer: self.times[peer] / ours for peer in self.targets if peer in self.times}
        return [
            f"{peer} {ratio:.3f} {'≥' if ratio >= self.targets[peer] else 'MISSES'} {self.targets[peer]:.3g}"
            for peer, ratio in ratios.items()
        ]

    def row(self) -> str:
        times = [
            f"{self.times[c]:.{2 if self.times[c] < 100 else 0}f}" if c in self.times else "" for c in COLUMNS
        ]
        errors = [f"{error:.0e}" for error in (self.value_error, self.gradient_error) if error is not None]
        return table_row(
            [self.name, *times, ", ".join(errors), str(self.workspace >> 10), "; ".join(self.verdicts())]
        )


def table_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def torch_step(formula: Callable[..., Tensor], differentiated: Sequence[int], inputs: Inputs) -> list[Tensor]:
    """The value, then the gradients."""
    leaves = [tensor.detach().requires_grad_(i in differentiated) for i, tensor in enumerate(inputs)]
    value = formula(*leaves)
    return [
        value,
        *(
            torch.autograd.grad(value.sum() if value.dim() else value, [leaves[i] for i in differentiated])
            if differentiated
            else ()
        ),
    ]


def make_outputs(work: Workload, inputs: Inputs) -> Inputs:
    value = torch.full(work.value_shape, torch.nan, device="cuda")
    return value, *(torch.full_like(inputs[i], torch.nan) for i in work.differentiated)


def relative_errors(work: Workload, inputs: Inputs, outputs: Inputs) -> list[float]:
    """Of each output, in the 2-norm, against PyTorch in float64."""
    exact = torch_step(work.formula, work.differentiated, tuple(tensor.double() for tensor in inputs))
    pairs = zip(outputs, exact, strict=True)
    return [
        float((got.flatten() - want.detach().flatten()).norm() / want.detach().norm()) for got, want in pairs
    ]


def measure(library: Library, work: Workload, *, peers: bool) -> Result:
    torch.manual_seed(0)
    first = work.draw()
    read = sum(tensor.nbytes for tensor in first)
    count = min(MOST_SETS, -(-ROTATED_BYTES // read))
    sets = [
        (inputs, make_outputs(work, inputs)) for inputs in (first, *(work.draw() for _ in range(count - 1)))
    ]
    outputs = sets[0][1]

    def time_entry(entry: str) -> float:
        return timing.microseconds(
            [partial(library.run, entry, inputs + written) for inputs, written in sets]
        )

    times = {"lossfold": time_entry(work.entry)}
    value_error, *gradient_errors = relative_errors(work, first, outputs)
    torch.cuda.synchronize()
    workspace = library.run(work.entry, first + outputs)
    if library.has(f"{work.entry}_cub_backend"):
        times["CUB backend"] = time_entry(f"{work.entry}_cub_backend")
    if work.by_hand:
        times["by hand"] = time_entry(work.by_hand)
    if work.cub:
        times["CUB"] = timing.microseconds(
            [partial(library.cub, work.cub, x, y, out[0]) for (x, y), out in sets]
        )

    # Reads are timed at the nearest MiB, so that like sizes share one search; writes count as reads.
    timed = read if read < 1 << 24 else round(read / (1 << 20)) << 20
    times["floor"] = library.floor(timed, count) * (read + sum(tensor.nbytes for tensor in outputs)) / timed

    if peers and work.peers:
        torch.compiler.reset()
        for name, formula in ("eager", work.formula), ("compile", torch.compile(work.formula, dynamic=False)):
            times[name] = timing.microseconds(
                [partial(torch_step, formula, work.differentiated, s[0]) for s in sets]
            )
    return Result(work.name, times, work.targets, value_error, max(gradient_errors, default=None), workspace)


def parse_options(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("library", help="the path of liblossfold_bench.so")
    parser.add_argument("--sweep", action="store_true", help="sweep the row length instead")
    parser.add_argument("--only", default="", metavar="REGEX", help="run the rows whose names match")
    parser.add_argument("--no-torch", action="store_true", help="do not time PyTorch or its extensions")
    parser.add_argument("--json", type=Path, help="also save the results, for plot.py")
    return parser.parse_args()


def main() -> None:
    options = parse_options(__doc__)
    library = Library(options.library)
    device = f"{torch.cuda.get_device_name()}, CUDA {torch.version.cuda}, PyTorch {torch.__version__}"
    headings = ["work", *COLUMNS, "error", "workspace KiB", "peer's time / lossfold's"]
    print(f"{device}; µs a call\n\n{table_row(headings)}\n{table_row(['---'] * len(headings))}")
    results = []
    for work in workloads.sweep() if options.sweep else workloads.table():
        if re.search(options.only, work.name):
            results.append(measure(library, work, peers=not options.no_torch))
            print(results[-1].row(), flush=True)
            torch.cuda.empty_cache()
    if options.json:
        options.json.write_text(json.dumps({"device": device, "results": [asdict(r) for r in results]}))


if __name__ == "__main__":
    main()
