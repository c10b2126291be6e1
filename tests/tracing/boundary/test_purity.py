"""Only what is listed as pure runs at compile time, so that no draw or file is ever frozen."""

import collections
import dataclasses
import decimal
import fractions
import heapq
import importlib
import itertools
import math
import operator
import os
import random
import re
import statistics
import string
import time
import typing

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.constants
import scipy.interpolate
import scipy.linalg
import scipy.optimize
import scipy.signal
import scipy.sparse
import scipy.spatial
import scipy.special
import scipy.stats
from oracle import ROUNDING, assert_same, check, refusal
from scipy.spatial.transform import Rotation

import malt
from malt.tracing.boundary.pure_functions import PURE

IMPURE = [
    lambda: scipy.stats.qmc.LatinHypercube(2).random(4),
    lambda: Rotation.random().as_matrix(),
    lambda: scipy.sparse.random(3, 3, density=1.0).toarray(),
    lambda: scipy.sparse.load_npz("missing.npz").toarray(),
    lambda: scipy.stats.norm.rvs(),
    lambda: scipy.stats.norm(0, 1).rvs(),
    lambda: scipy.stats.gaussian_kde([1, 2, 4]).resample(1),
    lambda: statistics.NormalDist(0, 1).samples(1)[0],
    lambda: np.loadtxt("missing.txt"),
    lambda: jnp.load("missing.npy"),
    lambda: np.get_printoptions()["precision"],
    lambda: np.float64(1).tofile("missing/file"),
    lambda: float(decimal.Decimal(2).sqrt()),  # by the thread's precision
    lambda: scipy.optimize.brentq(random.expovariate, 1, 2),
    lambda: re.sub("a", time.strftime, "a"),
    lambda: operator.call(os.getpid),
    lambda: next(itertools.starmap(os.getpid, [()])),
    lambda: scipy.linalg.logm([[2.0, 1.0], [0.5, 3.0]]),  # which estimates a norm at random
    lambda: operator.methodcaller("getpid")(os),
    lambda: os.getpid.__call__(),
]


@pytest.mark.parametrize("function", IMPURE)
def test_refused_at_its_line(function):
    error = refusal(function)
    assert re.search("cannot be compiled|is not supported", error.cause)
    assert error.location.line == function.__code__.co_firstlineno


def draw():
    return random.random()


class Particle:
    def __init__(self):
        self.phase = np.random.rand()


@dataclasses.dataclass
class Walker:
    given: float
    phase: float = dataclasses.field(default_factory=random.random)
    hidden: float = dataclasses.field(default_factory=draw, init=False)
    particle: Particle = dataclasses.field(default_factory=Particle)
    path: list = dataclasses.field(default_factory=list)


def made_walker():
    walker = Walker(1.0)
    return walker.phase, walker.hidden, walker.particle.phase, walker.path


@dataclasses.dataclass
class Settled(Walker):
    phase: float = 0.0

    def __init__(self):
        Walker.__init__(self, 1.0)


class Point(collections.namedtuple("Point", "x y")):
    def __new__(cls, x):
        return super().__new__(cls, x, random.random())


def assigned_factory(look_up):
    table = collections.defaultdict(float)
    table.default_factory = random.random
    return look_up(table)


class Noise(collections.defaultdict):
    def __init__(self):
        super().__init__(random.random)


DRAWING = [
    made_walker,
    lambda: Settled().phase,
    lambda: Point(1.0).y,
    lambda: assigned_factory(lambda table: table["key"]),
    lambda: assigned_factory(operator.itemgetter("key")),
    lambda: Noise()["key"],
    lambda: operator.methodcaller("uniform", 1.0, b=2.0)(random),
    lambda: list(itertools.starmap(operator.methodcaller("random"), [(random,)])),
    lambda: random.random.__call__(),
    lambda: draw.__call__(),
    lambda: type(draw).__call__(draw),
    lambda: Particle.__call__().phase,
    lambda: collections.defaultdict(draw.__call__)["key"],
    lambda: collections.defaultdict(random.random)["key"],
    lambda: collections.defaultdict(draw)["key"],
    lambda: collections.defaultdict(Particle)["key"].phase,
    lambda: list(itertools.starmap(draw, [(), ()])),
    lambda: list(map(random.expovariate, [1.0, 2.0])),
    lambda: operator.call(draw),
]


