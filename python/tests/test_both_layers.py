"""What the Python package and the C++ header interop/torch.cuh both promise about tensors.

The `layer` fixture runs a test on the package's Poisson loss, and on the example extension's gamma loss.
"""

import itertools
import math
import os
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import lossfold
import pytest
import torch
import torch.nn.functional as F
from odd_tensors import FUNCTIONAL, WITHOUT_MEMORY
from reference import assert_close, assert_matches, counts, predictions, reduce
from torch.autograd import grad, gradcheck, gradgradcheck
from torch.utils import cpp_extension
from torch.utils.checkpoint import checkpoint

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
REDUCTIONS = ["none", "mean", "sum"]  # In the order of at::Reduction.


class Layer(NamedTuple):
    loss: Callable  # Takes x, y, and the keywords reduction, dim, weight and mask.
    formula: Callable  # The loss of each element, in plain PyTorch.
    is_python: bool

    def mean(self, x, y):
        return self.formula(x, y).mean()

    def slope(self, x, y):
        """Each element's derivative by x, in float64."""
        x = x.detach().double().requires_grad_()
        return grad(self.formula(x, y).sum(), x)[0]

    def check(self, x, y, reduction="mean"):
        """Compares the value and the gradients with the formula's, and the type with PyTorch's losses'."""
        result = assert_matches(
            partial(self.loss, reduction=reduction),
            lambda x, y: reduce(self.formula(x, y), x.new_ones(()), reduction, None),
            [x, y],
        )
        assert result.dtype == F.poisson_nll_loss(x, y, reduction=reduction).dtype
        return result


def gamma(x, y):
    return x + y / x.exp()


@pytest.fixture(scope="session")
def extension(tmp_path_factory):
    """Built once a run: pytest-xdist's workers share the directory, and PyTorch locks it during a build."""
    if torch.version.cuda is None or shutil.which("nvcc") is None:
        pytest.skip("needs nvcc and a CUDA build of PyTorch")
    base = tmp_path_factory.getbasetemp()
    directory = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "extension"
    directory.mkdir(exist_ok=True)
    cpp_extension.load(
        "gamma",
        [str(Path(__file__).with_name("extension.cu"))],
        # Kernels that will not run need only compile, to unoptimised PTX.
        extra_cuda_cflags=[] if torch.cuda.is_available() else ["-arch=compute_90", "-Ofc=max"],
        extra_include_paths=[lossfold.get_include()],
        build_directory=str(directory),
        is_python_module=False,
    )
    return torch.ops.gamma


@pytest.fixture(params=["python", pytest.param("c++", marks=pytest.mark.slow)])
def layer(request):
    if request.param == "python":
        return Layer(lossfold.poisson_nll_loss, lambda x, y: x.exp() - y * x, is_python=True)
    extension = request.getfixturevalue("extension")

    def loss(x, y, reduction="mean", dim=(), weight=None, mask=None):
        if weight is not None or mask is not None:  # One instantiation takes both.
            weight, mask = (x.new_ones(()) if given is None else given for given in (weight, mask))
        dims = [dim] if isinstance(dim, int) else dim or ()
        return extension.reduce(x, y, REDUCTIONS.index(reduction), dims, weight, mask)

    return Layer(loss, gamma, is_python=False)


# Types and layouts


@pytest.mark.parametrize("input_type", FLOATS, ids=str)
@pytest.mark.parametrize("target_type", [*FLOATS, torch.int64, torch.uint8], ids=str)
def test_types(device, layer, input_type, target_type):
    shapes = [((7, 33), (7, 33)), ((9,), ()), ((), (9,))]
    for reduction, (x_shape, y_shape) in itertools.product(REDUCTIONS, shapes):
        x = predictions(*x_shape, device=device, dtype=input_type)
        y = counts(*y_shape, device=device, dtype=target_type)
        expected = F.poisson_nll_loss(x, y, reduction=reduction).dtype
        assert layer.loss(x, y, reduction=reduction).dtype == expected
        assert layer.loss(x, y, reduction=reduction, mask=y > 1).dtype == expected
        if layer.is_python:
            assert layer.loss(x, y, reduction=reduction, ignore_nan=True).dtype == expected
        if x_shape == y_shape:
            layer.check(x, y, reduction)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_autocast(device, layer, dtype):
    x = predictions(64, 9, device=device, dtype=dtype)
    for y in (counts(64, 9, device=device), counts(64, 9, device=device, dtype=dtype)):
        with torch.autocast(device, dtype):
            assert layer.check(x, y).dtype == torch.float32
            assert layer.loss(x, y, dim=0).dtype == torch.float32


