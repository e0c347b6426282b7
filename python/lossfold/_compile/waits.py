"""Long waits that say what they are for, and hear Ctrl-C."""

import atexit
import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import TypeVar

_Result = TypeVar("_Result")

# Some libraries change signals so that they do not end a wait. So a wait is made of steps this long.
POLL_SECONDS = 0.01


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


def _wait_for(thread: threading.Thread) -> None:
    while thread.is_alive():
        time.sleep(POLL_SECONDS)


def _wait_at_exit(thread: threading.Thread) -> None:
    """An exit destroys the libraries that the thread is running in. Dying of Ctrl-C does not."""
    is_dying = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt) and not hasattr(sys, "ps1")
    if thread.is_alive() and not is_dying:
        say("waiting for a compile to end")
        _wait_for(thread)


def interruptibly(work: Callable[[], _Result]) -> _Result:
    """For a compiler that cannot be stopped. It runs in another thread, which Ctrl-C abandons."""
    outcome: Future[_Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, name="lossfold", daemon=True)
    try:
        thread.start()
        _wait_for(thread)
    except BaseException:
        atexit.register(_wait_at_exit, thread)
        raise
    return outcome.result()
