"""Whole programs written in everyday NumPy style."""

import numpy as np
from oracle import ROUNDING

from .case import Case


def conjugate_gradient(A, b, tol, maxiter):
    """Conjugate gradient stops on a residual test and updates vectors in place."""
    x = np.zeros_like(b)
    r = b - A @ x
    p = r.copy()
    rs = r @ r
    iters = 0
    for _ in range(maxiter):
        if np.sqrt(rs) < tol:
            break
        Ap = A @ p
        alpha = rs / (p @ Ap)
        x += alpha * p
        r -= alpha * Ap
        rs_new = r @ r
        p = r + (rs_new / rs) * p
        rs = rs_new
        iters += 1
    return x, iters


def adaptive_rk45(y0, mu, t_end, tol):
    """Fehlberg steps are accepted or rejected and the accepted times are listed."""

    def f(y):
        """Give the slope of the Van der Pol oscillator."""
        return np.array([y[1], mu * (1.0 - y[0] ** 2) * y[1] - y[0]])

    t, h = 0.0, 0.5
    y = y0.copy()
    times = [t]
    rejected = 0
    while t < t_end - 1e-9:
        h = min(h, t_end - t)
        k1 = h * f(y)
        k2 = h * f(y + k1 / 4)
        k3 = h * f(y + 3 * k1 / 32 + 9 * k2 / 32)
        k4 = h * f(y + (1932 * k1 - 7200 * k2 + 7296 * k3) / 2197)
        k5 = h * f(y + 439 * k1 / 216 - 8 * k2 + 3680 * k3 / 513 - 845 * k4 / 4104)
        k6 = h * f(y - 8 * k1 / 27 + 2 * k2 - 3544 * k3 / 2565 + 1859 * k4 / 4104 - 11 * k5 / 40)
        low = y + 25 * k1 / 216 + 1408 * k3 / 2565 + 2197 * k4 / 4104 - k5 / 5
        high = (
            y + 16 * k1 / 135 + 6656 * k3 / 12825 + 28561 * k4 / 56430 - 9 * k5 / 50 + 2 * k6 / 55
        )
        err = np.linalg.norm(high - low)
        if err > tol:
            h /= 2
            rejected += 1
            continue
        t += h
        y = high
        times.append(t)
        if err < tol / 40:
            h *= 2
    return y, np.array(times), rejected


def kmeans(points, centres, max_rounds):
    """Lloyd iteration averages masked rows and moves the centres in place."""
    labels = np.full(len(points), -1)
    rounds = 0
    while rounds < max_rounds:
        d2 = ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2)
        new_labels = d2.argmin(axis=1)
        if np.array_equal(new_labels, labels):
            break
        labels = new_labels
        for c in range(len(centres)):
            members = points[labels == c]
            if len(members) > 0:
                centres[c] = members.mean(axis=0)
        rounds += 1
    return labels, rounds


def viterbi(obs, start, trans, emit):
    """Viterbi fills two tables forwards and follows back-pointers in reverse."""
    T, S = len(obs), len(start)
    log_trans = np.log(trans)
    score = np.empty((T, S))
    back = np.zeros((T, S), dtype=int)
    score[0] = np.log(start) + np.log(emit[:, obs[0]])
    for t in range(1, T):
        for s in range(S):
            cand = score[t - 1] + log_trans[:, s]
            back[t, s] = np.argmax(cand)
            score[t, s] = cand[back[t, s]] + np.log(emit[s, obs[t]])
    path = np.empty(T, dtype=int)
    path[-1] = np.argmax(score[-1])
    for t in range(T - 2, -1, -1):
        path[t] = back[t + 1, path[t + 1]]
    return path, score[-1].max()


def ising_metropolis(spins, beta, sites, uniforms):
    """Metropolis flips spins in place with periodic neighbours and given randoms."""
    L = spins.shape[0]
    accepted = 0
    magnetisation = np.zeros(len(uniforms))
    m = spins.sum()
    for step, u in enumerate(uniforms):
        i, j = sites[step]
        field = spins[(i + 1) % L, j] + spins[i - 1, j] + spins[i, (j + 1) % L] + spins[i, j - 1]
        dE = 2 * spins[i, j] * field
        if dE <= 0 or u < np.exp(-beta * dE):
            spins[i, j] *= -1
            m += 2 * spins[i, j]
            accepted += 1
        magnetisation[step] = m / L**2
    return accepted, magnetisation


def quicksort(a):
    """Quicksort works in place with an explicit array stack."""
    stack = np.zeros((len(a) + 1, 2), dtype=np.int64)
    stack[0] = 0, len(a) - 1
    top = 1
    partitions = 0
    while top:
        top -= 1
        lo, hi = stack[top]
        if lo >= hi:
            continue
        pivot = a[hi]
        i = lo
        for j in range(lo, hi):
            if a[j] < pivot:
                a[i], a[j] = a[j], a[i]
                i += 1
        a[i], a[hi] = a[hi], a[i]
        stack[top] = lo, i - 1
        stack[top + 1] = i + 1, hi
        top += 2
        partitions += 1
    return partitions


