"""The signatures, side effects and errors of `grad`, `vjp`, `vmap`, `checkpoint` and their kin."""

import functools
import pickle
import subprocess
import sys
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from derivative_oracle import check_derivatives, check_second_derivatives
from oracle import ROUNDING, assert_same, refusal, sample
from tiers import sweep

import malt


def root(a):
    r = a
    while abs(r * r - a) > 1e-13 * a:
        r = 0.5 * (r + a / r)
    return r


@dataclass
class Layer:
    weights: np.ndarray
    bias: float
    name: str = "dense"

    def loss(self, x):
        return np.sum((self.weights * x + self.bias) ** 2)


def test_argnums_containers_and_aux():
    def function(layer, scale, extra, *, shift):
        return layer.loss(extra["x"][0]) * scale + shift, {"count": 3, "scale": scale}

    layer, x = Layer(np.array([1.0, 2.0]), 0.5), np.array([3.0, -1.0])
    differentiated = malt.value_and_grad(function, argnums=(0, -1), has_aux=True)
    (value, aux), gradients = differentiated(layer, 2, {"x": [x], "no": None}, shift=1.0)
    rest = 4 * (layer.weights * x + 0.5)
    assert (value, aux) == (2 * layer.loss(x) + 1, {"count": 3, "scale": 2})
    assert_same(gradients, (Layer(rest * x, rest.sum()), {"x": [rest * layer.weights], "no": None}))


def test_a_method_sees_its_object_change():
    layer, x = Layer(np.ones(2), 0.0), np.array([1.0, 2.0])
    gradient = malt.grad(layer.loss)
    assert_same(gradient(x), 2 * x)
    layer.bias = 1.0
    assert_same(gradient(x), 2 * x + 2)


def test_one_array_as_two_arguments():
    x = sample(4)
    assert_same(malt.grad(lambda a, b: a @ (b * b))(x, x), x * x)
    assert_same(malt.compile(lambda x: malt.grad(lambda a: a @ (x * x))(x))(x), x * x)


def test_a_long_list_of_floats():
    values = sample(40).tolist()
    assert malt.grad(lambda xs: sum(x * x for x in xs))(values) == [2 * x for x in values]


def test_complex_numbers_follow_jax():
    assert malt.grad(lambda z: abs(z) ** 2)(3 + 4j) == pytest.approx(6 - 8j)
    assert malt.grad(lambda z: z**3, holomorphic=True)(1 + 1j) == pytest.approx(6j)
    z = sample(2, complex)
    assert_same(
        malt.jacobian(lambda z: z * z[::-1], holomorphic=True)(z),
        np.array([z[::-1]] * 2),
        rtol=ROUNDING,
    )


def test_an_optimisation_loop_is_one_native_call():
    @malt.compile(cache=False)
    def descend(x, target):
        loss = malt.value_and_grad(lambda x: (root(x) - target) ** 2)
        for _ in range(2000):
            value, slope = loss(x)
            if value < 1e-20:
                break
            x -= 4 * slope
        return x

    assert descend(1.0, 3.0) == pytest.approx(9)
    assert descend(2.0, 2.0) == pytest.approx(4) and descend.stats.compilations == 1


def test_making_the_same_gradient_again_compiles_nothing():
    assert malt.grad(root) is malt.grad(root)
    made = [malt.grad(lambda x: scale * x * x) for scale in (1.0, 2.0, 3.0)]
    found = [malt.grad((lambda k: lambda x: k * x * x)(k))(1.0) for k in (1.0, 2.0, 3.0, 4.0)]
    assert found == [2, 4, 6, 8] and [each(1.0) for each in made] == [6, 6, 6]
    assert made[1].func is made[2].func
    assert malt.grad(functools.partial(lambda k, x: k * x, 5.0))(1.0) == 5


@pytest.mark.slow
def test_gradients_pickle_and_ignore_the_switch_to_plain_python():
    assert pickle.loads(pickle.dumps(malt.grad(root)))(4.0) == pytest.approx(0.25)
    code = "import malt, numpy; print(malt.grad(numpy.sin)(0.0))"
    found = subprocess.run(
        ["env", "MALT_DISABLE=1", sys.executable, "-c", code], capture_output=True
    )
    assert found.stdout == b"1.0\n"


def noisy(x, log, rng):
    print("called")
    x *= 2
    log["calls"] += 1
    log["seen"].append(x[0])
    return np.sum(x * x * rng.random(2))


