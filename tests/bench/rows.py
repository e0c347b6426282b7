"""Times row losses, with their gradients, beside a copy and PyTorch on one GPU."""

import json
import re
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module

import timing
import torch
import torch.nn.functional as F
from bench import parse_options, table_row, torch_step
from native import Library
from torch import Tensor
from workloads import Inputs

BATCHES = 5
CHECKED_ELEMENTS = 1 << 25
COLUMNS = ("lossfold", "floor", "compile", "eager")


@dataclass(frozen=True)
class RowWork:
    name: str
    entry: str
    draw: Callable[[], Inputs]
    formula: Callable[..., Tensor]


def logits(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    return 2 * torch.randn(shape, device="cuda", dtype=dtype)


def labelled(shape: tuple[int, ...], dtype: torch.dtype) -> Inputs:
    return logits(shape, dtype), torch.randint(shape[1], shape[:1] + shape[2:], device="cuda")


def pair(shape: tuple[int, ...], dtype: torch.dtype) -> Inputs:
    return logits(shape, dtype), logits(shape, dtype)


def wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def cross_entropy(x: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(wide(x), labels)


def cosine(x: Tensor, y: Tensor) -> Tensor:
    return (1 - F.cosine_similarity(x, y)).mean()


def liger(name: str, *tensors: Tensor, **options: object) -> Tensor:
    loss: Tensor = getattr(import_module("liger_kernel.transformers.functional"), name)(*tensors, **options)
    return loss


def table() -> list[RowWork]:
    f32 = torch.float32
    return [
        *(
            RowWork(
                f"cross-entropy, f32 {shape}",
                "cross_entropy_f32",
                partial(labelled, shape, f32),
                cross_entropy,
            )
            for shape in ((1 << 23, 10), (1 << 17, 1000), (8, 21, 1024, 1024))
        ),
        RowWork("cosine, f32 (131072, 768)", "cosine", partial(pair, (1 << 17, 768), f32), cosine),
    ]


def sweep() -> list[RowWork]:
    """2^26 floats, in rows of every small length and around each power of two."""
    lengths = {*range(2, 16), *(n for k in range(4, 23) for n in (1 << k, (1 << k) + 1, (3 << k - 2) - 1))}
    return [
        RowWork(
            str(n), "cross_entropy_f32", partial(labelled, ((1 << 26) // n, n), torch.float32), cross_entropy
        )
        for n in sorted(lengths - {(1 << 22) + 1})
    ]


def milliseconds(call: Callable[[], object], calls: int = 6) -> float:
    """The median over batches of calls. Liger waits for the GPU, so no contender runs in a graph."""
    call()
    torch.cuda.synchronize()
    time.sleep(timing.REST_SECONDS)
    times = []
    for _ in range(BATCHES):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        call()
        start.record()
        for _ in range(calls):
            call()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / calls)
    return float(statistics.median(times))


def errors(library: Library, work: RowWork, inputs: Inputs) -> str:
    """Of the value and the gradient of the first rows, in the 2-norm, against PyTorch in float64."""
    few = tuple(tensor[: max(1, CHECKED_ELEMENTS // inputs[0][0].numel())] for tensor in inputs)
    outputs = torch.empty(1, device="cuda"), torch.empty_like(few[0])
    library.run(work.entry, few + outputs)
    exact = torch_step(work.formula, [0], tuple(t.double() if t.is_floating_point() else t for t in few))
    pairs = zip(outputs, (tensor.detach() for tensor in exact), strict=True)
    return ", ".join(f"{float((got - want).norm() / want.norm()):.0e}" for got, want in pairs)


def measure(library: Library, work: RowWork, *, peers: bool, counts_labels: bool) -> dict[str, float]:
    torch.manual_seed(0)
    inputs = work.draw()
    x, outputs = inputs[0], (torch.empty(1, device="cuda"), torch.empty_like(inputs[0]))
    error = errors(library, work, inputs)
    has_two_rows = inputs[1].shape == x.shape
    copy = (
        partial(torch.add, x, inputs[1], out=outputs[1])
        if has_two_rows
        else partial(torch.neg, x, out=outputs[1])
    )
    times = {
        "lossfold": milliseconds(partial(library.run, work.entry, inputs + outputs)),
        "floor": milliseconds(copy) * (1 + inputs[1].nbytes / (2 * x.nbytes) if counts_labels else 1),
    }
    workspace = library.run(work.entry, inputs + outputs)
    if peers:
        torch.compiler.reset()
        for name, formula in ("compile", torch.compile(work.formula, dynamic=False)), ("eager", work.formula):
            times[name] = milliseconds(partial(torch_step, formula, [0], inputs), 2)
    cells = [f"{times[column]:.3f}" if column in times else "" for column in COLUMNS]
    print(
        table_row(
            [work.name, *cells, f"{times['lossfold'] / times['floor']:.2f}", error, str(workspace >> 10)]
        ),
        flush=True,
    )
    return times


def main() -> None:
    options = parse_options(__doc__)
    library = Library(options.library)
    device = f"{torch.cuda.get_device_name()}, CUDA {torch.version.cuda}, PyTorch {torch.__version__}"
    headings = ["work", *COLUMNS, "lossfold / floor", "error", "workspace KiB"]
    print(f"{device}; ms a call\n\n{table_row(headings)}\n{table_row(['---'] * len(headings))}")
    results = []
    with torch.cuda.stream(timing.stream()):
        for work in sweep() if options.sweep else table():
            if re.search(options.only, work.name):
                times = measure(
                    library, work, peers=not (options.no_torch or options.sweep), counts_labels=options.sweep
                )
                results.append({"name": work.name, "times": times})
                torch.cuda.empty_cache()
    if options.json:
        options.json.write_text(json.dumps({"device": device, "results": results}))


if __name__ == "__main__":
    main()
