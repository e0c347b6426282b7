"""Wall time from Python of the default Poisson loss on a GPU: lossfold, eager PyTorch and torch.compile.

A time is the median over batches of calls, each ending when the GPU is idle. The contenders take turns.
"""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import lossfold
import torch
import torch.nn.functional as F
from torch import Tensor

BATCHES = 15


@dataclass(frozen=True)
class Work:
    title: str
    shape: tuple[int, ...]
    backward: bool
    calls_per_batch: int
    targets: dict[str, float]  # The least speed-up over each peer.


WORKS = [
    Work("4096×512 f32, forward", (4096, 512), False, 300, {"eager": 3}),
    Work("4096×512 f32, forward and backward", (4096, 512), True, 300, {"eager": 1.5}),
    Work("2^28 f32, forward and backward", (2**28,), True, 10, {"eager": 6, "torch.compile": 1.4}),
]


def forward_and_backward(loss: Callable[[Tensor, Tensor], Tensor], x: Tensor, y: Tensor) -> None:
    loss(x, y).backward()
    x.grad = None


def microseconds(step: Callable[[], object], calls: int) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        step()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls * 1e6


def peak_extra_mib(step: Callable[[], object]) -> float:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step()
    return (torch.cuda.max_memory_allocated() - before) / 2**20


def report(work: Work) -> None:
    x = torch.randn(work.shape, device="cuda", requires_grad=work.backward)
    y = torch.poisson(torch.full_like(x, 3.0))
    losses: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
        "lossfold": lossfold.poisson_nll_loss,
        "eager": F.poisson_nll_loss,
        "torch.compile": torch.compile(F.poisson_nll_loss, dynamic=False),
    }
    steps: dict[str, Callable[[], object]] = {}
    for name, loss in losses.items():
        torch.testing.assert_close(loss(x, y), F.poisson_nll_loss(x, y), rtol=1e-4, atol=0)
        steps[name] = partial(forward_and_backward, loss, x, y) if work.backward else partial(loss, x, y)
        microseconds(steps[name], work.calls_per_batch)

    batches = [
        {name: microseconds(step, work.calls_per_batch) for name, step in steps.items()}
        for _ in range(BATCHES)
    ]
    times = {name: statistics.median(batch[name] for batch in batches) for name in steps}
    print(f"\n{work.title} (one array is {x.nbytes / 2**20:.0f} MiB)")
    for name, step in steps.items():
        line = f"  {name:14}{times[name]:9.1f} µs{peak_extra_mib(step):9.1f} MiB extra"
        speed_up = times[name] / times["lossfold"]
        if name != "lossfold":
            line += f"   lossfold is {speed_up:.2f}× as fast"
        if name in work.targets:
            line += f"; target {work.targets[name]}×: {'met' if speed_up >= work.targets[name] else 'MISSED'}"
        print(line, flush=True)


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("This benchmark needs a GPU.")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    for work in WORKS:
        report(work)


if __name__ == "__main__":
    main()
