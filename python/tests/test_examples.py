"""The programs beside the package."""

import runpy
import shutil
from pathlib import Path

import lossfold
import pytest
import torch
from reference import assert_close, assert_matches, predictions
from torch.utils import cpp_extension

EXAMPLES = Path(__file__).parents[2] / "examples/pytorch"


def test_training_follows_pytorchs_curve(device):
    train = runpy.run_path(str(EXAMPLES / "train_counts.py"))["train"]
    ours, theirs = (
        train(lossfold.PoissonNLLLoss(full=True), device),
        train(torch.nn.PoissonNLLLoss(full=True), device),
    )
    assert ours == pytest.approx(theirs, rel=1e-4)
    assert ours[-1] < 0.8 * ours[0]


@pytest.mark.slow
def test_co2_model_forecasts_years_that_it_has_not_seen():
    pytest.importorskip("statsmodels")
    example = runpy.run_path(str(EXAMPLES / "co2_forecast.py"))
    years, ppm = example["monthly_record"]()
    seen = years[:180], ppm[:180]
    means, variances = example["model"](*seen, *example["fit"](*seen)).predict(years[180:216])
    assert ((means - ppm[180:216]).abs() < 4 * (variances + 0.05).sqrt()).all()
    assert variances.max() < ppm[180:216].var()  # It says more than those years' own mean would.


@pytest.mark.slow
def test_extension_built_on_the_header(tmp_path, monkeypatch):
    if torch.version.cuda is None or shutil.which("nvcc") is None:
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
        x, y = (
            torch.tensor(value, dtype=torch.float64, device=device, requires_grad=True)
            for value in (-1.0, 1e30)
        )
        (by_x,) = torch.autograd.grad(torch.ops.gamma.nll(x, y), x, create_graph=True)
        assert_close(torch.autograd.grad(by_x, y)[0], -(-x).exp())

        loss = torch.ops.gamma.nll(*tensors)
        with torch._dynamo.config.patch(compiled_autograd=True):
            torch.compile(lambda loss=loss: loss.backward(), backend="eager")()
        assert_close(tensors[0].grad, (1 - tensors[1] / tensors[0].double().exp()) / 30)


@pytest.mark.slow
def test_fine_tuning_follows_the_models_own_loss():
    pytest.importorskip("transformers")
    fine_tune = runpy.run_path(str(EXAMPLES / "fine_tune.py"))["fine_tune"]
    ours, theirs = (fine_tune(fused, steps=3, device="cpu") for fused in (True, False))
    assert ours == pytest.approx(theirs, rel=1e-3)
    assert ours[-1] < ours[0]
