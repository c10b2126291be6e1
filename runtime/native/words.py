"""Translates the small subset of Python in which the native runtime is written to LLVM IR.

malt's wheel holds no binary and needs no C compiler, so its runtime is compiled where it runs.
In this subset every value is a 64-bit word, `p[i]` is the word at address `p + 8 * i`, and a
function may use `if`, `while`, `for ... in range`, integer constants, `ord` of a letter, and the
primitives below. A parameter or a result of a floating-point type is its bits.
"""

from __future__ import annotations

import ast
import inspect
import textwrap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

Word = Any

_C_TYPES = {"p": "ptr", "l": "i64", "i": "i32", "d": "double", "f": "float", "b": "i8", "v": "void"}
_FROM_WORD = {"p": "inttoptr", "i": "trunc", "b": "trunc", "d": "bitcast"}
_TO_WORD = {"p": "ptrtoint", "i": "sext", "b": "zext", "d": "bitcast"}
_BINARY = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.FloorDiv: "sdiv",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.LShift: "shl",
    ast.RShift: "ashr",
}
_COMPARE = {
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "slt",
    ast.LtE: "sle",
    ast.Gt: "sgt",
    ast.GtE: "sge",
}


@dataclass(frozen=True)
class Native:
    """A C function. Its signature is the result, then the parameters, as letters of `_C_TYPES`."""

    name: str
    signature: str
    source: Callable[..., Any] | None = None
    instruction: str = ""
    """For a primitive, the LLVM instruction that it is."""

    def __call__(self, *words: Word) -> Word:
        raise TypeError(f"`{self.name}` can only be called from native code")


def native(signature: str) -> Callable[[Callable[..., Any]], Native]:
    """Define the C function `malt_<name>`."""
    return lambda source: Native(f"malt_{source.__name__.lstrip('_')}", signature, source)


read_byte = Native("read_byte", "bp", instruction="load i8, {0}")
write_byte = Native("write_byte", "vpb", instruction="store {1}, {0}")
read_int = Native("read_int", "ip", instruction="load i32, {0}")
stack_words = Native("stack_words", "pl", instruction="alloca i64, {0}, align 16")
atomic_read = Native("atomic_read", "lp", instruction="load atomic i64, {0} seq_cst, align 8")
atomic_add = Native("atomic_add", "lpl", instruction="atomicrmw add {0}, {1} seq_cst")
compare_and_set = Native(
    "compare_and_set", "lpll", instruction="cmpxchg {0}, {1}, {2} seq_cst seq_cst"
)
"""Stores the third word at the address if the second is there, and gives whether it did."""
call_entry = Native("call_entry", "ippp", instruction="call i32 {callee}({1}, {2})")
call_part = Native("call_part", "vppll", instruction="call void {callee}({1}, {2}, {3})")
call_separate = Native(
    "call_separate", "ippllp", instruction="call i32 {callee}({1}, {2}, {3}, {4})"
)
address_of = Native("address_of", "pp")
"""The address of a `Native`, which may also name a variable."""


def translate(roots: Iterable[Native], instead: Mapping[Native, Native] | None = None) -> str:
    """A module that defines these functions and all that they use, with some of those replaced."""
    pending, done = list(roots), {}
    exported = set(pending)
    while pending:
        function = pending.pop()
        if function.name not in done:
            defined = replace((instead or {}).get(function, function), name=function.name)
            done[function.name] = _Function(defined, pending.append).text(function in exported)
    return "\n".join(done.values())


