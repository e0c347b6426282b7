"""Writes each functor's description, and finds the C++ that a description stands for.

A description is a JSON object with a "version". Exported graphs and pickled kernel functions hold it, so it
has no C++ of lossfold's. Its other keys depend on the sort of functor:

| Functor | Keys |
|---|---|
| The library's | "library", its public name; "variant", such as its link; and its options' names |
| A traced function | "traced", its name; its operands' "kinds"; its "result"; "in_double"; its "steps" |
| A `CustomLoss` | The user's "expression", and its "arguments" |
| Two kernel functions | Their descriptions, under "sum" or "product" |

A traced function's "result" is an element type, or a list of them if it returns a tuple.

A description may come from a file. So only a `CustomLoss`'s expression enters C++ source as text, and all
else is looked up in a table or parsed as a number.
"""

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from . import emitter
from .call import ELEMENT, KINDS, OPTION, Functor
from .elements import CPP_TYPES, REALS
from .graph import Step
from .versions import VERSION, check_version

LIBRARY, TRACED, EXPRESSION, COMBINATION = "library", "traced", "expression", "combination"
MAX_RESULTS = 16
_OPERATORS = {"sum": "+", "product": "*"}


class Definition(NamedTuple):
    """A functor, and what compiling it needs."""

    functor: Functor
    origin: str  # LIBRARY, TRACED, EXPRESSION or COMBINATION.
    cpp_type: str  # Relative to the namespace lossfold. For a combination, the operator between its parts.
    cpp_source: str = ""  # Defines the type, unless a header does.
    variant: Mapping[str, Any] = {}  # A library functor's.
    options: tuple[str, ...] = ()  # The names of a library functor's constructor arguments.
    stateless: str = ""  # The description of its form that takes those options as its first operands.
    in_double: bool = False  # Whether a traced function computes in double, whatever its result's type.
    subtracts: bool = False  # This field and the next four are the keywords of `library_functor`.
    precompiled: str = ""
    precompiles_mean: bool = False
    sweeps: int = 0
    specialize: Callable[..., str] | None = None
    parts: tuple[Functor, ...] = ()  # Of a combination.
    steps: Sequence[Step] = ()  # Of a traced function.


_LIBRARY: dict[str, Definition] = {}  # By description.


def _described(**fields: Any) -> str:
    return json.dumps({"version": VERSION, **fields}, sort_keys=True, separators=(",", ":"))


def library_functor(
    name: str,
    cpp_type: str,
    kinds: tuple[str, ...],
    options: tuple[str, ...] = (),
    *,
    variant: dict[str, Any] | None = None,
    subtracts: bool = False,
    precompiled: str = "",
    precompiles_mean: bool = False,
    sweeps: int = 0,
    specialize: Callable[..., str] | None = None,
) -> Functor:
    """Declares a functor that a C++ header defines.

    Call this at import, in a module that needs no PyTorch, so that the build and stored graphs find it.

    Args:
        name: The public name. Stored graphs hold `name`, `variant` and `options`, so never change those.
        cpp_type: Relative to the namespace lossfold.
        kinds: Of its operands.
        options: The names of its constructor's arguments, which are doubles. For options that are arrays
            the type also needs `of` and `domains`: see include/lossfold/detail/core/options.hpp.
        variant: Tells apart the functors that share a name.
        subtracts: Whether it subtracts the target. A float rounds integers from 2^24 on, which a difference
            would show, so a target of 32- or 64-bit integers then makes it compute in double.
        precompiled: The wheel holds its CPU kernels, in one shared library with the others of this group.
        precompiles_mean: Those kernels include a mean that drops elements, in float.
        sweeps: The most that a row loss ever takes, one after another. Without it there is no `class_group`.
        specialize: Takes whether the call is on the CPU, and then the options. It returns a type with the
            same members that has only the code for such options, or "". The kernels use that type.
    """
    variant = variant or {}
    functor = Functor(name, _described(library=name, variant=variant, options=options), kinds)
    stateless = _described(library=name, variant=variant, option_operands=options)
    shared = Definition(functor, LIBRARY, cpp_type, variant=variant, subtracts=subtracts, sweeps=sweeps)
    _LIBRARY[functor.description] = shared._replace(
        options=options,
        stateless=stateless,
        precompiled=precompiled,
        precompiles_mean=precompiles_mean,
        specialize=specialize,
    )
    if options:
        _LIBRARY[stateless] = shared._replace(
            functor=Functor(name, stateless, (OPTION,) * len(options) + kinds),
            cpp_type=f"detail::options_first<{cpp_type}>",
        )
    return functor


