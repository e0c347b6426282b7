"""Kernel functions: functions of the squared distance between two points, with their parameters' values."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

from .. import _C
from .._arrays.array_like import is_array
from .._compile.call import ELEMENT, OPTION, Array, Functor
from .._compile.definitions import combined_kernel, definition_of, library_functor
from .._compile.versions import split_state, with_record
from .._trace.errors import TraceError
from .._trace.inputs import STATIC, Kind, element_name
from .._trace.tape import TORCH
from .._trace.traced import TracedLoss


@dataclass(eq=False)
class Kernel:
    """A kernel function with its parameters' values, for `KernelMatrix` and `GaussianProcess`.

    Get one from `gaussian_kernel` and its like, or from a function decorated with `kernel`. Kernels can be
    added and multiplied, with each other and with numbers:

    >>> 2.0 * gaussian_kernel(10.0) * periodic_kernel(1.0, period=1.0) + matern32_kernel(0.5)

    Each parameter, and each number in a sum or a product, may be a one-element tensor, which gets a gradient.

    Attributes:
        parameters: Their values, from left to right in a sum or a product.
        lengthscales: An array with one for each dimension of the points, or None.
    """

    functor: Functor  # Its operands are the parameters and then the squared distance.
    parameters: tuple[Array, ...]
    lengthscales: Array = None
    positive: tuple[str, ...] = ()  # The names of the leading parameters that must be positive; "" skips one.
    needs_a_line: bool = False  # Whether it is positive definite only for one-dimensional points.
    retrace: Callable[[Array], "Kernel"] | None = None  # See `for_points`.

    __array_ufunc__ = None  # So that NumPy leaves `number * kernel` to this class.

    def __getstate__(self) -> dict[str, Any]:
        """A traced kernel is stored as its formula, without the Python function."""
        return with_record(
            {"parameters": self.parameters, "lengthscales": self.lengthscales},
            description=self.functor.description,
            positive=self.positive,
            needs_a_line=self.needs_a_line,
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        attributes, record = split_state(self, state)
        functor = definition_of(record["description"]).functor
        Kernel.__init__(
            self, functor, positive=record["positive"], needs_a_line=record["needs_a_line"], **attributes
        )

    def __repr__(self) -> str:
        scales = "" if self.lengthscales is None else f", lengthscales={self.lengthscales!r}"
        return f"Kernel({self.functor.name}, parameters={self.parameters!r}{scales})"

    def __add__(self, other: "Kernel | Array") -> "Kernel":
        return _combine(self, "sum", _as_kernel(other)) if _is_part(other) else NotImplemented

    def __radd__(self, other: Array) -> "Kernel":
        return _combine(_as_kernel(other), "sum", self) if _is_part(other) else NotImplemented

    def __mul__(self, other: "Kernel | Array") -> "Kernel":
        return _combine(self, "product", _as_kernel(other)) if _is_part(other) else NotImplemented

    def __rmul__(self, other: Array) -> "Kernel":
        return _combine(_as_kernel(other), "product", self) if _is_part(other) else NotImplemented

    def replace(self, **changes: Any) -> "Kernel":
        """A copy with these fields changed."""
        return Kernel(**{name: changes.get(name, getattr(self, name)) for name in _FIELDS})

    def for_points(self, points: Array) -> "Kernel":
        """Retraces a traced kernel for the dtype of `points`, and with its variables' current values."""
        if self.retrace is None:
            return self
        return self.retrace(points).replace(lengthscales=self.lengthscales, retrace=None)

    def with_lengthscales(self, lengthscales: Array) -> "Kernel":
        """This kernel, with the difference in dimension `d` divided by `lengthscales[d]`."""
        if self.lengthscales is not None:
            raise ValueError(f"{self.functor.name} already has a lengthscale for each dimension")
        return self.replace(lengthscales=lengthscales)


_FIELDS = tuple(Kernel.__annotations__)


def kernel(function: Callable[..., Any]) -> Callable[..., Kernel]:
    """Makes a kernel function from a Python function of the squared distance, traced as for `loss`.

    >>> @lossfold.kernel
    ... def cauchy(squared_distance, *, width=1.0):
    ...     return 1 / (1 + squared_distance / width)
    >>> KernelMatrix(cauchy(width=0.5), x)

    The function's other parameters must be keywords. Calling the result with their values gives a `Kernel`.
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
        keywords = traced.bound((0.0,), parameters)[:-1]
        return _trace(traced, keywords, 0.0, "float64").replace(
            retrace=lambda points: _trace(traced, keywords, points, element_name(points.dtype)),
        )

    return with_values


def _trace(traced: TracedLoss, keywords: list[Any], points: Array, element: str) -> Kernel:
    """Traces with every parameter in the points' type, whether it was given as a number or a tensor."""
    values = [*keywords, points]
    kinds = [
        kind if kind.origin == STATIC else Kind(TORCH, element) for kind in traced.tracer.kinds_of(values)
    ]
    functor, arrays, numbers = traced.tracer.trace(values, (*kinds[:-1], Kind(TORCH, element, has_axes=True)))
    _check_parameter_count(len(functor.kinds) - 1)
    if element != "float64" and definition_of(functor.description).in_double:
        raise TraceError(f"{functor.name} computes in float64, so convert the points with `.double()`.")
    return Kernel(functor, (*numbers, *arrays[:-1]))


