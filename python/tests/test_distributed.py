"""Two ranks get what one would with all the data."""

import copy
import datetime
import math

import lossfold
import pytest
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


def split_classes(rank):
    x, labels, weight = 3 * torch.randn(6, 11), torch.tensor([0, 3, 4, 10, -100, 7]), torch.rand(11)
    classes = slice(4) if rank == 0 else slice(4, None)
    for reduction, weighted, smoothing, cap in [
        ("mean", False, 0, None),
        ("mean", True, 0.1, None),
        ("none", False, 0.1, 5),
    ]:
        whole, part = x.double().requires_grad_(), x[:, classes].clone().requires_grad_()
        z = whole if cap is None else cap * (whole * 2 / cap).tanh()
        expected = F.cross_entropy(
            z, labels, weight.double() if weighted else None, reduction=reduction, label_smoothing=smoothing
        )
        further = {}
        if cap is not None:
            further = {"soft_cap": cap, "logit_scale": 2, "z_loss": 0.01}
            expected = expected + 0.01 * z.logsumexp(1) ** 2 * (labels >= 0)
        loss = lossfold.cross_entropy(
            part,
            labels,
            weight[classes] if weighted else None,
            reduction=reduction,
            label_smoothing=smoothing,
            class_group=dist.group.WORLD,
            **further,
        )
        assert_close(loss, expected)
        assert_close(
            torch.autograd.grad(loss.sum(), part)[0],
            torch.autograd.grad(expected.sum(), whole)[0][:, classes],
        )
    assert lossfold.cross_entropy(part, labels + 1, ignore_index=-99, class_group=dist.group.WORLD).isnan()
    for keyword in ("group", "class_group"):
        with pytest.raises(NotImplementedError, match="process group does not work under"):
            torch.func.grad(lossfold.cross_entropy)(part, labels, **{keyword: dist.group.WORLD})


def split_classes_keep_their_digits(rank):
    masked = -math.inf
    x = torch.tensor(
        [
            [8388608, 8388609, 8388606],  # A shared offset.
            [21, 0, 1],  # A confident row.
            [1, 0, 21],
            [1000, 1001, -1e9],  # The label is far below the others.
            [2, masked, masked],
            [masked, masked, 2],
            [masked, 1, 2],
            [math.nan] * 3,
        ]
    )
    labels = torch.tensor([0, 0, 2, 2, 0, 2, 1, -100])
    for rows, smoothing in ((slice(None), 0), (slice(4), 0.125)):
        whole = x[rows].double().nan_to_num(0, neginf=masked).requires_grad_()
        expected = F.cross_entropy(whole, labels[rows], reduction="none", label_smoothing=smoothing)
        (slopes,) = torch.autograd.grad(expected.sum(), whole)
        for cut in range(4):  # A rank may have no class.
            classes = slice(cut) if rank == 0 else slice(cut, None)
            part = x[rows, classes].clone().requires_grad_()
            loss = lossfold.cross_entropy(
                part, labels[rows], reduction="none", label_smoothing=smoothing, class_group=dist.group.WORLD
            )
            found = (loss, torch.autograd.grad(loss.sum(), part)[0])
            torch.testing.assert_close(
                found, (expected, slopes[:, classes]), rtol=3e-6, atol=0, check_dtype=False
            )


def split_classes_with_learned_options(rank):
    x, labels = torch.randn(4, 7), torch.tensor([0, 6, -100, 3])
    x[0, 5] = -math.inf
    classes = slice(3) if rank == 0 else slice(3, None)
    shared = (torch.rand(4), torch.tensor(0.1), torch.rand(4) + 1, torch.tensor(3.0), torch.tensor(0.0))

    def theirs(x, weight, sample_weight, smoothing, scale, cap, z_loss):
        z = cap * (x.clamp(-1e3) * scale[:, None] / cap).tanh()
        log_p, of_label = z.log_softmax(1), weight[labels.clamp(0)] * (labels >= 0)
        plain = F.nll_loss(log_p, labels, reduction="none")
        rows = of_label * ((1 - smoothing) * plain + z_loss * z.logsumexp(1) ** 2)
        rows = rows - smoothing * (log_p * weight).mean(1) * (labels >= 0)
        return (rows * sample_weight).sum() / (of_label * sample_weight).sum()

    def ours(x, weight, sample_weight, smoothing, scale, cap, z_loss):
        options = {"label_smoothing": smoothing, "logit_scale": scale, "soft_cap": cap, "z_loss": z_loss}
        return lossfold.cross_entropy(
            x, labels, weight, sample_weight=sample_weight, class_group=dist.group.WORLD, **options
        )

    weight = torch.rand(7)
    whole = [each.double().requires_grad_() for each in (x, weight, *shared)]
    expected = theirs(*whole)
    slopes = torch.autograd.grad(expected, whole)
    for function in (ours, torch.compile(ours, fullgraph=True, backend="aot_eager")):
        own = [each.clone().requires_grad_() for each in (x[:, classes], weight[classes], *shared)]
        loss = function(*own)
        torch.testing.assert_close(
            (loss, *torch.autograd.grad(loss, own)),
            (expected, slopes[0][:, classes], slopes[1][classes], *slopes[2:]),
            check_dtype=False,
            rtol=1e-5,
            atol=1e-6,
        )
    assert ours(*own[:4], -own[4], *own[5:]).isnan()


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


def run_rank(rank, rendezvous):
    dist.init_process_group("gloo", f"file://{rendezvous}", datetime.timedelta(seconds=300), 2, rank)
    for check in (
        data_parallel,
        split_classes,
        split_classes_keep_their_digits,
        split_classes_with_learned_options,
        dtensors,
    ):
        torch.manual_seed(0)
        check(rank)
    dist.barrier()
    dist.destroy_process_group()


def test_two_ranks(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(run_rank, (tmp_path / "rendezvous",), nprocs=2)
