"""The sweeps that traced row losses take. Most tests run the scheduled graph with PyTorch, uncompiled."""

import json
import math
import random

import graph_in_torch
import lossfold
import lossfold.math as lm
import numpy as np
import pytest
import row_formulas
import torch
import torch.nn.functional as F
from lossfold._compile import call_types, emitter, graph, scheduler, source, toolchain
from lossfold._compile.definitions import definition_of
from lossfold._compile.graph import Op
from reference import assert_matches
from row_formulas import ONE_SWEEP, TWO_SWEEPS, at, entropy, entropy_from_logits, kl
from test_traced_random import SEEDS

INF = math.inf
PARTS = {
    Op.LOGSUMEXP: "softmax",
    Op.LOG_P_AT: "label",
    Op.FIRST_EXTREME: "max",
    Op.SUM: "sum",
    (False, True, False): "log",
    (True, False, False): "mean",
    (True, True, False): "mean_log",
    (True, True, True): "ratio",
}


def traced(formula):
    return lossfold.row_loss(lambda z, t, label: formula(z, t, label), per_row="label")


def operands(dtype=torch.float64):
    z, t = (torch.randn(5, 7, dtype=dtype, requires_grad=True) for _ in range(2))
    return z, t, torch.randint(7, (5,))


def graph_of(formula, tensors):
    """The graph of the stored steps, and the functor's numbers."""
    functor, numbers, *_ = traced(formula)._describe(*tensors).recipe
    definition = definition_of(functor.description)
    return emitter.graph_of(definition.steps, functor.kinds), numbers


def name_of(part):
    if part.op != Op.SOFTMAX_SUM:
        return PARTS[part.op]
    if part.detail == ("weight", "plus") and part.arguments[0] is part.arguments[1]:
        return "entropy"
    return PARTS[tuple(name in part.detail for name in ("weight", "plus", "minus"))]


def sweeps_of(formula):
    stages = scheduler.schedule(graph_of(formula, operands())[0])
    own = [
        [each.op.name]
        for stage in stages
        for each in stage.nodes
        if each.op in (Op.SHARED_EXTREME, Op.ROW_LOSS)
    ]
    return [sorted(map(name_of, stage.parts)) for stage in stages if stage.parts] + own


def assert_same_meaning(formula, note=""):
    z, t, label = tensors = operands()
    root, numbers = graph_of(formula, tensors)
    root = scheduler.schedule(root)[-1].nodes[-1]
    root = graph.rewritten(
        root,
        lambda each: graph.constant(numbers[each.detail], each.element) if each.op == Op.NUMBER else each,
    )
    results = root.arguments if root.op == Op.RESULTS else (root,)
    actual = [graph_in_torch.evaluate(each, [z, t, label[:, None]]).expand(5, 1)[:, 0] for each in results]
    expected = formula(*tensors)
    expected = list(expected) if isinstance(expected, tuple) else [expected]
    for found in (actual, expected):
        found += torch.autograd.grad(found[0].sum() + 0 * (z + t).sum(), (z, t))
    torch.testing.assert_close(
        actual, expected, rtol=1e-5, atol=1e-5, check_dtype=False, msg=lambda text: f"{text}\n{note}"
    )


@pytest.mark.parametrize(("formula", "parts"), ONE_SWEEP)
def test_one_sweep(formula, parts):
    assert sweeps_of(formula) == [parts.split()]
    assert_same_meaning(formula)


@pytest.mark.parametrize("formula", TWO_SWEEPS)
def test_two_sweeps(formula):
    assert len(sweeps_of(formula)) == 2
    assert_same_meaning(formula)


LEAVES = """
z; t; t.sin(); 2.0; 0; m; -m; lse; p; p; q; log_p; log_p; log_q; p.detach(); log_q.detach()
(z - z.amax(-1, keepdim=True)).softmax(-1); (log_p * t).softmax(-1); torch.ones_like(p)
"""
STEPS = """
{} * {}; {} * {}; {} * {}; {} + {}; {} - {}; {} - {}; -({} + p); {} / lse; {} / 3; {} * (log_q - log_p)
({} * p).detach(); torch.where(t > 0, {} + 0 * z, {}); torch.where(m > 0, p, {}); torch.xlogy(p, p) * {}
(q * {}).masked_fill(z < 0, 0); (p * {}).sum(-1, keepdim=True); torch.where(p > 0.1, p, {})
"""
PREAMBLE = """
def formula(z, t, label):
    p, q, log_p, log_q = z.softmax(-1), t.softmax(-1), z.log_softmax(-1), t.log_softmax(-1)
    m, lse = t.mean(-1, keepdim=True), z.abs().logsumexp(-1, keepdim=True)
"""