class _Function:
    def __init__(self, function: Native, require: Callable[[Native], None]) -> None:
        self._function, self._require = function, require
        self._lines: list[str] = []
        self._variables: set[str] = set()
        self._loops: list[tuple[str, str]] = []
        self._count = 0

    def text(self, exported: bool) -> str:
        name, source = self._function.name, self._function.source
        result, kinds = self._function.signature[0], self._function.signature[1:]
        if source is None:
            # RISC-V passes an `int` extended to the whole register.
            parameters = ", ".join(_C_TYPES[kind] + " signext" * (kind == "i") for kind in kinds)
            return f"declare {_C_TYPES[result]} @{name}({parameters})"
        tree: Any = ast.parse(textwrap.dedent(inspect.getsource(source))).body[0]
        for position, (argument, kind) in enumerate(zip(tree.args.args, kinds, strict=True)):
            self._assign(argument.arg, self._to_word(f"%a{position}", kind))
        self._block([*tree.body[ast.get_docstring(tree) is not None :], ast.Return(None)])
        parameters = ", ".join(f"{_C_TYPES[kind]} %a{n}" for n, kind in enumerate(kinds))
        variables = [f"%{each} = alloca i64" for each in sorted(self._variables)]
        linkage = "" if exported else "internal "
        header = f"define {linkage}{_C_TYPES[result]} @{name}({parameters}) nounwind {{"
        return "\n".join([header, *variables, *self._lines, "unreachable", "}"])

    def _fresh(self) -> str:
        self._count += 1
        return f"t.{self._count}"

    def _value(self, instruction: str) -> str:
        name = f"%{self._fresh()}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def _to_word(self, value: str, kind: str) -> str:
        return (
            value
            if kind == "l"
            else self._value(f"{_TO_WORD[kind]} {_C_TYPES[kind]} {value} to i64")
        )

    def _typed(self, word: str, kind: str) -> str:
        if kind == "f":
            return "float " + self._value(f"bitcast {self._typed(word, 'i')} to float")
        value = (
            word
            if kind == "l"
            else self._value(f"{_FROM_WORD[kind]} i64 {word} to {_C_TYPES[kind]}")
        )
        return f"{_C_TYPES[kind]} {value}"

    def _assign(self, name: str, value: str) -> None:
        self._variables.add(name)
        self._lines.append(f"store i64 {value}, ptr %{name}")

    def _jump(self, target: str, following: str | None = None) -> None:
        self._lines += [f"br label %{target}", f"{following or self._fresh()}:"]

    def _branch(self, test: ast.expr, yes: str, no: str) -> None:
        """Go to one of two labels. The caller starts the next block."""
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            return self._branch(test.operand, no, yes)
        if isinstance(test, ast.BoolOp):
            for value in test.values[:-1]:
                more = self._fresh()
                self._branch(value, *((more, no) if isinstance(test.op, ast.And) else (yes, more)))
                self._lines.append(f"{more}:")
            return self._branch(test.values[-1], yes, no)
        condition = self._value(f"icmp ne i64 {self._expression(test)}, 0")
        self._lines.append(f"br i1 {condition}, label %{yes}, label %{no}")

    def _block(self, statements: Iterable[ast.stmt]) -> None:
        for statement in statements:
            self._statement(statement)

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign([ast.Name(name)], value):
                self._assign(name, self._expression(value))
            case ast.Assign([ast.Subscript() as target], value):
                self._lines.append(f"store i64 {self._expression(value)}, {self._place(target)}")
            case ast.AugAssign(target, operator, value):
                self._statement(ast.Assign([target], ast.BinOp(target, operator, value)))
            case ast.Expr(value):
                self._expression(value)
            case ast.Return(value):
                kind = self._function.signature[0]
                result = (
                    "void"
                    if kind == "v"
                    else self._typed(self._expression(value or ast.Constant(0)), kind)
                )
                self._lines += [f"ret {result}", f"{self._fresh()}:"]
            case ast.If(test, body, orelse):
                yes, no, end = self._fresh(), self._fresh(), self._fresh()
                self._branch(test, yes, no)
                self._lines.append(f"{yes}:")
                self._block(body)
                self._jump(end, no)
                self._block(orelse)
                self._jump(end, end)
            case ast.While(test, body):
                self._loop(test, body, [])
            case ast.For(ast.Name(name) as counter, ast.Call(ast.Name("range"), [count]), body):
                self._assign(name, "0")
                test = ast.Compare(counter, [ast.Lt()], [count])
                self._loop(test, body, [ast.AugAssign(counter, ast.Add(), ast.Constant(1))])
            case ast.Break() | ast.Continue():
                self._jump(self._loops[-1][isinstance(node, ast.Break)])
            case _:
                raise SyntaxError(f"not in the runtime's subset: {ast.unparse(node)}")

    def _loop(self, test: ast.expr, body: list[ast.stmt], step: list[ast.stmt]) -> None:
        head, inside, latch, end = (self._fresh() for _ in range(4))
        self._jump(head, head)
        self._branch(test, inside, end)
        self._lines.append(f"{inside}:")
        self._loops.append((latch, end))
        self._block(body)
        self._loops.pop()
        self._jump(latch, latch)
        self._block(step)
        self._jump(head, end)

    def _place(self, node: ast.Subscript) -> str:
        base, index = self._typed(self._expression(node.value), "p"), self._expression(node.slice)
        return "ptr " + self._value(f"getelementptr i64, {base}, i64 {index}")

    def _global(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Attribute):
            return getattr(self._global(node.value), node.attr)
        return self._function.source.__globals__[node.id]  # type: ignore[attr-defined, union-attr]

    def _expression(self, node: ast.expr) -> str:
        match node:
            case ast.Constant(int(value)):
                return str(int(value))
            case ast.Name(name) if name in self._variables:
                return self._value(f"load i64, ptr %{name}")
            case ast.Name() | ast.Attribute():
                return str(int(self._global(node)))
            case ast.Subscript():
                return self._value(f"load i64, {self._place(node)}")
            case ast.UnaryOp(ast.USub(), operand):
                return self._value(f"sub i64 0, {self._expression(operand)}")
            case ast.BinOp(left, operator, right):
                a, b = self._expression(left), self._expression(right)
                return self._value(f"{_BINARY[type(operator)]} i64 {a}, {b}")
            case ast.Compare(left, [relation], [right]):
                a, b = self._expression(left), self._expression(right)
                flag = self._value(f"icmp {_COMPARE[type(relation)]} i64 {a}, {b}")
                return self._value(f"zext i1 {flag} to i64")
            case ast.IfExp(test, yes, no):
                result = ast.Name(self._fresh())
                self._statement(
                    ast.If(test, [ast.Assign([result], yes)], [ast.Assign([result], no)])
                )
                return self._expression(result)
            case ast.Call(ast.Name("ord"), [ast.Constant(str(letter))]):
                return str(ord(letter))
            case ast.Call(callee, arguments):
                return self._call(self._global(callee), arguments)
        raise SyntaxError(f"not in the runtime's subset: {ast.unparse(node)}")

    def _call(self, callee: Native, arguments: list[ast.expr]) -> str:
        if callee is address_of:
            self._require(target := self._global(arguments[0]))
            return self._to_word(f"@{target.name}", "p")
        result, kinds = callee.signature[0], callee.signature[1:]
        typed = [self._typed(self._expression(a), k) for a, k in zip(arguments, kinds, strict=True)]
        if callee.instruction:
            untyped = {"callee": typed[0].split()[1], "second": typed[-1].split()[1]}
            instruction = callee.instruction.format(*typed, **untyped)
        else:
            self._require(callee)
            instruction = f"call {_C_TYPES[result]} @{callee.name}({', '.join(typed)})"
        if callee is compare_and_set:
            flag = self._value(f"extractvalue {{i64, i1}} {self._value(instruction)}, 1")
            return self._value(f"zext i1 {flag} to i64")
        if result == "v":
            self._lines.append(instruction)
            return "0"
        return self._to_word(self._value(instruction), result)
