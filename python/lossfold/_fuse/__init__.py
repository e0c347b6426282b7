"""Finds the losses in ordinary PyTorch code, and runs each as one call of lossfold's.

Dynamo captures the code. `capture` takes its calls apart into ATen's operations, `search` groups those into
regions, `lowering` makes a typed graph of each, and `rewrite` puts the fused calls in their places.
`entry` imports those only when it is called, since they need the compiler.
"""
