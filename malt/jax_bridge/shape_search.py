"""Finds what JAX must be told about run-time values for a call to trace.

Two sizes that JAX needs equal have to share a symbol. Its error names them, so the call is traced
again with one symbol for both, behind a run-time check. If that does not help, the values that
JAX is missing are asked for at compile time.
"""

from __future__ import annotations

import contextlib
import itertools
import re
import traceback
from collections.abc import Callable
from typing import NoReturn, TypeVar

from malt.errors import CompileError
from malt.ir.builder import Block
from malt.ir.jax_api import InconclusiveDimensionOperation
from malt.jax_bridge.conversion import across
from malt.jax_bridge.session import MaltTracer, session
from malt.runtime.handlers import is_from_handler
from malt.signature import objects
from malt.signature.census import name_in_library
from malt.tracing.boundary import purity
from malt.tracing.core.array import Array
from malt.tracing.core.context import NeedsValue, Unreachable, check, current, user_location
from malt.tracing.core.rejections import SYMBOLS
from malt.tracing.core.scalar import Scalar, Size, known
from malt.tracing.values import walk
from malt.tracing.values.jax_value import JaxValue
from malt.tracing.values.snapshot import Snapshot

_JAX_ERRORS = (
    TypeError,
    ValueError,
    IndexError,
    AssertionError,
    AttributeError,
    NotImplementedError,
    InconclusiveDimensionOperation,
)
_MAX_ATTEMPTS = 200
_MISMATCH = re.compile(
    "broadcast|dot_general requires|along dimension|had size|axis sizes|same shape|equal types"
)

T = TypeVar("T")
Equations = list[tuple[str, str]]
"""Pairs of a symbol and the symbol or the number that it is to equal."""


def trace_call(attempt: Callable[[], T], function: object, arguments: object) -> T:
    """The result of `attempt`, which calls this function of JAX's on these arguments."""
    name, values = _name_of(function), list(walk.leaves(arguments))
    values += walk.reachable(tuple(filter(objects.is_jax_object, (function, *values))))
    has_effects = any(callable(x) or objects.is_mutable(x) for x in values) or not _is_own(function)
    if session().is_nested:  # only the outermost call can rename the sizes of JAX's tracers
        if name.endswith("fori_loop"):  # only its derivative, later on, needs the bounds
            session().suspects += values[:2]
        try:
            return attempt()
        except _JAX_ERRORS:
            session().suspects += values
            raise
    equations: Equations = []
    for _ in range(_MAX_ATTEMPTS):
        session().suspects = []
        try:
            return _tentatively(attempt, name, equations, has_effects)
        except _JAX_ERRORS as caught:
            if is_from_handler(error := caught):
                raise
        more = [each for each in _remedy(str(error)) if each not in equations]
        if not more:
            break
        equations += more
    _give_up(error, name, [*session().suspects, *values])


def _name_of(function: object) -> str:
    """As the program has it, which may be as an operator, or as a method of a JAX array."""
    name = getattr(function, "__name__", "")
    if purity.is_own_code(function):
        return f"jax.Array.{name if name.isidentifier() else 'at'}"
    if purity.module_of(function) == "_operator" and name.strip("_") in SYMBOLS:
        return SYMBOLS[name.strip("_")]
    return purity.as_written(function)


def _is_own(function: object) -> bool:
    """Whether it is one of JAX's or Python's functions, and holds none of the user's."""
    return name_in_library(function) is not None


def _tentatively(attempt: Callable[[], T], name: str, equations: Equations, has_effects: bool) -> T:
    """Trace an attempt, and leave no mark of it if it fails."""
    trace, block = current(), Block()
    symbols, outer = session().symbols, session().symbols.aliases
    with Snapshot(attempt) if has_effects else contextlib.nullcontext() as snapshot:
        try:
            with trace.builder.inside(block):
                for pair in equations:
                    _require_equal(name, *map(_size_named, pair))
                symbols.aliases = {**outer, **dict(equations)}
                result = attempt()
        except Unreachable:
            trace.builder.absorb(block)
            raise
        except _JAX_ERRORS:
            if snapshot is not None:
                snapshot.restore()
            raise
        finally:
            symbols.aliases = outer
    trace.builder.absorb(block)
    return result


