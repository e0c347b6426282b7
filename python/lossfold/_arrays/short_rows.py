"""Checks the shapes of a call's short rows: a gather's indices, and the operands of their length."""

from collections.abc import Sequence

from .._compile.call import INDEX_KINDS, INDICES, ROW_KINDS, SHORT_KINDS, Array, Functor
from .views import shape_of


def check_short_rows(functor: Functor, arrays: Sequence[Array], axis: int) -> None:
    """Indices do not broadcast along their row: each one that a sum counts must be given."""
    shapes = [(kind, shape_of(arrays[i])) for i, kind in enumerate(functor.kinds) if kind in ROW_KINDS]
    rank = max([len(shape) for kind, shape in shapes if kind not in SHORT_KINDS])
    if not functor.has_short_rows() or not -rank <= axis < rank:
        return  # Running the call reports the bad axis.
    back = rank - axis % rank
    short = [(kind, shape) for kind, shape in shapes if kind in SHORT_KINDS]
    for kind, shape in short:
        # A vector of labels would otherwise be taken for one row of indices that all rows share.
        if len(shape) > rank or (kind == INDICES and len(shape) < rank):
            raise ValueError(
                f"{functor.name} has rows with {rank} axes, and indices need as many, but they or an operand "
                f"that goes with them have shape {list(shape)}. Labels belong in per_row."
            )
    lengths = [shape[-back] if len(shape) >= back else 1 for _, shape in short]
    count = max([lengths[i] for i, (kind, _) in enumerate(short) if kind in INDEX_KINDS])
    for i, (kind, shape) in enumerate(short):
        if lengths[i] != count and (lengths[i] != 1 or kind in INDEX_KINDS):
            raise ValueError(
                f"{functor.name} gathers {count} elements of each row, so its indices and the operands that "
                f"go with them need that length along axis {axis}, but one has shape {list(shape)}"
            )
    whole = [shape[-back] for kind, shape in shapes if kind not in SHORT_KINDS and len(shape) >= back]
    if count in whole and 1 < count < max(whole):
        raise ValueError(
            f"{functor.name} has an operand as short as its indices, but never combines it with a gathered "
            "row, so it counts as a whole row. Reduce it before the call, and name it in per_row."
        )
