"""Translates the subset of Python that `words` describes to LLVM IR.

Each variable gets a word on the stack, which LLVM turns into a register. Values have their C types
only where they cross a call. Whatever is outside the subset raises `SyntaxError`.
"""

from __future__ import annotations

import ast
import inspect
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from llvmlite import ir

from malt.runtime import llvm
from malt.runtime.native import words
from malt.runtime.native.words import Indirect, Native, Primitive, Source

I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
FLOAT, DOUBLE = ir.FloatType(), ir.DoubleType()
POINTER, VOID = ir.PointerType(), ir.VoidType()

_C_TYPES = {"p": POINTER, "l": I64, "i": I32, "b": I8, "d": DOUBLE, "f": FLOAT, "v": VOID}


def translate(roots: Iterable[Native]) -> str:
    """A module that exports these functions, and defines all that they use."""
    unit = Unit()
    for root in roots:
        unit.export(root)
    return llvm.text_of(unit.module)


def function_type(signature: str) -> ir.FunctionType:
    result, *parameters = (_C_TYPES[letter] for letter in signature)
    return ir.FunctionType(result, parameters)


class Unit:
    """An LLVM module, into which functions of the runtime are translated when they are first used.

    Args:
        instead: Functions, each with another whose source is to define it.
        attributes: For every function that is defined.
    """

    def __init__(
        self, instead: Mapping[Native, Native] | None = None, attributes: Sequence[str] = ()
    ) -> None:
        self.module = ir.Module()
        self._instead = instead or {}
        self._attributes = ["nounwind", *attributes]
        self._sources: dict[str, Source] = {}
        self._constants: dict[ir.Constant, ir.GlobalVariable] = {}

    def define(self, name: str, kind: ir.FunctionType) -> Builder:
        """Start a function."""
        function = ir.Function(self.module, kind, name)
        for attribute in self._attributes:
            function.attributes.add(attribute)
        return Builder(self, function.append_basic_block())

    def function(self, native: Native) -> ir.Function:
        chosen = self._instead.get(native, native)
        if chosen.source and self._sources.setdefault(native.name, chosen.source) != chosen.source:
            raise ValueError(f"two functions of the runtime are called `{native.name}`")
        if native.name in self.module.globals:
            return self.module.globals[native.name]
        kind = function_type(chosen.signature)
        if chosen.source is None:
            return self._declare(native.name, kind)
        builder = self.define(native.name, kind)
        builder.function.linkage = "internal"
        _Body(builder, chosen.source).write()
        return builder.function

    def export(self, native: Native) -> ir.Function:
        function = self.function(native)
        function.linkage = ""
        return function

    def constant(self, value: ir.Constant, align: int | None = None) -> ir.GlobalVariable:
        """The address of read-only data."""
        if value not in self._constants:
            variable = ir.GlobalVariable(
                self.module, value.type, f"constant.{len(self._constants)}"
            )
            variable.linkage = "private"
            variable.global_constant = variable.unnamed_addr = True
            variable.initializer, variable.align = value, align
            self._constants[value] = variable
        return self._constants[value]

    def _declare(self, name: str, kind: ir.FunctionType) -> ir.Function:
        function = ir.Function(self.module, kind, name)
        for parameter in function.args:
            if parameter.type == I32:
                parameter.add_attribute("signext")  # RISC-V passes an `int` in a whole register
        return function


class Builder(ir.IRBuilder):
    """Writes a function of a `Unit`."""

    def __init__(self, unit: Unit, block: ir.Block) -> None:
        super().__init__(block)
        self.unit = unit

    def reserve(
        self, kind: ir.Type, count: ir.Value | None = None, align: int | None = None
    ) -> ir.Value:
        """Room on the stack. Unlike that of `alloca`, its address may be used at any type."""
        address = self.alloca(kind, count)
        address.type, address.align = POINTER, align
        return address

    def reserve_words(self, count: int) -> ir.Value:
        return self.reserve(ir.ArrayType(I64, count))

    def word(self, base: ir.Value, index: int) -> ir.Value:
        """The address of a word."""
        return self.gep(base, [I64(index)], source_etype=I64)

    def field(self, base: ir.Value, structure: ir.LiteralStructType, index: int) -> ir.Value:
        """The address of a structure's field."""
        return self.gep(base, [I32(0), I32(index)], source_etype=structure)

    def call_native(self, native: Native, *arguments: ir.Value | int) -> ir.Value:
        """Call a function of the runtime, which is exported. Integers become constants."""
        function = self.unit.export(native)
        values = [
            parameter.type(argument) if isinstance(argument, int) else argument
            for parameter, argument in zip(function.args, arguments, strict=True)
        ]
        return self.call(function, values)

    def to_word(self, value: ir.Value) -> ir.Value:
        if value.type == POINTER:
            return self.ptrtoint(value, I64)
        if value.type == DOUBLE:
            return self.bitcast(value, I64)
        if value.type == FLOAT:
            return self.zext(self.bitcast(value, I32), I64)
        if value.type == I32:
            return self.sext(value, I64)
        return self.zext(value, I64)

    def from_word(self, word: ir.Value, kind: ir.Type) -> ir.Value:
        if kind == POINTER:
            return self.inttoptr(word, kind)
        if kind == DOUBLE:
            return self.bitcast(word, kind)
        if kind == FLOAT:
            return self.bitcast(self.trunc(word, I32), kind)
        return self.trunc(word, kind)


