"""What a function did, as hashable data. Two runs with equal tapes compute the same formula of their inputs.

These are plain tuples, strings and numbers, since torch.compile treats only such as constants.
"""

from typing import Any, TypeAlias

# Whose spelling a call has.
OPERATOR, METHOD, TORCH, NUMPY, MATH, LOSS = "operator", "method", "torch", "numpy", "math", "loss"

# An argument is one of these tags, and then what its comment says.
RESULT = "result"  # The position on the tape of the call that gave it.
ARRAY = "array"  # Its position among the inputs, its element type, and its `Role`.
NUMBER = "number"  # The same, then whether NumPy made it, and its value if that is a small whole number.
CONSTANT = "constant"  # An integer, or a float in hexadecimal, so that NaN equals itself.
ELEMENT = "element"  # The name of an element type.
SEQUENCE = "sequence"  # Arguments.
PLAIN = "plain"  # None, Ellipsis, a string or a bool.

Argument: TypeAlias = tuple[Any, ...]

# The spelling, the name, the arguments, the keywords as pairs, and whether gradients were switched on.
Entry: TypeAlias = tuple[str, str, tuple[Argument, ...], tuple[tuple[str, Argument], ...], bool]

# The library of the call's arrays, PyTorch's default type, and the entries.
Tape: TypeAlias = tuple[str, str, tuple[Entry, ...]]

# Names that no user calls: for an input, the function's result, and that of a traced loss which it called.
INPUT, RETURN, TRACED = "<input>", "<return>", "<traced>"
