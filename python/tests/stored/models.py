"""A user's own code. Stored files name these classes and functions, so do not rename them."""

import lossfold as lf
import torch


@lf.loss
def focal(logit, y, *, gamma=2.0):
    return y * lf.math.sigmoid(-logit) ** gamma * lf.math.softplus(-logit)


@lf.row_loss
def tempered(x, y, *, tau=1.0):
    return -(y * (x / tau).log_softmax(-1)).sum(-1)


def joined(results):
    return torch.cat([result.flatten() for result in results])


class Calls(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return joined(self.function(*inputs))


class Model(torch.nn.Module):
    def __init__(self, *losses):
        super().__init__()
        self.layer = torch.nn.Linear(5, 5)
        self.losses = losses

    def forward(self, x, y):
        return joined([loss(self.layer(x).exp(), y) for loss in self.losses])


def as_function(stored):
    """What was stored, as a function of tensors."""
    if isinstance(stored, lf.Kernel):
        return lambda right, points: lf.KernelMatrix(stored, points) @ right
    return stored.__matmul__ if isinstance(stored, lf.KernelMatrix) else stored