def _compare_and_set(builder: Builder, address: ir.Value, old: ir.Value, new: ir.Value) -> ir.Value:
    return builder.extract_value(builder.cmpxchg(address, old, new, "seq_cst"), 1)


_PRIMITIVES: dict[Primitive, Callable[..., ir.Value]] = {
    words.read_byte: lambda builder, address: builder.load(address, typ=I8),
    words.write_byte: lambda builder, address, byte: builder.store(byte, address),
    words.read_int: lambda builder, address: builder.load(address, typ=I32),
    words.stack_words: lambda builder, count: builder.reserve(I64, count, align=16),
    words.atomic_read: lambda builder, address: builder.load_atomic(address, "seq_cst", 8, typ=I64),
    words.atomic_add: lambda builder, address, n: builder.atomic_rmw("add", address, n, "seq_cst"),
    words.compare_and_set: _compare_and_set,
    words.as_pointer: lambda builder, address: address,
    words.unsigned_quotient: Builder.udiv,
    words.double_quotient: Builder.fdiv,
    words.float_as_double: lambda builder, number: builder.fpext(number, DOUBLE),
}
"""Each takes its arguments in the C types of its signature."""

_OPERATORS: dict[type[ast.operator], Callable[[Builder, ir.Value, ir.Value], ir.Value]] = {
    ast.Add: Builder.add,
    ast.Sub: Builder.sub,
    ast.Mult: Builder.mul,
    ast.FloorDiv: Builder.sdiv,
    ast.BitAnd: Builder.and_,
    ast.BitOr: Builder.or_,
    ast.BitXor: Builder.xor,
    ast.LShift: Builder.shl,
    ast.RShift: Builder.ashr,
}
_RELATIONS: dict[type[ast.cmpop], str] = {
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}


class _Loop(NamedTuple):
    """Where `continue` and `break` go."""

    latch: ir.Block
    end: ir.Block


def _refusal(node: ast.AST) -> SyntaxError:
    return SyntaxError(f"not in the runtime's subset: {ast.unparse(node)}")


