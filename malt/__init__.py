"""malt compiles ordinary Python and NumPy to machine code.

Importing it is quick: JAX, MLIR and LLVM are loaded by the first compilation.
"""

from malt import debug
from malt.compiled import compile
from malt.errors import BuildError, CompileError
from malt.explicit import cond, for_loop, switch, while_loop
from malt.transforms import checkpoint, grad, jacobian, jvp, value_and_grad, vjp, vmap
from malt.transpiler import to_code

__version__ = "0.1.0"
__all__ = [
    "BuildError",
    "CompileError",
    "checkpoint",
    "compile",
    "cond",
    "debug",
    "for_loop",
    "grad",
    "jacobian",
    "jvp",
    "switch",
    "to_code",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]
