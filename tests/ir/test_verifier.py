import numpy as np
import pytest
from ir_text import parse

import malt
from malt.ir import primitives as p
from malt.ir.jax_api import equation, region
from malt.ir.type_rules import IllFormed
from malt.ir.verifier import verify
from malt.ir.walk import location_of, with_regions
from malt.lowering.mlir.emitter import RULES
from malt.passes import sequence

START = "x:&f64[8] n:i64 c:bool.\n"
ILL_FORMED = {
    "y:f64 = add 1.0 n": r"its operands are \(float64, int64\), and must be \(float64, float64\)",
    "y:f32 = add 1.0 2.0": r"its results are \(float32\)",
    "y:f64 = and 1.0 2.0": "not defined for float64",
    "y:f64 = load x": "its operands are",
    "y:f64 = load n n": "a handle is missing",
    "store x n n": "its operands are",
    "y:i64 = add[exakt=True] n n": "`exakt` is not one of its parameters",
    "y:i64 = add[exact=1] n n": "`exact` is not a `bool`",
    "y:i64 = dim x": "`axis` is missing",
    "y:i64 = dim[axis=1] x": "no such axis",
    "y:&f64[3] = alloc 4": "a size is not the one",
    "if[then={. in ()}] c": "the region `otherwise` is missing",
    "y:i64 = if[then={. in (n)} otherwise={. in (1.0)}] c": "the outputs of its region",
    "if[then={. y:i64 = neg n in ()} otherwise={. in ()}] c\nz:i64 = neg y": "region has ended",
    "y:i64 = for[body={i:i64. in (i)}] n 0": "the inputs of its region",
    "y:i64 = for[guarded=True body={i:i64 s:i64. in (s)}] n 0": "its guards",
    "y:&f64[3] = for[body={i:i64 s:&f64[3]. in (s)}] n x": "its operands are",
    "y:i64 = while[body={s:i64. in (s)}] 0": "the outputs of its region",
    "y:&f64[8] = generate[body={i:i64. store x 1.0 i in (1.0)}] 8": "`store` in its body",
    "y:f64 = graft 1.0": "outlived differentiation",
}


@pytest.mark.parametrize("text", ILL_FORMED)
def test_each_rule_is_enforced(text):
    with pytest.raises(IllFormed, match=f"`planted` left ill-formed IR: .*{ILL_FORMED[text]}"):
        verify(parse(START + text), "planted")


def test_a_variable_is_defined_once():
    jaxpr = parse(START + "y:i64 = neg n")
    verify(jaxpr, "tracing")
    with pytest.raises(IllFormed, match="defined twice"):
        verify(region(jaxpr.invars, jaxpr.eqns * 2, []), "planted")


def without_last_indices(jaxpr):
    eqns = [
        equation(p.load, eqn.invars[:-1], eqn.outvars, {}, location_of(eqn))
        if eqn.primitive is p.load
        else with_regions(eqn, without_last_indices)
        for eqn in jaxpr.eqns
    ]
    return region(jaxpr.invars, eqns, jaxpr.outvars)


def test_a_faulty_pass_is_named_with_the_users_line(monkeypatch):
    monkeypatch.setattr(sequence, "convert_branches", without_last_indices)
    function = lambda x: x[1]
    place = f"{__file__}:{function.__code__.co_firstlineno}"
    with pytest.raises(IllFormed) as caught:
        malt.compile(function)(np.ones(3))
    assert str(caught.value).startswith(
        f"`if_conversion` left ill-formed IR: in `load` from {place}"
    )


def test_each_operation_has_a_lowering_unless_it_says_not():
    assert set(RULES) == {op for op in p.ALL if op.is_lowered}