@pytest.mark.parametrize("seed", SEEDS)
def test_random_sums_of_products(seed):
    draw = random.Random(seed)
    leaves, steps = (text.strip().replace("\n", "; ").split("; ") for text in (LEAVES, STEPS))

    def term(depth):
        if depth == 0 or draw.random() < 0.3:
            return draw.choice(leaves)
        return "(" + draw.choice(steps).format(term(depth - 1), term(depth - 1)) + ")"

    in_one_sweep = 0
    for _ in range(200):
        text = f"{PREAMBLE}    return ({draw.choice('pqt')} {draw.choice('*+')} {term(2)}).sum(-1)"
        scope = {"torch": torch}
        exec(text, scope)
        assert_same_meaning(scope["formula"], text)
        in_one_sweep += len(sweeps_of(scope["formula"])) == 1
    assert in_one_sweep > 50


def with_library_losses(z, t, label, *, tau):
    hard = lossfold.cross_entropy(z, label, reduction="none") + 0.1 * z.logsumexp(-1) ** 2
    options = {"temperature": tau, "reduction": "none"}
    soft = lossfold.forward_kl(z, t, **options) * tau**2 + 0.5 * lossfold.reverse_kl(z, t, **options)
    return (
        hard
        + soft
        + lossfold.entropy(z, reduction="none")
        - 3 * lossfold.log_probability(z, label, **options)
    )


def test_library_losses_share_the_sweep():
    found = sweeps_of(
        lambda z, t, label: with_library_losses(z, t, label, tau=row_formulas.SETTINGS.temperature)
    )
    assert found == [["entropy", "label", "label", "ratio", "ratio", "softmax", "softmax", "softmax"]]


def test_a_sweep_is_split_before_its_state_outgrows_a_gpus():
    def formula(z, t, label):
        gain = label * 0.5
        return sum(((z * gain + t * gain) * gain + i).logsumexp(-1) for i in range(12))

    assert [len(parts) for parts in sweeps_of(formula)] == [7, 5]
    assert_same_meaning(lambda z, t, label: formula(z, t, 1.0))


def test_a_stored_negative_entropy_rides():
    steps = [{"op": "array", "element": "float32", "detail": 0}]
    steps += [{"op": "negative_entropy", "element": "float32", "arguments": [0]}]
    fields = {"version": 1, "traced": "f", "kinds": ["row"], "result": "float32", "in_double": False}
    found = definition_of(json.dumps({**fields, "steps": steps}))
    assert "lossfold::sweep(lossfold::softmax_of(v0, lossfold::log_p<0>()))" in found.cpp_source


def of_cases(cases):
    """One kernel for all the formulas. Returns `run(i, z, t, label)`, which computes case `i`, unreduced."""

    def chosen(case, z, t, label):
        return sum(lm.where(case == i, formula(z, t, label), 0) for i, formula in enumerate(cases))

    loss = lossfold.row_loss(chosen, per_row=("case", "label"))
    return lambda i, z, *rest: loss(torch.tensor(float(i), device=z.device), z, *rest, reduction="none")


def kept_classes(z, t, label):
    return torch.where(t > -50, t.softmax(-1) * z.log_softmax(-1), 0).sum(-1)


CASES = [
    lambda z, t, y: -at(z.log_softmax(-1), y),
    lambda z, t, y: entropy_from_logits(z),
    lambda z, t, y: kl(z, t),
    lambda z, t, y: (t.sigmoid() * z.log_softmax(-1)).sum(-1),
    kept_classes,
]
run = of_cases(CASES)


@pytest.mark.parametrize("case", range(len(CASES)))
def test_riders_keep_their_digits(device, case):
    """The reference is in float64, and has no offset."""
    stable = [CASES[0], lambda z, t, y: entropy(z), *CASES[2:]][case]
    label = torch.tensor([0], device=device)
    plain = torch.randint(-64, 64, (2, 1, 3001), device=device) / 16
    confident = torch.tensor([[[21.0, 0, 1]], [[0, 2, 1]]], device=device)
    for rows, offset in ((plain, 0), (plain, 1e4), (confident, 0)):
        z, t = (each.clone().requires_grad_() for each in rows)
        assert_matches(
            lambda z, t, offset=offset: run(case, z + offset, t, label),
            lambda z, t: stable(z, t, label) + 0 * t.sum(),
            [z, t],
        )


