"""Steady heat conduction in a plate with an inclusion, using linear triangles.

The mesh and the assembly are machine code. SciPy's sparse solver and the logger run in the
interpreter.
"""

import logging
import time
from collections import namedtuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve

import malt

log = logging.getLogger("fem")
Mesh = namedtuple("Mesh", "nodes elements")


def rectangle_mesh(nx, ny, width=2.0, height=1.0):
    nodes = [(width * i / nx, height * j / ny) for j in range(ny + 1) for i in range(nx + 1)]
    elements = []
    for j in range(ny):
        for i in range(nx):
            n = j * (nx + 1) + i
            elements.append([n, n + 1, n + nx + 2])
            elements.append([n, n + nx + 2, n + nx + 1])
    return Mesh(np.array(nodes), np.array(elements))


def conductivity(x, y):
    return 25.0 if (x - 0.8) ** 2 + (y - 0.45) ** 2 < 0.0713 else 1.0


def shape_gradients(xy):
    (x1, y1), (x2, y2), (x3, y3) = xy
    area = 0.5 * ((x2 - x1) * (y3 - y1) - (x3 - x1) * (y2 - y1))
    assert area > 0, "inverted element"
    B = np.array([[y2 - y3, y3 - y1, y1 - y2], [x3 - x2, x1 - x3, x2 - x1]]) / (2 * area)
    return B, area


def assemble(mesh, source):
    rows, cols, vals = [], [], []
    f = np.zeros(len(mesh.nodes))
    for conn in mesh.elements:
        xy = mesh.nodes[conn]
        B, area = shape_gradients(xy)
        ke = conductivity(*xy.mean(axis=0)) * area * B.T @ B
        f[conn] += source * area / 3
        for a, i in enumerate(conn):
            for b, j in enumerate(conn):
                rows.append(i)
                cols.append(j)
                vals.append(ke[a, b])
    return sp.coo_matrix((vals, (rows, cols)), shape=(f.size, f.size)).tocsr(), f


@malt.compile
def solve_plate(nx, ny, t_left=100.0, t_right=20.0, source=50.0):
    start = time.perf_counter()
    mesh = rectangle_mesh(nx, ny)
    K, f = assemble(mesh, source)
    log.info("assembled %d nonzeros in %.3f s", K.nnz, time.perf_counter() - start)
    left = np.isclose(mesh.nodes[:, 0], 0.0)
    right = np.isclose(mesh.nodes[:, 0], 2.0)
    free = np.flatnonzero(~(left | right))
    T = np.zeros_like(f)
    T[left], T[right] = t_left, t_right
    T[free] = spsolve(K[free][:, free].tocsc(), (f - K @ T)[free])
    steepest = max(np.linalg.norm(shape_gradients(mesh.nodes[c])[0] @ T[c]) for c in mesh.elements)
    return T.reshape(ny + 1, nx + 1), steepest, (K @ T - f)[right].sum()


if __name__ == "__main__":
    temperatures, steepest, outflow = solve_plate(40, 20)
    print(f"centre {temperatures[10, 20]:.2f}, steepest slope {steepest:.1f}, flux {outflow:.1f}")
    print(f"{sum(solve_plate.stats.python_calls.values())} calls into the interpreter")
