"""Two ranks get what one would with all the data."""

import copy
import datetime
import functools

import lossfold
import sharded_heads
import split_classes
import torch
import torch.distributed as dist
import torch.nn.functional as F
from reference import assert_close, counts
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh


def data_parallel(rank):
    features, y, model = torch.randn(10, 3), counts(10, 2, device="cpu"), torch.nn.Linear(3, 2)
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    eager = copy.deepcopy(lossfold.PoissonNLLLoss(group=dist.group.WORLD))
    compiled = torch.compile(eager, fullgraph=True, backend="aot_eager")

    for criterion, split, share in [(eager, 3, None), (eager, 0, None), (eager, 7, 0.6), (compiled, 7, 0.6)]:
        mask = torch.rand(y.shape) < (share or 1)
        weight = model.weight.detach().double().requires_grad_()
        expected = F.poisson_nll_loss(
            F.linear(features.double(), weight, model.bias.detach().double())[mask], y[mask]
        )

        rows = slice(split) if rank == 0 else slice(split, None)
        model.zero_grad()
        loss = criterion(parallel(features[rows]), y[rows], mask=mask[rows] if share else None)
        loss.backward()
        assert_close(loss, expected)
        assert_close(model.weight.grad, torch.autograd.grad(expected, weight)[0])


def dtensors(rank):
    mesh = init_device_mesh("cpu", (2,))
    x, y, labels = torch.randn(5, 6), counts(5, 6, device="cpu"), torch.tensor([0, 5, -100, 2, 2])
    cases = [
        (lossfold.poisson_nll_loss, F.poisson_nll_loss, Shard(0), y, Shard(0)),
        (lossfold.poisson_nll_loss, F.poisson_nll_loss, Shard(1), y[0], Replicate()),
        (lossfold.cross_entropy, F.cross_entropy, Shard(0), labels, Shard(0)),
        (lossfold.cross_entropy, F.cross_entropy, Shard(1), labels, Replicate()),
    ]
    for ours, theirs, placement, target, target_placement in cases:
        whole, spread = x.double().requires_grad_(), distribute_tensor(x, mesh, [placement]).requires_grad_()
        loss, expected = (
            ours(spread, distribute_tensor(target, mesh, [target_placement])).full_tensor(),
            theirs(whole, target),
        )
        assert_close(loss, expected)
        assert_close(
            torch.autograd.grad(loss, spread)[0].full_tensor(), torch.autograd.grad(expected, whole)[0]
        )


def run_rank(rank, rendezvous, device):
    dist.init_process_group("gloo", f"file://{rendezvous}", datetime.timedelta(seconds=300), 2, rank)
    checks = [functools.partial(check, device=device) for check in split_classes.CHECKS]
    for check in [data_parallel, *checks, dtensors, *sharded_heads.CHECKS] if device == "cpu" else checks:
        torch.manual_seed(0)
        check(rank)
    dist.barrier()
    dist.destroy_process_group()


def test_two_ranks(tmp_path, monkeypatch, device):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(run_rank, (tmp_path / "rendezvous", device), nprocs=2)
