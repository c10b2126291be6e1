from ir_text import assert_becomes, assert_stays

from malt.passes.sequence import FUSION

DOUBLED = """x:&f64[8] y:&f64[8].
    t:&f64[8] = generate[body={ i:i64.
        a:f64 = load x i
        b:f64 = mul a 2.0
      in (b) }] 8
"""


def test_an_element_is_computed_where_it_is_read():
    expected = """x:&f64[8] y:&f64[8].
        a:f64 = load x 3
        b:f64 = mul a 2.0
        store y b 0"""
    assert_becomes(FUSION, DOUBLED + "v:f64 = load t 3\nstore y v 0", expected)


def test_not_past_a_write_to_what_it_reads():
    assert_stays(FUSION, DOUBLED + "store x 0.0 3\nv:f64 = load t 3\nstore y v 0")


def test_past_a_write_to_another_argument_unless_they_may_overlap():
    before = DOUBLED + "store y 0.0 3\nv:f64 = load t 3\nstore y v 0"
    expected = """x:&f64[8] y:&f64[8].
        store y 0.0 3
        a:f64 = load x 3
        b:f64 = mul a 2.0
        store y b 0"""
    assert_becomes(FUSION, before, expected)
    assert_stays(FUSION, before, arguments_overlap=True)


def test_an_array_that_leaves_is_made():
    assert_stays(FUSION, DOUBLED + "v:f64 = load t 3\nexit[message=return] True t v")


def test_not_into_a_loop_that_would_repeat_it():
    assert_stays(FUSION, DOUBLED + "for[body={ j:i64. v:f64 = load t 3\nstore y v j in () }] 8")
