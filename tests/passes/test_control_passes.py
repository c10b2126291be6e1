"""The passes that reshape branches and loops: breaks, if-conversion, threading and polls."""

from ir_text import after, assert_becomes, assert_stays

from malt.ir import primitives as p
from malt.ir.walk import equations
from malt.passes.sequence import BREAKS, IF_CONVERSION, INTERRUPTS, PARALLEL


def operations(jaxpr):
    return [eqn.primitive for eqn in equations(jaxpr)]


def test_what_leaves_by_a_break_is_carried_apart():
    before = """n:i64.
        last:i64 = while[body={ d:i64.
            found:bool = eq d n
            go:bool e:i64 = if[then={. in (False, d)}
                otherwise={. f:i64 = add d 1 in (True, f)}] found
          in (go, e) }] 0"""
    expected = """n:i64.
        round:i64 last:i64 = while[body={ d:i64 unused:i64.
            found:bool = eq d n
            go:bool e:i64 g:bool h:i64 = if[then={.
                  u:bool = undefined
                  v:i64 = undefined
                in (False, d, u, v)}
                otherwise={. f:i64 = add d 1 in (True, f, True, f)}] found
          in (go, h, e) }] 0 0"""
    assert_becomes(BREAKS, before, expected)


CHECKED_ARM = """c:bool n:i64.
    r:i64 = if[otherwise={. in (n)} then={.
        wraps:bool = overflows[op=add] n 1
        exit[message=ERROR] wraps
        m:i64 = add[exact=True] n 1
      in (m)}] c"""


def test_a_short_branch_with_an_overflow_check_becomes_a_select():
    expected = """c:bool n:i64.
        other:bool = not c
        wraps:bool = overflows[op=add] n 1
        fits:bool = not wraps
        if[likely=True then={. in ()} otherwise={. exit[message=OverflowError] c in ()}] fits
        m:i64 = add n 1
        r:i64 = select c m n"""
    assert_becomes(IF_CONVERSION, CHECKED_ARM.replace("ERROR", "OverflowError"), expected)


def test_a_branch_with_another_check_stays():
    assert_stays(IF_CONVERSION, CHECKED_ARM.replace("ERROR", "IndexError"))


def shifting_loop(distance, count):
    return f"""x:&f64[?].
        for[body={{ i:i64.
            j:i64 = add[exact=True] i {distance}
            v:f64 = load x j
            store x v i
          in () }}] {count}"""


def test_only_large_loops_with_independent_trips_go_to_threads():
    threaded = after(PARALLEL, shifting_loop(0, 10**6), uses_threads=True)
    assert [eqn.primitive for eqn in threaded.eqns] == [p.parallel]
    assert_stays(PARALLEL, shifting_loop(1, 10**6), uses_threads=True)
    assert_stays(PARALLEL, shifting_loop(0, 100), uses_threads=True)
    assert_stays(PARALLEL, shifting_loop(0, 10**6), uses_threads=False)


def test_a_while_polls_on_every_trip():
    loop = "c:bool. while[PARAMETERS body={. in (c)}]"
    before, expected = loop.replace("PARAMETERS", ""), loop.replace("PARAMETERS", "polls=True")
    assert_becomes(INTERRUPTS, before, expected, is_interruptible=True)
    assert_stays(INTERRUPTS, before, is_interruptible=False)


def test_a_long_counted_loop_polls_between_stretches():
    loop = "n:i64. r:i64 = for[body={ i:i64 s:i64. t:i64 = add s i in (t) }] n 0"
    found = operations(after(INTERRUPTS, loop, is_interruptible=True))
    assert [op for op in found if op in (p.for_, p.poll)] == [p.for_, p.poll, p.for_]


def test_a_loop_that_walks_an_array_needs_no_poll():
    assert_stays(INTERRUPTS, shifting_loop(1, 10**9), is_interruptible=True)
