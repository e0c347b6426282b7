"""Runs a described call with PyTorch's operators, so that many fused losses need no compiler."""

import types

import graph_in_torch
import torch
import torch.nn.functional as F
from lossfold._arrays.head import Head
from lossfold._compile import emitter, graph
from lossfold._compile.definitions import definition_of
from lossfold._compile.graph import Op
from lossfold._fuse import calls as fused_calls


def record(monkeypatch, in_kernels=False):
    """The list of the calls that `fuse` makes from now on. Unless `in_kernels`, `run` computes them."""
    calls, compute = [], fused_calls.fold.fold if in_kernels else run
    monkeypatch.setattr(
        fused_calls, "fold", types.SimpleNamespace(fold=lambda call: (calls.append(call), compute(call))[1])
    )
    return calls


def run(call):
    """As `fold.fold`, for a traced function with sums, a mask and `dim`."""
    recipe, functor = call.recipe, call.recipe.functor
    arrays = [
        F.linear(
            each.hidden.to(each.dtype),
            each.weight.to(each.dtype),
            None if each.bias is None else each.bias.to(each.dtype),
        )
        if isinstance(each, Head)
        else each
        for each in call.arrays
    ]
    shape = torch.broadcast_shapes(
        *[each.shape[:-1] if functor.is_row(i) else each.shape for i, each in enumerate(arrays)]
    )
    flat = [
        each.expand(*shape, -1).reshape(-1, each.shape[-1])
        if functor.is_row(i)
        else each.expand(shape).reshape(-1, 1)
        for i, each in enumerate(arrays)
    ]
    kept = (flat.pop()[:, 0] != 0).nonzero()[:, 0] if recipe.masked else torch.arange(shape.numel())
    root = graph.rewritten(
        emitter.graph_of(definition_of(functor.description).steps, functor.kinds),
        lambda each: _number(each, recipe.options) if each.op == Op.NUMBER else each,
    )
    found = []
    for position, result in enumerate(root.arguments if functor.results else [root]):
        with torch.autocast("cpu", enabled=False):
            each = graph_in_torch.evaluate(result, [array[kept] for array in flat]).expand(len(kept), 1)[:, 0]
        each = each.new_zeros(shape.numel()).index_put((kept,), each).view(shape)
        dtype = getattr(torch, functor.results[position] if functor.results else functor.result)
        if (recipe.reductions or [recipe.reduction])[position] == "sum":
            each, dtype = each.sum(recipe.dims), dtype if dtype.is_floating_point else torch.int64
        found.append(each.to(dtype))
    return tuple(found) if functor.results else found[0]


def _number(number, options):
    if number.element.startswith("float") or number.element == "bool":
        return graph.constant(options[number.detail], number.element)
    return graph.constant(
        (int(options[number.detail]) << 32) + int(options[number.detail + 1]), number.element
    )
