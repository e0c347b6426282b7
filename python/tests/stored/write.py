"""Stores models with the installed lossfold as its users would: python write.py FOLDER

Run it once for each release, into a new folder beside this file, and never change what it wrote.
`expected.pt` gets the inputs of each file, and the value and the gradient by the first input that the release
computed. A file that `expected.pt` already lists is kept.
"""

import functools
import pickle
import sys
from pathlib import Path

import lossfold as lf
import torch
from models import Calls, Model, as_function, focal, tempered

torch.manual_seed(1)
x, y, z = torch.randn(3, 4, 5)
counts, share = torch.poisson(torch.full((4, 5), 2.0)), torch.rand(4, 5)
labels, keep = torch.tensor([1, 3, 4, 0]), torch.rand(4, 5) > 0.3
is_before_0_3 = not hasattr(lf, "periodic_kernel")


def library_losses(x, counts, share, labels):
    """Every loss of the library, and each sort of variant, with options that are not the defaults."""
    rate, signs = x.exp(), (counts > 1) * 2.0 - 1
    return [
        lf.poisson_nll_loss(x, counts, link="softplus", constant="deviance", eps=0.1),
        lf.negative_binomial_nll_loss(x, share, counts, weight=share, mask=counts != 3),
        lf.negative_binomial_mean_nll_loss(rate, share + 1, counts),
        lf.zinb_nll_loss(x, share, 0.5, counts, dim=0, keepdim=True),
        lf.zip_nll_loss(x, share, counts, reduction="none"),
        lf.gamma_deviance_loss(rate, share, link="identity"),
        lf.tweedie_deviance_loss(x, counts, power=1.3),
        lf.normal_nll_loss(x, share, counts, full=True, eps=0.2),
        lf.mse_loss(x, counts.where(counts != 1, torch.nan), ignore_nan=True),
        lf.l1_loss(x, counts, reduction="sum"),
        lf.smooth_l1_loss(x, counts, beta=0.7),
        lf.huber_loss(x, counts, delta=0.6),
        lf.quantile_loss(x, counts, q=0.2),
        lf.log_cosh_loss(x, counts),
        lf.bce_loss(x.sigmoid(), share),
        lf.bce_with_logits_loss(x, share, pos_weight=3.0),
        lf.soft_margin_loss(x, signs),
        lf.kl_divergence_loss(x, share, log_target=True),
        lf.cross_entropy(x, labels, share[0], ignore_index=3),
        lf.cross_entropy(x, share, label_smoothing=0.1, logit_scale=0.8, soft_cap=3.0, z_loss=0.01),
        lf.poisson_multinomial_loss(rate, counts, 0, 0.3, 0.1, link="identity", per_position=True),
        lf.log_probability(x, labels),
        lf.entropy(x, axis=0),
        lf.forward_kl(x, share, temperature=2.0),
        lf.reverse_kl(x, share, temperature=3.0),
        lf.jensen_shannon(x, share, temperature=0.5),
        lf.cosine_distance(x, share, eps=2.0),
        lf.pearson_distance(x, share, eps=1.0),
        lf.CustomLoss("m + y * exp(-m)", ["m", "y"])(x, counts),
    ]


@lf.loss
def of_elements(x, y, *, scale=1.0):
    m = lf.math
    smooth = (
        m.atan2(x, y + 1)
        + m.erfc(x) * m.lgamma(y + 1)
        - m.xlogy(y, m.sigmoid(x))
        + m.logaddexp(x, -y) / scale
    )
    is_chosen = (((x > 0) & (y != 2)) | ~(x >= -1)) ^ m.isnan(y)
    bounded = m.maximum(x, 0.1) * m.minimum(y, 2) + m.clamp(x, -m.inf, 0.5) + abs(x) ** 1.5
    return m.where(is_chosen, smooth, bounded) + m.detach(x) * x + (y <= 1) - 2.5 * (x < y) * (y == 0)


@lf.row_loss(per_row=["label", "bonus"])
def of_rows(x, label, bonus, y):
    m = lf.math
    position = m.where(label > 0, label - 1, -label + 2)
    near = m.sum(m.where(m.index(x) == label, x, m.index(x) * y)) / m.size(x)
    spread = m.amax(x) - m.amin(x * y + x) + m.var(x) + m.norm(x) + m.mean(m.softmax(x) * y)
    return m.logsumexp(x) - m.log_softmax(x)[label] + bonus * x[position] * x[-1] + near + spread + label


def traced_losses(x, counts, labels):
    return [of_elements(x, counts, scale=x[0].exp()), of_rows(x, labels, x[:, 0], counts, reduction="none")]


def head(hidden, weight, labels):
    return [
        lf.linear_loss(lf.cross_entropy, hidden, weight, labels, bias=weight[:, 0], chunk_size=3),
        lf.linear_loss(tempered, hidden, weight, weight.T[:4], tau=2.0, reduction="none"),
    ]


def two_heads(hidden, weight, labels):
    student, teacher = lf.linear(hidden, weight, weight[:, 0]), lf.linear(hidden.detach(), weight.flip(0))
    return [lf.forward_kl(student, teacher, mask=labels > 0)]


