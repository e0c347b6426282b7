"""Kernel matrices and Gaussian processes, against dense PyTorch in float64."""

import math
import pickle
import re
import subprocess
from pathlib import Path

import lossfold
import pytest
import torch
from lossfold import KernelMatrix
from lossfold._compile import plans, source


@lossfold.kernel
def damped(squared_distance, *, height, width=1.0):
    return height / (1 + squared_distance / width) * torch.exp(-squared_distance / 4)


def squares(x, y, lengthscales=1.0):
    return ((x[:, None] - y) / lengthscales).square().sum(-1)


def dense_damped(d, height, width):
    return height / (1 + d / width) * torch.exp(-d / 4)


def dense_matern52(d):
    s = (5 * d + 1e-300).sqrt()
    return (1 + s + s * s / 3) * (-s).exp()


def variables(device, *shapes, dtype=torch.float64):
    return [(0.5 + torch.rand(shape, dtype=dtype, device=device)).requires_grad_() for shape in shapes]


def assert_same(ours, theirs, tensors, tolerance=1e-9):
    """Compares the results, and their gradients under a random upstream gradient of both signs."""
    exact = [tensor.detach().double().requires_grad_() for tensor in tensors]
    found, wanted = ours(*tensors), theirs(*exact)
    upstream = torch.randn_like(found)
    pairs = zip(
        (found, *torch.autograd.grad(found, tensors, upstream)),
        (wanted, *torch.autograd.grad(wanted, exact, upstream.double())),
        strict=True,
    )
    for one, other in pairs:
        assert one.shape == other.shape
        assert (one - other).norm() <= tolerance * other.norm()


@pytest.mark.slow
@pytest.mark.parametrize("sides", [(), (11,)])
def test_product_of_a_traced_kernel(device, sides):
    assert_same(
        lambda x, y, v, height, width: KernelMatrix(damped(height=height, width=width), x, y) @ v,
        lambda x, y, v, height, width: dense_damped(squares(x, y), height, width) @ v,
        variables(device, (30, 5), (41, 5), (41, *sides), (), (1,)),
    )


@pytest.mark.slow
@pytest.mark.parametrize("reduction", ["logsumexp", "min", "max"])
def test_row_reductions(device, reduction):
    def theirs(x, y, offsets, height):
        terms = dense_damped(squares(x, y), height, 2.0) + offsets
        return terms.logsumexp(1) if reduction == "logsumexp" else getattr(terms, reduction)(1).values

    assert_same(
        lambda x, y, offsets, height: getattr(KernelMatrix(damped(height=height, width=2), x, y), reduction)(
            offsets
        ),
        theirs,
        variables(device, (30, 2), (41, 2), 41, ()),
    )


@pytest.mark.slow
def test_solve(device):
    def ours(x, b, shift, height):
        return KernelMatrix(damped(height=height), x).solve(b, shift, tolerance=1e-12, rank=10)

    def theirs(x, b, shift, height):
        return torch.linalg.solve(dense_damped(squares(x, x), height, 1.0) + shift.diag(), b)

    x, b, _, height = tensors = variables(device, (40, 2), (40, 3), 40, ())
    assert_same(ours, theirs, tensors)
    matrix, seen = KernelMatrix(damped(height=1), x), []
    with pytest.raises(lossfold.SolveError, match="after 2 iterations: it ran out of iterations") as caught:
        matrix.solve(b[:, 0], 1e-3, rank=0, max_iterations=2, progress=lambda i, _: seen.append(i))
    assert seen == [1, 2]
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.cause, error.iterations, str(error)) == ("out_of_iterations", 2, str(caught.value))
    with pytest.warns(lossfold.ConvergenceWarning, match="after 2 iterations"):
        matrix.solve(b[:, 0], 1e-3, rank=0, max_iterations=2, may_stop_short=True)
    with pytest.raises(lossfold.SolveError, match="not positive definite"):
        KernelMatrix(damped(height=1), x.new_tensor([0, 0, 1, 1])).solve(
            x.new_tensor([1, -1, 2, 0]), 0, rank=0
        )
    with pytest.raises(ZeroDivisionError):
        matrix.solve(b, 1.0, progress=lambda *_: 1 / 0)
    with pytest.raises(ValueError, match="lambda must be finite"):
        matrix.solve(b, -1.0)
    with pytest.raises(NotImplementedError, match="second derivatives"):
        torch.autograd.grad(ours(*tensors).sum(), height, create_graph=True)


