"""What users stored with each release still opens, and what they store today pins nothing private."""

import copy
import functools
import io
import json
import pickle
import pickletools
import subprocess
import sys
from pathlib import Path

import lossfold
import pandas
import pytest
import torch
from lossfold._compile.definitions import definition_of
from torch.autograd import forward_ad

STORED = Path(__file__).parent / "stored"
sys.path.insert(0, str(STORED))
import models  # noqa: E402

CASES = {
    f"{file.parent.name}/{name}": case
    for file in sorted(STORED.glob("*/expected.pt"))
    for name, case in torch.load(file).items()
}
PICKLES = [name for name in CASES if not name.endswith(".pt2")]
pytestmark = pytest.mark.filterwarnings("ignore:The given buffer is not writable")


def opened(name):
    path = STORED / name
    if path.suffix == ".pt2":
        return torch.export.load(path).module()
    return (
        pickle.loads(path.read_bytes()) if path.suffix == ".pickle" else torch.load(path, weights_only=False)
    )


def assert_gives_what_it_gave(stored, name):
    (first, *others), value, gradient = CASES[name]
    leaf = first.clone().requires_grad_()
    found = models.as_function(stored)(leaf, *others)
    torch.testing.assert_close(found, value)
    torch.testing.assert_close(torch.autograd.grad(found.sum(), leaf)[0], gradient)


def strings_in(stored):
    """Those of its pickle, where a global is one string: its module, a space and its name."""
    return {
        argument
        for _, argument, _ in pickletools.genops(pickle.dumps(stored, 2))
        if isinstance(argument, str)
    }


def assert_pins_nothing_private(stored):
    of_pytorch = set(vars(torch.nn.Module()))
    for text in strings_in(stored):
        module, _, name = text.partition(" ")
        if module.startswith("lossfold") and name:
            assert module == "lossfold" and name in lossfold.__all__
        assert "::" not in text
        assert text in of_pytorch or not text.startswith("_") or " " in text


MANY_KERNELS = ("array_options", "head", "library", "split_classes", "vocabulary")


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * (Path(name).stem in MANY_KERNELS)) for name in CASES],
)
def test_a_stored_file_gives_its_value_and_gradient(name):
    stored = opened(name)
    assert_gives_what_it_gave(stored, name)
    if name in PICKLES:
        assert_pins_nothing_private(stored)
        assert_gives_what_it_gave(pickle.loads(pickle.dumps(copy.deepcopy(stored))), name)


@pytest.mark.parametrize("release", ["0.1", "0.2"])
def test_a_stored_module_has_the_attributes_of_a_new_one(release):
    stored = opened(f"{release}/poisson.pt")
    new = lossfold.PoissonNLLLoss(full=True, reduction="sum", weight=torch.arange(5.0))
    assert type(stored) is type(new)
    torch.testing.assert_close(vars(stored).pop("_buffers"), vars(new).pop("_buffers"))
    assert vars(stored) == vars(new)


@pytest.mark.parametrize("release", ["0.2", "0.3"])
def test_a_stored_model_keeps_its_parameters_and_hierarchy(release):
    poisson, cross_entropy, focal, *_ = opened(f"{release}/model.pt").losses
    assert (poisson.weight, poisson.keepdim, cross_entropy.z_loss) == (2, True, 0.1)
    assert [name for name, _ in focal.named_parameters()] == ["gamma"]
    assert list(focal.state_dict()) == ["gamma", "mask"]
    with pytest.raises(NotImplementedError, match="a hierarchical matrix"):
        opened(f"{release}/hierarchical.pt").logsumexp()


OLD_NAMES = {
    "_call": "linear",
    "_elementwise": "mse_loss",
    "_formula": "TraceError",
    "_functional": "poisson_nll_loss",
    "_jit": "get_include",
    "_kernels": "gaussian_kernel",
    "_loss": "Loss",
    "_multinomial": "poisson_multinomial_loss",
    "_toolchain": "CompileError",
    "_torch.linear": "linear_loss",
    "_torch.matrix_calls": "ConvergenceWarning",
    "_torch.process": "GaussianProcess",
    "_traced": "row_loss",
}


