"""Scalar functions to differentiate with respect to their first argument."""

import numpy as np
from oracle import ROUNDING

from .case import Case


def grow_past_limit(x, limit):
    """The gradient flows through a while loop whose trip count depends on x."""
    y = x
    while y < limit:
        y = y * x + np.sin(y) * 0.1
    return y


def heron_root(a):
    """Differentiating a converged iteration gives the derivative of its limit."""
    r = a
    while abs(r * r - a) > 1e-9 * a:
        r = 0.5 * (r + a / r)
    return r


def product_until_break(x, cap):
    """Entries after a break and entries skipped by continue get zero gradient."""
    p = 1.0
    for v in x:
        if v < 0.0:
            continue
        p *= 1.0 + v * v
        if p > cap:
            break
    return p


def overwritten_recurrence(x, sweeps):
    """In-place updates keep the overwritten values that the gradient needs."""
    y = x.copy()
    for _ in range(sweeps):
        for i in range(1, len(y)):
            y[i] = np.tanh(y[i] * y[i - 1]) + 0.5 * y[i]
    return np.sum(y * y)


def energy_up_to_peak(x):
    """A slice whose end depends on the values routes gradient to that part only."""
    k = np.argmax(x)
    return np.sum(x[:k] ** 2) * x[k] + x[k]


def pair_potential(pos, cutoff):
    """Triangular nested loops with a cutoff accumulate into both partners."""
    e = 0.0
    for i in range(pos.shape[0]):
        for j in range(i):
            r = np.sqrt(np.sum((pos[i] - pos[j]) ** 2))
            if r < cutoff:
                e += np.exp(-r) / r
    return e


def guarded_root_sum(x):
    """A branch not taken adds no NaN to the gradient."""
    s = 0.0
    for v in x:
        if v > 0.0:
            s += np.sqrt(v) * np.log(v)
        else:
            s += v * v
    return s


def masked_log_sum_exp(x, t):
    """The gradient scatters back through a boolean selection."""
    kept = x[x > t]
    return np.log(1.0 + np.exp(kept).sum())


def gather_then_overwrite(x, idx):
    """Repeated gathers add their gradients; an overwritten entry passes none."""
    y = x * 2.0
    y[idx[0]] = 1.0
    return np.sum(y[idx] ** 3)


def diffuse_and_measure(u0, steps):
    """The gradient follows slice updates through swapped buffers."""
    u = u0.copy()
    w = u0.copy()
    for _ in range(steps):
        w[1:-1] = u[1:-1] + 0.2 * (u[:-2] - 2.0 * u[1:-1] + u[2:]) - 0.1 * u[1:-1] ** 3
        u, w = w, u
    return np.dot(u, u)


def piecewise_return(x):
    """Each early return has its own derivative."""
    if x < -1.0:
        return np.exp(x)
    if x < 2.0:
        return x**3 - x
    return np.log(x) * x


def scale_rows_through_views(m, n):
    """The gradient follows writes made through a row view."""
    w = m.copy()
    for i in range(1, n):
        row = w[i]
        row *= np.cos(w[i - 1])
    return w.sum()


CASES = [
    Case(grow_past_limit, [lambda: (1.3, 10.0), lambda: (2.2, 10.0), lambda: (12.0, 10.0)]),
    Case(heron_root, [lambda: (2.0,), lambda: (170.0,)]),
    Case(
        product_until_break,
        [
            lambda: (np.array([0.5, -1.0, 1.5, 2.0, 0.7]), 3.0),
            lambda: (np.array([0.5, -1.0, 1.5, 2.0, 0.7]), 500.0),
        ],
        rtol=ROUNDING,
    ),
    Case(
        overwritten_recurrence,
        [
            lambda: (np.array([0.9, -0.4, 0.7, 1.2]), 3),
            lambda: (np.array([0.9, -0.4, 0.7, 1.2]), 0),
        ],
        rtol=ROUNDING,
    ),
    Case(
        energy_up_to_peak,
        [
            lambda: (np.array([0.3, -0.8, 1.1, 2.0, 0.5]),),
            lambda: (np.array([3.0, -0.8, 1.1, 2.0, 0.5]),),
        ],
        rtol=ROUNDING,
    ),
    Case(
        pair_potential,
        [
            lambda: (np.array([[0.0, 0.1], [1.0, 0.3], [0.2, 1.4], [4.0, 4.0]]), 2.0),
            lambda: (np.array([[0.0, 0.1], [1.0, 0.3], [0.2, 1.4], [4.0, 4.0]]), 9.0),
            lambda: (np.array([[0.5, 0.5]]), 2.0),
        ],
        rtol=ROUNDING,
    ),
    Case(
        guarded_root_sum,
        [lambda: (np.array([2.0, -3.0, 0.5]),), lambda: (np.array([-2.0, -3.0, -0.5]),)],
        rtol=ROUNDING,
    ),
    Case(
        masked_log_sum_exp,
        [
            lambda: (np.array([0.2, -1.0, 1.4, 0.9]), 0.5),
            lambda: (np.array([0.2, -1.0, 1.4, 0.9]), 5.0),
        ],
        rtol=ROUNDING,
    ),
    Case(
        gather_then_overwrite,
        [
            lambda: (np.array([0.5, -0.7, 1.1]), np.array([0, 2, 2, 1, 2])),
            lambda: (np.array([0.5, -0.7, 1.1]), np.array([2, 2, -3, 0, 2])),
        ],
        rtol=ROUNDING,
    ),
    Case(
        diffuse_and_measure,
        [
            lambda: (np.array([0.0, 1.0, -0.5, 0.8, 0.3, 0.1]), 5),
            lambda: (np.array([0.0, 1.0, -0.5, 0.8, 0.3, 0.1]), 2),
            lambda: (np.array([0.4, 0.6]), 3),
        ],
        rtol=ROUNDING,
    ),
    Case(piecewise_return, [lambda: (-2.5,), lambda: (0.8,), lambda: (3.0,)], rtol=ROUNDING),
    Case(
        scale_rows_through_views,
        [
            lambda: (np.linspace(0.1, 1.2, 6).reshape(3, 2), 3),
            lambda: (np.linspace(0.1, 1.2, 6).reshape(3, 2), 1),
        ],
        rtol=ROUNDING,
    ),
]
