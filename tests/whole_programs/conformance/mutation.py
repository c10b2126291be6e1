"""In-place updates, aliases and views. Arguments are compared after the call."""

import numpy as np

from .case import Case


def write_through_alias(a, detach):
    """+= on an alias changes the argument; rebinding first makes it private."""
    b = a
    if detach:
        b = b + 0.0
    b[0] = 1.0
    b += 10.0
    return a.sum(), b.sum()


def normalise_rows(m, rows):
    """A row picked by a loop index is a view, so updates reach the matrix."""
    for i in range(rows):
        row = m[i]
        total = row.sum()
        if total != 0.0:
            row /= total
    return m[:, 0].copy()


def view_sees_later_write(m, i):
    """A view taken earlier sees a later write; a scalar or a copy does not."""
    column = m[:, i]
    scalar = m[1, i]
    frozen = m[:, i].copy()
    m[1] = -1.0
    return column.sum(), scalar, frozen.sum()


def _swap(a, i, j):
    """Exchange two entries in place."""
    a[i], a[j] = a[j], a[i]


def bubble_with_callee(a):
    """A function called under a branch mutates the array of its caller."""
    swaps = 0
    dirty = True
    while dirty:
        dirty = False
        for i in range(len(a) - 1):
            if a[i] > a[i + 1]:
                _swap(a, i, i + 1)
                swaps += 1
                dirty = True
    return swaps


def add_previous(dst, src):
    """Two arguments that share memory see each other's writes."""
    for i in range(1, len(dst)):
        dst[i] += src[i - 1]
    return src[-1]


def shift_right(a, k):
    """Assignment between overlapping slices acts as if the source were copied."""
    a[1:] = a[:-1]
    a[k:] += a[: len(a) - k]
    return a[-1]


def symmetrise_in_place(m, times):
    """m += m.T reads the old values of m throughout."""
    for _ in range(times):
        m += m.T
        m[0, -1] += 1.0
    return m.trace()


def smooth_with_two_buffers(a, b, sweeps):
    """Swapping two names in a loop alternates which argument is written."""
    for _ in range(sweeps):
        b[1:-1] = 0.5 * (a[:-2] + a[2:])
        a, b = b, a
    a[0] = 99.0
    return a.sum() - b.sum()


def repeated_indices(a, idx, v):
    """With repeated indices += applies once, add.at each time, = keeps the last."""
    once = a.copy()
    once[idx] += 1.0
    each = a.copy()
    np.add.at(each, idx, v)
    a[idx] = v
    return once, each


def masked_updates(a, t):
    """Boolean-mask assignment writes in place; a masked read is a copy."""
    picked = a[a > t]
    picked *= 0.0
    a[a < 0.0] = 0.0
    a[a > t] -= t
    return a.max()


def ufunc_out(x, buf, n):
    """out= writes into the given array or view and returns that same array."""
    r = np.multiply(x, 2.0, out=buf)
    r[0] = -5.0
    for _ in range(n):
        np.add(buf[1:], x[:-1], out=buf[1:])
    np.maximum(x, 0.0, out=x)
    return r.sum()


def swap_rows_two_ways(m, i, j):
    """Tuple-swapping row views duplicates a row; fancy indexing really swaps."""
    other = m.copy()
    other[[i, j]] = other[[j, i]]
    m[i], m[j] = m[j], m[i]
    return other


def _twice(a):
    """Pass one array as both arguments."""
    return a, a


def _offset_views(a):
    """Pass two overlapping windows of one array."""
    return a[1:], a[:-1]


CASES = [
    Case(
        write_through_alias,
        [
            lambda: (np.array([5.0, 6.0, 7.0]), False),
            lambda: (np.array([5.0, 6.0, 7.0]), True),
        ],
    ),
    Case(
        normalise_rows,
        [
            lambda: (np.array([[1.0, 3.0], [0.0, 0.0], [2.0, 6.0]]), 3),
            lambda: (np.asfortranarray([[1.0, 3.0], [4.0, 1.0], [2.0, 6.0]]), 2),
            lambda: (np.array([[1.0, 3.0], [0.0, 0.0], [2.0, 6.0]]), 0),
        ],
    ),
    Case(
        view_sees_later_write,
        [
            lambda: (np.arange(12.0).reshape(3, 4), 2),
            lambda: (np.arange(12.0).reshape(3, 4), -1),
        ],
    ),
    Case(
        bubble_with_callee,
        [
            lambda: (np.array([5, 2, 9, 1, 2, 7]),),
            lambda: (np.array([1, 2, 3, 4, 5, 6]),),
            lambda: (np.array([], dtype=np.int64),),
        ],
    ),
    Case(
        add_previous,
        [
            lambda: (np.arange(1.0, 6.0), np.arange(1.0, 6.0)),
            lambda: _twice(np.arange(1.0, 6.0)),
            lambda: _offset_views(np.arange(1.0, 7.0)),
        ],
    ),
    Case(
        shift_right,
        [
            lambda: (np.array([1.0, 2.0, 4.0, 8.0, 16.0, 32.0]), 2),
            lambda: (np.array([1.0, 2.0, 4.0, 8.0, 16.0, 32.0]), 0),
            lambda: (np.array([1.0, 2.0, 4.0, 8.0, 16.0, 32.0]), 6),
        ],
    ),
    Case(
        symmetrise_in_place,
        [
            lambda: (np.arange(9.0).reshape(3, 3), 1),
            lambda: (np.arange(9.0).reshape(3, 3), 3),
            lambda: (np.arange(9.0).reshape(3, 3), 0),
        ],
    ),
    Case(
        smooth_with_two_buffers,
        [
            lambda: (np.arange(6.0) ** 2, np.ones(6), 3),
            lambda: (np.arange(6.0) ** 2, np.ones(6), 2),
            lambda: (np.arange(6.0) ** 2, np.ones(6), 0),
        ],
    ),
    Case(
        repeated_indices,
        [
            lambda: (np.zeros(4), np.array([1, 3, 1, -3]), np.array([1.0, 2.0, 4.0, 8.0])),
            lambda: (np.ones(4), np.array([3, 2, 1, 0]), np.array([1.0, 2.0, 4.0, 8.0])),
            lambda: (np.ones(4), np.array([], dtype=np.int64), np.array([])),
        ],
    ),
    Case(
        masked_updates,
        [
            lambda: (np.array([-2.0, 0.5, 3.0, 7.0]), 1.0),
            lambda: (np.array([2.0, 0.5, 3.0, 7.0]), 50.0),
        ],
    ),
    Case(
        ufunc_out,
        [
            lambda: (np.array([1.0, -2.0, 3.0]), np.zeros(3), 2),
            lambda: (np.array([1.0, -2.0, 3.0]), np.zeros(6)[::2], 0),
        ],
    ),
    Case(
        swap_rows_two_ways,
        [
            lambda: (np.arange(6).reshape(3, 2), 0, 2),
            lambda: (np.arange(6).reshape(3, 2), 1, 1),
        ],
    ),
]