@pytest.mark.slow
def test_gaussian_process(device):
    x, new = torch.rand(150, 2, device=device), torch.rand(20, 2, device=device)
    y = (5 * x[:, 0]).sin() + 0.3 * torch.randn(150, device=device)

    def process(lengthscales, variance, noise, mean, **options):
        kernel = lossfold.matern52_kernel(lengthscales)
        return lossfold.GaussianProcess(kernel, x, y, variance=variance, noise=noise, mean=mean, **options)

    def covariance(lengthscales, variance, noise):
        entries = dense_matern52(squares(x.double(), x.double(), lengthscales))
        return variance * entries + noise * torch.eye(150, device=device)

    def exact(*parameters):
        matrix, centred = covariance(*parameters[:3]), y.double() - parameters[3]
        misfit = centred @ torch.linalg.solve(matrix, centred)
        return -(misfit + matrix.logdet() + 150 * math.log(2 * math.pi)) / 2

    values = [0.1, 0.2], 3.0, 0.5, -2.0
    parameters = [torch.tensor(value, device=device, requires_grad=True) for value in values]
    assert_same(lambda *given: process(*given).log_marginal_likelihood().value, exact, parameters, 3e-7)
    wide = [each.double() for each in parameters]
    fit = process(*parameters, exact_points=0, rank=60, probes=60).log_marginal_likelihood()
    assert fit.converged
    assert abs(fit.value - exact(*wide)) < 4 * fit.standard_error
    found, wanted = (torch.autograd.grad(value, parameters) for value in (fit.value, exact(*wide)))
    assert [*fit.gradient.lengthscales, *fit.gradient[:3]] == pytest.approx(torch.hstack(found).tolist())
    errors = fit.gradient_errors
    spreads = y.new_tensor([*errors.lengthscales, errors.variance, errors.noise, errors.mean])
    assert ((torch.hstack(found) - torch.hstack(wanted)).abs() < 5 * spreads).all()

    cross = 3 * dense_matern52(squares(x.double(), new.double(), wide[0]))
    weights = torch.linalg.solve(covariance(*wide[:3]), cross)
    seen = []
    iterated = process(
        *parameters, exact_points=0, rank=9, tolerance=1e-7, progress=lambda *_: seen.append(0)
    )
    for each in (process(*parameters), iterated):
        means, variances = each.predict(new)
        torch.testing.assert_close(means.double(), (y.double() + 2) @ weights - 2, rtol=0, atol=1e-6)
        torch.testing.assert_close(variances.double(), 3 - (cross * weights).sum(0), rtol=1e-6, atol=0)
    seen.clear()
    assert torch.equal(iterated.mean(new), means)
    assert not seen
    y.data.add_(1)
    torch.testing.assert_close(iterated.mean(new).double(), means + weights.sum(0), rtol=0, atol=1e-5)
    with pytest.raises(lossfold.SolveError, match="out of iterations"):
        process(*parameters, exact_points=0, rank=0, max_iterations=1).mean(new)
    with pytest.raises(NotImplementedError, match="predict has no derivatives"):
        means.sum().backward()
    y.requires_grad_()
    with pytest.raises(NotImplementedError, match="detach them"):
        process(*parameters).log_marginal_likelihood()


