import os
import random

import lossfold
import pytest
import torch


@pytest.fixture
def cuda():
    if not (torch.cuda.is_available() and lossfold._C.has_cuda):
        reason = "no GPU, or lossfold was built without CUDA"
        if os.environ.get("LOSSFOLD_REQUIRE_GPU") == "1":
            pytest.fail(reason)
        pytest.skip(reason)
    return "cuda"


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return request.getfixturevalue("cuda") if request.param == "cuda" else "cpu"


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
    random.seed(0)  # PyTorch's sample inputs draw their eps from it.
