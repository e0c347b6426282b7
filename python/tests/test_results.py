"""Traced functions with several results, against the same functions on tensors. The tests share kernels."""

import io
import pickle

import lossfold
import numpy as np
import pytest
import torch
from lossfold._compile import plans, source
from lossfold._torch import several
from torch.testing import assert_close


@lossfold.row_loss(per_row="label")
def scored(z, label):
    log_p = z.log_softmax(-1)
    picked = log_p.gather(-1, label[..., None])[..., 0]
    return picked == log_p.amax(-1), -picked, -(log_p.exp() * log_p).sum(-1), (z > 0).sum(-1)


SCORED = ("mean", "mean", "none", "sum")


@lossfold.loss
def errors(x, y, *, power=0.5):
    return (x - y) ** 2, (x - y).abs() ** power, x > y


ERRORS = ("sum", "mean", "none")


def reduced(results, reductions, keep, dim=None):
    def one(result, reduction):
        kept = result.where(keep, torch.zeros_like(result))
        if reduction == "none":
            return kept
        return kept.sum(dim) / keep.sum(dim) if reduction == "mean" else kept.sum(dim)

    return tuple(map(one, results, reductions))


@pytest.fixture
def rows(device):
    z = torch.randn(3, 4, 7, device=device, requires_grad=True)
    keep = (torch.arange(12, device=device) % 5 != 0).view(3, 4)
    return z, torch.randint(7, (3, 4), device=device), keep


@pytest.fixture
def passes(monkeypatch):
    """The calls that compute gradients after the forward pass."""
    calls, original = [], several.gradients_of
    monkeypatch.setattr(several, "gradients_of", lambda *given: calls.append(given) or original(*given))
    return calls


def test_a_loss_beside_metrics_takes_one_pass(rows, passes):
    z, labels, keep = rows
    expected = reduced(scored.function(z, labels), SCORED, keep)
    poisoned = z.masked_fill(~keep[..., None], torch.nan)
    found = scored.module(reduction=SCORED, mask=keep)(poisoned, labels)
    assert_close(found, expected)
    assert [each.requires_grad for each in found] == [False, True, True, False]
    loss = found[1]
    loss /= 4
    first, second = (torch.autograd.grad(loss, z, retain_graph=True)[0] for _ in range(2))
    assert_close(first, torch.autograd.grad(expected[1] / 4, z)[0])
    assert torch.equal(first, second)
    assert_close(found[0], expected[0])
    assert not passes

    values, (gradient,) = scored.value_and_grad(z, labels, reduction=SCORED, mask=keep)
    assert_close((values, gradient), (expected, 4 * first))


@pytest.mark.parametrize("dim", [None, 0, -1])
@pytest.mark.parametrize("compiles", [False, True], ids=["eager", "compiled"])
def test_each_result_has_its_own_upstream_gradient(rows, passes, dim, compiles):
    z, labels, keep = rows

    def call(z):
        return scored(z, labels, reduction=SCORED, mask=keep, dim=dim)

    found = (torch.compile(call, backend="aot_eager", fullgraph=True) if compiles else call)(z)
    expected = reduced(scored.function(z, labels), SCORED, keep, dim)
    assert_close(found, expected)
    upstreams = [torch.randn_like(each) for each in expected[1:3]]
    assert_close(*(torch.autograd.grad(each[1:3], z, upstreams) for each in (found, expected)))
    assert len(passes) == 1


def test_rows_along_another_axis_and_a_pickled_module(rows):
    z, labels, keep = rows
    module = pickle.loads(pickle.dumps(scored.module(reduction=SCORED, mask=keep, axis=1)))
    found = module(z.transpose(1, 2).contiguous(), labels)
    expected = reduced(scored.function(z, labels), SCORED, keep)
    assert_close(*((each, torch.autograd.grad(each[1], z)) for each in (found, expected)))


def test_a_captured_step(cuda):
    z = torch.randn(64, 3000, device=cuda, requires_grad=True)
    labels, keep = torch.randint(3000, (64,), device=cuda), torch.rand(64, device=cuda) > 0.3

    def step(loss):
        found = loss(z, labels)
        alone = torch.autograd.grad(found[1], z, retain_graph=True)
        return found, alone, torch.autograd.grad(found[1] + found[2].sum(), z)

    graph, fused = torch.cuda.CUDAGraph(), scored.module(reduction=SCORED, mask=keep)
    with torch.cuda.graph(graph):
        found = step(fused)
    z.detach().normal_()
    graph.replay()
    assert_close(found, step(lambda *given: reduced(scored.function(*given), SCORED, keep)))


