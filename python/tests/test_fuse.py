"""`fuse` and the backend on ordinary PyTorch code. Most tests compute the fused calls with PyTorch."""

import copy
import functools
import importlib.metadata
import math
import pickle
import types

import call_in_torch
import graph_in_torch
import lossfold
import pytest
import torch
import torch.nn.functional as F
from lossfold._fuse import backends, inductor
from restated_losses import LOSSES, Inputs, entropy_of, masked_mean, picked

pytestmark = pytest.mark.filterwarnings("error:lossfold left a graph")

# Something large that they compute has no fused form.
PARTLY_FUSED = {"monai_softmax_dice"}
COMPILED_ON_THE_CPU = [
    *("trl_sft_with_accuracy", "trl_dpo", "trl_grpo", "verl_value", "top_k_distillation", "monai_dice"),
    *("torchvision_segmentation", "open_clip_sigmoid", "cox_risk_sets"),
]


@pytest.fixture(autouse=True)
def _fresh_compiler():
    yield
    torch._dynamo.reset_code_caches()


@pytest.fixture
def calls(monkeypatch):
    """The fused calls that have run, none of which compiles a kernel."""
    return call_in_torch.record(monkeypatch)


@pytest.fixture
def kernels(monkeypatch):
    """The fused calls that have run, as real kernels."""
    return call_in_torch.record(monkeypatch, in_kernels=True)


def outcome(function, arguments):
    """The results, the arguments afterwards, and the gradients of a mix of all results."""
    given = [
        each.detach().clone().requires_grad_(each.requires_grad) if torch.is_tensor(each) else each
        for each in arguments
    ]
    found = function(*given)
    results = list(found) if isinstance(found, tuple) else [found]
    terms = [(1.5 + i) * each.sum() for i, each in enumerate(results) if each.requires_grad]
    variables = [each for each in given if torch.is_tensor(each) and each.requires_grad]
    gradients = torch.autograd.grad(sum(terms), variables, allow_unused=True) if terms else ()
    return results, [each.requires_grad for each in results], given, gradients


def assert_same(function, arguments, fused=None, tolerance=1e-4):
    expected = outcome(function, arguments)
    actual = outcome(fused or lossfold.fuse(function), arguments)
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance / 5, equal_nan=True)
    assert [each.is_contiguous() for each in actual[0]] == [each.is_contiguous() for each in expected[0]]


def explained(monkeypatch):
    """An explanation of the plans that `fuse` makes from now on."""
    explanation, plan_for = backends.Explanation(), backends.plan_for

    def planned(code, has_inductor):
        explanation.add(code, plan := plan_for(code, has_inductor))
        return plan

    monkeypatch.setattr(backends, "plan_for", planned)
    return explanation


@pytest.mark.parametrize("name", LOSSES)
def test_a_restated_loss(name, calls, monkeypatch):
    loss, make = LOSSES[name]
    explanation = explained(monkeypatch)
    assert_same(loss, make(Inputs()))
    assert explanation.is_whole == (name not in PARTLY_FUSED), str(explanation)
    assert len(calls) == len(explanation.fused)


def test_four_in_five_are_whole():
    assert len(LOSSES) >= 40
    assert len(PARTLY_FUSED) <= len(LOSSES) / 5


@pytest.mark.slow
@pytest.mark.parametrize("name", COMPILED_ON_THE_CPU)
def test_a_restated_loss_in_kernels(name, kernels):
    loss, make = LOSSES[name]
    assert_same(lambda *given: first(loss(*given)), make(Inputs()))
    assert kernels


@pytest.mark.parametrize("name", LOSSES)
def test_a_restated_loss_on_a_gpu(name, cuda, kernels):
    loss, make = LOSSES[name]
    assert_same(loss, make(Inputs(device=cuda)), tolerance=3e-4)
    assert kernels or name in PARTLY_FUSED


def first(found):
    """The loss, and its metrics without gradients, which would take one more kernel."""
    return (found[0], *[each.detach() for each in found[1:]]) if isinstance(found, tuple) else found


def changed_through_a_view(x, y):
    z = x * 2
    z[:, 0] += 1
    return F.cross_entropy(z, y)


