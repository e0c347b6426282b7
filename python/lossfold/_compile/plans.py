"""Compiles or loads a call's kernels, and binds them into a plan that the extension module runs."""

import ctypes
import functools
import hashlib
import os
from collections.abc import Callable
from contextlib import AbstractContextManager

from .. import _C
from . import source, toolchain
from .cache import cached
from .call import INDICES, LABEL, MEAN, NONE, OPTION_KINDS, SUM, Functor, Recipe
from .call_types import NUMBER, CallTypes, LinearTypes, OtherResult, ShardTypes, host_kernel, types_of
from .definitions import LIBRARY, definition_of
from .elements import CPP_TYPES, INTEGERS, REALS
from .results import reordered
from .waits import interruptibly, say, saying_after

HOST = -1  # The device number of the CPU.
_ABSENT = -1  # The position of an array that the kernel takes, but the call lacks.
_CLOSE_ON_EXEC = 1
_LONG_COMPILE_SECONDS = 10.0


def _explaining_a_long_compile(name: str) -> AbstractContextManager[None]:
    message = f"the compiler is still at work on {name}. A long formula can take minutes, the first time."
    return saying_after(_LONG_COMPILE_SECONDS, message)


def _loaded_from_memory(library: bytes) -> str:
    """Loads a shared library from memory, where changes to the cache cannot reach it. Returns its path."""
    # Conda's Python has no `os.memfd_create`.
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"lossfold", _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), f"lossfold cannot load a kernel: {os.strerror(ctypes.get_errno())}")
    # dlopen identifies a library by its path, and file descriptors are reused. To be unique, the path encodes
    # the library's hash in components that change nothing: "./" for a one and "/" for a zero.
    bits = f"{int(hashlib.sha256(library).hexdigest()[:32], 16):b}"
    path = f"/proc/self/fd/{bits.replace('1', './').replace('0', '/')}{descriptor}"
    with open(descriptor, "wb") as file:
        file.write(library)
        file.flush()
        ctypes.CDLL(path)
    return path


@functools.cache
def _host_library(text: str, name: str) -> str:
    """The path for `dlopen` of the library with this source: from the wheel, the cache or the compiler."""
    for features in toolchain.READY_TARGETS:
        ready = toolchain.ready_path(text, features)
        if ready.exists() and set(features) <= set(toolchain.cpu_features()):
            return str(ready)

    def build() -> bytes:
        say(f"compiling {name} for the CPU")
        with _explaining_a_long_compile(name):
            return toolchain.compile_for_host(text, name)

    return _loaded_from_memory(cached(f"{toolchain.digest(text, toolchain.host_identity())}.so", build))


def device_compiler(
    text: str, name: str | None, architecture: int, together: tuple[str, ...] = ()
) -> Callable[[str], tuple[bytes, str]]:
    """A function from a kernel's C++ name to its cubin and symbol. With `name`, its first compile says so.

    The names in `together` share one cubin, since starting a compile takes longer than a small kernel does.
    """
    announce = functools.cache(say)

    @functools.lru_cache(maxsize=2)
    def entry(expressions: tuple[str, ...]) -> bytes:
        def build() -> bytes:
            if name is not None:
                announce(f"compiling {name} for the GPU")
            what = name or expressions[0]
            with _explaining_a_long_compile(name or "a kernel"):
                cubin, symbols = interruptibly(
                    lambda: toolchain.compile_for_device(text, expressions, architecture, what)
                )
            return " ".join(symbols).encode() + b"\n" + cubin

        key = toolchain.digest(text, expressions, architecture, toolchain.device_identity())
        return cached(f"{key}.cubin", build)

    def load(expression: str) -> tuple[bytes, str]:
        expressions = together if expression in together else (expression,)
        symbols, cubin = entry(expressions).split(b"\n", 1)
        return cubin, symbols.decode().split()[expressions.index(expression)]

    return load


@functools.cache
def _code(types: CallTypes, device: int) -> tuple[CallTypes, _C.Code]:
    """The compiled code that serves these types, and the types that it has, which may be more general."""
    name = types.functor.name
    if device != HOST:
        text, small = source.device_source(types), source.small_kernels(types)
        compiler = device_compiler(text, name, _C.architecture(device), small)
        return types, _C.load_device_code(device, compiler)
    kernel, library = host_kernel(types)
    return kernel, _C.load_host_code(_host_library(source.host_source(library), name), library.index(kernel))


