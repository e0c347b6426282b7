"""Arrays of other libraries."""

import math
import os

import lossfold
import numpy as np
import pytest
import torch

SIZE = 2**22
EXPECTED = pytest.approx(math.e - 2, rel=1e-5)  # For inputs of 1 and targets of 2.


class InterfaceOnly:
    def __init__(self, array):
        self.array = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__


def test_numpy():
    x = np.ones((4, 6), np.float32)
    assert lossfold.poisson_nll_loss(x.T, torch.tensor(2), mask=x[0, :4]).item() == EXPECTED
    with pytest.raises(ValueError, match="negative strides"):
        lossfold.poisson_nll_loss(x[::-1], x)


@pytest.mark.parametrize("wrap", [lambda array: array, InterfaceOnly], ids=["dlpack", "interface"])
@pytest.mark.parametrize("late", ["producer", "consumer"])
def test_cupy_is_read_in_place_and_in_order(cuda, wrap, late):
    cupy = pytest.importorskip("cupy")
    y = torch.full((SIZE,), 2.0, device=cuda)
    producer, consumer = cupy.cuda.Stream(non_blocking=True), torch.cuda.Stream()
    with producer, torch.cuda.stream(consumer):
        x = cupy.empty(SIZE, cupy.float32)
        x.fill(5)
        lossfold.poisson_nll_loss(y, y)  # Loading a kernel would wait for every stream.
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
        with torch.cuda.stream(torch.cuda.ExternalStream(producer.ptr) if late == "producer" else consumer):
            torch.cuda._sleep(200_000_000)
        x.fill(1)
        loss = lossfold.poisson_nll_loss(wrap(x), y)
        x.fill(7)
        assert loss.item() == EXPECTED
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() < x.nbytes / 4


def test_numba(cuda):
    numba_cuda = pytest.importorskip("numba.cuda")
    x = numba_cuda.to_device(np.ones(SIZE, np.float32), stream=numba_cuda.stream())
    y = numba_cuda.to_device(np.full(SIZE, 2, np.float32))
    assert lossfold.poisson_nll_loss(x, y).item() == EXPECTED


def test_jax(cuda):
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    jnp = pytest.importorskip("jax.numpy")
    loss = lossfold.poisson_nll_loss(jnp.ones(SIZE, jnp.bfloat16), jnp.full(SIZE, 2.0))
    assert loss.is_cuda
    assert loss.item() == EXPECTED
