"""Gathering by a row of indices: the library's top-k KL, and traced functions, against PyTorch in float64."""

import math

import lossfold
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from lossfold._compile import emitter, exchanges, scheduler
from lossfold._compile.definitions import definition_of
from torch.testing import assert_close


def top_k(device="cpu", rows=(2, 3), classes=50, k=6):
    """Student logits, and a teacher's values and indices. One row repeats an index."""
    student = torch.randn(*rows, classes, device=device, requires_grad=True)
    values, indices = torch.randn(*rows, classes, device=device).topk(k)
    indices.view(-1, k)[1, 2] = indices.view(-1, k)[1, 0]
    return student, values.requires_grad_(), indices


def kl(student, values, indices, temperature=1.0):
    log_q = (values / temperature).log_softmax(-1)
    return (log_q.exp() * (log_q - (student / temperature).log_softmax(-1).gather(-1, indices))).sum(-1)


def assert_agrees(loss, reference, tensors):
    """Compares the results, and the gradients of their sum under random weights."""
    exact = [each.detach().double().requires_grad_() if each.requires_grad else each for each in tensors]
    got, want = loss(*tensors), reference(*exact)
    assert_close(got, want.float(), rtol=1e-5, atol=1e-5)
    upstream = torch.rand_like(got)
    slopes = [
        torch.autograd.grad(value, [each for each in given if each.requires_grad], upstream.to(value))
        for value, given in ((got, tensors), (want, exact))
    ]
    assert_close(slopes[0], [each.float() for each in slopes[1]], rtol=1e-5, atol=1e-5)


def test_top_k_kl_agrees_with_pytorch_along_any_axis(device):
    tensors = top_k(device)
    assert_agrees(
        lambda *given: lossfold.top_k_kl(*given, temperature=2.0, reduction="none"),
        lambda *given: kl(*given, 2.0),
        tensors,
    )
    assert_agrees(
        lambda *given: lossfold.top_k_kl(*[each.transpose(1, 2) for each in given], axis=1, dim=0),
        lambda *given: kl(*given).mean(0),
        tensors,
    )
    assert_agrees(  # One teacher for all rows.
        lambda z, t, i: lossfold.top_k_kl(z, t[0, 0], i[:1, :1], reduction="none"),
        lambda z, t, i: kl(z, t[0, 0], i[0, 0].expand_as(i)),
        tensors,
    )


def test_padding_changes_nothing_and_a_bad_index_spoils_only_its_row(device):
    student, values, indices = top_k(device)
    padding = values.new_full((2, 3, 2), -math.inf)
    assert_agrees(
        lambda z, t, i: lossfold.top_k_kl(
            z, torch.cat([t.log_softmax(-1), padding], -1), F.pad(i, (0, 2)), reduction="none"
        ),
        kl,
        (student, values, indices),
    )
    indices[0, 0, 1], indices[1, 1, 5] = -1, 50
    losses = lossfold.top_k_kl(student, values, indices, reduction="none")
    is_bad = [[True, False, False], [False, True, False]]
    assert losses.isnan().tolist() == is_bad
    (gradient,) = torch.autograd.grad(losses.sum(), student)
    assert gradient.isnan().all(-1).tolist() == gradient.isnan().any(-1).tolist() == is_bad


def test_top_k_kl_under_transforms_and_the_compiler():
    student, values, indices = top_k()
    tensors = student, values.detach(), indices
    batched = torch.vmap(lossfold.top_k_kl)
    assert_agrees(batched, lambda *given: kl(*given).mean(-1), tensors)
    compiled = torch.compile(lossfold.top_k_kl, backend="aot_eager", fullgraph=True, dynamic=True)
    assert_agrees(compiled, lambda *given: kl(*given).mean(), tensors)


def test_top_k_kl_of_a_head_with_dropped_rows(device):
    hidden, values, indices = top_k(device)
    weight = torch.randn(50, 50, device=device).div(7).requires_grad_()
    keep = torch.tensor([[True, True, False], [False, True, True]], device=device)
    padded = indices.masked_fill(~keep[..., None], -100)
    assert_agrees(
        lambda h, w: lossfold.top_k_kl(lossfold.linear(h, w), values.detach(), padded, mask=keep),
        lambda h, w: kl(h @ w.T, values.detach(), indices)[keep].mean(),
        (hidden, weight),
    )


def test_ignore_nan_looks_at_the_teachers_values():
    student, values, indices = (each.detach() for each in top_k())
    want = kl(student, values, indices).flatten()[1:].mean()
    values[0, 0, 3] = math.nan
    assert_close(lossfold.top_k_kl(student, values, indices, ignore_nan=True), want)


