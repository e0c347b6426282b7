"""A column against a vector is refused, on every way into a loss."""

import re

import lossfold
import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode

poisson = lossfold.poisson_nll_loss


def refused(column, vector, advice):
    column, vector, advice = map(re.escape, (column, vector, advice))
    return pytest.raises(Exception, match=f"shapes {column} and {vector} would pair.* all pairs .*{advice}")


@pytest.mark.parametrize(
    ("column", "vector", "advice"),
    [
        ((3, 1), (3,), "(1, 3)"),
        ((2, 3, 1), (2, 3), "(2, 1, 3)"),
        ((3, 3, 1), (3, 3), "(3, 1, 3)"),
        ((1, 3, 1), (1, 3), "(1, 1, 3)"),
        ((2, 3, 1), (3,), "(1, 1, 3)"),
        ((2, 1, 4, 5), (2, 4, 5), "(1, 2, 4, 5)"),
        ((1,) * 8 + (3, 1), (3,), f"({'1, ' * 9}3)"),
    ],
)
def test_operands_weights_and_masks(column, vector, advice):
    a, b = torch.ones(column), torch.ones(vector)
    for call in (
        lambda: poisson(a, b),
        lambda: poisson(b.requires_grad_(), a, reduction="none"),
        lambda: poisson(b, b, weight=a),
        lambda: poisson(a, a, mask=b > 0),
        lambda: torch.func.grad(poisson)(a, b),
        lambda: torch.func.vmap(poisson)(a[None], b[None]),
    ):
        with refused(str(column), str(vector).replace(",)", ")"), advice):
            call()


def test_the_refusal_comes_before_the_result_is_allocated():
    vector = np.broadcast_to(np.float32(1), 1 << 24)
    with refused("(16777216, 1)", "(16777216)", "(1, 16777216)"):
        poisson.value_and_grad(vector[:, None], vector, reduction="none")
    with refused("(16777216, 1)", "(16777216)", "(1, 16777216)"):
        poisson(vector[:, None], vector, reduction="none")


def test_masked_arrays_do_not_hide_it():
    vector = np.ma.array([1.0, 2, 3], mask=[0, 1, 0])
    with refused("(3, 1)", "(3)", "(1, 3)"):
        poisson.value_and_grad(vector[:, None], vector)


def test_the_rows_of_a_row_loss():
    loss, rows, each = lossfold.poisson_multinomial_loss, torch.ones(3, 5), torch.ones(3)
    for call in (
        lambda: loss(rows, rows, weight=each[:, None]),
        lambda: loss(rows[:, None], rows[:, None], mask=each),
        lambda: loss(rows[:, None], rows[:, None], mask=each, ignore_nan=True),
        lambda: loss.value_and_grad(
            rows[:, None].numpy(), rows[:, None].numpy(), mask=each.numpy(), ignore_nan=True
        ),
        lambda: torch.func.grad(lossfold.log_probability)(rows, each[:, None].long()),
    ):
        with refused("(3, 1)", "(3)", "(1, 3)"):
            call()
    with refused("(3, 1, 5)", "(3, 5)", "(1, 3, 5)"):
        loss(rows, rows[:, None])


def test_fake_tensors_and_compiled_graphs():
    with FakeTensorMode(), refused("(3, 1)", "(3)", "(1, 3)"):
        poisson(torch.ones(3, 1), torch.ones(3))

    @torch.compile(fullgraph=True, dynamic=True, backend="aot_eager")
    def compiled(x, y):
        return poisson(x, y, weight=y)

    with refused("(3, 1)", "(3)", "(1, 3)"):
        compiled(torch.ones(3, 1), torch.ones(3))
    with torch._dynamo.config.patch(error_on_recompile=True):
        for size in (3, 4):
            assert compiled(torch.zeros(size, size), torch.ones(size)) == 1


@pytest.mark.parametrize(
    "shapes",
    [
        [(3, 1), (1, 3), ()],
        [(3, 1), (4,), ()],
        [(3, 3), (3,), (3, 1)],
        [(3, 1), (1, 3), (3,)],
        [(3, 1, 1), (3, 4), ()],
        [(3, 1, 3, 3), (3, 3), (3, 1, 1, 3)],
        [(3, 1), (1,), (1, 1, 1)],
    ],
)
def test_honest_broadcasts_work(shapes):
    x, y, weight = (torch.rand(shape) for shape in shapes)
    expected = (x.exp() - x * y) * weight
    torch.testing.assert_close(poisson(x, y, weight=weight, reduction="none"), expected)


def test_an_option_adds_no_elements_or_rows():
    x = torch.ones(4, 1)
    with pytest.raises(ValueError, match=r"option of shape \(2,\) must broadcast to .* elements, \(4, 1\)"):
        lossfold.bce_with_logits_loss(x, x, pos_weight=torch.ones(2))
    for rows, temperature in (((1, 5), (5,)), ((4, 5), (4, 1)), ((4, 5), (5,))):
        with pytest.raises(ValueError, match=rf"must broadcast to .* rows, \({rows[0]},\)"):
            lossfold.forward_kl(torch.ones(rows), torch.ones(rows), temperature=torch.ones(temperature))
