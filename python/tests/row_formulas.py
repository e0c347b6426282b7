"""Row losses as trainers spell them. Each takes a student's logits, a teacher's, and a label."""

import math

import torch
import torch.nn.functional as F


class Settings:
    """A function that reads an object is recorded at each call, and each number that it reads may change."""

    temperature = 1.7
    smoothing = 0.1


SETTINGS = Settings()


def at(row, label):
    return row.gather(-1, label.unsqueeze(-1)).squeeze(-1)


def entropy(z):
    log_p = F.log_softmax(z, dim=-1)
    return -(torch.exp(log_p) * log_p).sum(-1)


def entropy_from_logits(z):
    return torch.logsumexp(z, dim=-1) - torch.sum(F.softmax(z, dim=-1) * z, dim=-1)


def entropy_by_hand(z):
    top = z.max(dim=-1, keepdim=True).values
    powers = (z - top).exp()
    total = powers.sum(-1, keepdim=True)
    return (top + total.log() - (powers / total * z).sum(-1, keepdim=True)).squeeze(-1)


def kl(z, t):
    log_p, log_q = z.log_softmax(-1), t.log_softmax(-1)
    return (log_q.exp() * (log_q - log_p)).sum(-1)


def scored(z, t, label):
    return -at(z.log_softmax(-1), label), (z.argmax(-1) == label).float(), entropy(z)


def scored_without_gradients(z, t, label):
    z = z.float()
    loss = z.logsumexp(-1) - at(z, label)
    with torch.no_grad():
        confidence, guess = z.softmax(-1).max(-1)
        return loss, guess == label, entropy_from_logits(z), confidence, at(z, label) == z.amax(-1)


def clipped_policy(z, t, label):
    z = z / SETTINGS.temperature
    ratio = torch.exp(at(z, label) - torch.logsumexp(z, dim=-1) + 2)
    advantage = label - 1.5
    return -torch.min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage) - 0.01 * entropy_from_logits(z)


def distilled(z, t, label):
    soft = F.kl_div(
        F.log_softmax(z / SETTINGS.temperature, dim=-1),
        F.softmax(t / SETTINGS.temperature, dim=-1),
        reduction="none",
    )
    return (
        -at(z.log_softmax(-1), label) + soft.sum(-1) * SETTINGS.temperature**2 + 1e-4 * z.logsumexp(-1) ** 2
    )


def kl_of_frozen_teacher(z, t, label):
    with torch.no_grad():
        q, log_q = t.softmax(-1), t.log_softmax(-1)
    return (q * log_q).sum(-1) - (q * z.log_softmax(-1)).sum(-1), entropy(t)


def kl_with_a_mask(z, t, label):
    q = F.softmax(t, dim=-1, dtype=torch.float64)
    products = torch.masked_fill(q * F.log_softmax(z, dim=-1, dtype=torch.float64), torch.isinf(z), 0)
    return -torch.sum(products, dim=-1)


def smoothed(z, t, label):
    log_p = z.log_softmax(-1)
    return -(1 - SETTINGS.smoothing) * at(log_p, label) - SETTINGS.smoothing * log_p.mean(-1)


def smoothed_targets(z, t, label):
    log_p = z.log_softmax(-1)
    return -((0.9 * t.softmax(-1) + 0.1 / log_p.size(-1)) * log_p).sum(-1)


def capped(z, t, label):
    z = 30 * torch.tanh(z / 30)
    return smoothed(z, t, label) + 1e-4 * z.logsumexp(-1).square()


def shifted_by_hand(z, t, label):
    shifted = z - z.amax(-1, keepdim=True)
    return shifted.exp().sum(-1).log() - at(shifted, label)


def pearson(z, t, label):
    x, y = z - z.mean(-1, keepdim=True), t - t.mean(-1, keepdim=True)
    return (x * y).sum(-1) / (x.norm(dim=-1) * y.norm(dim=-1))


def jensen_shannon(z, t, label):
    log_p, log_q = z.log_softmax(-1), t.log_softmax(-1)
    log_m = torch.logaddexp(log_p, log_q) - math.log(2)
    halves = [F.kl_div(log_m, each, reduction="none", log_target=True) for each in (log_p, log_q)]
    return (0.5 * halves[0] + 0.5 * halves[1]).sum(-1)


