"""The keyword arguments, and the losses that PyTorch lacks."""

import math
from functools import partial

import lossfold
import numpy as np
import pytest
import reference
import torch
import torch.nn.functional as F
from reference import assert_matches, counts, predictions, reduce

LINKS = ["log", "identity", "softplus"]
WIDE = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)

# Ours, the reference for each element, and the number of predictions.
LOSSES = {
    "poisson": (lossfold.poisson_nll_loss, reference.poisson, 1),
    "negative_binomial": (lossfold.negative_binomial_nll_loss, reference.negative_binomial, 2),
    "zinb": (lossfold.zinb_nll_loss, reference.zinb, 3),
}


@WIDE
@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("constant", ["none", "stirling", "exact", "deviance"])
def test_link_and_constant(device, dtype, link, constant):
    options = {"link": link, "constant": constant, "eps": 0.01}
    tensors = [predictions(9, 31, device=device, dtype=dtype), counts(9, 31, device=device, dtype=dtype)]
    assert_matches(
        lossfold.PoissonNLLLoss(**options), lambda *t: reference.poisson(*t, **options).mean(), tensors
    )


@WIDE
@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize(
    ("reduction", "dim"), [("mean", None), ("sum", None), ("none", None), ("mean", 0), ("sum", (-1, 0))]
)
@pytest.mark.parametrize("filters", ["", "weight", "mask", "nan", "weight mask nan"])
def test_filters_and_dim(device, dtype, name, reduction, dim, filters):
    ours, theirs, arity = LOSSES[name]
    shapes = [(12, 5, 7), (7,), (12, 1, 7)][:arity]
    tensors = [predictions(*shape, device=device, dtype=dtype) for shape in shapes]
    y = counts(12, 5, 7, device=device, dtype=dtype)
    mask, missing = torch.rand(12, 1, 7, device=device) < 0.8, torch.rand(y.shape, device=device) < 0.2
    options, keep, dirty = {"reduction": reduction, "dim": dim}, torch.ones_like(y), y
    if "mask" in filters:
        options["mask"], keep, dirty = mask, keep * mask, dirty.where(mask, math.nan)
    if "nan" in filters:
        options["ignore_nan"], keep, dirty = True, keep * ~missing, dirty.where(~missing, math.nan)
    if "weight" in filters:
        tensors.append(predictions(12, 5, 1, device=device, dtype=dtype))

    assert_matches(
        lambda *t: ours(*t[:arity], dirty, weight=t[arity] if t[arity:] else None, **options),
        lambda *t: reduce(
            theirs(*t[:arity], y.double()), math.prod(t[arity:]) * keep.double(), reduction, dim
        ),
        tensors,
    )


@WIDE
@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("shape", [(5003,), (24, 64), (23, 67), (700, 6), (130, 44)], ids=str)
@pytest.mark.parametrize("dim", [None, 0, -1])
def test_every_operand_has_a_gradient_in_every_kernel(device, dtype, name, shape, dim):
    """Flat, short rows and axes, each with packets and without: ptxas allocates their registers apart."""
    ours, theirs, arity = LOSSES[name]
    tensors = [predictions(*shape, device=device, dtype=dtype) for _ in range(arity)]
    y = (counts(*shape, device=device, dtype=dtype) + 1).requires_grad_()
    for weight_shape in (shape, shape[-1:]):
        assert_matches(
            lambda *t: ours(*t[:-1], weight=t[-1], reduction="sum", dim=dim),
            lambda *t: (theirs(*t[:-1]) * t[-1]).sum(dim),
            [*tensors, y, predictions(*weight_shape, device=device, dtype=dtype)],
        )


@pytest.mark.parametrize(
    ("module", "name"),
    [(lossfold.NegativeBinomialNLLLoss, "negative_binomial"), (lossfold.ZINBNLLLoss, "zinb")],
)
def test_modules_and_a_fixed_size(device, module, name):
    _, theirs, arity = LOSSES[name]
    tensors = [predictions(6, 7, device=device).requires_grad_(i != 1) for i in range(arity)]
    weight = torch.rand(7)
    assert_matches(
        module("sum", weight=weight).to(device),
        lambda *t: (theirs(*t) * weight.to(device)).sum(),
        [*tensors, counts(6, 7, device=device, dtype=torch.int32)],
    )


