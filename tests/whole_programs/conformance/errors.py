"""Exceptions that depend on run-time values. Each case also has a clean run."""

import numpy as np
from oracle import ROUNDING

from .case import Case


def read_at(a, i):
    """An index past either end raises IndexError rather than clamping."""
    return a[i]


def fill_prefix(a, n):
    """A store past the end raises IndexError and earlier stores remain."""
    for i in range(n):
        a[i] = i + 1.0
    return a.sum()


def column_past_row_end(m, i, j):
    """Each axis is checked, even if the flat offset lies inside the array."""
    return m[i, j]


def gather_rows(table, idx):
    """One bad entry in an index array raises IndexError."""
    return table[idx].sum(axis=0)


def copy_window(dst, src, lo, hi, n):
    """Run-time slice lengths must match or broadcast, else ValueError."""
    dst[lo:hi] = src[:n]
    return dst.sum()


def add_selections(x, y):
    """Adding selections of different data-dependent lengths raises ValueError."""
    return x[x > 0] + y[y > 0]


def entropy_of(p):
    """assert on array data raises AssertionError only if it fails."""
    assert np.all(p > 0), "probabilities must be positive"
    assert abs(p.sum() - 1.0) < 1e-6
    return -(p * np.log(p)).sum()


def withdraw_all(balance, amounts):
    """raise inside a loop stops there and keeps the updates made so far."""
    for k in range(len(amounts)):
        if amounts[k] > balance[0]:
            raise ValueError("insufficient funds")
        balance[0] -= amounts[k]
    return balance[0]


def share_out(total, people, absent):
    """Python integer // and % by a run-time zero raise ZeroDivisionError."""
    present = people - absent
    return total // present, total % present


def largest_in_window(x, lo, hi):
    """max of a slice that turns out empty raises ValueError."""
    return x[lo:hi].max()


def ones_with_margin(n, margin):
    """A negative run-time size raises ValueError."""
    return np.ones(n - 2 * margin)


def last_item_seen(a, n):
    """Reading a name that a zero-trip loop never bound raises UnboundLocalError."""
    for i in range(n):
        item = a[i]
    return item


CASES = [
    Case(
        read_at,
        [
            lambda: (np.array([1.0, 2.0, 3.0]), -3),
            lambda: (np.array([1.0, 2.0, 3.0]), 3),
            lambda: (np.array([1.0, 2.0, 3.0]), -4),
        ],
        raises=IndexError,
    ),
    Case(
        fill_prefix,
        [lambda: (np.zeros(4), 4), lambda: (np.zeros(4), 6), lambda: (np.zeros(0), 0)],
        raises=IndexError,
    ),
    Case(
        column_past_row_end,
        [
            lambda: (np.arange(12).reshape(3, 4), 2, -4),
            lambda: (np.arange(12).reshape(3, 4), 0, 5),
        ],
        raises=IndexError,
    ),
    Case(
        gather_rows,
        [
            lambda: (np.arange(6.0).reshape(3, 2), np.array([2, -1, 0])),
            lambda: (np.arange(6.0).reshape(3, 2), np.array([2, 3, 0])),
        ],
        raises=IndexError,
    ),
    Case(
        copy_window,
        [
            lambda: (np.zeros(6), np.arange(1.0, 6.0), 1, 4, 3),
            lambda: (np.zeros(6), np.arange(1.0, 6.0), 1, 4, 1),
            lambda: (np.zeros(6), np.arange(1.0, 6.0), 4, 7, 3),
        ],
        raises=ValueError,
    ),
    Case(
        add_selections,
        [
            lambda: (np.array([1.0, -1.0, 2.0]), np.array([-3.0, 4.0, 5.0])),
            lambda: (np.array([1.0, -1.0, 2.0]), np.array([-3.0, -4.0, 5.0])),
            lambda: (np.array([1.0, -1.0, 2.0]), np.array([3.0, 4.0, 5.0])),
        ],
        raises=ValueError,
    ),
    Case(
        entropy_of,
        [
            lambda: (np.array([0.5, 0.25, 0.25]),),
            lambda: (np.array([1.5, -0.25, -0.25]),),
            lambda: (np.array([0.5, 0.5, 0.25]),),
        ],
        raises=AssertionError,
        rtol=ROUNDING,
    ),
    Case(
        withdraw_all,
        [
            lambda: (np.array([20.0]), np.array([3.0, 8.0, 1.0])),
            lambda: (np.array([10.0]), np.array([3.0, 8.0, 1.0])),
        ],
        raises=ValueError,
    ),
    Case(share_out, [lambda: (17, 5, 1), lambda: (17, 5, 5)], raises=ZeroDivisionError),
    Case(
        largest_in_window,
        [
            lambda: (np.array([3.0, 9.0, 4.0, 1.0]), 2, 10),
            lambda: (np.array([3.0, 9.0, 4.0, 1.0]), 2, 2),
        ],
        raises=ValueError,
    ),
    Case(ones_with_margin, [lambda: (7, 2), lambda: (4, 2), lambda: (3, 2)], raises=ValueError),
    Case(
        last_item_seen,
        [
            lambda: (np.array([4.0, 5.0]), 2),
            lambda: (np.array([4.0, 5.0]), 3),
            lambda: (np.array([4.0, 5.0]), 0),
        ],
        raises=(IndexError, UnboundLocalError),
    ),
]
