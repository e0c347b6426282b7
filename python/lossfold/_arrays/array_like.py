"""Converts objects that have only `__array__`, as those of pandas, xarray and Polars, to NumPy arrays."""

import importlib
import math
import sys
from decimal import Decimal
from numbers import Real
from typing import Any

_SHARING_PROTOCOLS = ("__array_interface__", "__cuda_array_interface__", "__dlpack__")
_NUMERIC_KINDS = "biufc"


def is_array(given: object) -> bool:
    """Whether `given` shares its memory or converts to an array. NumPy's scalars count."""
    return _shares_memory(given) or hasattr(type(given), "__array__")


def as_array(given: Any, missing: float = math.nan) -> Any:
    """An array whose memory can be shared, in NumPy if `given` has to be converted.

    A missing value, as pandas' nullable types have, becomes `missing`. An object that is no array, or
    whose memory can already be shared, is returned unchanged. The result has no labels; see `labels.py`.
    """
    if _shares_memory(given):
        return _from_objects(given, missing) if _holds_objects(given) else given
    if not hasattr(type(given), "__array__"):
        return given
    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(given, pandas.DataFrame):
        return _from_table(given, missing)
    if pandas is not None and isinstance(
        given, pandas.Series | pandas.Index | pandas.api.extensions.ExtensionArray
    ):
        return _from_column(given, missing)
    return as_array(_numpy().asarray(given), missing)


def _numpy() -> Any:
    """Imported lazily: lossfold does not depend on NumPy, but whatever has `__array__` does."""
    return importlib.import_module("numpy")


def _shares_memory(given: object) -> bool:
    # Ask the type first: on an instance these are properties, which are slow and on a tensor may raise.
    return any(
        hasattr(holder, protocol) for holder in (type(given), given) for protocol in _SHARING_PROTOCOLS
    )


def _holds_objects(given: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and type(given) is numpy.ndarray and given.dtype.kind == "O"


def _from_table(table: Any, missing: float) -> Any:
    numpy = _numpy()
    types = set(table.dtypes)
    if len(types) <= 1 and all(isinstance(one, numpy.dtype) and one.kind in _NUMERIC_KINDS for one in types):
        return table.to_numpy()  # Usually without a copy.
    return numpy.stack([_from_column(column, missing) for _, column in table.items()], axis=1)


def _from_column(column: Any, missing: float) -> Any:
    numpy = _numpy()
    name = getattr(column, "name", None)
    holder = "an array" if name is None else f"the column {name!r}"
    stored = getattr(column.dtype, "numpy_dtype", None)  # Of a nullable type.
    if stored is not None and stored.kind in _NUMERIC_KINDS:
        if not column.isna().any():
            return column.to_numpy(stored)
        return column.to_numpy(stored if stored.kind == "f" else numpy.float64, na_value=missing)
    array = numpy.asarray(column)
    if array.dtype.kind == "O":
        return _from_objects(array, missing, holder)
    if array.dtype.kind not in _NUMERIC_KINDS:
        raise TypeError(f"{holder} holds {column.dtype}, not numbers; convert it to numbers")
    return array


def _from_objects(array: Any, missing: float, holder: str = "an array") -> Any:
    """Converts an array of Python objects item by item, since `astype` would parse strings as numbers."""
    numpy = _numpy()
    absent = getattr(sys.modules.get("pandas"), "NA", None)

    def number(item: object) -> object:
        if item is None or item is absent:
            return missing
        if not isinstance(item, Real | Decimal | numpy.bool_):
            raise TypeError(
                f"{holder} holds {type(item).__name__}, not numbers; drop it, or encode it as numbers, "
                "as pandas.get_dummies does"
            )
        return float(item) if isinstance(item, Decimal) else item

    return numpy.array([number(item) for item in array.flat]).reshape(array.shape)