def test_nothing_kept(rows):
    z, labels, keep = rows
    accuracy, loss, entropy, count = scored(z, labels, reduction=SCORED, mask=keep & False)
    assert accuracy.isnan() and loss.isnan() and not entropy.any() and count == 0
    assert not torch.autograd.grad(loss + entropy.sum(), z)[0].any()


def test_numpy_arrays():
    z, labels = torch.randn(5, 7, requires_grad=True), torch.randint(7, (5,))
    keep = torch.tensor([True, False, True, True, True])
    expected = reduced(scored.function(z, labels), SCORED, keep)
    values, (gradient,) = scored.value_and_grad(
        z.detach().numpy(), labels.numpy(), reduction=SCORED, mask=keep.numpy()
    )
    assert [each.dtype for each in values] == [np.float64, np.float32, np.float32, np.int64]
    assert_close(tuple(map(torch.from_numpy, values)), expected, check_dtype=False, rtol=1e-5, atol=1e-6)
    assert_close(torch.from_numpy(gradient), torch.autograd.grad(expected[1], z)[0])


def test_an_unused_result_puts_no_nan_into_the_gradient(device):
    x = torch.tensor([1.0, 3.0, -2.0], device=device, requires_grad=True)
    y = torch.tensor([1.0, -1.0, -1.0], device=device)
    squares, roots, above = errors(x, y, reduction=ERRORS)
    assert (squares.item(), roots.item(), above.tolist()) == (17, 1, [False, True, False])
    assert above.dtype == torch.bool
    assert torch.autograd.grad(squares, x, retain_graph=True)[0].tolist() == [0, 8, -2]
    assert torch.autograd.grad(squares + 0 * roots, x)[0].tolist() == [0, 8, -2]


def test_a_count_is_exact_past_what_a_float_holds(device):
    x = torch.ones(2**24 + 3, device=device)
    above = errors(x, x.new_zeros(()), reduction=("none", "mean", "sum"))[2]
    assert above.dtype == torch.int64 and above == 2**24 + 3


def test_fixed_weights_divide_only_the_means(device):
    x, y, weight = torch.rand(3, 2, 6, device=device)
    x.requires_grad_()
    squares, roots, above = (each * weight for each in errors.function(x, y))
    expected = squares.sum(), roots.sum() / weight.sum(), above
    found = errors(x, y, reduction=ERRORS, weight=weight)
    assert_close(*((each, torch.autograd.grad(each[0], x)) for each in (found, expected)))


def test_learned_weights(device):
    x, y, weight = (each.requires_grad_() for each in torch.rand(3, 6, device=device, dtype=torch.float64))
    y = y.detach()
    squares, roots, above = (each * weight for each in errors.function(x, y))
    expected = squares.sum(), roots.sum() / weight.sum(), above
    found = errors(x, y, reduction=ERRORS, weight=weight)
    assert_close(found, expected, check_dtype=False)
    assert_close(*(torch.autograd.grad(a + 3 * b + c[1], (x, weight)) for a, b, c in (found, expected)))


@pytest.mark.slow
def test_transforms_and_second_derivatives(device):
    x, y = torch.rand(2, 3, 4, device=device)

    def plain(x, y):
        return reduced(errors.function(x, y, power=3.0), ERRORS, torch.ones_like(x, dtype=torch.bool))

    def fused(x, y):
        return errors(x, y, power=3.0, reduction=ERRORS)

    def hessian(f):
        return torch.autograd.functional.hessian(lambda x: f(x, y)[1], x)

    assert_close(torch.func.vmap(fused)(x, y), torch.func.vmap(plain)(x, y))
    assert_close(*(torch.func.jacfwd(lambda x, f=f: f(x, y)[1])(x) for f in (fused, plain)))
    assert_close(hessian(fused), hessian(plain))


@pytest.mark.filterwarnings("ignore:The given buffer is not writable")
def test_an_exported_graph(rows):
    z, labels, keep = rows
    file = io.BytesIO()
    torch.export.save(torch.export.export(scored.module(reduction=SCORED, mask=keep), (z, labels)), file)
    found = torch.export.load(io.BytesIO(file.getvalue())).module()(z, labels)
    expected = reduced(scored.function(z, labels), SCORED, keep)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(each[1] + each[2].sum(), z) for each in (found, expected)))