def tempered(row):
    return row.float() / SETTINGS.temperature


# Each formula of one sweep, with the parts of that sweep. A wasted part costs time at every element.
ONE_SWEEP = [
    (scored, "entropy label max softmax"),
    (scored_without_gradients, "entropy label max softmax"),
    (lambda z, t, y: entropy(z), "entropy softmax"),
    (lambda z, t, y: entropy_from_logits(tempered(z)), "entropy softmax"),
    (lambda z, t, y: entropy_by_hand(z), "entropy softmax"),
    (lambda z, t, y: (-tempered(z).softmax(-1) * tempered(z).log_softmax(-1)).sum(-1), "entropy softmax"),
    (lambda z, t, y: -((z * 2).softmax(-1) * (2 * z).softmax(-1).log()).sum(-1), "entropy softmax"),
    (lambda z, t, y: -torch.xlogy(z.softmax(-1), z.softmax(-1)).sum(-1), "entropy softmax"),
    (lambda z, t, y: entropy(z - z.logsumexp(-1, keepdim=True)), "entropy softmax"),
    (lambda z, t, y: entropy(z.masked_fill(t > 1, -1e9)), "entropy softmax"),
    (clipped_policy, "entropy label softmax"),
    (lambda z, t, y: kl(z, t), "ratio softmax softmax"),
    (lambda z, t, y: kl(tempered(t).detach(), tempered(z)), "ratio softmax softmax"),
    (lambda z, t, y: kl(z, t.detach()) + kl(t.detach(), z), "ratio ratio softmax softmax"),
    (
        lambda z, t, y: (t.softmax(-1) * t.log_softmax(-1) - t.softmax(-1) * z.log_softmax(-1)).sum(-1),
        "ratio softmax softmax",
    ),
    (
        lambda z, t, y: F.kl_div(z.log_softmax(-1), t.log_softmax(-1), log_target=True, reduction="none").sum(
            -1
        ),
        "ratio softmax softmax",
    ),
    (lambda z, t, y: F.kl_div(z.log_softmax(-1), t.sigmoid(), reduction="none").sum(-1), "log softmax sum"),
    (lambda z, t, y: (z.softmax(-1) * (z.log_softmax(-1) - t)).sum(-1), "entropy mean softmax"),
    (kl_of_frozen_teacher, "entropy ratio softmax softmax"),
    (kl_with_a_mask, "mean_log softmax softmax sum"),
    (distilled, "label ratio softmax softmax softmax"),
    (smoothed, "label log softmax"),
    (smoothed_targets, "log mean_log softmax softmax"),
    (lambda z, t, y: -(t * z.log_softmax(-1)).sum(-1), "log softmax"),
    (
        lambda z, t, y: -(t.abs() / t.abs().sum(-1, keepdim=True) * z.log_softmax(-1)).sum(-1),
        "log softmax sum",
    ),
    (capped, "label log softmax"),
    (shifted_by_hand, "label softmax"),
    (lambda z, t, y: -((1 - at(z.softmax(-1), y)) ** 2) * at(z.softmax(-1), y).log(), "label softmax"),
    (lambda z, t, y: -at(z.log_softmax(-1), t.argmax(-1)), "max softmax"),
    (lambda z, t, y: (z * t).sum(-1) / z.norm(dim=-1) / t.norm(dim=-1), "sum sum sum"),
]

# In one sweep, these would lose digits or overflow, or they do not separate at all.
TWO_SWEEPS = [
    pearson,
    jensen_shannon,
    lambda z, t, y: z.var(-1) + entropy(t),
    lambda z, t, y: (z - z.mean(-1, keepdim=True)).sum(-1),
    lambda z, t, y: (z.softmax(-1) * (t - t.mean(-1, keepdim=True))).sum(-1),
    lambda z, t, y: (z / z.abs().amax(-1, keepdim=True).detach()).square().sum(-1),
    lambda z, t, y: ((z.softmax(-1) - t.softmax(-1)) * (z.log_softmax(-1) - t.log_softmax(-1))).sum(-1),
    lambda z, t, y: (z.softmax(-1) - t).square().sum(-1),
]
