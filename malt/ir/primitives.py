"""Every operation of the IR, declared once.

Arithmetic is on scalars only. An operation on arrays is a `generate`, whose body gives the
element at an index, or a loop of loads and stores; so NumPy and JAX need no operations of their
own, and fusion is inlining.
"""

from __future__ import annotations

import numpy as np

from malt.ir import type_rules as rules
from malt.ir.callee import Callee
from malt.ir.jax_api import Jaxpr, Var
from malt.ir.operations import Effect, Op, Parameter, State, Storage

_REALS, _BITS, _INTEGERS = "biuf", "biu", "iu"


def _flag(name: str, meaning: str) -> Parameter:
    return Parameter(name, bool, meaning)


def _required(name: str, kind: type, meaning: str) -> Parameter:
    return Parameter(name, kind, meaning, is_required=True)


# Scalars

_EXACT = _flag("exact", "the integer result is known to fit")
_REORDER = _flag("reorder", "floating-point sums and products may be regrouped")
_ABSORBING = _flag("absorbing", "an operand of 0 gives 0, even with an infinity or a NaN")


def _unary(name: str, kinds: str, meaning: str) -> Op:
    return Op(name, "a", meaning, rules.uniform(1, kinds))


def _binary(name: str, kinds: str, meaning: str, *parameters: Parameter) -> Op:
    return Op(name, "a, b", meaning, rules.uniform(2, kinds), parameters=parameters)


add = _binary("add", _REALS, "The sum. Integers wrap.", _EXACT, _REORDER)
sub = _binary("sub", _REALS, "The difference. Integers wrap.", _EXACT, _REORDER)
mul = _binary("mul", _REALS, "The product. Integers wrap.", _EXACT, _REORDER, _ABSORBING)
div = _binary("div", _REALS, "Truncates integers, and is undefined where those trap.")
rem = _binary("rem", _REALS, "Has the sign of `a`, and is undefined where `div` is.")
mul_high = _binary("mul_high", "u", "The upper half of the whole product.")
neg = _unary("neg", _REALS, "The negation.")
abs_ = _unary("abs", _REALS, "The magnitude.")
max_ = _binary("max", _REALS, "The larger. A NaN wins.")
min_ = _binary("min", _REALS, "The smaller. A NaN wins.")
and_ = _binary("and", _BITS, "Bit by bit.")
or_ = _binary("or", _BITS, "Bit by bit.")
xor = _binary("xor", _BITS, "Bit by bit.")
not_ = _unary("not", _BITS, "Bit by bit.")
shift_left = _binary("shift_left", _INTEGERS, "Undefined unless `0 <= b < width`.")
shift_right = _binary("shift_right", _INTEGERS, "Likewise. It keeps the sign of a signed dtype.")
population_count = _unary("population_count", _INTEGERS, "How many bits are set.")
clz = _unary("clz", _INTEGERS, "How many zero bits lead.")
math = Op(
    "math",
    "*arguments",
    "A function of the C math library.",
    rules.math,
    parameters=[
        _required("name", str, "its name for doubles"),
        _flag("inline", "use a kernel that vectorises, if there is one"),
    ],
)

lt = Op("lt", "a, b", "`a < b`", rules.comparison(_REALS))
le = Op("le", "a, b", "`a <= b`", rules.comparison(_REALS))
eq = Op("eq", "a, b", "`a == b`", rules.comparison(_REALS))
ne = Op("ne", "a, b", "`a != b`", rules.comparison(_REALS))
overflows = Op(
    "overflows",
    "a, b",
    "Whether signed arithmetic would wrap.",
    rules.comparison("i"),
    parameters=[_required("op", str, "`add`, `sub` or `mul`")],
)

select = Op("select", "condition, a, b", "`a if condition else b`", rules.select)
convert = Op(
    "convert",
    "a",
    "A real number in another dtype. From a float to an integer it saturates.",
    rules.convert,
    parameters=[_flag("fits", "the float is in the integer's range wherever the result is used")],
)
bitcast = Op("bitcast", "a", "The same bits in another dtype.", rules.bitcast)
complex_ = Op("complex", "real, imag", "A complex number.", rules.from_parts)
real = Op("real", "z", "The real part.", rules.part)
imag = Op("imag", "z", "The imaginary part.", rules.part)

# Memory. Indices and sizes are int64, and indices are in bounds.

_AXIS = _required("axis", int, "which")

