"""Losses that are written as Python functions. The reference is the same function, on tensors."""

import copy
import math
import pickle

import lossfold
import lossfold.math as lm
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from lossfold._compile.definitions import definition_of
from reference import assert_close, assert_matches, predictions
from traced import focal, focal_formula, policy, policy_formula

PAIR = torch.ones(2, 1)


def test_keywords_change_without_compiling(device, capfd):
    x, y = predictions(6, 7, device=device), torch.rand(6, 7, device=device)
    assert_matches(focal, lambda x, y: focal_formula(x, y).mean(), [x, y])
    capfd.readouterr()
    for gamma in (0, 1.5, np.float32(3)):
        assert_matches(
            lambda x, y, g=gamma: focal(x, y=y, gamma=g),
            lambda x, y, g=gamma: focal_formula(x, y, gamma=float(g)).mean(),
            [x, y],
        )
    assert "compiling" not in capfd.readouterr().err


def test_has_every_keyword(device):
    x, y, weight = (
        predictions(6, 7, device=device),
        torch.rand(6, 7, device=device),
        predictions(7, device=device),
    )
    mask, dirty = y > 0.2, y.where(y < 0.9, math.nan)
    keep = mask & ~dirty.isnan()
    assert_matches(
        lambda x, w: focal(x, dirty, weight=w, mask=mask, ignore_nan=True, dim=1, keepdim=True),
        lambda x, w: (focal_formula(x, y) * w * keep).sum(1, True) / (w * keep).sum(1, True),
        [x, weight],
    )


def test_module_learns_a_parameter(device):
    x, y = torch.randn(6, 7, device=device), torch.rand(6, 7, device=device)
    module = focal.module(gamma=torch.nn.Parameter(torch.tensor(1.5)), weight=torch.ones(7), reduction="sum")
    module = pickle.loads(pickle.dumps(copy.deepcopy(module))).to(device)
    assert set(module.state_dict()) == {"gamma", "weight"}
    module(x, y).backward()
    gamma = torch.tensor(1.5, dtype=torch.float64, device=device, requires_grad=True)
    assert_close(
        module.gamma.grad, torch.autograd.grad(focal_formula(x.double(), y, gamma=gamma).sum(), gamma)[0]
    )


def source_of(loss, **keywords):
    return definition_of(loss._describe(*PAIR, **keywords).recipe.functor.description).cpp_source


def test_a_flag_chooses_the_formula():
    @lossfold.loss
    def chosen(logit, y, *, gamma=2.0, plain=False):
        return logit / 0 if plain else focal_formula(logit, y, gamma=gamma)

    assert source_of(chosen) == source_of(focal)
    assert "softplus" not in source_of(chosen, plain=True)


ELEMENTWISE = [
    lambda x, y: x.exp() + torch.log(y) + x.expm1() - y.log1p() + y.sqrt() + y.rsqrt() + x.tanh() + 1 / y,
    lambda x, y: x.sin() * y.cos() + (x / 9).tan() + x.atan() + torch.atan2(x, y) + x.sinh() - x.cosh(),
    lambda x, y: (
        x.erf() + y.erfc() + torch.special.log_ndtr(x) + torch.special.ndtr(x) + y.lgamma() + y.digamma()
    ),
    lambda x, y: (
        y**x + 2**x + x**2 - x**3 + y**-1.5 + x.square() + x.exp2() + y.log2() + y.log10() + y.reciprocal()
    ),
    lambda x, y: abs(x) + x.sign() + F.relu(x) + x.clamp(-0.5, 0.5) + x.clamp(max=y) + x.clamp_min(0.1),
    lambda x, y: (
        torch.maximum(x, y) + torch.min(x, torch.tensor(0.3)) + torch.logaddexp(x, y) + torch.xlogy(x, y)
    ),
    lambda x, y: (
        torch.where((x > 0) & ~(y >= 1) | (x == y), x, 0.0) + x.where(x < y, y) + x.masked_fill(y <= 1, 2)
    ),
    lambda x, y: (
        (x > 0).float() * y + (x != y) * x.detach() * x + (y / 3).logit() + torch.ones_like(x) * x.isfinite()
    ),
    lambda x, y: (
        F.softplus(x, beta=2) + F.binary_cross_entropy_with_logits(x, y, reduction="none") + x.to(y.dtype)
    ),
    lambda x, y: torch.tensor(2.0) - x + torch.tensor(2.0) / y + torch.sub(x, y).neg() + np.float64(3) * x,
]


@pytest.mark.slow
def test_every_elementwise_function(device):
    def formula(x, y, case):
        return sum(torch.where(case == i, part(x, y), 0.0) for i, part in enumerate(ELEMENTWISE))

    cases = torch.arange(len(ELEMENTWISE), device=device, dtype=torch.float64)[:, None]
    x = torch.randn(len(cases), 50, device=device, dtype=torch.float64, requires_grad=True)
    y = predictions(*x.shape, device=device, dtype=torch.float64)
    assert_matches(lossfold.loss(formula).module(reduction="none"), formula, [x, y, cases])


