"""What is measured: inputs, the same loss in PyTorch, and the targets."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

Inputs = tuple[Tensor, ...]


@dataclass(frozen=True)
class Workload:
    name: str
    entry: str
    """The function in the shared library."""
    draw: Callable[[], Inputs]
    formula: Callable[..., Tensor]
    value_shape: tuple[int, ...] = (1,)
    differentiated: tuple[int, ...] = ()
    peers: bool = True
    """Whether PyTorch is timed."""
    cub: str | None = None
    by_hand: str | None = None
    targets: dict[str, float] = field(default_factory=dict)
    """The least that each column's time over lossfold's may be."""


def normal(*shape: int) -> Tensor:
    return torch.randn(*shape, device="cuda")


def uniform_targets(
    size: int,
    x_type: torch.dtype = torch.float32,
    y_type: torch.dtype | None = None,
    *,
    rate: bool = False,
    offsets: tuple[int, int] = (0, 0),
) -> Inputs:
    x, y = normal(size + offsets[0]), 10 * torch.rand(size + offsets[1], device="cuda")
    return (x.exp() if rate else x).to(x_type)[offsets[0] :], y.to(y_type or x_type)[offsets[1] :]


def counts(*shape: int) -> Inputs:
    return normal(*shape), torch.poisson(normal(*shape).exp())


def counts_with_gaps() -> Inputs:
    x, y = counts(1 << 26)
    return x, y.masked_fill(normal(1 << 26) > 1, torch.nan)


def narrow_counts() -> Inputs:
    x, y = counts(2, 6144, 7611)
    return x.bfloat16(), y.half()


def cells(*, gated: bool, log_mean: float = 0) -> Inputs:
    x, y = (normal(4096, 16384) + log_mean for _ in range(2))
    y = torch.poisson(y.exp())
    return (x, normal(16384), normal(4096, 16384), y) if gated else (x, normal(16384), y)


def poisson(x: Tensor, y: Tensor) -> Tensor:
    return F.poisson_nll_loss(x, y)


def stirling(x: Tensor, y: Tensor) -> Tensor:
    return F.poisson_nll_loss(x, y, log_input=False, full=True)


def exact(x: Tensor, y: Tensor) -> Tensor:
    return (x.exp() - y * x + (y + 1).lgamma()).mean()


def nan_masked(x: Tensor, y: Tensor) -> Tensor:
    kept = ~y.isnan()
    losses = F.poisson_nll_loss(x, torch.where(kept, y, 0), reduction="none")
    return (losses * kept).sum() / kept.sum()


def softplus_link(x: Tensor, y: Tensor) -> Tensor:
    wide = torch.promote_types(x.dtype, torch.float32)
    return F.poisson_nll_loss(F.softplus(x.to(wide)), y.to(wide), log_input=False)


def column_sums(x: Tensor, y: Tensor) -> Tensor:
    return F.poisson_nll_loss(x, y, reduction="none").sum(0)


def row_sums(x: Tensor, y: Tensor) -> Tensor:
    return F.poisson_nll_loss(x, y, reduction="none").sum(1)


def nb_elements(log_mean: Tensor, log_size: Tensor, y: Tensor) -> Tensor:
    size, log_both = log_size.exp(), torch.logaddexp(log_mean, log_size)
    log_choose = (y + size).lgamma() - size.lgamma() - (y + 1).lgamma()
    return size * (log_both - log_size) + y * (log_both - log_mean) - log_choose


def nb(log_mean: Tensor, log_size: Tensor, y: Tensor) -> Tensor:
    return nb_elements(log_mean, log_size, y).sum(1).mean()


def zinb(log_mean: Tensor, log_size: Tensor, gate: Tensor, y: Tensor) -> Tensor:
    ungated = nb_elements(log_mean, log_size, y)
    return (F.softplus(gate) + torch.where(y == 0, -torch.logaddexp(gate, -ungated), ungated)).sum(1).mean()


def multinomial(x: Tensor, y: Tensor) -> Tensor:
    rates = F.softplus(x) + 1e-7
    rate, count = rates.sum(1), y.sum(1)
    shape = (y * (rates / rate[:, None]).log()).sum(1)
    return (0.2 * (rate - count * rate.log()) - shape).mean()


def within(share: float) -> float:
    """The ratio that allows lossfold to be `share` slower."""
    return 1 / (1 + share)


def axis_sum(shape: tuple[int, int], axis: int, targets: dict[str, float], *, peers: bool = True) -> Workload:
    value_shape = (1, shape[1]) if axis == 0 else (shape[0], 1)
    formula = column_sums if axis == 0 else row_sums
    name = f"axis {axis} of {shape}"
    return Workload(
        name, "axis_sum", partial(counts, *shape), formula, value_shape, peers=peers, targets=targets
    )


def poisson_means() -> list[Workload]:
    bf16 = torch.bfloat16
    large = partial(uniform_targets, 1 << 28)
    sizes = {
        "2^12": (1 << 12, {"CUB": within(0.15)}),
        "2^16": (1 << 16, {"compile": 1.3}),
        "4096x512": (1 << 21, {"eager": 3.0, "compile": 1.0, "CUB": 1.0}),
        "2^28": (1 << 28, {"floor": within(0.02)}),
    }
    awkward = {
        "f32, offsets 1 and 1": ("poisson_f32", partial(large, offsets=(1, 1))),
        "f32, offsets 1 and 3": ("poisson_f32", partial(large, offsets=(1, 3))),
        "bf16, offsets 1 and 4": ("poisson_bf16", partial(large, bf16, offsets=(1, 4))),
        "f32 and uint8": ("poisson_f32_u8", partial(large, y_type=torch.uint8)),
        "f32 and uint8, offsets 2 and 1": (
            "poisson_f32_u8",
            partial(large, y_type=torch.uint8, offsets=(2, 1)),
        ),
        "bf16 and f32": ("poisson_bf16_f32", partial(large, bf16, torch.float32)),
        "f32 and int64": ("poisson_f32_i64", partial(large, y_type=torch.int64)),
    }
    return [
        *(
            Workload(
                f"f32, {name}",
                "poisson_f32",
                partial(uniform_targets, size),
                poisson,
                cub="cub_f32",
                targets=targets,
            )
            for name, (size, targets) in sizes.items()
        ),
        Workload(
            "bf16, 2^28",
            "poisson_bf16",
            partial(large, bf16),
            poisson,
            cub="cub_bf16",
            targets={"floor": within(0.05)},
        ),
        Workload(
            "rate + Stirling, f32",
            "stirling_f32",
            partial(large, rate=True),
            stirling,
            targets={"floor": within(0.1)},
        ),
        Workload(
            "rate + Stirling, bf16",
            "stirling_bf16",
            partial(large, bf16, rate=True),
            stirling,
            targets={"compile": 2.3},
        ),
        *(
            Workload(name, entry, draw, poisson, peers=False, targets={"floor": 0.85})
            for name, (entry, draw) in awkward.items()
        ),
    ]


def likelihoods() -> list[Workload]:
    gradient = partial(Workload, differentiated=(0,))
    return [
        gradient(
            "gradient, 2^28",
            "gradient",
            partial(uniform_targets, 1 << 28),
            poisson,
            by_hand="gradient_by_hand",
            targets={"compile": 1.45, "by hand": within(0.02)},
        ),
        Workload(
            "exact log-factorial", "exact_constant", partial(counts, 1 << 26), exact, targets={"compile": 1.7}
        ),
        gradient("NaN mask, gradient", "nan_mask", counts_with_gaps, nan_masked, targets={"compile": 1.15}),
        gradient(
            "softplus bf16/f16, gradient",
            "softplus_link",
            narrow_counts,
            softplus_link,
            targets={"compile": 2.3},
        ),
        *(
            Workload(
                f"{name}{suffix}",
                entry,
                partial(cells, gated=formula is zinb, log_mean=log_mean),
                formula,
                differentiated=differentiated,
                targets={"compile": 4},
            )
            for name, entry, formula, differentiated in (
                ("NB, 2 gradients", "negative_binomial", nb, (0, 1)),
                ("ZINB, 3 gradients", "zero_inflated", zinb, (0, 1, 2)),
            )
            for suffix, log_mean in (("", 0), (", counts near 100", math.log(100)))
        ),
        gradient(
            "multinomial, gradient",
            "multinomial",
            partial(counts, 2, 6144, 7611),
            multinomial,
            targets={"compile": 2.3},
        ),
    ]


def axis_sums() -> list[Workload]:
    shapes = (8192, 8192), (1 << 22, 16), (16, 1 << 22), (368_730, 182)
    targets = {"floor": within(0.1), "compile": within(0.03)}
    return [axis_sum(shape, axis, targets) for shape in shapes for axis in (0, 1)]


def awkward_layouts() -> list[Workload]:
    batches, shape = (1 << 26) // 21, (2, 6144, 7611)
    return [
        Workload(
            "mean and gradient, axis 1 of (B, 7, 3)",
            "axis_mean_gradient",
            partial(counts, batches, 7, 3),
            lambda x, y: F.poisson_nll_loss(x, y, reduction="none").mean(1),
            (batches, 1, 3),
            differentiated=(0,),
            peers=False,
            targets={"floor": 0.5},
        ),
        Workload(
            "gradient, y transposed",
            "transposed",
            partial(counts, *shape),
            lambda x, y: F.poisson_nll_loss(x, y.view(shape[0], shape[2], shape[1]).mT, reduction="sum"),
            differentiated=(0,),
            peers=False,
            targets={"floor": 0.5},
        ),
    ]


def table() -> list[Workload]:
    return poisson_means() + likelihoods() + axis_sums() + awkward_layouts()


def sweep() -> list[Workload]:
    """Both axes of 2^26 elements, in rows of every small length and around each power of two."""
    lengths = {*range(1, 16), *(n for k in range(4, 21) for n in (1 << k, (1 << k) + 1, (3 << k - 2) - 1))}
    lengths.remove((1 << 20) + 1)
    return [
        axis_sum(((1 << 26) // n, n), axis, {"floor": 0.6}, peers=False)
        for n in sorted(lengths)
        for axis in (0, 1)
    ]
