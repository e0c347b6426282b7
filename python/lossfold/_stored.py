"""Opens the pickles and exported graphs of earlier releases."""

import importlib
import sys
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from ._compile.call import CONSTANTS, LINKS, NONE, ONE, Functor, Recipe
from ._compile.functors import MULTINOMIAL, NEGATIVE_BINOMIAL, POISSON, ZINB
from ._losses.custom import expression_functor
from ._torch import fused, ops
from ._torch.launch import Arrays

_ARGUMENTS = (
    "Tensor[] operands, Tensor? weight, Tensor? mask, str name, int link, int constant, float eps, "
    "float total_weight, bool ignore_nan, int reduction, int[]? dims, ScalarType dtype"
)


def _translated(
    operands: list[Tensor], weight: Tensor | None, mask: Tensor | None, *options: Any
) -> tuple[Recipe, Arrays, torch.dtype]:
    name, link, constant, eps, total_weight, ignore_nan, reduction, dims, dtype = options
    arrays = [tensor for tensor in (*operands, weight, mask) if tensor is not None]
    device = next((tensor for tensor in arrays if not tensor.is_cpu), arrays[0]).device
    if name == "poisson_multinomial":
        recipe = Recipe(MULTINOMIAL[LINKS[link]], (total_weight, eps, 0.0), NONE, axis=dims[0])
    else:
        named = {
            "poisson": POISSON[LINKS[link], CONSTANTS[constant]],
            "negative_binomial": NEGATIVE_BINOMIAL,
            "zinb": ZINB,
            "kept_weight": ONE,
        }
        names, _, expression = name[1:].partition(") ")
        functor = named.get(name) or expression_functor(expression, names.split(", "))
        filters = (weight is not None, mask is not None, ignore_nan)
        recipe = Recipe(
            functor, (eps,) if name == "poisson" else (), reduction, tuple(dims or ()), False, *filters
        )
    return recipe, tuple(tensor.to(device) for tensor in arrays), dtype


def _loss(*arguments: Any) -> Any:
    return fused.reduce(*_translated(*arguments))


def _loss_backward(upstream: Tensor, wanted: list[bool], *arguments: Any) -> Any:
    positions = [position for position, is_wanted in enumerate(wanted) if is_wanted]
    return torch.ops.lossfold.gradients(upstream, positions, *ops.packed(*_translated(*arguments)))


ops.LIBRARY.define(f"loss({_ARGUMENTS}) -> Tensor")
ops.LIBRARY.impl("loss", _loss, "CompositeImplicitAutograd")
ops.LIBRARY.define(f"loss_backward(Tensor upstream, bool[] wanted, {_ARGUMENTS}) -> Tensor[]")
ops.LIBRARY.impl("loss_backward", _loss_backward, "CompositeImplicitAutograd")

for _old, _new in {
    "_custom": "_losses.custom",
    "_elementwise": "_losses.elementwise",
    "_kernels": "_matrices.kernels",
    "_modules": "_losses.modules",
    "_rows": "_losses.rows",
    "_torch.hierarchy": "_matrices.hierarchy",
    "_torch.kernel_matrix": "_matrices.kernel_matrix",
}.items():
    sys.modules[f"lossfold.{_old}"] = importlib.import_module(f"lossfold.{_new}")


class _OldFunctor(tuple[str, ...]):
    def __new__(cls, *fields: str) -> Any:
        return Functor(*(field.replace("<lossfold/pairwise/", "<lossfold/matrices/") for field in fields))


sys.modules["lossfold._call"] = ModuleType("lossfold._call")
vars(sys.modules["lossfold._call"])["Functor"] = _OldFunctor
