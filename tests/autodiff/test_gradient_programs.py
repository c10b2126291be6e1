"""Derivatives through control flow, memory and containers."""

import math

import numpy as np
import pytest
from conformance import gradients
from derivative_oracle import check_derivatives, check_second_derivatives
from oracle import sample
from tiers import sweep

import malt


@sweep("dynamic", [None, True], quick=[None])
@sweep("case", gradients.CASES, quick=gradients.CASES[::2], ids=str)
def test_conformance(case, dynamic):
    check_derivatives(case.function, *(make() for make in case.calls), rtol=1e-4, dynamic=dynamic)


def aliases_that_depend_on_data(x):
    a, b = x.copy(), x * x
    for i in range(len(x)):
        target = a[1:] if x[i] > 0 else b[::-1][:-1]
        target[i % 3] *= np.sin(a[i] + b[i])
        target += 0.1 * target[::-1]
    return a, b


def both_names_for_one_array(x):
    a = x + 1
    b = a if x[0] < 5 else x.copy()
    b[1] = b[0] * b[2]
    return a * a


def grows_and_shrinks(x):
    kept = x[:1]
    for v in x:
        kept = np.append(kept, v * kept[-1]) if v > -0.5 else np.sin(kept[len(kept) // 2 :])
    return kept.sum()


def list_of_numbers(x):
    stack = [x[0]]
    for v in x:
        if v < 0 and len(stack) > 1:
            stack.append(stack.pop() * stack.pop() + v)
        else:
            stack.append(math.sin(v) + stack[-1])
    return np.array(stack)


def list_of_arrays(x):
    states = [x]
    while len(states) < 20 + x[0]:
        states.append(np.tanh(states[-1] + states[len(states) // 2][::-1]))
        states[-2][0] *= 0.9
    return np.stack(states)


def dict_in_memory(x):
    totals = {}
    for v in x:
        key = int(v * 2)
        totals[key] = totals.get(key, 1.0) * v
    return sum(totals.values())


def optional_array(x):
    best = None
    for i in range(len(x) - 2):
        if best is None or x[i] > best[0]:
            best = x[i : i + 3] * x[i]
    return best.prod()


def elimination(x):
    a = np.outer(x, np.cos(x)) + 4 * np.eye(len(x))
    for k in range(len(a)):
        for i in range(k + 1, len(a)):
            a[i, k:] -= a[i, k] / a[k, k] * a[k, k:]
    return np.diag(a).copy()


def cholesky_by_rows(x):
    a = np.outer(x, x) + np.diag(1 + x * x)
    for i in range(len(a)):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[j, :j]) / a[j, j]
        a[i, i] = np.sqrt(a[i, i] - a[i, :i] @ a[i, :i])
    return a


def scalar_stencil(x):
    u, w = np.tile(x, 4), np.zeros(4 * len(x))
    for _ in range(3):
        for i in range(1, len(u) - 1):
            w[i] = u[i - 1] * u[i + 1] - 0.3 * u[i]
        u, w = w, u
    return u


def plane_stencil(x):
    u = np.outer(x, np.tile(x, 4))
    for _ in range(3):
        v = u.copy()
        u[1:-1, 1:-1] = v[2:, 1:-1] * v[:-2, 1:-1] + 0.2 * (v[1:-1, 2:] - v[1:-1, :-2]) * x[0]
    return u


def costly_stencil(x):
    u = np.tile(x, 5)
    return np.exp(u[2:] - u[:-2]) * u[1:-1], np.sum((u[1:] - u[:-1] ** 2) ** 2)


def overlapping_assignment(x):
    y = x * x
    y[1:] += y[:-1] * y[1:]
    y[::-1] = y
    return y


def repeated_elements(x):
    windows = np.lib.stride_tricks.sliding_window_view(x * 2, 3)
    wide = np.broadcast_to(x, (40, len(x))) if x[0] < 9 else np.ones((1, 1))
    return (windows**2).sum(1), np.sin(wide).sum(0), wide @ np.outer(x, np.ones(30))


def parts_of_complex(x):
    z = x + 1j * x[::-1]
    part = z.real if x[0] > 0 else z.imag
    part *= x
    return z * z


def changes_its_argument(x):
    for i in range(1, len(x)):
        x[i] *= np.cos(x[i - 1])
    return x


def overwritten_by_draws(x):
    y = x * x
    np.random.default_rng(0).random(out=y[:2])
    return y * x


def search_with_else(x):
    for i in range(len(x)):
        for j in range(i):
            if x[i] * x[j] > 0.1:
                return x[i] / x[j]
    else:
        return np.prod(x)


class Particle:
    def __init__(self, position):
        self.position, self.speed = position, 0.0

    def step(self, force):
        self.speed += 0.1 * force
        self.position += self.speed * np.cos(self.position)


def objects_and_closures(x):
    particle, work = Particle(x[0]), 0.0

    def push(force):
        nonlocal work
        work += force * particle.speed
        particle.step(force)

    for v in x:
        push(v)
    return {"work": work, "at": [particle.position]}


PROGRAMS = [
    aliases_that_depend_on_data,
    both_names_for_one_array,
    grows_and_shrinks,
    list_of_numbers,
    list_of_arrays,
    dict_in_memory,
    optional_array,
    elimination,
    cholesky_by_rows,
    scalar_stencil,
    plane_stencil,
    costly_stencil,
    overlapping_assignment,
    repeated_elements,
    parts_of_complex,
    changes_its_argument,
    overwritten_by_draws,
    search_with_else,
    objects_and_closures,
]


@sweep("dynamic", [False, True], quick=[False])
@sweep("function", PROGRAMS, quick=PROGRAMS[::4])
def test_program(function, dynamic):
    calls = [(sample(7),), (sample(7, seed=4),), *[(sample(5, seed=2),)] * dynamic]
    check_derivatives(function, *calls, dynamic=dynamic)


@sweep("function", [plane_stencil, costly_stencil, scalar_stencil], quick=[scalar_stencil])
def test_stencils_at_every_small_size_and_on_threads(function):
    check_derivatives(function, *((sample(n) / 2,) for n in (300, 1, 2, 3)), dynamic=True)


def writes_into_scratch(x, scratch):
    scratch[0] = x * x
    scratch[1] += scratch[0] * x
    return scratch.T.reshape(-1) ** 2


@sweep("dynamic", [False, True], quick=[False])
def test_arrays_with_gaps(dynamic):
    def spread(seed):
        return sample((4, 9), seed=seed)[::-2, 1::3]

    check_derivatives(changes_its_argument, (spread(0),), (sample((3, 2)).T,), dynamic=dynamic)
    check_derivatives(writes_into_scratch, (spread(1)[0], spread(2)), dynamic=dynamic)
    check_derivatives(lambda x: np.sin(x), (np.broadcast_to(sample(3), (2, 3)),), dynamic=dynamic)


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (gradients.grow_past_limit, (1.3, 10.0)),
        (gradients.overwritten_recurrence, (sample(4), 3)),
        (gradients.pair_potential, (sample((4, 2)), 2.0)),
        pytest.param(gradients.diffuse_and_measure, (sample(20) / 2, 4), marks=pytest.mark.slow),
        (gradients.masked_log_sum_exp, (sample(6), 0.0)),
        pytest.param(
            lambda x: np.sum(list_of_arrays(x.copy())), (sample(3),), marks=pytest.mark.slow
        ),
        pytest.param(
            lambda x: np.sum(aliases_that_depend_on_data(x)[0] ** 2),
            (sample(5),),
            marks=pytest.mark.slow,
        ),
    ],
)
def test_second_derivatives(function, args):
    check_second_derivatives(function, *args)


def test_hessian_at_a_minimum():
    def rosenbrock(x):
        return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    want = [[802, -400, 0], [-400, 1002, -400], [0, -400, 200]]
    np.testing.assert_allclose(malt.jacobian(malt.grad(rosenbrock))(np.ones(3)), want)


def test_third_derivative_through_a_loop():
    def power(x, n):
        y = 1.0
        for _ in range(n):
            y *= x
        return y + math.sin(x)

    got = malt.grad(malt.grad(malt.grad(power)))(1.5, 5)
    assert got == pytest.approx(60 * 1.5**2 - math.cos(1.5))


def test_an_inner_derivative_does_not_confuse_an_outer_one():
    assert malt.grad(lambda x: x * malt.grad(lambda y: x + y)(1.0))(1.0) == 1.0


def test_a_choice_not_taken_adds_no_nan():
    def safe(x):
        return np.sum(np.where(x > 0, np.sqrt(x) * np.log(x), x * x))

    x = np.array([1.0, 0.0, -3.0])
    np.testing.assert_array_equal(malt.grad(safe)(x), [1, 0, -6])
    assert malt.jvp(safe, (x,), (np.ones(3),))[1] == -5


def test_impossible_states_of_a_chain_add_no_nan():
    def forward(x):
        logs = np.full(4, -np.inf)
        logs[0] = x[0]
        for _ in range(3):
            logs[1:] = np.logaddexp(logs[1:], logs[:-1])
            logs += x
        return logs[-1]

    check_derivatives(forward, (sample(4),))
