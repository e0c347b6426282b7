"""Only a loss's own kernel runs, and no wait for one is silent or deaf."""

import fcntl
import os
import shutil
import signal
import subprocess
import sys
import threading
import time

import pytest
from lossfold._compile import cache as _cache
from lossfold._compile import plans, waits
from lossfold._compile.cache import cached


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LOSSFOLD_CACHE_DIR", str(tmp_path))
    return tmp_path


def test_descriptors_that_are_closed_and_reused():
    program = """
import os, sys
sys.modules["torch"] = None
import lossfold, numpy as np
x, y = np.full(1, 4, np.float32), np.ones(1, np.float32)
assert lossfold.mse_loss.value_and_grad(x, y)[0] == 9
os.closerange(3, 256)
if (child := os.fork()) == 0:
    os._exit(int(lossfold.l1_loss.value_and_grad(x, y)[0]))
assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3
assert lossfold.l1_loss.value_and_grad(x, y)[0] == 3
assert lossfold.mse_loss.value_and_grad(x, y, reduction="sum")[0] == 9
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_entry_is_bound_to_its_name(cache):
    cached("first.so", lambda: b"first")
    shutil.copy(cache / "first.so", cache / "second.so")
    assert cached("second.so", lambda: b"second") == cached("second.so", lambda: b"unused") == b"second"


@pytest.mark.parametrize("mode", [0o777, 0o1777, 0o770, 0o702])
def test_folder_that_others_may_write_is_left_alone(cache, capfd, mode):
    cached("entry.so", lambda: b"stored")
    before = {path: path.read_bytes() for path in cache.iterdir()}
    cache.chmod(mode)
    assert cached("entry.so", lambda: b"built") == cached("other.so", lambda: b"built") == b"built"
    assert {path: path.read_bytes() for path in cache.iterdir()} == before
    assert capfd.readouterr().err.count("chmod go-w") == 1


def test_entry_that_others_may_write_is_replaced(cache):
    cached("entry.so", lambda: b"stored")
    (cache / "entry.so").chmod(0o666)
    assert cached("entry.so", lambda: b"built") == cached("entry.so", lambda: b"unused") == b"built"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
@pytest.mark.parametrize("given_away", [".", "entry.so"])
def test_another_users_folder_or_entry_is_not_read(cache, given_away):
    cached("entry.so", lambda: b"stored")
    os.chown(cache / given_away, 12345, -1)
    assert cached("entry.so", lambda: b"built") == b"built"


def test_new_folders_are_private_whatever_the_umask(tmp_path, monkeypatch):
    monkeypatch.setenv("LOSSFOLD_CACHE_DIR", str(tmp_path / "new/cache"))
    umask = os.umask(0)
    try:
        assert cached("entry.so", lambda: b"built") == cached("entry.so", lambda: b"unused") == b"built"
    finally:
        os.umask(umask)
    assert [(tmp_path / name).stat().st_mode & 0o777 for name in ("new", "new/cache")] == [0o700] * 2


def test_child_that_was_forked_during_a_compile_does_not_hold_the_lock(cache):
    children = []

    def build():
        command = [sys.executable, "-c", "input()"]
        held = [
            int(n) for n in os.listdir("/proc/self/fd") if "entry.lock" in os.path.realpath(f"/dev/fd/{n}")
        ]
        assert held
        children.append(subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=held))
        return b"built"

    cached("entry.so", build)
    try:
        with (cache / "entry.lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    finally:
        children[0].communicate(b"\n")


@pytest.fixture
def interrupting(monkeypatch):
    """The messages of long waits, each of which is answered with Ctrl-C."""
    said = []

    def say(message):
        said.append(message)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    monkeypatch.setattr(waits, "say", say)
    monkeypatch.setattr(_cache, "_QUIET_WAIT_SECONDS", 0.1)
    monkeypatch.setattr(plans, "_LONG_COMPILE_SECONDS", 0.3)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield said
    signal.signal(signal.SIGINT, handler)


def test_wait_for_a_lock(cache, interrupting):
    with (cache / "entry.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(KeyboardInterrupt):
            cached("entry.so", lambda: b"built")
    assert "waiting for another process" in interrupting[0]
    assert str(cache / "entry.lock") in interrupting[0]


def test_long_compile_for_the_cpu(cache, interrupting, monkeypatch):
    # As a compiler's driver does, it leaves the work to a child.
    compiler = cache / "slow++"
    compiler.write_text('#!/bin/sh\nsleep 600 &\necho $! > "$0.child"\nwait\n')
    compiler.chmod(0o700)
    monkeypatch.setenv("CXX", str(compiler))
    with pytest.raises(KeyboardInterrupt):
        plans._host_library("// never compiled", "slow_loss")
    assert "still at work on slow_loss" in interrupting[0]
    assert not [*cache.glob("*.so"), *cache.glob("*.part")]
    child = f"/proc/{int((cache / 'slow++.child').read_text())}/cwd"
    for _ in range(1000):
        if not os.path.exists(child):
            return
        time.sleep(0.01)
    pytest.fail("the compiler's child still runs")


def test_long_compile_for_the_gpu(cache):
    """NVRTC's first compilation in a process replaces the handler of Ctrl-C."""
    program = """
import os, signal, sys
sys.modules["torch"] = None
import cuda.bindings.nvrtc, lossfold
from lossfold._compile import call_types, plans, source, waits
signal.signal(signal.SIGINT, signal.default_int_handler)
waits.say = lambda message: (print(message), os.kill(os.getpid(), signal.SIGINT))
plans._LONG_COMPILE_SECONDS = 1
recipe = lossfold.jensen_shannon._describe(0, 1).recipe
text = source.device_source(call_types.types_of(recipe, ("float16",) * 2, "float32", (0, 1)))
plans.device_compiler(text, "slow_loss", 90)("row_loss_kernel<call::pass<0>, team_row<call::pass<0>>>")
"""
    child = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert "still at work on slow_loss" in child.stdout
    assert child.stderr.endswith("KeyboardInterrupt\n")
    assert child.returncode == -signal.SIGINT
    assert not [*cache.glob("*.cubin"), *cache.glob("*.part")]
