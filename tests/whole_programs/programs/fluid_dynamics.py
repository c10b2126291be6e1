"""Lattice Boltzmann flow past a cylinder."""

import numpy as np

VELOCITIES = np.array(
    [(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)]
)
WEIGHTS = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4)
OPPOSITE = [0, 3, 4, 1, 2, 7, 8, 5, 6]


def equilibrium(rho, ux, uy):
    f = np.empty((9, *rho.shape))
    for i, ((cx, cy), w) in enumerate(zip(VELOCITIES, WEIGHTS)):
        cu = 3 * (cx * ux + cy * uy)
        f[i] = w * rho * (1 + cu + cu**2 / 2 - 1.5 * (ux**2 + uy**2))
    return f


def main(nx, ny, steps, tau=0.7):
    x, y = np.meshgrid(np.arange(nx), np.arange(ny), indexing="ij")
    solid = (x - nx / 4) ** 2 + (y - ny / 2) ** 2 < (ny / 5) ** 2
    f = equilibrium(np.ones((nx, ny)), np.full((nx, ny), 0.05), np.zeros((nx, ny)))
    for _ in range(steps):
        for i, (cx, cy) in enumerate(VELOCITIES):
            f[i] = np.roll(f[i], (cx, cy), axis=(0, 1))
        bounced = f[:, solid][OPPOSITE]
        rho = f.sum(axis=0)
        ux, uy = np.tensordot(VELOCITIES.T, f, axes=1) / rho
        f += (equilibrium(rho, ux, uy) - f) / tau
        f[:, solid] = bounced
    return np.gradient(uy, axis=0) - np.gradient(ux, axis=1)


CALLS = [(16, 10, 5), (20, 12, 8)]
