"""A loss of `linear` gives what the layer and then the loss give."""

import lossfold
import pytest
import torch
import torch.nn.functional as F
from lossfold._torch import head_driver
from reference import assert_close, assert_matches, counts
from torch.utils.checkpoint import checkpoint
from traced import policy, policy_formula


def layer(device, dtype=torch.float32, rows=(3, 7), classes=43):
    shapes = [(*rows, 16), (classes, 16), (classes,)]
    return [(torch.randn(shape) / 2).to(device, dtype).requires_grad_() for shape in shapes]


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_cross_entropy(device, reduction):
    labels, classes = torch.randint(43, (3, 7), device=device), torch.rand(43, device=device)
    labels[1, 2:] = -100
    assert_matches(
        lambda h, w, b: lossfold.linear_loss(
            lossfold.cross_entropy, h, w, labels, weight=classes, bias=b, reduction=reduction, chunk_size=4
        ),
        lambda h, w, b: F.cross_entropy(F.linear(h, w, b).mT, labels, classes.double(), reduction=reduction),
        layer(device),
    )


def test_traced_loss_over_some_axes(device):
    action, advantage = torch.randint(43, (3, 7), device=device), torch.randn(3, 1, device=device)
    hidden, weight, _ = layer(device)
    assert_matches(
        lambda h, w: lossfold.linear_loss(policy, h, w, action, advantage, dim=1, chunk_size=5),
        lambda h, w: policy_formula(h @ w.T, action, advantage).mean(1),
        [hidden, weight.detach()],
    )


@pytest.mark.parametrize("autocast", [False, True])
def test_weights_gradient_is_summed_in_float32(device, autocast):
    """In bfloat16, a sum of 300 equal chunks would stop growing."""
    hidden, weight, _ = layer(device, torch.float32 if autocast else torch.bfloat16, rows=(1,))
    labels = torch.zeros(300, dtype=torch.long, device=device)

    def gradient(rows):
        with torch.autocast(device, torch.bfloat16, enabled=autocast):
            loss = lossfold.linear_loss(
                lossfold.cross_entropy, hidden.expand(rows, 16), weight, labels[:rows], chunk_size=1
            )
        assert loss.dtype == torch.float32
        return torch.autograd.grad(loss, weight)[0]

    assert_close(gradient(300), gradient(1).double())


def test_second_backward_pass_and_no_rows(device):
    hidden, weight, _ = layer(device)
    labels = torch.randint(43, (3, 7), device=device)
    loss = 3 * lossfold.linear_loss(lossfold.cross_entropy, hidden, weight, labels)
    first, second = (torch.autograd.grad(loss, weight, retain_graph=True)[0] for _ in range(2))
    assert_close(second, first.double())
    empty = lossfold.linear_loss(lossfold.cross_entropy, hidden[:0], weight, labels[:0], reduction="sum")
    assert empty == 0
    assert not torch.autograd.grad(empty, weight)[0].any()


def test_what_is_unsupported_raises():
    hidden, weight, _ = layer("cpu")
    labels, logits = torch.randint(43, (3, 7)), torch.zeros(3, 7, 43, requires_grad=True)
    head = lossfold.linear(hidden, weight)
    with pytest.raises(ValueError, match="along its last axis"):
        lossfold.entropy(head, axis=1)
    with pytest.raises(TypeError, match="cannot be a weight, a mask, or a target"):
        lossfold.mse_loss(logits, head, ignore_nan=True)
    with pytest.raises(TypeError, match="never stored"):
        head[:, :-1]
    with pytest.raises(TypeError, match="hidden must be a tensor"):
        lossfold.linear(hidden.detach().numpy(), weight.detach().numpy())
    with pytest.raises(TypeError, match="backward"):
        lossfold.entropy.value_and_grad(head)
    with pytest.raises(TypeError, match="bias or an offset"):
        lossfold.linear(hidden, weight, weight[:, 0], bias=weight[:, 0])
    with pytest.raises(ValueError, match="must have shapes"):
        lossfold.linear_loss(lossfold.cross_entropy, hidden, weight.T, labels)
    with pytest.raises(TypeError, match="weight must be a tensor of 16 to 64-bit floats, not Linear"):
        lossfold.linear_loss(lossfold.cross_entropy, hidden, torch.nn.Linear(16, 43), labels)
    with pytest.raises(NotImplementedError, match="second derivatives"):
        torch.autograd.grad(
            lossfold.linear_loss(lossfold.cross_entropy, hidden, weight, labels), weight, create_graph=True
        )
    with pytest.raises(NotImplementedError, match=r"torch\.func"):
        torch.func.grad(lambda h: lossfold.linear_loss(lossfold.cross_entropy, h, weight, labels))(hidden)


