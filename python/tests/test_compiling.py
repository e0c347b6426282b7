"""The cache and the two compilers. NVRTC needs no GPU."""

import os
import subprocess
import sys

import lossfold
import pytest
import torch
from lossfold._compile import call_types, plans, source, toolchain
from lossfold._compile.cache import cached
from traced import focal, policy

WITHOUT_TORCH = "import sys; sys.modules['torch'] = None\nimport lossfold, numpy as np\n"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LOSSFOLD_CACHE_DIR", str(tmp_path))
    return tmp_path


def start(program, **environment):
    command = [sys.executable, "-c", WITHOUT_TORCH + program]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env={**os.environ, **environment})


def test_of_eight_ranks_one_compiles(cache):
    program = "assert lossfold.loss(lambda x: 3 * x).value_and_grad(np.ones(2))[0] == 3"
    ranks = [start(program) for _ in range(8)]
    printed = "".join(rank.communicate()[1] for rank in ranks)
    assert printed.count("lossfold: compiling <lambda> for the CPU\n") == 1
    assert [rank.returncode for rank in ranks] == [0] * 8
    assert len(list(cache.glob("*.so"))) == 1


@pytest.mark.parametrize(
    "damage", [lambda stored: b"", lambda stored: stored[:-1], lambda stored: b"x" + stored[1:]]
)
def test_damaged_entry_is_built_anew(cache, damage):
    assert cached("entry.so", lambda: b"first") == cached("entry.so", lambda: b"unused") == b"first"
    (cache / "entry.so").write_bytes(damage((cache / "entry.so").read_bytes()))
    assert cached("entry.so", lambda: b"second") == cached("entry.so", lambda: b"unused") == b"second"


def test_killed_writer_leaves_nothing_in_the_way(cache):
    writer = start("import os; lossfold._compile.cache.cached('entry.so', lambda: os.kill(os.getpid(), 9))")
    writer.communicate()
    assert writer.returncode == -9
    (cache / "entry.part").write_bytes(b"half of it")
    assert cached("entry.so", lambda: b"whole") == cached("entry.so", lambda: b"unused") == b"whole"


def test_folder_that_cannot_be_written(tmp_path, monkeypatch):
    (tmp_path / "file").touch()  # Permissions would not stop root.
    monkeypatch.setenv("LOSSFOLD_CACHE_DIR", str(tmp_path / "file/cache"))
    assert cached("entry.so", lambda: b"built") == b"built"


def test_missing_compiler_is_one_clear_error(cache, monkeypatch):
    monkeypatch.setenv("CXX", "absent++")
    with pytest.raises(lossfold.CompileError, match=r"C\+\+17 compiler.*'absent\+\+'.*set CXX"):
        lossfold.loss(lambda x: 5 * x)(torch.ones(2))


def test_missing_nvrtc_is_one_clear_error(monkeypatch):
    pathfinder = pytest.importorskip("cuda.pathfinder")

    def find_nothing(name):
        raise pathfinder.DynamicLibNotFoundError(name)

    monkeypatch.setattr(pathfinder, "load_nvidia_dynamic_lib", find_nothing)
    with pytest.raises(lossfold.CompileError, match=r"needs NVRTC.*pip install nvidia-cuda-nvrtc"):
        toolchain._find_nvrtc.__wrapped__()


def test_released_losses_need_no_compiler():
    program = """
import lossfold, torch
for dtype in (torch.bfloat16, torch.float32, torch.float64):
    x = torch.ones(2, 3, dtype=dtype, requires_grad=True)
    for keywords in ({}, {"mask": x[0, :1], "weight": x[0, :1], "ignore_nan": True, "dim": 0}):
        for link in ("log", "identity", "softplus"):
            constants = ("none", "stirling", "exact", "deviance")
            losses = [lossfold.poisson_nll_loss(x, x, link=link, constant=c, **keywords) for c in constants]
            losses += [lossfold.negative_binomial_nll_loss(x, x, x, **keywords)]
            losses += [lossfold.zinb_nll_loss(x, x, x, x, **keywords)]
            total = sum(losses).sum() + lossfold.poisson_multinomial_loss(x, x, link=link, **keywords)
            total.backward(retain_graph=True)
            torch.autograd.grad(total, x, create_graph=True)[0].sum().backward()
assert x.grad.isfinite().all()
"""
    subprocess.run([sys.executable, "-c", program], env={**os.environ, "CXX": "absent++"}, check=True)


@lossfold.loss
def flagged(x, flags, *, bit=2):
    return x.log2().long() ** (flags & bit) * x.bfloat16() + (flags.int() >> 1)


