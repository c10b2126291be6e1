"""The options of `malt.compile`, the stages, and explicit control flow."""

import inspect
import subprocess
import sys
import threading
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import ROUNDING, check, refusal, sample
from tiers import sweep

import malt

X = np.arange(4.0)
DTYPES = "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()


def iterative_layer(weights, inputs, threshold):
    x = inputs
    while jnp.mean(x) > threshold:
        x = jnp.sin(jnp.dot(weights, x))
        malt.debug.print("x={x}", x=x)
    return x


def numpy_layer(weights, inputs, threshold):
    x = inputs
    while np.mean(x) > threshold:
        x = np.sin(np.dot(weights, x))
        malt.debug.print("x={x}", x=x)
    return x


@pytest.mark.parametrize("function", [iterative_layer, numpy_layer])
def test_layer_is_vectorised_machine_code_without_xla(function, capsys):
    args = (np.eye(64) * 0.5, np.ones(64), 0.1)
    want = numpy_layer(*args)
    printed = capsys.readouterr().out
    events, settings = [], dict(jax.config.values)

    def listen(event, seconds, **_):
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    compiled = malt.compile(autograph=True, cache=False)(function)
    got = compiled(*args)
    assert not [event for event in events if "backend_compile" in event]
    assert dict(jax.config.values) == settings and not jax.config.jax_enable_x64
    assert type(got) is np.ndarray and capsys.readouterr().out == printed
    np.testing.assert_allclose(got, want, rtol=1e-13)

    lowered = compiled.lower(*args)
    assert "scf.while" in lowered.mlir and "linalg.generic" in lowered.mlir
    assert "x double> @malt_sin_" in lowered.llvm_ir and "vector.reduce.fadd" in lowered.llvm_ir

    jax.jit(lambda x: x + 0.125)(1.0)  # the listener does hear XLA
    assert [event for event in events if "backend_compile" in event]


def test_every_stage_is_text():
    def helper(x):
        return x if x[0] > 0 else -x

    lowered = malt.compile(lambda x, n: helper(x)[:n].sum()).lower("f32[n]", "i64")
    assert "def helper" in lowered.source and "&f32[?]" in lowered.jaxpr
    assert "memref<?xf32>" in lowered.mlir and "llvm.func" in lowered.mlir_opt
    assert "define" in lowered.llvm_ir and "malt_entry" in lowered.asm
    assert list(lowered.timings) == ["trace", "fuse", "mlir", "mlir_opt", "llvm", "codegen"]


def test_signatures():
    compiled = malt.compile(lambda a, x, axis: (a @ x).sum(axis))
    assert "memref<?x3xf64>" in compiled.lower("f64[n, 3]", "f64[3]", 0).mlir
    with pytest.raises(ValueError, match="not a signature"):
        compiled.lower("f63[n]", "f64[3]", 0)
    with pytest.raises(malt.CompileError, match="`axis` at compile time"):
        compiled.lower("f64[n,3]", "f64[3]", "i64")


def test_decorator_keeps_the_functions_identity():
    @malt.compile
    def f(x, y=1):
        """Add."""
        return x + y

    assert (f.__name__, f.__doc__, str(inspect.signature(f))) == ("f", "Add.", "(x, y=1)")
    assert f.py_func(1) == f(1) == 2


@malt.compile
def doubled(x):
    return 2 * x


@sweep("dtype", DTYPES, quick=["?", "i1", "f2", "c16"])
def test_every_dtype_in_and_out(dtype):
    x = sample((3, 4), dtype)
    calls = [(a, x[0, 0]) for a in (x, x.T, x[::-1, 1:], x[:, ::2])]
    check(lambda a, s: (a + s, a[1, 1], s, a[::-1]), *calls)


def test_python_scalars_keep_their_types():
    compiled = malt.compile(lambda *values: values)
    values = (True, -(2**63), 1.5, 2 - 1j, None, "text")
    assert [(type(v), v) for v in compiled(*values)] == [(type(v), v) for v in values]


def test_arrays_go_in_without_a_copy():
    compiled = malt.compile(lambda a: a[1:])
    on_jax = jax.device_put(np.ones(5, np.float32))
    assert np.shares_memory(compiled(X), X)
    view = malt.compile(lambda a: np.asarray(a)[1:])(on_jax)
    assert view.ctypes.data == on_jax.unsafe_buffer_pointer() + 4
    assert not view.flags.writeable


@pytest.mark.parametrize(("dynamic", "count"), [(None, 2), (True, 1), (False, 5)])
def test_compilations_for_several_sizes(dynamic, count):
    calls = [(sample((n, 3)), 0.5 * n) for n in (4, 5, 1, 0, 9)]
    compiled = check(
        lambda m, s: (m * s).sum(axis=1), *calls, dynamic=dynamic, cache=False, rtol=ROUNDING
    )
    assert compiled.stats.compilations == count


