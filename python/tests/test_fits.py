"""A linear predictor as an operand of value_and_grad."""

import lossfold
import numpy as np
import pandas as pd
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


def _by_autograd(loss, theta):
    theta = torch.tensor(theta, dtype=torch.float64)
    derivatives = torch.autograd.functional.jacobian, torch.autograd.functional.hessian
    return loss(theta), *(derivative(loss, theta) for derivative in derivatives)


def _as_tensors(arrays):
    return tuple(torch.as_tensor(array).cpu() for array in arrays)


def test_an_offset_joins_the_product(device):
    offset = np.log(RANDOM.uniform(0.5, 2, len(Y)))
    x, beta, shift, y = (torch.tensor(array, device=device) for array in (X, BETA, offset, Y))
    value, (gradient,) = lossfold.poisson_nll_loss.value_and_grad(
        lossfold.linear(x, beta, shift), y, mask=y < 4
    )
    eta, kept = X.astype(float) @ BETA + offset, Y < 4
    assert value.item() == pytest.approx((np.exp(eta) - Y * eta)[kept].mean(), rel=1e-12)
    assert gradient.tolist() == pytest.approx((np.exp(eta) - Y)[kept] @ X[kept] / kept.sum(), rel=1e-6)


def test_the_hessian_of_floats_is_summed_in_double():
    years = np.float32([[1, 2021 + i % 3] for i in range(3000)])
    product = lossfold.linear(years, np.zeros(2, np.float32))
    _, gradient, hessian = lossfold.poisson_nll_loss.value_grad_and_hessian(product, 0, reduction="sum")
    assert gradient.tolist() == [3000, 3000 * 2022]
    assert 1 / np.linalg.inv(hessian)[1, 1] == pytest.approx(2000, rel=1e-7)


def _gated(eta, gate, y, log_scale):
    return torch.nn.functional.softplus(eta * gate + y) * torch.exp(log_scale * gate) + log_scale**2 * eta


def test_the_hessian_of_a_traced_loss_has_every_pair_of_variables(device):
    weight, offset = RANDOM.uniform(0, 1, (2, len(Y)))
    x, beta, y, w, shift = (torch.tensor(array, device=device) for array in (X, BETA, Y, weight, offset))
    loss = lossfold.loss(_gated)
    arguments = lossfold.linear(x, beta, shift), shift.new_tensor([0.5]), y
    found = loss.value_grad_and_hessian(*arguments, log_scale=-0.25, wrt=(3, 0, 1), weight=w, mask=y < 4)

    def mean(theta):
        eta = torch.tensor(X).double() @ theta[1:6] + torch.tensor(offset)
        kept = torch.tensor(weight * (Y < 4))
        return (_gated(eta, theta[6], torch.tensor(Y), theta[0]) * kept).sum() / kept.sum()

    torch.testing.assert_close(
        _as_tensors(found), _by_autograd(mean, [-0.25, *BETA, 0.5]), rtol=1e-9, atol=1e-12
    )
    assert torch.equal(found[2], found[2].T)


def test_a_hessian_by_single_numbers_alone():
    found = lossfold.normal_nll_loss.value_grad_and_hessian(0.5, 2, X, full=True)
    expected = _by_autograd(
        lambda p: -torch.distributions.Normal(p[0], p[1].sqrt()).log_prob(torch.tensor(X).double()).mean(),
        [0.5, 2],
    )
    torch.testing.assert_close(_as_tensors(found), expected, rtol=1e-10, atol=0)


def _fit_negative_binomial(table, counts, offset=None):
    """The estimates and their standard errors. The last of each is for statsmodels' dispersion, alpha."""
    optimize = pytest.importorskip("scipy.optimize")

    def nll(theta):
        log_mean = lossfold.linear(table, theta[:-1], offset)
        return lossfold.negative_binomial_nll_loss.value_grad_and_hessian(
            log_mean, theta[-1], counts, reduction="sum"
        )

    start = np.zeros(table.shape[1] + 1)
    fit = optimize.minimize(
        lambda t: nll(t)[:2], start, jac=True, hess=lambda t: nll(t)[2], method="trust-exact"
    )
    errors, alpha = np.sqrt(np.diag(np.linalg.inv(fit.hess))), np.exp(-fit.x[-1])
    return [*fit.x[:-1], alpha], [*errors[:-1], alpha * errors[-1]]


@pytest.mark.parametrize("source", ["drawn", "randhie"])
def test_a_negative_binomial_regression_has_statsmodels_errors(source):
    models = pytest.importorskip("statsmodels.api")
    if source == "randhie":
        table, offset = models.datasets.randhie.load_pandas().data.assign(const=1), None
        counts = table.pop("mdvis")
    else:
        table = pd.DataFrame({"const": 1, "x": X[:, 0], "flag": X[:, 1] > 0, "age": pd.array(Y % 7, "Int8")})
        offset = pd.Series(np.log(RANDOM.uniform(0.5, 2, len(Y))))
        counts = pd.Series(RANDOM.negative_binomial(2, 2 / (2 + np.exp(X[:, 0] + offset))), dtype="Int64")
    estimates, errors = _fit_negative_binomial(table, counts, offset)
    model = models.NegativeBinomial(counts.astype(float), table.astype(float), offset=offset)
    expected = model.fit(model.fit(disp=0, maxiter=500).params, method="newton", disp=0)
    assert estimates == pytest.approx(list(expected.params), abs=1e-6)
    assert errors == pytest.approx(list(expected.bse), rel=1e-6)


def test_misuse_of_the_hessian():
    product, hessian_of = lossfold.linear(X, BETA), lossfold.poisson_nll_loss.value_grad_and_hessian
    with pytest.raises(ValueError, match="not by an array"):
        hessian_of(X @ BETA, Y)
    with pytest.raises(ValueError, match="not by an array"):
        hessian_of(product, Y, wrt=(0, 1))
    with pytest.raises(ValueError, match="needs one number"):
        hessian_of(product, Y, reduction="none")
    with pytest.raises(ValueError, match="at most 128 coefficients, not 129"):
        hessian_of(lossfold.linear(np.ones((2, 129)), np.zeros(129)), 0)
    with pytest.raises(NotImplementedError, match="is a row loss"):
        lossfold.cosine_distance.value_grad_and_hessian(X, X)
