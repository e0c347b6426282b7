"""Lets this package's autograd functions run under `torch.func.functionalize`.

PyTorch refuses every such function there, as it cannot know whether one changes its inputs, and has no way
for a function to say that it does not. Ours change none, so they only have to be unwrapped.
"""

from typing import Any

from torch._C._functorch import TransformType
from torch._functorch.autograd_function import custom_function_call
from torch._subclasses.functional_tensor import FunctorchFunctionalizeAPI


def install() -> None:
    """Replaces PyTorch's rule with one that still applies it to the functions of every other package."""
    rules = custom_function_call.functorch_table
    for_others = rules[TransformType.Functionalize]

    def rule(interpreter: Any, function: Any, *operands: Any) -> Any:
        if not function.__module__.startswith("lossfold."):
            return for_others(interpreter, function, *operands)
        layer = FunctorchFunctionalizeAPI(interpreter)
        unwrapped = layer.unwrap_tensors(operands)
        with layer.redispatch_to_next():
            result = function.apply(*unwrapped)
        return layer.wrap_tensors(result)

    rules[TransformType.Functionalize] = rule
