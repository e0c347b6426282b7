"""Works around Dynamo's keeping only a few graphs for each code object, however many closures share it."""

import types
from collections.abc import Callable
from typing import Any


def with_own_code(function: Any) -> Callable[..., Any]:
    """A copy of a function that has no defaults."""
    return types.FunctionType(function.__code__.replace(), function.__globals__, closure=function.__closure__)
