"""Classifies every kind of syntax node, and refuses what the passes cannot preserve."""

from __future__ import annotations

import ast

from malt.errors import CompileError, Location

REWRITTEN = frozenset(
    """AnnAssign Assert Assign AugAssign BinOp BoolOp Break Call ClassDef Compare Continue DictComp
    ExceptHandler For FormattedValue GeneratorExp Global If IfExp JoinedStr Lambda List ListComp
    Match MatchAs MatchClass MatchMapping MatchOr MatchSequence MatchSingleton MatchStar MatchValue
    Name NamedExpr Nonlocal Raise Return SetComp Subscript Try TryStar UnaryOp While With Yield
    YieldFrom comprehension match_case withitem""".split()
)

HARMLESS = frozenset(
    """Add And Attribute BitAnd BitOr BitXor Constant Del Delete Dict Div Eq Expr FloorDiv
    FunctionDef Gt GtE Import ImportFrom In Invert Is IsNot LShift Load Lt LtE MatMult Mod Mult Not
    NotEq NotIn Or ParamSpec Pass Pow RShift Set Slice Starred Store Sub Tuple TypeVar TypeVarTuple
    UAdd USub alias arg arguments keyword""".split()
)

_WITH_THUNKS = (ast.BoolOp, ast.IfExp, ast.NamedExpr, ast.Compare, ast.comprehension)
_ASYNC = ("asynchronous code", "move the numerical work into an ordinary function")
_TEMPLATE = ("a template string", "use an f-string")

REJECTED = {
    "AsyncFor": _ASYNC,
    "AsyncFunctionDef": _ASYNC,
    "AsyncWith": _ASYNC,
    "Await": _ASYNC,
    "Interpolation": _TEMPLATE,
    "TemplateStr": _TEMPLATE,
    "TypeAlias": ("a type statement inside a function", "define the alias at module level"),
}


def check(definition: ast.AST, filename: str) -> None:
    """Raise `CompileError` at the first construct that cannot be rewritten."""
    line = 0
    for node in ast.walk(definition):
        kind, line = type(node).__name__, getattr(node, "lineno", line)
        if kind not in REWRITTEN and kind not in HARMLESS:
            what, hint = REJECTED.get(kind, (f"the syntax `{kind}`", "write it another way"))
            raise CompileError(f"{what} cannot be compiled", hint, Location(filename, line))
        if isinstance(node, ast.comprehension) and not _binds_only_names(node.target):
            raise CompileError(
                "this target of a comprehension cannot be compiled",
                "unpack into plain names, or write a `for` statement",
                Location(filename, node.target.lineno),
            )
        for statement in node.body if isinstance(node, ast.ClassDef) else ():
            if not _is_declaration(statement):
                raise CompileError(
                    "a class inside a function may hold only methods and plain assignments",
                    "compute this before the class, or define the class at module level",
                    Location(filename, statement.lineno),
                )


def _is_declaration(statement: ast.stmt) -> bool:
    """What the passes would turn into a function could not see the names of the class."""
    if isinstance(statement, ast.Assign | ast.AnnAssign | ast.Expr):
        return not any(
            isinstance(node, _WITH_THUNKS)
            or (isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store))
            for node in ast.walk(statement)
        )
    return isinstance(statement, ast.FunctionDef | ast.Pass)


def _binds_only_names(target: ast.expr) -> bool:
    if isinstance(target, ast.Tuple | ast.List):
        return all(map(_binds_only_names, target.elts))
    return isinstance(target.value if isinstance(target, ast.Starred) else target, ast.Name)
