"""A linear predictor as an operand of value_and_grad."""

import lossfold
import numpy as np
import pytest
import torch

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(3000, 5)).astype(np.float32)
BETA = np.float32([0.5, -0.25, 0.125, 0, 0.25])
Y = RANDOM.poisson(np.exp(X @ BETA))


def test_scipy_drives_a_poisson_regression():
    optimize = pytest.importorskip("scipy.optimize")

    def objective(beta):
        value, (gradient,) = lossfold.poisson_nll_loss.value_and_grad(lossfold.linear(X, beta), Y)
        return value, gradient

    found = optimize.minimize(objective, np.zeros(5), jac=True, tol=1e-9).x
    exact = np.zeros(5)
    for _ in range(20):
        rate = np.exp(X @ exact)
        exact -= np.linalg.solve((X.T * rate) @ X, (rate - Y) @ X)
    assert found == pytest.approx(exact, abs=1e-7)


@pytest.mark.parametrize("order", "CF")
def test_linear_in_tensors_with_a_mask_and_another_gradient(device, order):
    x = torch.from_numpy(np.asarray(X, order=order)).to(device, torch.bfloat16)
    beta, y = torch.tensor(BETA, device=device, requires_grad=True), torch.tensor(Y, device=device)
    log_size = torch.tensor(0.5, device=device, requires_grad=True)
    value, found = lossfold.negative_binomial_nll_loss.value_and_grad(
        lossfold.linear(x, beta), log_size, y, mask=y < 4
    )
    logits = x.double() @ beta.double() - log_size.double()
    expected = (
        -torch.distributions.NegativeBinomial(log_size.double().exp(), logits=logits)
        .log_prob(y)[y < 4]
        .mean()
    )
    gradients = torch.autograd.grad(expected, [beta, log_size])
    torch.testing.assert_close((value, *found), (expected.float(), *gradients), rtol=1e-5, atol=1e-7)


def test_linear_in_cupy():
    if not torch.cuda.is_available():
        pytest.skip("no GPU")
    cupy = pytest.importorskip("cupy")
    x, beta, y = (cupy.asarray(array) for array in (X, BETA, Y))
    value, (gradient,) = lossfold.poisson_nll_loss.value_and_grad(
        lossfold.linear(x, beta), y, reduction="none"
    )
    eta = X.astype(float) @ BETA
    assert value.get() == pytest.approx(np.exp(eta) - Y * eta, abs=1e-4)
    assert gradient.get() == pytest.approx((np.exp(eta) - Y) @ X, abs=2e-3)


def test_misuse_of_linear():
    product, beta = lossfold.linear(X, BETA), BETA.astype(float)
    value_and_grad = lossfold.poisson_nll_loss.value_and_grad
    with pytest.raises(TypeError, match="is for value_and_grad"):
        lossfold.poisson_nll_loss(product, torch.from_numpy(Y))
    with pytest.raises(NotImplementedError, match="one linear operand"):
        value_and_grad(product, product)
    with pytest.raises(NotImplementedError, match="elementwise loss"):
        lossfold.cosine_distance.value_and_grad(product, X)
    with pytest.raises(TypeError, match="masked arrays"):
        value_and_grad(lossfold.linear(np.ma.masked_less(X, 0), BETA), Y)
    with pytest.raises(TypeError, match="gradient only if"):
        value_and_grad(lossfold.linear(X, Y[:5]), Y)
    with pytest.raises(ValueError, match="the number of columns is 5"):
        value_and_grad(lossfold.linear(X, beta[:4]), Y)
    with pytest.raises(ValueError, match="needs one axis"):
        value_and_grad(lossfold.linear(X, beta), Y[:, None])
