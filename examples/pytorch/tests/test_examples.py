"""The programs beside the package."""

import runpy
from pathlib import Path

import lossfold
import pytest
import torch
from lossfold import _toolchain
from reference import assert_matches, predictions
from torch.utils import cpp_extension

EXAMPLES = Path(__file__).parents[1]


def test_training_follows_pytorchs_curve(device):
    train = runpy.run_path(str(EXAMPLES / "train_counts.py"))["train"]
    ours, theirs = (
        train(lossfold.PoissonNLLLoss(full=True), device),
        train(torch.nn.PoissonNLLLoss(full=True), device),
    )
    assert ours == pytest.approx(theirs, rel=1e-4)
    assert ours[-1] < 0.8 * ours[0]


def test_extension_built_on_the_header(tmp_path, monkeypatch):
    if torch.version.cuda is None or _toolchain.find_nvcc() is None:
        pytest.skip("needs nvcc and a CUDA build of PyTorch")
    devices = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
    if "cuda" not in devices:
        monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")
    cpp_extension.load(
        "gamma",
        [str(EXAMPLES / "extension/gamma.cu")],
        extra_include_paths=[lossfold.get_include()],
        build_directory=str(tmp_path),
        is_python_module=False,
    )
    for device in devices:
        tensors = [predictions(5, 6, device=device), predictions(6, device=device).detach()]
        assert_matches(torch.ops.gamma.nll, lambda x, y: (x + y / x.exp()).mean(), tensors)
        assert torch.autograd.gradgradcheck(
            torch.ops.gamma.nll, [t.double().requires_grad_() for t in tensors]
        )
        assert_matches(
            torch.ops.gamma.weighted_nll,
            lambda x, y, weight: ((x + y / x.exp()) * weight).mean() / weight.mean(),
            [*tensors, predictions(5, 1, device=device)],
        )