@pytest.mark.parametrize(("module", "name"), OLD_NAMES.items())
def test_a_name_is_found_in_its_old_module(module, name):
    assert pickle.loads(f"clossfold.{module}\n{name}\n.".encode()) is getattr(lossfold, name)
    assert not (Path(lossfold.__file__).parent / f"{module.replace('.', '/')}.py").exists()


def test_a_likelihood_of_0_2_opens():
    fields = pickle.dumps((1.5, 0.1, 7, 0.01, True), 2)[2:-1]
    stored = pickle.loads(b"clossfold._torch.process\nLikelihood\n" + fields + pickle.NEWOBJ + pickle.STOP)
    assert stored == lossfold.Likelihood(1.5, 0.1, 7, 0.01, True, None, None)


def test_what_0_2_pickled_as_text_opens():
    """The file has a tuple of objects in protocol 0, which does not call a named tuple's `__new__`."""
    kernel, matrix, transposed, likelihood = opened("0.2/protocol_0.pickle")
    rows, columns = torch.tensor([0.0, 1.0]), torch.tensor([0.0, 1.0, 3.0])
    entries = torch.exp(-((rows[:, None] - columns) ** 2) / (2 * 0.5**2))
    for each in (kernel, copy.deepcopy(kernel), pickle.loads(pickle.dumps(kernel, 0))):
        assert isinstance(each, lossfold.Kernel) and each.parameters == (0.5,)
        assert (2 * each + each).parameters == (2, 0.5, 0.5)
        torch.testing.assert_close(lossfold.KernelMatrix(each, rows, columns).sum(), entries.sum(1))
    torch.testing.assert_close(matrix.sum(), entries.sum(1))
    assert transposed.shape == (3, 2) and transposed._hierarchy.tolerance == 1e-3
    expected = lossfold.Likelihood(1.5, 0.1, 7, 0.01, True, None, None)
    assert isinstance(likelihood, lossfold.Likelihood) and likelihood.gradient is None
    assert repr(likelihood) == repr(expected) and pickle.loads(pickle.dumps(likelihood)) == expected
    assert_pins_nothing_private((kernel, matrix, transposed, likelihood))


def test_a_graph_of_0_1_has_forward_mode():
    x, y, tangent = torch.randn(3, 4)
    options = None, None, "poisson", 0, 0, 0.0, 1.0, False, 0, None, torch.float32
    with forward_ad.dual_level():
        found = torch.ops.lossfold.loss([forward_ad.make_dual(x, tangent), y], *options)
        torch.testing.assert_close(forward_ad.unpack_dual(found).tangent, tangent * (x.exp() - y))


def test_the_backward_operator_of_0_1():
    x, y, upstream = torch.randn(3, 4)
    call = [x, y], None, None, "poisson", 0, 0, 0.0, 1.0, False, 0, None, torch.float32
    (gradient,) = torch.ops.lossfold.loss_backward(upstream, [True, False], *call)
    torch.testing.assert_close(gradient, upstream * (x.exp() - y))


def test_old_pickles_open_without_pytorch():
    program = """
import pickle, sys
sys.modules.update(torch=None, numpy=None)
print(pickle.loads(b"clossfold._custom\\nCustomLoss\\n(Vx * x\\n(Vx\\nttR."))
"""
    printed = subprocess.run([sys.executable, "-c", program], check=True, capture_output=True, text=True)
    assert printed.stdout == "<CustomLoss (x) x * x>\n"


def test_every_public_object_pickles_by_public_names():
    table = pandas.DataFrame({"a": [1.0, 2.0], "b": [0.0, 1.0]})
    gradient = lossfold.ByParameter(1.0, 2.0, 3.0, (), ())
    for each in (
        *(getattr(lossfold, name) for name in lossfold.__all__),
        lossfold.linear(torch.ones(2, 2), torch.ones(2), 1.0),
        lossfold.row_loss(per_row="label"),
        lossfold.Likelihood(1.5, 0.1, 7, 0.01, True, gradient, gradient),
        lossfold.SolveError("failed", "not_finite", 0, 0.0),
        lossfold.TraceError("untraceable"),
    ):
        assert_pins_nothing_private(each)
        assert type(pickle.loads(pickle.dumps(each))) is type(each)
    labelled = lossfold.KernelMatrix(lossfold.gaussian_kernel(), table)
    assert {text for text in strings_in(labelled) if text.startswith("lossfold")} == {
        "lossfold",
        "lossfold Kernel",
        "lossfold KernelMatrix",
    }
    with pytest.raises(ValueError, match="do not have the same labels"):
        pickle.loads(pickle.dumps(labelled)) @ table["a"][::-1]


