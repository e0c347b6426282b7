"""A traced function computes what it would on real arrays, or raises. Cases share compiled kernels."""

import math

import lossfold
import lossfold.math as lm
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from reference import assert_close, assert_matches, counts, negative_binomial, predictions
from traced import focal, focal_formula, policy

INF = math.inf


def each_case(cases, of_rows=False, per_row=()):
    """Joins formulas of `(x, y)` into one loss, and returns `run(i, x, y)`: case `i`, unreduced."""

    def chosen(case, x, y):
        return sum(lm.where(case == i, formula(x, y), 0) for i, formula in enumerate(cases))

    loss = lossfold.row_loss(chosen, per_row=("case", *per_row)) if of_rows else lossfold.loss(chosen)
    return lambda i, x, y: loss(torch.tensor(float(i), device=x.device), x, y, reduction="none")


def without_gradients(x, y):
    with torch.no_grad():
        w = x.exp()
    return w * (x - y)


def shifted_without_gradients(x, y):
    e = x * y
    with torch.no_grad():
        e += 3
    return e * e


def tripled_alias(x, y):
    e = x * 1
    s = e
    s *= 3
    return e + s


def relu_in_place(x, y):
    d = x - y
    F.relu(d, inplace=True)
    return d


def test_gradient_modes_identity_and_casts(device):
    cases = [
        without_gradients,
        shifted_without_gradients,
        tripled_alias,
        relu_in_place,
        lambda x, y: 5 * ((y < 1) + (y < 2)) * x,
        lambda x, y: x.to(int) * y + x.type_as(y.long()) + x.to(bool),
        lambda x, y: (x - x.to(torch.bfloat16)) * y.detach(),
        lambda x, y: (
            (y > 0.1) * x + (y.half() == 0.1) + x.abs().log2().long() + (x * 125).abs().log10().long()
        ),
    ]
    run = each_case(cases)
    for i, formula in enumerate(cases):
        x = torch.tensor([1, 2.7, -3, 8], device=device, requires_grad=True)
        y = torch.tensor([-1, 0, 0.1, 1.5], device=device)
        ours, theirs = run(i, x, y), formula(x, y)
        torch.testing.assert_close(ours, theirs)
        if theirs.requires_grad and i != 6:  # PyTorch rounds that gradient to bfloat16.
            torch.testing.assert_close(*(torch.autograd.grad(each.sum(), x) for each in (ours, theirs)))


def test_integers_are_exact(device):
    @lossfold.loss
    def formula(x, a, b, *, start=2**62 + 1):
        return x * (lm.where((a & 2) != 0, 5, 0) + (a == b) + 2 * (a - b) + 7 * (a == start) + (b >> 60))

    a = torch.tensor([1, 2, 4, 20000000, 1700000045, 2**62 + 1, 2**62], device=device)
    b = torch.tensor([1, 2, 4, 20000001, 1700000000, 2**62, 2**62], device=device)
    x = torch.ones(7, device=device)
    expected = [1, 6, 1, -2, 90, 13, 5]
    assert formula(x, a, b, reduction="none").tolist() == expected
    assert torch.func.grad(lambda x: formula(x, a, b, reduction="sum"))(x).tolist() == expected
    with pytest.raises(ValueError, match="64 bits"):
        formula(x, a, b, start=2**70)


def test_library_losses_subtract_long_integers_in_double():
    later, earlier = np.array([1700000045]), np.array([1700000000])
    assert lossfold.mse_loss(later, earlier) == 45**2
    value, (gradient,) = lossfold.mse_loss.value_and_grad(earlier.astype(np.float32), later)
    assert (value, gradient) == (45**2, -90)


def test_integers_of_rows_are_exact_or_nan(device):
    @lossfold.row_loss
    def formula(x, ids):
        return (x * (ids == ids[0] + 1)).sum(-1) + (ids.sum(-1) & 1) + x[(x > 0).sum(-1) - 1]

    x = torch.tensor([[1.0, 2, -4], [1, 2, 4]], device=device)
    ids = torch.tensor([[2**40, 2**40 + 1, 2**40 + 2], [2**60, 2**60 + 1, 0]], device=device)
    exact, rounded = formula(x, ids, reduction="none").tolist()
    assert exact == 2 + 1 + 2
    assert math.isnan(rounded)


def test_true_is_not_one():
    truths = torch.ones(1, dtype=torch.bool)
    types = []
    for formula in (lambda m: m + True, lambda m: m + 1):
        lossfold.loss(lambda m, *, g=formula: types.append(g(m).dtype) or m)._describe(truths)
    assert types == [torch.bool, torch.int64]


