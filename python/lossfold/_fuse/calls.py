"""What a rewritten graph calls for a region: its kernel, and PyTorch's operations for second derivatives."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._arrays.linear import linear
from .._compile.describe import describe
from .._torch import fold, fused
from .region import Region


def _check_range(labels: Tensor, length: int) -> None:
    """By PyTorch's own `gather`, of bytes that take no memory. So a GPU asserts, and the host never waits."""
    labels.new_empty((), dtype=torch.uint8).expand(*labels.shape[:-1], length).gather(-1, labels)


def _finish_division(total: Tensor, divisor: Tensor) -> None:
    """Gives the total PyTorch's value if a divisor is zero. Its gradient stays the kernel's."""
    value = total.detach()
    if divisor.dim() == 0:
        value.div_(divisor != 0)  # The kernel has then added up the numerator alone.
    else:
        value.masked_fill_(~(divisor.all() | value.isinf()), math.nan)  # Some rows have 0 / 0.


class FusedCall:
    """Runs a region's kernel."""

    __name__ = "lossfold_fused"

    def __init__(self, region: Region) -> None:
        self._program, self._dims, self._checks = region.program, region.dims, region.checks_probabilities
        self._reduction = region.reductions if region.program.functor.results else region.reductions[0]

    def __call__(
        self,
        inputs: Sequence[Any],
        mask: Tensor | None,
        labels: Sequence[tuple[Tensor, int]],
        divisors: Sequence[tuple[int, Tensor]],
    ) -> tuple[Tensor, ...]:
        """Returns the results.

        Args:
            inputs: As the region's, with a list of tensors for each operand.
            mask: The rows to keep.
            labels: The indices of each gather, with the length of its rows.
            divisors: What each of `Result.factors` divides by, after its result's position.
        """
        for indices, length in labels:
            _check_range(indices, length)
        functor, positions, readers, _ = self._program
        parts = [inputs[position] for position in positions]
        arrays = tuple([each[0] if len(each) == 1 else linear(*each) for each in parts])
        numbers = tuple([float(read(inputs)) for read in readers])
        found = fold.fold(describe(functor, arrays, numbers, self._reduction, mask=mask, dim=self._dims))
        results: tuple[Tensor, ...] = found if functor.results else (found,)
        if self._checks:
            torch._assert_async(
                ~results[-1].any(), "binary_cross_entropy needs inputs and targets between 0 and 1"
            )
        for position, divisor in divisors:
            _finish_division(results[position], divisor)
        return results


class _EitherWay(torch.autograd.Function):
    """Passes gradients to the fused results, or past them to the tensors that they were computed from."""

    @staticmethod
    def forward(ctx: Any, unfused: Callable[..., Any], numbers: Any, count: int, *tensors: Tensor) -> Any:
        ctx.unfused, ctx.numbers = unfused, numbers
        ctx.save_for_backward(*tensors[count:])
        ctx.set_materialize_grads(False)
        ctx.nothing = (None,) * (len(tensors) - count)
        return tuple([each.detach() for each in tensors[:count]])

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        upstreams = {i: each for i, each in enumerate(given) if each is not None}
        if all(map(fused.is_plain_backward, upstreams.values())):
            return None, None, None, *given, *ctx.nothing
        create_graph = torch.is_grad_enabled()
        with torch.enable_grad(), torch._C._DisableAutocast():
            # Views, so that a tensor which depends on another is not counted twice.
            tensors = [each.view_as(each) for each in ctx.saved_tensors]
            results = ctx.unfused(*ctx.numbers, *tensors)
        gradients = iter(
            torch.autograd.grad(
                [results[i] for i in upstreams],
                [each for each in tensors if each.requires_grad],
                list(upstreams.values()),
                create_graph=create_graph,
                allow_unused=True,
            )
        )
        found = [next(gradients) if each.requires_grad else None for each in tensors]
        return None, None, None, *[None] * len(given), *found


class WithSecondDerivatives:
    """Returns a region's results. A backward pass that is itself differentiated goes through `unfused`."""

    __name__ = "with_second_derivatives"

    def __init__(self, unfused: Callable[..., Any]) -> None:
        self._unfused = unfused

    def __call__(self, results: Sequence[Tensor], numbers: Sequence[Any], tensors: Sequence[Tensor]) -> Any:
        return _EitherWay.apply(self._unfused, numbers, len(results), *results, *tensors)
