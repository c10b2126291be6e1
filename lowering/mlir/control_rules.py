"""Lowers branches and loops to the `scf` dialect, and the ways out of compiled code."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from malt.ir import primitives as p
from malt.ir.dtypes import BOOL, part_of
from malt.ir.jax_api import JaxprEqn
from malt.ir.types import Atom, Aval, is_handle, is_literal
from malt.ir.walk import equations, regions
from malt.ir.writing import fixed
from malt.lowering.mlir import custom, lanes
from malt.lowering.mlir.emitter import CONTEXT, EXIT_MARKER, Emitter, Part, lowers
from malt.lowering.mlir.memory_rules import from_memory, lent, pointer_to, to_memory
from malt.lowering.mlir.writer import (
    POINTER,
    descriptor_type,
    element_type,
    memory_effects,
    scalar_type,
    type_of,
)
from malt.runtime.native.layout import (
    FINISHED,
    HOST_RAISED,
    SHARE,
    WORD,
    Context,
    descriptor_words,
    scalar_words,
)

_INT32 = np.dtype(np.int32)


def _types(avals: Sequence[Aval]) -> str:
    return ", ".join(map(type_of, avals))


def _listed(names: Sequence[str], avals: Sequence[Aval]) -> str:
    return f" {', '.join(names)} : {_types(avals)}" if names else ""


def _defining(names: Sequence[str]) -> str:
    return f"{', '.join(names)} = " if names else ""


def _assignments(parameters: Sequence[str], values: Sequence[str]) -> str:
    return ", ".join(f"{parameter} = {value}" for parameter, value in zip(parameters, values))


@lowers(p.if_)
def _if(emitter: Emitter, eqn: JaxprEqn) -> list[str]:
    avals, results = [var.aval for var in eqn.outvars], emitter.bind(eqn.outvars)
    owned = emitter.dying.copy()
    emitter.dying.clear()
    condition = emitter.name(eqn.invars[0])
    if eqn.params.get("likely"):
        condition = emitter.expected(condition, True)
    opening = f"{_defining(results)}scf.if {condition} -> ({_types(avals)}) {{"
    closings = ("} else {", "}" + emitter.located)
    for arm, start, end in zip(regions(eqn), (opening, ""), closings):
        with emitter.nested(start, end):
            emitter.line(f"scf.yield{_listed(emitter.block(arm, owned, avals), avals)}")
    return results


def _start_loop(emitter: Emitter, eqn: JaxprEqn, starts: Sequence[Atom]) -> list[str]:
    """The first state, which takes over the references that nothing else needs."""
    dying = emitter.dying
    needed = emitter.owners_in(emitter.free.of_region(eqn.params["body"]))
    spare = [handle for handle in dying if handle not in needed]
    names = emitter.hand_over(starts, [var.aval for var in eqn.outvars], spare)
    dying[:] = [handle for handle in dying if handle in needed or handle in spare]
    return names


@lowers(p.for_)
def _for(emitter: Emitter, eqn: JaxprEqn) -> list[str]:
    body, avals = eqn.params["body"], [var.aval for var in eqn.outvars]
    count, starts = emitter.name(eqn.invars[0]), _start_loop(emitter, eqn, eqn.invars[1:])
    index, *state = emitter.bind(body.invars)
    results, owned = emitter.bind(eqn.outvars), [var for var in body.invars if is_handle(var)]
    zero, one, closing = emitter.constant(0), emitter.constant(1), "}" + emitter.located
    if lanes.are_packed(eqn):
        return lanes.loop(emitter, eqn)
    if "unordered" in eqn.params and all(each.primitive is not p.poll for each in equations(body)):
        return _unordered(emitter, eqn)
    if not eqn.params.get("guarded"):
        carried = f" iter_args({_assignments(state, starts)}) -> ({_types(avals)})" if state else ""
        counter, trips = index, f"{zero} to {count} step {one}{carried} : i64"
        if emitter.is_narrow and 0 <= (known := fixed(eqn.invars[0]) or -1) < 2**31:
            first, last, step = (emitter.constant(n, _INT32) for n in (0, known, 1))
            counter, trips = emitter.fresh(), f"{first} to {last} step {step}{carried} : i32"
        opening = f"scf.for {counter} = {trips} {{"
        outer, emitter.may_vectorise = emitter.may_vectorise, _may_vectorise(eqn)
        with emitter.nested(_defining(results) + opening, closing):
            if counter != index:
                emitter.line(f"{index} = arith.extui {counter} : i32 to i64")
            emitter.line(f"scf.yield{_listed(emitter.block(body, owned, avals), avals)}")
        emitter.may_vectorise = outer
        return results
    every, tested = [var.aval for var in body.invars], [emitter.fresh() for _ in body.invars]
    opening = _while_opening(tested, [zero, *starts], every)
    with emitter.nested(_defining([emitter.fresh(), *results]) + opening, "} do {"):
        inside = emitter.value(f"arith.cmpi slt, {tested[0]}, {count} : i64")
        go_on = emitter.value(f"arith.andi {inside}, {tested[1]} : i1")
        emitter.line(f"scf.condition({go_on}){_listed(tested, every)}")
    with emitter.nested("", closing):
        emitter.line(_entry_block([index, *state], every))
        updates = emitter.block(body, owned, avals)
        following = emitter.value(f"arith.addi {index}, {one} overflow<nsw> : i64")
        emitter.line(f"scf.yield{_listed([following, *updates], every)}")
    return results


def _unordered(emitter: Emitter, eqn: JaxprEqn) -> list[str]:
    body, index, count = eqn.params["body"], emitter.fresh(), emitter.as_index(eqn.invars[0])
    opening = (
        f"scf.parallel ({index}) = ({emitter.index(0)}) to ({count}) step ({emitter.index(1)}) {{"
    )
    outer, emitter.may_vectorise = emitter.may_vectorise, _may_vectorise(eqn)
    with emitter.nested(opening, "}" + emitter.located):
        emitter.names[body.invars[0]] = emitter.value(f"arith.index_cast {index} : index to i64")
        emitter.block(body, [], [])
    emitter.may_vectorise = outer
    return []


def _may_vectorise(loop: JaxprEqn) -> bool:
    """Whether it is an innermost loop in which only calls of the C library stand in LLVM's way."""
    inside = (eqn.primitive for eqn in equations(loop.params["body"]))
    is_stopped = any(op.is_loop or op in (p.exit_, p.send, p.extern, p.call) for op in inside)
    return not loop.outvars and not is_stopped


