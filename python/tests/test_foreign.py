"""Arrays of other libraries."""

import math
import os
import subprocess
import sys

import lossfold
import numpy as np
import pytest
import torch

SIZE = 2**22
EXPECTED = pytest.approx(math.e - 2, rel=1e-5)  # For inputs of 1 and targets of 2.


class InterfaceOnly:
    def __init__(self, array, read_only=False):
        self.array = array
        self.__cuda_array_interface__ = {
            **array.__cuda_array_interface__,
            "data": (array.data.ptr, read_only),
        }


def test_numpy():
    x = np.ones((4, 6), np.float32)
    assert lossfold.poisson_nll_loss(x.T, torch.tensor(2), mask=x[0, :4]).item() == EXPECTED


class DLPackOnly:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("wrap", [lambda array: array, DLPackOnly], ids=["interface", "dlpack"])
def test_negative_strides_and_read_only_arrays(wrap):
    x, y = np.linspace(0, 1, 12).reshape(3, 4), np.arange(12.0).reshape(3, 4)
    y.flags.writeable = False
    backward = x[::-1, ::-1]
    expected = pytest.approx(np.mean(np.exp(backward) - y * backward))
    assert lossfold.poisson_nll_loss(wrap(backward), wrap(y)).item() == expected
    value, (gradient,) = lossfold.poisson_nll_loss.value_and_grad(wrap(backward), wrap(y))
    assert value == expected
    assert gradient == pytest.approx((np.exp(backward) - y) / 12)


def test_masked_array_drops_its_elements():
    y = np.ma.array([1.0, -999], mask=[0, 1])
    assert lossfold.poisson_nll_loss(torch.ones(2), y).item() == pytest.approx(math.e - 1)
    assert lossfold.poisson_nll_loss.value_and_grad(np.ones(2), y, reduction="sum")[1][0] == pytest.approx(
        [math.e - 1, 0]
    )
    with pytest.raises(TypeError, match="row cannot be a masked array"):
        lossfold.poisson_multinomial_loss(torch.ones(2), y)


def test_backward_sees_the_forward_passes_array():
    x, y = torch.zeros(3, requires_grad=True), np.full(3, 2, np.float32)
    loss = lossfold.poisson_nll_loss(x, y, reduction="none")
    y[:] = 7
    assert torch.autograd.grad(loss.sum(), x)[0].tolist() == [-1, -1, -1]


def test_value_and_grad_needs_no_pytorch_and_no_compiler():
    program = """
import sys
sys.modules["torch"] = None
import lossfold, numpy as np
x, y = np.zeros((2, 3), np.float16), np.full((2, 3), 4)
value, (by_x,) = lossfold.poisson_nll_loss.value_and_grad(x, y, dim=1, reduction="sum")
assert value.tolist() == [3, 3] and by_x.dtype == np.float16 and (by_x == -3).all(), (value, by_x)
for attempt in (lambda: lossfold.PoissonNLLLoss, lambda: lossfold.poisson_nll_loss(x, y)):
    try:
        attempt()
    except ImportError as error:
        print(error)
"""
    printed = subprocess.check_output(
        [sys.executable, "-c", program], env={**os.environ, "CXX": "absent"}, text=True
    )
    assert printed.count("needs PyTorch") == 2


def test_value_and_grad_chooses_its_operands():
    x, y = np.array([0.5, 1.0]), np.array([2.0, 3.0])
    _, (by_y, by_x) = lossfold.poisson_nll_loss.value_and_grad(x, y, wrt=(1, 0), reduction="sum")
    assert by_x == pytest.approx(np.exp(x) - y)
    assert by_y == pytest.approx(-x)
    _, (by_y,) = lossfold.poisson_nll_loss.value_and_grad(torch.tensor(x), y, wrt=1, reduction="sum")
    assert by_y.tolist() == pytest.approx(-x)
    with pytest.raises(ValueError, match="wrt must be"):
        lossfold.poisson_nll_loss.value_and_grad(x, y, wrt=2)
    with pytest.raises(TypeError, match="floating-point"):
        lossfold.poisson_nll_loss.value_and_grad(x, y.astype(int), wrt=1)
    with pytest.raises(ValueError, match="byte order"):
        lossfold.poisson_nll_loss.value_and_grad(x, y.astype(y.dtype.newbyteorder()))


def test_value_and_grad_drops_rows_with_nan():
    x, y = np.zeros((3, 2)), np.array([[1, 3], [np.nan, 0], [5, 5]])
    value, (by_x,) = lossfold.poisson_multinomial_loss.value_and_grad(
        x, y, ignore_nan=True, mask=np.array([1, 1, 0]), reduction="sum"
    )
    assert value == pytest.approx(2)
    assert by_x == pytest.approx(np.array([[0, -2], [0, 0], [0, 0]]))


@pytest.mark.parametrize("library", ["cupy", "numba", "unknown"])
def test_value_and_grad_gives_the_callers_arrays(cuda, library):
    cupy = pytest.importorskip("cupy")
    numba_cuda = pytest.importorskip("numba.cuda")
    with cupy.cuda.Stream(non_blocking=True):
        convert = {
            "cupy": cupy.asarray,
            "numba": lambda array: numba_cuda.to_device(array, stream=numba_cuda.stream()),
            "unknown": lambda array: InterfaceOnly(cupy.asarray(array), read_only=True),
        }[library]
        x, y = convert(np.ones(SIZE, np.float32)), convert(np.full(SIZE, 2, np.int32))
        value, (gradient,) = lossfold.poisson_nll_loss.value_and_grad(x, y, mask=y)
        assert library == "unknown" or type(value) is type(gradient) is type(x)
        assert cupy.asarray(value).item() == EXPECTED
        assert cupy.asarray(gradient).sum().item() == EXPECTED
        assert lossfold.poisson_nll_loss(x, y).item() == EXPECTED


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