def derivatives(x, counts):
    """The operators that a graph of the backward pass holds."""
    from lossfold._torch import ops

    operators = torch.ops.lossfold if is_before_0_3 else ops
    recipe, arrays, *_ = lf.poisson_nll_loss._describe(x.detach(), counts, reduction="none")
    call = ops.packed(recipe, arrays, torch.float32)
    return [*operators.gradients(counts, [0], *call), operators.partial([0, 0], *call), x]


def split_classes_of_0_2(x, share, labels):
    """The two kernels of `class_group` in 0.2, without the process group."""
    from lossfold._call import Recipe
    from lossfold._torch import fused, sharded

    numbers = (share[:, 1] + 2, share[:, 2], share[:, 3], share[:, 4])
    operands = (0.8, 3.0, share[0, 0], x, share[0], *numbers, labels - 1, labels != 3)
    return [
        fused.reduce(Recipe(sharded._LOGSUMEXP, reduction=0), (0.8, 0.0, x), torch.float32),
        fused.reduce(Recipe(sharded._SHARE, reduction=2, masked=True), operands, torch.float32),
    ]


def array_options(x, counts, share):
    nested = lf.loss(lambda x, y: lf.huber_loss(x, y, delta=0.5, reduction="none") * (y.long() & 1))
    return [
        lf.huber_loss(x, counts, delta=share[0]),
        lf.forward_kl(x, share, temperature=share[0, 0]),
        nested(x, counts),
    ]


def several_results(x, counts):
    loss = lf.loss(lambda x, y: (x.round() == y, (x - y) ** 2, x % 0.75 + x.floor() * y // 2))
    return loss(x, counts, reduction=("mean", "sum", "none"))


def short_rows(x, values, indices):
    return [lf.top_k_kl(x, values, indices, temperature=2.0)]


@lf.kernel
def cauchy(d, *, width=1.0, height=1.0):
    return height / (1 + d / width**2)


GRAPHS = {
    "library": (Calls(library_losses), (x, counts, share, labels)),
    "vocabulary": (Calls(traced_losses), (x, counts, labels)),
    "head": (Calls(head), (x, torch.randn(6, 5), labels)),
    "derivatives": (Calls(derivatives), (x, counts)),
}
PICKLES = {
    "model": (
        Model(
            lf.PoissonNLLLoss(log_input=False, eps=0.1, weight=2.0, ignore_nan=True, dim=1, keepdim=True),
            lf.CrossEntropyLoss(share[0], reduction="sum", z_loss=0.1, soft_cap=2.0),
            focal.module(gamma=torch.nn.Parameter(torch.tensor(1.5)), mask=keep),
            lf.CustomLoss("m + y * exp(-m)", ["m", "y"]).module(reduction="none"),
            lf.mse_loss,
            lf.cosine_distance.module(axis=0),
        ),
        (x, share),
    ),
    "kernel": (lf.rational_quadratic_kernel(torch.tensor([0.5, 2.0]), alpha=1.5), (x, y[:, :2])),
    "traced_matrix": (
        lf.KernelMatrix(cauchy(width=0.7, height=torch.tensor(2.0)), y[:3, :2], z[:, :2]),
        (x,),
    ),
    "hierarchical": (
        lf.KernelMatrix(lf.gaussian_kernel(0.8), z[:, :2], y[:3, :2]).hierarchical(1e-4).T,
        (x,),
    ),
}
if is_before_0_3:
    GRAPHS["split_classes"] = Calls(split_classes_of_0_2), (x, share, labels)
else:
    GRAPHS["array_options"] = Calls(array_options), (x, counts, share)
    GRAPHS["several_results"] = Calls(several_results), (x, counts)
    GRAPHS["two_heads"] = Calls(two_heads), GRAPHS["head"][1]
    GRAPHS["short_rows"] = Calls(short_rows), (x, *y.topk(3))
    count_losses = (
        functools.partial(lf.NegativeBinomialNLLLoss(dim=-1), 0.5),
        functools.partial(lf.ZINBNLLLoss("sum"), 0.5, 0.1),
        lf.PoissonMultinomialLoss(total_weight=0.2),
    )
    PICKLES["count_modules"] = Model(*count_losses), (x, counts)
    PICKLES["algebra"] = 2 * cauchy(width=0.7) + lf.periodic_kernel(0.9, 2.0) * cauchy(), (x, y[:, 0])

folder = Path(sys.argv[1])
folder.mkdir(exist_ok=True)
index = folder / "expected.pt"
expected = torch.load(index) if index.exists() else {}
for stem, (stored, inputs) in (*GRAPHS.items(), *PICKLES.items()):
    name = f"{stem}.pt2" if stem in GRAPHS else f"{stem}.pickle" if stem == "kernel" else f"{stem}.pt"
    if name in expected:
        continue
    inputs = tuple(tensor.clone() for tensor in inputs)
    if stem in GRAPHS:
        program = torch.export.export(stored, inputs)
        for node in program.graph.nodes:
            node.meta.pop("stack_trace", None)  # It has this machine's paths.
        torch.export.save(program, folder / name)
    elif stem == "kernel":
        (folder / name).write_bytes(pickle.dumps(stored))
    else:
        torch.save(stored, folder / name)
    leaf = inputs[0].clone().requires_grad_()
    value = as_function(stored)(leaf, *inputs[1:])
    expected[name] = list(inputs), value.detach(), torch.autograd.grad(value.sum(), leaf)[0]
    torch.save(expected, index)
