from ir_text import parse

from malt.ir.linear import Linear, VariableForms


def forms_in(text):
    jaxpr = parse(text)
    results = [var for eqn in jaxpr.eqns for var in eqn.outvars]
    forms = VariableForms(dict(zip(results, jaxpr.eqns)))
    return jaxpr.invars, results, forms.form


def test_only_exact_and_linear_arithmetic_is_followed():
    (i, j), (_, difference, product, wrapping), form = forms_in(
        """i:i64 j:i64.
        a:i64 = mul[exact=True] i 3
        b:i64 = sub[exact=True] a j
        c:i64 = mul[exact=True] b j
        d:i64 = add i 1"""
    )
    assert form(difference) == Linear(0, {i: 3, j: -1})
    assert form(product) == Linear.of(product)
    assert form(wrapping) == Linear.of(wrapping)


def test_a_long_chain_needs_no_deep_stack():
    steps = "".join(f"v{n + 1}:i64 = add[exact=True] v{n} 1\n" for n in range(5000))
    (start,), results, form = forms_in(f"v0:i64.\n{steps}")
    assert form(results[-1]) == Linear(5000, {start: 1})
