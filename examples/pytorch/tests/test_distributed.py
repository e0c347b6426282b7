"""Under DDP, the mean and its gradient are those of the whole batch."""

import datetime

import lossfold
import torch
import torch.distributed as dist
import torch.nn.functional as F
from reference import assert_close, counts


def run_rank(rank, rendezvous):
    dist.init_process_group("gloo", f"file://{rendezvous}", datetime.timedelta(seconds=60), 2, rank)
    torch.manual_seed(0)
    features, y, model = torch.randn(10, 3), counts(10, 2, device="cpu"), torch.nn.Linear(3, 2)
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    eager = lossfold.PoissonNLLLoss(group=dist.group.WORLD)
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
    dist.barrier()
    dist.destroy_process_group()


def test_ranks_that_keep_different_counts(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(run_rank, (tmp_path / "rendezvous",), nprocs=2)
