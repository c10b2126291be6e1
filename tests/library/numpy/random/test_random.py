"""Compiled code draws NumPy's own numbers, and leaves a generator in the state that NumPy does."""

import copy
import types

import numpy as np
import pytest
from numpy.random import rand
from numpy.random import seed as reseed
from oracle import assert_raises_like, assert_same, check, expecting, refusal, sample

import malt

SHARED = np.random.default_rng(0)


def state_of(source):
    is_legacy = isinstance(source, np.random.RandomState)
    return source.get_state(legacy=False) if is_legacy else source.bit_generator.state


def types_in(value):
    return [types_in(item) for item in value] if isinstance(value, tuple | list) else type(value)


def check_draws(function, *calls, make=np.random.default_rng, raises=(), **options):
    """Compare `function(source, *call)` to the bit, with its types, errors and final state."""
    compiled = malt.compile(function, **options)
    with expecting(raises) as run_plainly:
        for seed, call in enumerate(calls or [()]):
            (plain, plain_args), (source, args) = ((make(seed), copy.deepcopy(call)) for _ in "ab")
            error, want = run_plainly(function, plain, *plain_args)
            if error is None:
                got = compiled(source, *args)
                assert_same((got, args), (want, plain_args))
                assert types_in(got) == types_in(want)
            else:
                assert_raises_like(error, compiled, source, *args)
            assert_same(state_of(source), state_of(plain))
    return compiled


both_kinds = pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])


@both_kinds
def test_common_distributions(make):
    def draws(rng, n, scale, centres):
        return (
            (rng.random(), rng.random(n), rng.uniform(-1, scale), rng.uniform(centres, 9, (n, 3))),
            (rng.normal(), rng.normal(centres, scale), rng.standard_normal((n, 2))),
            (rng.exponential(scale, n), rng.standard_exponential(), rng.lognormal(size=())),
            (rng.poisson(scale), rng.poisson(30, n), rng.laplace(), rng.gumbel(), rng.logistic()),
        )

    calls = [(n, scale, sample(3)) for n, scale in [(50, 2.0), (0, 0.0), (2, -0.5), (-1, 1.0)]]
    calls += [(1, np.inf, sample(3)), (1, -2.0, sample(3))]
    raises = OverflowError, ValueError
    compiled = check_draws(draws, *calls, make=make, raises=raises, cache=False)
    assert compiled.stats.compilations == 1


def test_other_distributions():
    def draws(rng, x):
        return (
            (rng.gamma(x, 2), rng.standard_gamma(x, 2), rng.beta(x, [1, 2]), rng.chisquare(x)),
            (rng.standard_t(x), rng.f(x, 3), rng.wald(1, x), rng.pareto(x), rng.power(x)),
            (rng.weibull(x), rng.rayleigh(x), rng.vonmises(0, x), rng.standard_cauchy(2)),
            (rng.binomial(9, x), rng.binomial([5, 500], x, (9, 2)), rng.geometric(x), rng.zipf(2)),
        )

    check_draws(draws, (0.3,), (0.0,), (1.5,), (np.nan,), raises=ValueError)


@pytest.mark.slow
@both_kinds
def test_distributions_from_gammas_and_exponentials(make):
    def draws(rng, x, n):
        return (
            (rng.gamma(x, 2, n), rng.standard_gamma(x), rng.weibull(x, n), rng.rayleigh(x, n)),
            (rng.beta(x, [[1e-3], [2]], (2, n)), rng.chisquare(x), rng.standard_t(x, n)),
            (rng.f(x, 3), rng.wald(1, x, n), rng.pareto(x), rng.power(x), rng.standard_cauchy(2)),
            (rng.dirichlet([x, x / 2, x], (2, n)), rng.triangular(0, x, 9, n)),
        )

    calls = [(x, 500) for x in (0.3, 1e-3, 1.0, 7.5, 0.0, -1.0, 10.0)]
    check_draws(draws, *calls, make=make, raises=ValueError)


