"""Runs calls on PyTorch's tensors, under autograd, torch.func, torch.compile and torch.distributed."""

import torch

if torch.__version__ < "2.11.0.dev":
    raise ImportError(f"lossfold needs PyTorch 2.11 or later, or none, but {torch.__version__} is installed")