@pytest.mark.parametrize("case", range(len(CASES)))
def test_masked_classes_and_nan(device, case):
    label = torch.tensor([1], device=device)
    z, t = (torch.randn(1, 4, device=device, requires_grad=True) for _ in range(2))

    def padded(row, filler):
        return torch.cat([row, row.new_full((1, 700), filler)], -1).roll(350, -1)

    assert_matches(
        lambda z, t: run(case, padded(z, -INF), padded(t, -INF), label + 350),
        lambda z, t: CASES[case](z, t, label) + 0 * t.sum(),
        [z, t],
    )
    assert run(case, padded(z, math.nan), padded(t, 0), label).isnan()
    nothing = torch.full((1, 3), -INF, device=device)
    torch.testing.assert_close(
        run(case, nothing, nothing, label), CASES[case](nothing, nothing, label), equal_nan=True
    )


def test_sums_over_no_classes_are_zero(device):
    empty, label = torch.zeros(1, 0, device=device), torch.tensor([0], device=device)
    assert [run(case, empty, empty, label).item() for case in (2, 3, 4)] == [0, 0, 0]


def test_three_softmaxes_at_a_learned_temperature(device):
    loss = lossfold.row_loss(with_library_losses, per_row="label")
    label = torch.tensor([0, 7, 2499], device=device)

    def ours(z, t, tau):
        return loss(*(F.pad(row, (0, 100), value=-INF) for row in (z, t)), label, tau=tau)

    def plain(z, t, tau):
        hard = F.cross_entropy(z, label, reduction="none") + 0.1 * z.logsumexp(-1) ** 2
        soft = kl(z / tau, t / tau) * tau**2 + 0.5 * kl(t / tau, z / tau)
        return (hard + soft + entropy(z) + 3 * F.cross_entropy(z / tau, label, reduction="none")).mean()

    z, t = torch.randn(3, 2500, device=device, requires_grad=True), torch.randn(3, 2500, device=device)
    tau = torch.tensor(1.5, device=device, requires_grad=True)
    assert_matches(ours, plain, [z, t, tau])
    assert ours(z, t, -tau).isnan()


def test_indices_of_extremes(device):
    def formula(z, counts, label):
        _, least = torch.min(z, dim=-1)
        return (
            at(z, counts.argmax(-1)),
            z.argmax(dim=-1, keepdim=True).squeeze(-1),
            least,
            z.max(-1).indices == label,
            torch.argmin(counts, -1),
            z.softmax(-1).max(-1)[1],
        )

    z = torch.tensor([[1, 3, 3, 1], [0, math.nan, 5, math.nan], [-INF, -INF, -INF, -INF]], device=device)
    counts = torch.tensor([[2, 2, 0, 0], [1, 0, 9, 9], [0, 0, 0, 0]], dtype=torch.int16, device=device)
    label = torch.tensor([1, 2, 0], device=device)
    actual = lossfold.row_loss(formula, per_row="label")(z, counts, label, reduction="none")
    torch.testing.assert_close(actual, formula(z, counts, label))


def test_indices_in_numpy_and_of_long_integers():
    loss = lossfold.row_loss(lambda y: np.argmax(y, axis=-1) + 10 * y.argmin(-1) + 100 * lm.argmax(y < 0))
    y = np.array([[2**40, 2**40 + 1, -1], [2**60, 2**60 + 1, 0]])
    exact, rounded = loss.value_and_grad(y, reduction="none", wrt=())[0]
    assert exact == 221
    assert np.isnan(rounded)


@pytest.mark.slow
def test_nvrtc_compiles_every_part():
    def formula(z, t, label):
        loss = row_formulas.distilled(z, t, label) + row_formulas.smoothed(z, t, label)
        return loss + entropy(z) + (z.argmax(-1) == label)

    recipe = traced(formula)._describe(*operands(torch.bfloat16), reduction="sum").recipe
    types = call_types.types_of(recipe, ("bfloat16", "bfloat16", "int64"), "float32", (0,))
    kernel = "row_loss_kernel<call::pass<0>, team_row<call::pass<0>>>"
    assert toolchain.compile_for_device(source.device_source(types), [kernel], 90, "f")[0].startswith(
        b"\x7fELF"
    )
