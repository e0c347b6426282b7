"""pandas and xarray objects whose labels disagree are refused, on every way in."""

import pickle

import lossfold
import numpy as np
import pandas as pd
import pytest
import torch
from lossfold import GaussianProcess, KernelMatrix, linear
from test_matrices import damped

Y = pd.Series([3.0, 1, 2], index=[7, 8, 9])
SORTED = Y.sort_values()
TABLE = pd.DataFrame({"a": [0.0, 1, 2], "b": [1.0, 0, 1]}, index=Y.index)
SWAPPED = TABLE[["b", "a"]]
BY_COLUMN = pd.Series({"b": 1.0, "a": 2.0})
LABELS = (Y > 1).astype(int)
KERNEL = damped(height=3)

poisson, cross_entropy = lossfold.poisson_nll_loss, lossfold.cross_entropy


@lossfold.loss
def scaled(x, y, scale=1.0):
    return scale * (x - y)


@lossfold.loss
def reads_a_global(x):
    return x * SORTED


@lossfold.row_loss(per_row="offset")
def dot(row, offset, *, factors=1.0):
    return (row * factors).sum(-1) + offset


def process(*data, **keywords):
    return GaussianProcess(KERNEL, *data, noise=1.0, **keywords)


@pytest.mark.parametrize(
    ("first", "second", "call"),
    [
        ("index of input", "index of target", lambda: lossfold.mse_loss(Y, SORTED)),
        ("index of input", "index of target", lambda: poisson.value_and_grad(Y, target=SORTED)),
        ("index of input", "index of target", lambda: poisson(Y, Y.reset_index(drop=True))),
        ("index of input", "index of target", lambda: poisson(TABLE, TABLE[::-1])),
        ("columns of input", "columns of target", lambda: poisson(TABLE, SWAPPED)),
        ("columns of input", "columns of target", lambda: poisson(TABLE, TABLE.rename(columns={"b": "c"}))),
        ("index of target", "index of weight", lambda: poisson(torch.ones(3), Y, weight=SORTED)),
        (
            "index of target",
            "index of mask",
            lambda: poisson.value_and_grad(torch.ones(3), Y, mask=SORTED > 1),
        ),
        ("index of input", "index of weight", lambda: poisson.module(weight=SORTED)(Y, 1)),
        ("columns of input", "index of weight", lambda: poisson(TABLE[:2], 1, weight=Y[:2])),
        ("index of delta", "index of input", lambda: lossfold.huber_loss(Y, 0, delta=SORTED)),
        ("index of operand 0", "index of operand 1", lambda: lossfold.CustomLoss("a", ["a", "b"])(Y, SORTED)),
        ("index of scale", "index of x", lambda: scaled(Y, 0, scale=SORTED)),
        ("index of a Series", "index of x", lambda: reads_a_global(Y)),
        ("index of input", "index of target", lambda: cross_entropy(TABLE, LABELS[::-1])),
        ("columns of input", "index of target", lambda: cross_entropy(TABLE.T, LABELS[::-1], axis=0)),
        ("columns of input", "index of weight", lambda: cross_entropy(TABLE, LABELS, BY_COLUMN)),
        ("index of input", "index of weight", lambda: cross_entropy(TABLE.T, LABELS, BY_COLUMN, axis=0)),
        (
            "index of input",
            "index of sample_weight",
            lambda: cross_entropy(TABLE, LABELS, sample_weight=SORTED),
        ),
        ("index of row", "index of offset", lambda: dot(TABLE, SORTED)),
        ("index of factors", "index of row", lambda: dot(TABLE.T, Y, factors=BY_COLUMN, axis=0)),
        ("columns of linear's matrix", "index of linear's coefficients", lambda: linear(TABLE, BY_COLUMN)),
        ("index of linear's matrix", "index of linear's offset", lambda: linear(TABLE, np.ones(2), SORTED)),
        (
            "index of linear's matrix",
            "index of target",
            lambda: poisson.value_grad_and_hessian(linear(TABLE, np.ones(2)), SORTED),
        ),
        (
            "index of linear's offset",
            "index of target",
            lambda: poisson.value_and_grad(linear(np.ones((3, 2)), np.ones(2), Y), SORTED),
        ),
        (
            "columns of the points",
            "columns of the column points",
            lambda: KernelMatrix(KERNEL, TABLE, SWAPPED),
        ),
        (
            "columns of the points",
            "index of the lengthscales",
            lambda: KernelMatrix(2 * lossfold.gaussian_kernel(BY_COLUMN), TABLE),
        ),
        ("index of the column points", "index of the right", lambda: KernelMatrix(KERNEL, Y, SORTED) @ Y),
        ("index of the points", "index of the right", lambda: KernelMatrix(KERNEL, Y, SORTED).T @ SORTED),
        ("index of the points", "index of the offsets", lambda: KernelMatrix(KERNEL, Y).logsumexp(SORTED)),
        ("index of the points", "index of the offsets", lambda: KernelMatrix(KERNEL, Y).min(SORTED)),
        ("index of the points", "index of the right", lambda: KernelMatrix(KERNEL, TABLE).solve(SORTED, 1.0)),
        (
            "index of the right",
            "index of the shift",
            lambda: KernelMatrix(KERNEL, [0, 1, 2]).solve(Y, SORTED),
        ),
        (
            "index of the points",
            "index of the right",
            lambda: pickle.loads(pickle.dumps(KernelMatrix(KERNEL, Y))) @ SORTED,
        ),
        (
            "index of linear's matrix",
            "index of",
            lambda: poisson.value_and_grad(pickle.loads(pickle.dumps(linear(TABLE, np.ones(2)))), SORTED),
        ),
        ("index of the points", "index of the targets", lambda: process(TABLE, SORTED)),
        ("index of the targets", "index of point_noise", lambda: process([0, 1, 2], Y, point_noise=SORTED)),
        ("columns of the points", "columns of the new points", lambda: process(TABLE, Y).predict(SWAPPED)),
    ],
)
def test_labels_that_disagree_are_refused(first, second, call):
    with pytest.raises(ValueError, match=rf"the {first}.* and the {second}.*\.reindex.*\.to_numpy\(\)"):
        call()


