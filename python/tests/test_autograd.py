"""The losses behave like PyTorch's own operations under autograd."""

from functools import partial

import lossfold
import pytest
import torch
import torch.nn.functional as F
from reference import assert_close, counts, predictions
from torch.autograd import grad, gradcheck, gradgradcheck
from torch.utils.checkpoint import checkpoint


def weighted(x, y, weight, **options):
    mask = torch.tensor([[True, False, True], [True, True, True]], device=x.device)
    return lossfold.poisson_nll_loss(x, y, weight=weight, mask=mask, **options)


FUNCTIONS = {
    "poisson": (lossfold.poisson_nll_loss, 2),
    "rate and Stirling": (partial(lossfold.poisson_nll_loss, log_input=False, full=True), 2),
    "softplus": (partial(lossfold.poisson_nll_loss, link="softplus", constant="exact"), 2),
    "weighted": (weighted, 3),
    "negative binomial": (lossfold.negative_binomial_nll_loss, 3),
    "zinb": (lossfold.zinb_nll_loss, 4),
    "multinomial": (partial(lossfold.poisson_multinomial_loss, total_weight=0.3, link="softplus"), 2),
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("options", [{}, {"reduction": "none"}, {"dim": 0}], ids=str)
def test_first_and_second_derivatives(device, name, options):
    function, arity = FUNCTIONS[name]
    tensors = [
        predictions(*shape, device=device, dtype=torch.float64)
        for shape in [(2, 3), (3,), (2, 1), (2, 3)][:arity]
    ]
    assert gradcheck(partial(function, **options), tensors, check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(partial(function, **options), tensors, check_fwd_over_rev=True, fast_mode=True)


def test_hessian_vector_product_in_float(device):
    x, y, v = predictions(9, device=device), counts(9, device=device), torch.randn(9, device=device)
    _, product = torch.autograd.functional.hvp(lambda x: lossfold.poisson_nll_loss(x, y), x, v)
    assert_close(product, x.double().exp() * v / 9)


def test_unsupported_derivatives_raise():
    x, y = predictions(3, device="cpu"), torch.ones(3)
    (first,) = grad(lossfold.poisson_nll_loss(x, y), x, create_graph=True)
    (second,) = grad(first.sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="not three times"):
        grad(second.sum(), x)


@pytest.mark.parametrize("size", [2, 4_200_003])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize("factor", [1, 3])
def test_repeated_backward_leaves_everything_intact(device, size, dtype, factor):
    x, y = predictions(size, device=device, dtype=dtype), torch.full((size,), 0.5, device=device, dtype=dtype)
    before = x.detach().clone()
    loss = factor * lossfold.poisson_nll_loss(x, y, reduction="sum")
    gradients = [grad(loss, x, retain_graph=retain)[0] for retain in (True, False)]
    for gradient in gradients:
        assert_close(gradient, factor * (before.double().exp() - 0.5))
    assert torch.equal(x, before)
    assert y.eq(0.5).all()
    with pytest.raises(RuntimeError, match="second time"):
        grad(loss, x)


def test_modified_input_is_detected(device):
    x = predictions(4, device=device) * 1
    loss = lossfold.poisson_nll_loss(x, counts(4, device=device))
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_stride_zero_upstream(device):
    x, y = predictions(6, 5, device=device), counts(6, 5, device=device)
    for upstream in (torch.tensor(2.0, device=device), torch.randn(5, device=device)):
        (gradient,) = grad(lossfold.poisson_nll_loss(x, y, reduction="none"), x, upstream.expand(6, 5))
        assert_close(gradient, (x.double().exp() - y) * upstream)


@pytest.mark.parametrize("options", [{}, {"full": True}, {"ignore_nan": True}], ids=str)
def test_half_gradient_waits_for_the_loss_scale(device, options):
    size, scale = 2**20, 2.0**16
    x = torch.full((size,), 2**-6, device=device, dtype=torch.float16, requires_grad=True)
    (gradient,) = grad(lossfold.poisson_nll_loss(x, torch.ones(size, device=device), **options) * scale, x)
    assert_close(gradient, x.double().expm1() * scale / size)


def test_no_grad_records_nothing(device):
    with torch.no_grad():
        assert not lossfold.poisson_nll_loss(
            predictions(4, device=device), counts(4, device=device)
        ).requires_grad
    with torch.inference_mode():
        x, y = torch.ones(4, device=device), counts(4, device=device)
        assert_close(lossfold.poisson_nll_loss(x, y), F.poisson_nll_loss(x.double(), y))


def test_checkpointing(device):
    x, y = predictions(8, device=device), counts(8, device=device)
    loss = checkpoint(lambda x: lossfold.poisson_nll_loss(x * 2, y), x, use_reentrant=False)
    assert_close(grad(loss, x)[0], ((2 * x.double()).exp() - y) / 4)
