"""The losses behave like PyTorch's own operations under autograd."""

from functools import partial

import lossfold
import pytest
import torch
from reference import assert_close, predictions
from torch.autograd import grad, gradcheck, gradgradcheck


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


@pytest.mark.parametrize("options", [{"full": True}, {"ignore_nan": True}], ids=str)
def test_half_gradient_waits_for_the_loss_scale(device, options):
    size, scale = 2**20, 2.0**16
    x = torch.full((size,), 2**-6, device=device, dtype=torch.float16, requires_grad=True)
    (gradient,) = grad(lossfold.poisson_nll_loss(x, torch.ones(size, device=device), **options) * scale, x)
    assert_close(gradient, x.double().expm1() * scale / size)
