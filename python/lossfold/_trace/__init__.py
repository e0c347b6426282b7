"""Traces a Python function, and makes a functor of the formula that it computes.

| Step | Module | Gives |
|---|---|---|
| Record | `recording` | A `tape` of the calls that the function made, as they were spelt |
| Interpret | `interpreter`, `vocabulary` | A typed graph, with the meaning that those calls have on arrays |
| Rewrite | `integers`, `rewrites` | A graph that the kernels can compute, in numerically stable forms |

`program` runs the last two steps, and `_compile` turns the graph into C++. `tracer` caches the result, and
`state` decides when a function has to be recorded again.
"""
