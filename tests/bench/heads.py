"""Times losses of heads with all their gradients, as multiples of the matrix products that they need.

On a GPU the shapes are those of language models, in bf16, beside TRL, Liger and torch.compile. On the CPU it
shows how the time follows the share of the rows that is kept.
"""

import argparse
import contextlib
import functools
import importlib.util
import statistics
import sys
import time
import types
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import lossfold
import timing
import torch
import torch.nn.functional as F
from native import Library
from torch import Tensor

Step = Callable[[], object]

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ROUNDS = 4
PEER_ROUNDS = 1
GIB = 2**30


class Batch:
    """Random tensors for a head. The dropped tokens come in runs, as prompts do."""

    def __init__(self, tokens: int, features: int, classes: int, share: float = 1) -> None:
        self.name = f"{tokens} x {features} x {classes}" + (f", {share:.0%} kept" if share < 1 else "")
        self.hidden = self.draw(tokens, features).requires_grad_()
        self.weight = self.draw(classes, features, scale=3 / features**0.5).requires_grad_()
        self.keep = torch.arange(tokens, device=DEVICE) % 1024 >= round(1024 * (1 - share))
        self.ids = torch.randint(classes, (tokens,), device=DEVICE)
        self.labels = self.ids.where(self.keep, -100)
        self.kept = self.hidden.detach()[self.keep]

    @staticmethod
    def draw(*shape: int, scale: float = 1) -> Tensor:
        return (
            torch.randn(shape, device=DEVICE)
            .mul_(scale)
            .to(torch.bfloat16 if DEVICE == "cuda" else torch.float32)
        )

    def step(self, loss: Callable[[], Tensor], frozen: bool = False) -> Step:
        return lambda: torch.autograd.grad(loss(), [self.hidden] if frozen else [self.hidden, self.weight])

    def products(self, count: int = 3) -> None:
        weight = self.weight.detach()
        for rows in self.kept.split(4096):
            logits = rows @ weight.T
            for _ in range(count - 3):
                torch.mm(rows, weight.T, out=logits)
            torch.mm(logits, weight), torch.mm(logits.T, rows)


@dataclass
class Case:
    name: str
    target: str
    products: Step
    ours: dict[str, Step]
    peers: dict[str, Step] = field(default_factory=dict)


@functools.cache
def trl(module: str, name: str) -> Any:
    """One of TRL's autograd functions, without its trainers and their dependencies."""
    if "trl" not in sys.modules:
        found = importlib.util.find_spec("trl")
        if found is None:
            raise ImportError("No module named 'trl'")
        vars(import_module("transformers.utils")).setdefault("is_triton_available", lambda: True)
        for package in ("trl", "trl.trainer", "trl.trainer.utils"):
            sys.modules[package] = types.ModuleType(package)
        vars(sys.modules["trl"])["__path__"] = found.submodule_search_locations
        vars(sys.modules["trl.trainer.utils"])["maybe_gather_lm_head_ctx"] = lambda *_: (
            contextlib.nullcontext()
        )
    return getattr(import_module(f"trl.kernels.{module}"), name).apply


def trl_scores(batch: Batch, weight: Tensor, *outputs: str) -> Any:
    """The kept tokens' log-probabilities, and then their entropies."""
    scores = trl("chunked_logprob", "ChunkedLogProbFunction")
    return scores(
        batch.hidden[batch.keep], weight, None, batch.ids[batch.keep], 1.0, 32768, None, 1.0, outputs
    )


def liger(name: str, *options: float) -> Any:
    return getattr(import_module("liger_kernel.transformers"), name)(*options)


@functools.cache
def compiled_cross_entropy() -> Callable[..., Tensor]:
    return torch.compile(
        lambda hidden, weight, labels: F.cross_entropy((hidden @ weight.T).float(), labels), dynamic=False
    )


def objective(log_p: Tensor, entropy: Tensor, old: Tensor, advantage: Tensor) -> tuple[Tensor, Tensor]:
    ratio = (log_p - old).exp()
    plain, clipped = ratio * advantage, ratio.clamp(0.8, 1.2) * advantage
    return -torch.minimum(plain, clipped) - 0.01 * entropy, (clipped < plain).float()