@pytest.fixture(params=["own", "16-bit"])
def products(request, device, monkeypatch):
    """The CPU can also round and pad the products' operands as a GPU does."""
    if request.param == "own":
        return
    if device == "cuda":
        pytest.skip("those are a GPU's own products")
    multiply = head_driver._multiply
    monkeypatch.setattr(head_driver, "_operand_type", lambda product, _: product)
    monkeypatch.setattr(head_driver, "_alignment", lambda _: 8)

    def in_float(result, a, b, adds):
        multiply(result, a.float(), b.float(), adds)

    monkeypatch.setattr(head_driver, "_multiply", in_float)


def relative_error(actual, expected):
    return ((actual.double() - expected).norm() / expected.norm()).item()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("autocast", [False, True])
def test_logits_are_not_rounded(device, products, dtype, autocast):
    stored = {"dtype": torch.float32 if autocast else dtype, "device": device}
    hidden = torch.ones(1, 2, **stored)
    weight = torch.tensor([[32, 0.125], [32, 0], [31, 0.875]], **stored)
    label = torch.zeros(1, dtype=torch.long, device=device)
    bias = torch.tensor([300.001, 300.002, 300], device=device).to(stored["dtype"])
    with torch.autocast(device, dtype, enabled=autocast):
        plain = lossfold.linear_loss(lossfold.log_probability, hidden, weight, label)
        biased = lossfold.linear_loss(lossfold.log_probability, hidden, weight, label, bias=bias)
    assert plain.item() == pytest.approx(-0.97881, abs=1e-5)
    expected = F.linear(hidden.double(), weight.double(), bias.double()).log_softmax(-1)[0, 0]
    assert biased.item() == pytest.approx(expected.item(), abs=3e-5)


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize(("autocast", "scale"), [(True, 65536), (True, 1), (False, 2**24)])
def test_small_float16_gradients(device, products, reduction, autocast, scale):
    """Slopes of about 1e-8, which grow from one chunk to the next."""
    shapes = [(6, 8), (50_000, 8), (50_000,)]
    halves = [(torch.randn(shape) / 4).half().to(device) for shape in shapes]
    layer = [(each.float() if autocast else each).requires_grad_() for each in halves]
    exact = [each.detach().double().requires_grad_() for each in halves]
    teacher = torch.randn(6, 50_000, device=device)
    weights = torch.tensor([0, 0, 0.01, 0.02, 1, 1], device=device)
    with torch.autocast(device, torch.float16, enabled=autocast):
        loss = lossfold.linear_loss(
            lossfold.forward_kl,
            *layer[:2],
            teacher,
            bias=layer[2],
            temperature=20,
            weight=weights,
            reduction=reduction,
            chunk_size=2,
        )
    student, target = (F.linear(*exact) / 20).log_softmax(-1), (teacher.double() / 20).log_softmax(-1)
    expected = (target.exp() * (target - student)).sum(-1) @ weights.double()
    expected = expected / weights.sum() if reduction == "mean" else expected
    gradients = [torch.autograd.grad(scale * loss.sum(), layer), torch.autograd.grad(scale * expected, exact)]
    for actual, reference in zip(*gradients, strict=True):
        assert relative_error(actual, reference) < 1e-3


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("how", ["ignored", "mask", "weight", "index"])
def test_padding_reaches_no_gradient(device, products, dtype, how):
    hidden, weight, bias = inputs = layer(device, dtype, rows=(5,))
    keep = torch.tensor([1, 0, 0, 1, 0], dtype=torch.bool, device=device)
    padding = -100 if how == "ignored" else 43
    labels = torch.tensor([3, padding, padding, 7, padding], device=device)
    with torch.no_grad():
        hidden[1], hidden[2, 0] = torch.nan, torch.inf
    keywords = {"mask": {"mask": keep}, "weight": {"weight": keep.float()}, "index": {"reduction": "none"}}
    loss = lossfold.linear_loss(
        lossfold.log_probability, hidden, weight, labels, bias=bias, chunk_size=2, **keywords.get(how, {})
    )
    loss = loss[keep].mean() if how == "index" else loss
    exact = [each.detach().double().requires_grad_() for each in inputs]
    expected = -F.cross_entropy(F.linear(exact[0][keep], *exact[1:]), labels[keep])
    assert_close(loss, expected)
    for actual, reference in zip(
        torch.autograd.grad(loss, inputs), torch.autograd.grad(expected, exact), strict=True
    ):
        assert relative_error(actual, reference) < (1e-3 if dtype == torch.float16 else 1e-6)


