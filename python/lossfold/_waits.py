"""Long waits that say what they are for, and hear Ctrl-C."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import TypeVar

_Result = TypeVar("_Result")


def say(message: str) -> None:
    with contextlib.suppress(OSError, ValueError):  # A daemon may have closed its standard error.
        print(f"lossfold: {message}\n", end="", file=sys.stderr, flush=True)


@contextlib.contextmanager
def saying_after(seconds: float, message: str) -> Iterator[None]:
    """Says the message if the block lasts that long."""
    timer = threading.Timer(seconds, say, [message])
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()


def interruptibly(work: Callable[[], _Result]) -> _Result:
    """For native code that cannot be stopped. It runs in another thread, which Ctrl-C abandons."""
    outcome: Future[_Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="lossfold", daemon=True).start()
    return outcome.result()