def changed_under_a_view(x, y):
    z = x * 2
    row = z[0]
    z += 1
    return F.cross_entropy(z * 3, y), row


def changed_between_uses(x, y):
    z = x.exp() * 2
    before = (z + 1).logsumexp(-1).mean()
    z.mul_(0.5)
    return before + F.cross_entropy(z, y)


def input_changed_first(x, y):
    y.clamp_(max=5)
    return F.cross_entropy(x * 2, y)


def input_changed_afterwards(x, y):
    loss = picked(x, y + 0).mean() + (x - y[:, None]).square().mean()
    y.zero_()
    return loss


def result_changed_in_place(x, y):
    each = F.cross_entropy(x, y, reduction="none")
    each[0] = 0
    each /= 2
    return each.sum()


def changed_without_gradients(x, y):
    z = x * 2
    with torch.no_grad():
        z.clamp_(min=0)
    return F.cross_entropy(z, y)


def masked_by_assignment(x, y):
    z = x.clone()
    z[x < -1] = -math.inf
    return z.logsumexp(-1).mean()


def whitened(x, _):
    centred = x - x.mean()
    return (centred / centred.std()).tanh().square().mean()


def autocast_inside(x, y):
    with torch.autocast("cpu"):
        loss = F.cross_entropy(x.bfloat16(), y)
    return loss + F.mse_loss(x, x.detach().flip(0))


def grad_mode_left_off(x, y):
    loss = F.cross_entropy(x, y)
    with torch.no_grad():
        best = x.max(-1)
        spread = x[:, 1:].softmax(-1).amax(-1)
    return loss * best.values.mean(), best.indices, spread


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.view_as(x)

    @staticmethod
    def backward(_, gradient):
        return -gradient


def hooked(x, y):
    z = x * 2
    z.register_hook(lambda gradient: gradient.clamp(min=0))
    return F.cross_entropy(z, y)


def negative_labels(x, y):
    return x.log_softmax(-1)[torch.arange(len(x)), y - x.shape[1]].mean()


def long_integers(x, y):
    ids = 2**60 + torch.arange(x.numel()).view(x.shape).cumsum(0) % 3
    return (x.log_softmax(-1) * (ids == 2**60 + y[:, None] % 3)).sum()


def smoothed_by_filling(x, y):
    log_p = x.log_softmax(-1)
    with torch.no_grad():
        target = torch.empty_like(log_p).fill_(0.01).scatter_(1, y.unsqueeze(1), 0.6)
    return -(target * log_p).sum(-1).mean() + x.exp().clone().zero_().add(1).sum()


def angular_margin(x, y):
    cosines, rows = x.tanh() * 0.9, torch.arange(len(x))
    cosines[rows, y] = (cosines[rows, y].acos() + 0.5).cos()
    return F.cross_entropy(cosines * 4, y)