def test_kept_nan_reaches_the_weights_gradient(device, products):
    """A loss scaler relies on that."""
    hidden, weight, _ = layer(device, torch.float16, rows=(3,))
    with torch.no_grad():
        hidden[0, 0] = torch.inf
    labels = torch.zeros(3, dtype=torch.long, device=device)
    loss = lossfold.linear_loss(lossfold.log_probability, hidden, weight, labels, chunk_size=2)
    by_hidden, by_weight = torch.autograd.grad(loss, (hidden, weight), retain_graph=True)
    assert by_weight.isnan().any()
    assert by_hidden[1:].isfinite().all()
    unused = lossfold.linear_loss(lossfold.log_probability, hidden, weight, labels)
    assert not torch.autograd.grad(0 * unused, weight)[0].any()


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_every_tensor_gets_its_gradient(device, reduction):
    """One that all rows share, one for each row, a whole row for each, and one for each class."""

    def kl(h, w, teacher, temperature, weights):
        student, target = ((x / temperature).log_softmax(-1) for x in (h @ w.T, teacher))
        each = (target.exp() * (target - student)).sum(-1) * weights
        return each if reduction == "none" else each.sum() / weights.expand(3, 7).sum()

    others = [torch.randn(3, 7, 43), torch.tensor(1.5), torch.rand(3, 1)]
    assert_matches(
        lambda h, w, teacher, temperature, weights: lossfold.linear_loss(
            lossfold.forward_kl,
            h,
            w,
            teacher,
            temperature=temperature,
            weight=weights,
            reduction=reduction,
            chunk_size=4,
        ),
        kl,
        [*layer(device)[:2], *(each.to(device).requires_grad_() for each in others)],
    )

    labels = torch.randint(43, (3, 7), device=device)

    def weighted(h, w, classes):
        each = F.cross_entropy((h @ w.T).mT, labels, reduction="none") * classes[labels]
        return each if reduction == "none" else each.sum() / classes[labels].sum()

    assert_matches(
        lambda h, w, classes: lossfold.linear_loss(
            lossfold.cross_entropy, h, w, labels, classes, reduction=reduction, chunk_size=4
        ),
        weighted,
        [*(each.detach() for each in layer(device)[:2]), torch.rand(43, device=device).requires_grad_()],
    )


@pytest.fixture
def product_count(monkeypatch):
    """Takes a step, and gives its multiplications as a number of products over all 21 rows of `layer`."""
    multiply, sizes = head_driver._multiply, []

    def counting(result, a, b, adds):
        sizes.append(result.numel() * a.shape[1])
        multiply(result, a, b, adds)

    def count(step):
        sizes.clear()
        step()
        return sum(sizes) / (21 * 16 * 48)

    monkeypatch.setattr(head_driver, "_multiply", counting)
    return count


def test_no_product_is_wasted(device, product_count):
    hidden, weight, _ = layer(device, classes=48)
    labels, upstream = torch.randint(48, (3, 7), device=device), torch.rand(3, 7, device=device) + 1
    padded = labels.where(torch.arange(3, device=device)[:, None] > 0, -100)

    def step(weight, labels, reduce=lambda loss: loss, **keywords):
        logits = lossfold.linear(hidden, weight)
        return product_count(lambda: reduce(lossfold.log_probability(logits, labels, **keywords)).backward())

    assert step(weight, labels) == 3
    assert step(weight, padded) == 2
    assert step(weight.detach(), labels) == 2
    assert step(weight.detach(), labels, lambda each: (each * upstream).sum(), reduction="none") == 2
    assert step(weight.detach(), labels, lambda each: each @ upstream[:, 0], dim=1) == 2
    assert (
        step(weight, labels, lambda each: each[0].sum(), reduction="none") == 2
    )  # All rows, and 3 of a third.
    with torch.no_grad():
        assert product_count(lambda: lossfold.log_probability(lossfold.linear(hidden, weight), labels)) == 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_each_rows_upstream_with_a_frozen_weight(device, products, dtype):
    hidden, weight, _ = layer(device, dtype, rows=(6,))
    labels = torch.tensor([1, -100, 42, 0, 43, 7], device=device)
    upstream = torch.tensor([2, 1, -1e-12, 0, 0, 3], device=device)
    each = lossfold.log_probability(lossfold.linear(hidden, weight.detach()), labels, reduction="none")
    exact = hidden.detach().double().requires_grad_()
    expected = -F.cross_entropy(exact @ weight.double().T, labels.where(labels < 43, 0), reduction="none")
    (ours,), (theirs,) = (
        torch.autograd.grad(each, hidden, upstream),
        torch.autograd.grad(expected, exact, upstream),
    )
    assert not ours[[1, 3, 4]].any()
    for row in (0, 2, 5):
        assert relative_error(ours[row], theirs[row]) < (1e-6 if dtype == torch.float32 else 2**-7)


