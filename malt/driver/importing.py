"""Imports the runtime and the compiler, each when it is first needed."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable

from malt.errors import CompileError
from malt.limits import deep_stack
from malt.runtime.handlers import interrupted_imports, uninterrupted


def safely(do_import: Callable[[], object]) -> None:
    if needed := interrupted_imports() & {"jax", "jaxlib", "malt", "mlir", "llvmlite"}:
        raise CompileError(
            f"a signal handler cannot compile while `{min(needed)}` is being imported",
            "call a compiled function once before you install the handler",
        )
    uninterrupted(do_import)


@functools.cache
def load_compiler() -> None:
    safely(_import_compiler)


@deep_stack()
def _import_compiler() -> None:
    """Importing JAX draws from `np.random`, which would change the numbers of a seeded run."""
    if "jax" not in sys.modules:
        import numpy as np

        state = np.random.get_state(legacy=False)
        import jax  # noqa: F401

        np.random.set_state(state)
    import malt.driver.compiler  # noqa: F401
