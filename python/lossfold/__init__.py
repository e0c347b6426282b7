"""Fused losses: write a formula, and get its value and gradients from one read of the arrays."""

from typing import TYPE_CHECKING, Any

from . import _stored
from . import math as math
from ._arrays.linear import linear as linear
from ._compile.toolchain import CompileError as CompileError
from ._compile.toolchain import get_include as get_include
from ._losses.custom import CustomLoss as CustomLoss
from ._losses.elementwise import bce_loss as bce_loss
from ._losses.elementwise import bce_with_logits_loss as bce_with_logits_loss
from ._losses.elementwise import gamma_deviance_loss as gamma_deviance_loss
from ._losses.elementwise import huber_loss as huber_loss
from ._losses.elementwise import kl_divergence_loss as kl_divergence_loss
from ._losses.elementwise import l1_loss as l1_loss
from ._losses.elementwise import log_cosh_loss as log_cosh_loss
from ._losses.elementwise import mse_loss as mse_loss
from ._losses.elementwise import negative_binomial_mean_nll_loss as negative_binomial_mean_nll_loss
from ._losses.elementwise import negative_binomial_nll_loss as negative_binomial_nll_loss
from ._losses.elementwise import normal_nll_loss as normal_nll_loss
from ._losses.elementwise import poisson_nll_loss as poisson_nll_loss
from ._losses.elementwise import quantile_loss as quantile_loss
from ._losses.elementwise import smooth_l1_loss as smooth_l1_loss
from ._losses.elementwise import soft_margin_loss as soft_margin_loss
from ._losses.elementwise import tweedie_deviance_loss as tweedie_deviance_loss
from ._losses.elementwise import zinb_nll_loss as zinb_nll_loss
from ._losses.elementwise import zip_nll_loss as zip_nll_loss
from ._losses.loss import HAS_TORCH as _HAS_TORCH
from ._losses.loss import Loss as Loss
from ._losses.loss import needs_torch as _needs_torch
from ._losses.rows import cosine_distance as cosine_distance
from ._losses.rows import cross_entropy as cross_entropy
from ._losses.rows import entropy as entropy
from ._losses.rows import forward_kl as forward_kl
from ._losses.rows import jensen_shannon as jensen_shannon
from ._losses.rows import log_probability as log_probability
from ._losses.rows import pearson_distance as pearson_distance
from ._losses.rows import poisson_multinomial_loss as poisson_multinomial_loss
from ._losses.rows import reverse_kl as reverse_kl
from ._losses.rows import top_k_kl as top_k_kl
from ._matrices.kernels import Kernel as Kernel
from ._matrices.kernels import constant_kernel as constant_kernel
from ._matrices.kernels import gaussian_kernel as gaussian_kernel
from ._matrices.kernels import inverse_distance_kernel as inverse_distance_kernel
from ._matrices.kernels import kernel as kernel
from ._matrices.kernels import laplacian_kernel as laplacian_kernel
from ._matrices.kernels import matern32_kernel as matern32_kernel
from ._matrices.kernels import matern52_kernel as matern52_kernel
from ._matrices.kernels import periodic_kernel as periodic_kernel
from ._matrices.kernels import rational_quadratic_kernel as rational_quadratic_kernel
from ._matrices.kernels import squared_distance_kernel as squared_distance_kernel
from ._trace.errors import TraceError as TraceError
from ._trace.traced import loss as loss
from ._trace.traced import row_loss as row_loss

__version__ = "0.3.0"

if TYPE_CHECKING or _HAS_TORCH:
    from ._fuse.entry import explain as explain
    from ._fuse.entry import fuse as fuse
    from ._fuse.language_models import FusedHead as FusedHead
    from ._fuse.language_models import fuse_head as fuse_head
    from ._losses.linear_loss import linear_loss as linear_loss
    from ._losses.modules import CrossEntropyLoss as CrossEntropyLoss
    from ._losses.modules import NegativeBinomialNLLLoss as NegativeBinomialNLLLoss
    from ._losses.modules import PoissonMultinomialLoss as PoissonMultinomialLoss
    from ._losses.modules import PoissonNLLLoss as PoissonNLLLoss
    from ._losses.modules import ZINBNLLLoss as ZINBNLLLoss
    from ._matrices.kernel_matrix import KernelMatrix as KernelMatrix
    from ._matrices.process import ByParameter as ByParameter
    from ._matrices.process import GaussianProcess as GaussianProcess
    from ._matrices.process import Likelihood as Likelihood
    from ._matrices.solving import ConvergenceWarning as ConvergenceWarning
    from ._matrices.solving import SolveError as SolveError
    from ._torch.module import LossModule as LossModule
else:
    _FOR_TORCH = (
        *("ByParameter", "ConvergenceWarning", "CrossEntropyLoss", "GaussianProcess", "KernelMatrix"),
        *("Likelihood", "LossModule", "NegativeBinomialNLLLoss", "PoissonMultinomialLoss", "PoissonNLLLoss"),
        *("SolveError", "ZINBNLLLoss", "FusedHead", "explain", "fuse", "fuse_head", "linear_loss"),
    )

    def __getattr__(name: str) -> Any:
        if name in _FOR_TORCH:
            raise _needs_torch(f"lossfold.{name}")
        raise AttributeError(f"module 'lossfold' has no attribute {name!r}")


if not TYPE_CHECKING:  # Type checkers take the public names from the imports above.
    __all__ = [
        name
        for name, item in globals().items()
        if getattr(item, "__module__", "").partition(".")[0] == __name__ and name[0] != "_"
    ]
    for _name in __all__:
        globals()[_name].__module__ = __name__  # So that a pickle names no private module.
    _stored.register_old_modules({name: globals()[name] for name in __all__})
