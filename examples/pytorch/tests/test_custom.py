"""Losses from C++ expressions."""

import subprocess
import sys

import lossfold
import pytest
import torch
from reference import assert_matches, predictions

GAMMA = ("log_mean + y * exp(-log_mean)", ["log_mean", "y"])


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LOSSFOLD_CACHE_DIR", str(tmp_path))


def test_is_compiled_once_and_differentiable(device, tmp_path, capfd):
    program = (
        f"import lossfold, torch; x = torch.zeros(3, device='{device}')\n"
        f"assert lossfold.CustomLoss(*{GAMMA})(x, x + 2) == 2"
    )
    rivals = [subprocess.Popen([sys.executable, "-c", program]) for _ in range(2)]
    assert [rival.wait() for rival in rivals] == [0, 0]

    gamma = lossfold.CustomLoss(*GAMMA)
    tensors = [predictions(5, 6, device=device), predictions(6, device=device)]
    for function in (gamma, torch.compile(lambda x, y: gamma(x, y), fullgraph=True, backend="aot_eager")):
        assert_matches(function, lambda x, y: (x + y / x.exp()).mean(), tensors)
    assert_matches(
        lambda x, y: gamma(x, y, mask=y > 1, dim=1), lambda x, y: (x + y / x.exp())[:, y > 1].mean(1), tensors
    )
    assert torch.autograd.gradgradcheck(gamma, [tensor.double() for tensor in tensors])

    assert capfd.readouterr().err.count("lossfold: compiling") == 1
    assert len(list(tmp_path.glob("*.so"))) == 1


def test_shows_the_compilers_message(device, tmp_path):
    with pytest.raises(lossfold.CompileError, match=r"expression.*error.*misspelt"):
        lossfold.CustomLoss("x + misspelt", ["x"])(torch.ones(2, device=device))
    assert not list(tmp_path.rglob("*.so"))


def test_bad_arguments():
    with pytest.raises(ValueError, match="distinct identifiers"):
        lossfold.CustomLoss("x", ["x", "x"])
    with pytest.raises(TypeError, match="list of names"):
        lossfold.CustomLoss("x", "xy")
    with pytest.raises(TypeError, match="but got 1"):
        lossfold.CustomLoss(*GAMMA)(torch.ones(2))
