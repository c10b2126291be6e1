"""Flax, Equinox, Optax and Diffrax, as their users write them."""

import functools
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax_oracle import check_eagerly, numbers
from oracle import refusal

import malt

nn, nnx, train_state, eqx, optax, diffrax = map(
    pytest.importorskip,
    ["flax.linen", "flax.nnx", "flax.training.train_state", "equinox", "optax", "diffrax"],
)

KEY = jax.random.key(0)
LIMIT = 1.0


def filled(make):
    """What `make` gives, with other numbers: running its initialisers would take seconds."""
    return jax.tree.map(lambda x: numbers(*x.shape, seed=x.size), jax.eval_shape(make))


class Clipped(nn.Module):
    width: int = 4

    @nn.compact
    def __call__(self, x):
        for _ in range(2):
            x = nn.Dense(self.width)(x)
        if (size := jnp.linalg.norm(x)) > LIMIT:
            x = x / size
        return nn.Dense(2)(x)


CLIPPED = Clipped()


@functools.cache
def parameters(module):
    return filled(lambda: module.init(KEY, jnp.zeros(3)))


class Unclipped(Clipped):
    """It has the same parameters, and JAX can trace it."""

    @nn.compact
    def __call__(self, x):
        x = nn.Dense(self.width)(x)
        x = nn.Dense(self.width)(x)
        return nn.Dense(2)(x)


def test_an_if_in_a_module_follows_its_data_and_its_globals(monkeypatch):
    def apply(params, x):
        return CLIPPED.apply(params, x), jax.grad(lambda p: CLIPPED.apply(p, x).sum())(params)

    call = (parameters(Unclipped()), numbers(3))
    compiled = check_eagerly(apply, call)
    monkeypatch.setitem(globals(), "LIMIT", 1e6)
    check_eagerly(apply, call, compiled=compiled)


class Repeating(nn.Module):
    def setup(self):
        self.first, self.second = nn.Dense(3), nn.Dense(3)

    def __call__(self, x):
        if self.is_initializing():
            return self.first(x) + self.second(x)
        x = self.first(x) if x.sum() > 0 else self.second(x)
        count = 0
        while abs(x).max() > 0.05 and count < 5:
            x, count = 0.3 * jnp.tanh(self.first(x)), count + 1
        return x


