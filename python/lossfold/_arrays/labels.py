"""Refuses to pair by position what pandas or xarray would pair by label.

Kernels pair elements by position. So where two arrays meet along an axis, and both label that axis, the
labels must be equal and in the same order, as statsmodels and scikit-learn also demand.
"""

import functools
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._compile.call import Array, Call
from .array_like import as_array

_LABELS_SHOWN = 3


class Axis(NamedTuple):
    """An axis of a pandas or xarray object, or the columns of another library's table."""

    owner: object  # The name of the argument, or until that is known the array itself.
    name: str  # "index", "columns", or the name of an xarray dimension.
    extent: int
    labels: Any  # A pandas Index, a list, or None for a dimension without coordinates.
    dimensions: tuple[str, ...] = ()  # The names of all the dimensions of an xarray object.


class LabelMismatch(ValueError):
    """Two axes that meet have different labels."""

    def __init__(self, first: Axis, second: Axis) -> None:
        super().__init__(first, second)

    def __str__(self) -> str:
        return self.message({})

    def message(self, arguments: Mapping[str, object]) -> str:
        """Calls each array by its name among `arguments`."""

        def described(axis: Axis) -> str:
            unnamed = axis.owner if isinstance(axis.owner, str) else f"a {type(axis.owner).__name__}"
            owner = next((name for name, given in arguments.items() if given is axis.owner), unnamed)
            return f"the {f'dimension {axis.name!r}' if axis.dimensions else axis.name} of {owner}"

        first, second = self.args
        if _are_transposed(first, second):
            return (
                f"{described(first)} would be paired with {described(second)}, as lossfold pairs axes by "
                "position. Order the dimensions alike with `.transpose(...)`, or pass `.to_numpy()`."
            )
        return (
            f"{described(first)} and {described(second)} do not have the same labels in the same order: "
            f"{_first_difference(list(first.labels), list(second.labels))}. lossfold pairs by position. "
            "Align them with `.loc[...]` or `.reindex(...)`, or pass `.to_numpy()` to pair them as they are."
        )


def _first_difference(first: list[object], second: list[object]) -> str:
    pairs = enumerate(zip(first, second, strict=False))
    start = next((i for i, (one, other) in pairs if repr(one) != repr(other)), 0)
    shown = slice(start, start + _LABELS_SHOWN)
    return f"from position {start} on, {first[shown]} against {second[shown]}"


_may_have_labels: Callable[[type], bool] = functools.cache(
    lambda kind: any(hasattr(kind, name) for name in ("labelled_axes", "axes", "dims", "columns"))
)


def axes_of(array: Any, name: str | None = None) -> tuple[Axis | None, ...]:
    """Each axis of a labelled array, with None for one that has no labels. Empty for any other array."""
    owner, kind = name or array, type(array)
    if not _may_have_labels(kind):
        return ()
    if hasattr(kind, "labelled_axes"):
        return tuple(array.labelled_axes)
    if hasattr(kind, "axes") and hasattr(kind, "index"):  # pandas
        pairs = zip(("index", "columns"), array.axes, strict=False)
        return tuple(Axis(owner, each, len(labels), labels) for each, labels in pairs)
    if hasattr(kind, "dims") and hasattr(kind, "indexes"):  # xarray
        return tuple(
            Axis(owner, each, extent, array.indexes.get(each), array.dims)
            for each, extent in zip(array.dims, array.shape, strict=True)
        )
    columns = list(getattr(array, "columns", ()))  # Polars
    has_names = columns and all(isinstance(each, str) for each in columns)
    return (None, Axis(owner, "columns", len(columns), columns)) if has_names else ()


def axis_of(array: Any, position: int, name: str) -> Axis | None:
    """One axis of the argument `name`, if it has that axis and labels it."""
    if not _may_have_labels(type(array)):
        return None
    axes = axes_of(array, name)
    return axes[position] if -len(axes) <= position < len(axes) else None


def _are_transposed(first: Axis, second: Axis) -> bool:
    if not (first.dimensions and second.dimensions) or first.name == second.name:
        return False
    return first.name in second.dimensions or second.name in first.dimensions


def _labels_differ(first: Axis, second: Axis) -> bool:
    if first.labels is None or second.labels is None:
        return False
    if isinstance(first.labels, list) or isinstance(second.labels, list):
        return list(first.labels) != list(second.labels)
    return not first.labels.equals(second.labels)


def _are_unrelated_columns(first: Axis, second: Axis) -> bool:
    """Columns that share no name with other columns, as "predicted_a" and "a", or with default labels."""
    columns = [axis.name == "columns" and not axis.dimensions for axis in (first, second)]
    if not any(columns) or not set(first.labels).isdisjoint(second.labels):
        return False
    return all(columns) or any(list(axis.labels) == list(range(axis.extent)) for axis in (first, second))


def check_paired(*axes: Axis | None) -> None:
    """Raises `LabelMismatch` if pairing these axes by position contradicts their labels."""
    for first, second in itertools.combinations(filter(None, axes), 2):
        # An extent of 1 broadcasts, and other extents that differ are an error of shapes.
        if first.extent == second.extent > 1 and (
            _are_transposed(first, second)
            or (_labels_differ(first, second) and not _are_unrelated_columns(first, second))
        ):
            raise LabelMismatch(first, second)


def check_same_features(first: Axis | None, second: Axis | None) -> None:
    """As `check_paired`, but for the coordinates of two sets of points, whose names may never differ."""
    if first and second and (_are_transposed(first, second) or _labels_differ(first, second)):
        raise LabelMismatch(first, second)


def check_call(call: Call) -> None:
    """Checks each group of axes that a loss's arrays broadcast together."""
    if not any(map(_may_have_labels, map(type, call.arrays))):
        return
    functor = call.recipe.functor
    ranks = [len(getattr(array, "shape", ())) for i, array in enumerate(call.arrays) if functor.is_row(i)]
    row_axis = -1 - call.recipe.axis if call.recipe.axis < 0 else max(ranks, default=0) - 1 - call.recipe.axis
    groups: dict[int, list[Axis | None]] = {}  # Like `row_axis`, the keys count back from the last axis.
    for position, array in enumerate(call.arrays):
        lacks_row_axis = functor.of_rows() and not functor.is_row(position)
        for place, axis in enumerate(reversed(axes_of(array))):
            groups.setdefault(place + (lacks_row_axis and place >= row_axis), []).append(axis)
    for axes in groups.values():
        check_paired(*axes)


@dataclass
class _Reshaped:
    """A NumPy array that remembers the labels of the vector that it was made from."""

    array: Any
    labelled_axes: tuple[Axis | None, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.array


def with_trailing_axes(vector: Array, count: int) -> Array:
    """`vector` with `count` more axes of extent 1 at its end, and with its labels."""
    plain = as_array(vector)
    reshaped = plain.reshape((plain.shape[0],) + (1,) * count)
    return reshaped if plain is vector else _Reshaped(reshaped, (*axes_of(vector), *[None] * count))