LAYOUTS = {
    "large": lambda make: (make(1021, 517), make(1021, 517)),
    "transposed": lambda make: (make(33, 65).t(), make(65, 33)),
    "sliced": lambda make: (make(40, 41)[1::2, 3:], make(20, 39)[:, 1:]),
    "broadcast": lambda make: (make(5, 1, 7), make(6, 1)),
    "expanded": lambda make: (make(1, 7).expand(4, 7), make(4, 7)),
    "scalars": lambda make: (make(), make()),
    "empty": lambda make: (make(0, 3), make(0, 3)),
    "broadcast to empty": lambda make: (make(1, 3), make(0, 3)),
    "ten axes": lambda make: (make(*[2] * 10), make(2, 1)),
    "lazily negated": lambda make: (torch.complex(make(5), make(5)).conj().imag, make(5)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize(
    "wanted", [(True, False), (False, True), (True, True)], ids=["input", "target", "both"]
)
def test_layouts(device, layer, layout, reduction, wanted):
    tensors = LAYOUTS[layout](partial(predictions, device=device))
    x, y = (t.detach().requires_grad_(flag) for t, flag in zip(tensors, wanted, strict=True))
    if layout == "ten axes" and not layer.is_python:
        with pytest.raises(RuntimeError, match="the most axes is 8"):
            layer.loss(x, y, reduction)
    else:
        layer.check(x, y, reduction)


@pytest.mark.parametrize("name", [*WITHOUT_MEMORY, *FUNCTIONAL])
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_tensors_whose_values_are_not_at_their_address(device, layer, name, reduction):
    x = torch.rand(5, device=device)
    odd = {**WITHOUT_MEMORY, **FUNCTIONAL}[name](x)
    held = x * 0 if "zero" in name else x
    y = torch.rand(5, device=device, requires_grad=name not in FUNCTIONAL)
    if name in FUNCTIONAL and not layer.is_python:
        with pytest.raises(ValueError, match="null pointer"):
            layer.loss(odd, y, reduction=reduction)
        return
    for ours, theirs in (((odd, y), (held, y)), ((y, odd), (y, held))):
        actual = layer.loss(*ours, reduction=reduction)
        expected = reduce(layer.formula(*theirs), x.new_ones(()), reduction, None)
        assert torch.allclose(actual, expected)
        if y.requires_grad:
            assert torch.allclose(*(grad(each.sum(), y)[0] for each in (actual, expected)))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"y": torch.ones(3, dtype=torch.complex64)}, RuntimeError, "must be real"),
        ({"y": torch.ones(3).to_sparse()}, RuntimeError, "must be dense"),
        ({"weight": torch.ones(2)}, RuntimeError, r"\[3\] and \[2\]"),
        ({"y": torch.ones(3, 1)}, ValueError, "all pairs"),
        (
            {"x": torch.ones(1).expand(2**40, 1), "y": torch.ones(1).expand(2**40)},
            ValueError,
            "overflows 64 bits",
        ),
        ({"dim": 1}, IndexError, "out of range"),
    ],
)
def test_bad_tensors(layer, arguments, error, message):
    keywords = {"x": torch.ones(3), "y": torch.ones(3), **arguments}
    with pytest.raises(error, match=message):
        layer.loss(keywords.pop("x"), keywords.pop("y"), **keywords)