def _check_parameter_count(count: int) -> None:
    if count > _C.most_kernel_parameters:
        raise TypeError(f"a kernel has at most {_C.most_kernel_parameters} parameters, not {count}")


def _is_part(other: object) -> bool:
    return isinstance(other, Kernel | Real) or is_array(other)


def _as_kernel(part: "Kernel | Array") -> Kernel:
    return part if isinstance(part, Kernel) else constant_kernel(part)


def _combine(left: Kernel, how: str, right: Kernel) -> Kernel:
    _check_parameter_count(len(left.parameters) + len(right.parameters))

    def retrace(points: Array) -> Kernel:
        return _combine(left.for_points(points), how, right.for_points(points))

    return Kernel(
        combined_kernel(how, left.functor, right.functor),
        left.parameters + right.parameters,
        _shared_lengthscales(left, right),
        left.positive + ("",) * (len(left.parameters) - len(left.positive)) + right.positive,
        left.needs_a_line or right.needs_a_line,
        retrace if left.retrace or right.retrace else None,
    )


def _shared_lengthscales(left: Kernel, right: Kernel) -> Array:
    """A constant is the same at any distance, so it goes with any lengthscales."""
    if left.lengthscales is right.lengthscales or right.functor == _CONSTANT:
        return left.lengthscales
    if left.functor == _CONSTANT:
        return right.lengthscales
    raise NotImplementedError(
        f"{left.functor.name} and {right.functor.name} would share one distance, so they cannot have "
        "different lengthscales for each dimension. Give each one number, and write "
        "(a + b).with_lengthscales(lengthscales)"
    )


# The library's kernel functions, whose C++ types have the same names, with their numbers of parameters.
_FUNCTORS = {
    name: library_functor(name, name, (OPTION,) * count + (ELEMENT,))
    for name, count in {
        "constant_kernel": 1,
        "gaussian_kernel": 1,
        "inverse_distance_kernel": 0,
        "laplacian_kernel": 1,
        "matern32_kernel": 1,
        "matern52_kernel": 1,
        "periodic_kernel": 2,
        "rational_quadratic_kernel": 2,
        "squared_distance_kernel": 0,
    }.items()
}
_CONSTANT = _FUNCTORS["constant_kernel"]


def _size(parameter: Array) -> int:
    if isinstance(parameter, list | tuple):
        return len(parameter)
    return math.prod(getattr(parameter, "shape", ()))


def _one_number(parameter: Array, name: str) -> Array:
    if _size(parameter) != 1:
        raise ValueError(f"{name} must be one number, but has {_size(parameter)}")
    return parameter[0] if isinstance(parameter, list | tuple) else parameter


def _built_in(name: str, **parameters: Array) -> Kernel:
    values = tuple(_one_number(value, f"{name}: {each}") for each, value in parameters.items())
    return Kernel(_FUNCTORS[name], values, positive=tuple(parameters))


def _stationary(name: str, lengthscale: Array, **others: Array) -> Kernel:
    if _size(lengthscale) == 1:
        return _built_in(name, lengthscale=lengthscale, **others)
    return _built_in(name, lengthscale=1.0, **others).with_lengthscales(lengthscale)


def gaussian_kernel(lengthscale: Array = 1.0) -> Kernel:
    """`exp(-r² / 2)`, where `r` is the distance divided by `lengthscale`.

    Args:
        lengthscale: A positive number, or an array with one for each dimension of the points.
    """
    return _stationary("gaussian_kernel", lengthscale)


def laplacian_kernel(lengthscale: Array = 1.0) -> Kernel:
    """`exp(-r)`, with `r` and `lengthscale` as in `gaussian_kernel`."""
    return _stationary("laplacian_kernel", lengthscale)


def matern32_kernel(lengthscale: Array = 1.0) -> Kernel:
    """Matérn 3/2: `(1 + s) exp(-s)` with `s = sqrt(3) r`, and `r` as in `gaussian_kernel`."""
    return _stationary("matern32_kernel", lengthscale)


def matern52_kernel(lengthscale: Array = 1.0) -> Kernel:
    """Matérn 5/2: `(1 + s + s² / 3) exp(-s)` with `s = sqrt(5) r`, and `r` as in `gaussian_kernel`."""
    return _stationary("matern52_kernel", lengthscale)


def rational_quadratic_kernel(lengthscale: Array = 1.0, alpha: Array = 1.0) -> Kernel:
    """`(1 + r² / (2 alpha)) ** -alpha`, with `r` as in `gaussian_kernel`."""
    return _stationary("rational_quadratic_kernel", lengthscale, alpha=alpha)


def periodic_kernel(lengthscale: Array = 1.0, period: Array = 1.0) -> Kernel:
    """`exp(-2 sin²(π distance / period) / lengthscale²)`, for points on a line."""
    return _built_in("periodic_kernel", lengthscale=lengthscale, period=period).replace(needs_a_line=True)


def constant_kernel(value: Array = 1.0) -> Kernel:
    """The same value for all pairs. A number that is added to a kernel, or multiplies one, becomes this."""
    return Kernel(_CONSTANT, (_one_number(value, "a kernel's constant or scale"),))


def inverse_distance_kernel() -> Kernel:
    """One over the distance, and 0 for coincident points."""
    return _built_in("inverse_distance_kernel")


def squared_distance_kernel() -> Kernel:
    """The squared distance itself."""
    return _built_in("squared_distance_kernel")