@pytest.mark.slow
@both_kinds
def test_counts(make):
    def draws(rng, n, p, size):
        return (
            (rng.binomial(n, p, size), rng.multinomial(n, [p / 2, 0, 1 - p, p / 2], 50)),
            (rng.geometric(p, 50), rng.negative_binomial(n, p, 50)),
        )

    cases = [(9, 0.3), (70, 0.5), (400, 0.9), (10**4, 0.2), (10**9, 0.6), (5, 1.0), (0, 0.5)]
    calls = [(n, p, 10**5) for n, p in [*cases, (5, 0.0), (-1, 0.5), (5, 1.5)]]
    check_draws(draws, *calls, make=make, raises=ValueError)
    trials = 7.9, np.float32(7.9), np.nan, np.array([7.9])
    check_draws(
        lambda rng, n: rng.binomial(n, 0.5),
        *[(n,) for n in trials],
        make=make,
        raises=(TypeError, ValueError),
    )


def test_rarer_distributions_of_generators():
    def draws(rng, x, n):
        return (
            (rng.noncentral_chisquare(3, x), rng.noncentral_f(3, 4, x, 2), rng.logseries(x, 4)),
            (rng.hypergeometric(n, [7, 50], 12), rng.dirichlet([0.05 * x, 0, 0.01, 0], 3)),
        )

    check_draws(draws, (0.3, 40), (0.0, 5), (0.3, 2), (1.0, 40), raises=ValueError)


def test_single_precision_and_out():
    def draws(rng, out):
        rng.standard_normal(out=out)
        return rng.random(3, np.float32), rng.random(dtype="f4"), rng.standard_exponential(2, "f4")

    calls = [(np.zeros((2, 3)),), (np.zeros((3, 2)).T,), (np.zeros(2, np.float32),)]
    check_draws(draws, *calls, raises=TypeError)


def test_integers():
    def draws(rng, low, high, n):
        return (
            (rng.integers(low, high, n), rng.integers(high, size=(n, 2), dtype=np.int8)),
            (rng.integers(low, high), rng.integers(low, 9, endpoint=True, dtype=int)),
            (rng.integers(2, size=9, dtype=bool), rng.integers(2**64, size=2, dtype=np.uint64)),
            (rng.integers(-5, [1, 2**40]), rng.integers([-3, 0], 7, (2, 2), np.int32)),
            (rng.integers(-9, 1e3, 3, np.int16), rng.integers(-(2**63), 2**63)),
        )

    check_draws(draws, (-3, 7, 5), (4, 4, 1), (4, 4, 0), (0, 300, 2), (1, 2, 0), raises=ValueError)


@both_kinds
def test_shuffles(make):
    def shuffles(rng, vector, matrix, items):
        rng.shuffle(vector[::2])
        rng.shuffle(matrix)
        rng.shuffle(items)
        return rng.permutation(len(vector)), rng.permutation(vector), rng.permutation(matrix)

    calls = [(sample(n), sample((4, n)), [1, 2, 3, 4]) for n in (9, 1, 0)]
    check_draws(shuffles, *calls, make=make, dynamic=True)


@pytest.mark.slow
@both_kinds
def test_choice(make):
    def choices(rng, values, weights, n):
        return (
            (rng.choice(7), rng.choice(values), rng.choice([1, -1], (n, 2))),
            (rng.choice(values, n, p=weights), rng.choice(len(values), p=weights)),
            (rng.choice(values, n, replace=False), rng.choice(values, n, False, weights)),
        )

    def call(population, n, total=1.0):
        weights = sample(population) ** 4
        return sample(population), weights * (total / weights.sum()), n

    calls = call(9, 7), call(9, 0), call(3, 4), call(4, 2, total=2.0), call(10001, 300)
    check_draws(choices, *calls, make=make, dynamic=True, raises=ValueError)


def test_axes():
    def draws(rng, a):
        rng.shuffle(a, axis=1)
        return rng.permutation(a, -1), rng.choice(a), rng.choice(a, 2, False, None, 1, False)

    check_draws(draws, (sample((3, 4)),))


def test_other_bit_generators_share_the_code():
    compiled = malt.compile(lambda rng: rng.normal(size=3), cache=False)
    for kind in (np.random.PCG64, np.random.MT19937, np.random.Philox):
        rng, plain = (np.random.Generator(kind(5)) for _ in "ab")
        assert_same(compiled(rng), plain.normal(size=3))
    assert compiled.stats.compilations == 1


