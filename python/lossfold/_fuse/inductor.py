"""Compiles the code between fused calls with Inductor.

The calls themselves stay outside its graphs. There a loss can compute its gradients in the forward pass and
hand them to autograd, while a compiled graph would have to read the operands a second time.
"""

import itertools
from typing import Any

import torch
from torch import fx

from .calls import FusedCall
from .capture import AUTOCAST_DEPTHS, SET_GRAD_MODE
from .frames import with_own_code
from .operators import VIEWS

# Entering a compiled graph takes about as long as launching this many of PyTorch's kernels.
_FEWEST_KERNELS = 8
_VIEWS = VIEWS | {"getitem", "getattr", "reshape", "flatten", "size"}


class _Part:
    __name__ = "inductor_part"

    def __init__(self, module: fx.GraphModule, options: dict[str, Any]) -> None:
        self._run = torch.compile(
            with_own_code(lambda *inputs: module(*inputs)), backend="inductor", **options
        )

    def __call__(self, *inputs: Any) -> Any:
        return self._run(*inputs)


def _name_of(node: fx.Node) -> str:
    return str(getattr(node.target, "__name__", node.target)).partition(".")[0]


def _cuts(nodes: list[fx.Node]) -> set[fx.Node]:
    """The nodes that no part may hold: inputs, fused calls, and the ends of an autocast around one."""
    found: set[fx.Node] = set()
    entered: list[fx.Node] = []
    for node in nodes:
        depth = AUTOCAST_DEPTHS.get(node.target)
        if depth == 1:
            entered.append(node)
        elif depth == -1 and (not entered or entered.pop() in found):
            found.add(node)
        elif (
            isinstance(node.target, FusedCall)
            or node.op in ("placeholder", "output")
            or node.target == "item"
        ):
            found.update([node, *entered])
    return found


def _last_views(part: list[fx.Node]) -> list[fx.Node]:
    """The views that only later code uses. Out of a compiled graph, their gradients would be copied."""
    kept, found = set(part), []
    for node in reversed(part):
        if node.target is SET_GRAD_MODE or _name_of(node).endswith(("_", "setitem")):
            break
        if _name_of(node) in _VIEWS and kept.isdisjoint(node.users):
            kept.remove(node)
            found.append(node)
    return found[::-1]


def _is_worth_compiling(part: list[fx.Node], threshold: float) -> bool:
    counts = [node.meta["count"] for node in part if "count" in node.meta and _name_of(node) not in _VIEWS]
    return len(counts) >= _FEWEST_KERNELS or sum(count > threshold for count in counts) > 1


def _call_compiled(
    module: fx.GraphModule,
    part: list[fx.Node],
    graph: fx.Graph,
    copies: dict[fx.Node, fx.Node],
    options: dict[str, Any],
) -> None:
    inside, own = set(part), fx.Graph()
    inputs = list({each: None for node in part for each in node.all_input_nodes if each not in inside})
    outputs = [node for node in part if not inside.issuperset(node.users)]
    inner = {node: own.placeholder(node.name) for node in inputs}
    for node in part:
        inner[node] = own.node_copy(node, inner.__getitem__)
    own.output(tuple(inner[node] for node in outputs))
    run = _Part(fx.GraphModule(module, own), options)
    found: Any = fx.Proxy(graph.call_function(run, tuple(copies[node] for node in inputs)))
    copies.update({node: found[position].node for position, node in enumerate(outputs)})


def compiled(module: fx.GraphModule, threshold: float, options: dict[str, Any]) -> fx.GraphModule:
    """The module with each long part compiled. A tensor with more elements than `threshold` is large."""
    nodes = list(module.graph.nodes)
    cuts, graph = _cuts(nodes), fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}
    for is_cut, group in itertools.groupby(nodes, key=cuts.__contains__):
        part = eager = list(group)
        if not is_cut and _is_worth_compiling(part, threshold):
            eager = _last_views(part)
            _call_compiled(module, [node for node in part if node not in eager], graph, copies, options)
        for node in eager:
            copies[node] = graph.node_copy(node, copies.__getitem__)
    return fx.GraphModule(module, graph)
