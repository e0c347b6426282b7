"""Signals are heard during a long call."""

import contextlib
import signal

import lossfold
import pytest
import torch


@contextlib.contextmanager
def alarm(handler, seconds, again=0.0):
    earlier = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, seconds, again)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)


@pytest.fixture(params=[1, 2])
def threads(request):
    earlier = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(earlier)


def matrix(count):
    return lossfold.KernelMatrix(lossfold.gaussian_kernel(), torch.linspace(0, 9, count))


def all_pairs(count):
    x = torch.linspace(0, 1, count)
    return lossfold.mse_loss(x[:, None], x[None])


@pytest.mark.parametrize("call", [lambda count: matrix(count).sum(), all_pairs], ids=["matrix", "loss"])
def test_call_ends_where_the_handler_raises(threads, call):
    """Python runs a handler once for all the signals of a call that does not listen."""
    small, heard = call(1000), []

    def handler(_, frame):
        heard.append((id(frame), frame.f_lasti))
        if heard[-3:] == heard[-1:] * 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), alarm(handler, 0.01, 0.01):
        call(200_000)
    assert torch.equal(call(1000), small)


def test_handler_that_returns_changes_nothing(threads):
    expected = matrix(30_000).sum()
    with alarm(lambda *_: None, 0.01, 0.01):
        assert torch.equal(matrix(30_000).sum(), expected)
