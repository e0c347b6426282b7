"""A traced function follows the attributes, closures and globals that it reads."""

import copy
import io
import math
import pickle
import types

import lossfold
import pytest
import torch

BETA = 1.0
SETTINGS = types.SimpleNamespace(beta=1.0)
TABLE = {"beta": 1.0}


def distance(x, y):
    return abs(x - y)


def by_helper(x, y):
    return BETA * distance(x, y)


class Criterion(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.beta = 1.0
        self.register_buffer("buffer", torch.ones(()))
        self.log_scale = torch.nn.Parameter(torch.zeros(()))
        self.by_closure = lossfold.loss(lambda x, y: self.beta * abs(x - y))
        self.by_method = lossfold.loss(self.method)
        self.by_property = lossfold.loss(lambda x, y: self.current * abs(x - y))
        self.by_buffer = lossfold.loss(lambda x, y: self.buffer * abs(x - y))
        self.learned = lossfold.loss(lambda x, y: self.beta * (y - x / self.log_scale.exp()) ** 2)

    @property
    def current(self):
        return self.beta

    def method(self, x, y):
        return self.beta * abs(x - y)

    def forward(self, x, y):
        return self.learned(x, y)


@pytest.fixture
def pair(device):
    return torch.tensor([3.0], device=device), torch.tensor([1.0], device=device)


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
def test_numbers_change_without_compiling(pair, capfd, monkeypatch, compiled):
    module, beta = Criterion(), 1.0
    losses = [
        module.by_closure,
        module.by_method,
        module.by_property,
        lossfold.loss(by_helper),
        lossfold.loss(lambda x, y: beta * abs(x - y)),
        lossfold.loss(lambda x, y: SETTINGS.beta * abs(x - y)),
        lossfold.loss(lambda x, y: math.sqrt(TABLE["beta"] ** 2) * abs(x - y)),
    ]
    if not compiled:
        losses.append(lossfold.loss(lambda x, y, *, table=TABLE: table["beta"] * abs(x - y)))

    def all_of(x, y):
        return torch.stack([loss(x, y) for loss in losses])

    run = torch.compile(all_of, fullgraph=True, backend="aot_eager") if compiled else all_of
    assert run(*pair).tolist() == [2] * len(losses)
    capfd.readouterr()
    for beta in (10, 0.25, 2.0):
        module.beta = beta
        monkeypatch.setitem(globals(), "BETA", beta)
        monkeypatch.setitem(TABLE, "beta", beta)
        monkeypatch.setattr(SETTINGS, "beta", beta)
        assert run(*pair).tolist() == [2 * beta] * len(losses)
    assert "compiling" not in capfd.readouterr().err


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
def test_flags_and_helpers_change_the_formula(monkeypatch, compiled):
    is_doubled = False
    loss = lossfold.loss(lambda x, y: BETA * (2 if is_doubled else 1) * distance(x, y))
    run = torch.compile(lambda x, y: loss(x, y), fullgraph=True, backend="aot_eager") if compiled else loss
    x, y = torch.tensor([3.0]), torch.tensor([1.0])
    assert run(x, y) == 2
    is_doubled = True
    assert run(x, y) == 4
    monkeypatch.setitem(globals(), "distance", lambda x, y: abs(x - 0))
    assert run(x, y) == 6


def test_a_copied_module_reads_its_own_attributes(pair):
    module = Criterion()
    twin = copy.deepcopy(module)
    twin.beta = 10
    assert (module.by_method(*pair), twin.by_method(*pair)) == (2, 20)


def test_a_buffer_that_is_filled(pair):
    module = Criterion().to(pair[0].device)
    assert module.by_buffer(*pair) == 2
    module.buffer.fill_(4)
    assert module.by_buffer(*pair) == 8


@pytest.mark.parametrize("how", ["eager", "compiled", "exported"])
def test_a_parameter_is_learned_after_validation(pair, how):
    run = module = Criterion().to(pair[0].device)
    if how == "compiled":
        run = torch.compile(module, fullgraph=True, backend="aot_eager")
    if how == "exported":
        file = io.BytesIO()
        torch.export.save(torch.export.export(module, pair), file)
        run = module = torch.export.load(io.BytesIO(file.getvalue())).module()
    with torch.no_grad():
        assert run(*pair) == 4
        module.log_scale.fill_(math.log(1.5))
    loss = run(*pair)
    loss.backward()
    assert (loss.item(), module.log_scale.grad.item()) == pytest.approx((1, -4))


def test_a_tensor_on_either_side_of_an_operator_in_a_graph():
    t = torch.tensor([2.0])

    def formula(x):
        return (x - t) + 10 * (t - x) + 100 * (x / t + t / x) + (x > t) + 2 * (t > x) + x**t + 3 * t**x

    loss, x = lossfold.loss(formula), torch.tensor([5.0])
    assert torch.compile(lambda x: loss(x), backend="aot_eager")(x) == pytest.approx(formula(x).item())


def test_an_autograd_function_raises_in_a_graph_too():
    class Reversal(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x)
        backward = staticmethod(lambda ctx, upstream: -upstream)

    loss = lossfold.loss(lambda x: Reversal.apply(x) * 2)
    with pytest.raises(Exception, match=r"autograd\.Function cannot run"):
        torch.compile(lambda x: loss(x), backend="aot_eager")(torch.ones(1, requires_grad=True))


def test_random_numbers_are_drawn_at_each_call(pair):
    for formula in (
        lambda x, y: torch.rand(()) * abs(x - y),
        lambda x, y: torch.tensor(0.0).uniform_() * abs(x - y),
    ):
        loss = lossfold.loss(formula)
        torch.manual_seed(0)
        ours = [loss(*pair).item() for _ in range(3)]
        torch.manual_seed(0)
        assert ours == [formula(*pair).item() for _ in range(3)]


def test_a_function_that_reads_no_state_runs_once(monkeypatch):
    from lossfold._trace.recording import Recording

    runs, finish = [], Recording.finish
    monkeypatch.setattr(Recording, "finish", lambda *given: runs.append(finish(*given)))
    loss = lossfold.loss(lambda x, *, gamma: torch.min(distance(x, math.pi).exp(), torch.tensor(0.3)) * gamma)
    for gamma in (0.5, 1.5, 2.5):
        loss._describe(torch.ones(1), gamma=gamma)
    assert len(runs) == 1


def test_more_numbers_than_a_functor_holds():
    table = [0.5 + i for i in range(100)]
    loss = lossfold.loss(lambda x: sum(x * number for number in table))
    assert loss.value_and_grad(torch.ones(1).numpy(), wrt=())[0] == 5000
    assert loss._describe(torch.ones(1)).recipe.options == ()


def test_a_kernel_is_traced_for_each_matrix():
    width, scale = 1.0, torch.tensor(1.0, requires_grad=True)
    kernel = lossfold.kernel(lambda d: scale * 2 / (1 + d / width))()
    points = torch.tensor([0.0, 2.0])
    width = 4.0
    for each in (kernel, pickle.loads(pickle.dumps(kernel.for_points(points)))):
        assert lossfold.KernelMatrix(each, points).sum().tolist() == [3, 3]
    lossfold.KernelMatrix(kernel, points).sum().sum().backward()
    assert scale.grad == 6