def library_definitions() -> list[Definition]:
    return list(_LIBRARY.values())


def traced_functor(
    name: str, kinds: tuple[str, ...], result: str | Sequence[str], in_double: bool, steps: Sequence[Step]
) -> Functor:
    fields = [{key: item for key, item in step._asdict().items() if item not in (None, ())} for step in steps]
    description = _described(traced=name, kinds=kinds, result=result, in_double=in_double, steps=fields)
    if isinstance(result, str):
        return Functor(name, description, kinds, result)
    return Functor(name, description, kinds, results=tuple(result))


def expression_functor(expression: str, arguments: Sequence[str]) -> Functor:
    if not all(name.isidentifier() for name in arguments) or len(set(arguments)) < len(arguments):
        raise ValueError(f"arguments must be distinct identifiers, not {list(arguments)}")
    description = _described(expression=expression, arguments=list(arguments))
    return Functor(f"({', '.join(arguments)}) {expression}", description, (ELEMENT,) * len(arguments))


def combined_kernel(how: str, left: Functor, right: Functor) -> Functor:
    """The "sum" or "product" of two kernel functions, with the parameters of `left` and then of `right`."""
    names = [
        f"({part.name})" if how == "product" and " + " in part.name else part.name for part in (left, right)
    ]
    # Without `json`, which torch.compile cannot trace.
    description = f'{{"{how}":[{left.description},{right.description}],"version":{VERSION}}}'
    return Functor(f" {_OPERATORS[how]} ".join(names), description, left.kinds[:-1] + right.kinds)


def _library_definition(fields: dict[str, Any]) -> Definition:
    check_version(fields)
    if (found := _LIBRARY.get(_described(**fields))) is None:
        raise ValueError(f"this release of lossfold has no such loss or kernel function: {fields}")
    return found


def _traced_definition(fields: dict[str, Any]) -> Definition:
    kinds, result, in_double = tuple(fields["kinds"]), fields["result"], bool(fields["in_double"])
    steps = [Step(**step) for step in fields["steps"]]
    if steps[-1].op == "results":
        fits = 0 < len(steps[-1].arguments) == len(result) <= MAX_RESULTS and set(result) <= set(CPP_TYPES)
    else:
        fits = result in REALS
    if not kinds or not set(kinds) <= set(KINDS) or not fits:
        raise ValueError(f"a traced function cannot have the operands {kinds} and the result {result!r}")
    source = emitter.emit(steps, kinds, in_double, lambda loss: _library_definition(loss).cpp_type)
    functor = traced_functor(str(fields["traced"]), kinds, result, in_double, steps)
    return Definition(functor, TRACED, emitter.STRUCT, source, in_double=in_double, steps=steps)


def _expression_definition(fields: dict[str, Any]) -> Definition:
    functor = expression_functor(fields["expression"], fields["arguments"])
    parameters = ", ".join(f"[[maybe_unused]] T {name}" for name in fields["arguments"])
    source = f"""\
namespace lossfold::expression {{
struct custom_loss {{
  template <class T>
  LOSSFOLD_HD T operator()({parameters}) const {{
    return
#line 1 "expression"
{fields["expression"]}
    ;
  }}
}};
}}"""
    return Definition(functor, EXPRESSION, "expression::custom_loss", source)


def _parsed(fields: dict[str, Any]) -> Definition:
    check_version(fields)
    if "traced" in fields:
        return _traced_definition(fields)
    if "expression" in fields:
        return _expression_definition(fields)
    for how, operator in _OPERATORS.items():
        if how in fields:
            parts = tuple(_parsed(part).functor for part in fields[how])
            return Definition(combined_kernel(how, *parts), COMBINATION, operator, parts=parts)
    return _library_definition(fields)


@functools.lru_cache(maxsize=1024)
def definition_of(description: str) -> Definition:
    """Raises ValueError unless the description is valid."""
    try:
        return _parsed(json.loads(description))
    except (AttributeError, LookupError, TypeError, json.JSONDecodeError) as error:
        raise ValueError(f"lossfold cannot read the stored description {description[:200]!r}") from error
