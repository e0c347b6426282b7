"""Devices, streams, graphs and memory."""

import math
from concurrent.futures import ThreadPoolExecutor

import lossfold
import pytest
import torch
import torch.nn.functional as F
from reference import assert_close, counts, predictions


def test_threads_and_streams_share_no_scratch(cuda):
    streams = [torch.cuda.Stream(priority=-(i % 2)) for i in range(40)]
    inputs = [torch.full((2**20,), float(i), device=cuda) for i in range(4)]
    torch.cuda.synchronize()

    def losses(x):
        found = []
        for stream in 5 * streams:
            with torch.cuda.stream(stream):
                found.append(lossfold.poisson_nll_loss(x, x))
        torch.cuda.synchronize()
        return torch.stack(found).tolist()  # Before their memory goes back to the other streams.

    with ThreadPoolExecutor(len(inputs)) as pool:
        for i, found in enumerate(pool.map(losses, inputs)):
            assert found == pytest.approx([math.exp(i) - i * i] * 200)


@pytest.mark.parametrize("size", [100, 2**20])
@pytest.mark.parametrize("ignore_nan", [False, True])
def test_graph_replays_forward_and_backward(cuda, size, ignore_nan):
    x, y, scale = predictions(size, device=cuda), counts(size, device=cuda), torch.ones((), device=cuda)

    def step():
        loss = lossfold.poisson_nll_loss(x, y, ignore_nan=ignore_nan)
        return loss.detach(), torch.autograd.grad(loss, x, scale)[0]

    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss, gradient = step()
    for factor in (1, 5, 1):
        x.detach().uniform_()
        scale.fill_(factor)
        graph.replay()
        assert_close(loss, F.poisson_nll_loss(x.double(), y))
        assert_close(gradient, factor * (x.double().exp() - y) / size)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("with_gradient", [False, True])
def test_extra_memory_is_the_gradient_alone(cuda, dtype, with_gradient):
    x = torch.zeros(2**24, device=cuda, dtype=dtype, requires_grad=True)
    y = torch.ones(2**24, device=cuda)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    with torch.set_grad_enabled(with_gradient):
        loss = lossfold.poisson_nll_loss(x, y)
    if with_gradient:
        loss.backward()
    assert torch.cuda.max_memory_allocated() - before < with_gradient * x.nbytes + 2**20


def test_unreduced_backward_allocates_the_gradient_alone(cuda):
    x = torch.zeros(2**24, device=cuda, requires_grad=True)
    loss, upstream = lossfold.poisson_nll_loss(x, x.detach(), reduction="none"), torch.ones_like(x)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    loss.backward(upstream)
    assert torch.cuda.max_memory_allocated() - before < x.nbytes + 2**20


def test_any_mix_of_types_is_read_in_place(cuda):
    x = torch.zeros(2**24, device=cuda, dtype=torch.bfloat16)
    y, mask = torch.ones_like(x, dtype=torch.float16), torch.ones_like(x, dtype=torch.int8)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    loss = lossfold.poisson_nll_loss(x, y, link="softplus", mask=mask, ignore_nan=True)
    assert torch.cuda.max_memory_allocated() - before < 2**20
    assert loss.item() == pytest.approx(math.log(2) - math.log(math.log(2)))


def test_first_call_may_be_captured(cuda):
    x, graph = torch.zeros(64, 3000, device=cuda), torch.cuda.CUDAGraph()
    labels = torch.zeros(64, device=cuda, dtype=torch.int16)
    with torch.cuda.graph(graph):
        loss = lossfold.cross_entropy(x, labels)
    x.normal_()
    graph.replay()
    assert_close(loss, F.cross_entropy(x.double(), labels.long()))