@pytest.mark.parametrize("function", DRAWING)
def test_a_draw_that_python_itself_calls_happens_on_every_call(function):
    def twice(version):
        random.seed(1), np.random.seed(1)
        return version(), version()

    assert_same(twice(malt.compile(function)), twice(function))


def test_the_factory_of_a_defaultdict_that_enters_or_leaves():
    def f(given):
        return given["new"], collections.defaultdict(draw)

    compiled = malt.compile(f)
    (first, made), (second, _) = (compiled(collections.defaultdict(draw)) for _ in range(2))
    assert first != second and made.default_factory is draw


def test_the_factory_of_a_callers_dict_stays():
    def f(given):
        given.default_factory = draw

    assert "`default_factory`" in refusal(f, collections.defaultdict(float)).cause


class Jittered(float):
    def __new__(cls, x):
        return super().__new__(cls, x + random.random())


class Marked(float):
    def __init__(self, x):
        self.mark = random.random()


@pytest.mark.parametrize("cls", [Jittered, Marked])
def test_a_number_that_draws_as_it_is_made_is_refused(cls):
    assert "run" in refusal(lambda: cls(1.0) + 1).cause


def test_constructors_of_constants_still_run():
    class Length(float):
        def __new__(cls, x, unit):
            self = super().__new__(cls, x)
            self.unit = unit
            return self

    class Pair(tuple):
        def __new__(cls, a, b):
            return tuple.__new__(cls, (a, b))

    check(lambda x: (x * float(Length(2, "m")), Length(2, "m").unit, Pair(x, 1)), (3.0,))


@pytest.mark.parametrize("base", [object, float, str, collections.namedtuple("Empty", "")])
@pytest.mark.parametrize("show", [repr, lambda x: f"{[x]}", lambda x: "%r" % (x,)])  # noqa: UP031
def test_a_repr_is_traced(base, show):
    label = "old"

    class Labelled(base):
        def __repr__(self):
            return f"{type(self).__name__} {label}"

    class Stamped(base):
        def __repr__(self):
            return str(os.getpid())

    class Drawn(base):
        def __repr__(self):
            return str(random.random())

    compiled = check(lambda: show(Labelled()), ())
    label = "new"
    assert compiled() == show(Labelled())
    assert "getpid`" in refusal(lambda: show(Stamped())).cause
    assert "`__repr__`" in refusal(lambda: show(Drawn())).cause


def test_pure_functions_of_constants_still_run():
    def f(x):
        b, a = scipy.signal.butter(2, 0.3)
        nodes, weights = np.polynomial.legendre.leggauss(3)
        frozen = scipy.stats.gamma(2.0)
        return (
            x * b + a + nodes * weights + scipy.linalg.hilbert(3)[1],
            x * scipy.special.j0(1.0) + scipy.special.comb(5, 2) + frozen.cdf(1.0),
            x * scipy.stats.t.ppf(0.9, 4) + scipy.constants.value("electron mass"),
            x * statistics.NormalDist().inv_cdf(0.9) + statistics.median([1, 5, 2]),
            x * float(fractions.Fraction(3, 9).limit_denominator(2)) + math.comb(6, 3),
            x * np.polynomial.Polynomial([1, 2])(3.0) + np.poly1d([1, 2])(3.0),
            Rotation.from_euler("z", 0.5).as_matrix() * x,
            re.compile("a+").findall("baab"),
            sorted(["B", "a"], key=str.lower),
            heapq.nlargest(1, [-3, 2], key=abs),
            int.from_bytes(b"ab", "big") + (5).bit_length(),
        )

    check(f, (2.0,), rtol=ROUNDING)