ODD_CODE = {
    **{
        function.__name__: function
        for function in (
            *(changed_through_a_view, changed_under_a_view, changed_between_uses, input_changed_first),
            *(input_changed_afterwards, result_changed_in_place, changed_without_gradients, hooked, whitened),
            *(masked_by_assignment, autocast_inside, grad_mode_left_off, negative_labels, long_integers),
        )
    },
    "smoothed by filling": smoothed_by_filling,
    "angular margin": angular_margin,
    "einsum": lambda x, _: (
        torch.einsum("nc,nc->n", F.gelu(x), F.gelu(x.tanh().mul(0.9).asin(), approximate="tanh")).exp().mean()
    ),
    "own backward": lambda x, y: F.cross_entropy(Reversed.apply(x * 2) * 3, y),
    "intermediate returned": lambda x, y: (F.nll_loss(p := (x * 2).log_softmax(-1), y), p),
    "both axes": lambda x, y: F.cross_entropy(s := x[:, :22] * 2, y % 22) + F.cross_entropy(s.T, y % 22),
    "other rows": lambda x, y: x.log_softmax(-1)[torch.arange(len(x)).flip(0), y].square().mean(),
    "all ignored": lambda x, y: F.cross_entropy(x, torch.full_like(y, -100)),
    "all ignored, summed": lambda x, y: F.cross_entropy(x, torch.full_like(y, -100), reduction="sum"),
    "masked classes": lambda x, y: F.cross_entropy(
        x.masked_fill(torch.arange(37) > y[:, None], -math.inf), y
    ),
    "ties": lambda x, _: (r := x.round() + x - x.detach()).amax(-1).sum() + r.min(-1).values.square().sum(),
    "no gradient reaches it": lambda x, y: (x.detach().softmax(-1) * y[:, None]).amax(-1),
    "promotion": lambda x, y: ((x * y[0].double()).exp() / y.add(1)[:, None]).sum(0),
    "doubles": lambda x, y: F.cross_entropy(x.double() / 3, y, label_smoothing=0.2),
    "counts": lambda x, y: ((x > 0).sum(-1), (x.argmax(-1) == y).sum(), (x > 2).any(-1), x.exp().sum()),
    "empty": lambda x, y: F.cross_entropy(x[:0] * 2, y[:0], reduction="sum"),
    "one row": lambda x, y: F.cross_entropy(x[3] * 2, y[3]),
    "one class": lambda x, y: F.cross_entropy(x[:, :1] * 2, y * 0),
    "strided": lambda x, y: F.cross_entropy(x[1::2, 2::3] * 2, y[:11] % 12),
    "uneven reshape": lambda x, y: F.cross_entropy(x.exp().view(37, 22), y.repeat(2)[:37] % 22),
    "transposed result": lambda x, _: (x.T.sigmoid() * 2 - 1).square(),
    "expanded": lambda x, _: x[:, :1].expand(-1, 9).exp().mul(2).mean(),
    "reinterpreted": lambda x, _: (x.detach().view(torch.int32).float() * 1e-9 - x).square().mean(),
    "added to a sum": lambda x, _: 1 - (x.square().mean() * 3 + 2) / 7,
    "a sum used twice": lambda x, _: (s := x.sigmoid().mul(2).sum()) * s.log(),
    "a sum times a vector": lambda x, y: x.sigmoid().mul(2).sum() * y,
    "picked class": lambda x, _: x.log_softmax(-1)[:, 0].mean() - x.softmax(-1)[:, -1].sum(),
    "triangle": lambda x, _: (x - 1).square().triu(2).sum() + x.exp().tril(-1).mean(),
    "soft targets": lambda x, _: F.cross_entropy(
        x, x.flip(0).softmax(-1), weight=torch.arange(37.0), label_smoothing=0.1
    ),
    "weights": lambda x, y: F.cross_entropy(x, y, torch.arange(37.0), ignore_index=3, label_smoothing=0.1),
    "robust": lambda x, y: (
        F.huber_loss(x, t := x.detach().flip(1), delta=0.7) + F.smooth_l1_loss(x, t, beta=2.0)
    ),
    "binary": lambda x, _: (
        F.binary_cross_entropy(x.sigmoid(), t := x.detach().flip(0).sigmoid(), x.detach().abs())
        + F.binary_cross_entropy_with_logits(x, t, pos_weight=torch.arange(37.0))
        + F.soft_margin_loss(x, t.round() * 2 - 1)
    ),
    "likelihoods": lambda x, _: (
        F.poisson_nll_loss(x, t := x.detach().flip(0).exp(), full=True) + F.l1_loss(x, t)
    ),
    "activations": lambda x, _: (
        F.elu(x) + F.silu(x) + F.leaky_relu(x) + F.hardtanh(x) + x.lerp(x * x, 0.3)
    ).mean(),
    "NaN left out": lambda x, _: (x * 2).square().masked_fill(x > 1, math.nan).nanmean(),
    "whole norms": lambda x, _: (x - 1).norm() / x.detach().exp().norm() + (x - x.detach()).norm(),
    "by a range": lambda x, y: x.softmax(1)[range(len(x)), y].log().mean(),
    "its own labels": lambda x, _: F.cross_entropy(x * 2, x.argmax(-1)),
    "diagonal": lambda x, y: F.cross_entropy((x * 2).fill_diagonal_(-9.0), y),
    "zeros like a slice": lambda x, _: (
        x[:, ::2].exp().where(x[:, ::2] > 0, torch.zeros_like(x[:, ::2])).sum()
    ),
    "inverses": lambda x, _: ((x.tanh() / 2).atanh() + (x / 2 + 0.5).logit(0.1) + F.mish(x)).mean(),
    "a loop over pieces": lambda x, _: (
        torch.cat([entropy_of(each * 2) for each in x.split(8)]).square().mean()
    ),
    "a loop out of order": lambda x, y: (torch.cat([entropy_of(x[11:]), entropy_of(x[:11])]) * y).mean(),
    "a loop that varies": lambda x, _: (
        torch.cat([entropy_of(x[:11] * 2), entropy_of(x[11:] * 3)]).square().mean()
    ),
    "a loop across rows": lambda x, _: torch.cat(
        [(each * 2).exp().softmax(0).mul(3).tanh().sum(1) for each in x.split(11)]
    ).sum(),
    "some rows empty": lambda x, y: x.exp().where(kept := x > y[:, None] / 9, 0).sum(-1) / kept.sum(-1),
    "random": lambda x, y: F.cross_entropy(x + 0 * torch.rand_like(x), y),
}


