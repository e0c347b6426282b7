"""Compiled kernels on disk, for every process. An entry is its contents and then their SHA-256."""

import contextlib
import fcntl
import hashlib
import os
from collections.abc import Callable
from pathlib import Path

_CHECKSUM_BYTES = 32


def _folder() -> Path:
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("LOSSFOLD_CACHE_DIR") or Path(user_cache, "lossfold"))


def _read(path: Path) -> bytes | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    contents, checksum = stored[:-_CHECKSUM_BYTES], stored[-_CHECKSUM_BYTES:]
    return contents if hashlib.sha256(contents).digest() == checksum else None


def cached(name: str, build: Callable[[], bytes]) -> bytes:
    """The entry of that name. One that is missing or damaged is built, and stored if the folder allows."""
    path = _folder() / name
    if (found := _read(path)) is not None:
        return found
    with contextlib.ExitStack() as held:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            # Of those who want it at once, one builds. The lock ends with its process.
            fcntl.flock(held.enter_context(path.with_suffix(".lock").open("a")), fcntl.LOCK_EX)
            writable = True
        except OSError:
            writable = False
        if (found := _read(path)) is not None:
            return found
        contents = build()
        if writable:
            with contextlib.suppress(OSError):
                partial = path.with_suffix(".part")
                partial.write_bytes(contents + hashlib.sha256(contents).digest())
                partial.replace(path)
        return contents
