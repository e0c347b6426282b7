"""The checks of `class_group` that each of test_distributed.py's two ranks runs, against plain PyTorch."""

import functools
import math
from unittest import mock

import lossfold
import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F


def split(loss, **keywords):
    return functools.partial(loss, class_group=dist.group.WORLD, **keywords)


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def assert_as_if_whole(rank, device, ours, theirs, rows, others=(), *, cuts, axis=-1, rtol=2e-5, atol=2e-6):
    """Both functions take the `rows`, which are cut along `axis`, and then the `others`.

    Every result that has a gradient gets an upstream gradient of its own.
    """

    def leaf(tensor, *to):
        return tensor.detach().to(*to).requires_grad_(tensor.requires_grad)

    def outcome(function, operands):
        results = as_tuple(function(*operands))
        total = sum(
            (each * torch.linspace(1 + i, 2 + i, each.numel()).view(each.shape).to(each)).sum()
            for i, each in enumerate(results)
        )
        slopes = iter(torch.autograd.grad(total, [each for each in operands if each.requires_grad]))
        return results, [next(slopes) if each.requires_grad else None for each in operands]

    whole = [leaf(each, torch.float64) if each.is_floating_point() else each for each in (*rows, *others)]
    expected, slopes = outcome(theirs, whole)
    for cut in cuts:

        def own(tensors, cut=cut):
            shards = [
                None if each is None else each.tensor_split([cut], axis)[rank]
                for each in tensors[: len(rows)]
            ]
            return [*shards, *tensors[len(rows) :]]

        found = outcome(ours, [leaf(each, device) for each in own([*rows, *others])])
        torch.testing.assert_close(
            found,
            (expected, own(slopes)),
            rtol=rtol,
            atol=atol,
            check_dtype=False,
            check_device=False,
            equal_nan=True,
        )


def cross_entropy_keeps_its_digits(rank, device):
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
        ],
        requires_grad=True,
    )
    labels = torch.tensor([0, 0, 2, 2, 0, 2, 1, -100])
    check = functools.partial(assert_as_if_whole, rank, device, cuts=range(4), rtol=3e-6, atol=0)
    for reduction in ("none", "mean"):
        check(
            split(lossfold.cross_entropy, reduction=reduction),
            lambda x, y, how=reduction: F.cross_entropy(x.nan_to_num(0, neginf=masked), y, reduction=how),
            [x],
            [labels],
        )

    own, labels = x[:3, rank:].to(device), torch.tensor([5, -1, 4], device=device)
    assert split(lossfold.cross_entropy, reduction="none")(own, labels).isnan().tolist() == [
        True,
        True,
        False,
    ]
    nothing = split(lossfold.cross_entropy)(own, labels * 0 - 100)
    assert nothing.isnan() and not torch.autograd.grad(nothing, own)[0].any()


def long_and_strided_rows(rank, device):
    x, labels = torch.randn(3, 70001, requires_grad=True), torch.tensor([70000, 1499, 1500])
    ours = split(lossfold.cross_entropy)
    assert_as_if_whole(rank, device, ours, F.cross_entropy, [x], [labels], cuts=(1500, 69900), atol=1e-9)
    x, labels = torch.randn(2, 90, 40, requires_grad=True), torch.randint(90, (2, 40))
    assert_as_if_whole(rank, device, ours, F.cross_entropy, [x], [labels], cuts=(37,), axis=1)


def cross_entropy_with_learned_options(rank, device):
    x, labels = torch.randn(4, 7), torch.tensor([0, 6, -100, 3])
    x[0, 5] = -math.inf
    shared = (torch.rand(4), torch.tensor(0.1), torch.rand(4) + 1, torch.tensor(3.0), torch.tensor(0.01))

    def theirs(x, weight, labels, sample_weight, smoothing, scale, cap, z_loss):
        z = cap * (x.clamp(-1e3) * scale[:, None] / cap).tanh()
        log_p, of_label = z.log_softmax(1), weight[labels.clamp(0)] * (labels >= 0)
        plain = F.nll_loss(log_p, labels, reduction="none")
        rows = of_label * ((1 - smoothing) * plain + z_loss * z.logsumexp(1) ** 2)
        rows = rows - smoothing * (log_p * weight).mean(1) * (labels >= 0)
        return (rows * sample_weight).sum() / (of_label * sample_weight).sum()

    def ours(x, weight, labels, sample_weight, smoothing, scale, cap, z_loss):
        options = {"label_smoothing": smoothing, "logit_scale": scale, "soft_cap": cap, "z_loss": z_loss}
        return lossfold.cross_entropy(
            x, labels, weight, sample_weight=sample_weight, class_group=dist.group.WORLD, **options
        )

    rows = [each.requires_grad_() for each in (x, torch.rand(7))]
    others = [labels, *(each.requires_grad_() for each in shared)]
    assert_as_if_whole(rank, device, ours, theirs, rows, others, cuts=(0, 1, 3))
    if device == "cpu":  # PyTorch compiles an all-gather to a call that crashes gloo on a GPU's tensors.
        compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
        assert_as_if_whole(rank, device, compiled, theirs, rows, others, cuts=(3, 4))