@pytest.mark.parametrize(
    "differentiate",
    [
        lambda x, *rest: malt.grad(noisy)(x, *rest),
        lambda x, *rest: malt.jacobian(lambda x, *r: noisy(x, *r) * np.ones(3))(x, *rest)[2],
        lambda x, *rest: malt.vjp(lambda x: noisy(x, *rest), x)[1](1.0)[0],
    ],
)
def test_side_effects_happen_once(differentiate, capsys):
    x, log, rng = np.array([1.0, 2.0]), {"calls": 0, "seen": []}, np.random.default_rng(0)
    gradient, draws = differentiate(x, log, rng), np.random.default_rng(0).random(3)
    assert_same(gradient, 8 * np.array([1, 2]) * draws[:2])
    assert_same((x, log), (np.array([2.0, 4.0]), {"calls": 1, "seen": [np.float64(2)]}))
    assert rng.random() == draws[2] and capsys.readouterr().out == "called\n"


def test_changes_to_a_differentiated_container_reach_the_caller():
    def function(state):
        state["last"] = state["x"][0] * 2
        return state["x"].sum()

    state = {"x": (x := sample(2)), "last": 0.0}
    assert_same(malt.grad(function)(state), {"x": np.ones(2), "last": np.float64(0)})
    assert state["x"] is x and state["last"] == 2 * x[0]


def test_exceptions_come_through_with_earlier_writes():
    def function(x, i):
        x[0] = 7
        return x[i]

    x = np.zeros((2, 2))[:, 0]
    with pytest.raises(IndexError):
        malt.grad(function)(x, 5)
    assert x[0] == 7


@pytest.mark.slow
def test_a_pullback_outlives_its_call_and_its_arguments():
    def function(x, matrix):
        y = np.exp(x)
        for _ in range(3):
            y = np.sin(matrix @ y)
        return y * x

    x, matrix = sample(3), sample((3, 3))
    want = malt.jacobian(function)(x, matrix)
    value, pullback = malt.vjp(function, x, matrix)
    x[:] = matrix[:] = value[:] = 0
    assert_same(np.array([pullback(row)[0] for row in np.eye(3)]), want, rtol=ROUNDING)
    with pytest.raises(ValueError, match=r"expected the shape \(3,\), got \(2,\)"):
        pullback(np.ones(2))
    with pytest.raises(TypeError, match="expected a number or an array"):
        pullback(None)


@pytest.mark.slow
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("count", [1, 5])
def test_jacobian_blocks(count, dynamic):
    def function(x, y):
        return {"a": jnp.outer(x, x)[:count] * y, "b": jnp.sum(x) * y}

    x = sample(5)
    with jax.enable_x64(True):
        want = jax.tree.map(np.asarray, jax.jacobian(function, (0, 1))(x, 2.0))
    got = malt.compile(malt.jacobian(function, (0, 1)), dynamic=dynamic)(x, 2.0)
    assert_same(jax.tree.map(np.asarray, got), want, rtol=ROUNDING)


def writes_to_second(a, b):
    b[0] = 1.0
    return a.sum()


@pytest.mark.parametrize(
    ("function", "args", "words"),
    [
        (malt.grad(root), (4,), "argument 0 holds `int64` values, which have no derivative"),
        (malt.grad(lambda p: p[0]), ((1.0, np.arange(2)),), "holds `int64` values"),
        (malt.grad(lambda x: x * 2), (np.ones(2),), "needs a scalar result"),
        (malt.grad(lambda x: int(x)), (1.0,), "the result holds `int64`"),
        (malt.grad(lambda x: x * 1j), (1.0,), "pass holomorphic=True"),
        (malt.grad(root, 1), (1.0,), "the call has 1 by position"),
        (malt.grad(lambda s: 1.0), ("text",), "is a `str`, which has no derivative"),
        (lambda x: malt.grad(writes_to_second)(x, x[::-1]), (np.ones(2),), "may share memory"),
        (malt.grad(writes_to_second), (np.ones(2),) * 2, "may share memory"),
        (
            malt.grad(malt.checkpoint(lambda x: x * np.random.rand())),
            (1.0,),
            "draws random numbers",
        ),
    ],
)
def test_refusals(function, args, words):
    error = refusal(function, *args)
    assert words in str(error) and "test_transforms.py" in str(error)


def test_mismatched_tangents():
    with pytest.raises(ValueError, match="the tangents do not match"):
        malt.jvp(np.sin, (np.ones(2),), (np.ones(3),))
    with pytest.raises(TypeError, match="must return"):
        malt.grad(root, has_aux=True)(2.0)
    assert_same(
        malt.grad(lambda p: p[0] * p[1], allow_int=True)((2.0, 3)), (np.float64(3), np.int64(0))
    )


def advance(u, w, rate):
    print("step")
    for _ in range(3):
        w[1:-1] = u[1:-1] + rate[0] * np.sin(u[2:] * u[:-2])
        u, w = w, u
    return u, w


