"""Hands every matrix product of a small network to a C routine, by an MLIR pass.

python examples/offload_matmul.py

The routine stands for an accelerator's driver. It is written in C below, and built with `cc`.
"""

import ctypes
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from mlir import ir
from mlir.dialects import func, memref

import malt

DRIVER = """
#include <stdint.h>
#define MATRIX(m) float *m##_owner, float *m, int64_t m##_offset, int64_t m##_rows, \\
    int64_t m##_columns, int64_t m##_down, int64_t m##_across
#define AT(m, i, j) m[m##_offset + (i) * m##_down + (j) * m##_across]

int calls;

void device_matmul(MATRIX(a), MATRIX(b), MATRIX(c)) {
    calls++;
    for (int64_t i = 0; i < c_rows; i++)
        for (int64_t k = 0; k < a_columns; k++)
            for (int64_t j = 0; j < c_columns; j++)
                AT(c, i, j) += AT(a, i, k) * AT(b, k, j);
}
"""


def offload(module):
    """Replace each `linalg.matmul` of float32 with a call of `device_matmul`."""
    matrix = ir.Type.parse("memref<?x?xf32, strided<[?, ?], offset: ?>>")
    with ir.InsertionPoint.at_block_begin(module.body):
        routine = func.FuncOp("device_matmul", ([matrix] * 3, []), visibility="private")

    def visit(op):
        if op.name == "linalg.matmul" and op.operands[2].type.element_type == matrix.element_type:
            with ir.InsertionPoint(op), op.location:
                func.CallOp(routine, [memref.cast(matrix, each) for each in op.operands])
            op.erase()
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)


def network(layers, x):
    for weights, bias in layers:
        x = np.tanh(x @ weights.T + bias)
    return x


def load_driver():
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "driver.so")
        command = ["cc", "-O2", "-shared", "-fPIC", "-x", "c", "-", "-o", library]
        subprocess.run(command, input=DRIVER, text=True, check=True)
        return ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)


if __name__ == "__main__":
    driver, rng = load_driver(), np.random.default_rng(0)
    shapes = (64, 20), (64, 64), (3, 64)
    layers = [(rng.random(s, np.float32) - 0.5, rng.random(s[0], np.float32)) for s in shapes]
    x = rng.random((8, 20), np.float32)
    agrees = np.allclose(
        malt.compile(network, passes=[offload])(layers, x), network(layers, x), atol=1e-5
    )
    count = ctypes.c_int.in_dll(driver, "calls").value
    print(f"{count} products on the device; agrees with NumPy: {agrees}")
