"""What the tracer asks of the library."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from malt.library.core import arguments, coercion, float_errors, registry
from malt.library.numpy.arrays import applying, gather, indexing, reshaping
from malt.library.numpy.maths import compiled_ufuncs
from malt.library.python import (
    builtin_sequences,
    cursors,
    operators,
    queues,
    spelling,
    string_methods,
    wide_integers,
)
from malt.tracing.control import interpreter
from malt.tracing.core.protocols import Implementation
from malt.tracing.values.union import is_one_of_several, split_unions


def _unless_remote(name: str, own: Callable[..., Any]) -> Callable[..., Any]:
    def run(*operands: object) -> Any:
        if not interpreter.holds_remote(operands):
            return own(*operands)
        if any(map(is_one_of_several, operands)):
            return split_unions(run, *operands)
        return interpreter.operate(name, *operands)

    return run


def _lookup(function: object) -> Implementation | None:
    found = registry.lookup(function)
    is_other_ufunc = found is None and isinstance(function, np.ufunc)
    return compiled_ufuncs.implementation(function) if is_other_ufunc else found


class Catalogue:
    """The `Library` of every trace."""

    lookup = staticmethod(_lookup)
    method = staticmethod(registry.METHODS.get)
    attribute = staticmethod(registry.ATTRIBUTES.get)
    stand_in = staticmethod(registry.stand_in)
    method_of_remote = staticmethod(registry.method_of_remote)
    property_of_remote = staticmethod(registry.property_of_remote)
    as_array = staticmethod(coercion.as_array)
    as_index = staticmethod(coercion.as_index)
    vectorized = staticmethod(applying.invoke_vectorized)
    get_item = staticmethod(_unless_remote("getitem", gather.get_item))
    set_item = staticmethod(_unless_remote("setitem", gather.set_item))
    slice_bounds = staticmethod(indexing.slice_bounds)
    reshape_in_place = staticmethod(reshaping.reshape_in_place)
    repeat_list = staticmethod(builtin_sequences.repeat_list)
    operate = staticmethod(operators.operate)
    wide = staticmethod(wide_integers.wide)
    narrow = staticmethod(wide_integers.narrow)
    prepared = staticmethod(arguments.prepared)
    watched = staticmethod(float_errors.of_function)
    as_string = staticmethod(spelling.as_string)
    on_strings = staticmethod(string_methods.on_strings)
    cursor_maker = staticmethod(cursors.cursor_maker)
    transposed = staticmethod(queues.transposed)
    collection = staticmethod(queues.collection)
