"""Fused losses: write a formula, and get its value and gradients from one read of the arrays."""

from typing import TYPE_CHECKING, Any

from . import math as math
from ._arrays.linear import linear
from ._compile.toolchain import CompileError, get_include
from ._losses.custom import CustomLoss
from ._losses.elementwise import (
    bce_loss,
    bce_with_logits_loss,
    gamma_deviance_loss,
    huber_loss,
    kl_divergence_loss,
    l1_loss,
    log_cosh_loss,
    mse_loss,
    negative_binomial_mean_nll_loss,
    negative_binomial_nll_loss,
    normal_nll_loss,
    poisson_nll_loss,
    quantile_loss,
    smooth_l1_loss,
    soft_margin_loss,
    tweedie_deviance_loss,
    zinb_nll_loss,
    zip_nll_loss,
)
from ._losses.loss import HAS_TORCH as _HAS_TORCH
from ._losses.loss import Loss
from ._losses.loss import needs_torch as _needs_torch
from ._losses.rows import (
    cosine_distance,
    cross_entropy,
    entropy,
    forward_kl,
    jensen_shannon,
    log_probability,
    pearson_distance,
    poisson_multinomial_loss,
    reverse_kl,
)
from ._matrices.kernels import (
    Kernel,
    constant_kernel,
    gaussian_kernel,
    inverse_distance_kernel,
    kernel,
    laplacian_kernel,
    matern32_kernel,
    matern52_kernel,
    periodic_kernel,
    rational_quadratic_kernel,
    squared_distance_kernel,
)
from ._trace.errors import TraceError
from ._trace.traced import loss, row_loss

__version__ = "0.3.0"

__all__ = [
    "CompileError",
    "CustomLoss",
    "Kernel",
    "Loss",
    "TraceError",
    "bce_loss",
    "bce_with_logits_loss",
    "constant_kernel",
    "cosine_distance",
    "cross_entropy",
    "entropy",
    "forward_kl",
    "gamma_deviance_loss",
    "gaussian_kernel",
    "get_include",
    "huber_loss",
    "inverse_distance_kernel",
    "jensen_shannon",
    "kernel",
    "kl_divergence_loss",
    "l1_loss",
    "laplacian_kernel",
    "linear",
    "log_cosh_loss",
    "log_probability",
    "loss",
    "matern32_kernel",
    "matern52_kernel",
    "mse_loss",
    "negative_binomial_mean_nll_loss",
    "negative_binomial_nll_loss",
    "normal_nll_loss",
    "pearson_distance",
    "periodic_kernel",
    "poisson_multinomial_loss",
    "poisson_nll_loss",
    "quantile_loss",
    "rational_quadratic_kernel",
    "reverse_kl",
    "row_loss",
    "smooth_l1_loss",
    "soft_margin_loss",
    "squared_distance_kernel",
    "tweedie_deviance_loss",
    "zinb_nll_loss",
    "zip_nll_loss",
]

_FOR_TORCH = [
    "ConvergenceWarning",
    "CrossEntropyLoss",
    "GaussianProcess",
    "KernelMatrix",
    "LossModule",
    "SolveError",
    "NegativeBinomialNLLLoss",
    "PoissonMultinomialLoss",
    "PoissonNLLLoss",
    "ZINBNLLLoss",
    "linear_loss",
]

if TYPE_CHECKING or _HAS_TORCH:
    from . import _stored  # noqa: F401
    from ._losses.linear_loss import linear_loss as linear_loss
    from ._losses.modules import CrossEntropyLoss as CrossEntropyLoss
    from ._losses.modules import LossModule as LossModule
    from ._losses.modules import NegativeBinomialNLLLoss as NegativeBinomialNLLLoss
    from ._losses.modules import PoissonMultinomialLoss as PoissonMultinomialLoss
    from ._losses.modules import PoissonNLLLoss as PoissonNLLLoss
    from ._losses.modules import ZINBNLLLoss as ZINBNLLLoss
    from ._matrices.kernel_matrix import KernelMatrix as KernelMatrix
    from ._matrices.process import GaussianProcess as GaussianProcess
    from ._matrices.solving import ConvergenceWarning as ConvergenceWarning
    from ._matrices.solving import SolveError as SolveError

    __all__ += _FOR_TORCH
else:

    def __getattr__(name: str) -> Any:
        if name in _FOR_TORCH:
            raise _needs_torch(f"lossfold.{name}")
        raise AttributeError(f"module 'lossfold' has no attribute {name!r}")