def _size_named(word: str) -> Size:
    return int(word) if word.isdigit() else session().symbols.sizes[word]


def _require_equal(name: str, a: Size, b: Size) -> None:
    cause = f"`{name}` was compiled for two equal sizes, and got {{}} and {{}}"
    broadcasts = "\nif the 1 is meant to broadcast, compile with dynamic=False"
    check((a == b) | ((a != 1) & (b != 1)), CompileError, cause + broadcasts, a, b)
    check(a == b, TypeError, f"`{name}` got incompatible shapes: sizes {{}} and {{}} differ", a, b)


def _remedy(message: str) -> Equations:
    """The equations that settle a complaint about shapes, if it is one that malt understands."""
    if not _MISMATCH.search(message):
        return []
    is_symbol = session().symbols.is_in_scope
    equations: Equations = []
    for words in _columns(message):
        usable = {word for word in words if is_symbol(word) or word.isdigit()}
        if "broadcast" in message:
            usable.discard("1")
        # Numbers come first, and then the oldest symbol, so that aliases never form a cycle.
        kept, *others = sorted(usable, key=lambda w: (is_symbol(w), len(w), w)) or [""]
        equations += [(other, kept) for other in others if is_symbol(other)]
    return equations


def _columns(message: str) -> list[list[str]]:
    """The groups of sizes that a message says should agree."""
    if mapped := re.findall(r"had size (\w+)", message):
        return [mapped]
    if scanned := re.search(r"axis sizes: ([\w, ]+)", message):
        return [scanned[1].split(", ")]
    listed = re.findall(r"(?:\(|\d\[)([\w, *+-]+)[)\]]", message)
    shapes = [[size.strip() for size in text.split(",") if size.strip()] for text in listed]
    joined = re.search(r"along dimension (\d+)", message)
    if not joined and "broadcasting" not in message:
        shapes = shapes[:2]
    columns = itertools.zip_longest(*map(reversed, shapes), fillvalue="")
    ordered = list(map(list, columns))[::-1]
    return [column for axis, column in enumerate(ordered) if not joined or axis != int(joined[1])]


def _give_up(error: Exception, name: str, values: list[object]) -> NoReturn:
    """Ask for what JAX may have lacked. If it lacked nothing, the error is the program's own."""
    message, symbols = str(error), session().symbols
    held = [each.held if isinstance(each, MaltTracer) else each for each in values]
    data = [known(each.data if isinstance(each, JaxValue) else each) for each in held]
    scalars = [each for each in data if isinstance(each, Scalar)]
    integers = [each for each in scalars if each.dtype.kind in "biu"]
    named = [symbols.sizes[word] for word in re.findall(r"\w+", message) if word in symbols.sizes]
    sizes = [size for each in data if isinstance(each, Array) for size in each.sizes]
    sizes = [size for size in sizes if isinstance(size, Scalar)]
    lacks_value = re.search(r"[Tt]race[rd]|hashable|[Cc]oncrete|while_loop", message)
    wanted = named or ((integers or scalars or sizes) if lacks_value else (sizes or integers))
    if wanted or lacks_value:
        reason = message.partition("\n")[0][:200]
        cause = f"`{name}` needs a value or a size that is known only at run time ({reason})"
        hint = "compute it from scalar arguments and constants; for a size, NumPy's function may do"
        if not wanted:
            cause = f"`{name}` does not take these arguments in compiled code ({reason})"
            hint = "if it works with MALT_DISABLE=1, use NumPy, or call it outside compiled code"
        raise NeedsValue(tuple(wanted), CompileError(cause, hint, user_location())) from None
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    is_malts = frame.f_globals.get("__name__", "").startswith("malt.")
    if not is_malts or frame.f_code is across.__code__:  # JAX hides the frames below that one
        current().genuine.append(error)
    raise error
