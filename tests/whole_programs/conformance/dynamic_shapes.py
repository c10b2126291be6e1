"""Arrays whose size is known only at run time."""

import jax.numpy as jnp
import numpy as np
from oracle import ROUNDING

from .case import Case


def prefix_dots(x, y):
    """Slices bounded by the loop variable grow from empty to full."""
    out = np.zeros(len(x))
    for i in range(len(x)):
        out[i] = np.dot(x[:i], y[len(y) - i :])
    return out


def segment_sums(values, offsets):
    """Slice bounds read from an array give ragged and empty segments."""
    out = np.zeros(len(offsets) - 1)
    for s in range(len(offsets) - 1):
        out[s] = values[offsets[s] : offsets[s + 1]].sum()
    return out


def window_is_clamped(x, lo, hi):
    """Run-time slice bounds wrap if negative and clamp if past the end."""
    w = x[lo:hi]
    return w * 2.0, len(w), x[hi:lo:-2].copy()


def tables_of_size_n(n):
    """zeros, arange and eye accept a run-time size, including zero."""
    k = np.arange(n)
    t = np.zeros((n, n + 1))
    t[:, 1:] = np.eye(n) + k[:, None] * k[None, :]
    return k, t


def keep_above(x, t):
    """x[mask] has a data-dependent length that later code can branch on."""
    kept = x[x > t]
    if kept.size == 0:
        return kept, 0.0
    return kept - kept.mean(), kept.max()


def sign_change_gaps(x):
    """nonzero returns as many indices as the data holds, usable for indexing."""
    (where,) = np.nonzero(x[:-1] * x[1:] < 0)
    return where, np.diff(where), x[where + 1]


def pascal_row(n):
    """An array carried round a loop grows by one entry per trip."""
    row = np.ones(1, dtype=np.int64)
    edge = np.zeros(1, dtype=np.int64)
    for _ in range(n):
        row = np.concatenate((edge, row)) + np.concatenate((row, edge))
    return row


def hailstone_path(n):
    """list.append in a data-dependent loop, then np.array, keeps every item."""
    path = [n]
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        path.append(n)
    return np.array(path)


def sieve_by_filtering(limit):
    """An array carried round a loop shrinks by a data-dependent amount."""
    left = np.arange(2, limit)
    primes = np.zeros(0, dtype=np.int64)
    while len(left) > 0:
        p = left[0]
        primes = np.append(primes, p)
        left = left[left % p != 0]
    return primes


def branch_picks_length(x, t):
    """The arms of a branch may produce arrays of different lengths."""
    if x.sum() > t:
        y = x[::2] + 1.0
    else:
        y = np.concatenate((x, -x[1:]))
    return y, y.shape[0]


def block_means(x, width):
    """reshape accepts a run-time width after trimming to a multiple of it."""
    blocks = len(x) // width
    return x[: blocks * width].reshape(blocks, width).mean(axis=1)


def jnp_countdown(n):
    """jax.numpy code may size an array at run time and fill it with .at."""
    out = jnp.zeros(n, dtype=jnp.int32)
    for i in range(n):
        if i % 3 != 1:
            out = out.at[i].set(n - i)
    return out + jnp.arange(n, dtype=jnp.int32)


CASES = [
    Case(
        prefix_dots,
        [
            lambda: (np.arange(1.0, 6.0), np.linspace(-1.0, 2.0, 5)),
            lambda: (np.array([2.0, 3.0]), np.array([5.0, 7.0, 11.0])),
            lambda: (np.zeros(0), np.zeros(0)),
        ],
        rtol=ROUNDING,
    ),
    Case(
        segment_sums,
        [
            lambda: (np.arange(9.0), np.array([0, 2, 2, 7, 9])),
            lambda: (np.array([1.5, 2.5]), np.array([0, 2])),
            lambda: (np.zeros(0), np.array([0])),
        ],
    ),
    Case(
        window_is_clamped,
        [
            lambda: (np.arange(8.0), 2, 50),
            lambda: (np.arange(5.0), -4, -1),
            lambda: (np.arange(3.0), 2, 1),
        ],
    ),
    Case(tables_of_size_n, [lambda: (4,), lambda: (1,), lambda: (0,)]),
    Case(
        keep_above,
        [
            lambda: (np.array([0.1, 2.0, -1.0, 5.0, 3.5]), 1.0),
            lambda: (np.array([0.1, 0.2, 0.3]), 1.0),
            lambda: (np.arange(6.0).reshape(2, 3), 1.5),
        ],
        rtol=ROUNDING,
    ),
    Case(
        sign_change_gaps,
        [
            lambda: (np.array([1.0, -1.0, -2.0, 3.0, 4.0, 5.0, -6.0]),),
            lambda: (np.array([1.0, 2.0, 3.0]),),
            lambda: (np.array([-1.0, 2.0]),),
        ],
    ),
    Case(pascal_row, [lambda: (9,), lambda: (1,), lambda: (0,)]),
    Case(hailstone_path, [lambda: (27,), lambda: (6,), lambda: (1,)]),
    Case(sieve_by_filtering, [lambda: (50,), lambda: (3,), lambda: (2,)]),
    Case(
        branch_picks_length,
        [
            lambda: (np.arange(7.0), 3.5),
            lambda: (np.arange(7.0), 100.0),
            lambda: (np.zeros(0), 1.0),
        ],
    ),
    Case(
        block_means,
        [
            lambda: (np.arange(11.0), 3),
            lambda: (np.arange(8.0), 4),
            lambda: (np.arange(2.0), 5),
        ],
    ),
    Case(jnp_countdown, [lambda: (5,), lambda: (0,)]),
]
