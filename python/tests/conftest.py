import os
import random

import pytest
import torch


@pytest.fixture
def cuda():
    if not torch.cuda.is_available():
        if os.environ.get("LOSSFOLD_REQUIRE_GPU") == "1":
            pytest.fail("no GPU")
        pytest.skip("no GPU")
    return "cuda"


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return request.getfixturevalue("cuda") if request.param == "cuda" else "cpu"


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
    random.seed(0)  # PyTorch's sample inputs draw their eps from it.


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: compiles much, and hardly depends on PyTorch's release")
