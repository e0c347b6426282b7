"""From a recipe and its arrays' types to a plan that the extension module runs."""

import ctypes
import functools
import hashlib
import os
from collections.abc import Callable
from contextlib import AbstractContextManager

from .. import _C
from . import source as _source
from . import toolchain as _toolchain
from .cache import cached
from .call import ELEMENT, LABEL, MEAN, NONE, PARAMETERS, ROW, TRACED, TRACED_IN_DOUBLE, Functor, Recipe
from .source import INTEGERS, NUMBER, REALS, Kernel, Predictor
from .waits import interruptibly, say, saying_after

HOST = -1  # In place of a GPU's number.
_CLOSE_ON_EXEC = 1
_LONG_COMPILE_SECONDS = 10.0
_LONG_INTEGERS = ("int32", "int64", "uint32", "uint64")
_OF_DIFFERENCES = [
    "huber_loss",
    "l1_loss",
    "log_cosh_loss",
    "mse_loss",
    "normal_nll_loss",
    "pearson_distance",
    "quantile_loss",
    "smooth_l1_loss",
]


def _explaining_a_long_compile(name: str) -> AbstractContextManager[None]:
    return saying_after(
        _LONG_COMPILE_SECONDS,
        f"the compiler is still at work on {name}. A long formula can take minutes, the first time.",
    )


def _loaded_from_memory(library: bytes) -> str:
    """Loads it, so that nothing done to the cache can harm a running process. Gives its name for `dlopen`."""
    # Conda's Python has no `os.memfd_create`.
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"lossfold", _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), f"lossfold cannot load a kernel: {os.strerror(ctypes.get_errno())}")
    # The loader knows a library by its path, and descriptors are reused. So the path spells out the library's
    # hash, in steps that lead nowhere: "./" for a one and "/" for a zero.
    bits = f"{int(hashlib.sha256(library).hexdigest()[:32], 16):b}"
    path = f"/proc/self/fd/{bits.replace('1', './').replace('0', '/')}{descriptor}"
    with open(descriptor, "wb") as file:
        file.write(library)
        file.flush()
        ctypes.CDLL(path)
    return path


@functools.cache
def _host_library(source: str, name: str) -> str:
    """The path to load it from."""
    for features in _toolchain.READY_TARGETS:
        ready = _toolchain.ready_path(source, features)
        if ready.exists() and set(features) <= set(_toolchain.cpu_features()):
            return str(ready)

    def build() -> bytes:
        say(f"compiling {name} for the CPU")
        with _explaining_a_long_compile(name):
            return _toolchain.compile_for_host(source, name)

    return _loaded_from_memory(cached(f"{_toolchain.digest(source, _toolchain.host_identity())}.so", build))


def device_compiler(source: str, name: str | None, architecture: int) -> Callable[[str], tuple[bytes, str]]:
    """Gives the cubin and symbol for a C++ expression. Given a name, it says once that it is compiling."""
    announce = functools.cache(say)

    def load(expression: str) -> tuple[bytes, str]:
        def build() -> bytes:
            if name is not None:
                announce(f"compiling {name} for the GPU")
            with _explaining_a_long_compile(name or "a kernel"):
                cubin, symbol = interruptibly(
                    lambda: _toolchain.compile_for_device(
                        source, expression, architecture, name or expression
                    )
                )
            return symbol.encode() + b"\n" + cubin

        key = _toolchain.digest(source, expression, architecture, _toolchain.device_identity())
        symbol, cubin = cached(f"{key}.cubin", build).split(b"\n", 1)
        return cubin, symbol.decode()

    return load


@functools.cache
def _code(kernel: Kernel, device: int) -> tuple[Kernel, _C.Code]:
    name = kernel.functor.name
    if device != HOST:
        compiler = device_compiler(_source.device_source(kernel), name, _C.architecture(device))
        return kernel, _C.load_device_code(device, compiler)
    kernel, library = _source.host_kernel(kernel)
    return kernel, _C.load_host_code(_host_library(_source.host_source(library), name), library.index(kernel))


@functools.cache
def rescaler(gradient: str, upstream: str, device: int) -> _C.Rescaler:
    source, kernel = _source.rescale_source(gradient, upstream)
    return _C.Rescaler(device, device_compiler(source, None, _C.architecture(device)), kernel)


def parameter_slots(kernel: Functor, device: int) -> int:
    """How many parameters the compiled kernel has. Those beyond its own are unused."""
    count = len(kernel.kinds) - 1
    if device == HOST:
        return max(count, 1)
    return _C.few_kernel_parameters if count <= _C.few_kernel_parameters else _C.most_kernel_parameters


@functools.cache
def matrix_code(
    kernel: Functor,
    operation: _C.Operation,
    element: str,
    is_scaled: bool,
    is_hierarchical: bool,
    device: int,
) -> _C.MatrixCode:
    name = f"{kernel.name}'s {operation.name}"
    slots = parameter_slots(kernel, device)
    if device == HOST:
        source = _source.matrix_host_source(
            kernel, operation.name, element, slots, is_scaled, is_hierarchical
        )
        return _C.load_host_matrix_code(_host_library(source, name))
    architecture = _C.architecture(device)
    own = device_compiler(_source.matrix_device_source(kernel), name, architecture)
    shared = device_compiler(_source.matrix_device_source(None), None, architecture)
    return _C.load_device_matrix_code(device, own, shared, operation, element == "float64", slots, is_scaled)


