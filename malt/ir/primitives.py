"""Every primitive of the IR.

Arithmetic is on scalars only. An operation on arrays is a `generate`, whose body gives the
element at an index, or a loop of loads and stores; so NumPy and JAX need no primitives of their
own, and fusion is inlining.
"""

from __future__ import annotations

import enum

from malt.ir.jax_api import Primitive


class Effect(enum.Enum):
    NONE = enum.auto()
    """Equal operands give an equal result."""
    READ = enum.auto()
    """Reads memory or makes a new buffer, and may be dropped when its result is not used."""
    WRITE = enum.auto()
    """Must happen, and in order."""
    NESTED = enum.auto()
    """Has the effects of its regions."""


class Op(Primitive):
    def __init__(self, name: str, effect: Effect = Effect.NONE) -> None:
        super().__init__(name)
        self.effect = effect


# Operands and result have one dtype, which is not complex. Integers wrap, unless `exact=True`
# says that the result fits. `reorder=True` lets floating-point sums and products be regrouped.
add = Op("add")
sub = Op("sub")
mul = Op("mul")  # with `absorbing=True`, a first operand of 0 gives 0 even for infinity and NaN
div = Op("div")  # integers: truncates; undefined for a zero divisor and for MIN / -1
rem = Op("rem")  # with the sign of the dividend; undefined where `div` is
neg = Op("neg")
abs_ = Op("abs")
max_ = Op("max")  # a NaN wins
min_ = Op("min")
and_ = Op("and")
or_ = Op("or")
xor = Op("xor")
not_ = Op("not")
shift_left = Op("shift_left")  # undefined unless 0 <= count < width
shift_right = Op("shift_right")  # arithmetic for signed dtypes
population_count = Op("population_count")
clz = Op("clz")
math = Op("math")  # the C function `name`; `inline=True` asks for a kernel that vectorises

lt = Op("lt")
le = Op("le")
eq = Op("eq")
ne = Op("ne")
overflows = Op("overflows")  # whether the signed operation `op` would wrap

select = Op("select")  # (condition, if true, if false)
convert = Op("convert")  # of reals; from floats to integers it saturates, unless it `fits`
bitcast = Op("bitcast")
complex_ = Op("complex")
real = Op("real")
imag = Op("imag")

# Memory. Indices and sizes are int64, and indices are in bounds.
alloc = Op("alloc", Effect.READ)  # (*sizes); `references=True` makes rows for `stash`
generate = Op("generate", Effect.READ)  # (*sizes); `body` takes an index and has no side effect
fill = Op("fill", Effect.WRITE)  # (handle, *sizes); like `generate`, into memory that exists
constant = Op("constant", Effect.READ)  # the array `value`, which is never written
undefined = Op("undefined", Effect.READ)  # a value that is never used
# (handle, offset, *sizes, *strides). The dtype may be a part of a complex one. A view that is
# stored to, and in which two indices may name one element, has `repeats=True`.
view = Op("view")
dim = Op("dim")  # the size of `axis`
stride = Op("stride")
address = Op("address")  # of the first element, as an integer
load = Op("load", Effect.READ)  # (handle, *index)
store = Op("store", Effect.WRITE)  # (handle, value, *index)
unshare = Op("unshare", Effect.READ)  # a copy, which reuses a buffer that nothing else refers to
grow = Op("grow", Effect.READ)  # (vector, size): takes it over, and gives it at least this long
stash = Op("stash", Effect.WRITE)  # (rows, handle, row) keeps a handle alive in memory
fetch = Op("fetch", Effect.READ)  # (rows, row)

# Control. Regions take and return the values that change.
if_ = Op("if", Effect.NESTED)  # (condition); regions `then` and `otherwise`
# (count, *state); `body` maps (index, *state) to the next state. With `guarded=True` it also
# ends when its first state is false. `elementwise=True` marks a nest that stores each element
# once, and `reduction=True` one whose trips may be regrouped. With `outlined=True` it is worth a
# function of its own at any size, through whose parameters LLVM learns which arrays are disjoint.
for_ = Op("for", Effect.NESTED)
# (*state); `body` maps state to (go on, *next state). With `polls=True` a `poll` parts its trips.
while_ = Op("while", Effect.NESTED)
# (count, work); threads run `body` on (start, stop) ranges that make up the count, if the work is
# large. With `disjoint=True`, what it writes overlaps nothing else that it uses. With
# `serial=True` it is only a function of its own.
parallel = Op("parallel", Effect.NESTED)

# The outside. A message says how to turn the operands into Python values.
exit_ = Op("exit", Effect.WRITE)  # (condition, *values): if true, end the call with `message`
send = Op("send", Effect.WRITE)  # (*values): hand `message` to the host, which fills any `writes`
poll = Op("poll", Effect.WRITE)  # let signal handlers run, and end the call if one raises
# Call `symbol`, or emit what `lowering` writes. It changes the operands listed in `writes`. If it
# is `reentrant` it changes nothing else, and threads may call it at once.
extern = Op("extern", Effect.WRITE)

# Derivatives. These two exist only in a function that is being differentiated.
graft = Op("graft")  # (value, *operands, *slopes): the value, with these slopes and no others
# The closed jaxpr `body` on the operands, differentiated by `rule`. Its results are new arrays or
# scalars, and it overwrites the operands listed in `writes`.
derived = Op("derived", Effect.WRITE)