@pytest.mark.parametrize("name", ODD_CODE)
def test_odd_code_keeps_its_meaning(name, calls):
    inputs = Inputs()
    assert_same(
        ODD_CODE[name], (inputs.table(), inputs.row_labels()), tolerance=1e-2 if "autocast" in name else 1e-4
    )
    assert bool(calls) == (name not in ("empty", "one row", "one class", "expanded", "intermediate returned"))


def test_a_mean_of_nothing_is_nan(calls):
    inputs = Inputs()
    fused = lossfold.fuse(lambda x, ids, mask: masked_mean(picked(x, ids), mask))
    assert fused(inputs.logits(), inputs.ids(), inputs.mask() * 0).isnan()
    assert calls[0].recipe.masked


OVER_ZERO = {
    "terms of both signs": lambda x, y, zero: (x * 2 * (y > 9)[:, None]).sum() / zero,
    "a negative total": lambda x, y, zero: masked_mean(picked(x, y), y > 9) * (y > 9).sum() / zero,
    "beside another term": lambda x, _, zero: (x * 2).sum() / zero - 9 * x.exp().sum(),
    "a total of zero": lambda x, y, zero: (x * (y < 0)[:, None]).sum() / zero + x.exp().mean(),
    "a reciprocal": lambda x, _, zero: (x * 2).sum() * (1 / zero),
    "a Python number": lambda x, _, __: (x * 2).tanh().sum() / 0,
    "an empty row": lambda x, y, _: (x.exp().where(kept := x > y[:, None], 0).sum(-1) / kept.sum(-1)).mean(),
}


@pytest.mark.parametrize("name", OVER_ZERO)
def test_a_sum_over_zero(name, calls):
    inputs = Inputs()
    arguments = inputs.table(), inputs.row_labels(), torch.tensor(0)
    expected = OVER_ZERO[name](*arguments)
    assert not expected.isfinite()
    torch.testing.assert_close(lossfold.fuse(OVER_ZERO[name])(*arguments), expected, equal_nan=True)
    assert calls


def test_a_number_that_becomes_zero(calls):
    def loss(x, count, scale):
        return (x * 2).tanh().sum() / count + x.sum() / scale

    x, fused = Inputs().table(), lossfold.fuse(loss)
    for numbers in [(5, 0.5), (7, 0.25), (0, 0.25), (7, 0.0)]:
        torch.testing.assert_close(fused(x, *numbers), loss(x, *numbers))
    assert len(calls) == 4


@pytest.mark.parametrize(
    "loss",
    [
        lambda x, y: F.cross_entropy(x, y),
        lambda x, y: (picked(x, y.where(y != 5, 0)) * (y == 0)).sum(),
        lambda x, y: x.log_softmax(-1).gather(-1, y[:, None].repeat(1, 3)).sum(),
        lambda x, y: x.gather(-1, (x.argmax(-1) * 0 + y)[:, None]).sum() + x.logsumexp(-1).sum(),
        lambda x, y: (F.one_hot(y, 37) * x.log_softmax(-1)).sum(),
    ],
)
def test_a_label_out_of_range_raises(loss, calls):
    inputs, fused = Inputs(), lossfold.fuse(loss)
    x, y = inputs.table(), inputs.row_labels()
    assert_same(loss, (x, y), fused)
    assert calls
    for label in (37, -1):
        with pytest.raises((IndexError, RuntimeError), match="out of"):
            fused(x, y.index_fill(0, torch.tensor(3), label))


