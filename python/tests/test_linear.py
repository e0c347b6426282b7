"""linear_loss gives what the layer and then the loss give."""

import lossfold
import pytest
import torch
import torch.nn.functional as F
from reference import assert_close, assert_matches
from traced import policy, policy_formula


def layer(device, dtype=torch.float32, rows=(3, 7)):
    shapes = [(*rows, 16), (40, 16), (40,)]
    return [(torch.randn(shape) / 2).to(device, dtype).requires_grad_() for shape in shapes]


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_cross_entropy(device, reduction):
    labels, classes = torch.randint(40, (3, 7), device=device), torch.rand(40, device=device)
    labels[1, 2:] = -100
    assert_matches(
        lambda h, w, b: lossfold.linear_loss(
            lossfold.cross_entropy, h, w, labels, weight=classes, bias=b, reduction=reduction, chunk_size=4
        ),
        lambda h, w, b: F.cross_entropy(F.linear(h, w, b).mT, labels, classes.double(), reduction=reduction),
        layer(device),
    )


def test_traced_loss_over_some_axes(device):
    action, advantage = torch.randint(40, (3, 7), device=device), torch.randn(3, 1, device=device)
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
    labels = torch.randint(40, (3, 7), device=device)
    loss = 3 * lossfold.linear_loss(lossfold.cross_entropy, hidden, weight, labels)
    first, second = (torch.autograd.grad(loss, weight, retain_graph=True)[0] for _ in range(2))
    assert_close(second, first.double())
    empty = lossfold.linear_loss(lossfold.cross_entropy, hidden[:0], weight, labels[:0], reduction="sum")
    assert empty == 0
    assert not torch.autograd.grad(empty, weight)[0].any()


def test_what_is_unsupported_raises():
    hidden, weight, _ = layer("cpu")
    labels, logits = torch.randint(40, (3, 7)), torch.zeros(3, 7, 40, requires_grad=True)
    with pytest.raises(TypeError, match="row loss"):
        lossfold.linear_loss(lossfold.poisson_nll_loss, hidden, weight, logits)
    with pytest.raises(ValueError, match="must have shapes"):
        lossfold.linear_loss(lossfold.cross_entropy, hidden, weight.T, labels)
    with pytest.raises(NotImplementedError, match="detach the others"):
        lossfold.linear_loss(lossfold.forward_kl, hidden, weight, logits)
    with pytest.raises(NotImplementedError, match="second derivatives"):
        torch.autograd.grad(
            lossfold.linear_loss(lossfold.cross_entropy, hidden, weight, labels), weight, create_graph=True
        )
    with pytest.raises(NotImplementedError, match=r"torch\.func"):
        torch.func.grad(lambda h: lossfold.linear_loss(lossfold.cross_entropy, h, weight, labels))(hidden)
