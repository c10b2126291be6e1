"""Products stay whole until passes have seen them: malt's, and the user's."""

import jax
import numpy as np
import pytest
from jax_oracle import check_jax
from oracle import check
from tiers import sweep

import malt


def whole(*shape):
    return np.random.default_rng(0).integers(-4, 5, shape).astype(float)


def covariances(a, x):
    found = np.zeros((a.shape[1],) * 2)
    for i in range(len(found)):
        found[i, i:] = a[:, i] @ a[:, i:]
    return found


def recurrent(a, x):
    state = np.zeros(len(a))
    for row in x:
        state = (a @ row + state) % 5 + a @ np.resize(state, len(row))
    return state


def both_ways(a, x):
    return (a @ x[0]) @ a


JOINED = {
    covariances: ("joined into products of matrices", (150, 130)),
    recurrent: ("joined into products of matrices", (150, 130)),
    both_ways: ("in one sweep of the matrix", (531, 503)),
}


@sweep("function", JOINED, quick=[both_ways])
def test_products_are_joined(function):
    remark, shape = JOINED[function]
    args = whole(*shape), whole(101, shape[1])
    assert remark in check(function, args).lower(*args).report


def model(a, b, c):
    c += a.sum(axis=1)[:, None]
    for i in range(len(c)):
        c[i, 0] = a[i, 1] * i
    return a @ b.T, (a[:3, :3] @ a[:3, :3]).sum(), c.max()


@sweep("passes", ["canonicalize", "linalg-generalize-named-ops"], quick=["canonicalize"])
def test_a_pass_meets_linalg(passes):
    args = whole(20, 30), whole(40, 30), whole(20, 40)
    text = malt.compile(model).lower(*args).mlir
    assert text.count("linalg.matmul") == 2 and "scf.parallel" in text
    assert '["parallel", "reduction"]' in text and '["parallel", "parallel"]' in text
    lowered = check(model, args, passes=[passes]).lower(*args)
    assert "linalg.matmul" not in lowered.mlir_opt
    assert ("call @function" in lowered.mlir_opt) == (passes == "canonicalize")


@sweep("passes", ["canonicalize", "linalg-generalize-named-ops"], quick=[])
def test_a_pass_meets_a_convolution(passes):
    def convolved(x, k):
        layout = "NHWC", "HWIO", "NHWC"
        return jax.lax.conv_general_dilated(x, k, (2, 1), "SAME", None, (1, 2), layout)

    args = whole(2, 9, 8, 3), whole(3, 2, 3, 5)
    assert "linalg.conv_2d" in malt.compile(convolved).lower(*args).mlir
    check_jax(convolved, args, passes=[passes])


@pytest.mark.slow
def test_a_pair_around_a_loop_with_another_pair():
    def nested(a, b, x):
        u, s = a @ x, x
        for _ in range(len(x) // 200):
            s = ((b @ s) @ b) % 3
        return u, s, x @ a

    check(nested, (whole(512, 512), whole(512, 512) + 1, whole(512)))


def test_sums_on_threads_share_no_cell():
    def spans(a, out):
        for i in range(len(a)):
            out[i] = a[i].max() * 2 + a[i].min()

    args = whole(100_000, 9), np.zeros(100_000)
    assert "memref.alloc(" not in check(spans, args, passes=["cse"]).lower(*args).mlir
