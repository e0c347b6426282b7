"""Times the row losses of language models, with their gradients, on 2^30 logits in bf16 on one GPU."""

import argparse
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import lossfold
import rows
import timing
import torch
import torch.nn.functional as F
from bench import table_row, torch_step
from native import Library
from torch import Tensor
from workloads import Inputs

LOGITS = 1 << 30
CLASSES = (32000, 50257, 65536, 100352, 128256, 151936, 201088, 262144)
Loss = Callable[..., Any]


# Each formula gives the loss of each row, in PyTorch. `traced` and `eager` both take it as it is.


def picked(log_p: Tensor, label: Tensor) -> Tensor:
    return log_p.gather(-1, label[..., None])[..., 0]


def cross_entropy(z: Tensor, label: Tensor) -> Tensor:
    return F.cross_entropy(z, label, reduction="none")


def capped(z: Tensor, label: Tensor) -> Tensor:
    z = 30 * torch.tanh(z / 30)
    return F.cross_entropy(z, label, reduction="none", label_smoothing=0.1) + 1e-4 * z.logsumexp(-1) ** 2


def with_metrics(z: Tensor, label: Tensor) -> tuple[Tensor, ...]:
    log_p = z.log_softmax(-1)
    return -picked(log_p, label), (z.argmax(-1) == label).float(), -(log_p.exp() * log_p).sum(-1)


def entropy(z: Tensor) -> Tensor:
    log_p = z.log_softmax(-1)
    return -(log_p.exp() * log_p).sum(-1)


def policy(z: Tensor, label: Tensor, old_log_p: Tensor, advantage: Tensor) -> Tensor:
    ratio = (picked(z.log_softmax(-1), label) - old_log_p).exp()
    return -torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage) - 0.01 * entropy(z)


def forward_kl(z: Tensor, teacher: Tensor) -> Tensor:
    log_p, log_q = (z / 2).log_softmax(-1), (teacher / 2).log_softmax(-1)
    return (log_q.exp() * (log_q - log_p)).sum(-1)


def distillation(z: Tensor, teacher: Tensor, label: Tensor) -> Tensor:
    return 2 * forward_kl(z, teacher) - 0.5 * picked(z.log_softmax(-1), label) + 1e-4 * z.logsumexp(-1) ** 2


def top_k_kl(z: Tensor, values: Tensor, indices: Tensor) -> Tensor:
    log_p, log_q = (z / 2).log_softmax(-1).gather(-1, indices), (values / 2).log_softmax(-1)
    return (log_q.exp() * (log_q - log_p)).sum(-1)


def jensen_shannon(z: Tensor, teacher: Tensor) -> Tensor:
    log_p, log_q = z.log_softmax(-1), teacher.log_softmax(-1)
    log_m = torch.logaddexp(log_p, log_q) - math.log(2)
    return (log_p.exp() * (log_p - log_m) + log_q.exp() * (log_q - log_m)).sum(-1) / 2


def traced(formula: Loss, *per_row: str) -> Loss:
    loss = lossfold.row_loss(formula, per_row=per_row)
    return lambda *inputs: first(loss(*inputs))


def eager(formula: Loss, *inputs: Tensor) -> Any:
    found = formula(*(rows.wide(each) if each.is_floating_point() else each for each in inputs))
    return tuple(each.mean() for each in found) if isinstance(found, tuple) else found.mean()


def first(results: Any) -> Any:
    return results[0] if isinstance(results, tuple) else results


def liger_divergence(student: Tensor, teacher: Tensor) -> Tensor:
    log_p, log_q = ((rows.wide(each) / 2).log_softmax(-1) for each in (student, teacher))
    return rows.liger("liger_kl_div", log_p, log_q, reduction="batchmean", log_target=True)


def liger_jensen_shannon(student: Tensor, teacher: Tensor) -> Tensor:
    return rows.liger("liger_jsd", rows.wide(student).log_softmax(-1), rows.wide(teacher).log_softmax(-1))


@dataclass(frozen=True)
class Work:
    entry: str
    operands: tuple[str, ...]
    """Those after the logits."""
    formula: Loss
    ours: Loss
    liger: Loss | None = None


