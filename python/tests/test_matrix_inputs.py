"""Kernel matrices of other libraries' arrays, of points that move, and of very large terms."""

import pickle

import lossfold
import numpy as np
import pandas as pd
import pytest
import torch
from lossfold import KernelMatrix
from test_matrices import damped, dense_damped, squares


def dense(x, y):
    x, y = (torch.tensor(np.array(each, dtype=float)).reshape(len(each), -1) for each in (x, y))
    return dense_damped(squares(x, y), 3, 1).numpy()


class Convertible:
    def __array__(self, dtype=None, copy=None):
        return np.arange(4.0)


TABLE = pd.DataFrame(
    {"year": [1990, 1991, 1993, 1994], "wet": [True, False, True, True], "t": np.arange(4) / 3}
)


@pytest.mark.parametrize(
    "points",
    [
        np.arange(8.0).reshape(4, 2) / 3,
        np.arange(4.0)[::-1],
        np.arange(4.0).astype(">f8"),
        np.broadcast_to(np.arange(4.0)[:, None], (4, 2)),
        1_700_000_000 + np.arange(4),
        [[0, 1], [1, 1], [2, 0], [0.5, 0]],
        TABLE,
        TABLE["t"],
        TABLE["year"].astype("Int64"),
    ],
)
def test_arrays_give_numpy_arrays(points):
    matrix, wanted = KernelMatrix(damped(height=3), points), dense(points, points)
    for v in (np.arange(4), pd.Series(np.arange(4.0)), Convertible(), [0, 1, 2, 3]):
        found = matrix @ v
        assert type(found) is np.ndarray
        np.testing.assert_allclose(found, wanted @ np.arange(4), rtol=1e-13)
    np.testing.assert_allclose(
        np.ones((2, 4)) @ KernelMatrix(damped(height=3), points, points[:3]), np.ones((2, 4)) @ wanted[:, :3]
    )


@pytest.mark.slow
def test_every_call_takes_arrays():
    x, b = np.linspace(0, 3, 7), np.arange(7.0)
    matrix, wanted = KernelMatrix(damped(height=3), x), dense(x, x)
    for found, right in (
        (matrix.T.sum(), wanted.sum(1)),
        (matrix.logsumexp(b), np.log(np.exp(wanted + b).sum(1))),
        (matrix.max(-b), (wanted - b).max(1)),
        (matrix.argmax(-b), (wanted - b).argmax(1)),
        (matrix.solve(pd.Series(b), 1 + b, tolerance=1e-12), np.linalg.solve(wanted + np.diag(1 + b), b)),
    ):
        assert type(found) is np.ndarray
        np.testing.assert_allclose(found, right, rtol=1e-9)


@pytest.mark.slow
def test_a_gaussian_process_of_a_table():
    x, y, new = TABLE[["year", "t"]], pd.Series([0, 1, 3, 2]), np.array([[1992, 0.5]])
    covariance, cross = dense(x, x) + np.eye(4) / 2, dense(new, x)[0]
    height = torch.tensor(3.0, requires_grad=True)
    for kernel, kind in ((damped(height=3), float), (damped(height=height), torch.Tensor)):
        process = lossfold.GaussianProcess(kernel, x, y, noise=np.float32(0.5), tolerance=1e-9)
        means, variances = process.predict(new)
        assert type(means) is type(variances) is np.ndarray
        np.testing.assert_allclose(means, [cross @ np.linalg.solve(covariance, y)])
        np.testing.assert_allclose(variances, [3 - cross @ np.linalg.solve(covariance, cross)])
        assert type(process.log_marginal_likelihood().value) is kind


def test_a_tensor_among_the_inputs_gives_a_tensor():
    x, height = np.arange(3.0), torch.tensor(3.0, requires_grad=True)
    KernelMatrix(damped(height=height), x).sum().sum().backward()
    assert height.grad == pytest.approx(dense(x, x).sum() / 3)
    assert isinstance(KernelMatrix(damped(height=3), x) @ torch.tensor(x), torch.Tensor)
    assert isinstance(KernelMatrix(damped(height=3), torch.tensor(x)) @ x, torch.Tensor)


def test_arrays_that_are_no_points_are_refused():
    kernel = damped(height=3)
    for error, message, points in (
        (TypeError, "real numbers, not complex128", np.ones(3, complex)),
        (TypeError, "real numbers, not datetime64", np.arange(3).astype("datetime64[D]")),
        (TypeError, "the column 'name'", pd.DataFrame({"t": [1.0], "name": ["a"]})),
        (TypeError, "must be an array, not dict", {}),
        (ValueError, "no masked items", np.ma.masked_invalid([1, np.nan])),
    ):
        with pytest.raises(error, match=message):
            KernelMatrix(kernel, points)
    with pytest.raises(ValueError, match="in the same order"):
        KernelMatrix(kernel, TABLE, TABLE[["t", "wet", "year"]])


@pytest.mark.slow
def test_a_hierarchy_sees_any_change_of_its_points():
    owner = np.random.default_rng(0).random(9000)
    with torch.inference_mode():
        made_in_inference = torch.tensor(owner)
    plain = torch.tensor(owner)
    for points, change in (
        (made_in_inference, torch.inference_mode()(made_in_inference.square_)),
        (plain, lambda: plain.data.mul_(9)),
        (owner, lambda: np.square(owner, out=owner)),
    ):
        matrix = KernelMatrix(damped(height=3), points).hierarchical(1e-7)
        change()
        wanted = dense(np.asarray(points)[:20], np.asarray(points)).sum(1)
        np.testing.assert_allclose(np.asarray(matrix.sum())[:20], wanted, rtol=1e-6)
    assert np.array_equal(pickle.loads(pickle.dumps(matrix)).sum(), matrix.sum())


@lossfold.kernel
def cost(squared_distance, *, epsilon):
    return -squared_distance / epsilon


@pytest.mark.slow
def test_shares_sum_to_one_at_any_size_of_the_terms(device):
    def gradients(x, y, offsets, epsilon):
        given = [torch.as_tensor(each, device=device).requires_grad_() for each in (x, y, offsets, epsilon)]
        totals = KernelMatrix(cost(epsilon=given[3]), *given[:2]).logsumexp(given[2])
        return [each.cpu() for each in torch.autograd.grad(totals.sum(), given)]

    for epsilon in (2.0**-24, 2.0**-50):
        by_x, by_y, by_offsets, by_epsilon = gradients([[0.0, 0]], [[1.0, 0], [0, 1]], [0.0, 0], epsilon)
        torch.testing.assert_close(by_offsets, torch.full((2,), 0.5))
        torch.testing.assert_close(by_x * epsilon, torch.ones(1, 2))
        torch.testing.assert_close(by_y * epsilon, -torch.eye(2))
        torch.testing.assert_close(by_epsilon * epsilon**2, torch.tensor(1.0))
    for epsilon in (1e-5, 1e-13):
        by_x, by_y, by_offsets, _ = gradients(
            torch.rand(70, 11), torch.rand(300, 11), torch.rand(300), epsilon
        )
        assert by_offsets.sum() == pytest.approx(70, rel=1e-6)
        assert (by_x.sum(0) + by_y.sum(0)).norm() < 1e-6 * by_x.abs().sum()
    for found in gradients([[0.0]], [[1.0], [2]], [-torch.inf] * 2, 1.0):
        assert not found.any()
