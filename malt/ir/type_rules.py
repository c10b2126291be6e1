"""The type rules that operations name. Each raises `IllFormed` unless an equation obeys it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from malt.ir.dtypes import BOOL, FLOAT, INT, part_of
from malt.ir.jax_api import Jaxpr, JaxprEqn
from malt.ir.types import RECORD, Atom, Aval, Handle, is_literal, scalar

Rule = Callable[[JaxprEqn], None]


class IllFormed(Exception):
    """IR that breaks a rule. It is a fault of malt's, and never of the user's program."""


def require(holds: object, rule: str) -> None:
    if not holds:
        raise IllFormed(rule)


def _shown(avals: Sequence[Aval]) -> str:
    names = (a.str_short() if isinstance(a, Handle) else a.dtype.name for a in avals)
    return f"({', '.join(names)})"


def _types(atoms: Sequence[Atom]) -> list[Aval]:
    return [atom.aval for atom in atoms]


def _holds(wanted: Aval, given: Aval) -> bool:
    if isinstance(wanted, Handle) and isinstance(given, Handle):
        return wanted.holds(given)
    return wanted == given


def _match(atoms: Sequence[Atom], wanted: Sequence[Aval], what: str) -> None:
    """The atoms have these types, or handles more exact ones."""
    given = _types(atoms)
    if len(given) != len(wanted) or not all(map(_holds, wanted, given)):
        raise IllFormed(f"{what} are {_shown(given)}, and must be {_shown(wanted)}")


def _signature(eqn: JaxprEqn, operands: Sequence[Aval], results: Sequence[Aval]) -> None:
    _match(eqn.invars, operands, "its operands")
    _match(eqn.outvars, results, "its results")


def _region(region: Jaxpr, inputs: Sequence[Aval], outputs: Sequence[Aval]) -> None:
    _match(region.invars, inputs, "the inputs of its region")
    _match(region.outvars, outputs, "the outputs of its region")


def _dtype(atoms: Sequence[Atom], kinds: str = "biufc") -> np.dtype:
    """That of the first atom, which is a scalar of one of these kinds."""
    require(atoms and not isinstance(atoms[0].aval, Handle), "a scalar is missing")
    dtype = atoms[0].aval.dtype
    require(dtype.kind in kinds, f"it is not defined for {dtype}")
    return dtype


def _handle(atoms: Sequence[Atom]) -> Handle:
    """The type of the first atom, which is a handle."""
    if not atoms or not isinstance(atoms[0].aval, Handle):
        raise IllFormed("a handle is missing")
    return atoms[0].aval


def _index(handle: Handle) -> list[Aval]:
    return [scalar(INT)] * len(handle.shape)


# Scalars


def uniform(count: int, kinds: str) -> Rule:
    """So many operands and a result, all of one dtype of these kinds."""

    def rule(eqn: JaxprEqn) -> None:
        aval = scalar(_dtype(eqn.invars, kinds))
        _signature(eqn, [aval] * count, [aval])

    return rule


def comparison(kinds: str) -> Rule:
    def rule(eqn: JaxprEqn) -> None:
        _signature(eqn, [scalar(_dtype(eqn.invars, kinds))] * 2, [scalar(BOOL)])

    return rule


def math(eqn: JaxprEqn) -> None:
    """Some functions of C take an integer too, as `ldexp` does."""
    result = scalar(_dtype(eqn.outvars, "f"))
    others = [scalar(_dtype([atom], "if")) for atom in eqn.invars[1:]]
    _signature(eqn, [result, *others], [result])


def select(eqn: JaxprEqn) -> None:
    aval = scalar(_dtype(eqn.outvars))
    _signature(eqn, [scalar(BOOL), aval, aval], [aval])


def convert(eqn: JaxprEqn) -> None:
    _signature(eqn, [scalar(_dtype(eqn.invars, "biuf"))], [scalar(_dtype(eqn.outvars, "iuf"))])


def bitcast(eqn: JaxprEqn) -> None:
    convert(eqn)
    require(_dtype(eqn.invars).itemsize == _dtype(eqn.outvars).itemsize, "it changes the width")


def from_parts(eqn: JaxprEqn) -> None:
    whole = _dtype(eqn.outvars, "c")
    _signature(eqn, [scalar(part_of(whole))] * 2, [scalar(whole)])


def part(eqn: JaxprEqn) -> None:
    whole = _dtype(eqn.invars, "c")
    _signature(eqn, [scalar(whole)], [scalar(part_of(whole))])


# Memory


def _agree(sizes: Sequence[Atom], handle: Handle) -> None:
    for size, static in zip(sizes, handle.shape):
        is_other = static is not None and is_literal(size) and size.val != static
        require(not is_other, "a size is not the one that the handle's type states")


def alloc(eqn: JaxprEqn) -> None:
    handle = _handle(eqn.outvars)
    _signature(eqn, _index(handle), [handle])
    require(handle.dense, "its result has gaps")
    _agree(eqn.invars, handle)


def generate(eqn: JaxprEqn) -> None:
    alloc(eqn)
    handle = _handle(eqn.outvars)
    _region(eqn.params["body"], _index(handle), [scalar(handle.dtype)])


def fill(eqn: JaxprEqn) -> None:
    handle = _handle(eqn.invars)
    _signature(eqn, [handle, *_index(handle)], [])
    _region(eqn.params["body"], _index(handle), [scalar(handle.dtype)])


def reduce(eqn: JaxprEqn) -> None:
    handles, maps = [_handle([atom]) for atom in eqn.invars], eqn.params["maps"]
    require([len(each.shape) for each in handles] == list(map(len, maps)), "its maps do not fit")
    elements, loops = [scalar(each.dtype) for each in handles], set().union(*maps)
    _region(eqn.params["body"], [*[scalar(INT)] * len(loops), *elements], elements[:1])


def contract(eqn: JaxprEqn) -> None:
    body, result = eqn.params["body"], _handle(eqn.outvars)
    _match(eqn.invars[2:], _index(result), "its sizes")
    _match(eqn.invars, _types(body.invars), "its operands")
    _match(body.outvars, [result], "the outputs of its body")


def constant(eqn: JaxprEqn) -> None:
    value = eqn.params["value"]
    _signature(eqn, [], [Handle.dense_of(value.dtype, value.shape)])


def undefined(eqn: JaxprEqn) -> None:
    require(not eqn.invars and len(eqn.outvars) == 1, "it takes nothing, and has one result")


def view(eqn: JaxprEqn) -> None:
    source, result = _handle(eqn.invars), _handle(eqn.outvars)
    _signature(eqn, [source, scalar(INT), *_index(result), *_index(result)], [result])
    require(source.dtype.itemsize % result.dtype.itemsize == 0, "its elements are too wide")
    _agree(eqn.invars[2:], result)


def measure(eqn: JaxprEqn) -> None:
    handle = _handle(eqn.invars)
    _signature(eqn, [handle], [scalar(INT)])
    if "axis" in eqn.params:
        require(0 <= eqn.params["axis"] < len(handle.shape), "the handle has no such axis")


def load(eqn: JaxprEqn) -> None:
    handle = _handle(eqn.invars)
    _signature(eqn, [handle, *_index(handle)], [scalar(handle.dtype)])


def store(eqn: JaxprEqn) -> None:
    handle = _handle(eqn.invars)
    _signature(eqn, [handle, scalar(handle.dtype), *_index(handle)], [])


def _dense_like(handle: Handle) -> Handle:
    return Handle.dense_of(handle.dtype, [None] * len(handle.shape))


def unshare(eqn: JaxprEqn) -> None:
    source = _handle(eqn.invars)
    _signature(eqn, [source], [_dense_like(source)])


def grow(eqn: JaxprEqn) -> None:
    vector = Handle.dense_of(_handle(eqn.invars).dtype, [None])
    _signature(eqn, [vector, scalar(INT)], [vector])


_ROWS = Handle.dense_of(INT, [None, None])


def record(eqn: JaxprEqn) -> None:
    _signature(eqn, [], [RECORD])


def _table(eqn: JaxprEqn) -> Handle:
    return RECORD if "owner" in eqn.params else _ROWS


def stash(eqn: JaxprEqn) -> None:
    _signature(eqn, [_table(eqn), _handle(eqn.invars[1:]), scalar(INT)], [])


def fetch(eqn: JaxprEqn) -> None:
    _signature(eqn, [_table(eqn), scalar(INT)], [_handle(eqn.outvars)])


# Control


def branch(eqn: JaxprEqn) -> None:
    _match(eqn.invars, [scalar(BOOL)], "its operands")
    for arm in ("then", "otherwise"):
        _region(eqn.params[arm], [], _types(eqn.outvars))


def counted_loop(eqn: JaxprEqn) -> None:
    state = _types(eqn.outvars)
    _match(eqn.invars, [scalar(INT), *state], "its operands")
    _region(eqn.params["body"], [scalar(INT), *state], state)
    if eqn.params.get("guarded"):
        _match(eqn.outvars[:1], [scalar(BOOL)], "its guards")


def conditional_loop(eqn: JaxprEqn) -> None:
    state = _types(eqn.outvars)
    _match(eqn.invars, state, "its operands")
    _region(eqn.params["body"], state, [scalar(BOOL), *state])


def parallel(eqn: JaxprEqn) -> None:
    _signature(eqn, [scalar(INT), scalar(FLOAT)], [])
    _region(eqn.params["body"], [scalar(INT)] * 2, [])


def function(eqn: JaxprEqn) -> None:
    _signature(eqn, [], [])
    _region(eqn.params["body"], eqn.params["callee"].parameters, eqn.params["callee"].results)


def call(eqn: JaxprEqn) -> None:
    _signature(eqn, eqn.params["callee"].parameters, eqn.params["callee"].results)


def setting(eqn: JaxprEqn) -> None:
    _signature(eqn, [], [scalar(INT)])


# The outside


def exit_(eqn: JaxprEqn) -> None:
    _signature(eqn, [scalar(BOOL), *_types(eqn.invars[1:])], [])


def send(eqn: JaxprEqn) -> None:
    _match(eqn.outvars[:1], [scalar(BOOL)][: len(eqn.outvars)], "its first result")


def poll(eqn: JaxprEqn) -> None:
    _signature(eqn, [], [scalar(BOOL)][: len(eqn.outvars)])


def extern(eqn: JaxprEqn) -> None:
    _match(eqn.outvars, [scalar(var.aval.dtype) for var in eqn.outvars], "its results")
    require("lowering" in eqn.params or len(eqn.outvars) <= 1, "a C function has one result")


# Derivatives


def graft(eqn: JaxprEqn) -> None:
    value, count = scalar(_dtype(eqn.invars, "fc")), len(eqn.invars) // 2
    operands = _types(eqn.invars[1 : 1 + count])
    _signature(eqn, [value, *operands, *operands], [value])


def derived(eqn: JaxprEqn) -> None:
    body = eqn.params["body"]
    _match(eqn.invars, _types(body.invars), "its operands")
    _match(body.outvars, _types(eqn.outvars), "the outputs of its body")
