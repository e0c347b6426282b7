"""Times ordinary PyTorch code under lossfold, with its gradients, and prints each target's ratio.

Compilation takes most of the time, so several processes share it. They then time one loss at a time.
"""

import argparse
import contextlib
import functools
import multiprocessing
import queue
import statistics
import sys
import threading
import time
import timeit
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import heads
import lossfold
import torch
import torch.nn.functional as F
from heads import DEVICE, GIB, Step
from torch import Tensor

sys.path.append(str(Path(__file__).parents[2] / "python" / "tests"))
restated = import_module("restated_losses")

Loss = Callable[..., Any]
TrainingStep = Callable[[int], Tensor]  # Takes a number of sequences of 1,024 tokens, and returns the loss.

CALLS = 10
# The largest tensors have 2^28 elements on a GPU, and 2^21 on the CPU.
SIZES = (
    {
        "batch": 4,
        "tokens": 2048,
        "classes": 32768,
        "features": 1024,
        "side": 3664,
        "rows": 16384,
        "columns": 16384,
    }
    if DEVICE == "cuda"
    else {
        "batch": 4,
        "tokens": 128,
        "classes": 4096,
        "features": 64,
        "side": 324,
        "rows": 1024,
        "columns": 2048,
    }
)
QWEN = {
    **{"vocab_size": 151936, "hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 28},
    **{"num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 128, "tie_word_embeddings": True},
}

# Pasted code, the same loss called by hand, and their arguments.
BY_HAND: dict[str, tuple[Loss, Loss, Loss]] = {
    "cross-entropy": (
        lambda z, y: F.cross_entropy(z.flatten(0, 1), y.flatten()),
        lambda z, y: lossfold.cross_entropy(z.flatten(0, 1), y.flatten()),
        lambda i: (i.logits(), i.labels()),
    ),
    "KL": (
        lambda s, t: F.kl_div(s.log_softmax(-1), t.log_softmax(-1), reduction="batchmean", log_target=True),
        lossfold.forward_kl,
        lambda i: (i.table(), i.observed()),
    ),
    "a head's cross-entropy": (
        lambda h, w, y: F.cross_entropy(F.linear(h, w).float().flatten(0, 1), y.flatten()),
        lambda h, w, y: lossfold.cross_entropy(lossfold.linear(h.flatten(0, 1), w), y.flatten()),
        lambda i: (*i.head(), i.labels()),
    ),
}


class Timing(NamedTuple):
    ours: float
    theirs: float
    is_fused: bool
    difference: float  # Between the two values of the loss, relative to the rival's.


def milliseconds(step: Step, calls: int = CALLS) -> float:
    """Of a call among others, so that the host's time counts only if the GPU waits for it."""
    step()
    if DEVICE != "cuda":
        return 1e3 * min(timeit.repeat(step, timer=time.process_time, number=1, repeat=calls))
    return min(heads.from_idle(lambda: [step() and None for _ in range(calls)]) for _ in range(2)) / calls


def steps_of(losses: list[Loss], make: Loss, scale: int = 1) -> list[Callable[[], tuple[Tensor, object]]]:
    """Each returns its loss and the gradients."""
    sizes = SIZES | {"tokens": SIZES["tokens"] * scale, "rows": SIZES["rows"] * scale}
    arguments = make(restated.Inputs(DEVICE, torch.bfloat16 if DEVICE == "cuda" else torch.float32, **sizes))
    variables = [each for each in arguments if each.requires_grad]

    def step(loss: Loss) -> tuple[Tensor, object]:
        found = loss(*arguments)
        value = found[0] if isinstance(found, tuple) else found
        return value.detach(), torch.autograd.grad(value, variables)

    return [functools.partial(step, loss) for loss in losses]


def contenders(name: str, options: argparse.Namespace) -> tuple[list[Loss], Loss]:
    """lossfold's form of the pasted code, its rival, and the maker of their arguments."""
    if name in BY_HAND:
        pasted, rival, make = BY_HAND[name]
        return [lossfold.fuse(pasted), rival], make
    pasted, make = restated.LOSSES[name]
    if options.eager:
        return [lossfold.fuse(pasted), pasted], make
    return [torch.compile(pasted, backend=each, dynamic=False) for each in ("lossfold", "inductor")], make


def timing_of(name: str, losses: list[Loss], make: Loss) -> Timing:
    ours, theirs = steps_of(losses, make, 4 if name in BY_HAND else 1)
    times = milliseconds(ours), milliseconds(theirs)
    with torch.autograd.profiler.profile(use_kineto=False) as profile:
        value = float(ours()[0])
    is_fused = any(event.name == "lossfold::fused" for event in profile.function_events)
    expected = float(theirs()[0])
    return Timing(*times, is_fused, abs(value - expected) / max(abs(expected), 1e-30))


def work(
    names: Any, found: Any, compiled: Any, turn: Any, options: argparse.Namespace, deadline: float
) -> None:
    """Puts a `Timing`, or the text of an error, for each name that it takes."""

    @contextlib.contextmanager
    def reporting(name: str) -> Iterator[None]:
        try:
            yield
            torch.cuda.empty_cache()
        except Exception as error:
            found.put((name, f"{type(error).__name__} {str(error)[:200]!r}"))

    torch.set_num_threads(1)
    import_module("torch._inductor.config").compile_threads = 1  # type: ignore[attr-defined]
    own = {}
    for name in iter(names.get, None):
        with reporting(name):
            if time.time() > deadline:
                raise TimeoutError("no time was left to compile it")
            pair = contenders(name, options)
            [step() and None for step in steps_of(*pair)]
            own[name] = pair
    with contextlib.suppress(threading.BrokenBarrierError):  # Another process has died.
        compiled.wait()
    with turn:
        for name, pair in own.items():
            with reporting(name):
                found.put((name, tuple(timing_of(name, *pair))))


def training_steps() -> dict[str, TrainingStep]:
    """A step of one model with each head."""
    transformers = import_module("transformers")
    sizes = (
        QWEN if DEVICE == "cuda" else QWEN | {"vocab_size": 101, "hidden_size": 16, "num_hidden_layers": 1}
    )
    with torch.device(DEVICE):
        model = transformers.AutoModelForCausalLM.from_config(
            transformers.Qwen3Config(**sizes), dtype=torch.bfloat16
        )
    lossfold.fuse_head(model.train())
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6, fused=True)
    ids = torch.randint(model.config.vocab_size, (16, 1024), device=DEVICE)
    labels = ids.where(torch.arange(1024, device=DEVICE) >= 410, -100)

    def body(rows: int) -> tuple[Tensor, Tensor]:
        hidden = model.model(ids[:rows], use_cache=False).last_hidden_state
        return hidden.flatten(0, 1), F.pad(labels[:rows, 1:], (0, 1), value=-100).flatten()

    def with_trl(rows: int) -> Any:
        hidden, targets = body(rows)
        scores, keep = heads.trl("chunked_logprob", "ChunkedLogProbFunction"), targets != -100
        log_p, *_ = scores(hidden[keep], model.lm_head.weight, None, targets[keep], 1.0, 32768, None, 1.0, ())
        return -log_p.mean()

    def step_of(loss: Callable[[int], Any]) -> TrainingStep:
        def step(rows: int) -> Tensor:
            value: Tensor = loss(rows)
            value.backward()
            optimizer.step()
            optimizer.zero_grad()
            return value.detach()

        return step

    return {
        "lossfold": step_of(lambda rows: model(ids[:rows], labels=labels[:rows], use_cache=False).loss),
        "Liger": step_of(
            lambda rows: heads.liger("LigerFusedLinearCrossEntropyLoss")(model.lm_head.weight, *body(rows))
        ),
        "TRL": step_of(with_trl),
    }


def warmed(steps: dict[str, TrainingStep]) -> dict[str, TrainingStep]:
    found = {}
    for name, step in steps.items():
        try:
            step(2), step(3)
            found[name] = step
        except Exception as error:  # A peer may be missing, or broken.
            print(f"{name}'s training step fails: {type(error).__name__} {str(error)[:200]!r}")
    torch.cuda.empty_cache()
    return found


def report_training(steps: dict[str, TrainingStep]) -> None:
    print("A training step of Qwen3-0.6B on 16,384 tokens, 60% labelled. Target: each peer above 1")
    times: list[float] = []
    for name, step in steps.items():
        if DEVICE == "cuda":
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        whole = functools.partial(step, 16 if DEVICE == "cuda" else 2)
        times.append(milliseconds(lambda whole=whole: (whole(),), calls=2))  # type: ignore[misc]
        memory = f"{torch.cuda.max_memory_allocated() / GIB:7.2f} GiB" if DEVICE == "cuda" else ""
        print(
            f"  {name:36}{times[-1]:9.1f} ms{times[-1] / times[0]:7.2f}{memory}  loss {whole():.3f}",
            flush=True,
        )


def print_timing(name: str, timing: Timing, ratio: float) -> None:
    notes = ["" if timing.is_fused else "  not fused"]
    notes += [f"  the values differ by {timing.difference:.0%}"] if not timing.difference < 0.02 else []
    print(f"  {name:36}{timing.ours:9.3f} ms{timing.theirs:9.3f} ms{ratio:7.2f}{''.join(notes)}")


def report_losses(found: dict[str, Any], rival: str) -> None:
    times = {name: Timing(*each) for name, each in found.items() if not isinstance(each, str)}
    print("Pasted code, the call by hand, and their ratio. Target: 1.05")
    for name in [each for each in BY_HAND if each in times]:
        timing = times.pop(name)
        print_timing(name, timing, timing.ours / timing.theirs)
    print(f"lossfold, {rival}, and how many times as fast lossfold is")
    gains = {name: each.theirs / each.ours for name, each in times.items()}
    for name in sorted(gains, key=gains.__getitem__):
        print_timing(name, times[name], gains[name])
    if fused := [gains[name] for name in gains if times[name].is_fused]:
        mean, least = statistics.geometric_mean(fused), min(fused)
        print(
            f"Over {len(fused)} fused: geometric mean {mean:.2f} (target 2), least {least:.2f} (target 0.95)"
        )
    for name, error in found.items():
        if isinstance(error, str):
            print(f"{name} was not timed: {error}")
    sys.stdout.flush()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the losses to time; by default all, and the training step")
    parser.add_argument(
        "--eager", action="store_true", help="time fuse beside eager PyTorch, not the backend beside Inductor"
    )
    parser.add_argument(
        "--training", action="store_true", help="time the training step even if names are given"
    )
    parser.add_argument("--workers", type=int, default=8 if DEVICE == "cuda" else 1)
    parser.add_argument("--seconds", type=float, default=240, help="after this, no further loss is compiled")
    options = parser.parse_args()
    chosen = options.names or [*BY_HAND, *restated.LOSSES]

    context = multiprocessing.get_context("spawn")
    names, found, turn = context.Queue(), context.Queue(), context.Lock()
    compiled = context.Barrier(options.workers + 1)
    for name in (*chosen, *[None] * options.workers):
        names.put(name)
    arguments = names, found, compiled, turn, options, time.time() + options.seconds
    workers = [context.Process(target=work, args=arguments, daemon=True) for _ in range(options.workers)]
    for worker in workers:
        worker.start()
    steps = warmed(training_steps()) if options.training or not options.names else {}
    with contextlib.suppress(threading.BrokenBarrierError):
        compiled.wait(timeout=options.seconds + 120)
    results: dict[str, Any] = dict.fromkeys(chosen, "its process died")
    while any(worker.is_alive() for worker in workers) or not found.empty():
        with contextlib.suppress(queue.Empty):
            results.update([found.get(timeout=1)])
    report_losses(results, "eager PyTorch" if options.eager else "torch.compile")
    if steps:
        report_training(steps)


if __name__ == "__main__":
    main()