def simulate(x):
    u, w, total = x.copy(), x.copy(), 0.0

    def damp(rows):
        nonlocal total
        rows[::2] *= np.cos(rows[0])
        total += rows @ x

    for _ in range(3):
        u, w = malt.checkpoint(advance)(u, w, x[::-3])
        malt.checkpoint(damp)(u[::-1])
    return np.sum(u * w) + total


def simulate_plainly(x):
    u, w, total = x.copy(), x.copy(), 0.0
    for _ in range(3):
        u, w = advance(u, w, x[::-3])
        u[::-2] *= np.cos(u[-1])
        total += u[::-1] @ x
    return np.sum(u * w) + total


@sweep("dynamic", [False, True], quick=[False])
def test_checkpoint_changes_no_value_and_repeats_no_print(dynamic, capsys):
    x = sample(7) / 2
    got = malt.compile(malt.value_and_grad(simulate), dynamic=dynamic)(x)
    assert capsys.readouterr().out == "step\n" * 3
    assert_same(got, malt.value_and_grad(simulate_plainly)(x), rtol=ROUNDING)


@pytest.mark.slow
def test_checkpoint_in_forward_mode_and_twice_over():
    x, step = sample(7) / 2, malt.checkpoint(lambda u: np.sin(u * u[::-1]))
    assert_same(*(malt.jvp(f, (x,), (x,)) for f in (simulate, simulate_plainly)), rtol=ROUNDING)
    check_second_derivatives(lambda x: np.sum(step(step(x))), x)


def tape_bytes(function, *args):
    return sum(np.asarray(each).nbytes for each in malt.vjp(function, *args)[1]._residuals)


@pytest.mark.slow
def test_the_tape_holds_only_what_is_needed():
    def steps(u, change, count):
        for _ in range(count):
            u = change(u)
        return u

    def substitute(lower):
        x = np.ones(len(lower))
        for i in range(len(x)):
            x[i] -= lower[i, :i] @ x[:i]
        return x

    u, chunk = sample(1000), malt.checkpoint(lambda u: steps(u, np.sin, 20))
    assert tape_bytes(lambda u: steps(u, lambda u: u - np.roll(u, 1) / 2, 400), u) < 2 * u.nbytes
    assert 400 * u.nbytes < tape_bytes(lambda u: steps(u, np.sin, 400), u) < 405 * u.nbytes
    assert tape_bytes(lambda u: steps(u, chunk, 20), u) < 22 * u.nbytes
    assert tape_bytes(substitute, lower := sample((200, 200))) < 1.05 * lower.nbytes


def collatz(n):
    steps = 0
    while n != 1:
        n, steps = n // 2 if n % 2 == 0 else 3 * n + 1, steps + 1
    return steps


def test_vmap_over_data_dependent_loops_is_threaded():
    starts, mapped = np.arange(1, 3000), malt.vmap(lambda n: collatz(int(n)))
    assert mapped(starts).tolist() == list(map(collatz, starts.tolist()))
    assert "threaded" in mapped.lower(starts).report


def settle(row, limit):
    if row[0] > limit:
        raise ValueError(f"{row[0]:.0f} is too large")
    while row.sum() > 1:
        row = np.sqrt(row) / 3 + row[::-1] / 4
    return row @ row


@pytest.mark.slow
def test_vmap_raises_the_first_error_and_composes_with_grad():
    rows = np.arange(1.0, 6001).reshape(-1, 3)
    for limit in (20, 4001):
        with pytest.raises(ValueError, match=f"^{limit + 2} is too large"):
            malt.vmap(settle, (0, None))(rows, limit)
    each = malt.vmap(malt.grad(settle), (0, None))
    assert "threaded" in each.lower(rows, 1e9).report
    whole = malt.grad(lambda rows: malt.vmap(settle, (0, None))(rows, 1e9).sum())
    want = np.array([malt.grad(settle)(row, 1e9) for row in rows])
    assert_same((each(rows, 1e9), whole(rows)), (want, want), rtol=ROUNDING)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("count", [0, 1, 4])
def test_vmap_axes(count, dynamic):
    def function(pair, scale, *, shift):
        return {"sum": pair["a"] * pair["b"] * scale + shift, "same": scale}, jnp.sum(pair["a"])

    axes = {"in_axes": ({"a": 1, "b": None}, None), "out_axes": ({"sum": -1, "same": None}, 0)}
    args, shift = ({"a": sample((3, count)), "b": sample((2, 1))}, 2.0), sample(count)
    got = malt.compile(malt.vmap(function, **axes), dynamic=dynamic)(*args, shift=shift)
    with jax.enable_x64(True):
        want = jax.vmap(function, **axes)(*args, shift=shift)
    jax.tree.map(lambda a, b: assert_same(np.asarray(a), np.asarray(b), rtol=ROUNDING), got, want)


