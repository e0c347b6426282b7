"""Looks up the `Meaning` of a recorded call by its name and its spelling."""

from .._compile.call import Keywords
from . import along_rows, elementwise, rounding, tape
from .along_rows import HOW_TO_INDEX as HOW_TO_INDEX
from .elementwise import Meaning
from .errors import TraceError

_MEANINGS = {
    name: meaning
    for table in (elementwise.MEANINGS, rounding.MEANINGS, along_rows.MEANINGS)
    for names, meaning in table.items()
    for name in names.split()
}
_NAMES = frozenset(name.rpartition(".")[2] for name in _MEANINGS)

PROPERTIES = ("data", "indices", "values")
POWERS = ("pow", "pow_", "power")
KEYWORDS_OF_EVERY_LOSS = ("reduction", "axis", *Keywords.__annotations__)
CHANGES_CAPTURED_ARRAY = "an array from outside the formula cannot be changed in place. Write `a = a + x`."

# The methods that NumPy's arrays have too.
NUMPY_METHODS = frozenset(
    [
        "argmax",
        "argmin",
        "astype",
        "clip",
        "copy",
        "max",
        "mean",
        "min",
        "round",
        "squeeze",
        "std",
        "sum",
        "var",
    ]
)


def plain_name(name: str) -> tuple[str, bool]:
    """The name without PyTorch's module prefix or trailing underscore, and whether the call is in place."""
    name = name.removeprefix("special_").removeprefix("linalg_")
    is_in_place = name.endswith("_") and not name.endswith("__")
    return name[:-1] if is_in_place else name, is_in_place


def knows(name: str) -> bool:
    return plain_name(name)[0] in _NAMES or name in PROPERTIES


def spelled(spelling: str, name: str) -> str:
    """How an error message refers to the call."""
    return {tape.METHOD: f"the method {name}", tape.NUMPY: f"numpy.{name}"}.get(
        spelling, f"the function {name}"
    )


def unsupported(spelling: str, name: str) -> TraceError:
    if name.startswith("__i") and not name.startswith("__in"):
        return TraceError(CHANGES_CAPTURED_ARRAY)
    return TraceError(
        f"{spelled(spelling, name)} is not supported in a loss. Write it with the functions of "
        "lossfold.math, or compute it beforehand and pass it as an operand."
    )


def meaning_of(spelling: str, name: str, is_numpy: bool) -> Meaning:
    """Prefers an entry for "numpy.name" or "Tensor.name" where that applies. `name` is a `plain_name`."""
    special = (
        "numpy." if is_numpy or spelling == tape.OPERATOR else "Tensor." if spelling == tape.METHOD else ""
    )
    meaning = _MEANINGS.get(special + name) or _MEANINGS.get(name)
    if meaning is None:
        raise unsupported(spelling, name)
    return meaning