def test_widening(device):
    half = torch.tensor([300.0, 0], dtype=torch.float16, device=device)
    square = lossfold.loss(lambda x, y: (x.float() - y.float()) ** 2)(half[:1], half[1:])
    assert (square.item(), square.dtype) == (90000, torch.float32)

    x = torch.tensor([1e8], device=device)
    step = lossfold.loss(lambda x: ((x.double() + 1) - x.double()).float())(x)
    assert (step.item(), step.dtype) == (1, torch.float32)

    offset = lossfold.loss(lambda x, *, c: x + c - 1e8)
    c = torch.tensor([1e8 + 1], dtype=torch.float64, device=device)
    assert offset(x * 0, c=c).item() == 1

    rest = lossfold.loss(lambda x, *, beta: x * (1 - beta))
    assert rest(x, beta=1 - 1e-8).item() == pytest.approx(1)


def test_each_library_has_its_own_defaults():
    def described(formula, array):
        return lossfold.row_loss(formula).value_and_grad(array, wrt=())[0]

    row = np.array([1, 5], np.float32)
    assert described(lambda x: np.var(x, -1), row) == 4
    assert described(lambda x: np.var(x, -1), torch.tensor(row)) == 4
    assert described(lambda x: x.var(-1), row) == 4
    assert described(lambda x: x.var(-1), torch.tensor(row)) == 8
    assert described(lambda x: x.var(dim=-1), row) == 8


def test_a_keyword_is_a_row_unless_per_row_names_it(device):
    z, w = torch.tensor([[1.0, 2], [3, 4]], device=device), torch.tensor([1.0, 0], device=device)

    def formula(z, *, w):
        return (w * z).sum(-1)

    by_class, by_row = lossfold.row_loss(formula), lossfold.row_loss(formula, per_row="w")
    assert by_class(z, w=w, reduction="none").tolist() == [1, 3]
    assert by_class(z, w=w, axis=0, reduction="none").tolist() == [1, 2]
    assert by_row(z, w=w, reduction="none").tolist() == [3, 0]
    assert lossfold.row_loss(lambda z: formula(z, w=w))(z, reduction="none").tolist() == [1, 3]
    with pytest.raises(ValueError, match="name it in per_row"):
        by_class(torch.ones(2, 3, device=device), w=w)


def test_ties_constant_rows_and_negative_labels(device):
    cases = [
        lambda x, y: x.amax(-1),
        lambda x, y: (x * 0.3 + 0.1).amin(-1),
        lambda x, y: x.max(-1).values,
        lambda x, y: F.relu(1 - (x * 0.3).std(-1)),
    ]
    run = each_case([*cases, lambda x, y: x[y]], of_rows=True, per_row=("y",))
    labels = torch.tensor([0, -1, -3], device=device)
    for i, formula in enumerate([*cases, lambda x, y: x[torch.arange(3), y]]):
        x = torch.tensor([[3, 1, 3, 3, 1], [0] * 5, [0.7] * 5], device=device, requires_grad=True)
        assert_matches(lambda x, y, i=i: run(i, x, y), formula, [x, labels])


def test_stable_spellings_of_elements(device):
    cases = {
        lambda x, y: (1 - x.sigmoid()).log(): lambda x: F.logsigmoid(-x),
        lambda x, y: torch.log(torch.sigmoid(x)): F.logsigmoid,
        lambda x, y: torch.log1p(-x.sigmoid()): lambda x: F.logsigmoid(-x),
        lambda x, y: (1 + x.exp()).log(): lambda x: -F.logsigmoid(-x),
        lambda x, y: (1 / (1 + (-x).exp())).log(): F.logsigmoid,
        lambda x, y: (x.exp() + y.exp()).log(): lambda x: -F.logsigmoid(-x),
        lambda x, y: (1 - x.sigmoid()) ** 0.1: lambda x: (0.1 * F.logsigmoid(-x)).exp(),
        lambda x, y: (1 - x.sigmoid().detach()).log() * x: lambda x: F.logsigmoid(-x).detach() * x,
        lambda x, y: torch.where(y == 1, x.sigmoid(), 1 - x.sigmoid()).log(): lambda x: F.logsigmoid(-x),
    }
    run = each_case(list(cases))
    x = torch.tensor([-200.0, -20, 0.5, 20, 100, 200], device=device, requires_grad=True)
    for i, stable in enumerate(cases.values()):
        ours, theirs = run(i, x, torch.zeros_like(x)), stable(x.double())
        gradients = [torch.autograd.grad(each.sum(), x)[0] for each in (ours, theirs)]
        torch.testing.assert_close(
            [ours, gradients[0]], [theirs.float(), gradients[1]], rtol=1e-5, atol=1e-37
        )