@pytest.mark.parametrize("learns", [False, True])
def test_a_teachers_head(device, learns):
    keep = torch.rand(3, 7, device=device) < 0.6

    def kl(h, w, b, teacher_h, teacher_w):
        log_q, log_p = F.linear(h, w, b).log_softmax(-1), F.linear(teacher_h, teacher_w).log_softmax(-1)
        return (log_p.exp() * (log_p - log_q)).sum(-1)[keep].mean()

    teacher = [torch.randn(shape, device=device, requires_grad=learns) for shape in [(3, 7, 5), (43, 5)]]
    assert_matches(
        lambda h, w, b, *own: lossfold.forward_kl(
            lossfold.linear(h, w, b), lossfold.linear(*own, chunk_size=5), mask=keep
        ),
        kl,
        [*layer(device), *teacher],
    )


@pytest.mark.parametrize(
    ("reduction", "dim"),
    [("mean", None), ("none", None), ("sum", -1), ("mean", (0, 2)), ("mean", (0, 1)), ("sum", 1)],
)
def test_elementwise_loss(device, reduction, dim):
    """With a number for each class that has a gradient, a NumPy target, and a mask that drops whole rows."""
    y, keep = counts(3, 7, 43, device=device), torch.rand(3, 7, 43, device=device) < 0.8
    keep[1, 2] = False
    target = y.numpy() if device == "cpu" else y

    def theirs(h, w, b, weights):
        z = F.linear(h, w, b)
        each = (z.exp() - y * z) * keep * weights
        if reduction == "none":
            return each
        total = each.sum(dim, keepdim=True)
        return total if reduction == "sum" else total / (keep * weights).sum(dim, keepdim=True)

    keywords = {"reduction": reduction, "dim": dim, "keepdim": reduction != "none", "mask": keep}
    assert_matches(
        lambda h, w, b, weights: lossfold.poisson_nll_loss(
            lossfold.linear(h, w, b, chunk_size=8), target, weight=weights, **keywords
        ),
        theirs,
        [*layer(device), (torch.rand(43, device=device) + 0.5).requires_grad_(dim != (0, 1))],
    )


def scored_formula(z, label):
    log_p = z.log_softmax(-1)
    chosen = log_p.gather(-1, label[..., None])[..., 0]
    return -chosen, -(log_p.exp() * log_p).sum(-1), chosen > -3.5


scored = lossfold.row_loss(scored_formula, per_row="label")


@pytest.mark.parametrize("compiled", [False, True])
def test_several_results(device, product_count, compiled):
    hidden, weight, _ = inputs = layer(device, classes=48)
    labels, keep = (
        torch.randint(48, (3, 7), device=device),
        torch.arange(21, device=device).view(3, 7) % 3 > 0,
    )

    def step(hidden, weight):
        return scored(lossfold.linear(hidden, weight), labels, mask=keep, reduction=("mean", "none", "sum"))

    step = torch.compile(step, fullgraph=True, backend="aot_eager") if compiled else step
    exact = [each.detach().double().requires_grad_() for each in inputs[:2]]
    each = scored_formula(F.linear(*exact), labels)
    expected = each[0][keep].mean(), each[1] * keep, each[2][keep].sum()
    found = step(hidden, weight)
    assert_close(found[0], expected[0])
    assert_close(found[1], expected[1])
    assert found[2].dtype == torch.int64
    assert found[2] == expected[2]

    for total in (
        lambda both: both[0],
        lambda both: both[1][1].sum(),
        lambda both: both[0] - both[1].sum() / 7,
    ):
        ours = torch.autograd.grad(total(step(hidden, weight)), (hidden, weight))
        for actual, theirs in zip(
            ours, torch.autograd.grad(total(expected), exact, retain_graph=True), strict=True
        ):
            assert_close(actual, theirs)
    assert product_count(lambda: step(hidden, weight)[0].backward()) == 2  # Three, of two thirds of the rows.


