"""tqdm's bars. The interpreter advances the bar, and the loop takes its items itself."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from types import ModuleType
from typing import Any

from malt.delivery import host
from malt.delivery.workshop import Remake
from malt.library.core.registry import FUNCTIONS, implements, once_imported
from malt.tracing.boundary import requests
from malt.tracing.boundary.requests import ask
from malt.tracing.control import apart, interpreter, origins
from malt.tracing.control.calls import call
from malt.tracing.control.iteration import Pushed, Range, Stream, for_each
from malt.tracing.control.unrolling import Body, Until
from malt.tracing.core.array import Array
from malt.tracing.core.context import current, user_frames
from malt.tracing.core.staged import Deferred
from malt.tracing.values.cursors import Cursor
from malt.tracing.values.remote import Remote, is_asked_by_the_program


class _Bar(Pushed):
    description = "progress bar"

    def __getattr__(self, name: str) -> Any:
        if not is_asked_by_the_program():
            raise AttributeError(name)
        return interpreter.attribute(self.parts[1], name)


def _over(items: Any, bar: Remote, supply: Remote | None) -> _Bar:
    """A bar that cannot know the number of items goes on until its `supply` is emptied."""

    def run(body: Body, until: Until, code: Hashable, eager: bool) -> None:
        ticks = interpreter.iterator_of(bar)

        def trip(item: object) -> None:
            interpreter.tick(ticks)
            body(item)

        for_each(items, trip, until, code, eager)
        if supply is not None:
            ask(list.clear, [supply])
        interpreter.tick(ticks, unless=until)

    return _Bar(run, items, bar)


apart.MAKERS[Remake.BAR] = _over


def _showing(cls: type) -> Callable[..., object]:
    def make(iterable: Any = None, *args: object, **kwargs: object) -> object:
        frame = next(user_frames(), None)
        is_sized = isinstance(iterable, range | Range | Array | list | tuple)
        is_pulled = frame and (frame.f_code, frame.f_lasti) in current().policy.pulled
        if is_pulled or not (is_sized or isinstance(iterable, Stream | Cursor)):
            return interpreter.call(cls, (iterable, *args), kwargs, _WHY)
        requests.note(_WHY)
        supply = None if is_sized else ask(list, [(None,)])
        ticks = (
            call(range, call(len, iterable)) if is_sized else Deferred((host.while_full, supply))
        )
        parts = iterable, interpreter.call(cls, (ticks, *args), kwargs, _WHY), supply
        result = origins.made(lambda: _over(*parts), lambda: None)
        apart.note_iterator(result, Remake.BAR, parts, {})
        return result

    return make


_WHY = ("`tqdm` cannot be compiled", "put the bar around the calls of the compiled function")


def _register(module: ModuleType) -> None:
    make = _showing(module.tqdm)
    if module.tqdm not in FUNCTIONS:
        implements(module.tqdm, folds=False, splits=False, iterates=True)(make)
    implements(module.trange, folds=False)(
        lambda *args, **kwargs: make(call(range, *args), **kwargs)
    )


once_imported("tqdm.std")(_register)
once_imported("tqdm.auto")(_register)
