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


def microseconds(calls: Sequence[Call]) -> float:
    """The median time of one call, from a graph that holds each of `calls` in turn."""
    calls = list(calls) * max(1, FEWEST_CALLS // len(calls))
    torch.cuda.synchronize()
    time.sleep(REST_SECONDS)  # Else the power drawn by what ran before throttles this.
    with torch.cuda.stream(stream()):
        for _ in range(3):
            calls[0]()
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()
        for call in calls:
            call()
        graph.capture_end()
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
