"""torch.compile, and the operators that it sees."""

import contextlib
import io
import math

import lossfold
import numpy as np
import pytest
import reference
import torch
import torch.nn.functional as F
from lossfold._torch import ops
from reference import assert_close, assert_matches, counts, predictions
from test_transforms import FIRST
from torch import func
from torch._dynamo.exc import Unsupported
from traced import focal, focal_formula


@pytest.mark.parametrize("options", [{}, {"reduction": "none"}, {"reduction": "sum", "dim": -1}], ids=str)
@pytest.mark.parametrize("filtered", [False, True])
@pytest.mark.parametrize(
    "loss", [lossfold.poisson_nll_loss, lossfold.poisson_multinomial_loss], ids=["elements", "rows"]
)
def test_opcheck(device, loss, options, filtered):
    x, y = (
        predictions(5, 4, device=device).t().detach().requires_grad_(),
        predictions(5, device=device).detach(),
    )
    filters = {"weight": 2.0, "mask": torch.tensor(True, device=device)} if filtered else {}
    recipe, arrays, *_ = loss._describe(x, y, **options, **filters)
    torch.library.opcheck(ops.reduce, ops.packed(recipe.summed(), arrays, torch.float32))

    call = ops.packed(recipe.summed(), (x.detach(), *arrays[1:]), torch.float32)
    torch.library.opcheck(ops.gradients, (ops.reduce(*call), [0], *call))


def test_inductor(device):
    module = lossfold.PoissonNLLLoss(log_input=False, full=True)
    compiled = torch.compile(lambda x, y: module(x, y), fullgraph=True)
    tensors = [predictions(8, 9, device=device), counts(8, 9, device=device)]
    assert_matches(compiled, torch.nn.PoissonNLLLoss(log_input=False, full=True), tensors)


