"""A repeated call looks its route up. Each test changes one thing after a like call, and must be heeded."""

import lossfold
import pytest
import torch
import torch.nn.functional as F
from lossfold._torch import fold, usual
from odd_tensors import FUNCTIONAL, WITHOUT_MEMORY
from reference import assert_close

poisson = lossfold.poisson_nll_loss


def check(x, y, **keywords):
    """Twice, as the first call chooses the route. The value, type and gradient must be PyTorch's."""
    for _ in range(2):
        found, expected = poisson(x, y, **keywords), F.poisson_nll_loss(x, y, **keywords)
        assert found.requires_grad == expected.requires_grad
        torch.testing.assert_close(found, expected)
        if found.requires_grad:
            torch.testing.assert_close(*(torch.autograd.grad(each.sum(), x) for each in (found, expected)))


def test_a_repeated_call_takes_the_fast_path(device, monkeypatch):
    x, y = torch.rand(2, 3, 4, device=device)
    calls = [
        lambda: poisson(torch.nn.Parameter(x), y),
        lambda: poisson(x.bfloat16(), 2.0, reduction="none"),
        lambda: poisson(x, y[0], mask=y > 0.5, dim=(1,)),
    ]
    first = [call() for call in calls]
    monkeypatch.setattr(fold, "fold_any", None)
    monkeypatch.setattr(usual, "_choose_route", None)
    torch.testing.assert_close([call() for call in calls], first, rtol=0, atol=0, equal_nan=True)


def test_types_axes_and_keywords(device):
    x, y = torch.rand(2, 3, 4, device=device)
    check(x, y)
    check(x.double(), y.double())
    check(x, y.double())
    check(x, y.double()[0, 0])  # A tensor without axes does not widen the result.
    check(x.t(), y[:, 0])
    check(x[:0], y[:0], reduction="sum")
    for reduction in ("sum", "none"):
        check(x, y, reduction=reduction)
    for eps in (0.5, 1.0):
        check(x, y, log_input=False, eps=eps)
    for log_input in (1.0, 0.0):  # An option that looks like an operand.
        assert_close(poisson(x, y, log_input, weight=1.0), F.poisson_nll_loss(x.double(), y, bool(log_input)))


def test_gradient_modes(device):
    x, y = torch.rand(2, 5, device=device)
    check(x, y)
    for reduction in ("mean", "none"):
        check(x.requires_grad_(), y, reduction=reduction)
        with torch.no_grad():
            check(x, y, reduction=reduction)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda each: saved.append(each) or each, lambda each: each):
        value = poisson(x, y)
    assert len(saved) == 2 and value.grad_fn.early is None


def test_autocast_and_the_default_type(device):
    x, y = torch.rand(2, 5, device=device).bfloat16()
    assert poisson(x, y).dtype == torch.bfloat16
    with torch.autocast(device):
        assert poisson(x, y).dtype == torch.float32
    with torch.autocast(device, enabled=False):
        assert poisson(x, y).dtype == torch.bfloat16
    counts = torch.arange(5, device=device, dtype=torch.int16)
    assert poisson(counts, counts).dtype == torch.float32
    torch.set_default_dtype(torch.float64)
    try:
        assert poisson(counts, counts).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_tensors_that_a_kernel_cannot_read(device):
    x, y = torch.rand(2, 4, device=device)
    check(x, y)
    for name, odd in (WITHOUT_MEMORY | FUNCTIONAL).items():
        assert_close(poisson(odd(x), y), F.poisson_nll_loss(x.double() * ("zero" not in name), y.double()))
    check(x.view(*[1] * 8, 4), y.view(*[1] * 8, 4))
    assert poisson(x.to("meta"), y.to("meta")).is_meta
    with pytest.raises(NotImplementedError, match="dense"):
        poisson(x.to_sparse(), y)


def test_shapes_are_checked_at_every_call(device):
    x, y = torch.rand(2, 4, device=device)
    check(x, y)
    with pytest.raises(RuntimeError, match="do not broadcast"):
        poisson(x, y[:3])
    with pytest.raises(ValueError, match="every element of the other"):
        poisson(x[:, None], y)


def test_an_option_that_keeps_changing_fills_no_memory(monkeypatch):
    monkeypatch.setattr(usual, "_MOST_ROUTES", 3)
    x, y = torch.rand(2, 4)
    for step in range(8):
        check(x, y, log_input=False, eps=2.0 + step)
        assert len(usual._routes) <= 3
