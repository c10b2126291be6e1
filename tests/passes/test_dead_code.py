from ir_text import assert_becomes, assert_stays

from malt.passes.sequence import DEAD_CODE


def test_unused_values_and_buffers_that_are_only_written_go():
    before = """x:&f64[8].
        unused:f64 = load x 0
        scratch:&f64[8] = alloc 8
        store scratch 1.0 0
        store x 2.0 0"""
    assert_becomes(DEAD_CODE, before, "x:&f64[8]. store x 2.0 0")


def test_state_that_only_feeds_itself_goes():
    before = """n:i64.
        a:i64 b:i64 = for[body={ i:i64 s:i64 t:i64.
            u:i64 = add s i
            v:i64 = mul t s
          in (u, v) }] n 0 1
        exit[message=return] True a"""
    expected = """n:i64.
        a:i64 = for[body={ i:i64 s:i64. u:i64 = add s i in (u) }] n 0
        exit[message=return] True a"""
    assert_becomes(DEAD_CODE, before, expected)


def test_an_unused_result_of_a_branch_goes():
    before = """c:bool n:i64.
        a:i64 b:i64 = if[then={. m:i64 = neg n in (m, 1)} otherwise={. in (n, 2)}] c
        exit[message=return] True b"""
    expected = """c:bool n:i64.
        b:i64 = if[then={. in (1)} otherwise={. in (2)}] c
        exit[message=return] True b"""
    assert_becomes(DEAD_CODE, before, expected)


def test_a_loop_that_may_never_end_stays():
    assert_stays(DEAD_CODE, "c:bool. while[body={. in (c)}]")
