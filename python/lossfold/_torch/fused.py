"""A loss as one node of the autograd graph, whose first derivatives all come from one kernel."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from .._arrays.views import is_in_memory
from .._compile.call import NONE, Recipe
from . import functionalize, launch, ops, transforms
from .launch import Arrays

PASTED = "fused"  # The name of every functor that `fuse` makes.

_ORDINARY = (Tensor, torch.nn.Parameter)
_transforms_active = torch._C._are_functorch_transforms_active
_dispatch_modes = torch._C._len_torch_dispatch_stack
_is_batched = torch._C._functorch.is_legacy_batchedtensor
_is_tracing = torch._C._is_tracing
_saved_tensor_hooks = torch._C._autograd._top_saved_tensors_default_hooks

functionalize.install()


def is_transformed() -> bool:
    """Whether a `torch.func` transform or forward mode is active."""
    return _transforms_active() or forward_ad._current_level >= 0


def is_unwatched() -> bool:
    """Whether a call may bypass the dispatcher, since no compiler, tracer or dispatch mode has to see it."""
    return not (is_dynamo_compiling() or _dispatch_modes() or _is_tracing())


def is_ordinary(tensor: Any) -> bool:
    """Whether a kernel may read the tensor directly."""
    return type(tensor) in _ORDINARY and is_in_memory(tensor)


def has_saved_tensor_hooks() -> bool:
    return _saved_tensor_hooks(False) is not None


def may_be_early(recipe: Recipe, arrays: Arrays, wanted: tuple[int, ...]) -> bool:
    """Whether the forward pass may compute the gradients too, from the same read.

    The result must be one number. Not under saved-tensor hooks, such as checkpointing's, which would miss
    the gradients. Nor in float16, where they would underflow before the loss scale reached them.
    """
    return (
        recipe.reduction != NONE
        and not recipe.dims
        and not has_saved_tensor_hooks()
        and torch.float16 not in [arrays[i].dtype for i in wanted]
    )


def needs_operands(recipe: Recipe, uses_early_gradients: bool) -> bool:
    """Whether a backward pass unpacks its saved tensors, which raises if one was changed in place.

    A loss always does, as PyTorch's own do. But code under `fuse` may change what PyTorch would not save.
    """
    return not (uses_early_gradients and recipe.functor.name == PASTED)


def is_plain_backward(upstream: Tensor) -> bool:
    """Whether nothing differentiates or transforms this backward pass."""
    return is_dynamo_compiling() or not (torch.is_grad_enabled() or is_transformed() or _is_batched(upstream))


def differentiable_gradients(
    terms: Sequence[tuple[Recipe, Tensor]], arrays: Arrays, wanted: tuple[int, ...]
) -> tuple[Tensor, ...]:
    """The gradients of calls on the same arrays, added up. Each term is a call and its upstream gradient."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Views, so that an operand which depends on another is not counted twice.
        arrays = tuple(array.view_as(array) if i in wanted else array for i, array in enumerate(arrays))
        values = [transforms.composed(recipe, arrays, upstream.dtype) for recipe, upstream in terms]
    upstreams = [upstream for _, upstream in terms]
    return torch.autograd.grad(values, [arrays[i] for i in wanted], upstreams, create_graph=create_graph)


class Step(NamedTuple):
    """What the autograd function needs besides the arrays."""

    recipe: Recipe
    dtype: torch.dtype
    is_direct: bool  # Whether to launch kernels without the dispatcher.
    wanted: tuple[int, ...]
    has_numbers: bool  # Whether a float is among the arrays.
    usual: launch.Evaluator | None = None  # The forward pass of a usual call.
    is_early: bool = False  # Whether that computes the gradients too.


