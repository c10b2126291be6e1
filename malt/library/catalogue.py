"""What the tracer asks of the library."""

from __future__ import annotations

from malt.library.core import arguments, coercion, float_errors, registry
from malt.library.numpy.arrays import applying, gather, indexing, reshaping
from malt.library.python import (
    builtin_sequences,
    cursors,
    operators,
    queues,
    spelling,
    string_methods,
    wide_integers,
)


class Catalogue:
    """The `Library` of every trace."""

    lookup = staticmethod(registry.lookup)
    method = staticmethod(registry.METHODS.get)
    attribute = staticmethod(registry.ATTRIBUTES.get)
    stand_in = staticmethod(registry.stand_in)
    as_array = staticmethod(coercion.as_array)
    as_index = staticmethod(coercion.as_index)
    vectorized = staticmethod(applying.invoke_vectorized)
    get_item = staticmethod(gather.get_item)
    set_item = staticmethod(gather.set_item)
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
