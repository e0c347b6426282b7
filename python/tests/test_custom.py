"""Losses from C++ expressions."""

import warnings

import lossfold
import pytest
import torch
from reference import assert_matches, predictions

GAMMA = ("log_mean + y * exp(-log_mean)", ["log_mean", "y"])


def test_is_differentiable(device, capfd):
    gamma = lossfold.CustomLoss(*GAMMA)
    tensors = [predictions(5, 6, device=device), predictions(6, device=device)]
    for function in (gamma, torch.compile(lambda x, y: gamma(x, y), fullgraph=True, backend="aot_eager")):
        assert_matches(function, lambda x, y: (x + y / x.exp()).mean(), tensors)
    assert_matches(
        lambda x, y: gamma(x, y, mask=y > 1, dim=1), lambda x, y: (x + y / x.exp())[:, y > 1].mean(1), tensors
    )
    assert torch.autograd.gradgradcheck(gamma, [tensor.double() for tensor in tensors])
    if device == "cpu":
        assert capfd.readouterr().err.count("lossfold: compiling (log_mean, y)") <= 1


def test_shows_the_compilers_message(device):
    with pytest.raises(lossfold.CompileError, match=r"expression.*error.*misspelt"):
        lossfold.CustomLoss("x + misspelt", ["x"])(torch.ones(2, device=device))


def test_bad_arguments():
    with pytest.raises(ValueError, match="distinct identifiers"):
        lossfold.CustomLoss("x", ["x", "x"])
    with pytest.raises(TypeError, match="list of names"):
        lossfold.CustomLoss("x", "xy")
    with pytest.raises(TypeError, match="but got 1"):
        lossfold.CustomLoss(*GAMMA)(torch.ones(2))


@pytest.mark.parametrize(
    "expression", ["1/2 * (x - y) * (x - y)", "x + 3 * 1 / 2", "pow(x, -1/3)", "x * ((1 + 2) / 4)"]
)
def test_integer_division_is_named(expression):
    with pytest.warns(UserWarning, match="integer division"):
        lossfold.CustomLoss(expression, ["x", "y"])


@pytest.mark.parametrize(
    "expression", ["x * 1 / 2", "1.0 / 2 * x", "x / 2;", "1e-1/2", "exp(1) / 2", "max(x, y) /* 1/2; */"]
)
def test_sound_expressions_pass(expression):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        lossfold.CustomLoss(expression, ["x", "y"])


@pytest.mark.parametrize("expression", ["x * x; + y", "x, y"])
def test_dropped_text_is_refused(expression):
    with pytest.raises(ValueError, match="would be dropped"):
        lossfold.CustomLoss(expression, ["x", "y"])