def _step(recipe: Recipe, arrays: Arrays, dtype: torch.dtype, is_direct: bool) -> Step:
    wanted = tuple([i for i, array in enumerate(arrays) if type(array) is not float and array.requires_grad])
    return Step(recipe, dtype, is_direct, wanted, float in [type(array) for array in arrays])


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, step: Step, *arrays: Any) -> Any:
        recipe, dtype, is_direct, wanted, has_numbers, usual, is_early = ctx.step = step
        if has_numbers:
            launch.save_arrays(ctx, arrays)
        else:
            ctx.save_for_backward(*arrays)
        ctx.set_materialize_grads(False)
        ctx.early, ctx.count = None, len(arrays)
        if not is_direct:
            with torch._C._AutoDispatchBelowAutograd():
                return ops.reduce(*ops.packed(recipe, arrays, dtype))

        if usual is not None and not is_early:
            return usual(arrays)
        # Of the tests in `may_be_early`, only the one for hooks can change between like calls.
        if usual is not None and _saved_tensor_hooks(False) is None:
            ctx.early = gradients = tuple([torch.empty_like(arrays[i]) for i in wanted])
            return usual(arrays, gradients)
        if may_be_early(recipe, arrays, wanted):
            value, ctx.early = launch.evaluate(recipe, arrays, dtype, wanted)
            return value
        return launch.evaluate(recipe, arrays, dtype)[0]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        recipe, dtype, is_direct, wanted, has_numbers, _, _ = ctx.step
        results: list[Tensor | None] = [None] * (1 + ctx.count)
        if upstream is None:
            return tuple(results)
        is_plain = is_plain_backward(upstream)
        is_direct = is_direct and is_unwatched() and is_plain and is_ordinary(upstream)
        arrays: Arrays = ()
        if needs_operands(recipe, is_direct and bool(ctx.early)):
            arrays = launch.saved_arrays(ctx) if has_numbers else ctx.saved_tensors
        if is_direct and ctx.early is not None:
            # Autograd takes ownership of them, so a second backward pass recomputes the same bits.
            gradients, ctx.early = ctx.early or launch.evaluate(recipe, arrays, dtype, wanted)[1], ()
            for gradient in gradients:
                launch.rescale(gradient, upstream)
        elif is_direct:
            gradients = launch.evaluate(recipe, arrays, dtype, wanted, upstream)[1]
        elif is_plain:
            gradients = ops.gradients(upstream, list(wanted), *ops.packed(recipe, arrays, dtype))
        else:
            gradients = differentiable_gradients([(recipe, upstream)], arrays, wanted)
        for i, position in enumerate(wanted):
            results[1 + position] = gradients[i]
        return tuple(results)


# Skips the checks for torch.func in Function.apply, which its callers have already made.
apply_directly: Callable[..., Tensor] = super(torch.autograd.Function, _Fused).apply


def usual_call(recipe: Recipe, arrays: Arrays, dtype: torch.dtype) -> Callable[[Arrays], Tensor]:
    """`reduce` for every usual call that is like this one: see `usual`."""
    step = _step(recipe, arrays, dtype, is_direct=True)
    if not (step.wanted and torch.is_grad_enabled()):
        return launch.evaluator_for(recipe, arrays, dtype, ())
    is_early = may_be_early(recipe, arrays, step.wanted)
    usual = launch.evaluator_for(recipe, arrays, dtype, step.wanted if is_early else ())
    step = step._replace(usual=usual, is_early=is_early)
    return lambda arrays: apply_directly(step, *arrays)


def _through_autograd(*call: Any) -> Any:
    recipe, arrays, dtype = ops.unpacked(*call)
    return _Fused.apply(_step(recipe, arrays, dtype, is_direct=False), *arrays)


# This applies even if no input requires a gradient, so that forward mode on an exported graph raises instead
# of returning zero.
ops.LIBRARY.impl(ops.reduce, _through_autograd, "Autograd")


def reduce(recipe: Recipe, arrays: Arrays, dtype: torch.dtype) -> Any:
    """One differentiable call, by the fastest route that the active transforms and modes allow."""
    if is_transformed():
        if is_dynamo_compiling():
            from .compiling_transforms import composed

            return composed(*ops.packed(recipe, arrays, dtype))
        return transforms.composed(recipe, arrays, dtype)
    tensors = launch.tensors_of(arrays)
    if not (is_unwatched() and all(map(is_ordinary, tensors))):
        return ops.reduce(*ops.packed(recipe, arrays, dtype))
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return apply_directly(_step(recipe, arrays, dtype, is_direct=True), *arrays)
    return launch.evaluate(recipe, arrays, dtype)[0]
