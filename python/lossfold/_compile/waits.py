"""Long waits that print what they are waiting for, and that Ctrl-C can interrupt."""

import atexit
import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import TypeVar

_Result = TypeVar("_Result")

# Some libraries install signal handlers that restart a blocking call, so waits poll at this interval.
POLL_SECONDS = 0.01


def say(message: str) -> None:
    with contextlib.suppress(OSError, ValueError):  # A daemon may have closed its standard error.
        print(f"lossfold: {message}\n", end="", file=sys.stderr, flush=True)


@contextlib.contextmanager
def saying_after(seconds: float, message: str) -> Iterator[None]:
    """Prints the message if the block takes longer than `seconds`."""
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
    """A normal exit would unload the libraries that the thread runs in. An exit by Ctrl-C does not."""
    is_dying = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt) and not hasattr(sys, "ps1")
    if thread.is_alive() and not is_dying:
        say("waiting for a compile to end")
        _wait_for(thread)


def interruptibly(work: Callable[[], _Result]) -> _Result:
    """Runs work that cannot be stopped, such as NVRTC, in another thread, which Ctrl-C abandons."""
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