Metres = typing.NewType("Metres", float)
PURE_CALLS = [
    lambda: (np.float32(2).is_integer(), np.float64(2).is_integer(), np.int8(2).is_integer()),
    lambda: (np.float32(0.5).as_integer_ratio(), np.float64(0.5).as_integer_ratio()),
    lambda: (np.uint8(7).bit_count(), np.int64(7).bit_count()),
    lambda: len(np.bytes_(b"ab")),
    lambda: np.busday_count("2020-01-01", "2020-02-01"),
    lambda: np.polynomial.chebyshev.chebinterpolate(np.tanh, 3),
    lambda: np.polynomial.polynomial.polyvalfromroots(3.0, [1, 2]),
    lambda: scipy.sparse.identity(3).tocsr().toarray(),
    lambda: scipy.sparse.diags_array([1.0, 2.0]).tocsc().toarray(),
    lambda: scipy.sparse.kron(scipy.sparse.eye(2), [[1, 2], [3, 4]]).toarray(),
    lambda: scipy.stats.linregress([1, 2, 3], [2, 4, 7]).slope,
    lambda: scipy.stats.pearsonr([1, 2, 3], [2, 4, 7])[0],
    lambda: (scipy.stats.iqr([1, 2, 4]), scipy.stats.norm.fit([1, 2, 4])),
    lambda: scipy.optimize.fsolve(np.cos, 1.0),
    lambda: scipy.optimize.minimize_scalar(math.cos, bounds=(2, 4)).x,
    lambda: scipy.optimize.linprog([1, 2], bounds=(1, 3)).fun,
    lambda: (scipy.special.roots_gegenbauer(3, 1.0), scipy.special.roots_chebys(3)),
    lambda: (scipy.special.roots_sh_legendre(3), scipy.special.gegenbauer(3, 1.0)(0.3)),
    lambda: (scipy.special.assoc_laguerre(0.5, 2), scipy.special.legendre_p(2, 0.5)),
    lambda: (scipy.special.jnyn_zeros(1, 2), scipy.special.diric(0.5, 3)),
    lambda: (scipy.signal.cheb1ord(0.2, 0.3, 3, 40), scipy.signal.lfiltic([1], [1, 0.5], [1.0])),
    lambda: (scipy.signal.gausspulse(0.001), scipy.signal.max_len_seq(3)),
    lambda: scipy.signal.windows.general_hamming(4, 0.6),
    lambda: scipy.linalg.eigvalsh_tridiagonal([2.0, 2.0], [1.0]),
    lambda: scipy.spatial.distance_matrix([[0, 0]], [[3, 4]]),
    lambda: scipy.spatial.Delaunay([[0, 0], [0, 1], [1, 0], [2, 2]]).simplices,
    lambda: scipy.interpolate.CubicSpline([0, 1, 2], [0, 1, 4]).antiderivative()(1.5),
    lambda: scipy.interpolate.BSpline.basis_element([0, 1, 2])(0.5),
    lambda: string.Formatter().format("{:.1f}", 2.0),
    lambda: (Metres(2.0), typing.NewType("Seconds", float)(2.0)),
]


@pytest.mark.parametrize("function", PURE_CALLS)
def test_a_listed_call_runs_and_draws_nothing(function):
    def states():
        return random.getstate(), np.random.get_state()

    before = states()
    want = function()
    assert_same(states(), before)
    assert_same(malt.compile(function)(), want)


def test_the_list_has_no_misspelt_name():
    versioned = "fma sumprod in1d trapz row_stack is_integer sph_harm_y softplus legendre_p".split()
    for module, names in PURE.items():
        for name in names.split():
            if not name.endswith(tuple(versioned)) and not module.startswith("numpy.polynomial."):
                operator.attrgetter(name)(importlib.import_module(module))