@pytest.mark.parametrize(
    ("loss", "elements", "wanted", "kernel"),
    [
        (focal, ("bfloat16", "uint8", "bool"), (0,), ("elementwise", 0, "flat_kernel")),
        (flagged, ("float16", "int64", "bool"), (), ("elementwise", 2, "axis_kernel")),
        (policy, ("bfloat16", "int32", "number", "bool"), (0,), ("row", 2, "team_row")),
    ],
)
def test_nvrtc_compiles_a_traced_loss(cache, capfd, loss, elements, wanted, kernel):
    operands = [
        2.0 if each == "number" else torch.ones(1, dtype=getattr(torch, each)) for each in elements[:-1]
    ]
    recipe = loss._describe(*operands, mask=1).recipe
    text = source.device_source(
        call_types.types_of(recipe, elements, "float32", wanted, is_partial=not wanted)
    )
    feature, number, name = kernel
    for announcements in (1, 0):
        load = plans.device_compiler(text, "it", 90)
        assert load("&facts")[1] == "facts"
        cubin, symbol = load(f"lossfold::detail::kernel_in<{feature}_kernel_list<call::pass<0>>, {number}>")
        assert cubin.startswith(b"\x7fELF")
        assert name in symbol
        assert capfd.readouterr().err.count("compiling it for the GPU") == announcements


def types_on_a_gpu(monkeypatch, call, elements):
    """What `make_plan` would compile for a value and a gradient."""

    def stop(types, _device):
        raise LookupError(types)

    monkeypatch.setattr(plans, "_code", stop)
    with pytest.raises(LookupError) as stopped:
        plans.make_plan(call.recipe, elements, "float32", 0, (0,))
    return stopped.value.args[0]


@pytest.mark.parametrize(
    ("loss", "options", "spelled"),
    [
        (lossfold.cross_entropy, {"z_loss": 0.1}, "cross_entropy<true, detail::cap_form::none>"),
        (lossfold.cross_entropy, {"soft_cap": 1e-60}, "cross_entropy<true>"),
        (lossfold.cross_entropy, {"soft_cap": 64}, "cross_entropy<true, detail::cap_form::quick>"),
        (lossfold.cross_entropy, {"soft_cap": 65}, "cross_entropy<true, detail::cap_form::exact>"),
        (lossfold.log_probability, {}, "with_defaults<log_probability>"),
        (lossfold.log_probability, {"temperature": 2}, "log_probability"),
    ],
)
def test_a_gpu_kernel_has_only_the_code_for_its_options(monkeypatch, loss, options, spelled):
    call = loss._describe(torch.ones(2, 3), torch.ones(2, dtype=torch.long), **options)
    assert f"row_loss<{spelled}>" in source.device_source(
        types_on_a_gpu(monkeypatch, call, ("float32", "int64"))
    )


@pytest.mark.parametrize(
    ("loss", "options"), [(lossfold.cross_entropy, {"soft_cap": 30}), (lossfold.log_probability, {})]
)
def test_a_row_loss_compiles_its_small_kernels_together(cache, monkeypatch, loss, options):
    call = loss._describe(torch.ones(2, 3), torch.ones(2, dtype=torch.long), **options)
    types = types_on_a_gpu(monkeypatch, call, ("float32", "int64"))
    small = source.small_kernels(types)
    cubins, symbols = zip(
        *map(plans.device_compiler(source.device_source(types), None, 90, small), small), strict=True
    )
    for symbol, name in zip(
        symbols, ["facts", "finalize_totals", "strided_row", "finalize_totals"], strict=True
    ):
        assert name in symbol
    assert len(set(symbols)) == 4
    assert len(set(cubins)) == len(list(cache.glob("*.cubin"))) == 1


@pytest.mark.parametrize(("variables", "hessian_rows"), [((0,), None), ((0,), 0), ((0, 1), 1)])
def test_nvrtc_compiles_a_linear_operand(variables, hessian_rows):
    recipe = lossfold.normal_nll_loss._describe(0, 1, 2, mask=1).recipe
    elements, result = (
        ("bfloat16", "number", "int8", "bool", "float16"),
        "float32" if hessian_rows is None else "float64",
    )
    linear = call_types.LinearTypes(0, "float32", has_offset=True)
    kernel = call_types.types_of(
        recipe, elements, result, variables, linear=linear, hessian_rows=hessian_rows
    )
    load = plans.device_compiler(source.device_source(kernel), None, 90)
    assert load("&facts")[1] == "facts"
    for number, name in {0: "staged_method", 2: "thin_method", 3: "finalize_coefficients"}.items():
        assert (
            name in load(f"lossfold::detail::kernel_in<predictor_kernel_list<call::linear<0>>, {number}>")[1]
        )