def divisions(x, y, i, j):
    wholes = x.floor(), x.ceil(), x.trunc(), x.round(), x.round(decimals=1), x.frac()
    of_reals = x // y, x % y, x.fmod(y), x.div(y, rounding_mode="trunc")
    return *wholes, *of_reals, i // j, i % j, i.fmod(j), i.div(j, rounding_mode="trunc"), i.floor().char()


def test_roundings_divisions_and_exact_integers(device):
    x = torch.tensor([-2.5, -0.5, 0.5, 1.5, 2.5, 1, -7.25, 6, 1e20, 3, torch.inf], device=device).double()
    y = torch.tensor([1, -2, 2, -0.4, 0.7, 0.1, 2, -3, 7, 0, 2], device=device, dtype=torch.float64)
    i = torch.tensor([7, -7, 7, -7, 0, 2**52 + 1, -(2**40) - 1, 6, 5, 1, 20000001], device=device)
    j = torch.tensor([2, 2, -2, -2, 3, 1, 7, -3, -1, 5, -1], device=device)
    loss = lossfold.loss(divisions)
    expected = divisions(*(each.cpu() for each in (x, y, i, j)))
    assert_close(
        loss(x, y, i, j, reduction="none"), expected, rtol=0, atol=0, equal_nan=True, check_device=False
    )
    assert loss(x, y, i, j * 0, reduction="none")[0].isnan().all()


def test_the_gradients_of_remainders_along_a_row(device):
    def formula(x, y):
        return (x % y + 3 * x.fmod(y) + x * (x / 3).floor() + x.frac() * x.div(y, rounding_mode="floor")).sum(
            -1
        )

    x = torch.tensor([[-7.25, 9, 0.5, 21]], device=device, requires_grad=True)
    y = torch.tensor([[2, -4, 0.375, 5]], device=device, requires_grad=True)
    found, expected = lossfold.row_loss(formula)(x, y), formula(x, y).mean()
    assert_close(*((each, torch.autograd.grad(each, (x, y))) for each in (found, expected)))


def test_a_traced_function_may_call_one_with_several_results():
    def outer(x, y):
        squares, roots, _ = errors(x, y, reduction="none")
        return roots.half(), squares.detach(), 1

    functor = lossfold.loss(outer)._describe(torch.ones(2), torch.ones(2)).recipe.functor
    assert functor.results == ("float16", "float32", "int64")


def test_refusals():
    x = torch.ones(2, 3)
    for call, kind, message in (
        (lambda: errors(x, x, reduction=("sum", "mean")), ValueError, "has 3 results, but reduction has 2"),
        (lambda: errors(x, x, reduction="none", dim=0), ValueError, "dim and group need"),
        (lambda: errors.value_grad_and_hessian(1.0, x), NotImplementedError, "a Hessian is of one result"),
        (lambda: lossfold.loss(lambda x: (x, {"a": x}))(x), lossfold.TraceError, "flat tuple of values"),
        (lambda: lossfold.loss(lambda x: (x,) * 17)(x), lossfold.TraceError, "1 to 16 results"),
        (lambda: lossfold.row_loss(lambda x: (x.sum(-1), x))(x), lossfold.TraceError, "returns a row"),
        (lambda: lossfold.CustomLoss("(x * x, abs(x))", ["x"]), ValueError, "has one result"),
        (lambda: lossfold.CustomLoss("lossfold::values{x, x}", ["x"]), ValueError, "has one result"),
    ):
        with pytest.raises(kind, match=message):
            call()


@pytest.mark.slow
def test_nvrtc_compiles_several_results(monkeypatch):
    class Stop(Exception):
        pass

    def stop(types, device):
        raise Stop(types)

    monkeypatch.setattr(plans, "_code", stop)
    z, labels = torch.ones(2, 3, dtype=torch.bfloat16), torch.ones(2, dtype=torch.int64)
    for call, kernels in (
        (
            lambda: scored.value_and_grad(z, labels, reduction=SCORED, mask=labels),
            ["row_kernel_list<call::pass<0>>, 2", "elementwise_kernel_list<call::pass<6>>, 2"],
        ),
        (
            lambda: errors.value_and_grad(z, z, reduction=ERRORS),
            ["elementwise_kernel_list<call::pass<0>>, 0"],
        ),
    ):
        with pytest.raises(Stop) as stopped:
            call()
        load = plans.device_compiler(source.device_source(*stopped.value.args), None, 90)
        assert load("&facts")[1] == "facts"
        for kernel in kernels:
            assert load(f"lossfold::detail::kernel_in<{kernel}>")[0].startswith(b"\x7fELF")