def test_a_pickle_of_a_later_release_is_refused():
    state = lossfold.mse_loss.module().__getstate__()
    state["lossfold"]["version"] += 1
    with pytest.raises(ValueError, match="upgrade lossfold"):
        object.__new__(lossfold.LossModule).__setstate__(state)


@functools.cache
def descriptions():
    """Of each call in a graph that is exported now."""
    custom = lossfold.CustomLoss("x * y", ["x", "y"])
    nested = lossfold.loss(
        lambda x, y, *, c=2.0: lossfold.huber_loss(x.exp(), y, delta=c, reduction="none") + (x > 1)
    )

    def losses(x, y):
        head = lossfold.linear_loss(lossfold.entropy, x, y)
        return [
            lossfold.gamma_deviance_loss(x, y),
            lossfold.huber_loss(x, y, delta=y),
            custom(x, y),
            nested(x, y),
            head,
        ]

    file = io.BytesIO()
    torch.export.save(torch.export.export(models.Calls(losses), (torch.ones(2, 3), torch.ones(2, 3))), file)
    nodes = torch.export.load(io.BytesIO(file.getvalue())).graph.nodes
    calls = [node for node in nodes if str(node.target).startswith("lossfold.")]
    assert all(str(node.target).endswith(".v1") for node in calls)
    texts = [each for node in calls for each in node.args if isinstance(each, str)]
    return [text for text in texts if text not in ("none", "mean", "sum")]


def test_an_exported_graph_holds_descriptions_and_no_cpp():
    entropy, _divisor, gamma, huber, custom, traced = map(json.loads, descriptions())
    library = {"version": 1, "variant": {}}
    assert gamma == {
        "version": 1,
        "library": "gamma_deviance_loss",
        "variant": {"link": "log"},
        "options": [],
    }
    assert huber == {**library, "library": "huber_loss", "option_operands": ["delta"]}
    assert custom == {"version": 1, "expression": "x * y", "arguments": ["x", "y"]}
    assert entropy == {**library, "library": "entropy", "options": ["temperature"]}
    assert [step["detail"] for step in traced["steps"] if step["op"] == "loss"] == [huber]
    assert not any(mark in text for text in descriptions() for mark in ("::", ";", "#"))


def test_no_text_of_a_stored_graph_becomes_code():
    """Each string of a traced function's description is replaced in turn."""
    pieces = descriptions()[-1].split('"')
    refused = 0
    for position in range(1, len(pieces), 2):
        try:
            found = definition_of('"'.join([*pieces[:position], "foreign", *pieces[position + 1 :]]))
        except ValueError:
            refused += 1
        else:
            assert "foreign" not in found.cpp_source + found.cpp_type
    assert refused == len(pieces) // 2 - 1  # All but the function's name.


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ('{"version":2,"library":"mse_loss"}', "upgrade lossfold"),
        ('{"version":1,"library":"mse","variant":{},"options":[]}', "no such loss"),
        ('{"version":1,"expression":"x","arguments":["x) {"]}', "distinct identifiers"),
        ("mse", "cannot read"),
    ],
)
def test_a_bad_description_is_refused(description, message):
    with pytest.raises(ValueError, match=message):
        definition_of(description)


def test_a_stored_call_must_match_its_functor():
    huber = lossfold.huber_loss._describe(0, 1).recipe.functor.description
    for arrays, options, message in ((1, [1.0], "given 1 arrays"), (2, [], "takes 1 options, not 0")):
        tensors = [torch.ones(2)] * arrays
        call = tensors, [], [True] * arrays, torch.float32, huber, options, "sum", [], *[False] * 4, -1, None
        with pytest.raises(ValueError, match=message):
            torch.ops.lossfold.reduce.v1(*call)