@pytest.mark.parametrize("how", ["plain", "reentrant", "checkpoint", "compiled", "dynamic"])
def test_tied_weights(device, how):
    tokens, labels = torch.randint(43, (2, 3, 7), device=device)
    labels[0, :3] = -100

    def ours(weight):
        return lossfold.log_probability(lossfold.linear(weight[tokens].tanh()[:, :-1], weight), labels[:, 1:])

    def theirs(weight):
        return -F.cross_entropy(F.linear(weight[tokens].tanh()[:, :-1], weight).mT, labels[:, 1:])

    steps = {
        "plain": ours,
        "reentrant": lambda weight: checkpoint(ours, weight, use_reentrant=True),
        "checkpoint": lambda weight: checkpoint(ours, weight, use_reentrant=False),
        "compiled": torch.compile(ours, fullgraph=True),
        "dynamic": torch.compile(ours, fullgraph=True, dynamic=True, backend="aot_eager"),
    }
    weight = layer(device)[1]
    exact = weight.detach().double().requires_grad_()
    for each in (steps[how](weight), theirs(exact)):
        (3 * each).backward()
    assert_close(weight.grad, exact.grad)


def test_a_head_is_the_product_as_it_was_when_linear_was_called():
    hidden, weight, _ = layer("cpu")
    labels, logits = torch.randint(43, (3, 7)), lossfold.linear(hidden, weight)
    with torch.no_grad():
        frozen = lossfold.linear(hidden, weight)
    with torch.autocast("cpu", torch.bfloat16):
        rounded = lossfold.linear(hidden, weight)
    assert not lossfold.log_probability(frozen, labels).requires_grad
    assert not lossfold.log_probability(logits.detach(), labels).requires_grad
    exact = F.linear(hidden.bfloat16().double(), weight.bfloat16().double())
    assert_close(lossfold.log_probability(rounded, labels), -F.cross_entropy(exact.mT, labels))

    with torch.no_grad():
        weight += 1
    for head in (logits, frozen):
        with pytest.raises(RuntimeError, match="changed in place"):
            lossfold.log_probability(head, labels)


def test_a_captured_step_sees_the_labels_of_each_replay(cuda):
    hidden, weight, _ = layer(cuda, torch.bfloat16)
    labels = torch.randint(43, (3, 7), device=cuda)

    def step():
        loss = lossfold.log_probability(lossfold.linear(hidden, weight, chunk_size=8), labels)
        return loss, *torch.autograd.grad(loss, (hidden, weight))

    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
        with torch.cuda.graph(graph, stream=stream):
            captured = step()
        labels[1] = -100
        hidden.data[1] = torch.nan
        graph.replay()
        for actual, expected in zip(captured, step(), strict=True):
            assert_close(actual, expected)


def test_exported_graph_has_gradients(device):
    labels = torch.randint(43, (3, 7), device=device)

    class Head(torch.nn.Module):
        def forward(self, hidden, weight):
            return lossfold.linear_loss(lossfold.log_probability, hidden, weight, labels)

    inputs = layer(device)[:2]
    exported = torch.export.export(Head(), tuple(inputs)).module()
    assert_matches(exported, lambda h, w: -F.cross_entropy((h @ w.T).mT, labels), inputs)


@pytest.mark.parametrize("transformed", [False, True])
def test_zero_upstream_without_a_layer(device, transformed):
    def gradient(loss, x):
        if transformed:
            return torch.func.grad(loss)(x)
        return torch.autograd.grad(loss(x.requires_grad_()), x)[0]

    x = torch.tensor([[0, 0], [torch.nan, 1], [2, 1]], device=device)
    labels = torch.tensor([0, 0, -1], device=device)
    by_rows = gradient(lambda x: lossfold.log_probability(x, labels, reduction="none")[0], x)
    assert by_rows.tolist() == [[0.5, -0.5], [0, 0], [0, 0]]
    by_elements = gradient(lambda x: lossfold.mse_loss(x, 1, reduction="none")[2].sum(), x)
    assert by_elements.tolist() == [[0, 0], [0, 0], [2, 0]]
    assert not gradient(lambda x: 0 * lossfold.mse_loss(x, 1), x).any()


@pytest.mark.parametrize("classes", [100, 5000, 300_000])
@pytest.mark.parametrize("axis", [0, 1])
def test_zero_upstream_for_long_rows(device, classes, axis):
    """On a GPU each of these has another team of threads."""
    x = torch.randn(4, classes, device=device).movedim(1, axis).contiguous().requires_grad_()
    labels = torch.tensor([5, -1, 7, classes], device=device)
    kept = lossfold.log_probability(x, labels, axis=axis, reduction="none")[::2]
    exact = x.detach().double().requires_grad_()
    expected = -F.cross_entropy(exact.movedim(axis, 1)[::2], labels[::2], reduction="sum")
    assert_close(torch.autograd.grad(kept.sum(), x)[0], torch.autograd.grad(expected, exact)[0])
