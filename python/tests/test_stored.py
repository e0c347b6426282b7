"""What users stored with each release opens, and gives the values and gradients that the release gave."""

from pathlib import Path

import lossfold  # noqa: F401
import pytest
import torch

STORED = Path(__file__).parent / "stored"
CASES = {
    f"{file.parent.name}/{name}": case
    for file in sorted(STORED.glob("*/expected.pt"))
    for name, case in torch.load(file).items()
}


@pytest.mark.parametrize("name", CASES)
def test_stored_file_gives_its_value_and_gradient(name):
    (first, *others), value, gradient = CASES[name]
    path = STORED / name
    opened = (
        torch.export.load(path).module() if path.suffix == ".pt2" else torch.load(path, weights_only=False)
    )
    leaf = first.clone().requires_grad_()
    found = opened @ leaf if path.stem == "matrix" else opened(leaf, *others)
    torch.testing.assert_close(found, value)
    torch.testing.assert_close(torch.autograd.grad(found.sum(), leaf)[0], gradient)