def _while_opening(parameters: Sequence[str], starts: Sequence[str], avals: Sequence[Aval]) -> str:
    types = _types(avals)
    return f"scf.while ({_assignments(parameters, starts)}) : ({types}) -> ({types}) {{"


def _entry_block(names: Sequence[str], avals: Sequence[Aval]) -> str:
    return f"^bb0({', '.join(f'{name}: {type_of(aval)}' for name, aval in zip(names, avals))}):"


@lowers(p.while_)
def _while(emitter: Emitter, eqn: JaxprEqn) -> list[str]:
    body, avals = eqn.params["body"], [var.aval for var in eqn.outvars]
    starts = _start_loop(emitter, eqn, eqn.invars)
    state, results = emitter.bind(body.invars), emitter.bind(eqn.outvars)
    opening = _while_opening(state, starts, avals)
    with emitter.nested(_defining(results) + opening, "} do {"):
        owned = [var for var in body.invars if is_handle(var)]
        go_on, *updates = emitter.block(body, owned, [body.outvars[0].aval, *avals])
        emitter.line(f"scf.condition({go_on}){_listed(updates, avals)}")
    with emitter.nested("", "}" + emitter.located):
        passed = [emitter.fresh() for _ in avals]
        emitter.line(_entry_block(passed, avals))
        if eqn.params.get("polls"):
            _poll(emitter, eqn)
        emitter.line(f"scf.yield{_listed(passed, avals)}")
    return results