def _check_types(recipe: Recipe, elements: tuple[str, ...], wanted: tuple[int, ...]) -> None:
    functor = recipe.functor
    for position, element in enumerate(elements):
        number = position + 1 - sum(kind in PARAMETERS for kind in functor.kinds)
        where = f"{functor.name}: " + (f"operand {number}" if number > 0 else "a keyword")
        if element != NUMBER and element not in _source.ELEMENTS:
            raise NotImplementedError(
                f"{where} must be real, with 16 bits or more if it is floating-point, not {element}"
            )
        if functor.kinds[position : position + 1] == LABEL and element not in INTEGERS:
            raise TypeError(f"{where} indexes a row, so it must be an array of integers, not {element}")
        if functor.is_row(position) and element == NUMBER:
            raise TypeError(f"{where} is a row, so it must be an array, not a number")
        if position in wanted and element not in REALS:
            raise TypeError(f"{where} has a gradient only if it is a floating-point array, not {element}")


def _needs_double(functor: Functor, elements: tuple[str, ...]) -> bool:
    """Whatever the result's type. A float rounds integers from 2^24 on, which a difference would show."""
    if functor.type in (TRACED, TRACED_IN_DOUBLE):
        return functor.type == TRACED_IN_DOUBLE
    predictions = functor.predictions()
    return any(
        element in _LONG_INTEGERS and (position in predictions or functor.name in _OF_DIFFERENCES)
        for position, (element, kind) in enumerate(zip(elements, functor.kinds, strict=False))
        if kind in (ELEMENT, ROW)
    )


def kernel_for(
    recipe: Recipe,
    elements: tuple[str, ...],
    result: str,
    wanted: tuple[int, ...],
    scaled: bool,
    partial: bool,
) -> Kernel:
    return Kernel(
        recipe.functor,
        elements,
        result,
        in_double=partial or result == "float64" or _needs_double(recipe.functor, elements),
        variables=wanted,
        scaled=scaled,
        weighted=recipe.weighted,
        masked=recipe.masked,
        ignores_nan=recipe.ignore_nan,
        ignores_label=recipe.ignored is not None,
        divides=recipe.reduction == MEAN and recipe.filters(),
        partial=partial,
    )


def _adapted(loss: _C.Record, recipe: Recipe, kernel: Kernel, by: tuple[int, ...]) -> _C.Record:
    """The bytes of the type that `_source` spells."""
    empty = _C.Record.flag(False)
    if recipe.functor.of_rows():
        loss = loss.then(_C.Record.integer(recipe.axis))
    if kernel.is_slope():
        loss = empty.then(loss)
    if recipe.ignored is not None:
        loss = _C.Record.ignoring(recipe.ignored).then(loss)
    if kernel.ignores_nan:
        loss = _C.Record.flag(recipe.ignore_nan).then(loss)
    for _ in range(kernel.weighted + kernel.masked + (not by) + kernel.has_offset()):
        loss = empty.then(loss)
    return loss.then(_C.Record.integer(by[0]).then(_C.Record.integer((*by, -1)[1]))) if by else loss


def make_plan(
    recipe: Recipe,
    elements: tuple[str, ...],
    result: str,
    device: int,
    wanted: tuple[int, ...] = (),
    scaled: bool = False,
    by: tuple[int, ...] = (),
    linear: Predictor | None = None,
    hessian_rows: int | None = None,
) -> _C.Plan:
    """For the value and the `wanted` gradients, or for the derivative `by` one or two arrays in its place.

    `linear` and `hessian_rows` are as for a `Kernel`. A linear operand's array is its matrix, and the
    coefficients follow all others.
    """
    variables = [
        linear.coefficients if linear and i == linear.position else each for i, each in enumerate(elements)
    ]
    _check_types(recipe, elements, ())
    _check_types(recipe, tuple(variables), ())
    if hessian_rows is not None:
        variables = [result] * len(elements)
    _check_types(recipe, tuple(variables), wanted)
    loss = _C.Record.functor(recipe.functor.type, recipe.parameters)
    exact = kernel_for(recipe, elements, result, wanted, scaled, bool(by))._replace(
        linear=linear, hessian_rows=hessian_rows
    )
    kernel, code = _code(exact, device)

    # The kernel may take a weight and a mask that the call lacks.
    positions = list(range(len(recipe.functor.kinds)))
    if kernel.weighted:
        positions.append(len(positions) if recipe.weighted else -1)
    if kernel.masked:
        positions.append(len(recipe.functor.kinds) + recipe.weighted if recipe.masked else -1)
    if kernel.has_offset():
        positions.append(len(elements) - 1)
    formats = [
        "float64" if position < 0 or elements[position] == NUMBER else elements[position]
        for position in positions
    ]
    derivatives = [
        (wanted.index(i), variables[i], False, i + 1) if i in wanted else (-1, formats[i], False, i + 1)
        for i in kernel.variables
    ]
    if kernel.has_hessian():
        derivatives.append((1, *derivatives[0][1:]))
    by_count = recipe.reduction == MEAN and not kernel.divides
    return _C.Plan(
        code,
        _adapted(loss, recipe, kernel, by),
        [(position, formats[i], kernel.is_per_row(i), 0) for i, position in enumerate(positions)],
        derivatives,
        result,
        kernel.scaled,
        _C.Kind.mean_by_count if by_count else _C.Kind.none if recipe.reduction == NONE else _C.Kind.any,
        recipe.dims,
        recipe.keepdim,
        recipe.axis if recipe.functor.of_rows() else None,
        linear and (len(elements), linear.coefficients, False, linear.position + 1),
    )
