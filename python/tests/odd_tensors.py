"""Makes tensors whose values are not at their address."""

import torch
from torch.func import functionalize, grad


def negated(x):
    return torch.complex(x, -x).conj().imag


def zero(x):
    return torch._efficientzerotensor(x.shape, dtype=x.dtype, device=x.device)


def zero_with_offset(x):
    return zero(torch.cat([x, x]))[len(x) :]


def escaped_from(transform, view=lambda x: x):
    def escape(x):
        found = []
        transform(lambda inner: found.append(view(inner * 1)) or inner.sum())(x)
        return found[0].detach() if transform is functionalize else found[0]

    return escape


WITHOUT_MEMORY = {
    "negated": negated,
    "zero": zero,
    "zero with offset": zero_with_offset,
    "escaped from grad": escaped_from(grad),
}


FUNCTIONAL = {
    "functional": escaped_from(functionalize),
    "functional with offset": escaped_from(functionalize, lambda x: torch.cat([x, x])[len(x) :]),
}
