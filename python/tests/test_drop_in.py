"""poisson_nll_loss, cross_entropy and their modules do what PyTorch's do."""

import inspect
from functools import partial

import lossfold
import pytest
import torch
import torch.nn.functional as F
from reference import assert_close, assert_matches, counts, predictions

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def check(x, y, **options):
    result = assert_matches(
        partial(lossfold.poisson_nll_loss, **options), partial(F.poisson_nll_loss, **options), [x, y]
    )
    assert result.dtype == F.poisson_nll_loss(x, y, **options).dtype
    return result


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lossfold.poisson_nll_loss, F.poisson_nll_loss),
        (lossfold.PoissonNLLLoss, torch.nn.PoissonNLLLoss),
        (lossfold.PoissonNLLLoss.forward, torch.nn.PoissonNLLLoss.forward),
        (lossfold.cross_entropy, F.cross_entropy),
        (lossfold.CrossEntropyLoss, torch.nn.CrossEntropyLoss),
        (lossfold.CrossEntropyLoss.forward, torch.nn.CrossEntropyLoss.forward),
    ],
)
def test_signature(ours, theirs):
    def positional(function):
        return [
            (p.name, p.default)
            for p in inspect.signature(function).parameters.values()
            if p.kind != p.KEYWORD_ONLY
        ]

    extra = [("keywords", inspect.Parameter.empty)] if "CrossEntropyLoss" in ours.__qualname__ else []
    assert positional(ours) == positional(theirs) + extra


@pytest.mark.parametrize("loss", [lossfold.poisson_nll_loss, lossfold.zinb_nll_loss, lossfold.entropy])
def test_signature_names_the_shared_keywords(loss):
    parameters = inspect.signature(loss).parameters
    defaults = {"weight": None, "mask": None, "ignore_nan": False, "dim": None, "group": None}
    assert {name: parameters[name].default for name in defaults} == defaults


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int32], ids=str)
def test_pytorch_samples(device, dtype):
    from torch.testing._internal.common_methods_invocations import sample_inputs_poisson_nll_loss

    samples = list(sample_inputs_poisson_nll_loss(None, device, dtype, requires_grad=False))
    assert samples
    for sample in samples:
        check(sample.input.requires_grad_(dtype.is_floating_point), *sample.args, **sample.kwargs)


def test_pytorch_error_samples(device):
    from torch.testing._internal.common_methods_invocations import error_inputs_poisson_nll_loss

    for error in error_inputs_poisson_nll_loss(None, device):
        sample = error.sample_input
        with pytest.raises(
            error.error_type, match=r"abc is not a valid value for reduction|\[5, 4\] and \[5\]"
        ):
            lossfold.poisson_nll_loss(sample.input, *sample.args, **sample.kwargs)


def test_module_and_deprecated_arguments(device):
    x, y = predictions(4, 5, device=device), counts(4, 5, device=device)
    with pytest.warns(UserWarning, match="size_average and reduce"):
        ours, theirs = (
            kind(False, True, False, 0.1) for kind in (lossfold.PoissonNLLLoss, torch.nn.PoissonNLLLoss)
        )
    with pytest.warns(UserWarning, match="size_average and reduce"):
        check(x, y, reduce=False)
    assert isinstance(ours, torch.nn.PoissonNLLLoss)
    assert not ours.state_dict()
    assert_matches(ours, theirs, [x, y])


def test_half_is_computed_in_float(device):
    half = partial(torch.tensor, dtype=torch.float16, device=device)
    assert_close(lossfold.poisson_nll_loss(half([12, 0, 0, 0]), half([1, 0, 0, 0])), half(40686.448))
    assert_close(
        lossfold.poisson_nll_loss(half([0, 0]), half([0, 4]), False, reduction="none"), half([0, 73.682723])
    )


def test_meta_tensors():
    result = lossfold.poisson_nll_loss(torch.empty(3, 1, device="meta"), torch.empty(4, device="meta"), dim=0)
    assert result.is_meta
    assert result.shape == (4,)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"target": [1.0]}, TypeError, "not list"),
        ({"target": None}, TypeError, "not None"),
        ({"dim": 0, "reduction": "none"}, ValueError, "dim and group need"),
        ({"link": "probit"}, ValueError, "probit is not a valid value for link"),
        ({"link": "log", "log_input": False}, ValueError, "contradicts"),
        ({"constant": "exact", "full": True}, ValueError, "contradicts"),
        ({"log_input": False, "eps": -1.0}, ValueError, "eps must be"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        lossfold.poisson_nll_loss(**{"input": torch.ones(3), "target": torch.ones(3), **arguments})


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_pytorchs_cross_entropy_samples(device, dtype):
    from torch.testing._internal.common_methods_invocations import op_db

    info = next(op for op in op_db if op.name == "nn.functional.cross_entropy")
    samples = list(info.sample_inputs(device, dtype, requires_grad=True))
    assert len(samples) > 20
    for sample in samples:
        options, (target,) = sample.kwargs, sample.args
        wide = {name: value.double() if name == "weight" else value for name, value in options.items()}
        result = assert_matches(
            lossfold.CrossEntropyLoss(**options), partial(F.cross_entropy, **wide), [sample.input, target]
        )
        assert result.dtype == dtype


def test_cross_entropy_of_one_row_and_of_none(device):
    x = predictions(5, device=device)
    assert_matches(lossfold.cross_entropy, F.cross_entropy, [x, torch.tensor(2, device=device)])
    assert lossfold.cross_entropy(x.expand(0, 5), torch.zeros(0, dtype=torch.long, device=device)).isnan()
    with torch.autocast(device, torch.bfloat16):
        assert lossfold.cross_entropy(x.bfloat16(), torch.tensor(2, device=device)).dtype == torch.float32


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"target": torch.zeros(1, dtype=torch.long)}, ValueError, r"labels of shape \[4\]"),
        ({"target": torch.zeros(4)}, TypeError, "array of integers"),
        ({"target": torch.zeros(4, 3, dtype=torch.long)}, TypeError, "probabilities"),
        ({"target": torch.zeros(4, 3), "ignore_index": 1}, ValueError, "needs labels"),
        ({"weight": torch.ones(4)}, ValueError, "one for each class"),
        ({"label_smoothing": 2}, ValueError, "label_smoothing must be"),
        ({"axis": 2}, IndexError, "axis is 2"),
    ],
)
def test_bad_arguments_of_cross_entropy(arguments, error, message):
    with pytest.raises(error, match=message):
        lossfold.cross_entropy(
            **{"input": torch.ones(4, 3), "target": torch.zeros(4, dtype=torch.long), **arguments}
        )


def test_subclasses_modes_and_memory_formats(device):
    class Tagged(torch.Tensor):
        pass

    class Watcher(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, operands=(), keywords=None):
            seen.append(function)
            return function(*operands, **(keywords or {}))

    x, seen = torch.rand(2, 3, 4, 5, device=device).contiguous(memory_format=torch.channels_last), []
    assert type(lossfold.poisson_nll_loss(x.as_subclass(Tagged), x)) is Tagged
    with Watcher():
        elements = lossfold.poisson_nll_loss(x, x, reduction="none")
    assert seen == [lossfold.poisson_nll_loss]
    assert elements.stride() == x.stride()


def test_profiler_shows_the_name():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        lossfold.poisson_nll_loss(torch.ones(3), torch.ones(3))
    assert "lossfold::poisson_nll_loss" in {event.name for event in profile.events()}