@lowers(p.parallel)
def _parallel(emitter: Emitter, eqn: JaxprEqn) -> None:
    """A call of the whole range, which `llvm.launches` turns into a launch on threads."""
    body, (count, work) = eqn.params["body"], map(emitter.name, eqn.invars)
    captured = list(emitter.free.of_region(body))
    outer = {var: emitter.name(var) for var in captured}
    is_separate = eqn.params["separate"]
    marks = "".join(f"_{each}" for each in ("serial", "disjoint") if eqn.params[each])
    symbol = f"part{len(emitter.parts)}{marks}"  # the marks are only for people to read
    emitter.parts[symbol] = Part(eqn.params["serial"], eqn.params["disjoint"], is_separate)
    declared = [
        f"{CONTEXT}: !llvm.ptr",
        "%work: f64",
        *emitter.parameters([*body.invars, *captured]),
    ]
    result = "i32" if is_separate else "()"
    with emitter.function(f"func.func private @{symbol}({', '.join(declared)}) -> {result}"):
        emitter.block(body, [], [])
        emitter.line(
            f"return {emitter.constant(FINISHED, _INT32)} : i32" if is_separate else "return"
        )
    emitter.names.update(outer)
    # Two threads must not count references to one buffer.
    passed = [
        lent(emitter, outer[var], var.aval) if is_separate and is_handle(var) else outer[var]
        for var in outer
    ]
    arguments = ", ".join([CONTEXT, work, emitter.constant(0), count, *passed])
    types = ", ".join(each.partition(": ")[2] for each in declared)
    call = f"func.call @{symbol}({arguments}) : ({types}) -> {result}"
    if not is_separate:
        return emitter.line(call)
    status = emitter.value(call)
    raised = emitter.value(f"arith.cmpi ne, {status}, {emitter.constant(FINISHED, _INT32)} : i32")
    with emitter.nested(f"scf.if {raised} {{"):
        emitter.call(EXIT_MARKER, [(status, "i32")])


def _offsets(values: Sequence[Atom]) -> Iterator[int]:
    """Where in the context each value of a message is."""
    sizes = (
        descriptor_words(len(each.aval.shape)) if is_handle(each) else scalar_words(each.aval.dtype)
        for each in values
    )
    return (WORD * words for words in itertools.accumulate(sizes, initial=Context.OUTBOX))


def _in_outbox(emitter: Emitter, offset: int) -> str:
    return emitter.value(f"llvm.getelementptr {CONTEXT}[{offset}] : (!llvm.ptr) -> !llvm.ptr, i8")


def _post(emitter: Emitter, eqn: JaxprEqn, values: Sequence[Atom]) -> int:
    """Write values to the outbox, and give the number of their message."""

    def put(name: str, kind: str, offset: int) -> None:
        emitter.line(f"llvm.store {name}, {_in_outbox(emitter, offset)} : {kind}, !llvm.ptr")

    for atom, offset in zip(values, _offsets(values)):
        name, aval = emitter.name(atom), atom.aval
        if is_handle(atom):
            put(emitter.descriptor(name, aval), descriptor_type(aval), offset)
        elif aval.dtype.kind == "c":
            part = part_of(aval.dtype)
            for position, which in enumerate(("re", "im")):
                piece = emitter.value(f"complex.{which} {name} : {type_of(aval)}")
                put(piece, scalar_type(part), offset + position * part.itemsize)
        else:
            put(to_memory(emitter, name, aval.dtype), element_type(aval.dtype), offset)
    emitter.messages.append(eqn.params["message"])
    return len(emitter.messages) - 1


@lowers(p.exit_)
def _exit(emitter: Emitter, eqn: JaxprEqn) -> None:
    condition, *values = eqn.invars
    test = emitter.name(condition)
    test = test if is_literal(condition) else emitter.expected(test, False)
    with emitter.nested(f"scf.if {test} {{", "}" + emitter.located):
        emitter.exit(_post(emitter, eqn, values))


@lowers(p.send)
def _send(emitter: Emitter, eqn: JaxprEqn) -> list[str]:
    number = emitter.constant(_post(emitter, eqn, eqn.invars), _INT32)
    raised = emitter.call("malt_send", [(CONTEXT, "!llvm.ptr"), (number, "i32")], "i32")
    has_raised = _after_host(emitter, raised, is_caught=bool(eqn.outvars))
    answer = eqn.outvars[1:]
    return [*has_raised, *map(functools.partial(_take, emitter), answer, _offsets(answer))]