# Reductions, weights and masks


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(
    ("reduction", "dim"), [("mean", None), ("sum", None), ("none", None), ("mean", 0), ("sum", (-1, 0))]
)
@pytest.mark.parametrize("filters", ["", "weight", "mask", "weight mask"])
def test_reductions_weights_and_masks(device, layer, dtype, reduction, dim, filters):
    x, y = predictions(12, 5, 7, device=device, dtype=dtype), counts(12, 5, 7, device=device, dtype=dtype)
    weights = [predictions(12, 5, 1, device=device, dtype=dtype)] if "weight" in filters else []
    mask = torch.rand(12, 1, 7, device=device) < 0.8 if "mask" in filters else None
    keep = torch.ones_like(y) if mask is None else mask
    dirty = y.where(keep != 0, math.nan)
    assert_matches(
        lambda x, weight=None: layer.loss(x, dirty, reduction=reduction, dim=dim, weight=weight, mask=mask),
        lambda x, weight=1: reduce(layer.formula(x, y), weight * keep.double(), reduction, dim),
        [x, *weights],
    )


@pytest.mark.parametrize("keyword", ["mask", "weight"])
def test_nothing_kept_is_nan_with_zero_gradient(device, layer, keyword):
    x = predictions(5, device=device)
    loss = layer.loss(x, torch.full_like(x, math.nan), **{keyword: torch.zeros_like(x)})
    assert loss.isnan()
    assert grad(loss, x)[0].eq(0).all()


def test_masked_half_mean_does_not_overflow(device, layer):
    x = torch.ones(100_000, dtype=torch.float16, device=device)
    assert_close(layer.loss(x, x * 0, mask=x), layer.mean(x.double(), 0))


# Autograd


@pytest.mark.parametrize("options", [{}, {"reduction": "none"}, {"dim": 0}], ids=str)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_first_and_second_derivatives(device, layer, options, is_weighted):
    shapes = [(2, 3), (3,), (2, 1)] if is_weighted else [(2, 3), (3,)]
    tensors = [predictions(*shape, device=device, dtype=torch.float64) for shape in shapes]
    mask = torch.tensor([[True, False, True], [True, True, True]], device=device) if is_weighted else None

    def loss(x, y, weight=None):
        return layer.loss(x, y, weight=weight, mask=mask, **options)

    assert gradcheck(loss, tensors)
    assert gradgradcheck(loss, tensors)


def test_hessian_vector_product_in_float(device, layer):
    x, y, v = predictions(9, device=device), counts(9, device=device), torch.randn(9, device=device)
    hvp = torch.autograd.functional.hvp
    expected = hvp(lambda x: layer.mean(x, y), x.double(), v.double())[1]
    assert_close(hvp(lambda x: layer.loss(x, y), x, v)[1], expected)


@pytest.mark.parametrize("point", [(40.0, 1.0), (-1.0, 1e30)], ids=str)
def test_mixed_derivative_does_not_cancel(device, layer, point):
    x, y = (torch.tensor(value, dtype=torch.float64, device=device, requires_grad=True) for value in point)
    ours, theirs = (grad(grad(f(x, y), x, create_graph=True), y)[0] for f in (layer.loss, layer.formula))
    assert ours.item() == pytest.approx(theirs.item(), rel=1e-15, abs=0)


def test_third_derivative_raises(layer):
    x, y = predictions(3, device="cpu"), torch.ones(3)
    (first,) = grad(layer.loss(x, y), x, create_graph=True)
    (second,) = grad(first.sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="not three times"):
        grad(second.sum(), x)


@pytest.mark.parametrize("size", [2, 4_200_003])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize("factor", [1, 3])
def test_repeated_backward_leaves_everything_intact(device, layer, size, dtype, factor):
    if device == "cpu" and not layer.is_python:
        size = min(size, 70_003)  # The extension's host code is not optimised.
    x, y = predictions(size, device=device, dtype=dtype), torch.full((size,), 0.5, device=device, dtype=dtype)
    before = x.detach().clone()
    loss = factor * layer.loss(x, y, reduction="sum")
    gradients = [grad(loss, x, retain_graph=retain)[0] for retain in (True, False)]
    expected = factor * layer.slope(before, 0.5)
    for gradient in gradients:
        assert_close(gradient, expected)
    assert torch.equal(x, before)
    assert y.eq(0.5).all()
    with pytest.raises(RuntimeError, match="second time"):
        grad(loss, x)


