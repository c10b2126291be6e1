"""The part of `gast` that the rewriter uses, for mypy: the package has no types of its own.

Most of its nodes have the fields of `ast`'s. The others are spelled out here, with the attributes
that the passes attach to them.
"""

import ast
from ast import AST as AST
from ast import Add as Add
from ast import And as And
from ast import Assert as Assert
from ast import Assign as Assign
from ast import Attribute as Attribute
from ast import AugAssign as AugAssign
from ast import BinOp as BinOp
from ast import BitAnd as BitAnd
from ast import BitOr as BitOr
from ast import BitXor as BitXor
from ast import BoolOp as BoolOp
from ast import Break as Break
from ast import Call as Call
from ast import ClassDef as ClassDef
from ast import Compare as Compare
from ast import Continue as Continue
from ast import Del as Del
from ast import Delete as Delete
from ast import Dict as Dict
from ast import DictComp as DictComp
from ast import Div as Div
from ast import Eq as Eq
from ast import Expr as Expr
from ast import FloorDiv as FloorDiv
from ast import FormattedValue as FormattedValue
from ast import GeneratorExp as GeneratorExp
from ast import Global as Global
from ast import Gt as Gt
from ast import GtE as GtE
from ast import IfExp as IfExp
from ast import Import as Import
from ast import ImportFrom as ImportFrom
from ast import In as In
from ast import Is as Is
from ast import IsNot as IsNot
from ast import JoinedStr as JoinedStr
from ast import List as List
from ast import ListComp as ListComp
from ast import Load as Load
from ast import LShift as LShift
from ast import Lt as Lt
from ast import LtE as LtE
from ast import Match as Match
from ast import MatchAs as MatchAs
from ast import MatchClass as MatchClass
from ast import MatchMapping as MatchMapping
from ast import MatchOr as MatchOr
from ast import MatchSequence as MatchSequence
from ast import MatchSingleton as MatchSingleton
from ast import MatchStar as MatchStar
from ast import MatchValue as MatchValue
from ast import MatMult as MatMult
from ast import Mod as Mod
from ast import Module as Module
from ast import Mult as Mult
from ast import Nonlocal as Nonlocal
from ast import Not as Not
from ast import NotEq as NotEq
from ast import NotIn as NotIn
from ast import Or as Or
from ast import Pass as Pass
from ast import Pow as Pow
from ast import Raise as Raise
from ast import Return as Return
from ast import RShift as RShift
from ast import Set as Set
from ast import SetComp as SetComp
from ast import Slice as Slice
from ast import Starred as Starred
from ast import Store as Store
from ast import Sub as Sub
from ast import Subscript as Subscript
from ast import TryStar as TryStar
from ast import Tuple as Tuple
from ast import UnaryOp as UnaryOp
from ast import Yield as Yield
from ast import YieldFrom as YieldFrom
from ast import alias as alias
from ast import boolop as boolop
from ast import comprehension as comprehension
from ast import copy_location as copy_location
from ast import expr as expr
from ast import expr_context as expr_context
from ast import iter_child_nodes as iter_child_nodes
from ast import keyword as keyword
from ast import pattern as pattern
from ast import stmt as stmt
from ast import walk as walk
from ast import withitem as withitem

class Param(expr_context): ...

class Name(expr):
    id: str
    ctx: expr_context
    annotation: expr | None
    def __init__(
        self, id: str, ctx: expr_context, annotation: expr | None, type_comment: str | None
    ) -> None: ...

class Constant(expr):
    value: object
    def __init__(self, value: object, kind: str | None) -> None: ...

class NamedExpr(expr):
    target: Name
    value: expr
    def __init__(self, target: Name, value: expr) -> None: ...

class AnnAssign(stmt):
    target: expr
    annotation: expr
    value: expr | None
    def __init__(self, target: expr, annotation: expr, value: expr | None, simple: int) -> None: ...

class arguments(AST):
    args: list[Name]
    posonlyargs: list[Name]
    vararg: Name | None
    kwonlyargs: list[Name]
    kw_defaults: list[expr | None]
    kwarg: Name | None
    defaults: list[expr]
    def __init__(
        self,
        args: list[Name],
        posonlyargs: list[Name],
        vararg: Name | None,
        kwonlyargs: list[Name],
        kw_defaults: list[expr | None],
        kwarg: Name | None,
        defaults: list[expr],
    ) -> None: ...

class Lambda(expr):
    args: arguments
    body: expr
    def __init__(self, args: arguments, body: expr) -> None: ...

class FunctionDef(stmt):
    name: str
    args: arguments
    body: list[stmt]
    decorator_list: list[expr]
    returns: expr | None
    type_params: list[AST]
    private: set[str]  # of a generated function; see control_flow.py
    kept: set[str]  # see resumption.py
    def __init__(
        self,
        name: str,
        args: arguments,
        body: list[stmt],
        decorator_list: list[expr],
        returns: expr | None,
        type_comment: str | None,
        type_params: list[AST],
    ) -> None: ...

class If(ast.If):
    private: list[set[str]]  # see liveness.py

class For(ast.For):
    until: expr | None  # see jumps.py
    private: list[set[str]]

class While(ast.While):
    until: expr | None
    private: list[set[str]]

class With(ast.With):
    private: list[set[str]]

class ExceptHandler(AST):
    type: expr | None
    name: Name | None
    body: list[stmt]
    private: set[str]
    def __init__(self, type: expr | None, name: Name | None, body: list[stmt]) -> None: ...

class Try(stmt):
    body: list[stmt]
    handlers: list[ExceptHandler]
    orelse: list[stmt]
    finalbody: list[stmt]
    until: expr | None
    private: list[set[str]]
    def __init__(
        self,
        body: list[stmt],
        handlers: list[ExceptHandler],
        orelse: list[stmt],
        finalbody: list[stmt],
    ) -> None: ...

def unparse(node: AST) -> str: ...
def ast_to_gast(
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda,
) -> FunctionDef | Lambda: ...
def gast_to_ast(node: FunctionDef) -> ast.FunctionDef: ...
def get_docstring(node: FunctionDef) -> str | None: ...
