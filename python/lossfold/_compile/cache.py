"""The cache of compiled kernels on disk, which all processes of one user share.

An entry's file holds its contents, followed by the SHA-256 of its name and contents. An entry is code that
will run, so it is read only if no other user could have written it.
"""

import contextlib
import fcntl
import functools
import hashlib
import os
import stat
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from .waits import POLL_SECONDS, say, saying_after

_CHECKSUM_BYTES = 32
_QUIET_WAIT_SECONDS = 1.0

_say_once = functools.cache(say)


def _location() -> Path:
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("LOSSFOLD_CACHE_DIR") or Path(user_cache, "lossfold"))


def _is_private(descriptor: int) -> bool:
    """Whether only this user and root can write to the file or folder."""
    status = os.fstat(descriptor)
    return status.st_uid in (os.geteuid(), 0) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _checksum(name: str, contents: bytes) -> bytes:
    return hashlib.sha256(name.encode() + b"\0" + contents).digest()


def _open_folder(path: Path) -> int | None:
    """The folder's descriptor, or None if it is unsafe. Unlike a path, a descriptor cannot be redirected."""
    try:
        for each in (*reversed(path.parents), path):
            if not each.is_dir():
                each.mkdir(0o700, exist_ok=True)
        folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    except OSError:
        return None
    if _is_private(folder):
        return folder
    os.close(folder)
    _say_once(
        f"not using the cache in {path}, since another user owns it or may write to it. "
        "Run chmod go-w on it if it is yours, or set LOSSFOLD_CACHE_DIR to a folder of your own."
    )
    return None


def _open(folder: int, name: str, mode: str) -> IO[Any]:
    def opener(path: str, flags: int) -> int:
        return os.open(path, flags | os.O_NONBLOCK, 0o644, dir_fd=folder)  # Opening a pipe could block.

    return open(name, mode, opener=opener)


def _read(folder: int, name: str) -> bytes | None:
    try:
        with _open(folder, name, "rb") as file:
            stored: bytes = (_is_private(file.fileno()) and file.read()) or b""
    except OSError:
        return None
    contents, checksum = stored[:-_CHECKSUM_BYTES], stored[-_CHECKSUM_BYTES:]
    return contents if _checksum(name, contents) == checksum else None


def _write(folder: int, name: str, contents: bytes) -> None:
    """Writes the entry atomically. A failure is ignored, and leaves no file."""
    partial = f"{Path(name).stem}.part"

    def discard() -> None:
        with contextlib.suppress(OSError):
            os.unlink(partial, dir_fd=folder)

    discard()  # A writer that was killed may have left the file.
    try:
        with contextlib.suppress(OSError):
            with _open(folder, partial, "xb") as file:
                file.write(contents + _checksum(name, contents))
            os.replace(partial, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        discard()


def _take(lock: IO[Any]) -> None:
    while True:
        try:
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(POLL_SECONDS)


@contextlib.contextmanager
def _locked(folder: int, name: str) -> Iterator[bool]:
    """Locks an entry, so that only one process or thread builds it. Yields whether locking succeeded."""
    lock = f"{Path(name).stem}.lock"
    waiting = f"waiting for another process or thread, which holds {_location() / lock} while it compiles"
    with contextlib.ExitStack() as held:
        try:
            file = held.enter_context(_open(folder, lock, "ab"))
            with saying_after(_QUIET_WAIT_SECONDS, waiting):
                _take(file)
            # Closing the file would not unlock it if a child that was forked meanwhile has it open too.
            held.callback(fcntl.flock, file, fcntl.LOCK_UN)
            is_locked = True
        except OSError:
            is_locked = False
        yield is_locked


def cached(name: str, build: Callable[[], bytes]) -> bytes:
    """The entry's contents. A missing, corrupt or unsafe entry is built, and stored if the folder allows."""
    folder = _open_folder(_location())
    if folder is None:
        return build()
    try:
        if (found := _read(folder, name)) is not None:
            return found
        with _locked(folder, name) as is_locked:
            if (found := _read(folder, name)) is not None:
                return found
            contents = build()
            if is_locked:
                _write(folder, name, contents)
            return contents
    finally:
        os.close(folder)
