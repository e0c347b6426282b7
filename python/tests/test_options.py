"""The numeric options of the library's losses, as tensors."""

import math
from functools import partial

import lossfold
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from lossfold._compile.call import ELEMENT, OPTION
from lossfold._compile.definitions import library_definitions
from lossfold._compile.describe import valid_value_of, with_option_operands
from torch.nn import Parameter

INF = math.inf


def tensor(values, device="cpu"):
    return torch.tensor(values, dtype=torch.float64, device=device)


def derivatives(function, inputs, order=1):
    """The value of a sum, its gradients, and for `order` 2 those of a fixed mix of the gradients."""
    inputs = [each.detach().requires_grad_() for each in inputs]
    found = [function(*inputs).sum()]
    found += torch.autograd.grad(found[0], inputs, create_graph=order == 2, materialize_grads=True)
    if order == 2:
        mix = sum((i + 1.5) * gradient.sum() for i, gradient in enumerate(found[1:]))
        found += torch.autograd.grad(mix, inputs, materialize_grads=True)
    return found


def assert_same_derivatives(ours, theirs, inputs, order=1):
    torch.testing.assert_close(derivatives(ours, inputs, order), derivatives(theirs, inputs, order))


def tweedie(x, y, power):
    """Twice the integral of `(y - t) / t**power` from the mean to `y`, by quadrature over `log(t)`."""
    nodes, weights = (x.new_tensor(part)[:, None, None] for part in np.polynomial.legendre.leggauss(40))
    log_t = x + (y.log() - x) * (nodes + 1) / 2
    return (y.log() - x) * (weights * (y - log_t.exp()) * (log_t * (1 - power)).exp()).sum(0)


def huber(x, y, delta):
    error = (x - y).abs()
    return torch.where(error < delta, error**2 / 2, delta * (error - delta / 2))


