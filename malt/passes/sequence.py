"""The passes in their order, and the driver that times and verifies each."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from malt.ir import primitives as p
from malt.ir.aliasing import Aliasing
from malt.ir.jax_api import Jaxpr, JaxprEqn
from malt.ir.linking import every_equation, with_functions
from malt.ir.verifier import verify
from malt.ir.walk import body_of, equations
from malt.options import is_set
from malt.passes.breaks import separate_exits
from malt.passes.dead_code import remove_dead_code
from malt.passes.disjoint import mark_disjoint
from malt.passes.fusion import fuse
from malt.passes.if_conversion import convert_branches
from malt.passes.interrupts import with_polls
from malt.passes.loops.checks import hoist_checks
from malt.passes.loops.fission import split_loops
from malt.passes.loops.rows import fuse_rows
from malt.passes.loops.scheduling import schedule
from malt.passes.parallel import parallelise
from malt.passes.products.batching import batch_products
from malt.passes.products.choosing import defer, expand
from malt.passes.products.pairing import pair_products
from malt.passes.small.bytewise import pack_products
from malt.passes.small.carries import carry_in_place
from malt.passes.small.loops import as_loops
from malt.passes.small.weights import lay_out
from malt.passes.structure import raise_nests


@dataclass(frozen=True)
class Settings:
    arguments_overlap: bool = False
    uses_threads: bool = False
    is_interruptible: bool = False
    is_differentiated: bool = False
    may_grow: bool = False
    """Whether speed is worth longer code."""
    is_small: bool = False
    """Whether the target is a microcontroller."""
    has_dsp: bool = False
    lacks_heap: bool = False
    is_structured: bool = False
    """Whether the user's passes follow, and are to choose the order of loops themselves."""

    @property
    def reorders(self) -> bool:
        return self.may_grow and not self.is_structured


@dataclass(frozen=True)
class Pass:
    name: str
    run: Callable[[Jaxpr, Settings], Jaxpr]
    """It is given the program, and then the body of each function."""
    is_whole: bool = False
    """Whether it is given only the program, and goes into the functions itself."""

    def over(self, program: Jaxpr, settings: Settings) -> Jaxpr:
        if self.is_whole:
            return self.run(program, settings)

        def in_function(eqn: JaxprEqn) -> dict[str, Jaxpr]:
            own = replace(settings, arguments_overlap=not eqn.params.get("disjoint"))
            return {"body": self.run(body_of(eqn), own)}

        return with_functions(self.run(program, settings), in_function)


@dataclass(frozen=True)
class Step:
    """What one pass left."""

    name: str
    jaxpr: Jaxpr
    seconds: float


def _join_products(jaxpr: Jaxpr, how: Settings) -> Jaxpr:
    if not how.may_grow or all(eqn.primitive is not p.contract for eqn in equations(jaxpr)):
        return jaxpr
    jaxpr = batch_products(jaxpr, Aliasing(jaxpr, how.arguments_overlap))
    return pair_products(jaxpr, Aliasing(jaxpr, how.arguments_overlap)) if how.reorders else jaxpr


def _choose_products(program: Jaxpr, how: Settings) -> Jaxpr:
    if all(eqn.primitive is not p.contract for eqn in every_equation(program)):
        return program
    if how.is_structured:
        return defer(program)
    return remove_dead_code(
        with_functions(
            expand(program), lambda eqn: {"body": remove_dead_code(expand(body_of(eqn)))}
        )
    )


PRODUCTS = Pass("products", _join_products)
CHOICE = Pass("choice", _choose_products, is_whole=True)
STRUCTURE = Pass(
    "structure",
    lambda jaxpr, how: raise_nests(jaxpr, how.arguments_overlap) if how.is_structured else jaxpr,
)
DEAD_CODE = Pass("dead_code", lambda jaxpr, _: remove_dead_code(jaxpr))
DISJOINT = Pass("disjoint", lambda jaxpr, how: mark_disjoint(jaxpr, how.arguments_overlap))
FUSION = Pass("fusion", lambda jaxpr, how: fuse(jaxpr, how.arguments_overlap, how.is_small))
BREAKS = Pass("breaks", lambda jaxpr, _: separate_exits(jaxpr))
IF_CONVERSION = Pass("if_conversion", lambda jaxpr, _: convert_branches(jaxpr))
ROWS = Pass("rows", lambda jaxpr, how: fuse_rows(jaxpr) if how.reorders else jaxpr)
CHECKS = Pass("checks", lambda jaxpr, how: hoist_checks(jaxpr) if how.may_grow else jaxpr)
SCHEDULE = Pass(
    "schedule", lambda jaxpr, how: schedule(jaxpr, how.arguments_overlap) if how.reorders else jaxpr
)
FISSION = Pass(
    "fission",
    lambda jaxpr, how: split_loops(jaxpr, how.arguments_overlap) if how.uses_threads else jaxpr,
)
PARALLEL = Pass(
    "parallel", lambda jaxpr, how: parallelise(jaxpr, how.arguments_overlap, how.uses_threads)
)
CARRIES = Pass("carries", lambda jaxpr, how: carry_in_place(jaxpr) if how.lacks_heap else jaxpr)
WEIGHTS = Pass("weights", lambda jaxpr, how: lay_out(jaxpr) if how.is_small else jaxpr)
BYTEWISE = Pass(
    "bytewise", lambda jaxpr, how: remove_dead_code(pack_products(jaxpr)) if how.has_dsp else jaxpr
)
LOOPS = Pass(
    "loops", lambda jaxpr, how: as_loops(jaxpr) if how.is_small and not how.is_structured else jaxpr
)
INTERRUPTS = Pass(
    "interrupts", lambda jaxpr, how: with_polls(jaxpr) if how.is_interruptible else jaxpr
)

BEFORE_LOWERING = (
    DEAD_CODE,
    DISJOINT,
    PRODUCTS,
    CHOICE,
    FUSION,
    BREAKS,
    DEAD_CODE,
    ROWS,
    FISSION,
    CHECKS,
    SCHEDULE,
    IF_CONVERSION,
    PARALLEL,
    WEIGHTS,
    LOOPS,
    BYTEWISE,
    STRUCTURE,
    INTERRUPTS,
)
BEFORE_DIFFERENTIATION = (DEAD_CODE, CARRIES, FUSION, DEAD_CODE)
"""So that temporaries need no shadows and no tape."""


def run_passes(passes: Sequence[Pass], jaxpr: Jaxpr, settings: Settings) -> list[Step]:
    is_verified = is_set("MALT_VERIFY")
    if is_verified:
        verify(jaxpr, "tracing", settings.is_differentiated)
    steps = []
    for each in passes:
        start = time.perf_counter()
        jaxpr = each.over(jaxpr, settings)
        steps.append(Step(each.name, jaxpr, time.perf_counter() - start))
        if is_verified:
            verify(jaxpr, each.name, settings.is_differentiated)
    return steps