def test_generators_in_attributes_and_globals(monkeypatch):
    def walk(walker, steps):
        for _ in range(steps):
            if walker.rng.random() < 0.5:
                walker.place += SHARED.normal()
        return walker.rng

    compiled = malt.compile(walk, cache=False)
    for seed in (1, 2):
        places = []
        for function in (walk, compiled):
            monkeypatch.setitem(globals(), "SHARED", np.random.default_rng(seed))
            walker = types.SimpleNamespace(rng=np.random.default_rng(seed + 9), place=0.0)
            assert function(walker, 20) is walker.rng
            places.append((walker.place, walker.rng.random(), SHARED.random()))
        assert places[0] == places[1]
    assert compiled.stats.compilations == 1


def test_generators_made_inside():
    def simulate(rng, seed):
        total, legacy = 0.0, np.random.RandomState(seed)
        for run in range(3):
            own = np.random.default_rng([seed, run])
            total += own.normal() + own.integers(9) + own.integers(9) + legacy.randn()
        return total, np.random.default_rng(seed).random(2), np.random.default_rng(rng).random()

    assert (
        check_draws(simulate, (1,), (2,), (-1,), cache=False, raises=ValueError).stats.compilations
        == 1
    )
    unseeded = malt.compile(lambda: np.random.default_rng().random())
    assert unseeded() != unseeded()


@pytest.mark.parametrize("autograph", [True, False])
def test_global_state(autograph):
    def draws(seed):
        before = np.random.randn()
        np.random.seed(seed)
        return (
            (before, np.random.rand(), np.random.rand(2, 3), np.random.random(2)),
            (np.random.randint(9), np.random.randint(-4, 90, 5), np.random.choice(5)),
            (np.random.randn(3), np.random.normal(1, 2, size=2), np.random.uniform(3, 1)),
        )

    def history(function):
        np.random.seed(0)
        return function(1), function(2), np.random.randn(), np.random.get_state()

    assert_same(history(malt.compile(draws, autograph=autograph)), history(draws))


def test_generators_where_paths_meet():
    def restart(rng, steps):
        own, total = np.random.Generator(np.random.PCG64(steps)), 0.0
        for step in range(steps):
            total += (own if step % 3 else rng).random()
            if total > 1:
                own, total = np.random.default_rng(step), 0.0
        return total, own.random()

    assert check_draws(restart, (20,), (0,), cache=False).stats.compilations == 1


@pytest.mark.parametrize("autograph", [True, False])
def test_functions_imported_by_name(autograph):
    def draws(normal):
        reseed(3)
        return rand(2), normal()

    check(draws, *[lambda: (np.random.default_rng(1).normal,)] * 2, autograph=autograph)


def test_refusals():
    rng = np.random.default_rng()
    assert "Generator.spawn" in str(refusal(lambda rng: rng.spawn(2), rng))
    assert "cannot leave" in str(refusal(lambda seed: np.random.default_rng(seed), 1))
    assert "copying" in str(refusal(lambda rng: copy.deepcopy(rng).random(), rng))
    assert "zipf" in str(refusal(lambda: np.random.zipf(2)))


@pytest.mark.slow
def test_vector_distributions():
    def f(rng, cov, n):
        np.random.seed(n)
        mean, chances = cov[0], np.diag(cov) / np.trace(cov)
        normals = rng.multivariate_normal(mean, cov), rng.multivariate_normal(mean, cov, (2, n))
        counts = rng.multinomial(n, chances), rng.multinomial(100, [0.2, 0.8], size=n)
        return normals, counts, np.random.multivariate_normal(mean, cov, n), rng.random()

    roots = [np.random.default_rng(n).normal(size=(n, n)) for n in (1, 2, 5)]
    covariances = [np.eye(3), -np.ones((2, 3)), *(a @ a.T for a in roots)]
    calls = [lambda c=c, n=n: (np.random.default_rng(0), c, n) for c in covariances for n in (0, 7)]
    check(f, *calls, dynamic=True, rtol=1e-9, raises=ValueError)