alloc = Op(
    "alloc",
    "*sizes",
    "A new array whose elements are not set.",
    rules.alloc,
    Effect.READ,
    parameters=[_flag("references", "its rows are for `stash`")],
    storage=Storage.FRESH,
)
generate = Op(
    "generate",
    "*sizes",
    "A new array. `body` maps an index to its element, and has no side effect.",
    rules.generate,
    Effect.READ,
    regions=("body",),
    storage=Storage.FRESH,
    counts=slice(None),
)
fill = Op(
    "fill",
    "handle, *sizes",
    "Like `generate`, into memory that exists.",
    rules.fill,
    Effect.WRITE,
    regions=("body",),
    writes=(0,),
    counts=slice(1, None),
)
reduce = Op(
    "reduce",
    "target, *inputs",
    "A nest of loops that walks its operands from end to end. `body` maps the index and an element "
    "of each operand to the target's new element. It exists only for the user's passes.",
    rules.reduce,
    Effect.WRITE,
    parameters=[_required("maps", tuple, "for each operand, the loop along each of its axes")],
    regions=("body",),
    writes=(0,),
)
contract = Op(
    "contract",
    "a, b, *sizes",
    "A new array of sums of products.",
    rules.contract,
    Effect.READ,
    parameters=[
        _required("kind", str, "the `linalg` operation that it is, which gives its index maps"),
        Parameter("strides", tuple, "of a convolution"),
        Parameter("dilations", tuple, "of a convolution"),
        _required("body", Jaxpr, "malt's own code for it, which uses no outer variable"),
        Parameter(
            "many",
            Jaxpr,
            "for a matrix and a vector: the `body` of a `matmul` with many such vectors",
        ),
        Parameter(
            "otherwise", Callee, "the function that runs `body`, if the user's passes leave it"
        ),
    ],
    storage=Storage.OWNED,
)
constant = Op(
    "constant",
    "",
    "An array that is part of the code, and is never written.",
    rules.constant,
    Effect.READ,
    parameters=[_required("value", np.ndarray, "its contents")],
    storage=Storage.STATIC,
)
undefined = Op(
    "undefined",
    "",
    "A value that is passed on, and never used.",
    rules.undefined,
    Effect.READ,
    storage=Storage.STATIC,
)
view = Op(
    "view",
    "handle, offset, *sizes, *strides",
    "Another handle on the same buffer. Its dtype may be a part of a complex one.",
    rules.view,
    parameters=[_flag("repeats", "it is stored to, and two indices may name one element")],
)
dim = Op("dim", "handle", "The size of an axis.", rules.measure, parameters=[_AXIS])
stride = Op("stride", "handle", "The stride of an axis.", rules.measure, parameters=[_AXIS])
address = Op("address", "handle", "That of the first element, as an integer.", rules.measure)
load = Op("load", "handle, *index", "An element.", rules.load, Effect.READ)
store = Op(
    "store",
    "handle, value, *index",
    "Sets an element.",
    rules.store,
    Effect.WRITE,
    parameters=[
        _flag("first", "for the reverse sweep: the element had no value"),
        Parameter("old", Var, "for the reverse sweep: the value that it overwrites"),
    ],
    writes=(0,),
)
unshare = Op(
    "unshare",
    "handle",
    "A copy, which reuses the buffer if nothing else refers to that.",
    rules.unshare,
    Effect.READ,
    storage=Storage.OWNED,
)
grow = Op(
    "grow",
    "vector, size",
    "Takes the vector over, and gives it with at least this size.",
    rules.grow,
    Effect.READ,
    storage=Storage.OWNED,
)
record = Op(
    "record",
    "",
    "A new object on the heap. A `view` of it gives its words.",
    rules.record,
    Effect.READ,
    parameters=[
        _required("words", int, "its size"),
        _required("owners", int, "how many of its first words are for `stash`"),
    ],
    storage=Storage.OWNED,
)
_OWNER = Parameter(
    "owner",
    int,
    "for a record in place of the rows: the word for the handle's owner. `row` is then the word "
    "for the rest of it, or -1 if it is a record too",
)
stash = Op(
    "stash",
    "rows, handle, row",
    "Puts a handle in memory, and keeps its buffer alive.",
    rules.stash,
    Effect.WRITE,
    parameters=[_OWNER, _flag("inert", "the function that is differentiated never fetches it")],
    writes=(0,),
)
fetch = Op(
    "fetch",
    "rows, row",
    "The handle that was stashed there.",
    rules.fetch,
    Effect.READ,
    parameters=[_OWNER],
)

# Control. Regions take and give the values that change.

_QUIET = _flag("quiet", "no `poll` may be added, as a `try` around it waits for signals")
_REMARK = Parameter("remark", str, "what a pass has done here, for the report")

