"""A Kalman filter and an LQR regulator steering a cart."""

import numpy as np


class Kalman:
    def __init__(self, a, b, h):
        self.a, self.b, self.h = a, b, h
        self.x, self.p = np.zeros(2), np.eye(2)

    def step(self, u, z=None):
        self.x = self.a @ self.x + self.b @ u
        self.p = self.a @ self.p @ self.a.T + np.diag([1e-4, 1e-3])
        if z is None:
            return
        gain = self.p @ self.h.T @ np.linalg.inv(self.h @ self.p @ self.h.T + 0.01)
        self.x += gain @ (z - self.h @ self.x)
        self.p = (np.eye(2) - gain @ self.h) @ self.p


def lqr(a, b, q, r):
    p = q
    for _ in range(500):
        k = np.linalg.solve(r + b.T @ p @ b, b.T @ p @ a)
        p, previous = q + a.T @ p @ (a - b @ k), p
        if np.allclose(p, previous):
            break
    return k


def main(steps, dt):
    rng = np.random.default_rng(5)
    a, b, h = np.array([[1, dt], [0, 1]]), np.array([[dt**2 / 2], [dt]]), np.array([[1.0, 0.0]])
    k, estimator = lqr(a, b, np.eye(2), np.array([[0.1]])), Kalman(a, b, h)
    x, log, settled = np.array([1.0, 0.0]), [], None
    for i in range(steps):
        u = np.clip(-k @ estimator.x, -2, 2)
        x = a @ x + b @ u
        estimator.step(u, h @ x + rng.normal(0, 0.1) if rng.random() > 0.2 else None)
        log.append({"t": i * dt, "position": x[0], "effort": u.item()})
        if settled is None and abs(x[0]) < 0.05:
            settled = i * dt
    return settled, sum(row["effort"] ** 2 for row in log), max(row["position"] for row in log)


CALLS = [(60, 0.1), (10, 0.05)]