@pytest.mark.parametrize("axes", [{0: "n"}, ("n",), ({0: "n"}, ("n",))])
def test_abstracted_axes(axes):
    calls = [(sample(n), sample(n, seed=1)) for n in (3, 8, 0)]
    compiled = check(lambda x, y: x + y, *calls, abstracted_axes=axes, cache=False)
    assert compiled.stats.compilations == 1
    with pytest.raises(ValueError, match="axis 0 of `y` has size 3, but `n` is 4"):
        compiled(X, X[:3])


@pytest.mark.parametrize(
    "options", [{"static_argnums": 1}, {"static_argnums": (-1,)}, {"static_argnames": "n"}]
)
def test_static_arguments(options):
    compiled = malt.compile(lambda x, n: x * n, cache=False, **options)
    assert [compiled(1.0, 2), compiled(2.0, n=2), compiled(1.0, 3000), compiled(3.0, 3000)] == [
        2,
        4,
        3000,
        9000,
    ]
    assert compiled.stats.compilations == 2


def test_bad_options():
    with pytest.raises(ValueError, match="`m`, which is not a parameter"):
        malt.compile(lambda n: n, static_argnames="m")
    with pytest.raises(ValueError, match="static_argnums has 1"):
        malt.compile(lambda n: n, static_argnums=1)
    with pytest.raises(TypeError, match="takes a function"):
        malt.compile(3)


@pytest.mark.parametrize("autograph", [False, True])
def test_explicit_control_flow_as_decorators(autograph):
    def f(x, n):
        @malt.for_loop(0, n, 2)
        def summed(i, total, count):
            return total + np.sin(x) * i, count + 1

        @malt.while_loop(lambda k: k < n)
        def doubled(k):
            return 2 * k

        @malt.cond(n > 5)
        def size():
            return 2

        @size.else_if(n > 2)
        def size():
            return 1

        @size.otherwise
        def size():
            return 0

        @malt.switch(n)
        def named(v):
            return v

        @named.branch(3)
        def named(v):
            return -v

        return summed(x, 0), doubled(1), size(), named(1.5)

    check(f, (X, 0), (X, 3), (X, 9), autograph=autograph, rtol=ROUNDING)


@pytest.mark.parametrize("autograph", [False, True])
def test_explicit_control_flow_as_functions(autograph):
    def f(x, n):
        x = malt.for_loop(0, n, lambda i, y: jnp.cos(y) + i, jnp.asarray(x))
        k = malt.while_loop(lambda k: k < n, lambda k: k + 2, 0)
        x = malt.cond(x[0] > 1, lambda y: -y, lambda y: y / 2, x)
        return x, k, malt.switch(n - 1, [lambda: 1.0, lambda: 2.0, lambda: 3.0])

    with jax.enable_x64(True):
        check(f, (X, 0), (X, 2), (X, 9), autograph=autograph, rtol=ROUNDING)


def test_python_control_flow_needs_autograph():
    error = refusal(lambda x: 1 if x[0] > 0 else 2, X, autograph=False)
    assert "autograph=True" in error.hint


def test_sums_keep_their_order_unless_fastmath():
    def f(x):
        total = 0.0
        for v in x:
            total += v * 1.1
        return total

    x = sample(1000)
    assert malt.compile(f)(x) == f(x)
    assert "vector.reduce.fadd" in malt.compile(f, fastmath=True).lower(x).llvm_ir


def test_boundscheck_off():
    compiled = check(lambda x, i: x[i], (X, -1), boundscheck=False)
    assert "IndexError" not in compiled.lower(X, 1).jaxpr


@pytest.mark.slow
def test_other_threads_run_during_a_long_call():
    @malt.compile
    def wait(flag, trips):
        x = 0.0
        for i in range(trips):
            x = np.sin(x + i)
            flag[0] = 1
        flag[0] = 2
        return x

    flag = np.zeros(1)
    wait(np.zeros(1), 1)
    worker = threading.Thread(target=wait, args=(flag, 2 * 10**7))
    worker.start()
    progress = 0
    while worker.is_alive():
        progress += flag[0] != 2
        time.sleep(0.001)
    assert progress > 5


def test_disable_and_import_are_light(monkeypatch):
    monkeypatch.setenv("MALT_DISABLE", "1")
    assert malt.compile(lambda: time.time())() > 0
    program = (
        "import sys, malt; malt.compile(abs)\n"
        "print({'jax', 'mlir', 'llvmlite', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_report_tells_what_became_of_each_line():
    def f(a, x, n):
        y = np.exp(a * 2) + 1
        z = y @ a
        for i in range(1, n):
            x[i] = x[i - 1] / z[0, 0]

    lines = malt.compile(f).lower("f64[400,400]", "f64[n]", "i64").report.splitlines()
    remarks = {line.split(": ")[1]: remark for line, remark in zip(lines[::2], lines[1::2])}
    assert all(
        word in remarks["y = np.exp(a * 2) + 1"] for word in ("fused", "vectorised", "threaded")
    )
    assert "calls dgemm" in remarks["z = y @ a"]
    recurrence = remarks["x[i] = x[i - 1] / z[0, 0]"]
    assert "IndexError" in recurrence and "vectorised" not in recurrence