def rescaler(gradient: str, upstream: str, device: int) -> _C.Rescaler:
    text, kernel = source.rescale_source(gradient, upstream)
    return _C.Rescaler(device, device_compiler(text, None, _C.architecture(device)), kernel)


def head_driver(device: int) -> _C.HeadDriver:
    if device == HOST:
        return _C.HeadDriver()
    return _C.HeadDriver(device, device_compiler(source.head_steps_source(), None, _C.architecture(device)))


def parameter_slots(kernel: Functor, device: int) -> int:
    """How many parameters a kernel function is compiled with. Any beyond its own are unused."""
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
        text = source.matrix_host_source(kernel, operation.name, element, slots, is_scaled, is_hierarchical)
        return _C.load_host_matrix_code(_host_library(text, name))
    architecture = _C.architecture(device)
    own = device_compiler(source.matrix_device_source(kernel), name, architecture)
    shared = device_compiler(source.matrix_device_source(None), None, architecture)
    return _C.load_device_matrix_code(device, own, shared, operation, element == "float64", slots, is_scaled)


def _check_types(functor: Functor, elements: tuple[str, ...], wanted: tuple[int, ...] = ()) -> None:
    for position, element in enumerate(elements):
        number = position + 1 - sum(kind in OPTION_KINDS for kind in functor.kinds)
        where = f"{functor.name}: " + (f"operand {number}" if number > 0 else "a keyword")
        if element != NUMBER and element not in CPP_TYPES:
            raise NotImplementedError(
                f"{where} must be real, with 16 bits or more if it is floating-point, not {element}"
            )
        if functor.kinds[position : position + 1] in ((LABEL,), (INDICES,)) and element not in INTEGERS:
            raise TypeError(f"{where} indexes a row, so it must be an array of integers, not {element}")
        if functor.is_row(position) and element == NUMBER:
            raise TypeError(f"{where} is a row, so it must be an array, not a number")
        if position in wanted and element not in REALS:
            raise TypeError(f"{where} has a gradient only if it is a floating-point array, not {element}")


def _constructed(recipe: Recipe) -> bytes:
    """The loss's own bytes, without its adaptors. A library loss's constructor checks its options."""
    definition = definition_of(recipe.functor.description)
    if definition.origin == LIBRARY:
        return _C.construct(definition.cpp_type, recipe.options)
    return _C.option_values(recipe.options)


def _operand_slots(recipe: Recipe, elements: tuple[str, ...], kernel: CallTypes) -> list[_C.Slot]:
    """Which of the call's arrays each of the kernel's operands is. A general CPU kernel may have more."""
    arity = len(recipe.functor.kinds)
    positions = list(range(arity))
    if kernel.weighted:
        positions.append(arity if recipe.weighted else _ABSENT)
    if kernel.masked:
        positions.append(arity + recipe.weighted if recipe.masked else _ABSENT)
    if kernel.has_offset() or kernel.shard:
        positions.append(len(elements) - 1)
    formats = ["float64" if at == _ABSENT or elements[at] == NUMBER else elements[at] for at in positions]
    return [
        _C.Slot(at, formats[i], per_row=kernel.is_per_row(i), is_short=kernel.functor.is_short(i))
        for i, at in enumerate(positions)
    ]


def _derivative_slots(kernel: CallTypes, wanted: tuple[int, ...], elements: tuple[str, ...]) -> list[_C.Slot]:
    """Which of the caller's outputs each of the kernel's derivatives goes to."""
    slots = [
        _C.Slot(wanted.index(i), elements[i], operand=i + 1)
        if i in wanted
        else _C.Slot(_ABSENT, "float64", operand=i + 1)
        for i in kernel.variables
    ]
    if kernel.has_linear_hessian():
        (position,) = wanted
        slots.append(_C.Slot(1, elements[position], operand=position + 1))
    return slots