# The loss, its option, a value for each column, and the formula. The target is positive.
ELEMENTWISE = {
    "huber": (lossfold.huber_loss, "delta", [0.1, 0.5, 1, 9], huber),
    "smooth_l1": (lossfold.smooth_l1_loss, "beta", [0.1, 0.5, 1, 9], lambda x, y, b: huber(x, y, b) / b),
    "quantile": (
        lossfold.quantile_loss,
        "q",
        [0, 0.1, 0.5, 1],
        lambda x, y, q: torch.where(x < y, q * (y - x), (1 - q) * (x - y)),
    ),
    "bce": (
        lossfold.bce_with_logits_loss,
        "pos_weight",
        [0, 0.5, 1, 9],
        lambda x, y, w: -w * y * F.logsigmoid(x) - (1 - y) * F.logsigmoid(-x),
    ),
    "tweedie": (lossfold.tweedie_deviance_loss, "power", [1, 1.5, 2, 3.5], tweedie),
    "poisson": (
        partial(lossfold.poisson_nll_loss, link="softplus"),
        "eps",
        [0, 1e-8, 0.5, 2],
        lambda x, y, eps: F.softplus(x) - y * (F.softplus(x) + eps).log(),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ELEMENTWISE)
def test_an_elementwise_option_has_two_derivatives(device, name):
    loss, option, values, formula = ELEMENTWISE[name]
    x, y = (torch.randn(9, 4, dtype=torch.float64, device=device) for _ in range(2))
    assert_same_derivatives(
        lambda x, y, value: loss(x, y, reduction="sum", **{option: value}),
        formula,
        [x, y.exp(), tensor(values, device)],
        order=2,
    )


@pytest.mark.slow
def test_the_tweedie_power_at_a_target_of_zero(device):
    inputs = [tensor([-2, 0.5, 3], device), tensor([1, 1.3, 1.9], device)]
    assert_same_derivatives(
        lambda x, p: lossfold.tweedie_deviance_loss(x, torch.zeros_like(x), power=p, reduction="sum"),
        lambda x, p: 2 * torch.exp((2 - p) * x) / (2 - p),
        inputs,
        order=2,
    )


@pytest.mark.slow
def test_eps_has_the_derivative_of_the_variance_that_it_replaces(device):
    mean, variance, y = tensor([[1, 2, 3], [0, 0.25, 4], [0.5, 0, 1]], device)

    def theirs(eps):
        floor = torch.maximum(variance, eps)
        return ((2 * math.pi * floor).log() + (mean - y) ** 2 / floor) / 2

    ours = partial(lossfold.normal_nll_loss, mean, variance, y, full=True, reduction="sum")
    assert_same_derivatives(lambda eps: ours(eps=eps), theirs, [tensor(0.5, device)])


def cross_entropy(logits, labels, smoothing, scale, cap, z_loss):
    """Each option has one number for each row."""
    z = logits * scale[:, None]
    z = z if cap is None else cap[:, None] * torch.tanh(z / cap[:, None])
    plain, uniform = F.cross_entropy(z, labels, reduction="none"), -z.log_softmax(-1).mean(-1)
    return (1 - smoothing) * plain + smoothing * uniform + z_loss * z.logsumexp(-1) ** 2


def ours_with(labels, **keywords):
    return lambda logits, smoothing, scale, cap, z_loss: lossfold.cross_entropy(
        logits, labels, label_smoothing=smoothing, logit_scale=scale, soft_cap=cap, z_loss=z_loss, **keywords
    )


def test_cross_entropys_options_for_each_row(device):
    logits, labels = torch.randn(3, 7, dtype=torch.float64, device=device), torch.arange(3, device=device)
    options = tensor([[0, 0.2, 1], [1, 0.5, 3], [2, 0.5, 30], [0.1, 0, 1]], device)
    assert_same_derivatives(
        ours_with(labels, reduction="sum"),
        lambda logits, *options: cross_entropy(logits, labels, *options),
        [logits, *options],
    )


def test_a_masked_class_adds_nothing_to_an_options_gradient(device):
    logits, label = tensor([[2, -INF, 0.5, -1]], device), torch.tensor([2], device=device)
    ours = ours_with(label, reduction="sum")
    zero, scale, cap = tensor([[0], [1.25], [3]], device)
    value, by_logits, by_smoothing, by_scale, by_cap, by_z_loss = derivatives(
        ours, [logits, zero, scale, zero, zero]
    )
    expected = derivatives(
        lambda kept, scale, z_loss: cross_entropy(kept, label - 1, zero, scale, None, z_loss),
        [logits[:, [0, 2, 3]], scale, zero],
    )
    torch.testing.assert_close([value, by_logits[:, [0, 2, 3]], by_scale, by_z_loss], expected)
    assert by_scale.item() == pytest.approx(1.2445895)
    assert (by_logits[0, 1], by_cap, by_smoothing) == (0, 0, INF)  # Any smoothing makes this loss infinite.

    # A cap turns a masked logit into minus the cap, as it does any that is low enough.
    options = [zero + 0.1, scale, cap, zero]
    torch.testing.assert_close(
        derivatives(ours, [logits, *options]),
        derivatives(lambda z, *options: cross_entropy(z, label, *options), [logits.clamp(-1e3), *options]),
    )


@pytest.mark.slow
def test_learned_smoothing_with_class_weights_and_with_probabilities(device):
    logits, soft = torch.randn(2, 5, 4, dtype=torch.float64, device=device)
    weight = tensor([0.5, 2, 1, 4], device)
    for target in (torch.tensor([0, 3, -100, 1, 1], device=device), soft.softmax(-1)):
        # The loss is linear in the smoothing.
        ends = [F.cross_entropy(logits, target, weight, label_smoothing=end) for end in (0.0, 1.0)]
        ours = partial(lossfold.cross_entropy, logits, target, weight)
        found = derivatives(lambda smoothing, ours=ours: ours(label_smoothing=smoothing), [tensor(0, device)])
        torch.testing.assert_close(found, [ends[0], ends[1] - ends[0]])


def divergence(p, q):
    return (q * (q / p).log()).sum(-1)


DIVERGENCES = {
    "forward_kl": divergence,
    "reverse_kl": lambda p, q: divergence(q, p),
    "jensen_shannon": lambda p, q: (divergence((p + q) / 2, p) + divergence((p + q) / 2, q)) / 2,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", DIVERGENCES)
def test_a_learned_temperature_with_a_masked_class(device, name):
    student, teacher = torch.randn(2, 3, 6, dtype=torch.float64, device=device)
    masked = partial(F.pad, pad=(1, 0), value=-INF)
    assert_same_derivatives(
        lambda x, t: getattr(lossfold, name)(masked(x), masked(teacher), temperature=t, reduction="sum"),
        lambda x, t: DIVERGENCES[name]((x / t[:, None]).softmax(-1), (teacher / t[:, None]).softmax(-1)),
        [student, tensor([0.5, 1, 4], device)],
    )


@pytest.mark.slow
def test_a_learned_beta_of_jensen_shannon(device):
    student, teacher = torch.randn(2, 3, 6, dtype=torch.float64, device=device)

    def theirs(x, temperature, beta):
        p, q = (x / temperature[:, None]).softmax(-1), (teacher / temperature[:, None]).softmax(-1)
        middle = torch.lerp(p, q, beta[:, None])
        return (1 - beta) * divergence(middle, p) + beta * divergence(middle, q)

    assert_same_derivatives(
        lambda x, t, beta: lossfold.jensen_shannon(x, teacher, temperature=t, beta=beta, reduction="sum"),
        theirs,
        [student, tensor([0.5, 1, 4], device), tensor([0.1, 0.5, 0.8], device)],
    )


@pytest.mark.slow
def test_the_eps_of_a_pearson_distance(device):
    x, y = tensor([[[0.1, 0, 0.2], [5, 0, -3]], [[1, 4, 2], [1, 0, 7]]], device)

    def theirs(eps):
        u, v = x - x.mean(-1, True), y - y.mean(-1, True)
        return 1 - (u * v).sum(-1) / u.norm(dim=-1).clamp(eps) / v.norm(dim=-1).clamp(eps)

    ours = partial(lossfold.pearson_distance, x, y, reduction="sum")
    assert_same_derivatives(lambda eps: ours(eps=eps), theirs, [tensor(0.5, device)])


@pytest.mark.slow
@pytest.mark.parametrize("order", [1, 2])
def test_the_options_of_a_poisson_multinomial(device, order):
    x, y = torch.rand(2, 3, 6, dtype=torch.float64, device=device)

    def theirs(x, weight, eps):
        p = x + eps
        total = p.sum(-1)
        return (weight * (total - y.sum(-1) * total.log()) - (y * (p / total[:, None]).log()).sum(-1)) / 6

    ours = partial(lossfold.poisson_multinomial_loss, link="identity", per_position=True, reduction="sum")
    inputs = [x, tensor([0, 0.2, 1], device), tensor(0.25, device)]
    assert_same_derivatives(lambda x, weight, eps: ours(x, y, -1, weight, eps), theirs, inputs, order)


def test_a_tensor_outside_the_domain_gives_nan_and_a_number_raises(device):
    x = tensor([4] * 5, device)
    value, by_x, by_delta = derivatives(
        lambda x, delta: lossfold.huber_loss(x, torch.ones_like(x), delta=delta, reduction="sum"),
        [x, tensor([2, 0, -1, INF, math.nan], device)],
    )
    assert value.isnan()
    assert (by_x[0], by_delta[0]) == (2, 1)
    assert torch.stack([by_x, by_delta])[:, 1:].isnan().all()

    logits, labels = tensor([[1, 2]] * 4, device), torch.zeros(4, dtype=torch.long, device=device)
    options = tensor([[1.5, 0, 0, 0], [1, 0, 1, 1], [0, 0, -1, 0], [0, 0, 0, -1]], device)
    assert derivatives(ours_with(labels, reduction="sum"), [logits, *options])[1].isnan().all()
    with pytest.raises(ValueError, match="label_smoothing must be finite and between 0 and 1, but is 2"):
        lossfold.cross_entropy(logits, labels, label_smoothing=2, logit_scale=options[1])


def test_modules_learn_parameters_and_hold_other_tensors_as_buffers():
    learned, fixed = Parameter(tensor(2)), tensor(0.5)
    for module, names in (
        (lossfold.cross_entropy.module(logit_scale=learned, z_loss=fixed), ("logit_scale", "z_loss")),
        (
            lossfold.CrossEntropyLoss(logit_scale=learned, label_smoothing=fixed),
            ("logit_scale", "label_smoothing"),
        ),
        (lossfold.CrossEntropyLoss(label_smoothing=learned, soft_cap=fixed), ("label_smoothing", "soft_cap")),
        (lossfold.PoissonNLLLoss(weight=learned, eps=fixed), ("weight", "eps")),
        (lossfold.PoissonMultinomialLoss(total_weight=learned, eps=fixed), ("total_weight", "eps")),
    ):
        assert dict(module.named_parameters()) == {names[0]: learned}
        assert dict(module.named_buffers()) == {names[1]: fixed}

    module = lossfold.huber_loss.module(delta=learned)
    module(tensor([4]), tensor([1])).backward()
    assert learned.grad == 1


def test_no_option_is_read_on_the_host():
    logits, labels = torch.empty(3, 5, device="meta"), torch.empty(3, dtype=torch.long, device="meta")
    option = torch.empty((), device="meta")  # It has no value to read.
    results = [
        ours_with(labels)(logits, option, option, option, option),
        lossfold.poisson_nll_loss(logits, logits, False, eps=option),
        lossfold.normal_nll_loss(logits, logits, logits, eps=option),
        lossfold.poisson_multinomial_loss(logits, logits, total_weight=option, eps=option),
        lossfold.cosine_distance(logits, logits, eps=option),
        lossfold.forward_kl(logits, logits, temperature=option),
    ]
    assert all(result.is_meta and result.shape == () for result in results)


def test_an_option_under_torch_func(device):
    x, y, deltas = tensor([[4, 0.5, -3], [1, 0, 0], [0.25, 2, 5]], device)

    def each_delta(loss):
        return torch.func.vmap(torch.func.grad_and_value(lambda delta: loss(x, y, delta=delta).mean()))(
            deltas
        )

    torch.testing.assert_close(each_delta(lossfold.huber_loss), each_delta(huber))


def test_an_option_under_torch_compile(device):
    logits, labels = torch.randn(3, 7, dtype=torch.float64, device=device), torch.arange(3, device=device)

    @torch.compile(fullgraph=True, backend="aot_eager")
    def compiled(logits, scale, smoothing):
        return lossfold.cross_entropy(logits, labels, label_smoothing=smoothing, logit_scale=scale)

    for smoothing in (0.1, 0.2, 0.3):
        assert_same_derivatives(
            partial(compiled, smoothing=smoothing),
            lambda z, scale, smoothing=smoothing: F.cross_entropy(
                z * scale, labels, label_smoothing=smoothing
            ),
            [logits, tensor(1 + smoothing, device)],
        )


def test_an_option_may_be_a_numpy_array():
    x, y, delta = np.array([[4.0, 4], [1, 1], [2, 5]])
    for library in (np.asarray, torch.tensor):
        value, (by_x, by_delta) = lossfold.huber_loss.value_and_grad(
            library(x), library(y), delta=library(delta), reduction="sum", wrt=(0, "delta")
        )
        assert (value, *by_x, *by_delta) == (4 + 4.5, 2, 3, 1, 0)
    with pytest.raises(ValueError, match="wrt names 'delta', which must be"):
        lossfold.huber_loss.value_and_grad(x, y, delta=2.0, wrt="delta")
    assert lossfold.huber_loss(torch.tensor(x), torch.tensor(y), delta=delta, reduction="sum") == value


def test_the_build_found_every_library_functor():
    for each in library_definitions():
        state = lossfold._C.construct(each.cpp_type, [valid_value_of(name) for name in each.options])
        assert len(state) >= 8 * len(each.options)


def test_numbers_become_operands_on_request():
    x = tensor([4])
    call = lossfold.huber_loss._describe(x, x, delta=2)
    assert (call.recipe.functor.kinds, call.recipe.options) == ((ELEMENT, ELEMENT), (2,))
    stateless = with_option_operands(call)
    assert (stateless.recipe.functor.kinds, stateless.recipe.options) == ((OPTION, ELEMENT, ELEMENT), ())
    assert stateless.arrays == (2, x, x)
    assert with_option_operands(stateless) is stateless
    with pytest.raises(ValueError, match="delta must be finite"):
        with_option_operands(lossfold.huber_loss._describe(x, x, delta=-2))
