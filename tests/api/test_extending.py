"""Users' passes, primitives, dialects and C functions."""

import runpy
import subprocess
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest
from conformance import CASES
from mlir import ir
from mlir.dialects import math as mlir_math
from oracle import ROUNDING, assert_same, refusal
from tiers import sweep

import malt
from malt import extend
from malt.standalone import targets, toolchain

X = np.linspace(0, 1, 7)


@pytest.fixture(scope="module")
def quantum():
    return runpy.run_path(str(Path(__file__).parents[2] / "examples/quantum.py"))


def operations(module, name):
    found = []
    module.operation.walk(lambda op: (found.append(op), ir.WalkResult.ADVANCE)[1])
    return [op for op in found if op.name == name]


def sin_to(other):
    def swap(module):
        for op in operations(module, "math.sin"):
            with ir.InsertionPoint(op), op.location:
                op.result.replace_all_uses_with(other(op.operands[0]))
            op.erase()

    return swap


def wave(x):
    return np.sin(x) + 1


def test_a_python_pass_changes_the_result_and_meets_no_stale_cache():
    assert_same(malt.compile(wave)(X), np.sin(X) + 1, rtol=ROUNDING)
    assert_same(malt.compile(wave, passes=[sin_to(mlir_math.cos)])(X), np.cos(X) + 1, rtol=ROUNDING)
    assert_same(malt.compile(wave, passes=[sin_to(mlir_math.exp)])(X), np.exp(X) + 1, rtol=ROUNDING)
    again = malt.compile(wave, passes=[sin_to(mlir_math.exp)])
    assert_same(again(X), np.exp(X) + 1, rtol=ROUNDING)
    assert again.stats.cache_hits == 1


@pytest.mark.slow
def test_a_pass_applies_to_a_build(tmp_path, c_compiler):
    compiled = malt.compile(wave, passes=[sin_to(mlir_math.cos)])
    compiled.lower("f64").build(tmp_path / "wave")
    assert float(subprocess.check_output([tmp_path / "wave", "0"])) == 2


@pytest.mark.parametrize(
    "pipeline",
    [
        "canonicalize,cse",
        "builtin.module(func.func(convert-linalg-to-loops))",
        "loop-invariant-code-motion",
    ],
)
def test_a_pipeline_keeps_the_meaning(pipeline):
    def total(x, n):
        result = 0.0
        for i in range(n):
            result += (np.sin(x) * 2)[i]
        return result

    compiled = malt.compile(total, passes=[pipeline])
    assert_same(compiled(X, 5), total(X, 5), rtol=ROUNDING)
    with pytest.raises(IndexError):
        compiled(X, 8)


@sweep("case", CASES[::8], quick=CASES[::24], ids=str)
def test_conformance_after_canonicalize(case):
    case.check(passes=["canonicalize", "cse"])


def break_a_type(module):
    operations(module, "math.sin")[0].result.set_type(ir.F32Type.get())


def remove_all(module):
    for op in list(module.body.operations):
        op.erase()


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ("no-such-pass", "the pass `no-such-pass` failed"),
        (break_a_type, "the pass `break_a_type` left IR that is not valid"),
        (remove_all, "the pass `remove_all` removed the function"),
    ],
)
def test_a_bad_pass_is_named(bad, message):
    assert message in refusal(wave, X, passes=["cse", bad]).cause


def test_a_primitive_with_a_derivative():
    def write(mlir, x, *, power):
        exponent = mlir.value(f"arith.constant {power}.0 : f64")
        return mlir.value(f"math.powf {x}, {exponent} : {x.type}")

    cube = extend.Primitive(
        "cube",
        lambda x: x,
        lambda mlir, x: write(mlir, x, power=3),
        jvp=lambda args, tangents: 3 * args[0] ** 2 * tangents[0],
    )
    power = extend.Primitive("power", lambda x, power: x, write)
    assert cube(2.0) == 8
    assert malt.compile(lambda x: power(x, power=2) + power(x, power=4))(2.0) == 20
    assert malt.grad(lambda x: cube(2 * x))(1.0) == 24
    assert malt.grad(malt.grad(lambda x: cube(x)))(2.0) == 12
    assert "`power`" in refusal(malt.grad(lambda x: power(x, power=2)), 1.0).cause


def test_a_primitive_that_gives_an_array():
    def write(mlir, x, out):
        mlir.line(f"linalg.square ins({x} : {x.type}) outs({out} : {out.type})")

    square = extend.Primitive("square", lambda x: x, write)
    compiled = malt.compile(lambda x, n: square(x[:n][::-1]) + 1, dynamic=True)
    for n in (0, 3, 7):
        assert_same(compiled(X, n), X[:n][::-1] ** 2 + 1)


