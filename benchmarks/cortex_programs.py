"""Programs for a microcontroller. `cortex/` has each of them in C, with the same constants."""

import numpy as np

_RANDOM = np.random.default_rng(0)


def _floats(*shape):
    return (_RANDOM.normal(size=shape) / shape[0] ** 0.5).astype(np.float32)


def _bytes(*shape):
    return _RANDOM.integers(-127, 128, shape, np.int8)


class Network:
    def __init__(self):
        self.w1, self.w2, self.w3 = _floats(32, 64), _floats(64, 64), _floats(64, 8)
        self.b1, self.b2, self.b3 = _floats(64), _floats(64), _floats(8)

    def step(self, x):
        x = np.maximum(x @ self.w1 + self.b1, 0)
        x = np.maximum(x @ self.w2 + self.b2, 0)
        return x @ self.w3 + self.b3


class Quantised:
    def __init__(self):
        self.w1, self.w2, self.w3 = _bytes(32, 64), _bytes(64, 64), _bytes(64, 8)

    def step(self, x):
        for weights in self.w1, self.w2, self.w3:
            x = np.clip((x.astype(np.int32) @ weights.astype(np.int32)) >> 8, 0, 127)
            x = x.astype(np.int8)
        return x


class Gru:
    def __init__(self):
        self.w, self.u, self.b = _floats(16, 96), _floats(32, 96), _floats(96)
        self.h = np.zeros(32, np.float32)

    def step(self, x):
        given, held = x @ self.w + self.b, self.h @ self.u
        gates = 1 / (1 + np.exp(-(given[:64] + held[:64])))
        reset, update = gates[:32], gates[32:]
        self.h = update * self.h + (1 - update) * np.tanh(given[64:] + reset * held[64:])
        return self.h


class Kalman:
    def __init__(self):
        self.f, self.h = np.eye(6, dtype=np.float32) + _floats(6, 6) / 9, _floats(3, 6)
        self.q, self.r = np.eye(6, dtype=np.float32) / 99, np.eye(3, dtype=np.float32) / 9
        self.x, self.p = np.zeros(6, np.float32), np.eye(6, dtype=np.float32)

    def step(self, z):
        x, p = self.f @ self.x, self.f @ self.p @ self.f.T + self.q
        seen = self.h @ p
        gain = np.linalg.solve(seen @ self.h.T + self.r, seen).T
        self.x, self.p = x + gain @ (z - self.h @ x), p - gain @ seen
        return self.x


PROGRAMS = {
    "network": (Network, _floats(32)),
    "quantised": (Quantised, _bytes(32)),
    "gru": (Gru, _floats(16)),
    "kalman": (Kalman, _floats(3)),
}
"""Each class, with its input."""