LIGER_CROSS_ENTROPY = partial(rows.liger, "liger_cross_entropy")
POLICY_OPERANDS = ("label", "old_log_p", "advantage")
TABLE = (
    Work("cross_entropy", ("label",), cross_entropy, lossfold.cross_entropy, LIGER_CROSS_ENTROPY),
    Work("with_metrics", ("label",), with_metrics, traced(with_metrics, "label")),
    Work("entropy", (), entropy, lossfold.entropy),
    Work("policy", POLICY_OPERANDS, policy, traced(policy, *POLICY_OPERANDS)),
    Work("top_k_kl", ("values", "indices"), top_k_kl, partial(lossfold.top_k_kl, temperature=2)),
    Work(
        "capped",
        ("label",),
        capped,
        partial(lossfold.cross_entropy, label_smoothing=0.1, soft_cap=30.0, z_loss=1e-4),
        partial(LIGER_CROSS_ENTROPY, label_smoothing=0.1, softcap=30.0, lse_square_scale=1e-4),
    ),
    Work(
        "forward_kl", ("teacher",), forward_kl, partial(lossfold.forward_kl, temperature=2), liger_divergence
    ),
    Work(
        "reverse_kl",
        ("teacher",),
        lambda z, teacher: forward_kl(teacher, z),
        partial(lossfold.reverse_kl, temperature=2),
    ),
    Work("distillation", ("teacher", "label"), distillation, traced(distillation, "label")),
    Work("jensen_shannon", ("teacher",), jensen_shannon, lossfold.jensen_shannon, liger_jensen_shannon),
)


def draw(classes: int) -> dict[str, Tensor]:
    torch.manual_seed(0)
    z, label = rows.labelled((LOGITS // classes, classes), torch.bfloat16)
    noise, advantage = torch.randn(2, len(z), device="cuda")
    teacher = rows.logits(z.shape, z.dtype)
    values, indices = teacher.topk(64)
    return {
        "z": z,
        "teacher": teacher,
        "values": values,
        "indices": indices,
        "label": label,
        "old_log_p": picked(z, label) - z.logsumexp(-1) + 0.2 * noise,
        "advantage": advantage,
    }


def error(library: Library, work: Work, inputs: Inputs, *, from_python: bool) -> float:
    """The greatest of the values' and gradients' errors on the first rows, against PyTorch in float64."""
    few = tuple(tensor[: rows.CHECKED_ELEMENTS // inputs[0].shape[1]] for tensor in inputs)
    value, gradient = torch.empty(3, device="cuda"), torch.empty_like(few[0])
    library.run(work.entry, (*few, value, gradient))
    doubles = tuple(each.double() if each.is_floating_point() else each for each in few)
    exact = [each.detach() for each in torch_step(lambda *x: first(eager(work.formula, *x)), [0], doubles)]
    found = [value[0], gradient, *(torch_step(work.ours, [0], few) if from_python else ())]
    return max(
        float((got.detach() - exact[i % 2]).norm() / exact[i % 2].norm()) for i, got in enumerate(found)
    )


def measure(library: Library, work: Work, drawn: dict[str, Tensor], columns: list[str]) -> list[str]:
    inputs = tuple(drawn[name] for name in ("z", *work.operands))
    z, gradient = inputs[0], torch.empty_like(inputs[0])
    worst = error(library, work, inputs, from_python="Python" in columns)
    copy = partial(torch.add, z, drawn["teacher"]) if "teacher" in work.operands else partial(torch.neg, z)
    floor = rows.milliseconds(partial(copy, out=gradient))
    torch.compiler.reset()
    compiled = torch.compile(partial(eager, work.formula), dynamic=False)
    calls: dict[str, timing.Call] = {
        "C++": partial(library.run, work.entry, (*inputs, torch.empty(3, device="cuda"), gradient)),
        "Python": partial(torch_step, work.ours, [0], inputs),
        "compile": partial(torch_step, lambda *x: first(compiled(*x)), [0], inputs),
    }
    if work.liger and "Liger" in columns:  # It overwrites the logits.
        calls["Liger"] = partial(torch_step, work.liger, [0], (z.clone(), *inputs[1:]))
    times = [
        rows.milliseconds(calls[name], 6 if i < 2 else 1) if name in calls else 0
        for i, name in enumerate(columns)
    ]
    return [f"{floor:.3f}", *(f"{time / floor:.2f}" if time else "" for time in times), f"{worst:.0e}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="the path of liblossfold_bench.so")
    parser.add_argument("--only", default="", metavar="REGEX", help="run the losses whose names match")
    parser.add_argument("--classes", type=int, nargs="+", default=CLASSES)
    parser.add_argument("--columns", nargs="+", default=["C++", "Python", "compile", "Liger"])
    options = parser.parse_args()
    library = Library(options.library)
    headings = ["work", "classes", "floor, ms", *options.columns, "error"]
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; times the floor\n")
    print(f"{table_row(headings)}\n{table_row(['---'] * len(headings))}")
    with torch.cuda.stream(timing.stream()):
        for classes in options.classes:
            drawn = draw(classes)
            for work in TABLE:
                if re.search(options.only, work.entry):
                    cells = measure(library, work, drawn, options.columns)
                    print(table_row([work.entry, str(classes), *cells]), flush=True)


if __name__ == "__main__":
    main()
