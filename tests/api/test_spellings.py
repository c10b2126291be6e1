"""Catalyst's decorator forms, and functions that are typed where Python keeps no source."""

import jax
import numpy as np
import pytest

import malt


def test_decorated_callbacks():
    seen = []

    @malt.pure_callback
    def halved(x) -> float:
        return float(x) / 2

    @malt.debug.callback
    def note(x):
        seen.append(float(x))

    @malt.vmap(in_axes=1)
    def total(column):
        return column.sum()

    @malt.compile
    def function(x):
        note(x[0, 0])
        return total(x) * halved(x[0, 1])

    assert function(np.array([[1.0, 4], [2, 3]])).tolist() == [6, 14] and seen == [1]
    with pytest.raises(TypeError, match="annotate it"):
        malt.pure_callback(lambda x: x)


def test_annotations_are_a_signature():
    def function(a: jax.ShapeDtypeStruct((2, 3), np.float32), n: int, gain: float = 2.0):
        return a * n * gain

    compiled = malt.compile(function)
    assert compiled.lower().mlir == compiled.lower("f32[2,3]", "i64").mlir