@lossfold.row_loss(per_row=("action", "old", "advantage"))
def policy(logits: Tensor, action: Tensor, old: Tensor, advantage: Tensor) -> tuple[Tensor, ...]:
    log_p = logits.log_softmax(-1)
    entropy = -(log_p.exp() * log_p).sum(-1)
    loss, is_clipped = objective(log_p[action], entropy, old, advantage)
    return loss, entropy, is_clipped, log_p[action]


def cross_entropy(batch: Batch, target: str, options: argparse.Namespace, compiles: bool = False) -> Case:
    hidden, weight, labels = batch.hidden, batch.weight, batch.labels

    def ours(chunk: int | None = None) -> Step:
        return batch.step(
            lambda: lossfold.cross_entropy(lossfold.linear(hidden, weight, chunk_size=chunk), labels)
        )

    steps = {"lossfold": ours()} | {f"lossfold, chunks of {chunk}": ours(chunk) for chunk in options.chunks}
    if options.library is not None:
        tensors = (
            hidden,
            weight,
            labels,
            torch.empty(1, device=DEVICE),
            *map(torch.empty_like, (hidden, weight)),
        )
        steps["lossfold, C++"] = functools.partial(Library(options.library).run, "head", tensors)
    peers = {
        "TRL": batch.step(lambda: -trl_scores(batch, weight)[0].mean()),
        "Liger": batch.step(lambda: liger("LigerFusedLinearCrossEntropyLoss")(weight, hidden, labels)),
    }
    if compiles:
        peers["torch.compile"] = batch.step(lambda: compiled_cross_entropy()(hidden, weight, labels))
    return Case(f"cross-entropy, {batch.name}", target, batch.products, steps, peers)


def policy_gradient(batch: Batch) -> Case:
    logits, keep = lossfold.linear(batch.hidden, batch.weight), batch.keep
    advantage = torch.randn(len(keep), device=DEVICE)
    with torch.no_grad():
        old = lossfold.log_probability(logits, batch.ids, reduction="none") + 0.1 * torch.randn_like(
            advantage
        )

    def theirs() -> Tensor:
        log_p, entropy, *_ = trl_scores(batch, batch.weight, "entropy")
        return objective(log_p, entropy, old[keep], advantage[keep])[0].mean()

    reductions = "mean", "mean", "mean", "none"
    ours = {
        "lossfold": batch.step(
            lambda: policy(logits, batch.ids, old, advantage, mask=keep, reduction=reductions)[0]
        ),
        "lossfold's cross-entropy": batch.step(lambda: lossfold.cross_entropy(logits, batch.labels)),
    }
    name = f"a policy gradient with its metrics, {batch.name}"
    return Case(name, "1.05 of cross-entropy", batch.products, ours, {"TRL": batch.step(theirs)})


def distillation(batch: Batch, name: str, beta: float) -> Case:
    hidden, weight, keep = batch.hidden, batch.weight, batch.keep
    teacher = batch.draw(*hidden.shape), batch.draw(*weight.shape, scale=3 / weight.shape[1] ** 0.5)

    def ours() -> Tensor:
        return lossfold.jensen_shannon(
            lossfold.linear(hidden, weight), lossfold.linear(*teacher), beta=beta, mask=keep
        )

    def theirs() -> Any:
        divergence = trl("chunked_divergence", "ChunkedDivergenceFunction")
        return divergence(hidden[keep], weight, None, teacher[0][keep], teacher[1], None, beta)[0].mean()

    peers = {
        "TRL": batch.step(theirs),
        "Liger": batch.step(
            lambda: liger("LigerFusedLinearJSD", beta)(hidden, weight, *teacher, batch.labels)
        ),
    }
    target, products = "half of TRL, a third of Liger", functools.partial(batch.products, 4)
    return Case(
        f"{name} between two heads, {batch.name}", target, products, {"lossfold": batch.step(ours)}, peers
    )


def frozen_weight(batch: Batch) -> Case:
    weight, upstream = batch.weight.detach(), torch.randn(len(batch.keep), device=DEVICE)

    def ours() -> Tensor:
        return (
            lossfold.log_probability(lossfold.linear(batch.hidden, weight), batch.labels, reduction="none")
            @ upstream
        )

    theirs = batch.step(lambda: trl_scores(batch, weight)[0] @ upstream[batch.keep], frozen=True)
    name = f"each token's log-probability with a frozen weight, {batch.name}"
    return Case(name, "0.85", batch.products, {"lossfold": batch.step(ours, frozen=True)}, {"TRL": theirs})