def test_focal_loss_of_confident_logits(device):
    x, y = torch.tensor([20.0, 20], device=device), torch.tensor([1.0, 0], device=device)
    _, (gradient,) = focal.value_and_grad(x, y, gamma=0.5, reduction="sum")
    assert gradient.tolist() == pytest.approx([-1.5 * math.exp(-30), 1], rel=1e-5, abs=0)


def test_stable_spellings_of_rows(device):
    def kl(x, y):
        return (x.softmax(-1) * (x.log_softmax(-1) - y.log_softmax(-1))).sum(-1)

    def entropy(x, y):
        return -(x.softmax(-1) * x.log_softmax(-1)).sum(-1)

    cases = {
        lambda x, y: x.softmax(-1).log()[1]: lambda x, y: x.log_softmax(-1)[..., 1],
        lambda x, y: x.softmax(-1)[1].log(): lambda x, y: x.log_softmax(-1)[..., 1],
        lambda x, y: x.exp().sum(-1).log(): lambda x, y: x.logsumexp(-1),
        lambda x, y: (-x.softmax(-1) * x.softmax(-1).log()).sum(-1): entropy,
        kl: kl,
    }
    run = each_case(list(cases), of_rows=True)
    x = torch.tensor([[0, -90, -1, -INF], [200, 0, 199, -INF]], device=device, requires_grad=True)
    y = torch.tensor([[1, 2, 0, -INF], [0, 0, 1, 3]], device=device)
    for i, stable in enumerate(cases.values()):
        assert_matches(
            lambda x, y, i=i: run(i, x, y),
            lambda x, y, f=stable: f(x[:, :3], y[:, :3]) if f is not kl else _kl_of_kept(x, y),
            [x, y],
        )


def _kl_of_kept(x, y):
    return (x[:, :3].softmax(-1) * (x[:, :3].log_softmax(-1) - y.log_softmax(-1)[:, :3])).sum(-1)


def test_policy_with_a_masked_action(device):
    x = torch.tensor([[1, -INF, 0.5]], device=device, requires_grad=True)
    action, advantage = torch.tensor([0], device=device), torch.tensor([2.0], device=device)

    def limit(x):
        log_p = x[:, ::2].log_softmax(-1)
        return (-2 * log_p[:, 0] + 0.01 * (log_p.exp() * log_p).sum(-1)).mean()

    assert_matches(lambda x: policy(x, action, advantage), limit, [x])


def test_library_losses_of_elements_inside(device):
    def formula(eta, offset, size, y, *, delta=0.5):
        count = lossfold.negative_binomial_nll_loss(eta + offset, size, y)
        return count + 0.1 * lossfold.huber_loss(eta, y, delta=delta, reduction="none") + focal(eta, y / 9)

    def plain(eta, offset, size, y):
        huber = F.huber_loss(eta, y, delta=0.5)
        return (negative_binomial(eta + offset, size, y) + focal_formula(eta, y / 9)).mean() + 0.1 * huber

    tensors = [*(predictions(5, 6, device=device) for _ in range(3)), counts(5, 6, device=device)]
    assert_matches(lossfold.loss(formula), plain, tensors)


def test_library_losses_of_rows_inside(device):
    def formula(z, teacher, label, *, temperature):
        hard = lossfold.cross_entropy(z, label, reduction="none")
        soft = lossfold.forward_kl(z, teacher, temperature=temperature, reduction="none")
        hard = hard + lossfold.cosine_distance(z - z.mean(-1), teacher, reduction="none")
        return hard + soft * temperature + lossfold.mse_loss(z, teacher, dim=-1)

    def plain(z, teacher, label, t):
        soft = F.kl_div((z / t).log_softmax(-1), (teacher / t).softmax(-1), reduction="none").sum(-1)
        angle = 1 - F.cosine_similarity(z - z.mean(-1, keepdim=True), teacher, dim=-1)
        return (
            F.cross_entropy(z, label, reduction="none") + angle + soft * t + ((z - teacher) ** 2).mean(-1)
        ).mean()

    loss = lossfold.row_loss(formula, per_row="label")
    tensors = [predictions(3, 9, device=device), torch.randn(3, 9, device=device)]
    tensors += [
        torch.tensor([8, -100, 0], device=device),
        torch.tensor(2.0, device=device, requires_grad=True),
    ]
    assert_matches(lambda z, teacher, label, t: loss(z, teacher, label, temperature=t), plain, tensors)