def newton_bratu(u, lam, tol):
    """Newton's method builds a Jacobian, calls linalg.solve and returns early."""
    n = len(u)
    h2 = 1.0 / (n + 1) ** 2
    for it in range(25):
        padded = np.concatenate(([0.0], u, [0.0]))
        F = padded[:-2] - 2.0 * u + padded[2:] + h2 * lam * np.exp(u)
        if np.max(np.abs(F)) < tol:
            return u, it
        J = np.zeros((n, n))
        for i in range(n):
            J[i, i] = -2.0 + h2 * lam * np.exp(u[i])
            if i > 0:
                J[i, i - 1] = 1.0
            if i < n - 1:
                J[i, i + 1] = 1.0
        u = u - np.linalg.solve(J, F)
    return u, -1


def iir_filter(b, a, x, state):
    """A transposed direct-form filter leaves its delay line in the argument."""
    b = b / a[0]
    a = a / a[0]
    order = len(state)
    y = np.empty_like(x)
    peak = 0.0
    for n, sample in enumerate(x):
        out = b[0] * sample + state[0]
        for k in range(1, order):
            state[k - 1] = b[k] * sample + state[k] - a[k] * out
        state[order - 1] = b[order] * sample - a[order] * out
        y[n] = out
        if abs(out) > peak:
            peak = abs(out)
    return y, peak


def _rng(seed):
    """Give a generator whose stream is the same in every NumPy version."""
    return np.random.RandomState(seed)


def _spd(n, seed):
    """Build a well-conditioned symmetric positive definite matrix."""
    g = _rng(seed).standard_normal((n, n))
    return g @ g.T / n + 2.0 * np.eye(n)


def _blobs(n, seed):
    """Draw points around three centres."""
    centres = np.array([[0.0, 0.0], [4.0, 1.0], [1.0, 5.0]])
    return centres[np.arange(n) % 3] + _rng(seed).standard_normal((n, 2))


def _stochastic(rows, cols, seed):
    """Draw a matrix whose rows are probability vectors."""
    p = _rng(seed).uniform(0.05, 1.0, (rows, cols))
    return p / p.sum(axis=1, keepdims=True)


def _ising(size, beta, steps, seed):
    """Draw a lattice and all the random numbers for one run."""
    r = _rng(seed)
    spins = 2 * r.randint(0, 2, (size, size)) - 1
    return spins, beta, r.randint(0, size, (steps, 2)), r.uniform(size=steps)


CASES = [
    Case(
        conjugate_gradient,
        [
            lambda: (_spd(20, 0), _rng(1).standard_normal(20), 1e-5, 100),
            lambda: (_spd(20, 0), _rng(1).standard_normal(20), 1e-5, 3),
            lambda: (_spd(4, 2), np.zeros(4), 1e-5, 100),
        ],
        rtol=1e-9,
    ),
    Case(
        adaptive_rk45,
        [
            lambda: (np.array([2.0, 0.0]), 1.5, 4.3, 1e-5),
            lambda: (np.array([0.5, 0.1]), 0.1, 2.2, 1e-3),
            lambda: (np.array([2.0, 0.0]), 1.5, 0.0, 1e-5),
        ],
        rtol=1e-9,
    ),
    Case(
        kmeans,
        [
            lambda: (_blobs(45, 3), np.array([[0.0, 1.0], [1.0, 0.0], [-1.0, -1.0]]), 50),
            lambda: (_blobs(12, 4), np.array([[0.0, 1.0], [2.0, 2.0], [90.0, 90.0]]), 50),
            lambda: (_blobs(12, 4), np.array([[0.0, 1.0], [2.0, 2.0], [90.0, 90.0]]), 0),
        ],
        rtol=ROUNDING,
    ),
    Case(
        viterbi,
        [
            lambda: (
                _rng(5).randint(0, 4, 14),
                _stochastic(1, 3, 6)[0],
                _stochastic(3, 3, 7),
                _stochastic(3, 4, 8),
            ),
            lambda: (
                np.array([2]),
                _stochastic(1, 3, 6)[0],
                _stochastic(3, 3, 7),
                _stochastic(3, 4, 8),
            ),
        ],
        rtol=ROUNDING,
    ),
    Case(
        ising_metropolis,
        [
            lambda: _ising(6, 0.6, 300, 9),
            lambda: _ising(4, 0.05, 80, 10),
            lambda: _ising(4, 0.4, 0, 11),
        ],
    ),
    Case(
        quicksort,
        [
            lambda: (_rng(12).standard_normal(40),),
            lambda: (np.array([3, 3, 1, 9, 3, 1, 0, 9]),),
            lambda: (np.zeros(0),),
        ],
    ),
    Case(
        newton_bratu,
        [
            lambda: (np.zeros(9), 3.0, 1e-8),
            lambda: (np.full(5, 0.3), 0.5, 0.0),
            lambda: (np.zeros(3), 0.0, 1e-8),
        ],
        rtol=1e-9,
    ),
    Case(
        iir_filter,
        [
            lambda: (
                np.array([0.4, 0.8, 0.4]),
                np.array([2.0, -0.7, 0.4]),
                _rng(13).standard_normal(64),
                np.zeros(2),
            ),
            lambda: (np.array([0.3, 0.1]), np.array([1.0, -0.6]), np.ones(10), np.array([0.5])),
            lambda: (np.array([0.3, 0.1]), np.array([1.0, -0.6]), np.zeros(0), np.array([0.5])),
        ],
    ),
]