@pytest.mark.parametrize("then", [torch.mean, lambda each: each.sum(0), lambda each: each.amax(-1)])
def test_a_probability_out_of_range_raises(then, calls, monkeypatch):
    def loss(p, y):
        return then(F.binary_cross_entropy(p / 2, y, reduction="none"))

    p, y, fused = (torch.rand(22, 37) * 2).requires_grad_(), Inputs().bits(), lossfold.fuse(loss)
    assert_same(loss, (p, y), fused)
    monkeypatch.setitem(graph_in_torch._LOSSES, "bce_loss", lambda p, *_, **__: p)  # A kernel cannot raise.
    for arguments in ((p + 1, y), (p * math.nan, y), (p, y - 0.5)):
        with pytest.raises(RuntimeError, match="between 0 and 1"):
            fused(*arguments)
    assert len(calls) == 4


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: ((each := picked(x, y)).exp().mean(), each),
        lambda x, y: (2 * (part := F.cross_entropy(x, y)) + x.square().mean(), part),
        lambda x, y: (F.cross_entropy(most := x[:-1], y[1:]), most),
        lambda x, _: ((both := torch.stack([x.exp(), x * 2])).logsumexp(0).tanh().square().mean(), both),
    ],
)
def test_one_result_is_differentiable_by_another(function, calls):
    inputs = Inputs()
    x, y = inputs.table(), inputs.row_labels()
    torch.testing.assert_close(
        *[torch.autograd.grad(*each(x, y)) for each in (lossfold.fuse(function), function)]
    )
    assert calls


def test_a_teacher_that_is_detached_gets_no_gradient(calls):
    inputs = Inputs()
    student, teacher = inputs.table(), inputs.table()
    lossfold.fuse(
        lambda: F.kl_div(student.log_softmax(-1), teacher.softmax(-1).detach(), reduction="sum")
    )().backward()
    assert teacher.grad is None
    assert len(calls) == 1


def test_a_running_mean_may_change_before_the_backward_pass(calls):
    inputs = Inputs()
    x, center = inputs.table(), inputs.fixed(37)
    lossfold.fuse(lambda: (x - center).logsumexp(-1).mean())()
    (copy,) = (each for each in calls[0].arrays if each.numel() == len(center))
    assert copy.flatten().equal(center)
    assert copy.data_ptr() != center.data_ptr()


def test_a_subclass_stays_with_pytorch(calls):
    class Tagged(torch.Tensor):
        pass

    inputs = Inputs()
    assert (
        type(
            lossfold.fuse(lambda x, y: F.cross_entropy(x * 2, y))(
                inputs.observed().as_subclass(Tagged), inputs.row_labels()
            )
        )
        is Tagged
    )
    assert not calls


def test_transforms_and_inference_mode(calls):
    inputs = Inputs()
    x, y = inputs.observed(), inputs.row_labels()

    def loss(x):
        return F.cross_entropy(x * 2, y)

    torch.testing.assert_close(lossfold.fuse(lambda x: torch.func.grad(loss)(x))(x), torch.func.grad(loss)(x))
    assert not calls
    with torch.inference_mode():
        torch.testing.assert_close(lossfold.fuse(loss)(x), loss(x))
    assert len(calls) == 1


def test_the_first_call_may_be_under_a_checkpoint(calls):
    loss, make = LOSSES["timm_smoothed"]
    checkpointed = functools.partial(
        torch.utils.checkpoint.checkpoint, lossfold.fuse(loss), use_reentrant=False
    )
    assert_same(loss, make(Inputs()), checkpointed)
    assert calls


def test_more_than_eight_of_pytorchs_modules(calls):
    inputs = Inputs()
    for ignored in range(9):
        lossfold.fuse(torch.nn.CrossEntropyLoss(ignore_index=ignored))(inputs.observed(), inputs.row_labels())
    assert len(calls) == 9


