"""Losses from public projects, restated with their authors' choice of operations. None knows of lossfold.

Each is listed in `LOSSES`, with a function that makes its arguments from an `Inputs`.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch.distributions import Categorical, Normal, Poisson, StudentT, kl_divergence

LOSSES = {}


@dataclass
class Inputs:
    """Makes arguments. The defaults are tiny sizes, no two of which are equal."""

    device: str = "cpu"
    dtype: torch.dtype = torch.float32
    batch: int = 4
    tokens: int = 7
    classes: int = 53
    features: int = 10
    side: int = 9  # Of an image, which has five channels.
    rows: int = 22
    columns: int = 37

    def fixed(self, *shape):
        return torch.randn(shape, device=self.device, dtype=self.dtype)

    def learned(self, *shape, scale=1.0):
        return self.fixed(*shape).mul_(scale).requires_grad_()

    def integers(self, bound, *shape):
        return torch.randint(bound, shape, device=self.device)

    def flags(self, *shape, share=0.6):
        return torch.rand(shape, device=self.device) < share

    def logits(self):
        return self.learned(self.batch, self.tokens, self.classes)

    def teacher(self):
        return self.fixed(self.batch, self.tokens, self.classes)

    def head(self):
        hidden = self.learned(self.batch, self.tokens, self.features)
        return hidden, self.learned(self.classes, self.features, scale=self.features**-0.5)

    def ids(self):
        return self.integers(self.classes, self.batch, self.tokens)

    def mask(self):
        found = self.flags(self.batch, self.tokens)
        found[:, -1] = True
        return found.long()

    def labels(self):
        return self.ids().masked_fill(self.mask() == 0, -100)

    def per_token(self):
        return self.fixed(self.batch, self.tokens).float()

    def old_log_p(self):
        return self.per_token() * 0.3 - math.log(self.classes)

    def image(self):
        return self.learned(self.batch, 5, self.side, self.side)

    def regions(self):
        return self.flags(self.batch, 5, self.side, self.side).to(self.dtype)

    def pixels(self):
        return self.integers(5, self.batch, self.side, self.side)

    def table(self):
        return self.learned(self.rows, self.columns)

    def observed(self):
        return self.fixed(self.rows, self.columns)

    def bits(self):
        return self.flags(self.rows, self.columns).to(self.dtype)

    def counts(self):
        return torch.poisson(self.observed().float().exp()).to(self.dtype)

    def positive(self):
        return self.observed().abs().add(0.5).requires_grad_()

    def row_labels(self):
        return self.integers(self.columns, self.rows)

    def embeddings(self):
        return self.learned(self.rows, self.features), self.learned(self.rows, self.features)


def takes(arguments):
    def register(loss):
        LOSSES[loss.__name__] = loss, arguments
        return loss

    return register


def masked_mean(values, mask):
    return (values * mask).sum() / mask.sum()


def picked(logits, ids):
    return torch.gather(logits.log_softmax(-1), dim=-1, index=ids.unsqueeze(-1)).squeeze(-1)


def entropy_of(logits):
    p = F.softmax(logits, dim=-1)
    return torch.logsumexp(logits, dim=-1) - torch.sum(p * logits, dim=-1)


# TRL


@takes(lambda i: (i.logits(), i.labels()))
def trl_sft_with_accuracy(logits, labels):
    shifted, targets = logits[..., :-1, :].contiguous(), labels[..., 1:].contiguous()
    loss = F.cross_entropy(shifted.view(-1, shifted.size(-1)).float(), targets.view(-1))
    with torch.no_grad():
        kept = targets != -100
        hits = ((shifted.argmax(dim=-1) == targets) & kept).sum()
    return loss, hits / kept.sum()


@takes(lambda i: (i.logits(), i.labels(), i.fixed(i.batch).float()))
def trl_dpo(logits, labels, reference, beta=0.1):
    labels, logits = labels[:, 1:].clone(), logits[:, :-1, :]
    kept = labels != -100
    labels[labels == -100] = 0
    chosen, rejected = ((picked(logits, labels) * kept).sum(-1) - reference).chunk(2)
    return -F.logsigmoid(beta * (chosen - rejected)).mean(), (beta * chosen).detach()


@takes(lambda i: (*i.head(), i.ids(), i.old_log_p(), i.old_log_p(), i.fixed(i.batch).float(), i.mask()))
def trl_grpo(hidden, weight, ids, old, reference, advantages, mask, temperature=0.7, beta=0.04):
    log_p = picked(F.linear(hidden, weight) / temperature, ids)
    kl = torch.exp(reference - log_p) - (reference - log_p) - 1
    ratio = torch.exp(log_p - old)
    gains = ratio * advantages.unsqueeze(1), torch.clamp(ratio, 0.8, 1.28) * advantages.unsqueeze(1)
    each = -torch.min(*gains)
    if beta != 0.0:
        each = each + beta * kl
    return ((each * mask).sum(-1) / mask.sum(-1).clamp(min=1.0)).mean()


@takes(lambda i: (i.logits(), i.teacher(), i.mask()))
def trl_generalized_jsd(student, teacher, mask, beta=0.3, temperature=2.0):
    s, t = F.log_softmax(student / temperature, dim=-1), F.log_softmax(teacher / temperature, dim=-1)
    share = torch.tensor(beta, dtype=s.dtype, device=s.device)
    mixture = torch.logsumexp(torch.stack([s + torch.log(1 - share), t + torch.log(share)]), dim=0)
    to_teacher = F.kl_div(mixture, t, reduction="none", log_target=True)
    to_student = F.kl_div(mixture, s, reduction="none", log_target=True)
    return ((share * to_teacher + (1 - share) * to_student) * mask[..., None]).sum() / mask.sum()


@takes(lambda i: (i.logits(), i.ids(), i.mask()))
def trl_dft(logits, ids, mask):
    log_p = torch.gather(logits, -1, ids[..., None])[..., 0] - torch.logsumexp(logits, -1)
    return masked_mean(-log_p.exp().detach() * log_p, mask)


@takes(lambda i: (i.logits(), i.ids(), i.mask()))
def trl_orpo(logits, ids, mask, beta=0.1):
    average = (picked(logits, ids) * mask).sum(-1) / mask.sum(-1)
    half = len(average) // 2
    good, bad = average[:half], average[half:]
    odds = (good - bad) - (torch.log1p(-torch.exp(good)) - torch.log1p(-torch.exp(bad)))
    return -good.mean() - beta * F.logsigmoid(odds).mean()


@takes(lambda i: (i.logits(), i.ids(), i.mask(), i.fixed(i.batch).float()))
def trl_ipo(logits, ids, mask, reference, beta=0.1):
    pairs = zip(logits[:, :-1], ids[:, 1:], strict=True)
    log_p = torch.stack([picked(own, labels) for own, labels in pairs])  # One at a time, to save memory.
    kept = mask[:, 1:].bool()
    log_p[~kept] = 0
    chosen, rejected = (log_p.sum(-1) / kept.sum(-1) - reference).chunk(2)
    return ((chosen - rejected - 1 / (2 * beta)) ** 2).mean()


# verl and OpenRLHF


@takes(lambda i: (i.logits(), i.ids(), i.old_log_p(), i.per_token(), i.mask()))
def verl_dual_clip(logits, ids, old, advantages, mask, low=0.2, high=0.28, cap=3.0):
    drift = torch.clamp(picked(logits, ids) - old, min=-20.0, max=20.0)
    ratio = drift.exp()
    plain, clipped = -advantages * ratio, -advantages * torch.clamp(ratio, 1 - low, 1 + high)
    upper = torch.maximum(plain, clipped)
    each = torch.where(advantages < 0, torch.min(-advantages * cap, upper), upper)
    loss = masked_mean(each, mask) - 0.01 * masked_mean(entropy_of(logits), mask)
    return loss, masked_mean(torch.gt(clipped, plain).float(), mask), masked_mean(-drift, mask)


@takes(lambda i: (i.table(), i.observed(), i.observed(), i.bits()))
def verl_value(predicted, old, returns, mask, reach=0.5):
    held = torch.max(torch.min(predicted, old + reach), old - reach)
    first, second = (predicted - returns) ** 2, (held - returns) ** 2
    return 0.5 * masked_mean(torch.max(first, second), mask), masked_mean((second > first).float(), mask)


@takes(lambda i: (i.logits(), i.ids(), i.old_log_p(), i.per_token(), i.mask()))
def verl_gspo(logits, ids, old, advantages, mask):
    log_p = picked(logits, ids)
    drift = ((log_p - old) * mask).sum(dim=-1) / mask.sum(dim=-1).clamp(min=1)
    ratio = (log_p - log_p.detach() + drift.detach().unsqueeze(-1)).clamp(max=10.0).exp()
    return masked_mean(torch.maximum(-advantages * ratio, -advantages * ratio.clamp(0.8, 1.2)), mask)


@takes(lambda i: (i.logits(), i.teacher(), i.labels()))
def openrlhf_distillation(logits, teacher, labels):
    p, log_q = F.softmax(teacher, dim=-1, dtype=torch.float32), F.log_softmax(logits, -1, dtype=torch.float32)
    each = torch.sum(torch.masked_fill(p * log_q, torch.isinf(logits), 0), dim=-1).view(-1)
    mask = (labels != -100).int()
    return -torch.sum(each * mask.view(-1), dim=0) / torch.sum(mask.view(-1), dim=0)


@takes(lambda i: (i.logits(), i.ids(), i.old_log_p(), i.per_token(), i.mask()))
def openrlhf_policy(logits, ids, old, advantages, mask):
    ratio = (picked(logits.to(torch.float32), ids) - old).exp()
    each = -torch.min(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages)
    return ((each * mask).sum(dim=-1) / mask.sum(dim=-1)).mean()


# torchtune and other language models


@takes(lambda i: (*i.head(), i.labels()))
def torchtune_linear_cross_entropy(hidden, weight, labels):
    logits = F.linear(hidden, weight).flatten(0, 1)
    total = F.cross_entropy(logits.float(), labels.flatten(), ignore_index=-100, reduction="sum")
    return total / (labels != -100).sum()


@takes(lambda i: (i.logits(), i.teacher(), i.labels()))
def torchtune_reverse_kl(student, teacher, labels):
    p = F.softmax(student, dim=-1, dtype=torch.float32)
    log_p, log_q = (F.log_softmax(each, dim=-1, dtype=torch.float32) for each in (student, teacher))
    is_infinite = torch.isinf(teacher) | torch.isinf(student)
    terms = torch.masked_fill(p * log_q, is_infinite, 0)
    terms -= torch.masked_fill(p * log_p, is_infinite, 0)
    mask = (labels != -100).int().view(-1)
    return -torch.sum(terms.sum(dim=-1).view(-1) * mask, dim=0) / mask.sum()


@takes(lambda i: (*i.head(), i.labels()))
def capped_with_z_loss(hidden, weight, labels, cap=30.0):
    logits = (torch.tanh(hidden @ weight.T / cap) * cap).float()[:, :-1].reshape(-1, len(weight))
    targets = labels[:, 1:].reshape(-1)
    z = masked_mean(logits.logsumexp(-1).pow(2), targets != -100)
    return F.cross_entropy(logits, targets, label_smoothing=0.1) + 1e-4 * z


@takes(lambda i: (i.logits(), *i.teacher().topk(6)))
def top_k_distillation(logits, values, indices):
    target = values.log_softmax(-1)
    return (target.exp() * (target - logits.log_softmax(-1).gather(-1, indices))).sum(-1).mean()


# torchvision and timm


@takes(lambda i: (i.table(), i.bits()))
def torchvision_focal(x, y, alpha=0.25, gamma=2, reduction="sum"):
    p = torch.sigmoid(x)
    right = p * y + (1 - p) * (1 - y)
    loss = F.binary_cross_entropy_with_logits(x, y, reduction="none") * ((1 - right) ** gamma)
    if alpha >= 0:
        loss = (alpha * y + (1 - alpha) * (1 - y)) * loss
    return loss.sum() if reduction == "sum" else loss


def boxes(i):
    corner = i.fixed(i.rows * i.columns // 4, 2)
    return torch.cat([corner, corner + 1 + i.fixed(*corner.shape).abs()], -1)


@takes(lambda i: (boxes(i).requires_grad_(), boxes(i)))
def torchvision_giou(a, b, eps=1e-7):
    (left, top, right, bottom), (left2, top2, right2, bottom2) = a.unbind(dim=-1), b.unbind(dim=-1)
    width = (torch.min(right, right2) - torch.max(left, left2)).clamp(min=0)
    shared = width * (torch.min(bottom, bottom2) - torch.max(top, top2)).clamp(min=0)
    union = (right - left) * (bottom - top) + (right2 - left2) * (bottom2 - top2) - shared
    hull = (torch.max(right, right2) - torch.min(left, left2)) * (
        torch.max(bottom, bottom2) - torch.min(top, top2)
    )
    return (1 - (shared / (union + eps) - (hull - union) / (hull + eps))).mean()


@takes(lambda i: (i.image(), i.pixels(), i.fixed(5).abs()))
def torchvision_segmentation(logits, labels, weights):
    return F.cross_entropy(logits, labels, weight=weights, ignore_index=3)


@takes(lambda i: (i.table(), i.row_labels()))
def timm_smoothed(x, target, smoothing=0.1):
    log_p = F.log_softmax(x, dim=-1)
    nll = -log_p.gather(dim=-1, index=target.unsqueeze(1)).squeeze(1)
    return ((1.0 - smoothing) * nll + smoothing * -log_p.mean(dim=-1)).mean()


@takes(lambda i: (i.table(), i.row_labels()))
def timm_binary_cross_entropy(x, target, smoothing=0.1):
    off = smoothing / x.shape[-1]
    dense = torch.full(x.shape, off, device=x.device, dtype=x.dtype)
    dense = dense.scatter_(1, target.long().view(-1, 1), 1.0 - smoothing + off)
    return F.binary_cross_entropy_with_logits(x, dense)


# MONAI


@takes(lambda i: (i.image(), i.regions()))
def monai_dice(x, target, smooth=1e-5):
    p, axes = torch.sigmoid(x)[:, 1:], list(range(2, x.dim()))
    target = target[:, 1:]
    overlap, size = torch.sum(p * target, dim=axes), torch.sum(target, dim=axes) + torch.sum(p, dim=axes)
    return torch.mean(1.0 - (2.0 * overlap + smooth) / (size + smooth))


@takes(lambda i: (i.image(), i.pixels()))
def monai_softmax_dice(x, labels):
    p = torch.softmax(x, 1)
    target = torch.zeros(x.shape, dtype=x.dtype, device=x.device).scatter_(1, labels[:, None], 1)
    overlap, size = (p * target).sum((2, 3)), (target**2).sum((2, 3)) + (p**2).sum((2, 3))
    return (1.0 - (2.0 * overlap + 1e-5) / (size + 1e-5)).mean()


@takes(lambda i: (i.image(), i.regions()))
def monai_focal(x, target, gamma=2.0):
    x, target = x.float(), target.float()
    loss = x - x * target - F.logsigmoid(x)
    return ((F.logsigmoid(-x * (target * 2 - 1)) * gamma).exp() * loss).mean(dim=[2, 3]).sum()


# open_clip, sentence-transformers and DINO


@takes(lambda i: (*i.embeddings(), i.learned()))
def open_clip_contrastive(images, texts, log_scale):
    images, texts, scale = F.normalize(images, dim=-1), F.normalize(texts, dim=-1), log_scale.exp()
    labels = torch.arange(len(images), device=images.device, dtype=torch.long)
    return (
        F.cross_entropy(scale * images @ texts.T, labels) + F.cross_entropy(scale * texts @ images.T, labels)
    ) / 2


@takes(lambda i: (*i.embeddings(), i.learned(), i.learned()))
def open_clip_sigmoid(images, texts, scale, bias):
    logits = scale * images @ texts.T
    logits += bias
    signs = -torch.ones(logits.shape, device=logits.device, dtype=logits.dtype)
    signs = 2 * torch.eye(len(images), device=logits.device, dtype=logits.dtype) + signs
    return -F.logsigmoid(signs * logits).sum() / len(images)


@takes(lambda i: (i.table(), i.table(), i.fixed(i.rows)))
def sentence_cosine(a, b, scores):
    return F.mse_loss(torch.cosine_similarity(a, b), scores.view(-1))


@takes(lambda i: (i.table(), i.table(), i.table()))
def sentence_triplet(anchor, positive, negative, margin=0.5):
    return F.relu(
        F.pairwise_distance(anchor, positive) - F.pairwise_distance(anchor, negative) + margin
    ).mean()


@takes(lambda i: i.embeddings())
def sentence_in_batch_negatives(queries, passages, scale=20.0):
    scores = torch.mm(F.normalize(queries, p=2, dim=1), F.normalize(passages, p=2, dim=1).transpose(0, 1))
    return torch.nn.CrossEntropyLoss()(scores * scale, torch.arange(len(scores), device=scores.device))


@takes(lambda i: (i.table(), i.observed(), i.fixed(1, i.columns)))
def dino(student, teacher, center):
    views = (student / 0.1).chunk(2)
    targets = F.softmax((teacher - center) / 0.04, dim=-1).detach().chunk(2)
    total, terms = 0, 0
    for i, q in enumerate(targets):
        for j, view in enumerate(views):
            if i != j:
                total += torch.sum(-q * F.log_softmax(view, dim=-1), dim=-1).mean()
                terms += 1
    return total / terms


# scvi-tools, survival and forecasting


@takes(lambda i: (i.positive(), i.learned(i.columns), i.counts()))
def scvi_negative_binomial(mu, log_theta, x, eps=1e-8):
    theta = log_theta.exp()
    log_total = torch.log(theta + mu + eps)
    log_p = theta * (torch.log(theta + eps) - log_total) + x * (torch.log(mu + eps) - log_total)
    return -(log_p + torch.lgamma(x + theta) - torch.lgamma(theta) - torch.lgamma(x + 1)).sum(-1).mean()


@takes(lambda i: (i.table(), i.positive()))
def scvi_latent_kl(mean, variance):
    prior = Normal(torch.zeros_like(mean), torch.ones_like(variance), validate_args=False)
    return kl_divergence(Normal(mean, variance.sqrt(), validate_args=False), prior).sum(dim=1).mean()


@takes(lambda i: (i.table(), i.row_labels(), i.flags(i.rows).to(i.dtype)))
def pycox_logistic_hazard(phi, durations, events):
    durations = durations.view(-1, 1)
    happened = torch.zeros_like(phi).scatter(1, durations, events.view(-1, 1))
    each = F.binary_cross_entropy_with_logits(phi, happened, reduction="none")
    return each.cumsum(1).gather(1, durations).view(-1).mean()


@takes(lambda i: (i.table(), i.table(), i.positive().detach(), i.bits()))
def weibull_survival(log_scale, log_shape, time, event):
    shape = torch.exp(0.1 * log_shape)
    log_hazard = 0.1 * log_shape - log_scale + (shape - 1) * (torch.log(time) - log_scale)
    return -(event * log_hazard - torch.pow(time / log_scale.exp(), shape)).mean()


@takes(lambda i: (i.learned(i.rows, i.columns, 3), i.observed()))
def forecasting_quantiles(predicted, target, quantiles=(0.1, 0.5, 0.9)):
    losses = []
    for position, q in enumerate(quantiles):
        errors = target - predicted[..., position]
        losses.append(torch.max((q - 1) * errors, q * errors).unsqueeze(-1))
    return 2 * torch.cat(losses, dim=2).mean()


@takes(lambda i: (i.table(), i.table(), i.table(), i.observed(), i.bits()))
def gluonts_student_t(freedom, location, scale, target, seen):
    law = StudentT(2.0 + F.softplus(freedom), location, F.softplus(scale), validate_args=False)
    weighted = torch.where(seen != 0, -law.log_prob(target) * seen, torch.zeros_like(target))
    return weighted.sum() / torch.clamp(seen.sum(), min=1.0)


# Others


@takes(lambda i: (i.logits(), i.ids(), i.per_token(), i.mask()))
def categorical_policy(logits, actions, advantages, mask):
    law = Categorical(logits=logits, validate_args=False)
    return -masked_mean(law.log_prob(actions) * advantages + 0.01 * law.entropy(), mask)


@takes(lambda i: (i.logits(), i.ids(), i.old_log_p(), i.per_token(), i.mask()))
def verl_cispo(logits, ids, old, advantages, mask):
    flat = logits.reshape(-1, logits.shape[-1])
    log_p = -F.cross_entropy(flat, ids.reshape(-1), reduction="none").view(*logits.shape[:-1])
    ratio = torch.clamp((log_p - old).exp(), 0.5, 1.3).detach()
    return torch.where(mask.bool(), -ratio * advantages * log_p, 0.0).sum() / (mask.sum() + 1e-8)


@takes(lambda i: (i.table(), i.observed(), i.row_labels()))
def hinton_distillation(student, teacher, labels, heat=4.0, share=0.9):
    soft = F.kl_div(
        F.log_softmax(student / heat, dim=1), F.softmax(teacher / heat, dim=1), reduction="batchmean"
    )
    return soft * (share * heat * heat) + F.cross_entropy(student, labels) * (1.0 - share)


@takes(lambda i: (i.table(), i.row_labels()))
def multiclass_focal(x, labels, gamma=1.5):
    log_p = F.log_softmax(x, dim=-1)[torch.arange(len(x)), labels]
    return (-((1 - log_p.exp()) ** gamma) * log_p).mean()


@takes(lambda i: (i.table(), i.row_labels()))
def cosface(cosines, labels, margin=0.35, scale=8.0):
    own = F.one_hot(labels, num_classes=cosines.size(1)).to(cosines.dtype)
    return F.cross_entropy(scale * (own * (cosines - margin) + (1.0 - own) * cosines), labels)


@takes(lambda i: (i.table(), i.bits()))
def timm_asymmetric(x, y, clip=0.05):
    positive = torch.sigmoid(x)
    negative = (1 - positive + clip).clamp(max=1)
    loss = y * torch.log(positive.clamp(min=1e-8)) + (1 - y) * torch.log(negative.clamp(min=1e-8))
    torch.set_grad_enabled(False)
    focus = torch.pow(1 - (positive * y + negative * (1 - y)), 1 * y + 4 * (1 - y))
    torch.set_grad_enabled(True)
    loss *= focus
    return -loss.sum()


@takes(lambda i: (i.image(), i.regions()))
def monai_tversky(x, truth, alpha=0.3, beta=0.7):
    p, axes = x.sigmoid(), [0, 2, 3]
    hits = torch.sum(p * truth, axes)
    false = alpha * torch.sum(p * (1 - truth), axes) + beta * torch.sum((1 - p) * truth, axes)
    return (1.0 - (hits + 1e-5) / (hits + false + 1e-5)).mean()


@takes(lambda i: (i.table(), i.observed()))
def byol(online, target):
    return (2 - 2 * (F.normalize(online, dim=-1) * F.normalize(target, dim=-1).detach()).sum(dim=-1)).mean()


@takes(lambda i: (i.logits(), i.teacher(), i.mask()))
def masked_autoencoder(predicted, patches, mask):
    patches = (patches - patches.mean(dim=-1, keepdim=True)) / (
        patches.var(dim=-1, keepdim=True) + 1e-6
    ) ** 0.5
    return masked_mean(((predicted - patches) ** 2).mean(dim=-1), mask)


@takes(lambda i: (i.positive(), i.positive(), i.table(), i.counts()))
def scvi_zero_inflated(mu, theta, pi, x, eps=1e-8):
    spare, log_total = F.softplus(-pi), torch.log(theta + mu + eps)
    shared = -pi + theta * (torch.log(theta + eps) - log_total)
    at_zero = F.softplus(shared) - spare
    gammas = torch.lgamma(x + theta) - torch.lgamma(theta) - torch.lgamma(x + 1)
    above = -spare + shared + x * (torch.log(mu + eps) - log_total) + gammas
    log_p = torch.mul((x < eps).type(torch.float32), at_zero) + torch.mul(
        (x > eps).type(torch.float32), above
    )
    return -log_p.sum(-1).mean()


@takes(lambda i: (i.table(), i.fixed(i.rows, 1), i.counts()))
def scvi_poisson(scores, log_library, counts):
    rate = torch.exp(log_library) * torch.softmax(scores, dim=-1)
    return -Poisson(rate, validate_args=False).log_prob(counts).sum(-1).mean()


@takes(lambda i: (i.table(), i.observed(), i.bits()))
def forecasting_smape(predicted, target, mask):
    share = (target - predicted).abs() / (target.abs() + predicted.abs())
    return 2 * torch.sum(torch.nan_to_num(share, nan=0.0, posinf=0.0, neginf=0.0) * mask) / torch.sum(mask)


@takes(lambda i: (i.image(), i.regions(), i.fixed(i.batch).abs()))
def diffusion_min_snr(predicted, noise, weights):
    each = F.mse_loss(predicted.float(), noise.float(), reduction="none")
    return (each.mean(dim=list(range(1, each.dim()))) * weights).mean()


@takes(lambda i: (i.learned(i.rows), i.fixed(i.rows), i.flags(i.rows).to(i.dtype)))
def cox_risk_sets(log_hazard, time, event):
    at_risk = time[None, :] >= time[:, None]
    log_total = torch.logsumexp(log_hazard[None, :].masked_fill(~at_risk, -math.inf), dim=1)
    return -((log_hazard - log_total) * event).sum() / event.sum()