@WIDE
@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("axis", [1, -1])
@pytest.mark.parametrize("by_target", [False, True])
def test_multinomial(device, dtype, link, axis, by_target):
    x, y = predictions(3, 50, 6, device=device, dtype=dtype), counts(3, 50, 6, device=device, dtype=dtype)
    for reduction in ("none", "mean", "sum"):
        assert_matches(
            lossfold.PoissonMultinomialLoss(axis, 0.2, reduction=reduction, link=link),
            lambda x, y, how=reduction: reduce(
                reference.multinomial(x, y, axis, 0.2, link), x.new_ones(()), how, None
            ),
            [x, y.requires_grad_(by_target)],
        )


def test_multinomial_drops_whole_profiles(device):
    x, y, weight = (
        predictions(4, 3, 20, device=device),
        counts(4, 3, 20, device=device),
        predictions(3, device=device),
    )
    mask, dirty = torch.ones(4, 3, device=device), y.clone()
    mask[0, 1] = 0
    dirty[0, 1] = dirty[2, 2, 5] = math.nan
    keep = ~dirty.isnan().any(-1)
    assert_matches(
        lambda x, w: lossfold.poisson_multinomial_loss(x, dirty, weight=w, mask=mask, ignore_nan=True, dim=1),
        lambda x, w: reduce(reference.multinomial(x, y.double(), -1, 1.0, "log"), w * keep, "mean", 1),
        [x, weight],
    )


def test_multinomial_has_a_gradient_by_a_weight_of_zero(device):
    x = torch.tensor([[0.0, 0.0], [torch.nan, 0.0]], device=device, requires_grad=True)
    weight = torch.zeros(2, device=device, requires_grad=True)
    lossfold.poisson_multinomial_loss(x, torch.ones_like(x), reduction="sum", weight=weight).backward()
    assert weight.grad.tolist() == pytest.approx([2, 0])
    assert not x.grad.any()


def test_multinomial_gradients_survive_rates_that_overflow(device):
    x = torch.tensor([100.0, 101.0], device=device, requires_grad=True)
    y = torch.tensor([1.0, 2.0], device=device, requires_grad=True)
    loss = lossfold.poisson_multinomial_loss(x, y, total_weight=0)
    loss.backward()
    assert loss.item() == pytest.approx(1.9397851)
    assert x.grad.tolist() == pytest.approx([-0.19317574, 0.19317574], rel=1e-5)
    assert y.grad.tolist() == pytest.approx([1.31326169, 0.31326169], rel=1e-5)


def test_numbers_and_numpy_integers_as_arguments(device):
    tensors = [predictions(4, 6, device=device), counts(4, 6, device=device)]
    assert_matches(
        lambda x, y: lossfold.negative_binomial_nll_loss(
            x, 0.5, y, "sum", weight=3, dim=np.int64(1), keepdim=True
        ),
        lambda x, y: 3 * reference.negative_binomial(x, x.new_tensor(0.5), y).sum(1, keepdim=True),
        tensors,
    )


def test_negative_binomial_of_a_mean(device):
    tensors = [predictions(9, 7, device=device), predictions(7, device=device), counts(9, 7, device=device)]
    assert_matches(
        lossfold.negative_binomial_mean_nll_loss,
        lambda mean, size, y: reference.negative_binomial(mean.log(), size.log(), y).mean(),
        tensors,
    )
    mean = torch.zeros(1, device=device, requires_grad=True)
    loss = lossfold.negative_binomial_mean_nll_loss(mean, 2.0, 0.0)
    assert (loss.item(), torch.autograd.grad(loss, mean)[0].item()) == (0, 1)


def tweedie(x, y, p):
    return 2 * (
        y ** (2 - p) / ((1 - p) * (2 - p)) - y * (x * (1 - p)).exp() / (1 - p) + (x * (2 - p)).exp() / (2 - p)
    )


def divergence(x, y):
    return (y.softmax(-1) * (y.log_softmax(-1) - x.log_softmax(-1))).sum(-1)


def jensen_shannon(x, y, beta):
    middle = ((1 - beta) * x.softmax(-1) + beta * y.softmax(-1)).log()
    return (1 - beta) * divergence(middle, x) + beta * divergence(middle, y)


