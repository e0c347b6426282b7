"""Reads a function's bytecode: which outside variables it uses, and what its `isinstance` calls test for."""

import dis
import functools
from types import CodeType
from typing import NamedTuple

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_UNFOLLOWED = ("STORE_GLOBAL", "STORE_ATTR", "DELETE_GLOBAL", "DELETE_ATTR", "IMPORT_NAME", "LOAD_NAME")
_CALLS = ("CALL", "PRECALL", "CALL_FUNCTION")


class Chain(NamedTuple):
    """`name.attributes[0].attributes[1]`, and so on, where the name is a global or a closure's variable."""

    name: str
    is_global: bool
    attributes: tuple[str, ...] = ()


class Reads(NamedTuple):
    chains: frozenset[Chain]
    attributes: frozenset[str]  # The attributes that it reads on any other object.
    is_complete: bool  # False if the code also writes outside itself, or imports.


@functools.lru_cache(maxsize=1024)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]


@functools.lru_cache(maxsize=1024)
def reads_of(code: CodeType) -> Reads:
    """What the code reads from outside itself, including in the functions and comprehensions it defines."""
    chains: list[Chain] = []
    attributes: set[str] = set()
    is_complete, continues = True, False  # `continues`: the previous instruction was part of a chain.
    for each in _instructions(code):
        is_free = each.opname.endswith("_DEREF") and each.argval in code.co_freevars
        if each.opname in _ATTRIBUTE_LOADS:
            if continues:
                chains[-1] = chains[-1]._replace(attributes=(*chains[-1].attributes, each.argval))
            if not continues or each.is_jump_target:
                attributes.add(each.argval)
            continue
        continues = each.opname == "LOAD_GLOBAL" or (is_free and each.opname == "LOAD_DEREF")
        if continues:
            chains.append(Chain(each.argval, not is_free))
        elif is_free or each.opname in _UNFOLLOWED:
            is_complete = False
    for inner in (reads_of(each) for each in code.co_consts if isinstance(each, CodeType)):
        for chain in inner.chains:
            if chain.is_global or chain.name in code.co_freevars:
                chains.append(chain)
            else:
                attributes.update(chain.attributes)
        attributes |= inner.attributes
        is_complete &= inner.is_complete
    return Reads(frozenset(chains), frozenset(attributes), is_complete)


@functools.lru_cache(maxsize=4096)
def classes_tested(code: CodeType, offset: int) -> frozenset[str] | None:
    """The names in the second argument of `isinstance`, if the instruction at `offset` surely calls that."""
    *before, call = [each for each in _instructions(code) if each.offset <= offset]
    if call.opname not in _CALLS or call.arg != 2:
        return None
    if before[-1].opname == "PRECALL":
        before.pop()
    # Walk backwards until the instructions have pushed both arguments. The one before loads the function.
    pushed, in_second = 0, True
    names: set[str] = set()
    for each in reversed(before):
        if pushed == 2 and each.opname == "LOAD_GLOBAL":
            return frozenset(names) if each.argval == "isinstance" else None
        if pushed > 2 or each.opcode in dis.hasjrel or each.is_jump_target:
            return None
        if in_second and each.opname.startswith("LOAD"):
            names.add(str(each.argval))
        pushed += dis.stack_effect(each.opcode, each.arg)
        in_second &= pushed < 1
    return None