def _with_first(
    recipe: Recipe, results: tuple[str, ...], first: int
) -> tuple[Recipe, tuple[int, ...], tuple[OtherResult, ...]]:
    """The recipe with a functor that has that result first, and where it has the means and the others."""
    order = (first, *(each for each in range(len(results)) if each != first))
    placed = [(order.index(i), reduction) for i, reduction in enumerate(recipe.reductions)]
    means = tuple(position for position, reduction in placed if reduction == MEAN)
    others = tuple(
        OtherResult(position, element, reduction == SUM)
        for (position, reduction), element in zip(placed, results, strict=True)
        if reduction != MEAN
    )
    return recipe.replace(functor=reordered(recipe.functor, order)), means, others


def make_plan(
    recipe: Recipe,
    elements: tuple[str, ...],
    result: str,
    device: int,
    wanted: tuple[int, ...] = (),
    *,
    takes_upstream: bool = False,
    by: tuple[int, ...] = (),
    linear: LinearTypes | None = None,
    hessian_rows: int | None = None,
    results: tuple[str, ...] = (),
    differentiated: int = 0,
    shard: ShardTypes | None = None,
    written: tuple[str, ...] = (),
) -> _C.Plan:
    """The plan for a value and the `wanted` gradients. `CallTypes` explains the other keywords.

    Args:
        elements: The types of the call's arrays. A linear operand's array is its matrix, and the plan takes
            its coefficients after all these arrays.
        by: One or two positions. The value is then the partial derivative by those arrays.
        results: The type of each result, if the functor has several. The plan then takes the first of the
            means as its value; they lie back to back, and have the type `result`. It takes the arrays of
            the other results after those of the gradients.
        differentiated: The result whose gradients are written.
    """
    functor = recipe.functor
    has_last = shard is not None or (linear is not None and linear.has_offset)
    if len(elements) != len(functor.kinds) + recipe.weighted + recipe.masked + has_last:
        raise ValueError(f"{functor.name} was given {len(elements)} arrays, which do not match its operands")
    if shard is None and not len(functor.results) == len(recipe.reductions) == len(results):
        raise ValueError(f"{functor.name} needs a reduction and a type for each of its results")
    recipe, means, others = _with_first(recipe, results, differentiated) if results else (recipe, (), ())
    # The type of each array's gradient.
    gradients = tuple(
        linear.coefficients if linear and i == linear.position else each for i, each in enumerate(elements)
    )
    _check_types(functor, elements)
    _check_types(functor, gradients)
    if hessian_rows is not None:
        gradients = (result,) * len(elements)
    _check_types(functor, gradients, wanted)
    if written in ((), tuple(gradients[position] for position in wanted)):
        written = ()
    else:
        gradients = tuple(written[wanted.index(i)] if i in wanted else own for i, own in enumerate(gradients))
    loss = _constructed(recipe)
    specialize = definition_of(recipe.functor.description).specialize
    exact = types_of(
        recipe,
        elements,
        result,
        wanted,
        takes_upstream=takes_upstream,
        is_partial=bool(by),
        linear=linear,
        hessian_rows=hessian_rows,
        means=means,
        others=others,
        shard=shard,
        written=written,
        specialized=specialize(device == HOST, *recipe.options) if specialize else "",
    )
    kernel, code = _code(exact, device)
    result_slots = [
        _C.Slot(len(wanted) + i, each.element, per_row=functor.of_rows(), is_reduced=each.is_sum)
        for i, each in enumerate(others)
    ]
    kind = _C.Kind.none if recipe.reduction == NONE else _C.Kind.any
    return _C.Plan(
        code,
        loss=loss,
        ignore_index=recipe.ignore_index,
        ignore_nan=recipe.ignore_nan,
        by=by,
        operands=_operand_slots(recipe, elements, kernel),
        channels=_derivative_slots(kernel, wanted, gradients) + result_slots,
        result=result,
        takes_upstream=kernel.takes_upstream,
        kind=_C.Kind.mean_by_count if recipe.reduction == MEAN and not kernel.divides_by_weight else kind,
        dims=recipe.dims,
        keepdim=recipe.keepdim,
        axis=recipe.axis if functor.of_rows() else None,
        coefficients=linear and _C.Slot(len(elements), linear.coefficients, operand=linear.position + 1),
        has_planes=bool(means),
    )
