"""The losses in plain PyTorch, and a comparison with them in float64."""

import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

# One rounding of the result for the narrow types, and two for a bfloat16 gradient that is rescaled.
TOLERANCE = {torch.float64: 1e-10, torch.float32: 2e-5, torch.float16: 2**-10, torch.bfloat16: 2**-7}


def counts(*shape: int, device: str, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.poisson(torch.full(shape, 3.0)).to(device, dtype)


def predictions(*shape: int, device: str, dtype: torch.dtype = torch.float32) -> Tensor:
    """Positive, so that they suit every link."""
    return (torch.rand(shape) * 2 + 0.25).to(device, dtype).requires_grad_()


def mean_of(x: Tensor, link: str, eps: float) -> tuple[Tensor, Tensor]:
    """The rate, and the logarithm that the losses take of it."""
    if link == "log":
        return x.exp(), x
    rate = x if link == "identity" else F.softplus(x)
    return rate, (rate + eps).log()


def poisson(x: Tensor, y: Tensor, link: str = "log", constant: str = "none", eps: float = 1e-8) -> Tensor:
    rate, log_rate = mean_of(x, link, eps)
    large = y.clamp(min=1)
    terms = {
        "none": torch.zeros_like(y),
        "stirling": (large * large.log() - large + (2 * math.pi * large).log() / 2).where(y > 1, 0),
        "exact": (y + 1).lgamma(),
        "deviance": y.xlogy(y) - y,
    }
    return rate - y * log_rate + terms[constant]


def negative_binomial(log_mean: Tensor, log_size: Tensor, y: Tensor) -> Tensor:
    law = torch.distributions.NegativeBinomial(
        log_size.exp(), logits=log_mean - log_size, validate_args=False
    )
    return -law.log_prob(y)


def zinb(log_mean: Tensor, log_size: Tensor, gate_logit: Tensor, y: Tensor) -> Tensor:
    gate = gate_logit.sigmoid()
    return -(gate * (y == 0) + (1 - gate) * (-negative_binomial(log_mean, log_size, y)).exp()).log()


def multinomial(x: Tensor, y: Tensor, axis: int, total_weight: float, link: str) -> Tensor:
    rate = mean_of(x, link, 1e-8)[1].exp()
    total = rate.sum(axis)
    shares = rate / total.unsqueeze(axis)
    return total_weight * (total - y.sum(axis) * total.log()) - (y * shares.log()).sum(axis)


def reduce(losses: Tensor, weights: Tensor, reduction: str, dim: int | Sequence[int] | None) -> Tensor:
    if reduction == "none":
        return losses * weights
    total = (losses * weights).sum(dim)
    return total if reduction == "sum" else total / weights.expand_as(losses).sum(dim)


def assert_close(actual: Tensor, expected: Tensor) -> None:
    """Relative to each element, or to the largest where terms cancel."""
    tolerance = TOLERANCE[actual.dtype]
    rounded = expected.to(actual.dtype)
    expected = expected.where(rounded.isfinite(), rounded)  # What the type cannot hold is infinite.
    largest = expected.nan_to_num(0, 0, 0).abs().max().item() if expected.numel() else 0
    floor = largest * min(tolerance, TOLERANCE[torch.float32])
    torch.testing.assert_close(actual.double(), expected.double(), rtol=tolerance, atol=floor, equal_nan=True)


def assert_matches(
    ours: Callable[..., Tensor], theirs: Callable[..., Tensor], tensors: Sequence[Tensor]
) -> Tensor:
    """Compares the values, and the gradients under a random upstream gradient."""
    wide = [
        t if t.dtype == torch.int64 else t.detach().double().requires_grad_(t.requires_grad) for t in tensors
    ]
    actual, expected = ours(*tensors), theirs(*wide)
    assert_close(actual, expected)
    if expected.requires_grad:
        upstream = torch.rand_like(actual) + 0.5
        ours_by = torch.autograd.grad(actual, [t for t in tensors if t.requires_grad], upstream)
        theirs_by = torch.autograd.grad(expected, [t for t in wide if t.requires_grad], upstream.double())
        for gradient, reference in zip(ours_by, theirs_by, strict=True):
            assert_close(gradient, reference)
    return actual
