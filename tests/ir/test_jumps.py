"""Jumps out of a region become branches and guarded loops."""

from ir_text import parse

from malt.ir import primitives as p
from malt.ir.dtypes import FLOAT
from malt.ir.jax_api import region
from malt.ir.jumps import Jump, jumps_in, without_jumps
from malt.ir.types import scalar
from malt.ir.verifier import verify
from malt.ir.walk import equations

SEARCH = """x:&f64[8].
for[body={ i:i64.
    v:f64 = load x i
    c:bool = lt v 0.0
    if[then={ . exit[message=jump] True v
      in () } otherwise={ . in () }] c
    store x 1.0 i
  in () }] 8
exit[message=jump] True 0.0"""


def test_a_jump_guards_its_loop_and_what_follows():
    jaxpr = parse(SEARCH)
    for eqn in equations(jaxpr):
        if eqn.primitive is p.exit_:
            eqn.params["message"] = Jump("end")
    routes = {jump: (n, [0]) for n, jump in enumerate(jumps_in(jaxpr.eqns, "end"), 1)}
    eqns, (number, value) = without_jumps(jaxpr.eqns, routes, [scalar(FLOAT)])
    verify(result := region(jaxpr.invars, eqns, []), "jumps")
    assert len(routes) == 2 and not jumps_in(eqns, "end")
    assert (number.aval.dtype.kind, value.aval.dtype) == ("i", FLOAT)
    assert [e.params["guarded"] for e in equations(result) if e.primitive is p.for_] == [True]
