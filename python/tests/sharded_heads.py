"""Heads on two ranks give what one process gives. test_distributed.py runs these checks on each rank."""

import copy

import lossfold
import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from reference import assert_close
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor, init_device_mesh
from torch.nn.parallel import DistributedDataParallel


class Model(torch.nn.Module):
    """Its head is tied to its embeddings, and is never called."""

    def __init__(self):
        super().__init__()
        self.embedding, self.body = torch.nn.Embedding(11, 6), torch.nn.Linear(6, 6)
        self.bias = torch.nn.Parameter(torch.randn(11))

    def forward(self, tokens, then=lambda hidden: hidden):
        return then(self.body(self.embedding(tokens)).tanh())

    def logits(self, hidden):
        return lossfold.linear(hidden, self.embedding.weight, self.bias, chunk_size=2)


def whole(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def data_parallel(rank):
    tokens, labels, model = torch.randint(11, (9,)), torch.randint(11, (9,)), Model()
    labels[1], rows = -100, slice(3) if rank == 0 else slice(3, None)
    exact = copy.deepcopy(model).double()
    expected = F.cross_entropy(F.linear(exact(tokens), exact.embedding.weight, exact.bias), labels)
    expected.backward()

    def sharded(**options):
        return fully_shard(copy.deepcopy(model), mesh=init_device_mesh("cpu", (2,)), **options)

    def loss_of(logits):
        return lossfold.cross_entropy(logits, labels[rows], group=dist.group.WORLD)

    def inside(parallel):
        return parallel(
            tokens[rows], lambda hidden: loss_of(getattr(parallel, "module", parallel).logits(hidden))
        )

    def returned(parallel):
        return loss_of(parallel(tokens[rows], getattr(parallel, "module", parallel).logits))

    def outside(parallel):
        assert isinstance(parallel.bias, DTensor)
        return loss_of(parallel.logits(parallel(tokens[rows])))

    with pytest.raises(RuntimeError, match="inside the model's forward"):
        returned(sharded(reshard_after_forward=True))
    for parallel, step in [
        (DistributedDataParallel(copy.deepcopy(model)), inside),
        (DistributedDataParallel(copy.deepcopy(model), find_unused_parameters=True), returned),
        (sharded(), inside),
        (sharded(), returned),
        (sharded(), outside),
        (sharded(reshard_after_forward=True), inside),
        (sharded(reshard_after_forward=True), outside),
    ]:
        loss = step(parallel)
        loss.backward()
        assert_close(loss, expected)
        for ours, theirs in zip(parallel.parameters(), exact.parameters(), strict=True):
            assert_close(whole(ours.grad), theirs.grad)

    mixed = sharded(reshard_after_forward=True, mp_policy=MixedPrecisionPolicy(torch.bfloat16))
    outside(mixed).backward()
    torch.testing.assert_close(whole(mixed.bias.grad).double(), exact.bias.grad, rtol=0, atol=0.01)


def layer():
    return [torch.randn(shape) for shape in [(2, 4, 6), (11, 6), (11,)]]


def class_group(rank):
    labels, own = torch.tensor([[0, 3, -100, 10], [4, 4, 7, -100]]), slice(4) if rank == 0 else slice(4, None)
    tensors = [*layer(), torch.rand(11), torch.rand(2, 4)]
    exact = [each.double().requires_grad_() for each in tensors]
    parts = [tensors[0], *(each[own] for each in tensors[1:4]), tensors[4]]
    parts = [each.clone().requires_grad_() for each in parts]

    def ours(hidden, weight, bias, classes, samples, reduction):
        logits = lossfold.linear(hidden, weight, bias, chunk_size=4)
        options = {"sample_weight": samples, "reduction": reduction, "class_group": dist.group.WORLD}
        return lossfold.cross_entropy(logits, labels, classes, **options)

    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    for loss, reduction in [(ours, "mean"), (ours, "none"), (compiled, "mean")]:
        label_weights = exact[3][labels.clamp(min=0)] * exact[4] * (labels >= 0)
        expected = F.cross_entropy(F.linear(*exact[:3]).mT, labels, reduction="none") * label_weights
        expected = expected.sum() / label_weights.sum() if reduction == "mean" else expected
        actual, upstream = loss(*parts, reduction), torch.rand(expected.shape)
        assert_close(actual, expected)
        found = torch.autograd.grad(actual, parts, upstream)
        for i, gradient in enumerate(torch.autograd.grad(expected, exact, upstream.double())):
            assert_close(found[i], gradient[own] if 1 <= i <= 3 else gradient)


def dtensors(rank):
    """The teacher's head is plain, and so is split as the student's is."""
    mesh, tensors, teacher = init_device_mesh("cpu", (2,)), layer(), layer()
    exact = [each.double().requires_grad_() for each in tensors]
    log_q, log_p = F.linear(*exact).log_softmax(-1), F.linear(*teacher).double().log_softmax(-1)
    expected = (log_p.exp() * (log_p - log_q)).sum(-1).mean()
    gradients = torch.autograd.grad(expected, exact)
    for placements in [(Replicate(), Shard(0)), (Shard(1), Shard(0)), (None, Shard(0)), (Shard(0), Shard(1))]:
        spread = [
            each.clone() if placement is None else distribute_tensor(each, mesh, [placement])
            for each, placement in zip(tensors, (*placements, Shard(0)), strict=True)
        ]
        loss = lossfold.forward_kl(
            lossfold.linear(*(each.requires_grad_() for each in spread)), lossfold.linear(*teacher)
        )
        assert_close(whole(loss), expected)
        loss.backward()
        for ours, theirs in zip(spread, gradients, strict=True):
            assert_close(whole(ours.grad), theirs)
        assert spread[1].grad.placements == spread[1].placements


CHECKS = [data_parallel, class_group, dtensors]
