"""pandas' objects, and whatever else has `__array__`, as arrays."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from lossfold._array_like import as_array, is_array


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