@pytest.mark.slow
def test_gaussian_process_on_the_raw_co2_record_in_float(device):
    weeks = pytest.importorskip("statsmodels.datasets.co2").load().data["co2"].dropna()
    years = torch.zeros(len(weeks), 2, device=device)  # In a plane, to reuse the previous test's kernels.
    years[:, 0] = torch.tensor((weeks.index - weeks.index[0]).days.to_numpy() / 365.25)
    ppm = torch.tensor(weeks.to_numpy(), device=device).float()
    is_seen = torch.arange(len(ppm), device=device) % 10 > 0
    x, y, new = years[is_seen], ppm[is_seen], years[~is_seen][::14]
    lengthscale = x.new_tensor([2.0, 1.0], requires_grad=True)

    def covariance(a, b):
        return 66271 * dense_matern52(squares(a.double(), b.double(), lengthscale.double()))

    lower = torch.linalg.cholesky(covariance(x, x) + 0.088 * torch.eye(len(x)).to(x.double()))
    whitened = torch.linalg.solve_triangular(lower, torch.column_stack([y, covariance(x, new)]), upper=False)
    targets, cross = whitened[:, 0], whitened[:, 1:]
    exact = -targets @ targets / 2 - lower.diagonal().log().sum()
    slope = torch.autograd.grad(exact, lengthscale)[0][0]
    left = 66271 - cross.square().sum(0)

    kernel = lossfold.matern52_kernel(lengthscale)
    for options in ({}, {"exact_points": 0}):
        process = lossfold.GaussianProcess(kernel, x, y, variance=66271, noise=0.088, **options)
        means, variances = process.predict(new)
        assert ((means - targets @ cross).abs() < 0.1 * left.sqrt()).all()
        assert ((variances / left - 1).abs() < 0.05).all()
        fit = process.log_marginal_likelihood()
        spread = 5 * fit.gradient_errors.lengthscales[0]
        assert spread < abs(slope) / 4  # Otherwise the next assertion would be too loose to fail.
        assert fit.gradient.lengthscales[0] == pytest.approx(slope.item(), rel=1e-6, abs=spread)


@pytest.mark.parametrize(("dimension", "sides"), [(3, 5), (40, 1)])
def test_product_on_tensor_cores(cuda, dimension, sides):
    def theirs(x, v, lengthscales):
        return torch.cat([dense_matern52(squares(part, x, 3 * lengthscales)) @ v for part in x.split(500)])

    assert_same(
        lambda x, v, lengthscales: KernelMatrix(lossfold.matern52_kernel(3 * lengthscales), x) @ v,
        theirs,
        variables(cuda, (4000, dimension), (4000, sides), dimension, dtype=torch.float32),
        2e-5,
    )


@pytest.mark.slow
def test_hierarchical_product_follows_its_parameters_and_points(device):
    x, y = (torch.rand(count, 2, dtype=torch.float64, device=device) for count in (5000, 14000))
    v, height, width = variables(device, 14000, (), ())
    matrix = KernelMatrix(damped(height=height, width=width), x, y).hierarchical(1e-7)
    for change in (lambda: None, lambda: width.data.mul_(0.01), lambda: x.mul_(3)):
        change()
        assert 0 < matrix.error_estimate() <= 1e-7
        assert_same(
            lambda *_: (matrix @ v)[::50],
            lambda v, height, width: dense_damped(squares(x[::50], y), height, width) @ v,
            (v, height, width),
            1e-6,
        )
    ones = dense_damped(squares(y[:50], x), height, width).sum(1)
    torch.testing.assert_close(matrix.T.sum()[:50], ones, rtol=1e-6, atol=0)
    with pytest.raises(NotImplementedError, match="no row reduction"):
        matrix.logsumexp()
    with pytest.raises(ValueError, match="1 to 3 dimensions"):
        KernelMatrix(matrix.kernel, x.reshape(-1, 4)).hierarchical()
    x.requires_grad_()
    with pytest.raises(NotImplementedError, match="by its points"):
        matrix.sum().sum().backward()


@pytest.mark.slow
def test_hierarchical_solve(device):
    x, b = torch.rand(2, 9000, dtype=torch.float64, device=device)
    matrix = KernelMatrix(damped(height=1, width=0.01), x).hierarchical(1e-9)
    solution = matrix.solve(b, 1.0, tolerance=1e-8, rank=30)
    rows = dense_damped(squares(x[:99, None], x[:, None]), 1, 0.01)
    torch.testing.assert_close(rows @ solution + solution[:99], b[:99], rtol=0, atol=1e-6)