@pytest.mark.slow
def test_vmap_nested_in_place_and_with_sizes_from_data():
    x = sample((3, 4))
    assert_same(malt.vmap(malt.vmap(root))(x * x), abs(x), rtol=ROUNDING)
    kept = malt.vmap(lambda row: row[row < row.max()])
    assert_same(kept(x), np.array([row[row < row.max()] for row in x]))
    check_derivatives(lambda x: kept(x), (x,))
    with pytest.raises(ValueError):
        malt.vmap(lambda row: row[row > 0])(x)
    malt.vmap(lambda row: row.sort())(copy := x.copy())
    assert_same(copy, np.sort(x))
    with pytest.raises(ValueError, match="sizes 3 and 4"):
        malt.vmap(np.dot)(x, x.T)


@malt.compile
def roots(params, x):
    return {"y": np.array([root(params["a"] * v) for v in x]), "count": len(x)}


@pytest.mark.slow
def test_inside_jax():
    def loss(a, x):
        return jnp.sum(jnp.sin(roots({"a": a}, x)["y"]))

    def twin(a, x):
        return jnp.sum(jnp.sin(jnp.sqrt(a * x)))

    xs = abs(sample((2, 3)))
    for transform in (
        jax.jit,
        jax.grad,
        lambda f: jax.jit(jax.value_and_grad(f, (0, 1))),
        lambda f: jax.jit(jax.hessian(f, 1)),
        lambda f: lambda a, _: jax.jit(jax.vmap(jax.grad(f), (None, 0)))(a, xs),
        lambda f: lambda a, _: jax.grad(lambda a: jax.vmap(f, (None, 1))(a, xs).sum())(a),
    ):
        jax.config.update("jax_enable_x64", True)
        try:
            got, want = (transform(f)(2.0, jnp.asarray(xs[0])) for f in (loss, twin))
            jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=1e-8), got, want)
        finally:
            jax.config.update("jax_enable_x64", False)


@pytest.mark.slow
def test_inside_jax_in_single_precision():
    @malt.compile
    def grow(x, key):
        y = np.asarray(x, np.float64) + jax.random.uniform(key)
        while y.sum() < 100:
            y = y * x
        return y

    x, key = jnp.array([1.5, 2.0]), jax.random.key(0)
    got = jax.jit(jax.grad(lambda x, key: grow(x, key).sum()))(x, key)
    assert got.dtype == np.float32
    np.testing.assert_allclose(got, malt.grad(lambda x: grow(x, key).sum())(x), 1e-5)
    with pytest.raises(malt.CompileError, match="JAX needs it beforehand"):
        jax.jit(malt.compile(lambda x: x[x > 0]))(x)


LENGTH = 2


def test_inside_jax_numpy_arguments_stay_wide_and_globals_are_followed(monkeypatch):
    @malt.compile
    def weighted(x, times, count):
        return (x * (times - times[0]) + (count - 2**40))[:LENGTH]

    x, rest = jnp.ones(3), (1.7e9 + np.arange(3.0), np.array(2**40))
    assert jax.jit(lambda x: weighted(x, *rest))(x).tolist() == [0, 1]
    monkeypatch.setitem(globals(), "LENGTH", 3)
    assert jax.grad(lambda x: weighted(x, *rest).sum())(x).tolist() == [0, 1, 2]


def test_inside_jax_effects_are_refused():
    def counts(x, count):
        count += 1
        return x

    with pytest.raises(malt.CompileError, match="writes to an array from outside\n *count \\+= 1"):
        jax.grad(malt.compile(counts))(1.0, np.zeros(1))
    with pytest.raises(malt.CompileError, match="draws NumPy's random numbers"):
        jax.grad(malt.compile(lambda x: x * np.random.rand()))(1.0)


def test_the_jacobian_of_a_trajectory_that_is_kept_in_a_list():
    def trajectory(y):
        states = []
        while y[0] < 4:
            y = 2 * y
            states.append(y)
        return np.array(states)

    jacobian = malt.jacobian(trajectory)
    assert np.array_equal(jacobian(np.ones(2)), [2 * np.eye(2), 4 * np.eye(2)])
    with pytest.raises(malt.CompileError, match="empty list"):
        jacobian(np.full(2, 5.0))


def test_a_second_derivative_through_a_costly_function_in_a_while_loop():
    def total(k, n):
        s = 0.0
        while (n := n - 1) >= 0:
            s += np.exp(k * n)
        return s

    assert malt.grad(malt.grad(total))(1.0, 3) == pytest.approx(np.e + 4 * np.e**2)
