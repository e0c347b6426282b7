"""Traces a Python function, and makes a functor of the formula that it computes.

`recording` writes the function's calls on a `tape`, `interpreter` turns the tape into a typed graph, and
`program` rewrites that for `_compile`. `tracer` caches the result until `state` finds it stale.
"""