# Of two arrays between 0 and 1: the keywords, and the mean by another route.
OTHERS = {
    "mse_loss": ({}, F.mse_loss),
    "l1_loss": ({}, F.l1_loss),
    "smooth_l1_loss": ({"beta": 0.3}, partial(F.smooth_l1_loss, beta=0.3)),
    "huber_loss": ({"delta": 0.3}, partial(F.huber_loss, delta=0.3)),
    "quantile_loss": ({"q": 0.2}, lambda x, y: torch.maximum(0.2 * (y - x), 0.8 * (x - y)).mean()),
    "log_cosh_loss": ({}, lambda x, y: (x - y).cosh().log().mean()),
    "bce_loss": ({}, F.binary_cross_entropy),
    "bce_with_logits_loss": (
        {"pos_weight": 3},
        lambda x, y: F.binary_cross_entropy_with_logits(x, y, pos_weight=x.new_tensor(3)),
    ),
    "soft_margin_loss": ({}, F.soft_margin_loss),
    "kl_divergence_loss": ({}, lambda x, y: (y * (y.log() - x)).mean()),
    "gamma_deviance_loss": ({"link": "identity"}, lambda x, y: 2 * (y / x - (y / x).log() - 1).mean()),
    "tweedie_deviance_loss": ({"power": 1.3}, lambda x, y: tweedie(x, y, 1.3).mean()),
    "forward_kl": ({"temperature": 0.2}, lambda x, y: divergence(5 * x, 5 * y).mean()),
    "reverse_kl": ({"temperature": 0.2}, lambda x, y: divergence(5 * y, 5 * x).mean()),
    "jensen_shannon": (
        {"temperature": 0.2, "beta": 0.3},
        lambda x, y: jensen_shannon(5 * x, 5 * y, 0.3).mean(),
    ),
    "cosine_distance": ({}, lambda x, y: 1 - F.cosine_similarity(x, y).mean()),
    "pearson_distance": (
        {"axis": 0},
        lambda x, y: 1 - F.cosine_similarity(x - x.mean(0), y - y.mean(0), 0).mean(),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", OTHERS)
def test_the_other_losses_of_two_arrays(device, name):
    keywords, theirs = OTHERS[name]
    x, y = (torch.rand(7, 33, device=device) * 0.9 + 0.05 for _ in range(2))
    assert_matches(partial(getattr(lossfold, name), **keywords), theirs, [x.requires_grad_(), y])


@pytest.mark.slow
def test_the_remaining_losses(device):
    x, z, y = predictions(7, 33, device=device), predictions(33, device=device), counts(7, 33, device=device)
    labels = torch.arange(7, device=device)

    def zero_inflated(x, z, y):
        return (
            -(z.sigmoid() * (y == 0) + (-z).sigmoid() * (-reference.poisson(x, y, constant="exact")).exp())
            .log()
            .mean()
        )

    assert_matches(lossfold.zip_nll_loss, zero_inflated, [x, z, y])
    assert_matches(
        partial(lossfold.normal_nll_loss, full=True),
        lambda x, z, y: F.gaussian_nll_loss(x, y, z.expand_as(x), full=True),
        [x, z, y],
    )
    assert_matches(lossfold.log_probability, lambda x, labels: -F.cross_entropy(x, labels), [x, labels])
    assert_matches(
        lossfold.entropy, lambda x: torch.distributions.Categorical(logits=x).entropy().mean(), [x]
    )
    assert_matches(
        partial(lossfold.log_probability, temperature=0.7),
        lambda x, y: -F.cross_entropy(x / 0.7, y),
        [x, labels],
    )
    assert_matches(
        partial(lossfold.entropy, temperature=3),
        lambda x: torch.distributions.Categorical(logits=x / 3).entropy().mean(),
        [x],
    )


@pytest.mark.slow
def test_the_ends_of_jensen_shannons_beta_are_the_kl_divergences(device):
    x, y = torch.rand(2, 7, 33, device=device).unbind()
    inputs = [x.requires_grad_(), y]
    assert_matches(partial(lossfold.jensen_shannon, beta=0), lambda x, y: divergence(x, y).mean(), inputs)
    assert_matches(partial(lossfold.jensen_shannon, beta=1), lambda x, y: divergence(y, x).mean(), inputs)
    with pytest.raises(ValueError, match="beta"):
        lossfold.jensen_shannon(x, y, beta=1.5)


def test_cross_entropys_further_options(device):
    x, labels = predictions(3, 4, 9, device=device), torch.randint(9, (3, 4), device=device)
    weight = torch.rand(4, device=device)

    def theirs(x):
        z = 2 * (3 * x / 2).tanh()
        rows = (
            F.cross_entropy(z.mT, labels, reduction="none", label_smoothing=0.1) + 0.01 * z.logsumexp(-1) ** 2
        )
        return (rows * weight).sum(1) / weight.sum()

    ours = lossfold.CrossEntropyLoss(
        label_smoothing=0.1, logit_scale=3, soft_cap=2, z_loss=0.01, axis=-1, dim=1
    )
    assert_matches(lambda x: ours(x, labels, sample_weight=weight), theirs, [x])
