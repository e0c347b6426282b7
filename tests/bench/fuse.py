"""Times ordinary PyTorch code under `lossfold.fuse`, with its gradients, and prints each target's ratio.

Compilation takes most of the time, so several processes share it. They then time one loss at a time.
"""

import argparse
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import heads
import lossfold
import torch
import torch.nn.functional as F
from heads import DEVICE, GIB, Step
from torch import Tensor

sys.path.append(str(Path(__file__).parents[2] / "python" / "tests"))
restated = import_module("restated_losses")

Loss = Callable[..., Any]

CALLS = 10
# The largest tensors have 2^28 elements.
SIZES = {
    "batch": 4,
    "tokens": 2048,
    "classes": 32768,
    "features": 1024,
    "side": 3664,
    "rows": 16384,
    "columns": 16384,
}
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


def milliseconds(step: Step, calls: int = CALLS) -> float:
    """Of a call among others, so that the host's time counts only if the GPU waits for it."""
    step()
    return min(heads.from_idle(lambda: [step() and None for _ in range(calls)]) for _ in range(2)) / calls


def steps_of(losses: list[Loss], make: Loss, scale: int = 1) -> list[Step]:
    sizes = SIZES | {"tokens": SIZES["tokens"] * scale, "rows": SIZES["rows"] * scale}
    inputs = restated.Inputs(DEVICE, torch.bfloat16, **sizes) if DEVICE == "cuda" else restated.Inputs()
    arguments = make(inputs)
    variables = [each for each in arguments if each.requires_grad]

    def step_of(loss: Loss) -> Step:
        def step() -> object:
            found = loss(*arguments)
            return torch.autograd.grad(found[0] if isinstance(found, tuple) else found, variables)

        return step

    return [step_of(loss) for loss in losses]


def contenders(name: str, options: argparse.Namespace) -> tuple[list[Loss], Loss]:
    """lossfold's form of the pasted code, its rival, and the maker of their arguments."""
    if name in BY_HAND:
        pasted, rival, make = BY_HAND[name]
    else:
        pasted, make = restated.LOSSES[name]
        rival = torch.compile(pasted, dynamic=False)
    return [
        torch.compile(pasted, backend="lossfold") if options.inductor else lossfold.fuse(pasted),
        rival,
    ], make


def work(
    names: Any, found: Any, compiled: Any, turn: Any, options: argparse.Namespace, deadline: float
) -> None:
    torch.set_num_threads(1)
    import_module("torch._inductor.config").compile_threads = 1  # type: ignore[attr-defined]
    own = {}
    for name in iter(names.get, None):
        try:
            if time.time() > deadline:
                raise TimeoutError("no time was left to compile it")
            own[name] = contenders(name, options)
            [step() and None for step in steps_of(*own[name])]
        except Exception as error:
            own.pop(name, None)
            found.put((name, f"{type(error).__name__} {str(error)[:200]!r}"))
        torch.cuda.empty_cache()
    compiled.wait()
    with turn:
        for name, (losses, make) in own.items():
            found.put(
                (name, [milliseconds(step) for step in steps_of(losses, make, 4 if name in BY_HAND else 1)])
            )
        torch.cuda.empty_cache()


def training_steps() -> dict[str, Callable[[int], object]]:
    """A step of one model with each head. Its argument is the number of sequences, of 1,024 tokens."""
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
        return -scores(hidden[keep], model.lm_head.weight, None, targets[keep], 1.0, 32768, None, 1.0, ())[
            0
        ].mean()

    def step_of(loss: Callable[[int], Any]) -> Callable[[int], object]:
        def step(rows: int) -> None:
            loss(rows).backward()
            optimizer.step()
            optimizer.zero_grad()

        return step

    return {
        "lossfold": step_of(lambda rows: model(ids[:rows], labels=labels[:rows], use_cache=False).loss),
        "Liger": step_of(
            lambda rows: heads.liger("LigerFusedLinearCrossEntropyLoss")(model.lm_head.weight, *body(rows))
        ),
        "TRL": step_of(with_trl),
    }


def warmed(steps: dict[str, Callable[[int], object]]) -> dict[str, Callable[[int], object]]:
    found = {}
    for name, step in steps.items():
        try:
            step(2), step(3)
            found[name] = step
        except Exception as error:  # A peer may be missing, or broken.
            print(f"{name}'s training step fails: {type(error).__name__} {str(error)[:200]!r}")
    torch.cuda.empty_cache()
    return found


def report_training(steps: dict[str, Callable[[int], object]]) -> None:
    print("A training step of Qwen3-0.6B on 16,384 tokens, 60% labelled. Target: each peer above 1")
    times: list[float] = []
    for name, step in steps.items():
        times.append(milliseconds(lambda step=step: step(16 if DEVICE == "cuda" else 2), calls=1))  # type: ignore[misc]
        memory = f"{torch.cuda.max_memory_allocated() / GIB:7.2f} GiB" if DEVICE == "cuda" else ""
        print(f"  {name:36}{times[-1]:9.1f} ms{times[-1] / times[0]:7.2f}{memory}")
        if DEVICE == "cuda":
            torch.cuda.reset_peak_memory_stats()


def report_losses(found: dict[str, Any]) -> None:
    times = {name: each for name, each in found.items() if not isinstance(each, str)}
    print("Pasted code, the call by hand, and their ratio. Target: 1.05")
    for name in [each for each in BY_HAND if each in times]:
        ours, theirs = times.pop(name)
        print(f"  {name:36}{ours:9.3f} ms{theirs:9.3f} ms{ours / theirs:7.2f}")
    print("lossfold, torch.compile, and how many times as fast lossfold is")
    gains = {name: theirs / ours for name, (ours, theirs) in times.items()}
    for name in sorted(gains, key=gains.__getitem__):
        print(f"  {name:36}{times[name][0]:9.3f} ms{times[name][1]:9.3f} ms{gains[name]:7.2f}")
    if gains:
        mean, least = statistics.geometric_mean(gains.values()), min(gains.values())
        print(
            f"Over {len(gains)} losses: geometric mean {mean:.2f} (target 2), least {least:.2f} (target 0.95)"
        )
    for name, error in found.items():
        if isinstance(error, str):
            print(f"{name} was not timed: {error}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the losses to time; by default all, and the training step")
    parser.add_argument("--inductor", action="store_true", help='time backend="lossfold" in place of fuse')
    parser.add_argument(
        "--training", action="store_true", help="time the training step even if names are given"
    )
    parser.add_argument("--workers", type=int, default=12)
    parser.add_argument("--seconds", type=float, default=55, help="after this, no further loss is compiled")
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
    compiled.wait(timeout=options.seconds + 120)
    report_losses(dict(found.get(timeout=60) for _ in chosen))
    for worker in workers:
        worker.join()
    if steps:
        report_training(steps)


if __name__ == "__main__":
    main()