@lossfold.row_loss(per_row=("label", "advantage"))
def policy(z, label, advantage, *, temperature):
    log_p = (z / temperature).log_softmax(-1)
    picked = log_p.gather(-1, label[..., None])[..., 0]
    entropy = -(log_p.exp() * log_p).sum(-1)
    return -advantage * picked, entropy, z.max(-1).values + z[..., -1], z.argmax(-1)


def a_traced_function_with_several_results(rank, device):
    z, keep = torch.randn(2, 3, 9), torch.tensor([True, False, True])
    z[0, 0, 2] = z[0, 0, 7] = 5  # The first of two ranks' equal maxima gets the gradient.
    others = [
        torch.randint(9, (2, 3)),
        torch.randn(2, 3).requires_grad_(),
        torch.tensor(0.7).requires_grad_(),
    ]

    def ours(z, label, advantage, temperature):
        call = split(policy, reduction=("mean", "none", "sum", "sum"), dim=-1, mask=keep.to(device))
        with mock.patch.object(dist, "all_gather_into_tensor", wraps=dist.all_gather_into_tensor) as gather:
            found = call(z, label, advantage, temperature=temperature)
        assert gather.call_count == 2  # The shards' sizes, and one sweep.
        assert found[3].dtype == torch.int64
        return found

    def theirs(z, label, advantage, temperature):
        loss, entropy, top, count = (
            keep * each for each in policy.function(z, label, advantage, temperature=temperature)
        )
        return loss.sum(-1) / 2, entropy, top.sum(-1), count.sum(-1)

    assert_as_if_whole(rank, device, ours, theirs, [z.requires_grad_()], others, cuts=(0, 4, 8))


def two_sweeps(rank, device):
    student, teacher = torch.randn(2, 4, 11)
    teacher[1, 9] = math.nan

    def theirs(student, teacher, temperature):
        p, q = ((each[[0, 2, 3]] / temperature).softmax(-1) for each in (student, teacher.nan_to_num()))
        return sum(each * (2 * each / (p + q)).log() for each in (p, q)).sum(-1).mean() / 2

    def ours(student, teacher, temperature):
        return split(lossfold.jensen_shannon)(student, teacher, temperature=temperature, ignore_nan=True)

    rows, temperature = [student.requires_grad_(), teacher], torch.tensor(2.0, requires_grad=True)
    assert_as_if_whole(rank, device, ours, theirs, rows, [temperature], cuts=(3, 11))


def elements_that_earlier_reductions_choose(rank, device):
    def formula(z):
        after = z.argmax(-1, keepdim=True) + 2  # For a shard's own maximum, this may be out of range.
        return (z - z.gather(-1, after)).square().sum(-1) + z[..., 1] * z.amax(-1)

    z = torch.tensor([[5.0, 1, 2, 3, 4], [1, 5, 5, -2, 0]], requires_grad=True)
    ours = split(lossfold.row_loss(formula), reduction="none")
    assert_as_if_whole(rank, device, ours, formula, [z], cuts=(2, 4))


def a_sweep_that_only_the_whole_row_needs(rank, device):
    """In the first row, the squared norm overflows on neither rank alone."""
    x, y = (
        torch.tensor([[1.5e19, 1, 1.4e19], [1, 2, 3]], device=device),
        torch.tensor([1.0, 2, -3], device=device),
    )
    own = [each.tensor_split([1], -1)[rank] for each in (x.requires_grad_(), y)]
    with torch.no_grad():
        found = split(lossfold.cosine_distance, reduction="none")(*own)
    torch.testing.assert_close(found, 1 - F.cosine_similarity(x.double(), y.double(), -1).float())


def refusals(rank, device):
    x, labels = torch.ones(2, 3, device=device, requires_grad=True), torch.tensor([0, 4], device=device)
    for keyword in ("group", "class_group"):
        with pytest.raises(NotImplementedError, match="process group does not work under"):
            torch.func.grad(lossfold.cross_entropy)(x, labels, **{keyword: dist.group.WORLD})
    with pytest.raises(NotImplementedError, match="no second derivatives"):
        torch.autograd.grad(split(lossfold.cross_entropy)(x, labels), x, create_graph=True)
    with pytest.raises(ValueError, match="no row loss"):
        split(lossfold.mse_loss)(x, x)
    with pytest.raises(ValueError, match="must have all of this rank's 3 classes"):
        split(lossfold.forward_kl)(x, x[:, :1])
    with pytest.raises(ValueError, match="may be a number or a row"):
        split(policy)(x[:, :1], labels, x[:, 0], temperature=x[0, :1])


CHECKS = (
    cross_entropy_keeps_its_digits,
    long_and_strided_rows,
    cross_entropy_with_learned_options,
    a_traced_function_with_several_results,
    two_sweeps,
    elements_that_earlier_reductions_choose,
    a_sweep_that_only_the_whole_row_needs,
    refusals,
)