class _Body:
    """Translates one function."""

    def __init__(self, builder: Builder, source: Source) -> None:
        self._builder, self._source = builder, source
        self._loops: list[_Loop] = []
        names = sorted(source.__code__.co_varnames)
        self._variables = {name: builder.reserve(I64) for name in names}

    def write(self) -> None:
        (tree,) = ast.parse(textwrap.dedent(inspect.getsource(self._source))).body
        if not isinstance(tree, ast.FunctionDef):
            raise _refusal(tree)
        builder = self._builder
        for parameter, value in zip(tree.args.args, builder.function.args, strict=True):
            builder.store(builder.to_word(value), self._variables[parameter.arg])
        self._statements(tree.body if ast.get_docstring(tree) is None else tree.body[1:])
        self._return(None)

    def _new_block(self) -> ir.Block:
        """It joins the function when it is entered, so that blocks are in the source's order."""
        return ir.Block(self._builder.function)

    def _enter(self, block: ir.Block) -> None:
        self._builder.function.blocks.append(block)
        self._builder.position_at_end(block)

    def _go_on_in(self, block: ir.Block) -> None:
        self._builder.branch(block)
        self._enter(block)

    def _branch(self, test: ast.expr, yes: ir.Block, no: ir.Block) -> None:
        """Go to one of two blocks. The caller enters the next."""
        match test:
            case ast.UnaryOp(ast.Not(), operand):
                self._branch(operand, no, yes)
            case ast.BoolOp(operator, [*earlier, last]):
                for operand in earlier:
                    undecided = self._new_block()
                    if isinstance(operator, ast.And):
                        self._branch(operand, undecided, no)
                    else:
                        self._branch(operand, yes, undecided)
                    self._enter(undecided)
                self._branch(last, yes, no)
            case _:
                holds = self._builder.icmp_signed("!=", self._expression(test), I64(0))
                self._builder.cbranch(holds, yes, no)

    def _statements(self, nodes: Iterable[ast.stmt]) -> None:
        for node in nodes:
            self._statement(node)
            if self._builder.block.is_terminated:
                self._enter(self._new_block())  # for what follows a jump, which never runs

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign([target], value):
                self._builder.store(self._expression(value), self._place(target))
            case ast.AugAssign(target, operator, value):
                self._statement(ast.Assign([target], ast.BinOp(target, operator, value)))
            case ast.Expr(value):
                self._expression(value)
            case ast.Return(value):
                self._return(value)
            case ast.If(test, body, orelse):
                self._if(test, body, orelse)
            case ast.While(test, body, []):
                self._loop(test, body, [])
            case ast.For(ast.Name() as counter, ast.Call(ast.Name("range"), [count]), body, []):
                self._builder.store(I64(0), self._place(counter))
                test = ast.Compare(counter, [ast.Lt()], [count])
                self._loop(test, body, [ast.AugAssign(counter, ast.Add(), ast.Constant(1))])
            case ast.Break():
                self._builder.branch(self._loops[-1].end)
            case ast.Continue():
                self._builder.branch(self._loops[-1].latch)
            case _:
                raise _refusal(node)

    def _return(self, value: ast.expr | None) -> None:
        builder = self._builder
        kind = builder.function.ftype.return_type
        word = I64(0) if value is None else self._expression(value)
        if kind == VOID:
            builder.ret_void()
        else:
            builder.ret(builder.from_word(word, kind))

    def _if(self, test: ast.expr, body: list[ast.stmt], orelse: list[ast.stmt]) -> None:
        yes, no, end = (self._new_block() for _ in range(3))
        self._branch(test, yes, no)
        for block, statements in (yes, body), (no, orelse):
            self._enter(block)
            self._statements(statements)
            self._builder.branch(end)
        self._enter(end)

    def _loop(self, test: ast.expr, body: list[ast.stmt], step: list[ast.stmt]) -> None:
        head, inside, latch, end = (self._new_block() for _ in range(4))
        self._go_on_in(head)
        self._branch(test, inside, end)
        self._enter(inside)
        self._loops.append(_Loop(latch, end))
        self._statements(body)
        self._loops.pop()
        self._go_on_in(latch)
        self._statements(step)
        self._builder.branch(head)
        self._enter(end)

    def _place(self, node: ast.expr) -> ir.Value:
        """The address of a variable, or of `base[index]`."""
        match node:
            case ast.Name(name):
                return self._variables[name]
            case ast.Subscript(base, index):
                address = self._builder.from_word(self._expression(base), POINTER)
                return self._builder.gep(address, [self._expression(index)], source_etype=I64)
        raise _refusal(node)

    def _global(self, node: ast.expr) -> object:
        match node:
            case ast.Name(name) if name in self._source.__globals__:
                return self._source.__globals__[name]
            case ast.Attribute(owner, name):
                return getattr(self._global(owner), name)
        raise _refusal(node)

    def _expression(self, node: ast.expr) -> ir.Value:
        builder = self._builder
        match node:
            case ast.Constant(int(value)):
                return I64(int(value))
            case ast.Name(name) if name in self._variables:
                return builder.load(self._place(node), typ=I64)
            case ast.Name() | ast.Attribute() if isinstance(number := self._global(node), int):
                return I64(int(number))
            case ast.Subscript():
                return builder.load(self._place(node), typ=I64)
            case ast.UnaryOp(ast.USub(), operand):
                return builder.neg(self._expression(operand))
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                a, b = self._expression(left), self._expression(right)
                return _OPERATORS[type(operator)](builder, a, b)
            case ast.Compare(left, [relation], [right]) if type(relation) in _RELATIONS:
                a, b = self._expression(left), self._expression(right)
                return builder.to_word(builder.icmp_signed(_RELATIONS[type(relation)], a, b))
            case ast.BoolOp():
                return self._choice(node, ast.Constant(1), ast.Constant(0))
            case ast.IfExp(test, chosen, otherwise):
                return self._choice(test, chosen, otherwise)
            case ast.Call(ast.Name("ord"), [ast.Constant(str(letter))]):
                return I64(ord(letter))
            case ast.Call(callee, [argument], []) if self._global(callee) is words.address_of:
                return builder.to_word(builder.unit.function(self._native(argument)))
            case ast.Call(callee, arguments, []):
                return self._call(self._native(callee), arguments)
        raise _refusal(node)

    def _choice(self, test: ast.expr, chosen: ast.expr, otherwise: ast.expr) -> ir.Value:
        yes, no, end = (self._new_block() for _ in range(3))
        self._branch(test, yes, no)
        arms = []
        for block, node in (yes, chosen), (no, otherwise):
            self._enter(block)
            value = self._expression(node)
            arms.append((value, self._builder.block))
            self._builder.branch(end)
        self._enter(end)
        result = self._builder.phi(I64)
        for value, block in arms:
            result.add_incoming(value, block)
        return result

    def _native(self, node: ast.expr) -> Native:
        found = self._global(node)
        if not isinstance(found, Native):
            raise _refusal(node)
        return found

    def _call(self, callee: Native, arguments: list[ast.expr]) -> ir.Value:
        builder, kind = self._builder, function_type(callee.signature)
        types = list(kind.args)
        if isinstance(callee, Indirect):
            types[0] = ir.FunctionType(kind.return_type, types[1:]).as_pointer()
        values = [
            builder.from_word(self._expression(argument), each)
            for argument, each in zip(arguments, types, strict=True)
        ]
        if isinstance(callee, Primitive):
            result = _PRIMITIVES[callee](builder, *values)
        elif isinstance(callee, Indirect):
            result = builder.call(values[0], values[1:])
        else:
            result = builder.call(builder.unit.function(callee), values)
        return I64(0) if kind.return_type == VOID else builder.to_word(result)