def test_a_fused_module_is_copied_and_pickled_by_public_names(calls):
    inputs = Inputs()
    x, y = inputs.observed(), inputs.row_labels()
    plain = torch.nn.CrossEntropyLoss(ignore_index=1)
    fused = lossfold.fuse(plain)
    stored = pickle.dumps(fused)
    assert b"lossfold._" not in stored
    assert b"_dynamo" not in stored
    for each in (fused, copy.deepcopy(fused), pickle.loads(stored)):
        torch.testing.assert_close(each(x, y), plain(x, y))
    assert len(calls) == 3


def test_what_dynamo_cannot_trace_stays_with_pytorch():
    inputs = Inputs()
    assert_same(lambda x, y: F.cross_entropy(x * 2, y), (inputs.table(), inputs.row_labels().byte()))


def test_einsum_may_be_a_head(calls):
    inputs = Inputs()
    arguments = *inputs.head(), inputs.ids()
    assert_same(lambda h, w, y: picked(torch.einsum("btd,vd->btv", h, w), y).mean(), arguments)
    assert any(hasattr(each, "product") for each in calls[0].arrays)


def test_autocast_around_a_head(calls):
    loss, make = LOSSES["torchtune_linear_cross_entropy"]
    with torch.autocast("cpu"):
        assert_same(loss, make(Inputs()), tolerance=3e-2)
    assert [each.product for each in calls[0].arrays if hasattr(each, "product")] == [torch.bfloat16]


def test_new_sizes_and_numbers_need_no_new_kernel(calls):
    loss, make = LOSSES["trl_grpo"]
    fused = lossfold.fuse(loss)
    for batch, tokens, temperature, beta in [
        (4, 7, 1.0, 0.04),
        (6, 9, 0.7, 0.1),
        (3, 12, 2.0, 0.3),
        (5, 8, 0.5, 0.2),
    ]:
        assert_same(loss, (*make(Inputs(batch=batch, tokens=tokens)), temperature, beta), fused)
    assert len(calls) == 4
    assert len({call.recipe.functor for call in calls}) == 1


def test_a_shifted_loss_reads_the_logits_where_they_are(calls):
    loss, make = LOSSES["trl_sft_with_accuracy"]
    logits, labels = make(Inputs())
    lossfold.fuse(loss)(logits, labels)
    assert any(
        each.shape == logits.shape and each.data_ptr() == logits.data_ptr() for each in calls[0].arrays
    )


def test_explain_names_lines_and_reasons(capsys):
    def step(hidden, weight, labels):
        logits = hidden @ weight.T
        ordered = logits.sort(-1).values
        return F.cross_entropy(ordered.flatten(0, 1) / 2, labels.flatten())

    inputs = Inputs()
    explanation = lossfold.explain(step, *inputs.head(), inputs.labels())
    printed = capsys.readouterr().out
    assert printed == f"{explanation}\n"
    assert (
        "Fused 4 x 7 rows of 53, skipping masked rows, gradients in the same pass:\n  test_fuse.py" in printed
    )
    assert "Left sort to PyTorch, since lossfold has no kernel for it" in printed
    assert "ordered = logits.sort(-1).values" in printed
    assert not explanation.is_whole


def test_many_short_rows_on_the_cpu_stay_with_pytorch(calls):
    inputs = Inputs(side=30)
    assert_same(lambda x, y: F.cross_entropy(x, y), (inputs.image(), inputs.pixels()))
    assert not calls


def test_a_norm_layer_is_no_loss(calls):
    def layer(x, weight):
        return (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)) @ weight.T

    assert_same(layer, Inputs().head())
    assert not calls


def gradients(value, variables, **options):
    return torch.autograd.grad(value[0] if isinstance(value, tuple) else value, variables, **options)


# These use the kernels of `test_a_restated_loss_in_kernels`: of rows, of a head, and with several results.
@pytest.mark.slow
@pytest.mark.parametrize("name", ["trl_dpo", "trl_grpo", "verl_value"])
def test_a_second_backward_pass_and_second_derivatives(name, kernels):
    loss, make = LOSSES[name]
    arguments = make(Inputs())
    variables = [each for each in arguments if each.requires_grad]

    def derivatives(function):
        value = function(*arguments)
        once, twice = (gradients(value, variables, retain_graph=True) for _ in range(2))
        firsts = gradients(value, variables, create_graph=True)
        return once, twice, firsts, gradients(sum(each.square().sum() for each in firsts), variables)

    torch.testing.assert_close(derivatives(lossfold.fuse(loss)), derivatives(loss), rtol=1e-4, atol=2e-5)
    assert kernels