class Choosing(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(4)(x) if x.sum() > 0 else nn.Dense(4)(-x)


@pytest.mark.slow
def test_submodules_in_branches_and_loops():
    params = parameters(Repeating())
    calls = [(Repeating(), params, x) for x in (numbers(3), -numbers(3))]
    check_eagerly(lambda module, params, x: module.apply(params, x), *calls)
    error = refusal(lambda p, x: Choosing().apply(p, x), parameters(Unclipped()), numbers(3))
    assert "before the branch" in str(error)


@pytest.mark.slow
def test_training_keeps_the_best_parameters():
    def train(state, x, y):
        best, lowest = state.params, jnp.inf
        for _ in range(6):
            loss, slopes = jax.value_and_grad(lambda p: jnp.mean((state.apply_fn(p, x) - y) ** 2))(
                state.params
            )
            if loss < lowest:
                best, lowest = state.params, loss
            if loss < 0.05:
                break
            state = state.apply_gradients(grads=slopes)
        return best, state.params, state.opt_state, int(state.step), lowest

    module = Unclipped()
    state = train_state.TrainState.create(
        apply_fn=module.apply, params=parameters(module), tx=optax.adam(0.1)
    )
    check_eagerly(train, (state, numbers(5, 3), numbers(5, 2)))


class Normalising(nnx.Module):
    def __init__(self):
        self.norm = nnx.BatchNorm(3, rngs=nnx.Rngs(0))
        self.scale, self.calls = nnx.Param(jnp.full((), 2.0)), nnx.Variable(jnp.int32(0))

    def __call__(self, x):
        self.calls[...] += 1
        x = self.norm(x) * self.scale
        return x / x.max() if x.max() > 1 else x


@pytest.mark.slow
def test_nnx_modules_change_in_place():
    def train(model, optimiser, x):
        for _ in range(3):
            loss, slopes = nnx.value_and_grad(lambda m: jnp.mean((m(x) - x) ** 2))(model)
            optimiser.update(model, slopes)
        return loss, model(x), Normalising()

    def call():
        model = Normalising()
        return model, nnx.Optimizer(model, descent, wrt=nnx.Param), numbers(4, 3)

    descent = optax.sgd(0.1)
    compiled = check_eagerly(train, call, call)
    assert not compiled.stats.reasons
    compiled(*(args := call()))
    assert args[0](numbers(4, 3)).shape == (4, 3) and args[0].calls[...] == 5


class Squashing(eqx.Module):
    weights: list
    gain: int = eqx.field(static=True)

    def __init__(self, w):
        self.weights, self.gain = [], 2
        for each in (w, w.T):
            self.weights.append(each)

    def __call__(self, x):
        for w in self.weights:
            x = self.squash(w @ x)
        return x * self.gain

    def squash(self, x):
        while abs(x).max() > 0.5:
            x = x * 0.7
        return x


@eqx.filter_value_and_grad
def squared(model, x):
    return jnp.sum(model(x) ** 2)


def test_equinox_modules_are_made_differentiated_and_carried():
    def train(w, x):
        model = Squashing(w)
        for _ in range(2):
            loss, slopes = squared(model, x)
            model = eqx.apply_updates(model, jax.tree.map(lambda g: -0.1 * g, slopes))
        return model, loss

    check_eagerly(train, (numbers(3, 3), 3 * numbers(3)))


def falling(count):
    return 0.1 if count < 2 else 0.01


@pytest.mark.slow
def test_a_schedule_in_an_optimiser_from_outside_is_rewritten():
    def descend(w):
        state = optimiser.init(w)
        for _ in range(4):
            updates, state = optimiser.update(w, state)
            w = optax.apply_updates(w, updates)
        return w, state

    optimiser = optax.chain(optax.clip(1.0), optax.sgd(falling, momentum=0.9))
    check_eagerly(descend, (numbers(3),))


@pytest.mark.slow
def test_diffrax_solves_a_field_with_an_if():
    @malt.compile(nopython=True)
    def solve(start):
        term = diffrax.ODETerm(lambda t, y, _: -y if t < 0.5 else y)
        found = diffrax.diffeqsolve(term, diffrax.Euler(), 0.0, 1.0, 0.125, start)
        return found.ys, found.stats["num_steps"]

    ys, steps = solve(start := numbers(2))
    np.testing.assert_allclose(ys[0], start * (0.875 * 1.125) ** 4, 1e-5)
    assert steps == 8


@pytest.mark.slow
def test_a_library_reads_its_files_on_every_call(tmp_path):
    path = str(tmp_path / "weights.eqx")
    load = malt.compile(lambda like: eqx.tree_deserialise_leaves(path, like))
    for seed in range(2):
        eqx.tree_serialise_leaves(path, numbers(2, seed=seed))
        np.testing.assert_array_equal(load(jnp.zeros(2)), numbers(2, seed=seed))


def test_any_installed_package_that_requires_jax_is_left_to_it(tmp_path, monkeypatch):
    site = tmp_path / "site-packages"
    (site / "tiny_layers-1.dist-info").mkdir(parents=True)
    (site / "tiny_layers-1.dist-info/METADATA").write_text(
        "Name: tiny_layers\nRequires-Dist: jax\n"
    )
    (site / "tiny_layers.py").write_text(
        "import jax\n"
        "class Layer:\n"
        "    def run(self, x):\n"
        "        assert isinstance(x, jax.Array) and 'x' in locals()\n"
        "        self.last = self.forward(x)\n"
        "        return self.last\n"
    )
    monkeypatch.syspath_prepend(site)
    monkeypatch.delitem(sys.modules, "tiny_layers", raising=False)

    class Folding(__import__("tiny_layers").Layer):
        def forward(self, x):
            return x if x.sum() > 0 else -x

    layer = Folding()
    result = malt.compile(lambda layer, x: layer.run(x), nopython=True)(layer, -jnp.ones(2))
    assert result.tolist() == layer.last.tolist() == [1, 1] and type(layer) is Folding


class Tempered(eqx.Module):
    weights: jax.Array
    temperature: float


@nnx.jit
def forward(model, x):
    return model(x)


class Scale(nnx.Param):
    def doubled(self):
        return 2 * self[...]


class Narrow(Scale):
    pass


class Scaled(nnx.Module):
    def __init__(self):
        self.wide, self.narrow = Scale(jnp.ones(3)), Narrow(jnp.ones(3))

    def __call__(self, x):
        return x * self.wide.doubled() * self.narrow[...]


def test_equinox_does_not_train_a_python_float():
    @malt.compile
    def step(model):
        slopes = eqx.filter_grad(lambda m: jnp.sum(m.weights / m.temperature))(model)
        return eqx.apply_updates(model, slopes).temperature

    assert [step(Tempered(jnp.ones(3), each)) for each in (1.0, 2.0, 1.0)] == [1.0, 2.0, 1.0]


def test_a_train_state_is_fed_back_and_keeps_its_optimiser():
    start = malt.compile(
        lambda w, rate: train_state.TrainState.create(apply_fn=None, params=w, tx=optax.sgd(rate))
    )
    step = malt.compile(lambda state, slope: state.apply_gradients(grads={"w": slope}))
    state = start({"w": jnp.ones(3)}, 0.25)
    for _ in range(3):
        state = step(state, jnp.ones(3))
    state = state.apply_gradients(grads={"w": jnp.ones(3)})
    assert state.step == 4 and not state.params["w"].any()


def test_nnx_jit_and_the_users_own_variable_classes():
    def function(model, x):
        return forward(model, x), len(jax.tree.leaves(nnx.state(model, Scale)))

    result, count = malt.compile(function)(Scaled(), jnp.ones(3))
    assert result.tolist() == [2, 2, 2] and count == 2


def test_a_field_that_only_passes_through_keeps_its_type():
    @pytest.importorskip("flax.struct").dataclass
    class Clock:
        time: float
        log: np.ndarray

    def tick(clock, x):
        return clock.replace(time=clock.time + 0.1), x

    clock, _ = malt.compile(tick)(Clock(0.2, np.arange(3.0)), jnp.ones(3))
    assert (type(clock.time), clock.time, clock.log.dtype) == (float, 0.2 + 0.1, np.float64)