def test_operands_that_do_not_fit_are_refused():
    student, values, indices = top_k()
    for given, error, message in [
        ((student, values[..., :5], indices), ValueError, "gathers 6 elements"),
        ((student, values, indices[..., :1]), ValueError, "gathers 1 elements"),
        ((student[0], values, indices), ValueError, "need as many"),
        ((student, values[0], indices[0]), ValueError, "need as many"),
        ((student, values[:, :2], indices[:, :2]), RuntimeError, "do not broadcast"),
        ((student, indices, values), TypeError, "must be an array of integers"),
        (top_k(classes=2000, k=1025), ValueError, "the limit is 1024"),
    ]:
        with pytest.raises(error, match=message):
            lossfold.top_k_kl(*given, reduction="none").sum().backward()
    with pytest.raises(ValueError, match="never combines it with a gathered row"):
        lossfold.row_loss(lambda z, t, i: z[i].sum(-1) * t.sum(-1))(student, values, indices)
    with pytest.raises(NotImplementedError, match="takes no class_group"):
        exchanges.exchanges_of(
            lossfold.top_k_kl._describe(student, values, indices).recipe.functor.description
        )


RANK_WEIGHTS = torch.linspace(1, 0.5, 6)


def distilled(z, t, indices, negatives, label):
    """Short sweeps at two depths, by two rows of indices, beside sweeps of the whole row."""
    q = t.softmax(-1)
    top = z.log_softmax(-1).gather(-1, indices)
    others = torch.take_along_dim(z, negatives.long(), dim=-1)
    soft = (RANK_WEIGHTS.to(z.device) * q * (t.log_softmax(-1) - top)).sum(-1)
    tail = (1 - z.softmax(-1).gather(-1, indices).sum(-1) / 2).log()
    hard = -z.log_softmax(-1).gather(-1, label[..., None])[..., 0]
    own = (q * z.gather(-1, indices)).sum(-1) + (q * others).sum(-1) + others.max(-1).values / others.size(-1)
    return soft + tail + hard + own + torch.where(indices < 25, top, 0).mean(-1)


def test_a_traced_function_gathers_as_pytorch_does(device):
    student, values, indices = top_k(device)
    negatives = torch.randint(-50, 50, indices.shape, device=device, dtype=torch.int32)
    negatives[0, 0, :2] = torch.tensor([-1, 49])
    label = torch.randint(50, (2, 3), device=device)
    loss = lossfold.row_loss(distilled, per_row="label")
    assert_agrees(
        lambda *given: loss(*given, reduction="none"),
        lambda z, t, i, negatives, label: distilled(z, t, i, negatives % 50, label),
        (student, values, indices, negatives, label),
    )


def test_several_results_with_the_librarys_loss_inside():
    @lossfold.row_loss
    def scored(z, t, indices):
        mass = z.softmax(-1)[indices].sum(-1)
        return lossfold.top_k_kl(z, t, indices, temperature=2.0, reduction="none"), mass

    assert_agrees(
        lambda *given: torch.stack(scored(*given, reduction="none")),
        lambda z, t, i: torch.stack([kl(z, t, i, 2.0), z.softmax(-1).gather(-1, i).sum(-1)]),
        top_k(),
    )


def test_numpy_takes_along_an_axis():
    @lossfold.row_loss
    def picked(z, weights, *, indices):
        return np.sum(weights * np.take_along_axis(z * z, indices, axis=-1), axis=-1)

    z, weights = np.arange(10.0).reshape(5, 2), np.array([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])
    value, (by_z, by_weights) = picked.value_and_grad(
        z, weights, indices=np.array([4, -1, 0]), axis=0, reduction="none", wrt=(0, 1)
    )
    assert value.tolist() == [4 * 64, 6 * 81 + 6]
    assert by_z.tolist() == [[0, 12], [0, 0], [0, 0], [0, 0], [64, 108]]
    assert by_weights.tolist() == [[64, 81], [64, 81], [0, 1]]


def test_a_top_k_kl_as_users_write_it_sweeps_the_whole_row_once():
    functor = lossfold.row_loss(lambda z, t, i: kl(z, t, i))._describe(*top_k()).recipe.functor
    assert functor.kinds == ("row", "short_row", "indices")
    root = emitter.graph_of(definition_of(functor.description).steps, functor.kinds)
    sweeps = [[part.op.name for part in stage.parts] for stage in scheduler.schedule(root, (1, 2))]
    assert [parts for parts in sweeps if parts] == [["LOGSUMEXP"], ["LOGSUMEXP"], ["SUM"]]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda z, t, i, j: (z.gather(-1, i) * z).sum(-1), "can meet a whole row"),
        (lambda z, t, i, j: (z.gather(-1, i) * t).sum(-1) + (z * t).sum(-1), "can meet a whole row"),
        (lambda z, t, i, j: z.gather(-1, i).gather(-1, i).sum(-1), "or be gathered"),
        (lambda z, t, i, j: (z.gather(-1, i) - z.gather(-1, j)).sum(-1), "different indices"),
        (lambda z, t, i, j: z.gather(-1, i.clamp(min=0)).sum(-1), "Compute it before the call"),
        (lambda z, t, i, j: z.gather(-1, i.int().long()).sum(-1), "Compute it before the call"),
        (lambda z, t, i, j: z.gather(-1, t).sum(-1), "must hold integers"),
        (lambda z, t, i, j: z[i], "returns a row.*per_row"),
    ],
)
def test_what_cannot_be_gathered_is_refused(formula, message):
    student, values, indices = top_k()
    with pytest.raises(lossfold.TraceError, match=message):
        lossfold.row_loss(formula)(student, values, indices, indices)
