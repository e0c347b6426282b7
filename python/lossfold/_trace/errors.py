"""The error for a function that cannot be traced, and the user's line that it points to."""

import linecache
import sys
from types import FrameType
from typing import TypeAlias

Place: TypeAlias = tuple[str, int]  # A file and a line.

LIBRARIES = ("lossfold", "torch", "numpy")


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def users_frame() -> FrameType:
    """The innermost running frame outside the `LIBRARIES`."""
    frame = sys._getframe(1)
    while frame.f_back is not None and package_of(frame) in LIBRARIES:
        frame = frame.f_back
    return frame


def users_place() -> Place:
    frame = users_frame()
    return frame.f_code.co_filename, frame.f_lineno


class TraceError(TypeError):
    """A function given to `loss`, `row_loss` or `kernel` does something that cannot be traced.

    The message shows the offending line, and says what to write instead.

    Attributes:
        problem: The message without the line.
        place: The file and the number of the line.
    """

    def __init__(self, problem: str, place: Place | None = None) -> None:
        super().__init__(problem)
        self.problem = problem
        self.place = place or users_place()

    def __str__(self) -> str:
        file, line = self.place
        return f'{self.problem}\n  File "{file}", line {line}\n    {linecache.getline(file, line).strip()}'


def require(holds: object, problem: str) -> None:
    if not holds:
        raise TraceError(problem)


def too_large(limit: str) -> TraceError:
    return TraceError(f"the formula is too large: a loss may have {limit}. Compute part of it beforehand.")