@pytest.mark.slow
@pytest.mark.parametrize(("name", "changed"), [("top_k_distillation", 0), ("verl_value", 0), ("trl_grpo", 3)])
def test_an_operand_may_change_before_the_backward_pass(name, changed, kernels):
    loss, make = LOSSES[name]
    arguments = make(Inputs())
    variables = [each for each in arguments if each.requires_grad]
    values = lossfold.fuse(loss)(*arguments), loss(*[each.clone() for each in arguments])
    arguments[changed].detach().zero_()
    torch.testing.assert_close(*[gradients(each, variables) for each in values], rtol=1e-4, atol=2e-5)
    assert kernels


def test_a_second_pass_has_copies_of_what_each_row_has_one_of(calls):
    inputs = Inputs()
    x, y, old = inputs.table(), inputs.row_labels(), inputs.fixed(22)
    lossfold.fuse(lambda: (picked(x, y) - old).exp())()
    (copy,) = (each for each in calls[0].arrays if each.equal(old))
    assert copy.data_ptr() != old.data_ptr()


@pytest.mark.slow
def test_ignored_labels_leave_other_terms_their_gradient(device, kernels):
    def loss(x, y):
        return F.cross_entropy(x, y) + x.logsumexp(-1).square().mean()

    inputs, fused = Inputs(device=device), lossfold.fuse(loss)
    for labels in (inputs.row_labels(), torch.full((22,), -100, device=device)):
        assert_same(loss, (inputs.table(), labels), fused)
    assert len(kernels) == 2


def test_the_backend_leaves_inductor_what_it_does_as_well():
    def fused_under_the_backend(loss, arguments):
        explanation = backends.Explanation()
        torch.compile(loss, backend=backends.explaining(explanation, has_inductor=True))(*arguments)
        return explanation.fused

    for name in ("torchvision_giou", "torchvision_segmentation", "dino"):
        assert not fused_under_the_backend(LOSSES[name][0], LOSSES[name][1](Inputs()))
    inputs = Inputs(classes=1500)
    (region,) = fused_under_the_backend(lambda h, w, y: picked(h @ w.T, y), (*inputs.head(), inputs.ids()))
    assert not region.has_product


def test_the_backend_has_an_entry_point():
    (entry,) = importlib.metadata.entry_points(group="torch_dynamo_backends", name="lossfold")
    assert entry.load() is backends.with_inductor


def layers_and_policy(hidden, *others):
    with torch.no_grad():
        scale = hidden.abs().amax()
    for _ in range(3):
        hidden = F.gelu(hidden / scale) + hidden.sin()
    return LOSSES["trl_grpo"][0](hidden, *others)


def test_the_backend_compiles_the_parts_between_fused_calls(calls, monkeypatch):
    parts = []

    def compile_part(function, backend):
        assert backend == "inductor"
        return torch.compile(function, backend=lambda module, _: (parts.append(module.code), module)[1])

    monkeypatch.setattr(inductor, "torch", types.SimpleNamespace(compile=compile_part))
    compiled = torch.compile(layers_and_policy, backend=backends.with_inductor)
    assert_same(layers_and_policy, LOSSES["trl_grpo"][1](Inputs()), compiled)
    assert len(calls) == 1
    assert [("gelu" in code, "softmax" in code) for code in parts] == [(True, False)]


def test_the_backend_with_inductor(cuda, kernels):
    compiled = torch.compile(layers_and_policy, backend=backends.with_inductor)
    for sizes in ({}, {"batch": 6, "tokens": 11}):
        assert_same(layers_and_policy, LOSSES["trl_grpo"][1](Inputs(device=cuda, **sizes)), compiled)
    assert len(kernels) == 2
    x = torch.randn(5, device=cuda)
    torch.testing.assert_close(torch.compile(lambda x: x.sin(), backend=backends.with_inductor)(x), x.sin())
