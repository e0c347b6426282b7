"""Tensors whose values are not at their address, and arrays or keywords that are wrong."""

import ctypes

import lossfold
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from odd_tensors import WITHOUT_MEMORY
from reference import assert_close
from torch.func import functionalize, grad, vmap


@pytest.mark.parametrize("name", WITHOUT_MEMORY)
def test_linear_operand(device, name):
    given = [torch.rand(shape, device=device) for shape in ((6, 2), (2,), (6,))]
    for position, tensor in enumerate(given):
        odd = WITHOUT_MEMORY[name](tensor)
        x, beta, y = (odd if each is tensor else each for each in given)
        value, (gradient,) = lossfold.poisson_nll_loss.value_and_grad(lossfold.linear(x, beta), y)
        x, beta, y = (each.double() * (i != position or "zero" not in name) for i, each in enumerate(given))
        assert_close(value, ((x @ beta).exp() - y * (x @ beta)).mean())
        assert_close(gradient, ((x @ beta).exp() - y) @ x / 6)


@pytest.mark.parametrize("name", WITHOUT_MEMORY)
def test_kernel_matrix(device, name):
    given = [torch.rand(5, device=device) for _ in range(3)]
    for position, tensor in enumerate(given):
        x, y, v = (WITHOUT_MEMORY[name](each) if each is tensor else each for each in given)
        product = lossfold.KernelMatrix(lossfold.gaussian_kernel(), x, y) @ v
        x, y, v = (each.double() * (i != position or "zero" not in name) for i, each in enumerate(given))
        assert_close(product, (-(x[:, None] - y).square() / 2).exp() @ v)


def test_points_and_their_lazy_negation_are_two_sets():
    z = torch.rand(4, 1, dtype=torch.complex64)
    hierarchy = lossfold._matrices.hierarchy.Hierarchy(1e-4)
    assert hierarchy.transposed(z.imag, z.imag) is hierarchy
    assert hierarchy.transposed(z.imag, z.conj().imag) is not hierarchy


@pytest.mark.parametrize(
    "transform",
    [
        functionalize,
        lambda f: functionalize(f, remove="mutations_and_views"),
        lambda f: functionalize(grad(f)),
        lambda f: grad(functionalize(f)),
        lambda f: functionalize(vmap(f)),
        lambda f: vmap(functionalize(f)),
    ],
    ids=["alone", "views", "of grad", "under grad", "of vmap", "under vmap"],
)
def test_functionalize(device, transform):
    def program(loss):
        def run(x):
            x = x.clone()
            part = x[1:]
            x.mul_(2)
            return loss(part, torch.ones_like(part)).add_(1)

        return transform(run)

    x = torch.rand(3, 4, device=device)
    assert_close(program(lossfold.poisson_nll_loss)(x), program(F.poisson_nll_loss)(x.double()))


class Edited:
    """A NumPy array's DLPack capsule, with a byte of its header changed."""

    def __init__(self, offset, byte):
        self.offset, self.byte = offset, byte

    def __dlpack_device__(self):
        return 1, 0

    def __dlpack__(self, **options):
        capsule = np.ones(4, np.float32)[:2].__dlpack__(**options)
        pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        header = pointer_in(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
        ctypes.c_uint8.from_address(header + self.offset).value = self.byte
        return capsule


def test_dlpack_capsules_that_cannot_be_read():
    major, minor, lanes = 0, 4, 54
    assert lossfold.poisson_nll_loss.value_and_grad(Edited(minor, 99), 0)[0] == pytest.approx(np.e)
    with pytest.raises(BufferError, match="major version 1, but an array has version 2"):
        lossfold.poisson_nll_loss.value_and_grad(Edited(major, 2), 0)
    with pytest.raises(BufferError, match="vectors of 2 lanes"):
        lossfold.poisson_nll_loss.value_and_grad(Edited(lanes, 2), 0)
    used = Edited(minor, 0)
    capsule = torch.ones(2).__dlpack__()
    torch.utils.dlpack.from_dlpack(capsule)
    used.__dlpack__ = lambda **_: capsule
    with pytest.raises(BufferError, match="not an unused DLPack capsule"):
        lossfold.poisson_nll_loss.value_and_grad(used, 0)


def test_misspelt_keywords():
    x = torch.ones(2, 3)

    @lossfold.loss
    def scaled(x, *, gamma):
        return gamma * x

    custom = lossfold.CustomLoss("x", ["x"])
    for name, wrong, right, call in [
        ("mse_loss", "reducton", "reduction", lambda **given: lossfold.mse_loss(x, x, **given)),
        ("mse_loss", "axis", "dim", lambda **given: lossfold.mse_loss(x, x, **given)),
        ("mse_loss", "targte", "target", lambda **given: lossfold.mse_loss(x, **given)),
        ("mse_loss", "wtr", "wrt", lambda **given: lossfold.mse_loss.value_and_grad(x, x, **given)),
        ("entropy", "masks", "mask", lambda **given: lossfold.entropy.module(**given)(x)),
        ("entropy", "chunksize", "chunk_size", lambda **k: lossfold.linear_loss(lossfold.entropy, x, x, **k)),
        ("scaled", "gama", "gamma", lambda **given: scaled(x, **given)),
        ("custom_loss", "keepdims", "keepdim", lambda **given: custom(x, **given)),
    ]:
        with pytest.raises(TypeError, match=rf"^{name} has no keyword '{wrong}'\. Did you mean '{right}'\?"):
            call(**{wrong: 1})
    with pytest.raises(TypeError, match=r"no keyword 'colour'\. It takes input, target, "):
        lossfold.mse_loss(x, x, colour=1)