if_ = Op(
    "if",
    "condition",
    "Runs one of its regions, and gives what that gives.",
    rules.branch,
    Effect.NESTED,
    parameters=[
        _flag("likely", "the condition is nearly always true"),
        _flag("speculative", "what follows it is for calls that are unlike the first"),
        _REMARK,
    ],
    regions=("then", "otherwise"),
)
for_ = Op(
    "for",
    "count, *state",
    "A counted loop. `body` maps the index and the state to the next state.",
    rules.counted_loop,
    Effect.NESTED,
    parameters=[
        _flag("guarded", "it also ends when its first state is false"),
        _flag("elementwise", "the nest stores each element once"),
        _flag("reduction", "its trips may be regrouped"),
        _flag("independent", "no trip loads or stores what another stores"),
        _flag("unordered", "its trips may run in any order, and the user's passes are to be told"),
        Parameter("lanes", int, "so many neighbours in its state should share a vector"),
        _QUIET,
        _REMARK,
        _flag("outlined", "give it a function, whose parameters tell LLVM what is disjoint"),
    ],
    regions=("body",),
    counts=slice(1),
    state=State(operands=1, inputs=1, outputs=0),
)
while_ = Op(
    "while",
    "*state",
    "`body` maps the state to whether to go on, and the next state. It runs at least once.",
    rules.conditional_loop,
    Effect.NESTED,
    parameters=[_flag("polls", "a `poll` parts its trips"), _QUIET],
    regions=("body",),
    state=State(operands=0, inputs=0, outputs=1),
)
parallel = Op(
    "parallel",
    "count, work",
    "Runs `body` on ranges `start, stop` that make up the count; on threads, if the work is large.",
    rules.parallel,
    Effect.NESTED,
    parameters=[
        _required("disjoint", bool, "what it writes overlaps nothing else that it uses"),
        _required("separate", bool, "it allocates or raises, so each range needs a context"),
        _required("serial", bool, "it is only a function of its own"),
    ],
    regions=("body",),
)

_CALLEE = _required("callee", Callee, "its name, its types and what it does to its operands")

function = Op(
    "function",
    "",
    "Defines a function. These come first in a program.",
    rules.function,
    Effect.WRITE,
    parameters=[
        _CALLEE,
        _required("body", Jaxpr, "which uses no outer variable"),
        _flag("disjoint", "in no call does what it writes overlap another operand"),
    ],
)
call = Op(
    "call",
    "*operands",
    "Calls a function. An `exit` in that ends the whole call.",
    rules.call,
    Effect.WRITE,
    parameters=[_CALLEE, Parameter("message", object, "its lines, for a traceback")],
)
recursion_limit = Op("recursion_limit", "", "That of Python.", rules.setting, Effect.READ)

# The outside

_MESSAGE = _required("message", object, "how the values become Python's, or text")
_WRITES = Parameter("writes", tuple, "the positions of the handles that it writes through")

exit_ = Op(
    "exit",
    "condition, *values",
    "If the condition holds, ends the call with a result or an exception.",
    rules.exit_,
    Effect.WRITE,
    parameters=[_MESSAGE],
)
send = Op(
    "send",
    "*values",
    "Hands values to the host in the middle of a call, and ends that if the host raises. With a "
    "result, it gives whether the host raised instead. Further results are the host's answer; the "
    "host then shares the arrays, and may use them in any later `send`.",
    rules.send,
    Effect.WRITE,
    parameters=[_MESSAGE, _WRITES],
)
poll = Op(
    "poll",
    "",
    "Lets signal handlers run. If one raises, it acts as `send` does.",
    rules.poll,
    Effect.WRITE,
)
extern = Op(
    "extern",
    "*arguments",
    "Calls a C function, or a user's primitive.",
    rules.extern,
    Effect.WRITE,
    parameters=[
        _required("symbol", str, "`name`, or `where:name` for the loader to find"),
        _WRITES,
        _flag("reentrant", "it changes nothing else, and threads may call it at once"),
        _flag("indirect", "the first operand is its address, and it may write any argument array"),
        Parameter("library", object, "the path of the user's library, which a build links"),
        Parameter("lowering", object, "the user's function that writes its MLIR"),
        Parameter("dialect", object, "the dialect that this MLIR uses"),
    ],
)

# Derivatives

graft = Op(
    "graft",
    "value, *operands, *slopes",
    "The value, with these slopes by these operands and no others.",
    rules.graft,
    parameters=[Parameter("name", str, "the function that gave the value")],
    is_lowered=False,
)
derived = Op(
    "derived",
    "*operands",
    "A call that is differentiated by a rule. Its results are scalars or new arrays.",
    rules.derived,
    Effect.WRITE,
    parameters=[
        _required("body", Jaxpr, "what it calls, which uses no outer variable"),
        _required("rule", object, "its derivative"),
        _required("inputs", tuple, "how the rule sees the first operands"),
        _required("outputs", tuple, "how it sees the results, and then what is written"),
        _WRITES,
    ],
    storage=Storage.OWNED,
    is_lowered=False,
)

ALL = tuple(each for each in globals().values() if isinstance(each, Op))
