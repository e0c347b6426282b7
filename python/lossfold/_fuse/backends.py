"""The functions that Dynamo hands its graphs to."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch._inductor
from torch import fx

from . import inductor
from .capture import NotCaptured, capture
from .report import Explanation, Left
from .rewrite import rewritten
from .search import plan_for

_MOST_GRAPHS = 64


def _fused(
    module: fx.GraphModule, inputs: Sequence[Any], has_inductor: bool
) -> tuple[fx.GraphModule, float] | None:
    """The graph with its regions fused, and `Plan.threshold`. None if it all stays PyTorch's."""
    try:
        code = capture(module, inputs)
        plan = plan_for(code, has_inductor)
        if not plan.regions:
            return None
        # Inductor's graphs have no second derivatives.
        return rewritten(module, code, plan.regions, has_second_derivatives=not has_inductor), plan.threshold
    except NotCaptured:
        return None
    except Exception as error:  # The user's code is valid, so a fault of the analysis must not stop it.
        warnings.warn(
            f"lossfold left a graph to PyTorch, as it failed to analyse it: {error!r}", stacklevel=1
        )
        return None


def with_eager(module: fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
    found = _fused(module, inputs, has_inductor=False)
    return module.forward if found is None else found[0].forward


def _dynamo_settings() -> Any:
    """Dynamo raises for some code that PyTorch runs, such as a cross-entropy with labels of one byte.

    And by default it gives up after eight graphs, which all of `torch.nn`'s modules share.
    """
    most_graphs = max(torch._dynamo.config.recompile_limit, _MOST_GRAPHS)
    return torch._dynamo.config.patch(suppress_errors=True, recompile_limit=most_graphs)


with_eager.backend_ctx_ctor = _dynamo_settings  # type: ignore[attr-defined]


def with_inductor(module: fx.GraphModule, inputs: Sequence[Any], **options: Any) -> Callable[..., Any]:
    """The backend "lossfold". `options` are torch.compile's `mode` or `options`, which go to Inductor."""
    if (found := _fused(module, inputs, has_inductor=True)) is not None:
        return inductor.compiled(*found, options).forward
    settings = torch._inductor.list_mode_options(options.get("mode") or "default") | options.get(
        "options", {}
    )
    return torch._inductor.compile(module, list(inputs), settings)  # type: ignore[no-any-return]


def explaining(explanation: Explanation, has_inductor: bool) -> Callable[..., Any]:
    """A backend that adds each graph to the explanation, and runs it unchanged."""

    def backend(module: fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        explanation.graphs += 1
        try:
            code = capture(module, inputs)
            explanation.add(code, plan_for(code, has_inductor))
        except NotCaptured as error:
            explanation.left.append(Left("a whole graph", str(error), None))
        return module.forward

    return backend
