"""Random programs of views, reductions and changes in place mean under `fuse` what they mean in PyTorch."""

import random

import call_in_torch
import lossfold
import pytest
import torch

pytestmark = pytest.mark.filterwarnings("error:lossfold left a graph", "ignore:var")

# `a` and `b` stand for earlier values, and `d` for an axis. A line that PyTorch refuses is left out.
LINES = [
    *(
        "a + b",
        "a * b",
        "a - b",
        "a / (b.abs() + 1)",
        "torch.where(a > b, a, b * 0.5)",
        "torch.maximum(a, b)",
    ),
    *("a.tanh()", "a.sigmoid()", "a * 1.5", "2 - a", "-a / 3", "a.square()", "a.detach()", "a.clone()"),
    *("a.float().double()", "a * (b > 0)", "a.masked_fill(b < 0, 0)", "a * keep", "a * keep[..., None]"),
    *(
        "a.sum(d)",
        "a.sum(d, keepdim=True)",
        "a.mean(d)",
        "a.mean((-1, -2))",
        "a.sum()",
        "a.mean()",
        "a.amax(d)",
    ),
    *("a.logsumexp(d, keepdim=True)", "a.softmax(d)", "a.log_softmax(d)", "a.log_softmax(-1)", "a.var(d)"),
    *("a.gather(-1, label[..., None])", "a.max(d).values", "a.sum() / keep.sum()", "a.cumsum(d)"),
    *("a.transpose(0, d)", "a.flatten(0, 1)", "a.flatten(-2)", "a.reshape(b.shape)", "a.contiguous()"),
    *("a[:, 1:]", "a[:, :-1]", "a[1:]", "a[..., ::2]", "a.select(d, 1)", "a.unsqueeze(d)", "a.squeeze(-1)"),
    *("a.expand_as(b)", "a.chunk(2, d)[1]", "torch.stack([a, b]).logsumexp(0)", "a @ weight.T"),
    *("(a * 1).add_(b)", "a.mul_(2)", "a.detach().clamp_(min=0)", "torch.zeros_like(a) + b"),
]


def arguments():
    generator = torch.Generator().manual_seed(1)
    x, y, weight = (
        torch.randn(shape, generator=generator, dtype=torch.float64)
        for shape in ((4, 5, 6), (4, 5, 6), (6, 6))
    )
    label = torch.randint(6, (4, 5), generator=generator)
    return {
        "x": x.requires_grad_(),
        "y": y,
        "weight": weight.requires_grad_(),
        "label": label,
        "keep": label != 2,
    }


def outcome(function):
    given = arguments()
    results = function(**given)
    total = sum((position + 2) * each.sum() for position, each in enumerate(results) if each.requires_grad)
    variables = given["x"], given["weight"]
    gradients = (
        torch.autograd.grad(total, variables, materialize_grads=True) if torch.is_tensor(total) else ()
    )
    return results, [each.requires_grad for each in results], gradients, given


def function_of(lines, results):
    source = "\n    ".join(
        [f"def program({', '.join(arguments())}):", *lines, f"return ({', '.join(results)},)"]
    )
    scope = {"torch": torch}
    exec(source, scope)
    return scope["program"], source


def program(seed):
    choice = random.Random(seed)
    names, lines = ["y", "x"], []
    while len(lines) < 10:
        a, b = names[-min(len(names), 1 + int(choice.expovariate(1.2)))], choice.choice(names)
        name, d = f"v{len(lines)}", choice.choice([0, 1, -1, -1, -1])
        line = f"a, b, d = {a}, {b}, {d}; {name} = {choice.choice(LINES)}"
        try:
            (found,), *_ = outcome(function_of([*lines, line], [name])[0])
        except (RuntimeError, IndexError):
            continue
        if found.numel() > 1 or len(lines) > 5:
            names, lines = [*names, name], [*lines, line]
    return function_of(lines, [f"{names[-1]}.mean()", *choice.sample(names[2:], choice.choice([0, 0, 1]))])


@pytest.mark.parametrize("first", range(0, 60, 20))
def test_random_programs(first, monkeypatch):
    calls = call_in_torch.record(monkeypatch)
    for seed in range(first, first + 20):
        function, source = program(seed)
        try:
            expected = outcome(function)
        except RuntimeError:
            continue  # It changes a tensor that its own backward pass needs.
        torch._dynamo.reset_code_caches()
        try:
            torch.testing.assert_close(
                outcome(lossfold.fuse(function)), expected, rtol=1e-5, atol=1e-5, equal_nan=True
            )
        except Exception as error:
            raise AssertionError(source) from error
    assert len(calls) >= 5
