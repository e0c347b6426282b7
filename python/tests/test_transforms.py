"""torch.func, forward mode and the like give what they give of the formula in PyTorch."""

import gc
import math

import lossfold
import pytest
import torch
import torch.nn.functional as F
from reference import assert_close, counts, predictions
from torch import func
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode
from traced import focal, focal_formula

ELEMENTWISE = {
    "poisson": (lossfold.poisson_nll_loss, F.poisson_nll_loss),
    "masked": (
        lambda x, y: focal(x, y, mask=y > 0.5, dim=-1, reduction="sum"),
        lambda x, y: (focal_formula(x, y) * (y > 0.5)).sum(-1),
    ),
}
ROWS = {
    "cross-entropy": (
        lambda x, y: lossfold.cross_entropy(x, y.argmax(-1), axis=-1, ignore_index=0, reduction="sum"),
        lambda x, y: -(x.log_softmax(-1) * (y == y.amax(-1, True)))[..., 1:].sum(),
    )
}
FIRST = {
    "grad": lambda f, x, y: func.grad(lambda x: f(x, y).sum())(x),
    "jvp": lambda f, x, y: func.jvp(lambda x: f(x, y), (x,), (y,))[1],
    "jacfwd": lambda f, x, y: func.jacfwd(f)(x, y),
    "jacrev": lambda f, x, y: func.jacrev(f)(x, y),
    "vmap": lambda f, x, y: func.vmap(f, (1, 1))(x, y),
    "vmap of the target": lambda f, x, y: func.vmap(f, (None, 0))(x[0], y),
    "vmap of grad": lambda f, x, y: func.vmap(func.grad(lambda x, y: f(x, y).sum()))(x, y),
    "batched grads": lambda f, x, y: torch.autograd.functional.jacobian(lambda x: f(x, y), x, vectorize=True),
}
SECOND = {
    "hessian": lambda f, x, y: func.hessian(f)(x, y),
    "forward over forward": lambda f, x, y: torch.stack(func.jacfwd(func.jacfwd(f), (0, 1))(x, y)),
    "reverse over forward": lambda f, x, y: func.jacrev(func.jacfwd(f))(x, y),
    "reverse over reverse": lambda f, x, y: torch.stack(func.jacrev(func.jacrev(f), (0, 1))(x, y)),
}


def compare(transform, functions, device):
    x, y = (torch.rand(3, 2, 4, device=device) for _ in range(2))
    assert_close(transform(functions[0], x, y), transform(functions[1], x.double(), y.double()))


@pytest.mark.parametrize("name", ELEMENTWISE | ROWS)
@pytest.mark.parametrize("transform", FIRST)
def test_first_derivatives(device, name, transform):
    compare(FIRST[transform], (ELEMENTWISE | ROWS)[name], device)


@pytest.mark.parametrize("name", ELEMENTWISE)
@pytest.mark.parametrize("transform", SECOND)
def test_second_derivatives(device, name, transform):
    compare(SECOND[transform], ELEMENTWISE[name], device)


@pytest.mark.parametrize("transform", SECOND)
def test_second_derivatives_of_rows_raise(transform):
    with pytest.raises(NotImplementedError, match="no second derivatives"):
        compare(SECOND[transform], ROWS["cross-entropy"], "cpu")


def test_second_derivatives_under_a_dispatch_mode(device):
    x = torch.ones(2, device=device, requires_grad=True)
    with FlopCounterMode(display=False):
        (first,) = torch.autograd.grad(lossfold.poisson_nll_loss(x, x), x, create_graph=True)
        (second,) = torch.autograd.grad(first.sum(), x)
    assert second.tolist() == pytest.approx([(math.e - 2) / 2] * 2)


def test_checkpointing_keeps_no_gradient(device):
    def large_tensors():
        return sum(type(item) is torch.Tensor and item.shape == (37, 41) for item in gc.get_objects())

    x, y = predictions(37, 1, device=device), counts(41, device=device)
    loss = checkpoint(lambda x: lossfold.poisson_nll_loss(x.repeat(1, 41), y), x, use_reentrant=False)
    assert large_tensors() == 0
    unchecked = lossfold.poisson_nll_loss(x.repeat(1, 41), y)
    assert large_tensors() > 0
    assert_close(torch.autograd.grad(loss, x)[0], torch.autograd.grad(unchecked, x)[0])
