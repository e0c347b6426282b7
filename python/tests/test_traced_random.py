"""Seeded random programs, traced and run on real arrays. LOSSFOLD_SEEDS=first:last tries other seeds."""

import contextlib
import itertools
import os

import graph_in_torch
import lossfold
import lossfold.math as lm
import numpy as np
import pytest
import torch
from lossfold._compile import graph, scheduler
from lossfold._compile.definitions import definition_of
from lossfold._trace import program as program_module
from random_programs import Program, make_operands

SEEDS = range(*map(int, os.environ.get("LOSSFOLD_SEEDS", "0:1").split(":")))


def operands_for(seed, library, of_rows, is_wide):
    arrays = make_operands(seed, (24, 7) if of_rows else (1, 200), is_wide)
    if of_rows:
        arrays["label"] = np.random.default_rng(seed).integers(0, 7, (24, 1))
    return arrays if library == "numpy" else {name: torch.from_numpy(a) for name, a in arrays.items()}


def traced(function, of_rows):
    return lossfold.row_loss(function, per_row="label") if of_rows else lossfold.loss(function)


def arguments(operands):
    return [array[..., 0] if name == "label" else array for name, array in operands.items()]


def reference(function, operands):
    """The value, and for tensors the gradients by x and y, from running the function on real arrays."""
    if isinstance(operands["x"], np.ndarray):
        return [torch.from_numpy(function(**operands)).double()]
    leaves = {name: operands[name].clone().requires_grad_() for name in "xy"}
    value = function(**{**operands, **leaves})
    gradients = torch.autograd.grad(value.sum() + 0 * sum(leaves.values()).sum(), list(leaves.values()))
    return [each.detach().double() for each in (value, *gradients)]


def is_close(a, b, tolerance):
    return (a - b).abs() <= tolerance * (1 + b.abs())


def trusted(program, operands, expected):
    """Masks of the results that barely change when each step is perturbed by a few roundings."""
    draw = np.random.default_rng(0)

    def blur(array):
        if "float" not in str(array.dtype):
            return array
        noise = draw.choice([-1e-6, 1e-6], (2, *array.shape)).astype(np.float32)
        scale, shift = noise if isinstance(array, np.ndarray) else torch.from_numpy(noise)
        return array * (1 + scale) + shift / 8

    noisy = program.compiled(blur)
    blurred = [reference(noisy, operands) for _ in range(6)]
    return [
        torch.stack([is_close(each[i], exact, 1e-4) for each in blurred]).all(0)
        for i, exact in enumerate(expected)
    ]


def usable_programs(seed, operands, of_rows, allows_double):
    """Leaves out those that PyTorch cannot differentiate, and those that the tracer says it cannot take."""
    for attempt in range(1000):
        program = Program(1000 * seed + attempt, operands, of_rows, allows_double)
        try:
            expected = reference(program.function, operands)
        except RuntimeError:
            continue
        loss = traced(program.function, of_rows)
        try:
            loss._describe(*arguments(operands))
        except lossfold.TraceError as error:
            assert any(why in str(error) for why in ("shares its memory", "too large")), "\n".join(
                program.lines
            )
            continue
        yield program, expected, loss


def compare(program, operands, expected, actual):
    """Asserts that the well-conditioned results agree, and returns their share of all results."""
    masks = trusted(program, operands, expected)
    for ours, theirs, counts in zip(actual, expected, masks, strict=True):
        assert is_close(ours.double().cpu().view_as(theirs), theirs, 1e-3)[counts].all(), "\n".join(
            program.lines
        )
    return float(torch.cat([each.flatten() for each in masks]).double().mean())


@pytest.mark.parametrize("of_rows", [False, True], ids=["elements", "rows"])
@pytest.mark.parametrize("library", ["torch", "numpy"])
@pytest.mark.parametrize("seed", SEEDS)
def test_types_and_graphs(monkeypatch, seed, library, of_rows):
    flattened, emitted = graph.flattened, []

    def watched(result, *rest, **keywords):
        emitted.append(scheduler.schedule(result)[-1].nodes[-1])
        return flattened(result, *rest, **keywords)

    monkeypatch.setattr(graph, "flattened", watched)
    compared = []
    for is_wide in (False, True):
        operands = operands_for(seed, library, of_rows, is_wide)
        for program, expected, loss in itertools.islice(usable_programs(seed, operands, of_rows, True), 30):
            values = loss.bound(arguments(operands), {})
            program_module._cached.cache_clear()
            found, inputs = traced(program.function, of_rows).tracer._program(
                values, loss.tracer.kinds_of(values)
            )
            assert found.functor.result in str(program.function(**operands).dtype), "\n".join(program.lines)
            assert definition_of(found.functor.description).functor == found.functor

            def of_graph(**arrays):
                every = [*inputs[:2], *arrays.values(), *inputs[len(values) :]]  # noqa: B023
                value = graph_in_torch.evaluate(emitted[-1], every)
                return value.numpy() if library == "numpy" else value

            compared.append(compare(program, operands, expected, reference(of_graph, operands)))
            program.lines += [
                f"assert {name}.dtype == {each.dtype!r}, {name!r}".replace("dtype(", "np.dtype(")
                for name, each in program.variables.items()
            ]
            with contextlib.suppress(lossfold.TraceError):  # A view of what has changed has no type.
                traced(program.compiled(), of_rows)._describe(*arguments(operands))
    assert np.mean(compared) > 0.8


@pytest.mark.slow
@pytest.mark.parametrize(
    ("library", "of_rows", "is_wide"),
    [
        ("torch", False, False),
        ("torch", False, True),
        ("torch", True, False),
        ("numpy", False, True),
        ("numpy", True, True),
    ],
)
@pytest.mark.parametrize("seed", SEEDS)
def test_values_and_gradients(device, seed, library, of_rows, is_wide):
    if library == "numpy" and device != "cpu":
        pytest.skip("NumPy's arrays are on the CPU")
    operands = operands_for(seed, library, of_rows, is_wide)
    where = np.where if library == "numpy" else lm.where
    chosen = []

    # One kernel runs several programs.
    def together(programs):
        def of_elements(case, x, y, big, small, flag, *, gain=0.3, count=20000001):
            return select(case, x, y, big, small, flag, gain=gain, count=count)

        def of_row(case, x, y, big, small, flag, label, *, gain=0.3, count=20000001):
            return select(case, x, y, big, small, flag, label, gain=gain, count=count)

        def select(case, *given, **keywords):
            return sum(
                where(case == i, each.function(*given, **keywords), 0) for i, each in enumerate(programs)
            )

        return lossfold.row_loss(of_row, per_row=("case", "label")) if of_rows else lossfold.loss(of_elements)

    given = arguments(operands)
    for candidate in itertools.islice(
        usable_programs(seed, operands, of_rows, is_wide), 2 if of_rows else 12
    ):
        try:
            together([each[0] for each in (*chosen, candidate)])._describe(given[2][..., 0], *given)
        except lossfold.TraceError:
            break
        chosen.append(candidate)
    loss = together([each[0] for each in chosen])

    compared = []
    for i, (program, expected, _) in enumerate(chosen):
        if library == "numpy":
            actual = [
                torch.from_numpy(loss.value_and_grad(np.array([i]), *given, reduction="none", wrt=())[0])
            ]
        else:
            on_device = [each.to(device) for each in (torch.tensor([i]), *given)]
            value, gradients = loss.value_and_grad(*on_device, reduction="none", wrt=(1, 2))
            actual = [value, *gradients]
        compared.append(compare(program, operands, expected, actual))
    assert len(chosen) >= 2
    assert np.mean(compared) > 0.7
