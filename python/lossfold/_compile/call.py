"""A call of a loss as plain data, whatever library its arrays are from."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict, TypeVar

Array: TypeAlias = Any  # A tensor, another library's array, or a number.
Group: TypeAlias = Any  # A torch.distributed.ProcessGroup.
Dim: TypeAlias = int | Sequence[int] | None
Link: TypeAlias = Literal["log", "identity", "softplus"]
Constant: TypeAlias = Literal["none", "stirling", "exact", "deviance"]

NONE, MEAN, SUM = 0, 1, 2
REDUCTIONS = {"none": NONE, "mean": MEAN, "sum": SUM}
LINKS = ("log", "identity", "softplus")
CONSTANTS = ("none", "stirling", "exact", "deviance")

# How an operand reaches a functor.
ELEMENT = "e"
WHOLE = "w"  # An element that stays an integer.
PARAMETER = "p"  # An option or a keyword: as an element, or one for each row.
WHOLE_PARAMETER = "k"  # One that stays an integer.
ROW_PARAMETER = "q"  # One that is a row.
ROW = "r"
CLASS_WEIGHTS = "c"  # A row, which a mean's divisor indexes by the label.
PER_ROW = "n"
LABEL = "i"  # An integer for each row.
PARAMETERS = PARAMETER + WHOLE_PARAMETER + ROW_PARAMETER  # They come before the other operands.
INTEGER_KINDS = WHOLE + WHOLE_PARAMETER + LABEL

# The types of traced functions. The second computes in double, whatever its result's type.
TRACED, TRACED_IN_DOUBLE = "traced_loss", "traced_loss_in_double"

_Function = TypeVar("_Function", bound=Callable[..., Any])


def constant_in_graphs(function: _Function) -> _Function:
    """As torch.compiler.assume_constant_result, which would take seconds to import the compiler."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


class Functor(NamedTuple):
    name: str  # For people. It never enters a source.
    type: str  # In C++, inside the namespace lossfold.
    kinds: str  # A letter for each operand.
    source: str = ""  # Defines the type, unless a header does.
    result: str = ""  # The element type of a traced function's result. The operands decide the others'.

    def of_rows(self) -> bool:
        return ROW in self.kinds

    def is_row(self, position: int) -> bool:
        return position < len(self.kinds) and self.kinds[position] in (ROW, CLASS_WEIGHTS, ROW_PARAMETER)

    def predictions(self) -> tuple[int, ...]:
        """The operands that are usually differentiated: the elements and rows, but for the target."""
        has_target = len(self.kinds.lstrip(PARAMETERS)) > 1
        kinds = self.kinds[:-1] if has_target else self.kinds
        return tuple(position for position, kind in enumerate(kinds) if kind in (ELEMENT, ROW))


class Recipe(NamedTuple):
    """All of a call but its arrays, which are the operands, then the weight, then the mask."""

    functor: Functor
    parameters: tuple[float, ...] = ()  # For the functor's constructor.
    reduction: int = MEAN
    dims: tuple[int, ...] = ()  # Empty for all.
    keepdim: bool = False
    weighted: bool = False
    masked: bool = False
    ignore_nan: bool = False
    axis: int = -1
    ignored: int | None = None  # The label of rows to drop.

    def filters(self) -> bool:
        return self.weighted or self.masked or self.ignore_nan or self.ignored is not None

    def unreduced(self) -> "Recipe":
        return Recipe(self.functor, self.parameters, NONE, (), False, *self[5:])

    def summed(self) -> "Recipe":
        return Recipe(self.functor, self.parameters, NONE if self.reduction == NONE else SUM, *self[3:])


class Call(NamedTuple):
    recipe: Recipe
    arrays: tuple[Array, ...]
    group: Group = None
    class_group: Group = None

    def mask(self) -> Array:
        return self.arrays[-1] if self.recipe.masked else None

    def with_mask(self, mask: Array, ignore_nan: bool) -> "Call":
        """The call with `mask` in place of any that it has."""
        recipe = Recipe(*self.recipe[:6], True, ignore_nan, *self.recipe[8:])
        arrays = self.arrays[:-1] if self.recipe.masked else self.arrays
        return Call(recipe, (*arrays, mask), self.group, self.class_group)


class Keywords(TypedDict, total=False):
    """What every loss takes, beside `reduction`."""

    weight: Array
    mask: Array
    ignore_nan: bool
    dim: Dim
    keepdim: bool
    group: Group


ONE = Functor("kept_weight", "detail::unit_loss", ELEMENT)


def one_of(value: str, choices: Sequence[str], argument: str) -> str:
    if value not in choices:
        raise ValueError(f"{value} is not a valid value for {argument}; expected one of {', '.join(choices)}")
    return choices[choices.index(value)]


def _axes(dim: Any) -> tuple[int, ...]:
    is_one = not isinstance(dim, Sequence) and getattr(dim, "ndim", 0) == 0
    return tuple(operator.index(axis) for axis in ((dim,) if is_one else dim))


def describe(
    functor: Functor,
    operands: tuple[Array, ...],
    parameters: tuple[float, ...] = (),
    reduction: str = "mean",
    axis: int = -1,
    ignored: int | None = None,
    /,
    *,
    weight: Array = None,
    mask: Array = None,
    ignore_nan: bool = False,
    dim: Dim = None,
    keepdim: bool = False,
    group: Group = None,
) -> Call:
    how = REDUCTIONS[one_of(reduction, ("none", "mean", "sum"), "reduction")]
    if how == NONE and (dim is not None or group is not None):
        raise ValueError("dim and group need the reduction 'sum' or 'mean', not 'none'")
    recipe = Recipe(
        functor,
        tuple(float(parameter) for parameter in parameters),
        how,
        () if dim is None else _axes(dim),
        bool(keepdim),
        weight is not None,
        mask is not None,
        bool(ignore_nan),
        operator.index(axis),
        ignored,
    )
    return Call(recipe, (*operands, *(array for array in (weight, mask) if array is not None)), group)