CASES = {
    "masked mean": (
        lambda x, y: lossfold.poisson_nll_loss(x, y, mask=y > 1, ignore_nan=True),
        lambda x, y: F.poisson_nll_loss(x[y > 1], y[y > 1]),
    ),
    "zinb rows": (
        lambda x, y: lossfold.zinb_nll_loss(x, x[0], -x, y, dim=1),
        lambda x, y: reference.zinb(x, x[0], -x, y).mean(1),
    ),
    "traced": (
        lambda x, y: focal(x, y / 9, gamma=1.5, weight=0.5, dim=0, keepdim=True),
        lambda x, y: focal_formula(x, y.double() / 9, gamma=1.5).mean(0, keepdim=True),
    ),
    "cross-entropy": (
        lambda x, y: lossfold.cross_entropy(x, y.argmax(1), ignore_index=0),
        lambda x, y: F.cross_entropy(x, y.argmax(1), ignore_index=0),
    ),
    "linear": (
        lambda x, y: lossfold.linear_loss(lossfold.cross_entropy, x, x * 2, y[:, :5].argmax(1), chunk_size=3),
        lambda x, y: F.cross_entropy(F.linear(x, x * 2), y[:, :5].argmax(1)),
    ),
    "multinomial": (
        lambda x, y: lossfold.poisson_multinomial_loss(x, y, total_weight=0.5),
        lambda x, y: reference.multinomial(x, y, -1, 0.5, "log").mean(),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_full_graph_with_dynamic_shapes(device, name):
    ours, theirs = CASES[name]
    compiled = torch.compile(ours, fullgraph=True, dynamic=True, backend="aot_eager")
    for shape in ((8, 9), (5, 12)):
        assert_matches(compiled, theirs, [predictions(*shape, device=device), counts(*shape, device=device)])


@pytest.mark.parametrize(
    ("transform", "name", "fullgraph"),
    [
        ("jacrev", "traced", False),
        ("jacrev", "cross-entropy", True),
        ("jvp", "traced", True),
        ("vmap of grad", "cross-entropy", True),
    ],
)
def test_transform_inside_the_graph(device, transform, name, fullgraph):
    (ours, theirs), apply = CASES[name], FIRST[transform]
    compiled = torch.compile(lambda x, y: apply(ours, x, y), fullgraph=fullgraph, backend="aot_eager")
    x = predictions(2, 3, 4, device=device)
    y = torch.rand_like(x) + torch.arange(4, device=device)
    assert_close(compiled(x, y), apply(theirs, x.double(), y.double()))


def test_a_compiled_gradient_is_differentiated_or_raises_when_asked(device):
    def gradient_of(loss):
        return torch.compile(lambda x, y: func.grad(loss)(x, y), fullgraph=True, backend="aot_eager")

    x = predictions(3, 4, device=device)
    gradient_of(lossfold.poisson_nll_loss)(x, counts(3, 4, device=device)).sum().backward()
    assert_close(x.grad, x.double().exp() / 12)
    gradient = gradient_of(lossfold.cross_entropy)(x, torch.arange(3, device=device))
    with pytest.raises(NotImplementedError, match="no second derivatives"):
        gradient.sum().backward()


def test_a_graph_break_under_a_transform_gives_no_zeros():
    def jacobian(**keywords):
        eager = func.jacrev(lambda x: lossfold.poisson_nll_loss(x, 1, **keywords))
        try:
            return torch.compile(lambda x: eager(x), backend="aot_eager")(torch.ones(1))
        finally:
            torch.compiler.reset()

    with pytest.raises(Unsupported, match="tensors and Python's numbers"):
        jacobian(weight=np.ones(1, "f"))
    with contextlib.suppress(Unsupported):  # Some releases break the graph here, and others compile nothing.
        assert jacobian(dim=np.int64(0)).item() == pytest.approx(math.e - 1)


def test_other_arrays_run_outside_the_graph():
    x, y = predictions(9, device="cpu"), counts(9, device="cpu")
    loss = torch.compile(lambda x, y: lossfold.poisson_nll_loss(x, y), backend="aot_eager")
    both = torch.compile(lambda x, y: lossfold.poisson_nll_loss.value_and_grad(x, y), backend="aot_eager")
    for convert in (torch.Tensor.numpy, torch.Tensor.clone):
        assert_close(loss(x, convert(y)), F.poisson_nll_loss(x.double(), y.double()))
        _, (gradient,) = both(convert(x.detach()), convert(y))
        assert_close(torch.as_tensor(gradient), (x.double().exp() - y) / 9)


def test_autocast(device):
    compiled = torch.compile(lossfold.poisson_nll_loss, fullgraph=True, backend="aot_eager")
    tensors = [make(9, device=device, dtype=torch.bfloat16) for make in (predictions, counts)]
    with torch.autocast(device, torch.bfloat16):
        assert assert_matches(compiled, F.poisson_nll_loss, tensors).dtype == torch.float32


def test_a_function_is_traced_inside_the_compiled_graph():
    fresh = lossfold.loss(focal_formula)
    compiled = torch.compile(lambda x, y: fresh(x, y), fullgraph=True, backend="aot_eager")
    tensors = [predictions(9, device="cpu"), torch.rand(9)]
    assert_matches(compiled, lambda x, y: focal_formula(x, y).mean(), tensors)


@pytest.mark.parametrize("strict", [False, True])
def test_export_survives_saving(device, strict):
    x, y = predictions(8, 9, device=device), torch.rand(8, 9, device=device)
    file = io.BytesIO()
    torch.export.save(torch.export.export(focal.module(gamma=1.5), (x.detach(), y), strict=strict), file)
    file.seek(0)
    loaded = torch.export.load(file).module()
    assert_matches(loaded, lambda x, y: focal_formula(x, y, gamma=1.5).mean(), [x, y])
    with pytest.raises(RuntimeError, match="setup_context"):
        torch.func.jvp(lambda x: loaded(x, y), (x.detach(),), (y,))


def test_compiled_autograd_of_an_eager_loss(device):
    x, y = predictions(9, device=device), counts(9, device=device)
    loss = lossfold.poisson_nll_loss(x, y) * 3
    with torch._dynamo.config.patch(compiled_autograd=True):
        torch.compile(lambda: loss.backward(), backend="aot_eager")()
    assert_close(x.grad, (x.double().exp() - y) / 3)


def test_symbolic_trace(device):
    graph = torch.fx.symbolic_trace(
        lambda x, y: lossfold.cross_entropy(x, y) + lossfold.poisson_nll_loss(x, x)
    )
    tensors = [predictions(8, 9, device=device)]
    labels = torch.arange(8, device=device)
    assert_matches(
        lambda x: graph(x, labels), lambda x: F.cross_entropy(x, labels) + F.poisson_nll_loss(x, x), tensors
    )
