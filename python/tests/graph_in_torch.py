"""Computes a traced function's graph with PyTorch, so that many programs need no compiler."""

import json
import operator

import torch
import torch.nn.functional as F
from lossfold._compile import graph
from lossfold._compile.graph import Op


def _at(row, index):
    index = index.expand(row.shape[0], 1)
    exists = (index >= 0) & (index < row.shape[-1])
    return row.gather(-1, index.where(exists, 0)).where(exists, torch.nan)


def _with_value(a, b):
    return b.detach() + (a - a.detach()).nan_to_num(0)


def _softmax_sum(factor=1, weight=None, plus=None, minus=None):
    term = factor if weight is None else factor * weight.softmax(-1)
    if plus is not None:
        term = term * (plus.log_softmax(-1) - (0 if minus is None else minus.log_softmax(-1)))
    return term.sum(-1, keepdim=True)


_OPERATIONS = {
    Op.DETACH: torch.detach,
    Op.WITH_VALUE: _with_value,
    Op.SELECT: torch.where,
    Op.IS_NAN: torch.isnan,
    Op.ADD: operator.add,
    Op.SUBTRACT: operator.sub,
    Op.OFFSET: operator.sub,
    Op.MULTIPLY: operator.mul,
    Op.DIVIDE: operator.truediv,
    Op.FLOOR_DIVIDE: lambda a, b: a.div(b, rounding_mode="floor"),
    Op.REMAINDER: torch.remainder,
    Op.FMOD: torch.fmod,
    Op.NEGATE: operator.neg,
    Op.POWER: operator.pow,
    Op.ABS: abs,
    Op.MAXIMUM: torch.maximum,
    Op.MINIMUM: torch.minimum,
    Op.SNAP: lambda a: _with_value(a, a.round().where((a - a.round()).abs() < 3e-7 * a.abs(), a)),
    Op.AND: operator.and_,
    Op.OR: operator.or_,
    Op.XOR: operator.xor,
    Op.INVERT: operator.invert,
    Op.SHIFT_LEFT: operator.lshift,
    Op.SHIFT_RIGHT: operator.rshift,
    Op.SIZE: lambda row: torch.tensor(row.shape[-1]),
    Op.BROADCAST: lambda a, like: a.expand(torch.broadcast_shapes(a.shape, like.shape)),
    Op.SUM: lambda row: row.sum(-1, keepdim=True),
    Op.LOGSUMEXP: lambda row: row.logsumexp(-1, keepdim=True),
    Op.LOG_SOFTMAX: lambda row: row.log_softmax(-1),
    Op.LOG_P_AT: lambda row, label: _at(row.log_softmax(-1), label),
    Op.AT: _at,
    Op.INDEX: lambda row: torch.arange(row.shape[-1]).expand(row.shape),
}
_LOSSES = {"bce_loss": F.binary_cross_entropy, "soft_margin_loss": F.soft_margin_loss}


def _compute(node, arguments):
    match node.op:
        case Op.CONVERT:
            return arguments[0]
        case Op.ROUND:
            return _with_value(arguments[0], arguments[0].to(getattr(torch, node.detail)))
        case Op.COMPARE:
            return node.detail(*arguments)
        case Op.FUNCTION if node.detail == "rint":
            return arguments[0].round()
        case Op.FUNCTION:
            library = next(each for each in (torch, torch.special, F) if hasattr(each, node.detail))
            return getattr(library, node.detail)(*arguments)
        case Op.FIRST_EXTREME:
            return getattr(arguments[0], node.detail)(-1, keepdim=True).values
        case Op.SHARED_EXTREME:
            return getattr(arguments[0], f"a{node.detail}")(-1, keepdim=True)
        case Op.ARG_EXTREME:
            return getattr(arguments[0], f"arg{node.detail}")(-1, keepdim=True)
        case Op.GATHER:
            row, indices = arguments
            return row.gather(-1, indices % row.shape[-1] if node.detail else indices)
        case Op.LOSS:
            name = (
                json.loads(node.detail)["library"] if isinstance(node.detail, str) else node.detail["library"]
            )
            return _LOSSES[name](*torch.broadcast_tensors(*arguments), reduction="none")
        case Op.SOFTMAX_SUM:
            return _softmax_sum(**dict(zip(node.detail, arguments, strict=True)))
    return _OPERATIONS[node.op](*arguments)


def evaluate(result, inputs):
    found = {}
    for node in graph.in_order(result, enters=lambda each: not each.on_host):
        dtype = getattr(torch, node.element)
        if node.on_host:
            found[node] = torch.tensor(graph.evaluator(node)(inputs), dtype=dtype)
        elif node.op in (Op.ARRAY, Op.INDICES):
            found[node] = torch.as_tensor(inputs[node.detail]).to(dtype)
        else:
            found[node] = _compute(node, [found[argument] for argument in node.arguments]).to(dtype)
    return found[result]
