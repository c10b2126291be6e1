"""Finds whether another library's object leads to one of which compiled code has a copy."""

from __future__ import annotations

import gc
import types
from collections.abc import Container, Iterable, Sequence

from malt.signature import objects
from malt.signature.assumptions import Leaf
from malt.signature.structure import Flattener, can_be_hosted

_MOST_VISITS = 5000


def is_entangled(leaves: Sequence[Leaf], inputs: Flattener) -> bool:
    pairs = zip(leaves, inputs.leaves)
    references = [value for leaf, value in pairs if leaf.structure[0] == "reference"]
    copied = {*map(id, filter(can_be_hosted, inputs.objects)), *inputs.objects.bulk.places}
    return bool(copied) and _leads_to(references, copied)


def _leads_to(references: Iterable[object], copied: Container[int]) -> bool:
    """It looks at the nearest objects first, and does not go into classes and modules."""
    pending = list(references)
    seen = set(map(id, pending))
    for value in pending:
        if id(value) in copied:
            return True
        for each in _next_to(value) if len(pending) < _MOST_VISITS else ():
            if id(each) not in seen and gc.is_tracked(each) | isinstance(each, dict):
                seen.add(id(each))
                pending.append(each)
    return False


def _next_to(value: object) -> Iterable[object]:
    if isinstance(value, type | types.ModuleType | types.FrameType):
        return ()
    if not isinstance(value, types.FunctionType):
        return gc.get_referents(value)[:_MOST_VISITS]
    names = value.__code__.co_names if objects.is_user_function(value) else ()
    cells = (objects.slots(cell)[0] for cell in value.__closure__ or ())
    return [*cells, *map(value.__globals__.get, names)]
