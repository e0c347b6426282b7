"""Sums and products of kernels, against dense PyTorch in float64."""

import copy
import math
import pickle

import lossfold
import numpy as np
import pytest
import torch
from lossfold import KernelMatrix, gaussian_kernel, periodic_kernel
from lossfold._compile import plans, source
from test_matrices import assert_same, damped, dense_damped, dense_matern52, squares, variables


def long_kernel(p):
    return (
        p[0] * gaussian_kernel(p[1])
        + gaussian_kernel(p[2]) * p[3] * periodic_kernel(p[4], p[5])
        + p[6] * lossfold.rational_quadratic_kernel(p[7], p[8])
        + (damped(height=p[9], width=p[10]) + p[11]) * (p[12] + damped(height=p[13], width=p[14]))
        + p[15] * lossfold.matern52_kernel(p[16])
    )


def dense_long_kernel(d, p):
    sines = torch.sin(math.pi * (d + 1e-300).sqrt() / p[5])
    return (
        p[0] * torch.exp(-d / (2 * p[1] ** 2))
        + p[3] * torch.exp(-d / (2 * p[2] ** 2) - 2 * (sines / p[4]) ** 2)
        + p[6] * (1 + d / (2 * p[8] * p[7] ** 2)) ** -p[8]
        + (dense_damped(d, p[9], p[10]) + p[11]) * (p[12] + dense_damped(d, p[13], p[14]))
        + p[15] * dense_matern52(d / p[16] ** 2)
    )


@pytest.mark.slow
def test_a_kernel_of_17_learned_parameters(device):
    assert_same(
        lambda x, v, *p: KernelMatrix(long_kernel(p), 3 * x) @ v,
        lambda x, v, *p: dense_long_kernel(squares(3 * x, 3 * x), p) @ v,
        variables(device, (25, 1), 25, *[()] * 17),
    )


@pytest.mark.slow
def test_the_greatest_entries_of_a_long_kernel(device):
    assert_same(
        lambda x, y, *p: KernelMatrix(long_kernel(p), x, y).max(),
        lambda x, y, *p: dense_long_kernel(squares(x, y), p).amax(1),
        variables(device, (6, 1), (5, 1), *[()] * 17),
    )


def comb(d, *, a, b, c, e, f, g, h, i, j, k, m, n, o, p, q, r):
    pairs = (a, b), (c, e), (f, g), (h, i), (j, k), (m, n), (o, p), (q, r)
    return sum(height / (1 + rate * d) for height, rate in pairs)


@pytest.mark.slow
def test_a_traced_kernel_of_16_parameters(device):
    x, traced = torch.rand(7, 2, dtype=torch.float64, device=device), lossfold.kernel(comb)

    def named(values):
        return dict(zip("abcefghijkmnopqr", values, strict=True))

    assert_same(
        lambda *values: KernelMatrix(traced(**named(values)), x).sum(),
        lambda *values: comb(squares(x, x), **named(values)).sum(1),
        variables(device, *[()] * 16),
    )


@pytest.mark.slow
def test_kernels_combine_inside_a_compiled_function():
    x, *p = variables("cpu", (6, 1), *[()] * 17)
    compiled = torch.compile(lambda x, *p: KernelMatrix(long_kernel(p), x).sum(), backend="eager")
    torch.testing.assert_close(compiled(x, *p), dense_long_kernel(squares(x, x), p).sum(1))


@pytest.mark.slow
def test_parts_share_the_lengthscales_of_each_dimension(device):
    x = torch.rand(9, 3, dtype=torch.float64, device=device)

    def ours(scales, height):
        kernel = height * (gaussian_kernel(scales) + lossfold.matern52_kernel(scales)) + 2
        return KernelMatrix(kernel, x).sum()

    def theirs(scales, height):
        d = squares(x, x, scales)
        return (height * (torch.exp(-d / 2) + dense_matern52(d)) + 2).sum(1)

    assert_same(ours, theirs, variables(device, 3, ()))


def test_any_number_scales_a_kernel():
    wanted = (2 * gaussian_kernel(3.0)).functor
    for two in (2.0, np.float32(2), np.int64(2), np.array([2.0]), torch.tensor(2), torch.tensor([2.0])):
        scaled = two * gaussian_kernel(3.0)
        assert (scaled.functor, scaled.parameters) == (wanted, (2, 3))
    assert not isinstance(gaussian_kernel(), tuple)


def test_kernels_and_matrices_are_pickled():
    x = torch.rand(5, dtype=torch.float64)
    matrix = KernelMatrix(2 * damped(height=3) * periodic_kernel(), x)
    for copied in (pickle.loads(pickle.dumps(matrix)), copy.deepcopy(matrix)):
        assert copied.kernel.functor == matrix.kernel.functor
        assert copied.kernel.parameters == (2, 3, 1, 1, 1)
        with pytest.raises(ValueError, match="not positive definite"):
            KernelMatrix(copied.kernel, torch.rand(5, 2))


def test_what_cannot_be_right_is_refused():
    x, scaled = torch.zeros(4, 2), gaussian_kernel(torch.ones(2))
    for error, message, call in (
        (ValueError, "not positive definite", lambda: KernelMatrix(periodic_kernel(), x)),
        (
            ValueError,
            "not positive definite",
            lambda: KernelMatrix(1 + gaussian_kernel() * periodic_kernel(), x),
        ),
        (ValueError, "lengthscale must be one number", lambda: periodic_kernel([1.0, 2.0])),
        (
            ValueError,
            "period must be finite",
            lambda: KernelMatrix(damped(height=1) + periodic_kernel(1, 0), x[:, 0]).sum(),
        ),
        (ValueError, "scale must be one number", lambda: np.ones(2) * scaled),
        (NotImplementedError, "share one distance", lambda: scaled + gaussian_kernel()),
        (NotImplementedError, "share one distance", lambda: scaled * gaussian_kernel(torch.ones(2))),
        (TypeError, "at most 32 parameters", lambda: sum([gaussian_kernel()] * 32)),
        (TypeError, "unsupported operand", lambda: scaled + gaussian_kernel),
    ):
        with pytest.raises(error, match=message):
            call()


@pytest.mark.slow
def test_nvrtc_compiles_the_gradients_of_a_long_kernel():
    functor = long_kernel([1.0] * 17).functor
    kernel = f"python::matrix_kernel<{plans.parameter_slots(functor, 0)}>"
    text = source.matrix_device_source(functor) + "using namespace lossfold;\nusing namespace detail;\n"
    load = plans.device_compiler(text, None, 90)
    for task, varied, weights in (
        ("parameter_gradient_task", "every_parameter", "softmax_weights<float, python::plus_offset>"),
        ("point_gradient_task", "-1", "python::exponential_weights<float>"),
    ):
        matrix = f"bound_matrix<bound_kernel<{kernel}, float, {varied}>, float>"
        name = f"in_registers<{task}<{matrix}, {weights}, 1>, 3>"
        assert "register_kernel" in load(f"named_kernel<{name}>")[1]