@pytest.mark.slow
def test_every_row_function(device):
    def formula(x, y, label, *, shift=0.5):
        taken = F.log_softmax(x, dim=-1).gather(-1, label.clamp(min=0).long().unsqueeze(-1)).squeeze(-1)
        extremes = x.max(-1).values + y.amin(-1) + x[..., -1] * y[..., 0]
        spread = (x - y.mean(-1, keepdim=True)).norm(dim=-1) + x.std(-1) + x.logsumexp(-1) / x.shape[-1]
        return (
            taken + extremes * shift + spread + (x.softmax(-1) * (y > shift) + torch.ones_like(y)).sum(dim=-1)
        )

    tensors = [
        predictions(5, 19, device=device),
        predictions(19, device=device),
        torch.arange(-1, 4, device=device),
    ]
    assert_matches(lossfold.row_loss(per_row="label")(formula).module(reduction="none"), formula, tensors)


def test_policy_gradient(device):
    x, advantage = predictions(4, 3, 70, device=device), torch.randn(4, 3, device=device)
    action = torch.randint(70, (4, 3), device=device)
    assert_matches(policy, lambda *t: policy_formula(*t).mean(), [x, action, advantage])
    assert_matches(
        lambda x: policy(x.mT, action, advantage, axis=1, dim=0),
        lambda x: policy_formula(x, action, advantage).mean(0),
        [x],
    )
    assert policy(x, action + 70, advantage).isnan()


def test_row_loss_on_numpy_arrays():
    @lossfold.row_loss(per_row="length")
    def leading(x, length):
        return lm.sum(lm.where(lm.index(x) < length, np.exp(x), 0))

    value, (gradient,) = leading.value_and_grad(
        np.zeros((2, 3), np.float32), np.array([1, 3]), reduction="none"
    )
    assert value.tolist() == [1, 3]
    assert gradient.tolist() == [[1, 0, 0], [1, 1, 1]]


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        (lambda x, y: x if x > y else y, "`if`.*torch.where"),
        (lambda x, y: max(x, y), "`max`.*maximum"),
        (lambda x, y: math.exp(x), "lossfold.math.exp"),
        (lambda x, y: torch.cumsum(x, 0), "cumsum is not supported.*lossfold.math"),
        (lambda x, y: F.gelu(x), "gelu is not supported"),
        (lambda x, y: np.cumsum(x), "numpy.cumsum is not supported"),
        (lambda x, y: x.erfinv(), "method erfinv is not supported"),
        (lambda x, y: torch.add(x, y, alpha=2), "with these arguments"),
        (lambda x, y: (x - y).mean(), "needs a row.*row_loss"),
        (lambda x, y: x * [1, 2, 3], "not a list"),
        (lambda x, y: sum([x] * 10**6), "too large"),
    ],
)
def test_errors_name_the_line_and_the_remedy(formula, advice):
    with pytest.raises(lossfold.TraceError, match=advice) as caught:
        lossfold.loss(formula)(torch.ones(3), torch.ones(3))
    assert f'test_traced.py", line {formula.__code__.co_firstlineno}\n    (lambda x, y' in str(caught.value)


def squared_again_and_again(x):
    for _ in range(40):
        x = x * x
    return x.sum()


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        (lambda x: x.exp(), "returns a row"),
        (lambda x: x.sum(0), "not dim=0"),
        (lambda x: x[1:].sum(), "For a slice"),
        (lambda x: sum(x), "looped over"),
        (lambda x: sum(x[i] for i in range(17)), "16 reductions"),
        (squared_again_and_again, "too large"),
    ],
)
def test_errors_of_rows(formula, advice):
    with pytest.raises(lossfold.TraceError, match=advice):
        lossfold.row_loss(formula)(torch.ones(3))


def test_bad_signatures_and_calls():
    with pytest.raises(TypeError, match="every loss has the keyword 'weight'"):
        lossfold.loss(lambda x, *, weight=1: x)
    with pytest.raises(ValueError, match="per_row names 'lable'"):
        lossfold.row_loss(per_row="lable")(lambda x, label: x[label])
    with pytest.raises(TypeError, match="lacks its argument 'y'"):
        focal(torch.ones(3))
    with pytest.raises(TypeError, match="gama"):
        focal(torch.ones(3), torch.ones(3), gama=2)
    with pytest.raises(TypeError, match=r"indexes a row.*not float32"):
        policy(torch.ones(2, 3), torch.ones(2), torch.ones(2))


def test_names_and_strings_never_become_code():
    def formula(template, größe, *, note="*/ #error"):
        return template * größe

    formula.__name__ = '"\n#error'
    source = source_of(lossfold.loss(formula))
    assert source == source_of(lossfold.loss(lambda x, y: x * y))
