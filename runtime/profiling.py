"""Shows a compiled function to `cProfile`, which sees only Python's frames and plain builtins.

While a profiler is at work, a call goes through a frame that has the function's name and line.
"""

from __future__ import annotations

import _lsprof  # as `cProfile` imports `profile`, which is also a usual name for a script
import functools
import sys
import types
from collections.abc import Callable

from malt.errors import Location
from malt.runtime.entry import Entry, native_function
from malt.runtime.forms import Writer
from malt.runtime.native.tables import Profiled
from malt.runtime.tracebacks import hide_own_frames

_QUESTION: tuple[Callable[..., object], tuple[int, ...]]
"""A function and its arguments, which give an `_ANSWER` while the profiler is at work."""
_ANSWER: type
if sys.version_info >= (3, 12):
    _QUESTION, _ANSWER = (sys.monitoring.get_tool, (sys.monitoring.PROFILER_ID,)), str
else:
    _QUESTION, _ANSWER = (sys.getprofile, ()), _lsprof.Profiler


def is_profiling() -> bool:
    return isinstance(_QUESTION[0](*_QUESTION[1]), _ANSWER)


def in_frame(entry: Entry, place: Location) -> Entry:
    unseen = functools.partial(entry)  # so that its time counts as the frame's own

    def run(*args: object, **kwargs: object) -> object:
        try:
            return unseen(*args, **kwargs)
        except BaseException as error:
            hide_own_frames(error)
            raise

    return types.FunctionType(_named(run.__code__, place), globals(), closure=run.__closure__)


@functools.cache
def _named(code: types.CodeType, place: Location) -> types.CodeType:
    """`pstats` keeps the counts of only one of the code objects that look alike.

    So there is one for each place, and its name is not that of the function as it is traced.
    """
    name = f"{place.function} (compiled)"
    return code.replace(
        co_name=name,
        co_qualname=name,
        co_filename=place.filename,
        co_firstlineno=place.line,
    )


def profiled(entry: Entry, place: Location) -> Entry:
    """A native entry like this one, which goes through such a frame if need be."""
    writer, (ask, arguments) = Writer(), _QUESTION
    record = {
        Profiled.HOLDER: writer.object(entry.__self__),  # type: ignore[attr-defined]
        Profiled.IN_FRAME: writer.object(in_frame(entry, place)),
        Profiled.ASK: writer.object(ask),
        Profiled.ARGUMENTS: writer.words([writer.object(each) for each in arguments]),
        Profiled.COUNT: len(arguments),
        Profiled.ANSWER: writer.object(_ANSWER),
    }
    holder = writer.records(Profiled.SIZE, [record]), writer.kept
    return native_function("malt_dispatch_profiled", holder)
