"""The tape: the calls that a function made, as hashable data.

Two runs with equal tapes compute the same formula of their inputs. A tape holds only plain tuples, strings
and numbers, since torch.compile treats nothing else as a constant. `entries_of` gives their fields names.
"""

from typing import Any, NamedTuple, TypeAlias

# The spellings of a call: `a + b`, `a.exp()`, `torch.exp(a)`, `numpy.exp(a)`, `lossfold.math.exp(a)`, a loss.
OPERATOR, METHOD, TORCH, NUMPY, MATH, LOSS = "operator", "method", "torch", "numpy", "math", "loss"

# An argument is a tuple of one of these tags and the fields that its comment lists.
RESULT = "result"  # The position on the tape of the call that returned it.
ARRAY = "array"  # Its position among the inputs, its element type, and its `Role`.
NUMBER = "number"  # As for ARRAY, then whether it is a NumPy scalar, and the last two fields of a `Slot`.
CONSTANT = "constant"  # An integer, or a float as hexadecimal text, so that NaN equals itself.
ELEMENT = "element"  # The name of an element type.
SEQUENCE = "sequence"  # Any number of arguments.
PLAIN = "plain"  # None, Ellipsis, a string or a bool.

Argument: TypeAlias = tuple[Any, ...]

# The names of pseudo-calls: an input, the function's result, and the result of a traced loss that it called.
INPUT, RETURN, TRACED = "<input>", "<return>", "<traced>"
RESULTS = "<results>"  # In place of RETURN, if the function returns a tuple.


class Entry(NamedTuple):
    """One call."""

    spelling: str
    name: str
    arguments: tuple[Argument, ...]
    keywords: tuple[tuple[str, Argument], ...]
    has_gradients: bool  # False under `no_grad`.


# The library of the function's arrays, PyTorch's default dtype, and each `Entry` as a plain tuple.
Tape: TypeAlias = tuple[str, str, tuple[tuple[Any, ...], ...]]


def entries_of(recorded: Tape) -> list[Entry]:
    _library, _default_real, entries = recorded
    return [Entry(*entry) for entry in entries]
