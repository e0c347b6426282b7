"""The version of what the package stores: descriptions of functors, and the state of pickled objects.

An object pickles its public attributes as they are, and in place of its private ones a record of plain data.
To change either format, raise `VERSION`, and teach `lossfold._stored` to upgrade the older one.
"""

import functools
from typing import Any

VERSION = 1
_RECORD = "lossfold"  # The record's key in a pickled state.


def check_version(record: dict[str, Any]) -> None:
    if (found := record.get("version")) != VERSION:
        raise ValueError(
            f"this was stored in lossfold's format {found!r}, but the installed release reads format "
            f"{VERSION}; upgrade lossfold"
        )


def with_record(attributes: dict[str, Any], **record: Any) -> dict[str, Any]:
    """The state to pickle."""
    return {**attributes, _RECORD: {"version": VERSION, **record}}


@functools.singledispatch
def upgraded(owner: object, state: dict[str, Any]) -> dict[str, Any]:
    """Today's form of a state that has no record. `lossfold._stored` registers a function for each class."""
    raise ValueError(f"the pickled state of this {type(owner).__name__} has no version")


def split_state(owner: object, state: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The attributes and the record that `with_record` was given."""
    attributes = dict(state if _RECORD in state else upgraded(owner, state))
    record = attributes.pop(_RECORD)
    check_version(record)
    return attributes, record
