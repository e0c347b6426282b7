"""From a Python function to a C++ functor.

| Step | Module | Gives |
|---|---|---|
| Record | `recording` | A tape of the calls that the function made, as they were spelt |
| Interpret | `interpreter`, `vocabulary` | A typed `graph`, with the meaning those calls have on arrays |
| Rewrite | `integers`, `rewrites` | A graph that the kernels can compute, in stable forms |
| Emit | `emitter` | The functor's source |

`program` runs the last three. `state` decides when a function has to be recorded again.
"""
