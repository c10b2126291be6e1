"""What users' passes and primitives leave is checked before MLIR, which would abort, sees it."""

import numpy as np
import pytest
from oracle import check, refusal

from malt.extend import Primitive

TO_GPU = "convert-linalg-to-parallel-loops,gpu-map-parallel-loops,convert-parallel-loops-to-gpu"
TO_OPENMP = "func.func(convert-linalg-to-parallel-loops),convert-scf-to-openmp"


@pytest.mark.parametrize(
    ("passes", "left"),
    [
        ([f"func.func({TO_GPU})"], "`gpu.launch`"),
        ([f"func.func({TO_GPU})", "gpu-kernel-outlining"], "`gpu.launch_func`"),
        ([TO_OPENMP], "`omp.parallel`"),
    ],
)
def test_operations_that_malt_cannot_lower(passes, left):
    error = refusal(lambda a: np.tanh(a) + 1, np.ones((8, 8)), passes=passes, parallel=False)
    assert error.cause == f"no pass has lowered {left}"


def test_a_primitive_that_leaves_such_an_operation():
    def write(mlir, x):
        mlir.line("gpu.barrier")
        return x

    barrier = Primitive("barrier", lambda x: x, write)
    assert refusal(lambda x: barrier(x), 1.0).cause == "no pass has lowered `gpu.barrier`"


def test_a_function_of_the_users_that_allocates():
    def write(mlir, x):
        mlir.declare(
            "func.func @scratch() -> memref<4xf64> {\n"
            "%buffer = memref.alloc() : memref<4xf64>\nreturn %buffer : memref<4xf64>\n}"
        )
        mlir.value("func.call @scratch() : () -> memref<4xf64>")
        return x

    scratch = Primitive("scratch", lambda x: x, write)
    assert "`@scratch` allocates" in refusal(lambda x: scratch(x), 1.0).cause


@pytest.mark.parametrize(
    "options",
    ["use-aligned-alloc", "use-generic-functions", "use-aligned-alloc use-generic-functions"],
)
def test_another_allocator(options):
    passes = [f"finalize-memref-to-llvm{{{options}}}"]
    assert "a pass allocates with" in refusal(lambda x: x + 1, np.ones(300), passes=passes).cause


@pytest.mark.slow
def test_a_pass_that_aborts_on_some_programs():
    def doubled(x):
        while x.sum() < 1e7:
            x = x * 2
        return x[0]

    check(doubled, (np.ones(60),), passes=["remove-dead-values"])
    error = refusal(doubled, np.ones(300_000), passes=["remove-dead-values"])
    assert error.cause.startswith("the pass `remove-dead-values` failed: MLIR crashes")
