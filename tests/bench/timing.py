"""GPU time of a call, by replaying a CUDA graph."""

import functools
import statistics
import time
from collections.abc import Callable, Sequence

import torch

Call = Callable[[], object]

REPLAYS = 11
FEWEST_CALLS = 4
REST_SECONDS = 0.1


@functools.cache
def stream() -> torch.cuda.Stream:
    """The one stream that everything is timed on."""
    return torch.cuda.Stream()


def capture(calls: Sequence[Call]) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    for call in calls:
        call()
    graph.capture_end()
    return graph


def settle() -> None:
    """Puts the GPU in the same state for every contender.

    The power drawn by earlier work would throttle it. And a process's first graph, or one that follows a
    programmatic dependent launch, would run each of its kernels 0.2 µs sooner.
    """
    trifle = functools.partial(torch.zeros, 1, device="cuda")
    graph = capture([trifle])
    graph.replay()
    torch.cuda.synchronize()
    time.sleep(REST_SECONDS)
    trifle()


def microseconds(calls: Sequence[Call]) -> float:
    """The median time of one call, from a graph that holds each of `calls` in turn."""
    calls = list(calls) * max(1, FEWEST_CALLS // len(calls))
    with torch.cuda.stream(stream()):
        torch.cuda.synchronize()
        for _ in range(3):
            calls[0]()
        settle()
        graph = capture(calls)
        times = []
        for _ in range(REPLAYS):
            start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            graph.replay()
            start.record()
            graph.replay()
            end.record()
            end.synchronize()
            times.append(start.elapsed_time(end) * 1e3 / len(calls))
    return float(statistics.median(times))