def test_hierarchical_gaussian_process(cuda):
    x = torch.rand(20000, 2, device=cuda)
    y = (5 * x[:, 0]).sin() + 0.3 * torch.randn(20000, device=cuda)
    lengthscales = torch.tensor([0.3, 0.6], device=cuda, requires_grad=True)
    found = []
    for tolerance in (None, 1e-5):
        process = lossfold.GaussianProcess(
            lossfold.matern52_kernel(lengthscales),
            x,
            y,
            noise=0.5,
            hierarchical=tolerance,
            trusts_hierarchy=True,
        )
        value = process.log_marginal_likelihood().value
        found.append((value, torch.autograd.grad(value, lengthscales)[0], process.mean(x[:5000] / 2)))
    assert not torch.equal(found[0][2], found[1][2])
    for exact, fast in zip(*found, strict=True):
        assert (fast - exact).norm() < 0.01 * exact.norm()


def test_sums_inside_a_compiled_function(device):
    x, y = variables(device, 7, 9)
    doubled = torch.compile(lambda x: 2 * KernelMatrix(damped(height=3), x, y).T.sum(), backend="eager")
    torch.testing.assert_close(doubled(x), 2 * dense_damped(squares(x[:, None], y[:, None]), 3, 1).sum(0))


def test_bad_arguments_are_named():
    x, gaussian = torch.zeros(4, 2), lossfold.gaussian_kernel
    matrix = KernelMatrix(gaussian(), x)
    for error, message, call in (
        (TypeError, "call it", lambda: KernelMatrix(gaussian, x)),
        (TypeError, "float32 or float64", lambda: KernelMatrix(gaussian(), x.half())),
        (TypeError, "torch.float32 on cpu", lambda: matrix @ x.double()),
        (ValueError, "the column points must have shape", lambda: KernelMatrix(gaussian(), x, x.T)),
        (ValueError, "the lengthscales must have shape", lambda: KernelMatrix(gaussian(torch.ones(3)), x)),
        (ValueError, "the right-hand side must have shape", lambda: matrix @ x.T),
        (ValueError, "lengthscale must be finite and positive", lambda: KernelMatrix(gaussian(-1), x).sum()),
        (ValueError, "must be one number", lambda: KernelMatrix(damped(height=x), x).sum()),
        (ValueError, "at least one column", lambda: KernelMatrix(gaussian(), x, x[:0]).min()),
        (TypeError, "no parameter 'weight'", lambda: damped(height=1, weight=2)),
        (TypeError, "squared distance alone", lambda: lossfold.kernel(lambda a, b: a)),
    ):
        with pytest.raises(error, match=message):
            call()


@pytest.mark.slow
def test_nvrtc_finds_kernels_by_their_names():
    matrix = "bound_matrix<bound_kernel<python::matrix_kernel<8>, float>, float>"
    for kernel, name, found in (
        (
            lossfold.rational_quadratic_kernel(),
            f"in_registers<product_task<{matrix}, 1>, 3>",
            "register_kernel",
        ),
        (None, "finish_columns<float>", "item_kernel"),
        (None, "in_teams<product_tile>", "team_kernel"),
        (lossfold.inverse_distance_kernel(), f"in_listed_blocks<product_task<{matrix}, 1>>", "listed_kernel"),
        (None, "in_teams<place_proxies<float>>", "team_kernel"),
    ):
        text = source.matrix_device_source(kernel and kernel.functor)
        load = plans.device_compiler(text + "using namespace lossfold;\nusing namespace detail;\n", None, 90)
        assert found in load(f"named_kernel<{name}>")[1]


def test_nvrtc_knows_every_type_that_the_extension_can_ask_for():
    """The extension asks for a GPU kernel by the `typeid` of a `kernel_name`, whose text is in its file."""
    mangled = re.findall(rb"\0(N8lossfold6detail11kernel_nameI\w+)", Path(lossfold._C.__file__).read_bytes())
    names = (
        subprocess.check_output(["c++filt", "--types"], input=b"\n".join(set(mangled))).decode().splitlines()
    )
    assert any("argmin" in name for name in names)
    checks = "".join(f"static_assert(sizeof({name}) > 0);\n" for name in names)
    text = source.matrix_device_source(None) + checks + "using namespace lossfold::detail;\n"
    assert "item_kernel" in plans.device_compiler(text, None, 90)("named_kernel<finish_columns<float>>")[1]
