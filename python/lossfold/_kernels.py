"""Kernels: functions of the squared distance between two points, with their parameters' values."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from . import _C
from ._call import ELEMENT, PARAMETER, TRACED, TRACED_IN_DOUBLE, Array, Functor
from ._trace.errors import TraceError
from ._trace.inputs import STATIC, Kind, element_name
from ._trace.tape import TORCH
from ._traced import TracedLoss


class Kernel(NamedTuple):
    """What `KernelMatrix` takes. Each parameter is a number, or a tensor of one."""

    functor: Functor  # Of the parameters and then the squared distance.
    parameters: tuple[Array, ...]
    lengthscales: Array = None
    positive: tuple[str, ...] = ()  # The parameters' names, if they have to be positive.
    retrace: Callable[[Array, str], tuple[Functor, tuple[Array, ...]]] | None = None  # See `for_points`.

    def __reduce__(self) -> tuple[Any, ...]:
        return Kernel, self[:-1]  # The formula, without the function that gave it.

    def for_points(self, points: Array) -> "Kernel":
        """A traced kernel as its function is now, for the type of this tensor."""
        if self.retrace is None:
            return self
        functor, parameters = self.retrace(points, element_name(points.dtype))
        return self._replace(functor=functor, parameters=parameters, retrace=None)

    def with_lengthscales(self, lengthscales: Array) -> "Kernel":
        """The kernel with each coordinate's difference divided by its item of this tensor."""
        if self.lengthscales is not None:
            raise ValueError(f"{self.functor.name} already has a lengthscale for each dimension")
        return self._replace(lengthscales=lengthscales)


def kernel(function: Callable[..., Any]) -> Callable[..., Kernel]:
    """Makes a kernel of a function of the squared distance, which is traced as `loss` does.

    Its other parameters are keywords. Calling the result with their values gives the `Kernel`.
    """
    traced = TracedLoss(function, None, is_kernel=True)
    if len(traced.operands) != 1:
        raise TypeError(
            f"{traced.__name__} must take the squared distance alone, and its parameters as keywords"
        )

    @functools.wraps(function)
    def with_values(**parameters: Any) -> Kernel:
        if unknown := sorted(set(parameters) - set(traced.keywords)):
            raise TypeError(f"{traced.__name__} has no parameter {unknown[0]!r}")
        retrace = functools.partial(_trace, traced, traced.bound((0.0,), parameters)[:-1])
        return Kernel(*retrace(0.0, "float64"), retrace=retrace)

    return with_values


def _trace(
    traced: TracedLoss, keywords: list[Any], points: Array, element: str
) -> tuple[Functor, tuple[Array, ...]]:
    """A parameter has the points' type, be it a number or a tensor."""
    values = [*keywords, points]
    kinds = [
        kind if kind.origin == STATIC else Kind(TORCH, element) for kind in traced.tracer.kinds_of(values)
    ]
    functor, arrays, numbers = traced.tracer.trace(values, (*kinds[:-1], Kind(TORCH, element, True)))
    if (count := len(arrays) - 1) > _C.most_kernel_parameters:
        raise TypeError(f"a kernel has at most {_C.most_kernel_parameters} parameters, not {count}")
    if functor.type == TRACED_IN_DOUBLE and element != "float64":
        raise TraceError(f"{functor.name} computes in float64, so convert the points with `.double()`.")
    return functor._replace(result=""), (*numbers, *arrays[:-1])


def _built_in(name: str, **parameters: Array) -> Kernel:
    lengthscales = None
    if getattr(parameters.get("lengthscale"), "ndim", 0) > 0 and len(parameters["lengthscale"]) != 1:
        lengthscales, parameters["lengthscale"] = parameters["lengthscale"], 1.0
    numbers = range(len(parameters))
    source = f"""\
#include <lossfold/pairwise/kernels.hpp>
namespace lossfold {{
struct traced_loss {{
  template <class T>
  LOSSFOLD_HD T operator()({"".join(f"T a{i}, " for i in numbers)}T d) const {{
    return {name}{{}}(d{"".join(f", a{i}" for i in numbers)});
  }}
}};
}}"""
    functor = Functor(name, TRACED, PARAMETER * len(parameters) + ELEMENT, source)
    return Kernel(functor, tuple(parameters.values()), lengthscales, tuple(parameters))


def gaussian_kernel(lengthscale: Array = 1.0) -> Kernel:
    """`exp(-r² / 2)`, where `r` is the distance over the lengthscale, or over one for each dimension."""
    return _built_in("gaussian_kernel", lengthscale=lengthscale)


def laplacian_kernel(lengthscale: Array = 1.0) -> Kernel:
    """`exp(-r)`."""
    return _built_in("laplacian_kernel", lengthscale=lengthscale)


def matern32_kernel(lengthscale: Array = 1.0) -> Kernel:
    """`(1 + s) exp(-s)` with `s = sqrt(3) r`."""
    return _built_in("matern32_kernel", lengthscale=lengthscale)


def matern52_kernel(lengthscale: Array = 1.0) -> Kernel:
    """`(1 + s + s² / 3) exp(-s)` with `s = sqrt(5) r`."""
    return _built_in("matern52_kernel", lengthscale=lengthscale)


def rational_quadratic_kernel(lengthscale: Array = 1.0, alpha: Array = 1.0) -> Kernel:
    """`(1 + r² / (2 alpha)) ** -alpha`."""
    return _built_in("rational_quadratic_kernel", lengthscale=lengthscale, alpha=alpha)


def inverse_distance_kernel() -> Kernel:
    """One over the distance, and 0 for coincident points."""
    return _built_in("inverse_distance_kernel")


def squared_distance_kernel() -> Kernel:
    """The squared distance itself."""
    return _built_in("squared_distance_kernel")
