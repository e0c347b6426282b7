"""Losses that several files test, so that each is compiled once."""

import lossfold
import torch
import torch.nn.functional as F


def focal_formula(logit, y, *, gamma=2.0):
    p = torch.sigmoid(logit)
    return -y * (1 - p) ** gamma * F.logsigmoid(logit) - (1 - y) * p**gamma * F.logsigmoid(-logit)


@lossfold.loss
def focal(logit, y, *, gamma=2.0):
    return focal_formula(logit, y, gamma=gamma)


@lossfold.row_loss(per_row=("action", "advantage"))
def policy(logits, action, advantage):
    lp = logits.log_softmax(-1)
    return -advantage * lp[action] + 0.01 * (lp.exp() * lp).sum(-1)


def policy_formula(logits, action, advantage):
    lp = logits.log_softmax(-1)
    return -advantage * lp.gather(-1, action[..., None])[..., 0] + 0.01 * (lp.exp() * lp).sum(-1)
