"""Turns a tape into a graph. It tracks what the graph cannot express: aliasing, mutation and grad mode."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from .._compile import elements, graph
from .._compile.graph import Node, Op, Role, Slot, node
from . import elementwise, library_losses, tape, vocabulary
from .along_rows import Extreme
from .dialect import Dialect, as_node, cast
from .elementwise import ElementType
from .errors import Place, TraceError, require
from .tape import Argument, Entry, Tape

_VIEWS = ("data", "detach", "squeeze", "unsqueeze")
# The calls through which a mean over all elements can pass: the mean of a sum is the sum of the means.
_ADDITIVE = (
    "add",
    "sub",
    "neg",
    "__radd__",
    "__rsub__",
    "clone",
    tape.RETURN,
    tape.RESULTS,
    *elementwise.MAY_RETURN_INPUT,
)
_RENAMED_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}


@dataclass(eq=False)
class _Array:
    """An array object in the traced function. Several variables may refer to the same one."""

    value: Node | None
    problem: str = ""  # Why it cannot be used, if it has no value.
    is_reduced: bool = False  # See `library_losses.Reduced`.
    indices: Node | None = None  # Only in the pair (values, indices) from `max` or `min` along a `dim`.
    aliases: list["_Array"] = field(default_factory=list)  # This array and all its views.

    def __post_init__(self) -> None:
        self.aliases.append(self)

    def read(self) -> Node:
        if self.value is None:
            raise TraceError(self.problem)
        return self.value


def _runs_on_numpy(entries: Sequence[Entry]) -> bool:
    """Whether the function has no spelling that only tensors understand."""
    return not any(
        entry.spelling in (tape.TORCH, tape.MATH)
        or (entry.spelling == tape.METHOD and entry.name not in vocabulary.NUMPY_METHODS)
        or any(keyword in ("dim", "keepdim", "unbiased") for keyword, _ in entry.keywords)
        for entry in entries
    )


class Interpreter:
    """Runs a tape, and holds the node of each entry's result.

    Args:
        places: The user's line for each entry, if they are known.
        fixed: The inputs, if the graph is to be specialized for the current values of their numbers.
    """

    def __init__(self, recorded: Tape, places: Sequence[Place], fixed: Sequence[Any] = ()) -> None:
        library, default_real, _ = recorded
        entries = tape.entries_of(recorded)
        self._numpy = Dialect(is_numpy=True, default_real=elements.FLOAT64)
        self._torch = Dialect(
            is_numpy=False, default_real=default_real if library == tape.TORCH else elements.FLOAT32
        )
        self.dialect = self._numpy if library == tape.NUMPY and _runs_on_numpy(entries) else self._torch
        self._fixed = fixed
        self._arrays: list[_Array] = []
        for position, entry in enumerate(entries):
            try:
                self._arrays.append(self._run(entry))
            except TraceError as error:
                raise TraceError(error.problem, places[position] if places else None) from None

    def value_at(self, position: int) -> Node:
        return self._arrays[position].read()

    def _decoded(self, argument: Argument) -> Any:
        tag, *parts = argument
        if tag == tape.RESULT:
            return self.value_at(parts[0])
        if tag == tape.ARRAY:
            position, element, role = parts
            return node(Op.ARRAY, element=element, role=Role(role), detail=position)
        if tag == tape.NUMBER:
            return self._number(*parts)
        if tag == tape.CONSTANT:
            return float.fromhex(parts[0]) if isinstance(parts[0], str) else parts[0]
        if tag == tape.SEQUENCE:
            return tuple(self._decoded(part) for part in parts)
        return ElementType(parts[0]) if tag == tape.ELEMENT else parts[0]

    def _number(self, position: int, element: str, role: int, is_numpys: bool, *rest: Any) -> Node:
        if is_numpys and self.dialect.is_numpy:
            role = Role.SHARED
        if role == Role.NUMBER:
            element = elements.of_number(elements.converted(0, element))
        if position < len(self._fixed) and self._fixed[position] is not None:
            return graph.constant(self._fixed[position], element, Role(role))
        return node(Op.NUMBER, element=element, role=Role(role), detail=Slot(position, *rest))

    def _run(self, entry: Entry) -> _Array:
        name, is_in_place = vocabulary.plain_name(entry.name)
        has_gradients = entry.has_gradients
        every = (*entry.arguments, *(argument for _, argument in entry.keywords))
        used = [self._arrays[parts[0]] if tag == tape.RESULT else None for tag, *parts in every]
        first: _Array | None = used[0]
        given = [self._decoded(argument) for argument in entry.arguments]
        named = {keyword: self._decoded(argument) for keyword, argument in entry.keywords}
        if name in ("values", "indices") or (first is not None and first.indices and name == "getitem"):
            return self._part_of_extreme(first, graph.known(given[-1]) if name == "getitem" else name)
        is_in_place |= bool(named.pop("inplace", False))

        found = self._meaning(entry.spelling, name, given, named)
        if isinstance(found, Extreme):
            values = found.values if has_gradients else node(Op.DETACH, found.values)
            return _Array(values, indices=found.indices)
        is_reduced = self._stays_reduced(name, used, [*given, *named.values()])
        if isinstance(found, library_losses.Reduced):
            found, is_reduced = found.value, True

        if is_in_place and not (first is not None and first.read().role == Role.NUMBER):
            return self._assign_in_place(first, found, has_gradients, is_reduced)
        keeps_identity = name in elementwise.MAY_RETURN_INPUT or (
            name == "positive" and not self.dialect.is_numpy
        )
        if first is not None and found is first.value and keeps_identity:
            return first
        value = found if has_gradients or found.role == Role.NUMBER else node(Op.DETACH, found)
        if first is not None and (name in _VIEWS or (name == "getitem" and self._is_view(given))):
            return _Array(value, is_reduced=is_reduced, aliases=first.aliases)
        return _Array(value, is_reduced=is_reduced)

    def _meaning(self, spelling: str, name: str, given: list[Any], named: dict[str, Any]) -> Any:
        """The call's result as a node, an `Extreme` or a `Reduced`."""
        if name in (tape.INPUT, tape.RETURN):
            return as_node(given[0])
        if name == tape.RESULTS:
            return node(Op.RESULTS, *map(as_node, given))
        dialect = {tape.NUMPY: self._numpy, tape.TORCH: self._torch}.get(spelling, self.dialect)
        try:
            if spelling == tape.LOSS:
                return library_losses.call_loss(dialect, name, given, named)
            named = {
                _RENAMED_KEYWORDS.get(keyword, keyword): argument
                for keyword, argument in named.items()
                if keyword != "_stacklevel" and not (keyword == "out" and argument is None)
            }
            return vocabulary.meaning_of(spelling, name, dialect.is_numpy)(dialect, *given, **named)
        except TraceError:
            raise
        except TypeError as error:
            problem = str(error).rpartition("() ")[2]
            raise TraceError(
                f"{vocabulary.spelled(spelling, name)} is not supported with these arguments ({problem}). "
                "Leave them out."
            ) from None

    @staticmethod
    def _is_view(given: list[Any]) -> bool:
        """Whether a `getitem` gives a view. Indexing by an array gives a copy."""
        parts = given[1] if isinstance(given[1], tuple) else (given[1],)
        return not any(isinstance(part, Node) and part.role > Role.SHARED for part in parts)

    @staticmethod
    def _part_of_extreme(extreme: _Array | None, part: Any) -> _Array:
        if extreme is None or extreme.indices is None:
            raise TraceError("only `max` and `min` along a `dim` have these parts.")
        if part in ("values", 0, -2):
            return _Array(extreme.value, aliases=extreme.aliases)
        require(part in ("indices", 1, -1), "`max` and `min` along a `dim` give a pair. Write `.values`.")
        return _Array(extreme.indices)

    @staticmethod
    def _stays_reduced(name: str, used: list[_Array | None], given: list[Any]) -> bool:
        """Whether the call uses a `Reduced` loss. Raises unless it uses it linearly."""
        reduced = [array is not None and array.is_reduced for array in used]
        if not any(reduced):
            return False
        others = [each for each, flag in zip(given, reduced, strict=True) if not flag]
        is_scaled = len(others) == 1 and getattr(others[0], "role", Role.NUMBER) <= Role.SHARED
        require(
            name in _ADDITIVE
            or (is_scaled and (name in ("mul", "multiply", "__rmul__") or (name == "div" and reduced[0]))),
            "this uses a loss that is reduced over all elements, which a formula of one cannot. "
            "Pass reduction='none' to that loss.",
        )
        return True

    @staticmethod
    def _assign_in_place(array: _Array | None, found: Node, has_gradients: bool, is_reduced: bool) -> _Array:
        """Stores `found` in `array`, in place, which invalidates its views."""
        if array is None:
            raise TraceError(vocabulary.CHANGES_CAPTURED_ARRAY)
        before = array.read()
        require(
            elements.category(found.element) <= elements.category(before.element),
            f"a result of {found.element} cannot be stored in place in {before.element}. Write `x = x + y`.",
        )
        value = cast(found, before.element)
        if not has_gradients and elements.is_real(before.element):
            value = node(Op.WITH_VALUE, before, value)
        for view in array.aliases:
            view.value = None
            view.problem = (
                "this shares its memory with a value that was changed in place. "
                "Write `x = x + y` for `x += y`."
            )
        array.value, array.is_reduced = value, is_reduced
        return array
