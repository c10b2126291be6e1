"""malt compiles ordinary Python and NumPy to machine code.

Importing it is quick: JAX, MLIR and LLVM are loaded by the first compilation.
"""

from malt import compiled, debug, experimental, extend, internal, pickling, transformed  # noqa: F401
from malt.api.callbacks import pure_callback
from malt.api.compiled import compile
from malt.api.conversion import convert, do_not_convert, to_graph
from malt.api.explicit import cond, for_loop, switch, while_loop
from malt.api.transforms import checkpoint, grad, jacobian, jvp, value_and_grad, vjp, vmap
from malt.core.ag_ctx import control_status_ctx
from malt.core.converter import ConversionOptions
from malt.errors import BuildError, CompileError
from malt.options import VERSION
from malt.rewriter import standard_input as _standard_input
from malt.rewriter.display import to_code

_standard_input.look_ahead()

__version__ = VERSION
AutoGraphError = CompileError
disable_autograph = do_not_convert
__all__ = [
    "AutoGraphError",
    "BuildError",
    "CompileError",
    "ConversionOptions",
    "checkpoint",
    "compile",
    "cond",
    "control_status_ctx",
    "convert",
    "debug",
    "disable_autograph",
    "do_not_convert",
    "experimental",
    "extend",
    "for_loop",
    "grad",
    "jacobian",
    "jvp",
    "pure_callback",
    "switch",
    "to_code",
    "to_graph",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]
