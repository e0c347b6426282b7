"""pandas' objects, and whatever else has `__array__`, as arrays."""

from decimal import Decimal

import lossfold
import numpy as np
import pandas as pd
import pytest
import torch
from lossfold._arrays.array_like import as_array, is_array


class Convertible:
    def __init__(self, items):
        self.items = items

    def __array__(self, dtype=None, copy=None):
        return np.array(self.items, dtype)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (Convertible([[1, 2]]), np.int64([[1, 2]])),
        (pd.Series([1, 2], index=[7, 3], dtype="float32"), np.float32([1, 2])),
        (pd.Index([1, 2]), np.int64([1, 2])),
        (pd.Series([1, 2], dtype="Int16"), np.int16([1, 2])),
        (pd.Series([1, None], dtype="Int16"), np.float64([1, np.nan])),
        (pd.array([1, None], dtype="Float32"), np.float32([1, np.nan])),
        (pd.Series([True, None], dtype="boolean"), np.float64([1, np.nan])),
        (pd.Series([5, 7, 5], dtype="category"), np.int64([5, 7, 5])),
        (pd.Series([0.0, 2.0], dtype=pd.SparseDtype(float, 0)), np.float64([0, 2])),
        (pd.Series([Decimal("0.5"), pd.NA, None]), np.float64([0.5, np.nan, np.nan])),
        (pd.DataFrame({"a": [True, False], "b": np.float32([2, 3])}), np.float32([[1, 2], [0, 3]])),
        (pd.DataFrame({"a": pd.array([1, None]), "b": [2, 3]}), np.float64([[1, 2], [np.nan, 3]])),
        (pd.DataFrame({"a": [True], "b": [0.5]}).to_numpy(), np.float64([[1, 0.5]])),
        (pd.DataFrame([[1, 0.5]], columns=["a", "a"]), np.float64([[1, 0.5]])),
    ],
)
def test_conversions(given, expected):
    assert is_array(given)
    np.testing.assert_array_equal(as_array(given), expected, strict=True)


def test_numbers_of_one_type_are_not_copied():
    numbers = np.ones((3, 2))
    assert as_array(numbers) is numbers
    assert np.shares_memory(as_array(pd.DataFrame(numbers, copy=False)), numbers)


@pytest.mark.parametrize("column", [["1", "2"], pd.Categorical(["a", "b"]), pd.to_datetime(["2020", "2021"])])
def test_a_column_of_something_else_is_named(column):
    with pytest.raises(TypeError, match=r"the column 'b' holds .*, not numbers"):
        as_array(pd.DataFrame({"a": [1, 2], "b": column}))


def test_a_loss_takes_them_with_and_without_tensors():
    rate, counts = pd.Series([0, 1, 2], dtype="Float64"), pd.Series([1, 2, None], dtype="Int64")
    value, (gradient,) = lossfold.poisson_nll_loss.value_and_grad(
        rate, counts, ignore_nan=True, reduction="sum"
    )
    assert value == pytest.approx(np.e - 1)
    assert gradient == pytest.approx([0, np.e - 2, 0])
    found = lossfold.poisson_nll_loss(
        torch.arange(3.0), Convertible([1, 2, 3]), mask=counts > 1, reduction="sum"
    )
    assert found.item() == pytest.approx(np.e - 2)


def test_a_traced_loss_knows_their_types():
    ones = pd.Series([1.0, 1.0])

    @lossfold.loss
    def scaled(x, flags, scale=1):
        return ones * x * (flags & 1) * scale

    table = pd.DataFrame({"a": [0.1, 0.2], "b": [True, False]})
    flags, scale = pd.Series([2**40 + 1, 3], dtype="Int64"), pd.Series([1, 10], dtype="Int8")
    value, _ = scaled.value_and_grad(table, flags, scale=scale, reduction="sum")
    assert value == pytest.approx(10.3, rel=1e-14)


def test_cross_entropy_takes_them():
    logits, labels, weight = pd.DataFrame([[0.0, 1], [2, 0]]), pd.Series([1, 0]), pd.Series([1.0, 3])
    value, _ = lossfold.cross_entropy.value_and_grad(logits, labels, weight)
    assert value == pytest.approx((3 * np.log1p(np.exp(-1)) + np.log1p(np.exp(-2))) / 4)
