"""Lennard-Jones particles in a periodic box, moved by velocity Verlet."""

from dataclasses import dataclass

import numpy as np

CUTOFF = 2.5


@dataclass
class System:
    pos: np.ndarray
    vel: np.ndarray
    box: float

    @property
    def kinetic(self):
        return 0.5 * np.sum(self.vel**2)


def forces(system):
    delta = system.pos[:, None, :] - system.pos[None, :, :]
    delta -= system.box * np.round(delta / system.box)
    r2 = (delta**2).sum(axis=-1)
    np.fill_diagonal(r2, np.inf)
    inv6 = np.where(r2 < CUTOFF**2, r2**-3, 0.0)
    size = 24 * (2 * inv6**2 - inv6) / r2
    return np.einsum("ij,ijk->ik", size, delta), 2 * np.sum(inv6**2 - inv6)


def main(side, steps, dt=0.002):
    rng = np.random.default_rng(0)
    pos = 1.2 * np.array([(i, j) for i in range(side) for j in range(side)], dtype=float)
    system = System(pos, rng.normal(size=pos.shape), 1.2 * side)
    system.vel -= system.vel.mean(axis=0)
    history = {"kinetic": [], "potential": []}
    force, energy = forces(system)
    for step in range(steps):
        system.vel += 0.5 * dt * force
        system.pos = (system.pos + dt * system.vel) % system.box
        force, energy = forces(system)
        system.vel += 0.5 * dt * force
        if step % 10 == 0:
            history["kinetic"].append(system.kinetic)
            history["potential"].append(energy)
            print(f"step {step:4d}  E = {system.kinetic + energy:.4f}")
    return system.pos, {name: np.array(values) for name, values in history.items()}


CALLS = [(4, 30), (5, 45)]