def test_the_message_shows_where_they_differ():
    with pytest.raises(ValueError, match=r"^mse_loss: .* position 1 on, \[8, 9\] against \[9, 8\]"):
        lossfold.mse_loss(Y, Y.loc[[7, 9, 8]])


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (Y, SORTED.reindex(Y.index)),
        (Y, SORTED.to_numpy()),
        (Y.reset_index(drop=True), Y.set_axis([0, 1, 2])),
        (Y.set_axis([np.nan, 1, 1]), Y.set_axis([np.nan, 1, 1])),
        (Y, pd.Series({"constant": 2.0})),
        (TABLE.add_prefix("predicted_"), TABLE),
        (TABLE[["a"]], TABLE[["b"]]),
        (TABLE, TABLE[["b"]]),
        (TABLE, pd.Series([1.0, 2])),
        (TABLE, BY_COLUMN[TABLE.columns]),
    ],
)
def test_labels_that_do_not_conflict_pair_by_position(x, y):
    found = poisson(x, y, reduction="none")
    x, y = np.asarray(x), np.asarray(y)
    np.testing.assert_allclose(found, np.exp(x) - x * y)


def test_a_kernel_matrixs_two_sets_have_labels_of_their_own():
    squares = (Y.to_numpy()[:, None] - SORTED.to_numpy()) ** 2
    wanted = 3 / (1 + squares) * np.exp(-squares / 4) @ SORTED.to_numpy()
    np.testing.assert_allclose(KernelMatrix(KERNEL, Y, SORTED) @ SORTED, wanted)


def test_xarrays_coordinates_and_dimensions():
    xarray = pytest.importorskip("xarray")
    grid = xarray.DataArray([[1.0, 2], [3, 4]], dims=("x", "y"), coords={"x": [5, 6]})
    with pytest.raises(ValueError, match="dimension 'x' of input and the dimension 'x' of target"):
        poisson(grid, grid.sortby("x", ascending=False))
    for other in (grid.transpose(), grid.isel(y=0)):
        with pytest.raises(ValueError, match="'y' of input would be paired with the dimension 'x' of target"):
            poisson(grid, other)
    x = grid.to_numpy()
    assert poisson(grid, grid.isel(x=0)).item() == pytest.approx((np.exp(x) - x * x[0]).mean())


def test_a_sum_with_a_linear_operand_points_to_its_offset():
    product = linear(TABLE, np.ones(2))
    for add in (lambda: product + Y, lambda: 1 + product):
        with pytest.raises(TypeError, match="offset="):
            add()