def test_types_can_be_asked_for():
    def formula(x, *, weight_of=None):
        is_tensor = torch.is_tensor(x) and isinstance(x * 2, torch.Tensor) and not isinstance(x, int | float)
        assert is_tensor
        floor = torch.finfo(x.dtype).eps
        return x.clamp(min=floor) * (weight_of if isinstance(weight_of, torch.Tensor) else 1)

    loss = lossfold.loss(formula)
    assert loss(torch.zeros(1), weight_of=torch.tensor(2.0)) == 2 * 2**-23
    assert loss(torch.zeros(1, dtype=torch.bfloat16), weight_of=torch.tensor(2.0)) == 2 * 2**-7


def test_clamp_has_pytorchs_gradients_at_its_bounds():
    def formula(x, low, high):
        return x.clamp(0, 1) + 3 * x.clamp(low, high) + 9 * x.clamp(min=low) + 27 * x.clamp_max(1)

    x, low, high = points = torch.cartesian_prod(*[torch.tensor([0.0, 1, 2])] * 3).T
    kept = (low != high) | (x >= low)  # Below equal bounds, PyTorch 2.11 gives neither a gradient.
    leaves = [each[kept].requires_grad_() for each in points]
    found = torch.autograd.grad(lossfold.loss(formula)(*leaves, reduction="sum"), leaves)
    torch.testing.assert_close(found, torch.autograd.grad(formula(*leaves).sum(), leaves))


class Doubling(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: 2 * torch.exp(x))
    backward = staticmethod(lambda ctx, upstream: upstream)


def test_an_autograd_function_may_run_on_other_tensors():
    weight = torch.zeros((), requires_grad=True)

    def formula(x):
        for _ in range(3):
            x = torch.mul(x, Doubling.apply(weight))
        return x

    assert lossfold.loss(formula)(torch.ones(1)) == 8


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, upstream):
        return -upstream


reverse = Reversal.apply


def changed_behind_a_view(x, y):
    e = x * 2
    frozen = e.detach()
    e += 1
    return frozen


def changed_after_use(x, y):
    scale = torch.ones(3)
    scaled = x * scale
    scale += 1
    return scaled


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        (lambda x, y: (Reversal.apply(x) - y) ** 2, "autograd.Function.*detach"),
        (lambda x, y: reverse(x), "autograd.Function"),
        (lambda x, y: Doubling.apply(x), "autograd.Function"),
        (lambda x, y: x.register_hook(abs), "register_hook is not supported"),
        (lambda x, y: x if x.requires_grad else y, "requires_grad is not supported"),
        (lambda x, y: x + torch.randn_like(x), "randn_like is not supported"),
        (lambda x, y: F.dropout(x), "dropout is not supported"),
        (lambda x, y: torch.exp(x, out=y), "with these arguments"),
        (lambda x, y: torch.equal(x, y), "equal is not supported"),
        (lambda x, y: np.asarray(x), "NumPy's constructors"),
        (lambda x, y: torch.zeros(()).add_(x), "outside the formula"),
        (lambda x, y: x.long().mul_(y), "cannot be stored in place"),
        (lambda x, y: x if isinstance(x, torch.FloatTensor) else y, "`isinstance` can only"),
        (lambda x, y: lossfold.mse_loss(x, y).sqrt(), "reduction='none'"),
        (lambda x, y: lossfold.mse_loss(x, y) * y, "reduction='none'"),
        (lambda x, y: lossfold.mse_loss(x, y, reduction="sum"), "reduction='none'"),
        (lambda x, y: lossfold.mse_loss(x, y, mask=y > 0), "outer call"),
        (lambda x, y: lossfold.entropy(x), "row_loss"),
        (changed_behind_a_view, "shares its memory"),
        (changed_after_use, "after its formula has used it"),
    ],
)
def test_what_would_mean_something_else_raises(formula, advice):
    with pytest.raises(lossfold.TraceError, match=advice):
        lossfold.loss(formula)(torch.ones(3), torch.ones(3))


def test_forward_mode_refuses_no_grad_which_it_ignores():
    x = torch.ones(1)
    with pytest.raises(NotImplementedError, match="detach"):
        torch.func.jvp(lambda x: lossfold.loss(without_gradients)(x, x), (x,), (x,))


def test_a_first_call_under_no_grad_changes_nothing():
    loss, x = lossfold.loss(without_gradients), torch.ones(1, requires_grad=True)
    with torch.no_grad():
        loss(x, -x)
    loss(x, -x.detach()).backward()
    assert_close(x.grad, torch.tensor([math.e]))
