"""Fused count losses for PyTorch."""

from pathlib import Path as _Path

import torch as _torch

_built_for = (_Path(__file__).parent / "torch_release").read_text()
if _torch.__version__.split(".")[:2] != _built_for.split("."):
    raise ImportError(
        f"lossfold was built for PyTorch {_built_for}, but {_torch.__version__} is installed; "
        "reinstall it with pip's --no-build-isolation"
    )

from ._custom import CustomLoss  # noqa: E402
from ._functional import negative_binomial_nll_loss, poisson_nll_loss, zinb_nll_loss  # noqa: E402
from ._jit import get_include  # noqa: E402
from ._modules import NegativeBinomialNLLLoss, PoissonMultinomialLoss, PoissonNLLLoss, ZINBNLLLoss  # noqa: E402
from ._multinomial import poisson_multinomial_loss  # noqa: E402
from ._toolchain import CompileError  # noqa: E402

__all__ = [
    "CompileError",
    "CustomLoss",
    "NegativeBinomialNLLLoss",
    "PoissonMultinomialLoss",
    "PoissonNLLLoss",
    "ZINBNLLLoss",
    "get_include",
    "negative_binomial_nll_loss",
    "poisson_multinomial_loss",
    "poisson_nll_loss",
    "zinb_nll_loss",
]