def test_modified_input_is_detected(device, layer):
    x = predictions(4, device=device) * 1
    loss = layer.loss(x, counts(4, device=device))
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_stride_zero_upstream(device, layer):
    x, y = predictions(6, 5, device=device), counts(6, 5, device=device)
    for upstream in (torch.tensor(2.0, device=device), torch.randn(5, device=device)):
        (gradient,) = grad(layer.loss(x, y, reduction="none"), x, upstream.expand(6, 5))
        assert_close(gradient, layer.slope(x, y) * upstream)


def test_half_gradient_waits_for_the_loss_scale(device, layer):
    size, scale = 2**20, 2.0**16
    x = torch.full((size,), 2**-6, device=device, dtype=torch.float16, requires_grad=True)
    (gradient,) = grad(layer.loss(x, torch.ones(size, device=device)) * scale, x)
    assert_close(gradient, layer.slope(x, 1) * scale / size)


def test_no_grad_records_nothing(device, layer):
    with torch.no_grad():
        assert not layer.loss(predictions(4, device=device), counts(4, device=device)).requires_grad
    with torch.inference_mode():
        x, y = torch.ones(4, device=device), counts(4, device=device)
        assert_close(layer.loss(x, y), layer.mean(x.double(), y))


def test_checkpointing(device, layer):
    x, y = predictions(8, device=device), counts(8, device=device)
    loss = checkpoint(lambda x: layer.loss(x * 2, y), x, use_reentrant=False)
    assert_close(grad(loss, x)[0], layer.slope(x * 2, y) / 4)


# GPUs


def test_mismatched_devices_are_named(cuda, layer):
    with pytest.raises(RuntimeError, match="cuda:0 and cpu"):
        layer.loss(torch.ones(3, device=cuda), torch.ones(3))


def test_cpu_scalar_joins_gpu_tensors(cuda, layer):
    assert_matches(layer.loss, layer.mean, [predictions(9, device=cuda), predictions(device="cpu")])


def test_runs_on_the_current_stream(cuda, layer):
    x = torch.zeros(2**20, device=cuda)
    layer.loss(x, x)  # Loading a kernel would synchronize every stream.
    x.fill_(0)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        x.fill_(1)
        assert_close(layer.loss(x, x), layer.mean(x.double(), x))


# The C++ layer alone


@pytest.mark.slow
def test_the_examples_operations(device, extension):
    x, y, weight = (predictions(*shape, device=device) for shape in [(5, 6), (6,), (5, 1)])
    mask = torch.arange(6, device=device) != 2
    assert_matches(extension.nll, lambda x, y: gamma(x, y).mean(), [x, y])
    assert_matches(
        lambda *tensors: extension.weighted_nll(*tensors, mask),
        lambda x, y, weight: reduce(gamma(x, y), weight * mask, "mean", None),
        [x, y, weight],
    )

    loss = extension.nll(x, y.detach())
    with torch._dynamo.config.patch(compiled_autograd=True):
        torch.compile(lambda: loss.backward(), backend="eager")()
    assert_close(x.grad, (1 - y / x.double().exp()) / 30)


@pytest.mark.slow
def test_own_table_of_kernels(extension):
    x, y = predictions(9, device="cpu", dtype=torch.bfloat16), counts(9, device="cpu", dtype=torch.int64)
    loss = extension.sum_by_own_table(x, y)
    assert_close(loss, gamma(x.double(), y).sum())
    with pytest.raises(NotImplementedError, match="no kernel for this derivative"):
        loss.backward()
    with pytest.raises(NotImplementedError, match="no kernel for a value"):
        extension.sum_by_own_table(x.float(), y)