def test_a_lowering_may_use_vectors_and_complex_functions():
    def reverse(mlir, x, out):
        zero = mlir.value("index.constant 0")
        loaded = mlir.value(f"vector.load {x}[{zero}] : {x.type}, vector<2xf64>")
        shuffled = f"vector.shuffle {loaded}, {loaded} [1, 0] : vector<2xf64>, vector<2xf64>"
        mlir.line(f"vector.store {mlir.value(shuffled)}, {out}[{zero}] : {out.type}, vector<2xf64>")

    def root(mlir, z):
        return mlir.value(f"complex.sqrt {z} : {z.type}")

    assert_same(extend.Primitive("reverse", lambda x: x, reverse)(X[:2]), X[1::-1])
    assert_same(
        extend.Primitive("root", lambda z: z, root)(3 + 4j), np.complex128(2 + 1j), rtol=ROUNDING
    )


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda mlir, x: mlir.value(f"math.nonsense {x}"), "MLIR of this function is not valid"),
        (lambda mlir, x: None, "gives 0 values"),
        (
            lambda mlir, x: (
                mlir.declare("func.func private @absent(f64) -> f64")
                or mlir.value(f"func.call @absent({x}) : (f64) -> f64")
            ),
            "a function that this process does not have",
        ),
    ],
)
def test_a_bad_lowering(write, message):
    broken = extend.Primitive("broken", lambda x: x, write)
    assert message in refusal(lambda x: broken(x), 1.0).cause


def test_a_function_of_the_c_library():
    bessel = extend.c_function("jn", ["i32", "f64"], float)
    assert_same(malt.compile(lambda x: bessel(0, x) + bessel(1, 0))(0.0), np.float64(1))
    with pytest.raises(TypeError, match="argument 0 of jn"):
        bessel(0.5, 1.0)
    missing = extend.c_function("no_such_function", [], float)
    assert "cannot be loaded" in refusal(lambda: missing()).cause


@pytest.mark.slow
def test_a_function_of_a_users_library(tmp_path, c_compiler):
    library = tmp_path / 'it\'s a "library": é.so'
    (tmp_path / "code.c").write_text(
        "long scale(double *x, long n, double k)"
        "{ for (long i = 0; i < n; i++) x[i] *= k; return n; }"
    )
    command = toolchain.compiler(targets.platform_of(None, None))
    subprocess.run([*command, "-shared", "-fPIC", tmp_path / "code.c", "-o", library], check=True)
    scale = extend.c_function("scale", ["f64*", "i64", "f64"], int, library=library, writes=[0])

    @malt.compile
    def run(k):
        x = np.arange(6.0)
        return scale(x[::2], 3, k) + x.sum()

    assert run(10.0) == 3 + 69
    run.lower("f64").build(tmp_path / "run")
    assert float(subprocess.check_output([tmp_path / "run", "10"])) == 3 + 69


@pytest.mark.slow
def test_the_quantum_example_against_numpy(quantum, tmp_path, c_compiler):
    index = np.arange(8)

    def gate(state, target, controls, name):
        low = index[index & (target | controls) == controls]
        state[[low, low | target],] = quantum["MATRICES"][name] @ state[[low, low | target],]

    def measure(state, target, draw):
        outcome = bool(draw < np.sum(abs(state[index & target > 0]) ** 2))
        state[(index & target > 0) != outcome] = 0
        state /= np.linalg.norm(state)
        return outcome

    rotate = quantum["rotate"]
    with (
        mock.patch.dict(rotate.py_func.__globals__, gate_p=gate, measure_p=measure),
        jax.enable_x64(True),
    ):
        want = [rotate.py_func(seed) for seed in range(12)]
    assert_same([rotate(seed) for seed in range(12)], want, rtol=ROUNDING)
    seed = max(range(12), key=lambda seed: want[seed][0])
    rotate.lower("i64").build(tmp_path / "rotate")
    printed = subprocess.check_output([tmp_path / "rotate", str(seed)], text=True)
    assert printed.split("\n")[:2] == [str(want[seed][0]), "[0.8 0.2]"] and want[seed][0] > 1


@pytest.mark.slow
def test_inverse_gates_cancel(quantum):
    def gates_left(*passes):
        compiled = malt.compile(quantum["rotate"].py_func, passes=["cse", *passes])
        return compiled.lower(1).mlir.count('"quantum.gate"')

    assert gates_left() - gates_left(quantum["cancel_inverses"]) == 4


def test_a_dialect_must_be_lowered(quantum):
    assert "no pass has lowered `quantum.gate`" in refusal(quantum["rotate"].py_func, 1).cause
