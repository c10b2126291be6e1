"""malt compiles ordinary Python and NumPy to machine code.

Importing it is quick: JAX, MLIR and LLVM are loaded by the first compilation.
"""

from malt import debug
from malt.compiled import compile
from malt.errors import CompileError
from malt.explicit import cond, for_loop, switch, while_loop
from malt.transpiler import to_code

__version__ = "0.1.0"
__all__ = [
    "CompileError",
    "compile",
    "cond",
    "debug",
    "for_loop",
    "switch",
    "to_code",
    "while_loop",
]
