"""The fast path for a repeated call. A small call on a GPU is bound by the host, so this runs little Python.

A usual call has one result, and only floats and ordinary tensors, which are on the CPU or the current GPU.
Nothing transforms or watches it. Its route and its kernels are chosen once, and then looked up by everything
that the choice depends on. Shapes and addresses are not among that: the plan checks those at every call.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch import Tensor, get_default_dtype, is_grad_enabled
from torch._C import (
    _are_functorch_transforms_active,
    _is_any_autocast_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad, profiler

from .._C import signature_of
from .._compile.call import Call, Recipe
from .._compile.plans import HOST
from . import fused, launch, prepare
from .launch import Arrays

# A call's recipe, or a function of its arrays and keywords that describes it, if the keywords decide all.
_Source: TypeAlias = Recipe | Callable[..., Call]
_Keywords: TypeAlias = tuple[tuple[str, Any], ...]
# The device's number, and the function that runs the call, or None if the call needs the general path.
_Route: TypeAlias = tuple[int, Callable[[Arrays], Tensor] | None]

_MOST_ROUTES = 1024  # An option that changes at each step would otherwise fill the memory.
_routes: dict[tuple[Any, ...], _Route] = {}


def _choose_route(source: _Source, given: Arrays, keywords: _Keywords) -> _Route:
    """A call is usual if `fold_any` would hand the `given` arrays to `fused.reduce` as they are."""
    if isinstance(source, Recipe):
        call = Call(source, given)
    else:
        call = source(*given, **dict(keywords))
        if len(given) != len(call.recipe.functor.kinds):
            return HOST, None  # An operand is among the keywords, or an option among the arrays.
    recipe, arrays, _, _ = prepare.prepared(call)
    if recipe.reductions or len(arrays) != len(given) or any(map(operator.is_not, arrays, given)):
        return HOST, None
    dtype = prepare.result_type(recipe, arrays)
    if prepare.lacks_mean_kernel(recipe, arrays, dtype):
        return HOST, None
    return launch.number_of(launch.tensors_of(arrays)[0].device), fused.usual_call(recipe, arrays, dtype)


def try_usual(source: _Source, arrays: Arrays, keywords: _Keywords = ()) -> Tensor | None:
    """The result, or None if the call is not usual."""
    if (
        profiler._is_profiler_enabled
        or _are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or _len_torch_dispatch_stack()
        or _is_tracing()
        or (signature := signature_of(arrays)) is None
    ):
        return None
    is_autocast = _is_any_autocast_enabled() and prepare.is_autocast(arrays)
    key = (signature, source, keywords, is_grad_enabled(), is_autocast, get_default_dtype())
    route = _routes.get(key)
    if route is None:
        if fused.has_saved_tensor_hooks():
            return None  # Such a call needs other kernels than the usual ones.
        if len(_routes) >= _MOST_ROUTES:
            _routes.clear()
        route = _routes[key] = _choose_route(source, arrays, keywords)
    device, run = route
    if run is None or (device != HOST and device != torch._C._cuda_getDevice()):
        return None
    return run(arrays)
