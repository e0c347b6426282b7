"""torch.compile, and the operators that it sees."""

import lossfold
import pytest
import reference
import torch
import torch.nn.functional as F
from lossfold._options import MEAN, NONE, SUM
from reference import assert_matches, counts, predictions


@pytest.mark.parametrize(("reduction", "dims"), [(MEAN, None), (NONE, None), (SUM, [-1])])
@pytest.mark.parametrize("filtered", [False, True])
def test_opcheck(device, reduction, dims, filtered):
    operands = [predictions(5, 4, device=device).t().detach().requires_grad_(), predictions(5, device=device)]
    filters = (predictions(4, 1, device=device), operands[1] > 1) if filtered else (None, None)
    options = ("poisson", 0, 0, 0.0, 0.0, False, reduction, dims, torch.float32)
    torch.library.opcheck(torch.ops.lossfold.loss, (operands, *filters, *options))

    upstream = torch.ops.lossfold.loss(operands, *filters, *options).detach()
    constants = ([t.detach() for t in operands], *(t if t is None else t.detach() for t in filters))
    torch.library.opcheck(
        torch.ops.lossfold.loss_backward, (upstream, [True] * (2 + filtered), *constants, *options)
    )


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


def test_autocast(device):
    compiled = torch.compile(lossfold.poisson_nll_loss, fullgraph=True, backend="aot_eager")
    tensors = [make(9, device=device, dtype=torch.bfloat16) for make in (predictions, counts)]
    with torch.autocast(device, torch.bfloat16):
        assert assert_matches(compiled, F.poisson_nll_loss, tensors).dtype == torch.float32