def _take(emitter: Emitter, var: Atom, offset: int) -> str:
    """Read a value from the outbox."""

    def get(kind: str, shift: int = 0) -> str:
        return emitter.value(
            f"llvm.load {_in_outbox(emitter, offset + shift)} : {POINTER} -> {kind}"
        )

    aval = var.aval
    if is_handle(var):
        return emitter.from_descriptor(get(descriptor_type(aval)), aval)
    if aval.dtype.kind != "c":
        return from_memory(emitter, get(element_type(aval.dtype)), aval.dtype)
    part = part_of(aval.dtype)
    real, imag = get(scalar_type(part)), get(scalar_type(part), part.itemsize)
    return emitter.value(f"complex.create {real}, {imag} : {type_of(aval)}")


def _after_host(emitter: Emitter, raised: str, is_caught: bool) -> list[str]:
    """If the host has raised, either end the call, or take the exception and tell that."""
    has_raised = emitter.value(f"arith.trunci {raised} : i32 to i1")
    if not is_caught:
        emitter.exit_if(has_raised, HOST_RAISED)
        return []
    with emitter.nested(f"scf.if {has_raised} {{"):
        emitter.call("malt_catch", [(CONTEXT, POINTER)])
    return [has_raised]


@lowers(p.poll)
def _poll(emitter: Emitter, eqn: JaxprEqn) -> list[str]:
    place = emitter.value(
        f"llvm.getelementptr {CONTEXT}[{Context.WATCH}] : (!llvm.ptr) -> !llvm.ptr, i64"
    )
    watch = emitter.value(f"llvm.load {place} invariant : !llvm.ptr -> !llvm.ptr")
    state = emitter.value(f"llvm.load volatile {watch} : !llvm.ptr -> i64")
    is_due = emitter.value(f"arith.cmpi ne, {state}, {emitter.constant(0)} : i64")
    opening = f"scf.if {emitter.expected(is_due, False)}"

    def run_handlers(is_caught: bool) -> list[str]:
        raised = _call_poll(emitter)
        if SHARE in emitter.declarations:
            emitter.call(SHARE, [(watch, POINTER)])
        return _after_host(emitter, raised, is_caught)

    if eqn.primitive is not p.poll or not eqn.outvars:
        with emitter.nested(f"{opening} {{"):
            return run_handlers(is_caught=False)
    result = emitter.fresh()
    with emitter.nested(f"{result} = {opening} -> (i1) {{", "} else {"):
        emitter.line(f"scf.yield {run_handlers(is_caught=True)[0]} : i1")
    with emitter.nested(""):
        emitter.line(f"scf.yield {emitter.constant(False, BOOL)} : i1")
    return [result]


def _call_poll(emitter: Emitter) -> str:
    """A poll is rare. It must cost its loop no register, and keep no element out of one.

    `preserve_allcc` would save vectors too, but LLVM clears their upper halves as it returns.
    """
    context, convention = [(CONTEXT, POINTER)], "preserve_mostcc"
    if "malt_poll" not in emitter.declarations:
        emitter.declare_llvm("malt_poll", [POINTER], "i32")
        effects = memory_effects(arguments="read", inaccessible="readwrite")
        attributes = f'no_inline, no_unwind, will_return, passthrough = ["cold"], {effects}'
        with emitter.llvm_function(
            f"internal {convention} @poll.saving", context, "i32", attributes
        ):
            emitter.line(f"llvm.return {emitter.call_llvm('malt_poll', context, 'i32')} : i32")
    return emitter.call_llvm("poll.saving", context, "i32", convention)


@lowers(p.extern)
def _extern(emitter: Emitter, eqn: JaxprEqn) -> list[str]:
    if "lowering" in eqn.params:
        return custom.lower(emitter, eqn)
    arguments = [
        (pointer_to(emitter, atom), "!llvm.ptr")
        if is_handle(atom)
        else (emitter.name(atom), type_of(atom.aval))
        for atom in eqn.invars
    ]
    if eqn.params.get("indirect"):
        return [emitter.call_at(arguments[0][0], arguments[1:], type_of(eqn.outvars[0].aval))]
    # Nothing is assumed of it: not from its name, nor from malt's own use of such a function.
    symbol = eqn.params["symbol"]
    attributes = 'passthrough = ["nobuiltin"]' if eqn.params.get("library") else ""
    emitter.declarations.pop(symbol, None)
    result = emitter.call(symbol, arguments, _types([var.aval for var in eqn.outvars]), attributes)
    return [result] if eqn.outvars else []