def odd_classes(options: argparse.Namespace) -> Case:
    even, odd = (cross_entropy(Batch(8192, 768, classes), "", options) for classes in (50304, 50257))
    ours = odd.ours | {f"{name}, 50304 classes": step for name, step in even.ours.items()}
    return Case(odd.name, "1.1 of 50304 classes", even.products, ours)


def from_idle(step: Step) -> float:
    """The milliseconds of one call, with all of the host's time."""
    wait = torch.cuda.synchronize if DEVICE == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    step()
    wait()
    return (time.perf_counter() - start) * 1e3


def milliseconds(step: Step) -> float:
    """Of a call that follows others, as in training. The GPU is at its power limit, so the first call's clock
    would depend on the contender before it.
    """
    if DEVICE != "cuda":
        return from_idle(step)
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    step()
    start.record()
    step()
    step()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 2


def peak_gib(step: Step) -> float:
    """Beyond the inputs, and with the gradients. A C++ step returns the size of its workspace."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    found = step()
    return (found if isinstance(found, int) else torch.cuda.max_memory_allocated() - before) / GIB


def print_kernels(step: Step) -> None:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        wall = from_idle(step)
    kernels = sorted(profile.key_averages(), key=lambda each: -each.device_time_total)
    for each in kernels[:10]:
        name = each.key.replace("lossfold::detail::", "")[:90]
        print(f"      {each.device_time_total / 1e3:8.3f} ms {each.count:4} x {name}")
    idle = wall - sum(each.device_time_total for each in kernels) / 1e3
    print(f"      {idle:8.3f} ms idle, from a standing start")


def report(case: Case, options: argparse.Namespace) -> None:
    print(f"{case.name}. Target: {case.target}")
    steps = {"the products alone": case.products, **case.ours, **({} if options.no_peers else case.peers)}
    times: dict[str, list[float]] = {}
    for name, step in steps.items():
        try:
            step()
            times[name] = []
        except Exception as error:  # A peer may be missing, or broken.
            if name not in case.peers:
                raise
            print(f"  {name:44} fails: {type(error).__name__} {str(error)[:100]!r}")
    # In turn, forwards and backwards, so that all meet the same temperature.
    for turn in range(ROUNDS):
        for name in list(times)[:: -1 if turn % 2 else 1]:
            if name not in case.peers or turn < PEER_ROUNDS:
                times[name].append(milliseconds(steps[name]))
    floor = statistics.median(times["the products alone"])
    for name, own in times.items():
        taken = statistics.median(own)
        memory = f" {peak_gib(steps[name]):6.2f} GiB" if DEVICE == "cuda" else ""
        print(f"  {name:44} {taken:8.2f} ms {taken / floor:6.2f}{memory}", flush=True)
    if options.profile:
        print_kernels(case.ours["lossfold"])


def on_the_gpu(options: argparse.Namespace) -> None:
    usual = Batch(16384, 2048, 151936, 0.6)
    report(cross_entropy(usual, "1.3, in 2.5 GiB", options, compiles=True), options)
    report(cross_entropy(Batch(16384, 4096, 128256), "1.15, in 3.3 GiB", options), options)
    report(cross_entropy(Batch(8192, 1024, 262144), "1.4", options), options)
    report(odd_classes(options), options)
    report(frozen_weight(usual), options)
    report(policy_gradient(usual), options)
    report(distillation(usual, "KL", 0), options)
    report(distillation(usual, "Jensen-Shannon", 0.5), options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", nargs="?", help="the path of liblossfold_bench.so, to time C++ too")
    parser.add_argument("--no-peers", action="store_true", help="leave out TRL, Liger and torch.compile")
    parser.add_argument("--profile", action="store_true", help="print lossfold's time by kernel")
    parser.add_argument(
        "--chunks", type=int, nargs="*", default=[], help="also time these values of chunk_size"
    )
    options = parser.parse_args()
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name() if DEVICE == 'cuda' else 'CPU'}, PyTorch {torch.__version__}")
    if DEVICE == "cuda":
        with torch.cuda.stream(timing.stream()):
            return on_the_gpu(options)
    options.no_peers = True
    for share in (1, 0.5, 0.125):
        report(
            cross_entropy(Batch(2048, 256, 8192, share), "the same ratio for each share", options), options
        )


if __name__ == "__main__":
    main()
