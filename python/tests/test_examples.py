"""Runs the programs in examples/pytorch. test_both_layers.py builds the C++ extension."""

import runpy
from pathlib import Path

import lossfold
import pytest
import torch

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
    assert variances.max() < ppm[180:216].var()  # The forecast is tighter than those years' own spread.


@pytest.mark.slow
def test_language_model_steps_agree_with_plain_pytorch(capsys):
    pytest.importorskip("transformers")
    runpy.run_path(str(EXAMPLES / "language_model.py"))["main"](layers=2)  # It raises where they differ.
    assert capsys.readouterr().out.count("plain PyTorch") == 6
