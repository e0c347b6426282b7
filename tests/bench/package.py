"""Times the Python package beside its peers: on a GPU if there is one, else on the CPU."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial

import host
import lossfold
import rows
import torch
import torch.nn.functional as F
import workloads
from bench import table_row, torch_step
from torch import Tensor

Step = Callable[[], object]

FIRST_CALL = """
import time, torch, lossfold
x = torch.zeros(256, 4096, device="cuda", requires_grad=True)
labels = torch.zeros(256, dtype=torch.long, device="cuda")
x.exp().sum().backward()
torch.cuda.synchronize()
start = time.perf_counter()
lossfold.{call}.backward()
torch.cuda.synchronize()
print(time.perf_counter() - start)
"""


def report(name: str, times: dict[str, float], note: str = "") -> None:
    ours = times.pop("lossfold")
    peers = "; ".join(f"{peer} {taken:.3f}: {taken / ours:.2f}" for peer, taken in times.items())
    print(table_row([name, f"{ours:.3f}", peers, note]), flush=True)


def steps_of(
    losses: dict[str, Callable[..., Tensor]], variables: Sequence[int], inputs: tuple[Tensor, ...]
) -> dict[str, Step]:
    """Forward and backward. Each value is checked against the last contender's."""
    steps: dict[str, Step] = {
        name: partial(torch_step, loss, variables, inputs) for name, loss in losses.items()
    }
    values = [loss(*inputs).double() for loss in losses.values()]
    for value in values:
        torch.testing.assert_close(value, values[-1], rtol=1e-2 if inputs[0].itemsize == 2 else 1e-4, atol=0)
    return steps


def mixed_types() -> None:
    x, y = workloads.counts(2, 6144, 7611)
    softplus = partial(lossfold.poisson_nll_loss, link="softplus")
    times = {
        name: rows.milliseconds(partial(torch_step, softplus, [0], (own, y)))
        for name, own in (("lossfold", x.bfloat16()), ("f32", x))
    }
    report("softplus Poisson, bf16 (2, 6144, 7611)", times)

    def eager(x: Tensor, y: Tensor) -> Tensor:
        keep = ~y.isnan()
        return (F.poisson_nll_loss(x, y.nan_to_num(), reduction="none") * keep).sum() / keep.sum()

    x, y = workloads.counts(64, 140, 182)
    steps = steps_of(
        {"lossfold": partial(lossfold.poisson_nll_loss, ignore_nan=True), "eager": eager},
        [0],
        (x, y.masked_fill(x > 1, torch.nan)),
    )
    report("ignore_nan, (64, 140, 182)", {name: rows.milliseconds(step, 100) for name, step in steps.items()})


def first_calls() -> None:
    for call in (
        "poisson_nll_loss(x, x.detach())",
        "zinb_nll_loss(x, x[0], x, x.detach())",
        "cross_entropy(x, labels)",
        "cross_entropy(x, labels, label_smoothing=0.1, soft_cap=30, z_loss=1e-4)",
        "jensen_shannon(x, x.detach())",
        "top_k_kl(x, x[:, :64].detach(), labels[:, None].expand(-1, 64))",
        "pearson_distance(x, x.detach())",
        "poisson_multinomial_loss(x, x.detach(), link='softplus')",
    ):
        with tempfile.TemporaryDirectory() as cache:
            run = partial(
                subprocess.check_output,
                [sys.executable, "-c", FIRST_CALL.format(call=call)],
                env={**os.environ, "LOSSFOLD_CACHE_DIR": cache},
            )
            cold, warm = float(run()), float(run())
        print(
            table_row(
                [f"first {call} and backward", f"{1e3 * cold:.0f}", "", f"from the cache {1e3 * warm:.0f}"]
            ),
            flush=True,
        )


def on_the_cpu() -> None:
    torch.set_num_threads(1)
    x, size, gate = torch.randn(128, 2000), torch.randn(2000), torch.randn(128, 2000)
    y, mask = torch.poisson(x.exp()), torch.rand(x.shape) < 0.8

    def zinb(x: Tensor, size: Tensor, gate: Tensor) -> Tensor:
        plain = workloads.nb_elements(x, size, y)
        return (F.softplus(gate) + torch.where(y == 0, -torch.logaddexp(gate, -plain), plain)).mean(-1).sum()

    def multinomial(x: Tensor) -> Tensor:
        return (x.exp().sum(-1) - y.sum(-1) * x.logsumexp(-1) - (y * x.log_softmax(-1)).sum(-1)).mean()

    cases: dict[str, tuple[Callable[..., Tensor], Callable[..., Tensor], tuple[Tensor, ...]]] = {
        "masked Poisson": (
            lambda x: lossfold.poisson_nll_loss(x, y, mask=mask),
            lambda x: (F.poisson_nll_loss(x, y, reduction="none") * mask).sum() / mask.sum(),
            (x,),
        ),
        "NB, dim=-1": (
            lambda x, size: lossfold.negative_binomial_nll_loss(x, size, y, dim=-1).sum(),
            lambda x, size: workloads.nb_elements(x, size, y).mean(-1).sum(),
            (x, size),
        ),
        "ZINB, dim=-1": (
            lambda x, size, gate: lossfold.zinb_nll_loss(x, size, gate, y, dim=-1).sum(),
            zinb,
            (x, size, gate),
        ),
        "multinomial": (lambda x: lossfold.poisson_multinomial_loss(x, y), multinomial, (x,)),
    }
    for name, (ours, eager, inputs) in cases.items():
        steps = steps_of({"lossfold": ours, "eager": eager}, range(len(inputs)), inputs)
        report(f"{name}, (128, 2000)", host.milliseconds(steps))


def main() -> None:
    has_gpu = torch.cuda.is_available()
    torch.manual_seed(0)
    place = torch.cuda.get_device_name() if has_gpu else "One thread"
    print(f"{place}, PyTorch {torch.__version__}; ms with backward\n")
    print(
        f"{table_row(['work', 'lossfold', 'peer: its ratio to lossfold', 'notes'])}\n{table_row(['---'] * 4)}"
    )
    if not has_gpu:
        return on_the_cpu()
    mixed_types()
    first_calls()


if __name__ == "__main__":
    main()
