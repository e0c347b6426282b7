"""A call of a loss as plain data, whatever library its arrays are from."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict, TypeVar

Array: TypeAlias = Any  # A tensor, another library's array, or a number.
Group: TypeAlias = Any  # A torch.distributed.ProcessGroup.
Dim: TypeAlias = int | Sequence[int] | None
Link: TypeAlias = Literal["log", "identity", "softplus"]
Constant: TypeAlias = Literal["none", "stirling", "exact", "deviance"]

REDUCTIONS = NONE, MEAN, SUM = "none", "mean", "sum"
LINKS = ("log", "identity", "softplus")
CONSTANTS = ("none", "stirling", "exact", "deviance")

# The kinds of operand, which say how an array reaches a functor. Stored descriptions hold these strings.
ELEMENT = "element"  # One element at a time, converted to a real number.
INTEGER = "integer"  # One element at a time, kept as an integer.
ROW = "row"
CLASS_WEIGHTS = "class_weights"  # A row. A mean divides by the sum of its items at the labels.
PER_ROW = "per_row"  # One real number for each row.
LABEL = "label"  # One integer for each row.
OPTION = "option"  # A loss's option, with a value for each element, or for each row of a row loss.
INTEGER_OPTION = "integer_option"
ROW_OPTION = "row_option"  # An option that is itself a row.
SHORT_ROW = "short_row"  # A row of the length of the `INDICES`.
INDICES = "indices"  # A short row of integers, by which rows are gathered.
SHORT_OPTION = "short_option"
INDICES_OPTION = "indices_option"

# Options come before a functor's other operands.
OPTION_KINDS = (OPTION, INTEGER_OPTION, ROW_OPTION, SHORT_OPTION, INDICES_OPTION)
INDEX_KINDS = (INDICES, INDICES_OPTION)
INTEGER_KINDS = (INTEGER, INTEGER_OPTION, LABEL, *INDEX_KINDS)
SHORT_KINDS = (SHORT_ROW, SHORT_OPTION, *INDEX_KINDS)
ROW_KINDS = (ROW, CLASS_WEIGHTS, ROW_OPTION, *SHORT_KINDS)
KINDS = (ELEMENT, PER_ROW, OPTION, *INTEGER_KINDS, *ROW_KINDS)

_Function = TypeVar("_Function", bound=Callable[..., Any])


def constant_in_graphs(function: _Function) -> _Function:
    """Has torch.compile run the function instead of tracing it, and treat its result as a constant.

    `torch.compiler.assume_constant_result` does the same, but takes seconds to import the compiler.
    """
    vars(function)["_dynamo_marked_constant"] = True
    return function


class Functor(NamedTuple):
    """The formula of a loss, or of a kernel function. Only `definitions` makes and reads descriptions."""

    name: str  # For messages and profiles. It never enters C++ source.
    description: str  # Versioned JSON that defines the formula, and that exported graphs hold.
    kinds: tuple[str, ...]  # Of its operands.
    result: str = ""  # The element type of a traced function's result. Otherwise the operands decide it.
    results: tuple[str, ...] = ()  # In place of `result`, for a function that returns a tuple.

    def of_rows(self) -> bool:
        """Whether this is a row loss."""
        return ROW in self.kinds

    def is_row(self, position: int) -> bool:
        """Whether that array of a call is a row. A weight or a mask, which follows the operands, is not."""
        return position < len(self.kinds) and self.kinds[position] in ROW_KINDS

    def is_short(self, position: int) -> bool:
        """Whether that array of a call is a row with the length of a gather's indices."""
        return position < len(self.kinds) and self.kinds[position] in SHORT_KINDS

    def has_short_rows(self) -> bool:
        return INDICES in self.kinds or INDICES_OPTION in self.kinds

    def target(self) -> int:
        """The position of the operand in which `ignore_nan` looks: the last that is not a row of indices."""
        return max([position for position, kind in enumerate(self.kinds) if kind != INDICES])

    def predictions(self) -> tuple[int, ...]:
        """The operands that are differentiated by default: the elements and whole rows, but no target."""
        has_target = len(self.kinds) > 1 and self.kinds[-2] not in OPTION_KINDS
        kinds = self.kinds[:-1] if has_target else self.kinds
        return tuple([position for position, kind in enumerate(kinds) if kind in (ELEMENT, ROW)])


class Recipe(NamedTuple):
    """Everything about a call except its arrays. Plans are cached by their recipes."""

    functor: Functor
    options: tuple[float, ...] = ()  # The arguments of the functor's constructor.
    reduction: str = MEAN
    dims: tuple[int, ...] = ()  # The axes to reduce; empty for all.
    keepdim: bool = False
    weighted: bool = False
    masked: bool = False
    ignore_nan: bool = False
    axis: int = -1  # The axis along which a row loss's rows lie.
    ignore_index: int | None = None  # Rows with this label are dropped.
    # One for each of the functor's `results`. `reduction` is then their `main_reduction`.
    reductions: tuple[str, ...] = ()

    def replace(self, **changes: Any) -> "Recipe":
        """Like `_replace`, whose result torch.compile cannot carry across a graph break."""
        fields: list[Any] = [changes.get(name, self[i]) for i, name in enumerate(_RECIPE_FIELDS)]
        return Recipe(*fields)

    def filters(self) -> bool:
        """Whether the call weights or drops any element or row."""
        return self.weighted or self.masked or self.ignore_nan or self.ignore_index is not None

    def divides_by_weight(self) -> bool:
        """Whether the call is a mean over the weight that is kept, and not over a count."""
        return self.reduction == MEAN and self.filters()

    def unreduced(self) -> "Recipe":
        return self.replace(reduction=NONE, dims=(), keepdim=False, reductions=(NONE,) * len(self.reductions))

    def summed(self) -> "Recipe":
        """The recipe with a sum in place of each mean."""
        if self.reduction != MEAN:
            return self
        sums = tuple([SUM if each == MEAN else each for each in self.reductions])
        return self.replace(reduction=SUM, reductions=sums)


_RECIPE_FIELDS = Recipe._fields


class Call(NamedTuple):
    recipe: Recipe
    arrays: tuple[Array, ...]  # The functor's operands, then the weight and the mask if the recipe has them.
    group: Group = None  # The ranks among which the elements or rows are split.
    class_group: Group = None  # The ranks among which a row's classes are split.

    def mask(self) -> Array:
        return self.arrays[-1] if self.recipe.masked else None

    def with_mask(self, mask: Array, ignore_nan: bool) -> "Call":
        """The call with `mask` in place of any mask that it has."""
        recipe = self.recipe.replace(masked=True, ignore_nan=ignore_nan)
        arrays = self.arrays[:-1] if self.recipe.masked else self.arrays
        return Call(recipe, (*arrays, mask), self.group, self.class_group)


class Keywords(TypedDict, total=False):
    """The keywords that every loss takes, besides `reduction`. `Loss` documents them."""

    weight: Array
    mask: Array
    ignore_nan: bool
    dim: Dim
    keepdim: bool
    group: Group
    class_group: Group


def main_reduction(reductions: Sequence[str]) -> str:
    """The one among several results' reductions that decides what a call has to reduce, and to divide by."""
    return MEAN if MEAN in reductions else SUM if SUM in reductions else NONE


def one_of(value: Any, choices: Sequence[str], argument: str) -> str:
    """The choice that equals `value`, as a plain string even if `value` is an enum's member."""
    if value not in choices:
        raise ValueError(f"{value} is not a valid value for {argument}; expected one of {', '.join(choices)}")
    return choices[choices.index(value)]
